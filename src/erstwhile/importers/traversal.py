"""Listing the files of a folder, without what is ignored, excluded, hidden or installed."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from erstwhile.folder.patterns import Patterns
from erstwhile.importers.ignore_rules import IsIgnored, gitignore_files, ignore_rules

IGNORED = "ignored by git"
EXCLUDED = "matched by --exclude"

_INSTALLED_NAMES = frozenset({"node_modules", "bower_components", "__pycache__", "site-packages", "dist-packages"})
_INSTALLED_SUFFIXES = (".egg-info", ".dist-info")
# What a virtual environment, a conda environment, a cache and a CMake build hold at their top, whatever their name.
_INSTALLED_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt")


class Entry(NamedTuple):
    """A file to read, or a file or folder that is left out. `name` is its POSIX path from the root."""

    name: str
    left_out: str | None = None
    unreadable: bool = False


class _Folder(NamedTuple):
    # Paths from the root, each empty or ending in a slash: its own, and that of the folder where the rules start.
    prefix: str
    rules_prefix: str
    is_ignored: IsIgnored


def entries(root: Path, exclude: Patterns, is_unpacked: bool) -> Iterator[Entry]:
    """A folder that is left out is one entry, and is not entered. `root` is a resolved path."""
    # An unpacked archive is no part of whichever repository holds the temporary folder.
    pending = [_Folder("", "", gitignore_files(root) if is_unpacked else ignore_rules(root))]
    files: set[Path] = set()
    links: list[str] = []
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(root / folder.prefix) as listing:
                children = sorted(
                    (child.name, child.is_symlink(), child.is_dir(follow_symlinks=False))
                    for child in listing
                    if not child.name.startswith(".")
                )
        except OSError as error:
            yield Entry(folder.prefix, error.strerror or str(error), unreadable=True)
            continue
        subfolders = []
        for base_name, is_link, is_folder in children:
            name = folder.prefix + base_name
            path = root / name
            if reason := _reason_to_skip(path, name, is_folder, folder, exclude):
                yield Entry(name + "/" * is_folder, reason)
            elif is_link:
                links.append(name)
            elif not is_folder:
                files.add(path)
                yield Entry(name)
            elif os.path.lexists(path / ".git"):
                subfolders.append(_Folder(f"{name}/", f"{name}/", ignore_rules(path)))
            else:
                subfolders.append(folder._replace(prefix=f"{name}/"))
        pending += reversed(subfolders)
    # Links come last, because one may be read only if its target was.
    for name in links:
        target = Path(os.path.realpath(root / name))
        if not target.is_relative_to(root):
            yield Entry(name, "a link to outside the folder")
        else:
            yield Entry(name, None if target in files else "a link to a folder, or to a file that is left out")


def _reason_to_skip(path: Path, name: str, is_folder: bool, parent: _Folder, exclude: Patterns) -> str | None:
    if exclude.verdict(name, is_folder):
        return EXCLUDED
    if parent.is_ignored(name.removeprefix(parent.rules_prefix), is_folder):
        return IGNORED
    is_installed = is_folder and (
        path.name in _INSTALLED_NAMES
        or path.name.endswith(_INSTALLED_SUFFIXES)
        or any(os.path.lexists(path / marker) for marker in _INSTALLED_MARKERS)
    )
    return "installed packages or build output" if is_installed else None
