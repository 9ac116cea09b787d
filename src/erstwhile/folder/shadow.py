"""Checkpoints of the workspace, in a git repository of their own."""

import os
from collections.abc import Sequence
from pathlib import Path

from erstwhile.errors import InvalidError, NotFoundError, quoted
from erstwhile.folder import restoring
from erstwhile.folder.bounds import Bounds, Denial, is_internal, private_file_denial
from erstwhile.folder.disk import OWN_FOLDER, SQLITE_SUFFIXES, explained, locked
from erstwhile.folder.encoding import text_of
from erstwhile.folder.history import History
from erstwhile.folder.patterns import descent
from erstwhile.folder.snapshots import Camera, Snapshot
from erstwhile.model.fields import LONGEST_NAME, JsonObject

_REPOSITORY = f"{OWN_FOLDER}/shadow-git"


class Shadow:
    """`leave_out` names files or folders that are never kept or restored, with SQLite's side files of each."""

    def __init__(self, bounds: Bounds, leave_out: Sequence[Path] = ()) -> None:
        self._bounds = bounds
        self._left_out = {name + suffix for name in _names_inside(bounds, leave_out) for suffix in SQLITE_SUFFIXES}
        self._camera = Camera(bounds, self._is_left_out)
        self._history = History(bounds.root / _REPOSITORY)

    def checkpoint(self, label: str | None = None) -> str:
        """Keeps the workspace as it is now, and gives the id."""
        if label is not None and not (isinstance(label, str) and len(label) <= LONGEST_NAME):
            raise InvalidError(f"a label must be a string of at most {LONGEST_NAME} characters")
        with locked(self._bounds.root), explained(_REPOSITORY):
            return self._history.record(self._camera, label and label.encode(errors="replace").decode())[0]

    def checkpoints(self) -> list[JsonObject]:
        """Each checkpoint's `id`, `label` and `created_at`, the newest first."""
        return self._history.checkpoints()

    def diff(self, id: str, other: str | None = None) -> str:
        """The changes from a checkpoint to another one, or to the workspace as it is now."""
        then = self._history.snapshot(id)
        if other is None:
            with locked(self._bounds.root), explained(_REPOSITORY):
                other, now = self._history.record(self._camera, None, listed=False)
        else:
            now = self._history.snapshot(other)

        def is_hidden(name: str) -> bool:
            # A file that only one side could see was neither created nor deleted.
            return self._is_hidden(name) or then.knows_nothing_of(name) or now.knows_nothing_of(name)

        return self._history.patch(id, other, self._bounds, is_hidden)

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
        return text_of(data, path)[0]

    def restore(self, id: str, path: str | None = None) -> JsonObject:
        """Brings back the workspace, or one file or folder. Restoring `replaced` undoes that."""
        then = self._history.snapshot(id)
        with locked(self._bounds.root), explained(_REPOSITORY):
            under = "" if path is None else self._subject(path, then)
            replaced, now = self._history.record(self._camera, f"before restoring {id}")
            outcome = restoring.restore(
                self._bounds.root, then, now, under=under, is_guarded=self._is_guarded, blobs=self._history.blobs
            )
        return {**outcome, "replaced": replaced}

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

    def _is_guarded(self, name: str, is_folder: bool) -> bool:
        return self._bounds.protects(name, is_folder) or self._is_left_out(name)


def _names_inside(bounds: Bounds, paths: Sequence[Path]) -> set[str]:
    """The names of these paths, and of what they link to, as far as they lie in the workspace."""
    whole = [bounds.root / path for path in paths]
    forms = [Path(os.path.realpath(path)) for path in whole]
    forms += [Path(os.path.realpath(path.parent), path.name) for path in whole]
    return {bounds.name_of(path) for path in forms if bounds.root in path.parents}
