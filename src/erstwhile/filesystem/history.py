"""Snapshots as the commits of a bare repository, and saved copies of single files as its blobs.

Git is handed bytes and never sees the workspace, so no attribute, filter or nested repository can alter them.
"""

import json
import os
import re
import stat
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryFile

from erstwhile.errors import InvalidError, NotFoundError, UnavailableError, quoted
from erstwhile.filesystem.disk import OWN_FOLDER, keep_out_of_git, replace
from erstwhile.filesystem.git import PATCH_OPTIONS, Git, filter_patch, private_names
from erstwhile.filesystem.ignore_rules import Ignores
from erstwhile.filesystem.permissions import PathPolicy
from erstwhile.filesystem.snapshots import LINK, Camera, Entry, Snapshot, blob_id
from erstwhile.types.base import JsonObject

REPOSITORY = f"{OWN_FOLDER}/shadow-git"
_CHECKPOINTS, _SCRATCH = "refs/heads/checkpoints", "refs/scratch"
# What a git tree has no place for, under a name that no snapshot holds.
_MANIFEST = f"{OWN_FOLDER}/manifest.json"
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


class History:
    """Whoever records holds the folder's lock. Reading needs none, as commits never change."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = folder = root / REPOSITORY
        self._git = Git(folder, _SETTINGS, _VARIABLES | {"GIT_DIR": str(folder)})

    def record(self, camera: Camera, label: str | None, *, listed: bool = True) -> tuple[str, Snapshot]:
        """Commits the workspace as it is now. A commit that is not `listed` serves for one comparison."""
        ref = _CHECKPOINTS if listed else _SCRATCH
        self._prepare(ref)
        last = self._git.ask("rev-parse", "--verify", "--quiet", _CHECKPOINTS)
        stored = {entry.blob for entry in self._tree(last).values()} if last else set()
        with TemporaryFile(dir=self._folder) as stream:
            snapshot = camera.take(stored, lambda data: stream.writelines((b"blob\n", _data(data))))
            stream.write(f"commit {ref}\ncommitter Erstwhile <> {int(time.time())} +0000\n".encode())
            stream.write(_data(json.dumps({"label": label}).encode()))
            stream.write(f"from {last}\ndeleteall\n".encode() if last and listed else b"")
            for name, entry in snapshot.entries.items():
                stream.write(b"M %o %s %s\n" % (_git_mode(entry.mode), entry.blob.encode(), _quoted(name)))
            stream.write(b"M 100644 inline %s\n%sdone\n" % (_quoted(_MANIFEST), _data(_manifest(snapshot))))
            stream.seek(0)
            self._git.run("fast-import", "--quiet", "--force", "--done", source=stream)
        return self._git.run("rev-parse", "--verify", ref).decode().strip(), snapshot

    def keep(self, data: bytes) -> None:
        """Saves a blob as a loose object. It is written without git, because writing a file must not need git."""
        make_repository_folder(self._root)
        if not (path := self._loose(blob_id(data))).exists():
            replace(path, zlib.compress(b"blob %d\0%s" % (len(data), data), 1))

    def checkpoints(self) -> list[JsonObject]:
        if not self._exists() or not self._git.ask("rev-parse", "--verify", "--quiet", _CHECKPOINTS):
            return []
        log = self._git.run("rev-list", "--format=%ct %s", _CHECKPOINTS).decode().splitlines()
        return [
            {"id": heading.split()[1], **json.loads(note), "created_at": _time(int(seconds))}
            for heading, (seconds, note) in zip(log[::2], (line.split(" ", 1) for line in log[1::2]), strict=True)
        ]

    def require(self, id: str) -> None:
        well_formed = isinstance(id, str) and re.fullmatch("[0-9a-f]{40}", id)
        if not (well_formed and self._exists() and self._git.ask("cat-file", "-t", id) == "commit"):
            raise NotFoundError(f"this workspace has no checkpoint {quoted(id)}")

    def snapshot(self, id: str) -> Snapshot:
        self.require(id)
        tree = self._tree(id)
        manifest = json.loads(self.blob(tree.pop(_MANIFEST).blob))
        entries = {name: Entry(manifest["modes"].get(name, mode), blob) for name, (mode, blob) in tree.items()}
        ignores = Ignores(manifest["prefix"], manifest["ignores"])
        return Snapshot(ignores, entries, set(manifest["folders"]), set(manifest["passed_over"]))

    def blob(self, id: str) -> bytes:
        return self._git.run("cat-file", "blob", id)

    def blobs(self, ids: Sequence[str]) -> Iterator[bytes]:
        loose = {id for id in ids if self._loose(id).is_file()}
        packed = self._git.blobs([id for id in ids if id not in loose], self._folder)
        for id in ids:
            data = _unpacked(self._loose(id)) if id in loose else next(packed)
            if data is None or blob_id(data) != id:
                raise UnavailableError(f"{REPOSITORY} is damaged: it lacks a sound copy of the object {id}")
            yield data

    def patch(self, old: str, new: str, bounds: PathPolicy, is_hidden: Callable[[str], bool]) -> str:
        patch = self._git.run("diff-tree", "-r", *PATCH_OPTIONS, old, new)
        private = private_names(patch, self._git, bounds)
        return filter_patch(patch, lambda name: name in private or is_hidden(name))

    def _loose(self, id: str) -> Path:
        return self._folder / "objects" / id[:2] / id[2:]

    def _exists(self) -> bool:
        _refuse_links(self._folder)
        return (self._folder / "HEAD").is_file() and (self._folder / "objects").is_dir()

    def _prepare(self, ref: str) -> None:
        make_repository_folder(self._root)
        if not self._exists():
            self._git.run("init", "--quiet", "--bare", "--template=", "--initial-branch=checkpoints")
        # Under the folder's lock, one of git's own can only be left from a crash.
        for name in (ref, "HEAD"):
            (self._folder / f"{name}.lock").unlink(missing_ok=True)

    def _tree(self, id: str) -> dict[str, Entry]:
        lines = os.fsdecode(self._git.run("ls-tree", "-r", "-z", id)).split("\0")[:-1]
        rows = (line.split("\t", 1) for line in lines)
        return {name: Entry(int(about[:6], 8), about[-40:]) for about, name in rows}


def make_repository_folder(root: Path) -> None:
    _refuse_links(folder := root / REPOSITORY)
    # It will hold copies of files that only their owner may read.
    folder.mkdir(mode=0o700, exist_ok=True)
    # The folder above has such a file too, but a project may have changed it in order to commit something there.
    keep_out_of_git(folder)


def _refuse_links(folder: Path) -> None:
    if folder.is_symlink() or folder.parent.is_symlink():
        raise InvalidError(f"{REPOSITORY} must be a real folder, not a link")


def _unpacked(loose_object: Path) -> bytes | None:
    try:
        return zlib.decompress(loose_object.read_bytes()).partition(b"\0")[2]
    except zlib.error:
        return None


def _manifest(snapshot: Snapshot) -> bytes:
    manifest = {
        "prefix": snapshot.ignores.prefix,
        "ignores": snapshot.ignores.rules,
        "folders": sorted(snapshot.folders),
        "passed_over": sorted(snapshot.passed_over),
        "modes": {name: mode for name, (mode, _) in snapshot.entries.items() if mode != _git_mode(mode)},
    }
    return json.dumps(manifest, indent=0, sort_keys=True).encode()


def _git_mode(mode: int) -> int:
    return LINK if mode == LINK else 0o100755 if mode & stat.S_IXUSR else 0o100644


def _data(data: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(data), data)


def _quoted(name: str) -> bytes:
    return b'"%s"' % re.sub(rb'[\x00-\x1f"\\]', lambda found: b"\\%03o" % found[0][0], os.fsencode(name))


def _time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
