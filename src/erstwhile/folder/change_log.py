"""The durable list of what runs and restores did to the workspace's files."""

import json
import os
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from erstwhile.folder import disk
from erstwhile.folder.history import REPOSITORY, make_repository_folder
from erstwhile.folder.snapshots import Entry

Action = Literal["write", "rollback", "restore"]


class Change(NamedTuple):
    """None stands for nothing at that name."""

    name: str
    before: Entry | None
    after: Entry | None


class ChangeSet(NamedTuple):
    """`runs` holds the id of the run that made the changes, then those of its ancestors."""

    id: str
    created_at: str
    action: Action
    runs: tuple[str, ...]
    changes: list[Change]


class ChangeLog:
    """A line of JSON for each change set. Whoever appends holds the folder's lock."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._path = root / REPOSITORY / "changes.jsonl"

    def append(self, action: Action, runs: Sequence[str], changes: list[Change]) -> str:
        id, now = secrets.token_hex(6), datetime.now(UTC).isoformat(timespec="seconds")
        make_repository_folder(self._root)
        # The line break comes first, so that a line which a crash cut short can't spoil this one.
        disk.append(self._path, b"\n" + json.dumps(ChangeSet(id, now, action, tuple(runs), changes)).encode())
        return id

    def end(self) -> int:
        found = disk.status_of(self._path)
        return found.st_size if found else 0

    def read(self, offset: int = 0) -> list[ChangeSet]:
        """The change sets that were appended since `end` gave this offset, oldest first."""
        try:
            with disk.opened(self._path) as file:
                # A shorter log was deleted and begun again.
                file.seek(offset if offset <= os.fstat(file.fileno()).st_size else 0)
                return [change_set for line in file if (change_set := _parsed(line))]
        except (FileNotFoundError, NotADirectoryError):
            return []


def _parsed(line: bytes) -> ChangeSet | None:
    try:
        id, created_at, action, runs, rows = json.loads(line)
        changes = [Change(name, before and Entry(*before), after and Entry(*after)) for name, before, after in rows]
        return ChangeSet(id, created_at, action, tuple(runs), changes)
    except (ValueError, TypeError):
        return None
