"""Lists and restores what runs replaced. This is for the folder's owner, so no guardrail applies."""

from contextlib import suppress
from pathlib import Path

from erstwhile.errors import InvalidError, NotFoundError, TooLargeError, quoted
from erstwhile.folder import restoring
from erstwhile.folder.bounds import Bounds, Denial
from erstwhile.folder.change_log import Change, ChangeLog, ChangeSet
from erstwhile.folder.disk import explained, locked
from erstwhile.folder.history import REPOSITORY, History
from erstwhile.folder.patterns import is_within
from erstwhile.folder.snapshots import Entry, is_file, read_entry
from erstwhile.model.fields import JsonObject

_SEE_HISTORY = "`erstwhile files history` lists what is saved, and --folder names the run's folder"


def list_changes(folder: Path, path: str | None = None) -> list[JsonObject]:
    """The writes, rollbacks and restores that touched the path, newest first."""
    bounds = Bounds(folder)
    under = _name(bounds, path)
    rows = []
    with explained(REPOSITORY):
        change_sets = ChangeLog(bounds.root).read()
    for id, created_at, action, runs, changes in reversed(change_sets):
        chosen = [change for change in changes if is_within(change.name, under)]
        replaced = {change.name for change in chosen if is_file(change.before)}
        created = {change.name for change in chosen if is_file(change.after)} - replaced
        if replaced or created:
            about = {"id": id, "created_at": created_at, "action": action, "run_id": runs[0] if runs else None}
            rows.append(about | {"replaced": restoring.listed(replaced), "created": restoring.listed(created)})
    return rows


def restore(folder: Path, path: str | None = None, source: str | None = None) -> JsonObject:
    """Brings back what a change or a run replaced, or the files of a checkpoint.

    With no `source`, it is the last change that replaced the path. Restoring from the result's `id` undoes this.
    """
    if path is None and source is None:
        raise InvalidError(f"give a path, or an id with --from; {_SEE_HISTORY}")
    bounds = Bounds(folder)
    root, under = bounds.root, _name(bounds, path)
    log, history = ChangeLog(root), History(root)
    with explained(REPOSITORY):
        saved = _saved_states(log.read(), history, under, source)
    wanted = {name: entry for name, entry in saved.items() if is_within(name, under)}
    if not wanted:
        raise NotFoundError(f"no earlier version of {quoted(path or '.')} is saved; {_SEE_HISTORY}")
    with locked(root), explained(REPOSITORY):
        plan, differing = [], set(wanted)
        for name in filter(lambda name: restoring.is_reachable(root, name), wanted):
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
        return {"id": id, **restoring.outcome(differing, list(restoring.apply(root, plan, history)))}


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


def _name(bounds: Bounds, path: str | None) -> str:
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
