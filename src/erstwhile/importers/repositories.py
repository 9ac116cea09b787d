"""Which repository or archive a file belongs to."""

import os
from contextlib import suppress
from pathlib import Path

from erstwhile.errors import UnavailableError
from erstwhile.folder.commands import Git
from erstwhile.folder.ignoring import repository_root


def archive_root(path: Path) -> Path | None:
    """The start of a member's path, such as `/data/docs.zip!`, if the path leads into an archive."""
    return next((part for part in (path, *path.parents) if part.name.endswith("!") and not os.path.lexists(part)), None)


def container(path: Path) -> Path | None:
    """The archive or working tree that a file or folder is in."""
    return archive_root(path) or repository_root(path)


def exists(path: Path) -> bool:
    """A member of an archive is taken to exist for as long as the archive does."""
    archive = archive_root(path)
    return os.path.lexists(str(archive).removesuffix("!") if archive else path)


def repository_names(top: Path) -> set[str]:
    """Names that the clones and worktrees of a repository have in common.

    The first commit would not do, because repositories that start from one template share it.
    """
    names = {str(top)}
    with suppress(UnavailableError):
        git = Git(top)
        common = git.ask("rev-parse", "--git-common-dir")
        origin = git.ask("config", "--local", "remote.origin.url")
        for address in filter(None, (common, origin)):
            resolved = str((top / address).resolve()) if os.path.lexists(top / address) else address
            names.add(resolved.rstrip("/").removesuffix(".git").rstrip("/\\"))
    return names
