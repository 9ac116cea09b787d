"""Listing saved copies of files, and putting them back in the workspace.

This is for the folder's owner, so no guardrail applies.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from erstwhile.errors import InvalidError, NotFoundError, TooLargeError, quoted
from erstwhile.filesystem import disk
from erstwhile.filesystem.change_log import Change, ChangeLog, ChangeSet
from erstwhile.filesystem.disk import locked, translate_errors
from erstwhile.filesystem.history import REPOSITORY, History
from erstwhile.filesystem.ignore_rules import descent, is_within
from erstwhile.filesystem.permissions import Denial, PathPolicy, is_internal
from erstwhile.filesystem.snapshots import FOLDER, LINK, Entry, is_file, read_entry
from erstwhile.types.base import JsonObject


def apply(root: Path, plan: Iterable[Change], history: History) -> Iterator[Change]:
    """Makes the changes, and yields each step that it took. The caller has saved every `before`.

    A name that no longer holds its `before` is left alone, so nothing is replaced that can't be brought back.
    """
    changes = sorted(plan, key=lambda change: change.name)
    # Removals come first, as they clear the way where a file and a folder changed places.
    for name, before, after in reversed(changes):
        if before and not (is_file(before) and is_file(after)) and _step(root, Change(name, before, None)):
            yield Change(name, before, None)
    contents = history.blobs([after.blob for _, _, after in changes if after and is_file(after)])
    for name, before, after in changes:
        step = Change(name, before if is_file(before) and is_file(after) else None, after)
        if after and _step(root, step, next(contents) if is_file(after) else b""):
            yield step


def outcome(differing: Iterable[str], steps: list[Change]) -> dict[str, list[str]]:
    """What became of the files that differed. Folders are not listed."""
    restored = {step.name for step in steps if is_file(step.after)}
    removed = {step.name for step in steps if is_file(step.before)} - restored
    return {
        "restored": listed(restored),
        "removed": listed(removed),
        "skipped": listed({*differing} - restored - removed),
    }


def listed(names: Iterable[str]) -> list[str]:
    return [disk.shown(name) for name in sorted(names)]


def is_reachable(root: Path, name: str) -> bool:
    """Whether the way to an entry stays in the workspace and is free of links."""
    if is_internal(name) or any(part in ("", ".", "..") for part in name.split("/")):
        return False
    try:
        return not any((root / step).is_symlink() for step, is_folder in descent(name) if is_folder)
    except OSError:
        return False


def _step(root: Path, change: Change, data: bytes = b"") -> bool:
    path = root / change.name
    try:
        if not is_reachable(root, change.name) or read_entry(path)[0] != change.before:
            return False
        if change.after:
            _put(path, change.after, data)
        elif change.before == FOLDER:
            path.rmdir()
        else:
            path.unlink()
    except (OSError, TooLargeError):
        return False
    return True


def _put(path: Path, entry: Entry, data: bytes) -> None:
    if entry == FOLDER:
        path.mkdir(parents=True)
    elif entry.mode == LINK:
        disk.replace_with_link(path, os.fsdecode(data))
    else:
        disk.replace(path, data, entry.mode)


_SEE_HISTORY = "`erstwhile files history` lists what is saved, and --folder names the run's folder"


def list_changes(folder: Path, path: str | None = None) -> list[JsonObject]:
    """The writes, rollbacks and restores that touched the path, newest first."""
    bounds = PathPolicy(folder)
    under = _name(bounds, path)
    rows = []
    with translate_errors(REPOSITORY):
        change_sets = ChangeLog(bounds.root).read()
    for id, created_at, action, runs, changes in reversed(change_sets):
        chosen = [change for change in changes if is_within(change.name, under)]
        replaced = {change.name for change in chosen if is_file(change.before)}
        created = {change.name for change in chosen if is_file(change.after)} - replaced
        if replaced or created:
            about = {"id": id, "created_at": created_at, "action": action, "run_id": runs[0] if runs else None}
            rows.append(about | {"replaced": listed(replaced), "created": listed(created)})
    return rows


def restore(folder: Path, path: str | None = None, source: str | None = None) -> JsonObject:
    """Brings back what a change or a run replaced, or the files of a checkpoint.

    With no `source`, it is the last change that replaced the path. Restoring from the result's `id` undoes this.
    """
    if path is None and source is None:
        raise InvalidError(f"give a path, or an id with --from; {_SEE_HISTORY}")
    bounds = PathPolicy(folder)
    root, under = bounds.root, _name(bounds, path)
    log, history = ChangeLog(root), History(root)
    with translate_errors(REPOSITORY):
        saved = _saved_states(log.read(), history, under, source)
    wanted = {name: entry for name, entry in saved.items() if is_within(name, under)}
    if not wanted:
        raise NotFoundError(f"no earlier version of {quoted(path or '.')} is saved; {_SEE_HISTORY}")
    with locked(root), translate_errors(REPOSITORY):
        plan, differing = [], set(wanted)
        for name in filter(lambda name: is_reachable(root, name), wanted):
            # What can't be saved is not replaced, and is reported as skipped.
            with suppress(OSError, TooLargeError):
                current, data = read_entry(root / name)
                if current != wanted[name]:
                    if is_file(current):
                        history.keep(data)
                    plan.append(Change(name, current, wanted[name]))
                if current == wanted[name] or not (is_file(current) or is_file(wanted[name])):
                    differing.remove(name)
        id = log.append("restore", (), plan) if plan else None
        return {"id": id, **outcome(differing, list(apply(root, plan, history)))}


def _saved_states(
    change_sets: list[ChangeSet], history: History, under: str, source: str | None
) -> dict[str, Entry | None]:
    if source is None:
        chosen = [
            change_set
            for change_set in change_sets
            if any(is_file(change.before) and is_within(change.name, under) for change in change_set.changes)
        ][-1:]
    else:
        chosen = [change_set for change_set in change_sets if source in (change_set.id, *change_set.runs)]
    if source and not chosen:
        try:
            return dict(history.snapshot(source).entries)
        except NotFoundError:
            raise NotFoundError(f"{quoted(source)} is no change, run or checkpoint here; {_SEE_HISTORY}") from None
    # The earliest state of each name is the last to be assigned.
    return {change.name: change.before for change_set in reversed(chosen) for change in reversed(change_set.changes)}


def _name(bounds: PathPolicy, path: str | None) -> str:
    """A file that was written through a link is saved under its real name."""
    if path is None:
        return ""
    try:
        name = bounds.name_of(path)
    except Denial as denial:
        raise InvalidError(f"{denial}; name the run's folder with --folder") from None
    if not any(change.name == name for change_set in ChangeLog(bounds.root).read() for change in change_set.changes):
        with suppress(Denial):
            return bounds.name_of(bounds.for_reading(path))
    return name
