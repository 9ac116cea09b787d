"""What the workspace holds at one moment."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from erstwhile.errors import TooLargeError
from erstwhile.filesystem.disk import SETTLED_NS, read_bytes
from erstwhile.filesystem.ignore_rules import Ignores, descent
from erstwhile.filesystem.permissions import PathPolicy
from erstwhile.filesystem.search import Kind, children

LARGEST_FILE = 100 << 20
LINK = stat.S_IFLNK

_Version = tuple[int, ...]


class Entry(NamedTuple):
    """A file or a link: its type and permissions, and git's id for its bytes."""

    mode: int
    blob: str


FOLDER = Entry(stat.S_IFDIR, "")


def is_file(entry: Entry | None) -> bool:
    """A link counts as a file."""
    return entry is not None and entry != FOLDER


@dataclass
class Snapshot:
    """`passed_over` names what was there but is not kept, so that a restore doesn't take it for new."""

    ignores: Ignores
    entries: dict[str, Entry] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    passed_over: set[str] = field(default_factory=set)

    @cached_property
    def state(self) -> dict[str, Entry]:
        """The files, links and folders together."""
        return dict.fromkeys(self.folders, FOLDER) | self.entries

    def differences(self, other: "Snapshot") -> set[str]:
        return {name for name, _ in self.state.items() ^ other.state.items()}

    def knows_nothing_of(self, name: str, is_folder: bool = False) -> bool:
        return any(step in self.passed_over for step, _ in descent(name)) or self.ignores.covers(name, is_folder)

    def holds(self, name: str) -> bool:
        return not name or name in self.entries or name in self.folders or name in self.passed_over


class _Listing(NamedTuple):
    """A folder's entries. They hold while its version and the ignore rules in and above it stay the same."""

    version: _Version
    rules: tuple[str, ...]
    may_have_rules: bool
    entries: list[tuple[str, Kind]]


class Camera:
    """Takes snapshots. It lists again only the folders, and reads again only the files, that changed since its last."""

    def __init__(self, bounds: PathPolicy, is_left_out: Callable[[str], bool]) -> None:
        self._bounds = bounds
        self._is_left_out = is_left_out
        # Joining strings is several times faster than joining paths, and this is done for every file.
        self._top = f"{bounds.root}{os.sep}"
        self._files: dict[str, tuple[_Version, Entry]] = {}
        self._listings: dict[str, _Listing] = {}

    def take(self, stored: Container[str] = (), store: Callable[[bytes], object] | None = None) -> Snapshot:
        """Hands `store`, if there is one, the bytes of each blob whose id is not in `stored`."""
        snapshot = Snapshot(ignores := Ignores.of(self._bounds.root))
        pending = [("", (ignores.prefix, *ignores.rules.values()))]
        while pending:
            folder, outer_rules = pending.pop()
            try:
                listing = self._listing(folder, ignores, outer_rules)
            except OSError:
                snapshot.passed_over.add(folder)
                continue
            if folder:
                snapshot.folders.add(folder)
            for name, kind in listing.entries:
                if kind == "folder":
                    pending.append((name, listing.rules))
                elif kind != "closed" and (entry := self._entry(name, stored, store)):
                    snapshot.entries[name] = entry
                else:
                    snapshot.passed_over.add(name)
        for name in self._files.keys() - snapshot.entries.keys():
            del self._files[name]
        return snapshot

    def _listing(self, folder: str, ignores: Ignores, outer_rules: tuple[str, ...]) -> _Listing:
        path, started = self._top + folder, time.time_ns()
        version, last = _version(os.lstat(path)), self._listings.get(folder)
        if last and last.version == version:
            rules = (*outer_rules, ignores.rules_in(folder) if last.may_have_rules else "")
            if rules == last.rules:
                return last
        may_have_rules = any(os.path.lexists(f"{path}/{name}") for name in (".gitignore", ".git"))
        entries = [
            (name, "closed" if self._is_excluded(name, kind) else kind)
            for name, kind in children(self._bounds, ignores, folder)
        ]
        listing = _Listing(version, (*outer_rules, ignores.rules_in(folder)), may_have_rules, entries)
        if _is_settled(version, started):
            self._listings[folder] = listing
        return listing

    def _is_excluded(self, name: str, kind: Kind) -> bool:
        return self._is_left_out(name) or (kind != "folder" and self._bounds.is_private_name(name))

    def _entry(self, name: str, stored: Container[str], store: Callable[[bytes], object] | None) -> Entry | None:
        path, last = self._top + name, self._files.get(name)
        try:
            version = _version(os.lstat(path))
            if last and last[0] == version and (store is None or last[1].blob in stored):
                return last[1]
            started = time.time_ns()
            entry, data = read_entry(Path(path))
        except (OSError, TooLargeError):
            return None
        if entry is None or entry == FOLDER:
            return None
        if store and entry.blob not in stored:
            store(data)
        if _is_settled(version, started):
            self._files[name] = version, entry
        return entry


def read_entry(path: Path) -> tuple[Entry | None, bytes]:
    """What is at a path, following no link, and its bytes."""
    try:
        mode = path.lstat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None, b""
    if stat.S_ISDIR(mode):
        return FOLDER, b""
    if stat.S_ISLNK(mode):
        # Path.readlink would tidy the target's spelling.
        target = os.readlink(os.fsencode(path))  # noqa: PTH115
        return Entry(LINK, blob_id(target)), target
    data = read_bytes(path, LARGEST_FILE)
    return file_entry(mode, data), data


def file_entry(mode: int, data: bytes) -> Entry:
    return Entry(stat.S_IFREG | mode & 0o777, blob_id(data))


def blob_id(data: bytes) -> str:
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


def _version(found: os.stat_result) -> _Version:
    return found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino, found.st_mode


def _is_settled(version: _Version, read_at: int) -> bool:
    return read_at - max(version[:2]) > SETTLED_NS
