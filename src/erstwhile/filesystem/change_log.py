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
from erstwhile.filesystem.history import REPOSITORY, make_repository_folder
from erstwhile.filesystem.ignore_rules import is_within
from erstwhile.filesystem.snapshots import FOLDER, Entry, Snapshot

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


@dataclass(eq=False)
class ToolCall:
    """What changes on disk while the call lasts, within `paths`, is attributed to `runs`."""

    runs: tuple[str, ...]
    paths: Sequence[str] = ("",)
    has_ended: bool = False


class _Attributed(NamedTuple):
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
    """A run shares this with its descendants. Whoever calls a method holds the folder's lock."""

    def __init__(self, log: ChangeLog) -> None:
        self.calls: list[ToolCall] = []
        self._log = log
        self._offset = log.end()
        self._last: Snapshot | None = None
        self._changes: list[_Attributed] = []
        self._positions: dict[str, int] = {}

    @property
    def has_baseline(self) -> bool:
        return self._last is not None

    def update(self, snapshot: Snapshot, *, checkpoint: str | None = None, reported: ToolCall | None = None) -> None:
        """Accounts for each difference from the last snapshot: by the change log, else by the calls in progress."""
        self.calls = [call for call in self.calls if not call.has_ended]
        calls = [*self.calls, *([reported] if reported else [])]
        logged: dict[str, Entry | None] = {}
        expected = self._last.state if self._last else {}
        for change_set in self._log.read(self._offset):
            for change in change_set.changes:
                before = logged.get(change.name, expected.get(change.name))
                self._infer(Change(change.name, before, change.before), calls, snapshot)
                self._changes.append(_Attributed(change, change_set.runs, is_inferred=False))
                logged[change.name] = change.after
        if calls and self._last:
            for name in logged.keys() | snapshot.differences(self._last):
                self._infer(
                    Change(name, logged.get(name, expected.get(name)), snapshot.state.get(name)), calls, snapshot
                )
        self._last, self._offset = snapshot, self._log.end()
        if checkpoint:
            self._positions[checkpoint] = len(self._changes)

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
        if runs and not any(side.knows_nothing_of(change.name, is_folder) for side in (self._last, snapshot)):
            self._changes.append(_Attributed(change, runs, is_inferred=True))
