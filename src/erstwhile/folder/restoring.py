"""Puts saved files back in the workspace."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from erstwhile.errors import TooLargeError
from erstwhile.folder import disk
from erstwhile.folder.bounds import is_internal
from erstwhile.folder.change_log import Change
from erstwhile.folder.history import History
from erstwhile.folder.patterns import descent
from erstwhile.folder.snapshots import FOLDER, LINK, Entry, is_file, read_entry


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
