"""The entries of the workspace that are neither ignored nor hidden."""

import os
from collections.abc import Iterator
from typing import Literal

from erstwhile.folder.bounds import Bounds, is_internal
from erstwhile.folder.disk import DRAFT_PREFIX
from erstwhile.folder.ignoring import Ignores

Kind = Literal["file", "link", "folder", "closed"]


def list_files(bounds: Bounds, under: str = "") -> Iterator[str]:
    """The regular files, in order of name. Links are left out: a target inside is listed under its own name."""
    return (name for name, kind in walk(bounds, Ignores.of(bounds.root), under) if kind == "file")


def walk(bounds: Bounds, ignores: Ignores, under: str = "") -> Iterator[tuple[str, Kind]]:
    """Each entry below a folder, following no link. What is there but can't be looked into is `closed`."""
    if is_internal(under) or ignores.cover(under, is_folder=True):
        return
    pending: list[tuple[str, Kind]] = [(under, "folder")]
    while pending:
        name, kind = pending.pop()
        if kind == "folder":
            try:
                pending += sorted(_children(bounds, ignores, name), reverse=True)
            except OSError:
                kind = "closed"
        if name:
            yield name, kind


def _children(bounds: Bounds, ignores: Ignores, folder: str) -> Iterator[tuple[str, Kind]]:
    with os.scandir(bounds.root / folder) as entries:
        for entry in entries:
            name = f"{folder}/{entry.name}" if folder else entry.name
            is_folder = entry.is_dir(follow_symlinks=False)
            if is_internal(entry.name) or entry.name.startswith(DRAFT_PREFIX) or ignores.match(name, is_folder):
                continue
            if bounds.hides(name, is_folder):
                yield name, "closed"
            elif entry.is_symlink():
                yield name, "link"
            else:
                yield name, "folder" if is_folder else "file" if entry.is_file() else "closed"
