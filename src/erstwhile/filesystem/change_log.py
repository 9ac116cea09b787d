"""The durable log of changes to the workspace's files, and which of them a run made."""

import json
import os
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from erstwhile.filesystem import disk
from erstwhile.filesystem.ignore_rules import is_within
from erstwhile.filesystem.snapshots import FOLDER, REPOSITORY, Entry, Snapshot, make_repository_folder

Action = Literal["write", "rollback", "restore"]


class Change(NamedTuple):
    """`before` or `after` is None if nothing exists at that name."""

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
    """A line of JSON for each change set. Writing requires the workspace lock."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._path = root / REPOSITORY / "changes.jsonl"

    def append(self, action: Action, runs: Sequence[str], changes: list[Change]) -> str:
        id, now = secrets.token_hex(6), datetime.now(UTC).isoformat(timespec="seconds")
        make_repository_folder(self._root)
        # The line break comes first, so that a line truncated by a crash can't corrupt this record.
        disk.append(self._path, b"\n" + json.dumps(ChangeSet(id, now, action, tuple(runs), changes)).encode())
        return id

    def rewrite(self, change_sets: Sequence[ChangeSet]) -> None:
        disk.replace(self._path, b"".join(b"\n" + json.dumps(change_set).encode() for change_set in change_sets))

    def end(self) -> int:
        status = disk.stat_or_none(self._path)
        return status.st_size if status else 0

    def read(self, offset: int = 0) -> list[ChangeSet]:
        """The change sets that were appended since `end` returned this offset, oldest first."""
        try:
            with disk.open_regular_file(self._path) as file:
                # A shorter log was deleted and recreated.
                file.seek(offset if offset <= os.fstat(file.fileno()).st_size else 0)
                return [change_set for line in file if (change_set := _parse_change_set(line))]
        except (FileNotFoundError, NotADirectoryError):
            return []


def _parse_change_set(line: bytes) -> ChangeSet | None:
    try:
        id, created_at, action, runs, rows = json.loads(line)
        changes = [Change(name, before and Entry(*before), after and Entry(*after)) for name, before, after in rows]
        return ChangeSet(id, created_at, action, tuple(runs), changes)
    except (ValueError, TypeError):
        return None


@dataclass(eq=False)
class ToolCall:
    """What changes on disk while the call lasts, within `paths`, is attributed to `runs`."""

    runs: tuple[str, ...]
    paths: Sequence[str] = ("",)
    has_ended: bool = False


class _AttributedChange(NamedTuple):
    change: Change
    runs: Collection[str]
    is_inferred: bool


@dataclass
class Ownership:
    """The names that a run changed since a checkpoint.

    No one else changed those in `exclusive`. Those in `inferred` changed on disk during its tool calls.
    """

    changed: set[str] = field(default_factory=set)
    exclusive: set[str] = field(default_factory=set)
    inferred: set[str] = field(default_factory=set)


class Attribution:
    """Tracks which run made each change. A run shares it with its descendants, and calls it under the lock."""

    def __init__(self, log: ChangeLog) -> None:
        self.calls: list[ToolCall] = []
        self._log = log
        self._offset = log.end()
        self._last: Snapshot | None = None
        self._changes: list[_AttributedChange] = []
        self._positions: dict[str, int] = {}

    @property
    def has_baseline(self) -> bool:
        return self._last is not None

    def update(self, snapshot: Snapshot, *, checkpoint: str | None = None, reported: ToolCall | None = None) -> None:
        """Attributes each difference from the last snapshot, using the change log or else the calls in progress."""
        self.calls = [call for call in self.calls if not call.has_ended]
        calls = [*self.calls, *([reported] if reported else [])]
        logged: dict[str, Entry | None] = {}
        expected = self._last.state if self._last else {}
        for change_set in self._log.read(self._offset):
            for change in change_set.changes:
                before = logged.get(change.name, expected.get(change.name))
                self._infer(Change(change.name, before, change.before), calls, snapshot)
                self._changes.append(_AttributedChange(change, change_set.runs, is_inferred=False))
                logged[change.name] = change.after
        if calls and self._last:
            for name in logged.keys() | snapshot.differences(self._last):
                self._infer(
                    Change(name, logged.get(name, expected.get(name)), snapshot.state.get(name)), calls, snapshot
                )
        self._last, self._offset = snapshot, self._log.end()
        if checkpoint:
            self._positions[checkpoint] = len(self._changes)

    def rewind(self) -> None:
        """Has the next update read the whole log, for a run that began in another process."""
        self._offset = 0

    def ownership(self, run: str, checkpoint: str, then: Snapshot, now: Snapshot) -> Ownership:
        """A name is exclusive if the run's own changes lead back, with no gap, from its state now to its state then."""
        result = Ownership()
        reached: dict[str, Entry | None] = {}
        interrupted: set[str] = set()
        for (name, before, after), runs, is_inferred in reversed(self._changes[self._positions.get(checkpoint, 0) :]):
            if run in runs:
                result.changed.add(name)
            if name in result.exclusive or name in interrupted:
                continue
            if run not in runs or after != reached.get(name, now.state.get(name)):
                interrupted.add(name)
                continue
            reached[name] = before
            if is_inferred:
                result.inferred.add(name)
            if before == then.state.get(name):
                result.exclusive.add(name)
        return result

    def _infer(self, change: Change, calls: list[ToolCall], snapshot: Snapshot) -> None:
        if self._last is None or change.before == change.after:
            return
        runs = {run for call in calls if any(is_within(change.name, path) for path in call.paths) for run in call.runs}
        is_folder = FOLDER in (change.before, change.after)
        # A file that was ignored until now is not new.
        if runs and not any(side.excludes(change.name, is_folder) for side in (self._last, snapshot)):
            self._changes.append(_AttributedChange(change, runs, is_inferred=True))
