"""Brings the workspace from one snapshot back to another."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from erstwhile.folder import disk
from erstwhile.folder.patterns import descent
from erstwhile.folder.snapshots import LINK, Entry, Snapshot


def restore(
    root: Path,
    then: Snapshot,
    now: Snapshot,
    *,
    under: str,
    is_guarded: Callable[[str, bool], bool],
    blobs: Callable[[Sequence[str]], Iterator[bytes]],
) -> dict[str, list[str]]:
    """Changes only what `now` has kept, so that all of it can be undone. Reports the rest as skipped."""

    def chosen(names: Iterable[str]) -> list[str]:
        return sorted(name for name in names if not under or name == under or name.startswith(f"{under}/"))

    def is_free(name: str, is_folder: bool = False) -> bool:
        return not is_guarded(name, is_folder) and not any(s.knows_nothing_of(name, is_folder) for s in (then, now))

    new = chosen(now.entries.keys() - then.entries.keys())
    changed = chosen(name for name, entry in then.entries.items() if now.entries.get(name) != entry)

    # Removals come first, as they clear the way where a file and a folder changed places.
    removed = [name for name in new if is_free(name) and _remove(root, name, Path.unlink)]
    for name in reversed(chosen(now.folders - then.folders)):
        if is_free(name, True):
            _remove(root, name, Path.rmdir)
    for name in chosen(then.folders - now.folders):
        if is_free(name, True) and _is_reachable(root, name):
            with suppress(OSError):
                (root / name).mkdir(parents=True)

    wanted = [name for name in changed if is_free(name)]
    contents = zip(wanted, blobs([then.entries[name].blob for name in wanted]), strict=True)
    restored = [name for name, data in contents if _put(root, name, then.entries[name], data, name in now.entries)]
    skipped = sorted({*new, *changed} - {*removed, *restored})
    outcome = {"restored": restored, "removed": removed, "skipped": skipped}
    return {key: [disk.shown(name) for name in names] for key, names in outcome.items()}


def _is_reachable(root: Path, name: str) -> bool:
    """Whether the way to an entry stays in the workspace and is free of links."""
    if any(part in ("", ".", "..") for part in name.split("/")):
        return False
    try:
        return not any((root / step).is_symlink() for step, is_folder in descent(name) if is_folder)
    except OSError:
        return False


def _remove(root: Path, name: str, remove: Callable[[Path], None]) -> bool:
    if not _is_reachable(root, name):
        return False
    try:
        remove(root / name)
    except OSError:
        return False
    return True


def _put(root: Path, name: str, entry: Entry, data: bytes, is_kept: bool) -> bool:
    path = root / name
    if not _is_reachable(root, name) or (os.path.lexists(path) and not is_kept):
        return False
    try:
        if entry.mode == LINK:
            disk.replace_with_link(path, os.fsdecode(data))
        else:
            disk.replace(path, data, entry.mode)
    except OSError:
        return False
    return True
