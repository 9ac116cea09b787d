"""Checkpoints of the workspace, in a git repository of their own."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from erstwhile.errors import InvalidError, NotFoundError, quoted
from erstwhile.filesystem import restore
from erstwhile.filesystem.change_log import Attribution, Change, ChangeLog, ToolCall
from erstwhile.filesystem.disk import SQLITE_SUFFIXES, decode_file, locked, translate_errors
from erstwhile.filesystem.ignore_rules import is_within, path_steps
from erstwhile.filesystem.permissions import Denial, PathPolicy, is_internal, private_file_denial
from erstwhile.filesystem.snapshots import FOLDER, REPOSITORY, History, Scanner, Snapshot, is_file
from erstwhile.types.base import MAX_NAME_LENGTH, JsonObject


class Checkpointer:
    """One run's checkpoints.

    `excluded` names files or folders that are never saved or restored, along with their SQLite side files.
    """

    def __init__(
        self, policy: PathPolicy, run: str, excluded: Sequence[Path] = (), parent: "Checkpointer | None" = None
    ) -> None:
        self.runs: tuple[str, ...] = (run, *(parent.runs if parent else ()))
        self._policy = policy
        self._excluded = {name + suffix for name in _names_inside(policy, excluded) for suffix in SQLITE_SUFFIXES}
        self._history, self._log = History(policy.root), ChangeLog(policy.root)
        # A family of runs has one view of the workspace: that of the root run, whose policy allows the most.
        self._scanner: Scanner = parent._scanner if parent else Scanner(policy, self._is_excluded)
        self._attribution: Attribution = parent._attribution if parent else Attribution(self._log)

    def checkpoint(self, label: str | None = None) -> str:
        """Saves the current state of the workspace, and returns the checkpoint's id."""
        if label is not None and not (isinstance(label, str) and len(label) <= MAX_NAME_LENGTH):
            raise InvalidError(f"a label must be a string of at most {MAX_NAME_LENGTH} characters")
        with self._locked():
            return self._record(label and label.encode(errors="replace").decode())[0]

    @property
    def is_tracking(self) -> bool:
        """Tool calls need to be tracked only once the run's family has made a checkpoint."""
        return self._attribution.has_baseline

    def resume(self) -> None:
        """Lets a resumed run roll back the logged writes that it made before it was suspended."""
        with self._locked():
            self._attribution.rewind()
            self._attribution.update(self._scanner.scan())

    def begin_call(self, call: ToolCall) -> None:
        with self._locked():
            self._attribution.update(self._scanner.scan())
            self._attribution.calls.append(call)

    def end_call(self, call: ToolCall) -> None:
        with self._locked():
            self._attribution.update(self._scanner.scan())
            call.has_ended = True

    def claim(self, paths: Sequence[str]) -> None:
        """Attributes to this run what changed within these paths since the last scan."""
        names = [self._policy.name_of(form) for path in paths for form in (path, self._policy.for_reading(path))]
        if names and self.is_tracking:
            with self._locked():
                self._attribution.update(self._scanner.scan(), reported=ToolCall(self.runs, names))

    def checkpoints(self, limit: int | None = None, before: str | None = None) -> list[JsonObject]:
        """Each checkpoint's `id`, `label` and `created_at`, the newest first. `before` is a checkpoint's id."""
        return self._history.checkpoints(limit, before)

    def diff(self, id: str, other: str | None = None) -> str:
        """The changes from a checkpoint to another one, or to the workspace as it is now."""
        then = self._history.snapshot(id)
        if other is None:
            with self._locked():
                other, now = self._history.record(self._scanner, None, listed=False)
        else:
            now = self._history.snapshot(other)

        return self._history.patch(
            id, other, self._policy, lambda name: self._is_hidden(name) or _is_untracked(name, then, now)
        )

    def read_file(self, id: str, path: str) -> str:
        """A file's text at a checkpoint. For a link, this is the target's path."""
        name = self._policy.name_of(path)
        if self._policy.hides(name):
            raise Denial(f"{quoted(path)} is protected from reading and writing", "protected_path")
        entry = self._history.snapshot(id).entries.get(name)
        data = self._history.blob(entry.blob) if entry else b""
        if self._policy.is_private(name, data):
            raise private_file_denial(path)
        if entry is None or self._is_excluded(name):
            raise NotFoundError(f"the checkpoint {id} holds no file {quoted(path)}")
        return decode_file(data, path)[0]

    def restore(self, id: str, path: str | None = None) -> JsonObject:
        """Undoes what only this run and its children changed. Restoring `replaced` undoes that."""
        then = self._history.snapshot(id)
        with self._locked():
            under = "" if path is None else self._restore_target(path, then)
            replaced, now = self._record(f"before restoring {id}")
            owned = self._attribution.ownership(self.runs[0], id, then, now)
            differing = [
                Change(name, now.state.get(name), then.state.get(name))
                for name in now.differences(then)
                if is_within(name, under) and not self._is_hidden(name)
            ]
            plan = [
                change
                for change in differing
                if change.name in owned.exclusive and self._may_restore(change, then, now)
            ]
            steps = self._apply(plan)
        files = {name for name, before, after in differing if is_file(before) or is_file(after)}
        # No checkpoint holds an ignored file, so it never differs, but the run may have written it.
        untracked = {
            name
            for name in owned.changed
            if is_within(name, under) and _is_untracked(name, then, now) and not (self._policy.root / name).is_dir()
        }
        return {
            **restore.outcome(files | untracked, steps),
            "conflicts": restore.display_names((files - untracked) & (owned.changed - owned.exclusive)),
            "inferred": restore.display_names(files & owned.inferred & {step.name for step in steps}),
            "replaced": replaced,
        }

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with locked(self._policy.root), translate_errors(REPOSITORY):
            yield

    def _record(self, label: str | None) -> tuple[str, Snapshot]:
        id, snapshot = self._history.record(self._scanner, label)
        self._attribution.update(snapshot, checkpoint=id)
        return id, snapshot

    def _apply(self, plan: list[Change]) -> list[Change]:
        steps: list[Change] = []
        try:
            for step in restore.apply(self._policy.root, plan, self._history):
                steps.append(step)
        finally:
            if steps:
                self._log.append("rollback", self.runs, steps)
        return steps

    def _may_restore(self, change: Change, then: Snapshot, now: Snapshot) -> bool:
        kinds = {entry == FOLDER for entry in (change.before, change.after) if entry}
        return not any(
            self._policy.protects(change.name, is_folder) or _is_untracked(change.name, then, now, is_folder)
            for is_folder in kinds
        )

    def _restore_target(self, path: str, then: Snapshot) -> str:
        name = self._policy.name_of(path)
        # A file that was written through a link is saved under its real name.
        is_known = then.contains(name) or os.path.islink(self._policy.root / name)  # noqa: PTH114
        real = name if is_known else self._policy.name_of(self._policy.for_reading(path))
        if any(self._policy.protects(form, form in then.folders) for form in (name, real)):
            raise Denial(f"{quoted(path)} is protected from writing", "protected_path")
        if not then.contains(real) and not os.path.lexists(self._policy.root / real):
            raise NotFoundError(f"{quoted(path)} is in neither the checkpoint nor the workspace")
        return real

    def _is_excluded(self, name: str) -> bool:
        return bool(self._excluded) and any(step in self._excluded for step, _ in path_steps(name))

    def _is_hidden(self, name: str) -> bool:
        return is_internal(name) or self._policy.hides(name) or self._is_excluded(name)


def _is_untracked(name: str, then: Snapshot, now: Snapshot, is_folder: bool = False) -> bool:
    """Whether either snapshot excludes the name. Such a file counts as neither created nor deleted."""
    return then.excludes(name, is_folder) or now.excludes(name, is_folder)


def _names_inside(policy: PathPolicy, paths: Sequence[Path]) -> set[str]:
    """The names of these paths, and of what they link to, if they are in the workspace."""
    absolute = [policy.root / path for path in paths]
    forms = [Path(os.path.realpath(path)) for path in absolute]
    forms += [Path(os.path.realpath(path.parent), path.name) for path in absolute]
    return {policy.name_of(path) for path in forms if policy.root in path.parents}
