"""Snapshots of the workspace: scanning its files, and storing them in a private git repository."""

import hashlib
import json
import os
import re
import stat
import time
import zlib
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from erstwhile.errors import InvalidError, NotFoundError, TooLargeError, UnavailableError, quoted
from erstwhile.filesystem.disk import SETTLED_NS, STATE_FOLDER, add_gitignore, read_bytes, replace
from erstwhile.filesystem.git import PATCH_OPTIONS, Git, filter_patch, private_names
from erstwhile.filesystem.ignore_rules import IgnoreRules, path_steps
from erstwhile.filesystem.permissions import PathPolicy
from erstwhile.filesystem.search import Kind, children
from erstwhile.types.base import JsonObject

MAX_FILE_BYTES = 100 << 20
LINK = stat.S_IFLNK

_Version = tuple[int, ...]

REPOSITORY = f"{STATE_FOLDER}/shadow-git"
_CHECKPOINTS, _SCRATCH = "refs/heads/checkpoints", "refs/scratch"
# A tree of the saved copies that the last pruning kept.
_SAVED = "refs/saved"
# Stores what a git tree can't represent, under a name that no snapshot contains.
_MANIFEST = f"{STATE_FOLDER}/manifest.json"
_SETTINGS = {
    "core.attributesFile": os.devnull,
    "core.fsync": "committed",
    "core.ignoreCase": "false",
    "core.protectHFS": "false",
    "core.protectNTFS": "false",
}
_VARIABLES = {
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_DEFAULT_HASH": "sha1",
    "GIT_DEFAULT_REF_FORMAT": "files",
}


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
    """`skipped` names entries that existed but were not saved, so that a restore doesn't treat them as new."""

    ignores: IgnoreRules
    entries: dict[str, Entry] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    skipped: set[str] = field(default_factory=set)

    @cached_property
    def state(self) -> dict[str, Entry]:
        """The files, links and folders together."""
        return dict.fromkeys(self.folders, FOLDER) | self.entries

    def differences(self, other: "Snapshot") -> set[str]:
        return {name for name, _ in self.state.items() ^ other.state.items()}

    def excludes(self, name: str, is_folder: bool = False) -> bool:
        return any(step in self.skipped for step, _ in path_steps(name)) or self.ignores.covers(name, is_folder)

    def contains(self, name: str) -> bool:
        return not name or name in self.entries or name in self.folders or name in self.skipped


class _Listing(NamedTuple):
    """A folder's entries. They are valid while its version and the ignore rules in and above it stay the same."""

    version: _Version
    rules: tuple[str, ...]
    may_have_rules: bool
    entries: list[tuple[str, Kind]]


class Scanner:
    """Takes snapshots, rereading only the folders and files that changed since the previous scan."""

    def __init__(self, policy: PathPolicy, is_excluded: Callable[[str], bool]) -> None:
        self._policy = policy
        self._is_excluded = is_excluded
        # Joining strings is several times faster than joining paths, and this is done for every file.
        self._top = f"{policy.root}{os.sep}"
        self._files: dict[str, tuple[_Version, Entry]] = {}
        self._listings: dict[str, _Listing] = {}

    def scan(self, stored: Container[str] = (), store: Callable[[bytes], object] | None = None) -> Snapshot:
        """Takes a snapshot. Calls `store`, if given, with the bytes of each blob whose id is not in `stored`."""
        snapshot = Snapshot(ignores := IgnoreRules.for_folder(self._policy.root))
        pending = [("", (ignores.prefix, *ignores.rules.values()))]
        while pending:
            folder, outer_rules = pending.pop()
            try:
                listing = self._listing(folder, ignores, outer_rules)
            except OSError:
                snapshot.skipped.add(folder)
                continue
            if folder:
                snapshot.folders.add(folder)
            for name, kind in listing.entries:
                if kind == "folder":
                    pending.append((name, listing.rules))
                elif kind != "excluded" and (entry := self._entry(name, stored, store)):
                    snapshot.entries[name] = entry
                else:
                    snapshot.skipped.add(name)
        for name in self._files.keys() - snapshot.entries.keys():
            del self._files[name]
        return snapshot

    def _listing(self, folder: str, ignores: IgnoreRules, outer_rules: tuple[str, ...]) -> _Listing:
        path, started = self._top + folder, time.time_ns()
        version, last = _version(os.lstat(path)), self._listings.get(folder)
        if last and last.version == version:
            rules = (*outer_rules, ignores.rules_in(folder) if last.may_have_rules else "")
            if rules == last.rules:
                return last
        may_have_rules = any(os.path.lexists(f"{path}/{name}") for name in (".gitignore", ".git"))
        entries = [
            (name, "excluded" if self._should_skip(name, kind) else kind)
            for name, kind in children(self._policy, ignores, folder)
        ]
        listing = _Listing(version, (*outer_rules, ignores.rules_in(folder)), may_have_rules, entries)
        if _is_settled(version, started):
            self._listings[folder] = listing
        return listing

    def _should_skip(self, name: str, kind: Kind) -> bool:
        return self._is_excluded(name) or (kind != "folder" and self._policy.is_private_name(name))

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
    """The entry at a path and its bytes, without following links."""
    try:
        mode = path.lstat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None, b""
    if stat.S_ISDIR(mode):
        return FOLDER, b""
    if stat.S_ISLNK(mode):
        # Path.readlink would normalise the target.
        target = os.readlink(os.fsencode(path))  # noqa: PTH115
        return Entry(LINK, blob_id(target)), target
    data = read_bytes(path, MAX_FILE_BYTES)
    return file_entry(mode, data), data


def file_entry(mode: int, data: bytes) -> Entry:
    return Entry(stat.S_IFREG | mode & 0o777, blob_id(data))


def blob_id(data: bytes) -> str:
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


def _version(status: os.stat_result) -> _Version:
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino, status.st_mode


def _is_settled(version: _Version, read_at: int) -> bool:
    return read_at - max(version[:2]) > SETTLED_NS


class History:
    """Snapshots as the commits of a bare repository, and saved copies of single files as its blobs.

    Git receives only bytes and never sees the workspace, so no attribute, filter or nested repository can alter them.
    Recording requires the workspace lock. Reading does not, because commits never change.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = folder = root / REPOSITORY
        self._git = Git(folder, _SETTINGS, _VARIABLES | {"GIT_DIR": str(folder)})

    def record(self, scanner: Scanner, label: str | None, *, listed: bool = True) -> tuple[str, Snapshot]:
        """Commits the workspace as it is now. A commit that is not `listed` is temporary, for a single diff."""
        ref = _CHECKPOINTS if listed else _SCRATCH
        self._prepare(ref)
        last = self._git.query("rev-parse", "--verify", "--quiet", _CHECKPOINTS)
        stored = {entry.blob for entry in self._tree(last).values()} if last else set()
        with TemporaryFile(dir=self._folder) as stream:
            snapshot = scanner.scan(stored, lambda data: stream.writelines((b"blob\n", _data_command(data))))
            stream.write(f"commit {ref}\ncommitter Erstwhile <> {int(time.time())} +0000\n".encode())
            stream.write(_data_command(json.dumps({"label": label}).encode()))
            stream.write(f"from {last}\ndeleteall\n".encode() if last and listed else b"")
            for name, entry in snapshot.entries.items():
                stream.write(b"M %o %s %s\n" % (_git_mode(entry.mode), entry.blob.encode(), _quote_path(name)))
            stream.write(b"M 100644 inline %s\n%sdone\n" % (_quote_path(_MANIFEST), _data_command(_manifest(snapshot))))
            stream.seek(0)
            self._git.run("fast-import", "--quiet", "--force", "--done", source=stream)
        return self._git.run("rev-parse", "--verify", ref).decode().strip(), snapshot

    def save_blob(self, data: bytes) -> None:
        """Saves a blob as a loose object. It is written without git, because writing a file must not need git."""
        make_repository_folder(self._root)
        if not (path := self._loose_path(blob_id(data))).exists():
            replace(path, zlib.compress(b"blob %d\0%s" % (len(data), data), 1))

    def checkpoints(self, limit: int | None = None, before: str | None = None) -> list[JsonObject]:
        """Newest first. `before` is a checkpoint's id."""
        if before is not None:
            self._check_exists(before)
        if not self._exists() or not self._git.query("rev-parse", "--verify", "--quiet", _CHECKPOINTS):
            return []
        page = [f"--skip={int(before is not None)}", f"--max-count={limit or -1}", before or _CHECKPOINTS]
        log = self._git.run("rev-list", "--format=%ct %s", *page).decode().splitlines()
        return [
            {"id": heading.split()[1], **json.loads(note), "created_at": _iso_time(int(seconds))}
            for heading, (seconds, note) in zip(log[::2], (line.split(" ", 1) for line in log[1::2]), strict=True)
        ]

    def prune(self, oldest: str | None, saved: Collection[str]) -> None:
        """Deletes all but the checkpoints from `oldest` on, which keep their ids, and these blobs. Needs the lock."""
        for ref in (_CHECKPOINTS, _SCRATCH, _SAVED):
            self._prepare(ref)
        with TemporaryFile(dir=self._folder) as stream:
            stream.writelines(f"{id}\n".encode() for id in saved)
            stream.seek(0)
            found = self._git.run("cat-file", "--batch-check=%(objecttype) %(objectname)", source=stream).splitlines()
        with TemporaryFile(dir=self._folder) as stream:
            stream.writelines(b"100644 %s\t%s\n" % (line, line[5:]) for line in found if line.startswith(b"blob "))
            stream.seek(0)
            self._git.run("update-ref", _SAVED, self._git.run("mktree", source=stream).decode().strip())
        self._git.run("update-ref", "-d", _SCRATCH)
        if oldest:
            # Git then takes this commit to have no parent.
            replace(self._folder / "shallow", f"{oldest}\n".encode())
        else:
            self._git.run("update-ref", "-d", _CHECKPOINTS)
        self._git.run("repack", "-a", "-d", "-q", "-n", "--no-write-bitmap-index")
        self._git.run("prune", "--expire=now")

    def _check_exists(self, id: str) -> None:
        well_formed = isinstance(id, str) and re.fullmatch("[0-9a-f]{40}", id)
        if not (well_formed and self._exists() and self._git.query("cat-file", "-t", id) == "commit"):
            raise NotFoundError(f"this workspace has no checkpoint {quoted(id)}")

    def snapshot(self, id: str) -> Snapshot:
        self._check_exists(id)
        tree = self._tree(id)
        manifest = json.loads(self.blob(tree.pop(_MANIFEST).blob))
        entries = {name: Entry(manifest["modes"].get(name, mode), blob) for name, (mode, blob) in tree.items()}
        ignores = IgnoreRules(manifest["prefix"], manifest["ignores"])
        return Snapshot(ignores, entries, set(manifest["folders"]), set(manifest["passed_over"]))

    def blob(self, id: str) -> bytes:
        return self._git.run("cat-file", "blob", id)

    def blobs(self, ids: Sequence[str]) -> Iterator[bytes]:
        loose = {id for id in ids if self._loose_path(id).is_file()}
        packed = self._git.blobs([id for id in ids if id not in loose], self._folder)
        for id in ids:
            data = _read_loose_object(self._loose_path(id)) if id in loose else next(packed)
            if data is None or blob_id(data) != id:
                raise UnavailableError(f"{REPOSITORY} is damaged: it has no intact copy of the object {id}")
            yield data

    def patch(self, old: str, new: str, policy: PathPolicy, is_hidden: Callable[[str], bool]) -> str:
        patch = self._git.run("diff-tree", "-r", *PATCH_OPTIONS, old, new)
        private = private_names(patch, self._git, policy)
        return filter_patch(patch, lambda name: name in private or is_hidden(name))

    def _loose_path(self, id: str) -> Path:
        return self._folder / "objects" / id[:2] / id[2:]

    def _exists(self) -> bool:
        _reject_links(self._folder)
        return (self._folder / "HEAD").is_file() and (self._folder / "objects").is_dir()

    def _prepare(self, ref: str) -> None:
        make_repository_folder(self._root)
        if not self._exists():
            self._git.run("init", "--quiet", "--bare", "--template=", "--initial-branch=checkpoints")
        # The caller holds the workspace lock, so any of git's lock files must be left over from a crash.
        for name in (ref, "HEAD"):
            (self._folder / f"{name}.lock").unlink(missing_ok=True)

    def _tree(self, id: str) -> dict[str, Entry]:
        lines = os.fsdecode(self._git.run("ls-tree", "-r", "-z", id)).split("\0")[:-1]
        rows = (line.split("\t", 1) for line in lines)
        return {name: Entry(int(header[:6], 8), header[-40:]) for header, name in rows}


def make_repository_folder(root: Path) -> None:
    _reject_links(folder := root / REPOSITORY)
    # The folder will hold copies of files that only their owner may read.
    folder.mkdir(mode=0o700, exist_ok=True)
    # The folder above has such a file too, but a project may have changed it in order to commit something there.
    add_gitignore(folder)


def _reject_links(folder: Path) -> None:
    if folder.is_symlink() or folder.parent.is_symlink():
        raise InvalidError(f"{REPOSITORY} must be a real folder, not a link")


def _read_loose_object(loose_object: Path) -> bytes | None:
    try:
        return zlib.decompress(loose_object.read_bytes()).partition(b"\0")[2]
    except zlib.error:
        return None


def _manifest(snapshot: Snapshot) -> bytes:
    manifest = {
        "prefix": snapshot.ignores.prefix,
        "ignores": snapshot.ignores.rules,
        "folders": sorted(snapshot.folders),
        "passed_over": sorted(snapshot.skipped),
        "modes": {name: mode for name, (mode, _) in snapshot.entries.items() if mode != _git_mode(mode)},
    }
    return json.dumps(manifest, indent=0, sort_keys=True).encode()


def _git_mode(mode: int) -> int:
    return LINK if mode == LINK else 0o100755 if mode & stat.S_IXUSR else 0o100644


def _data_command(data: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(data), data)


def _quote_path(name: str) -> bytes:
    return b'"%s"' % re.sub(rb'[\x00-\x1f"\\]', lambda match: b"\\%03o" % match[0][0], os.fsencode(name))


def _iso_time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
