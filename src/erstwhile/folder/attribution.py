"""Works out which changes to the workspace were made by a run or by its children."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from erstwhile.folder.change_log import Change, ChangeLog
from erstwhile.folder.patterns import is_within
from erstwhile.folder.snapshots import FOLDER, Entry, Snapshot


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
