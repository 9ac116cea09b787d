"""What the workspace holds at one moment."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from erstwhile.errors import TooLargeError
from erstwhile.folder.bounds import Bounds
from erstwhile.folder.disk import SETTLED_NS, read_bytes
from erstwhile.folder.ignoring import Ignores
from erstwhile.folder.listing import walk
from erstwhile.folder.patterns import descent

LARGEST_FILE = 100 << 20
LINK = stat.S_IFLNK


class Entry(NamedTuple):
    """A file or a link: its type and permissions, and git's id for its bytes."""

    mode: int
    blob: str


@dataclass
class Snapshot:
    """`passed_over` names what was there but is not kept, so that a restore doesn't take it for new."""

    ignores: Ignores
    entries: dict[str, Entry] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    passed_over: set[str] = field(default_factory=set)

    def knows_nothing_of(self, name: str, is_folder: bool = False) -> bool:
        return any(step in self.passed_over for step, _ in descent(name)) or self.ignores.cover(name, is_folder)

    def holds(self, name: str) -> bool:
        return not name or name in self.entries or name in self.folders or name in self.passed_over


class Camera:
    """Takes snapshots, and reads again only the files that changed since its last."""

    def __init__(self, bounds: Bounds, is_left_out: Callable[[str], bool]) -> None:
        self._bounds = bounds
        self._is_left_out = is_left_out
        self._last: dict[str, tuple[tuple[int, ...], Entry]] = {}

    def take(self, stored: Container[str], store: Callable[[bytes], object]) -> Snapshot:
        """Hands `store` the bytes of each blob whose id is not in `stored`."""
        snapshot = Snapshot(Ignores.of(self._bounds.root))
        for name, kind in walk(self._bounds, snapshot.ignores):
            if kind == "closed" or self._is_left_out(name):
                snapshot.passed_over.add(name)
            elif kind == "folder":
                snapshot.folders.add(name)
            elif entry := self._entry(name, stored, store):
                snapshot.entries[name] = entry
            else:
                snapshot.passed_over.add(name)
        self._last = {name: last for name, last in self._last.items() if name in snapshot.entries}
        return snapshot

    def _entry(self, name: str, stored: Container[str], store: Callable[[bytes], object]) -> Entry | None:
        path, started = self._bounds.root / name, time.time_ns()
        try:
            found = path.lstat()
            version = (found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino, found.st_mode)
            if (last := self._last.get(name)) and last[0] == version and last[1].blob in stored:
                return last[1]
            mode, data = _content(path, found.st_mode)
        except (OSError, TooLargeError):
            return None
        entry = Entry(mode, blob_id(data))
        if entry.blob not in stored:
            store(data)
        if started - max(found.st_mtime_ns, found.st_ctime_ns) > SETTLED_NS:
            self._last[name] = version, entry
        return entry


def blob_id(data: bytes) -> str:
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


def _content(path: Path, mode: int) -> tuple[int, bytes]:
    if stat.S_ISLNK(mode):
        # Path.readlink would tidy the target's spelling.
        return LINK, os.readlink(os.fsencode(path))  # noqa: PTH115
    return stat.S_IFREG | mode & 0o777, read_bytes(path, LARGEST_FILE)
