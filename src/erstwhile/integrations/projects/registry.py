"""The user's record of repositories, which lets a project follow its repository from one path to another.

A repository is recognised by an empty marker file with a random name in its git directory. A clone has no marker, and
a marker that is not in this user's record means nothing, so nothing that is downloaded can claim a project.
"""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from erstwhile.config_files.paths import user_data_folder
from erstwhile.errors import InvalidError
from erstwhile.integrations.projects.repository import Repository

_LOCK_SECONDS = 5


class Entry(NamedTuple):
    # Where the repository was first seen, and how many others had been first seen there. They name its workspace.
    origin: str
    generation: int
    # Where it was last seen.
    git_dir: str = ""
    # None for a repository that couldn't be written to, which `created` and `inodes` identify instead.
    marker: str | None = None
    created: int = 0
    inodes: tuple[int, ...] = ()
    # Hashes of the stores for which `init` or `connect` has run in it.
    stores: tuple[str, ...] = ()


class _Sighting(NamedTuple):
    git_dir: str
    created: int
    inode: int
    files: frozenset[str]


def look_up(origin: Path, repository: Repository | None) -> Entry:
    """The repository's entry, or the one that it would get. Nothing is written."""
    entries = _load()
    return (repository and _match(entries, _observe(repository))) or _new_entry(entries, origin)


def register(repository: Repository, store: str | None = None) -> Entry:
    """Records a new or moved repository, and a store that it is connected to. Raises OSError if it can't."""
    sighting = _observe(repository)
    if (entry := _match(_load(), sighting)) and entry == _updated(entry, sighting, store):
        return entry
    with locked():
        # Another process may have registered it meanwhile.
        entries, sighting = _load(), _observe(repository)
        if (entry := _match(entries, sighting)) is None:
            entries.append(entry := _new_entry(entries, repository.origin))
        updated = _updated(entry, sighting, store)._replace(marker=entry.marker or _mark(repository))
        save_json(_path(), [(updated if other is entry else other)._asdict() for other in entries])
    return updated


def _new_entry(entries: list[Entry], origin: Path) -> Entry:
    return Entry(str(origin), sum(entry.origin == str(origin) for entry in entries))


def _observe(repository: Repository) -> _Sighting:
    git_dir = repository.git_dir or repository.checkout / ".git"
    status = git_dir.lstat()
    created, files = status.st_mtime_ns, frozenset[str]()
    if repository.git_dir:
        created = 0
        with suppress(OSError):
            files = frozenset(path.name for path in git_dir.iterdir())
            # Inodes are reused. Git writes this file once, when it makes the repository.
            created = (git_dir / "description").lstat().st_mtime_ns
    return _Sighting(str(git_dir), created, status.st_ino, files)


def _match(entries: list[Entry], seen: _Sighting) -> Entry | None:
    # Newest first: a copy holds the original's marker as well as its own.
    for entry in reversed(entries):
        is_in_place = seen.git_dir == entry.git_dir or seen.inode in entry.inodes
        if entry.marker is None:
            if is_in_place and seen.created == entry.created:
                return entry
        elif entry.marker in seen.files:
            # A move to another disk changes the inode. Unlike a copy, it leaves nothing behind.
            return entry if is_in_place or not os.path.lexists(Path(entry.git_dir, entry.marker)) else None
    return None


def _updated(entry: Entry, seen: _Sighting, store: str | None) -> Entry:
    return entry._replace(
        git_dir=seen.git_dir,
        created=seen.created,
        inodes=tuple(sorted({*entry.inodes, seen.inode})),
        stores=tuple(sorted({*entry.stores, *filter(None, [store])})),
    )


def _mark(repository: Repository) -> str | None:
    if repository.git_dir:
        name = f"erstwhile-{secrets.token_hex(16)}"
        with suppress(OSError):
            (repository.git_dir / name).touch(exist_ok=False)
            return name
    return None


def _path() -> Path:
    # Not with the settings, which people copy between machines.
    return user_data_folder() / "repositories.json"


def _load() -> list[Entry]:
    try:
        entries = [Entry(**fields) for fields in json.loads(_path().read_bytes())]
        return [entry._replace(inodes=tuple(entry.inodes), stores=tuple(entry.stores)) for entry in entries]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (ValueError, TypeError):
        raise InvalidError(
            f"{_path()} is damaged; restore it, or delete it to name each project after its current path again"
        ) from None


@contextmanager
def locked() -> Iterator[None]:
    # It is slow to import, and a hook needs it only for a new or moved repository.
    from filelock import FileLock

    user_data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(_path().with_suffix(".lock"), timeout=_LOCK_SECONDS):
        yield


def save_json(path: Path, value: object) -> None:
    from erstwhile.folder import disk

    disk.replace(path.resolve(), f"{json.dumps(value, indent=2)}\n".encode())
