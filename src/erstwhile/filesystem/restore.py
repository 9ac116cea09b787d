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
from erstwhile.filesystem.ignore_rules import is_within, path_steps
from erstwhile.filesystem.permissions import Denial, PathPolicy, is_internal
from erstwhile.filesystem.snapshots import FOLDER, LINK, REPOSITORY, Entry, History, is_file, read_entry
from erstwhile.types.base import JsonObject

_SEE_HISTORY = "`erstwhile files history` lists what is saved, and --folder names the run's folder"


def apply(root: Path, plan: Iterable[Change], history: History) -> Iterator[Change]:
    """Makes the changes, and yields each step that it took. The caller has saved every `before`.

    A name that no longer holds its `before` is skipped, so nothing is replaced that can't be restored.
    """
    changes = sorted(plan, key=lambda change: change.name)
    # Removals come first, as they clear the way where a file and a folder changed places.
    for name, before, after in reversed(changes):
        if before and not (is_file(before) and is_file(after)) and _apply_step(root, Change(name, before, None)):
            yield Change(name, before, None)
    contents = history.blobs([after.blob for _, _, after in changes if after and is_file(after)])
    for name, before, after in changes:
        step = Change(name, before if is_file(before) and is_file(after) else None, after)
        if after and _apply_step(root, step, next(contents) if is_file(after) else b""):
            yield step


def outcome(differing: Iterable[str], steps: list[Change]) -> dict[str, list[str]]:
    """Which of the differing files were restored, removed and skipped. Folders are not listed."""
    restored = {step.name for step in steps if is_file(step.after)}
    removed = {step.name for step in steps if is_file(step.before)} - restored
    return {
        "restored": display_names(restored),
        "removed": display_names(removed),
        "skipped": display_names({*differing} - restored - removed),
    }


def display_names(names: Iterable[str]) -> list[str]:
    return [disk.display_name(name) for name in sorted(names)]


def _is_reachable(root: Path, name: str) -> bool:
    """Whether the path to an entry stays in the workspace and is free of links."""
    if is_internal(name) or any(part in ("", ".", "..") for part in name.split("/")):
        return False
    try:
        return not any((root / step).is_symlink() for step, is_folder in path_steps(name) if is_folder)
    except OSError:
        return False


def _apply_step(root: Path, change: Change, data: bytes = b"") -> bool:
    path = root / change.name
    try:
        if not _is_reachable(root, change.name) or read_entry(path)[0] != change.before:
            return False
        if change.after:
            _write_entry(path, change.after, data)
        elif change.before == FOLDER:
            path.rmdir()
        else:
            path.unlink()
    except (OSError, TooLargeError):
        return False
    return True


def _write_entry(path: Path, entry: Entry, data: bytes) -> None:
    if entry == FOLDER:
        path.mkdir(parents=True)
    elif entry.mode == LINK:
        disk.replace_with_link(path, os.fsdecode(data))
    else:
        disk.replace(path, data, entry.mode)


def list_changes(folder: Path, path: str | None = None) -> list[JsonObject]:
    """The writes, rollbacks and restores that touched the path, newest first."""
    policy = PathPolicy(folder)
    under = _saved_name(policy, path)
    rows = []
    with translate_errors(REPOSITORY):
        change_sets = ChangeLog(policy.root).read()
    for id, created_at, action, runs, changes in reversed(change_sets):
        selected = [change for change in changes if is_within(change.name, under)]
        replaced = {change.name for change in selected if is_file(change.before)}
        created = {change.name for change in selected if is_file(change.after)} - replaced
        if replaced or created:
            summary = {"id": id, "created_at": created_at, "action": action, "run_id": runs[0] if runs else None}
            rows.append(summary | {"replaced": display_names(replaced), "created": display_names(created)})
    return rows


def restore(folder: Path, path: str | None = None, source: str | None = None) -> JsonObject:
    """Restores what a change or a run replaced, or the files of a checkpoint.

    With no `source`, the last change that replaced the path is used. Restoring from the result's `id` undoes this.
    """
    if path is None and source is None:
        raise InvalidError(f"give a path, or an id with --from; {_SEE_HISTORY}")
    policy = PathPolicy(folder)
    root, under = policy.root, _saved_name(policy, path)
    log, history = ChangeLog(root), History(root)
    with translate_errors(REPOSITORY):
        saved = _saved_states(log.read(), history, under, source)
    targets = {name: entry for name, entry in saved.items() if is_within(name, under)}
    if not targets:
        raise NotFoundError(f"no earlier version of {quoted(path or '.')} is saved; {_SEE_HISTORY}")
    with locked(root), translate_errors(REPOSITORY):
        plan, differing = [], set(targets)
        for name in filter(lambda name: _is_reachable(root, name), targets):
            # What can't be saved is not replaced, and is reported as skipped.
            with suppress(OSError, TooLargeError):
                current, data = read_entry(root / name)
                if current != targets[name]:
                    if is_file(current):
                        history.save_blob(data)
                    plan.append(Change(name, current, targets[name]))
                if current == targets[name] or not (is_file(current) or is_file(targets[name])):
                    differing.remove(name)
        id = log.append("restore", (), plan) if plan else None
        return {"id": id, **outcome(differing, list(apply(root, plan, history)))}


def _saved_states(
    change_sets: list[ChangeSet], history: History, under: str, source: str | None
) -> dict[str, Entry | None]:
    if source is None:
        selected = [
            change_set
            for change_set in change_sets
            if any(is_file(change.before) and is_within(change.name, under) for change in change_set.changes)
        ][-1:]
    else:
        selected = [change_set for change_set in change_sets if source in (change_set.id, *change_set.runs)]
    if source and not selected:
        try:
            return dict(history.snapshot(source).entries)
        except NotFoundError:
            raise NotFoundError(f"{quoted(source)} is no change, run or checkpoint here; {_SEE_HISTORY}") from None
    # The earliest state of each name is the last to be assigned.
    return {change.name: change.before for change_set in reversed(selected) for change in reversed(change_set.changes)}


def _saved_name(policy: PathPolicy, path: str | None) -> str:
    """A file that was written through a link is saved under its real name."""
    if path is None:
        return ""
    try:
        name = policy.name_of(path)
    except Denial as denial:
        raise InvalidError(f"{denial}; name the run's folder with --folder") from None
    if not any(change.name == name for change_set in ChangeLog(policy.root).read() for change in change_set.changes):
        with suppress(Denial):
            return policy.name_of(policy.for_reading(path))
    return name
