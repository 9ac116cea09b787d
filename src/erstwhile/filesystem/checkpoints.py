"""Checkpoints of the workspace, in a git repository of their own."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from erstwhile.errors import InvalidError, NotFoundError, quoted
from erstwhile.filesystem import restore
from erstwhile.filesystem.change_log import Attribution, Change, ChangeLog, ToolCall
from erstwhile.filesystem.disk import SQLITE_SUFFIXES, decode_file, locked, translate_errors
from erstwhile.filesystem.history import REPOSITORY, History
from erstwhile.filesystem.ignore_rules import descent, is_within
from erstwhile.filesystem.permissions import Denial, PathPolicy, is_internal, private_file_denial
from erstwhile.filesystem.snapshots import FOLDER, Camera, Snapshot, is_file
from erstwhile.types.base import LONGEST_NAME, JsonObject


class Checkpointer:
    """One run's checkpoints.

    `leave_out` names files or folders that are never kept or restored, with SQLite's side files of each.
    """

    def __init__(
        self, bounds: PathPolicy, run: str, leave_out: Sequence[Path] = (), parent: "Checkpointer | None" = None
    ) -> None:
        self.runs: tuple[str, ...] = (run, *(parent.runs if parent else ()))
        self._bounds = bounds
        self._left_out = {name + suffix for name in _names_inside(bounds, leave_out) for suffix in SQLITE_SUFFIXES}
        self._history, self._log = History(bounds.root), ChangeLog(bounds.root)
        # A family of runs has one view of the workspace: the first ancestor's, whose bounds are the widest.
        self._camera: Camera = parent._camera if parent else Camera(bounds, self._is_left_out)
        self._attribution: Attribution = parent._attribution if parent else Attribution(self._log)

    def checkpoint(self, label: str | None = None) -> str:
        """Keeps the workspace as it is now, and gives the id."""
        if label is not None and not (isinstance(label, str) and len(label) <= LONGEST_NAME):
            raise InvalidError(f"a label must be a string of at most {LONGEST_NAME} characters")
        with self._locked():
            return self._record(label and label.encode(errors="replace").decode())[0]

    @property
    def is_tracking(self) -> bool:
        """Tool calls need to be tracked only once the run's family has made a checkpoint."""
        return self._attribution.has_baseline

    def begin_call(self, call: ToolCall) -> None:
        with self._locked():
            self._attribution.update(self._camera.take())
            self._attribution.calls.append(call)

    def end_call(self, call: ToolCall) -> None:
        with self._locked():
            self._attribution.update(self._camera.take())
            call.has_ended = True

    def claim(self, paths: Sequence[str]) -> None:
        """Attributes to this run what changed within these paths since the workspace was last looked at."""
        names = [self._bounds.name_of(form) for path in paths for form in (path, self._bounds.for_reading(path))]
        if names and self.is_tracking:
            with self._locked():
                self._attribution.update(self._camera.take(), reported=ToolCall(self.runs, names))

    def checkpoints(self) -> list[JsonObject]:
        """Each checkpoint's `id`, `label` and `created_at`, the newest first."""
        return self._history.checkpoints()

    def diff(self, id: str, other: str | None = None) -> str:
        """The changes from a checkpoint to another one, or to the workspace as it is now."""
        then = self._history.snapshot(id)
        if other is None:
            with self._locked():
                other, now = self._history.record(self._camera, None, listed=False)
        else:
            now = self._history.snapshot(other)

        return self._history.patch(
            id, other, self._bounds, lambda name: self._is_hidden(name) or _is_unseen(name, then, now)
        )

    def read_file(self, id: str, path: str) -> str:
        """A file's text at a checkpoint. That of a link is its target's path."""
        name = self._bounds.name_of(path)
        if self._bounds.hides(name):
            raise Denial(f"{quoted(path)} is protected from reading and writing", "protected_path")
        entry = self._history.snapshot(id).entries.get(name)
        data = self._history.blob(entry.blob) if entry else b""
        if self._bounds.is_private(name, data):
            raise private_file_denial(path)
        if entry is None or self._is_left_out(name):
            raise NotFoundError(f"the checkpoint {id} holds no file {quoted(path)}")
        return decode_file(data, path)[0]

    def restore(self, id: str, path: str | None = None) -> JsonObject:
        """Undoes what only this run and its children changed. Restoring `replaced` undoes that."""
        then = self._history.snapshot(id)
        with self._locked():
            under = "" if path is None else self._subject(path, then)
            replaced, now = self._record(f"before restoring {id}")
            owned = self._attribution.ownership(self.runs[0], id, then, now)
            differing = [
                Change(name, now.state.get(name), then.state.get(name))
                for name in now.differences(then)
                if is_within(name, under) and not self._is_hidden(name)
            ]
            plan = [
                change for change in differing if change.name in owned.exclusive and self._is_free(change, then, now)
            ]
            steps = self._apply(plan)
        files = {name for name, before, after in differing if is_file(before) or is_file(after)}
        # No checkpoint holds an ignored file, so it never differs, but the run may have written it.
        unseen = {
            name
            for name in owned.changed
            if is_within(name, under) and _is_unseen(name, then, now) and not (self._bounds.root / name).is_dir()
        }
        return {
            **restore.outcome(files | unseen, steps),
            "conflicts": restore.listed((files - unseen) & (owned.changed - owned.exclusive)),
            "inferred": restore.listed(files & owned.inferred & {step.name for step in steps}),
            "replaced": replaced,
        }

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with locked(self._bounds.root), translate_errors(REPOSITORY):
            yield

    def _record(self, label: str | None) -> tuple[str, Snapshot]:
        id, snapshot = self._history.record(self._camera, label)
        self._attribution.update(snapshot, checkpoint=id)
        return id, snapshot

    def _apply(self, plan: list[Change]) -> list[Change]:
        steps: list[Change] = []
        try:
            for step in restore.apply(self._bounds.root, plan, self._history):
                steps.append(step)
        finally:
            if steps:
                self._log.append("rollback", self.runs, steps)
        return steps

    def _is_free(self, change: Change, then: Snapshot, now: Snapshot) -> bool:
        kinds = {entry == FOLDER for entry in (change.before, change.after) if entry}
        return not any(
            self._bounds.protects(change.name, is_folder) or _is_unseen(change.name, then, now, is_folder)
            for is_folder in kinds
        )

    def _subject(self, path: str, then: Snapshot) -> str:
        name = self._bounds.name_of(path)
        # A file that was written through a link is kept under its real name.
        is_known = then.holds(name) or os.path.islink(self._bounds.root / name)  # noqa: PTH114
        real = name if is_known else self._bounds.name_of(self._bounds.for_reading(path))
        if any(self._bounds.protects(each, each in then.folders) for each in (name, real)):
            raise Denial(f"{quoted(path)} is protected from writing", "protected_path")
        if not then.holds(real) and not os.path.lexists(self._bounds.root / real):
            raise NotFoundError(f"{quoted(path)} is in neither the checkpoint nor the workspace")
        return real

    def _is_left_out(self, name: str) -> bool:
        return bool(self._left_out) and any(step in self._left_out for step, _ in descent(name))

    def _is_hidden(self, name: str) -> bool:
        return is_internal(name) or self._bounds.hides(name) or self._is_left_out(name)


def _is_unseen(name: str, then: Snapshot, now: Snapshot, is_folder: bool = False) -> bool:
    """A file that only one side could see was neither created nor deleted."""
    return then.knows_nothing_of(name, is_folder) or now.knows_nothing_of(name, is_folder)


def _names_inside(bounds: PathPolicy, paths: Sequence[Path]) -> set[str]:
    """The names of these paths, and of what they link to, as far as they lie in the workspace."""
    whole = [bounds.root / path for path in paths]
    forms = [Path(os.path.realpath(path)) for path in whole]
    forms += [Path(os.path.realpath(path.parent), path.name) for path in whole]
    return {bounds.name_of(path) for path in forms if bounds.root in path.parents}
