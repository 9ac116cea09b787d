"""The entries of the workspace that are neither ignored nor hidden."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from erstwhile.folder.bounds import Bounds, is_internal
from erstwhile.folder.disk import DRAFT_PREFIX
from erstwhile.folder.ignoring import Ignores

Kind = Literal["file", "link", "folder", "closed"]


def list_files(bounds: Bounds, under: str = "") -> Iterator[str]:
    """The regular files, in order of name. Links are left out: a target inside is listed under its own name."""
    ignores = Ignores.of(bounds.root)
    if is_internal(under) or ignores.cover(under, is_folder=True):
        return
    pending: list[tuple[str, Kind]] = [(under, "folder")]
    while pending:
        name, kind = pending.pop()
        if kind == "folder":
            with suppress(OSError):
                pending += sorted(children(bounds, ignores, name), reverse=True)
        elif kind == "file":
            yield name


def children(bounds: Bounds, ignores: Ignores, folder: str) -> Iterator[tuple[str, Kind]]:
    """The entries of one folder. What is there but can't be looked into is `closed`."""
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
