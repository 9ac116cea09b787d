"""Finding the git repository that a folder belongs to. Git's files are read directly, which is far quicker."""

import os
import re
from pathlib import Path
from typing import NamedTuple

_INSIDE_A_CHECKOUT = (".git", ".bare")
_WORKTREE_SETTING = re.compile(r'^\s*worktree\s*=\s*"?(.*?)"?\s*$', re.MULTILINE)


class Repository(NamedTuple):
    # The top of the working tree that the folder is in.
    checkout: Path
    # What all its worktrees have in common: the main checkout, or the git directory if that stands alone.
    root: Path
    # None if `.git` points at a git directory that doesn't point back.
    git_dir: Path | None
    # The path that a new project is named after.
    origin: Path


def find_repository(folder: Path) -> Repository | None:
    folder, home = folder.resolve(), Path.home().resolve()
    for checkout in (folder, *folder.parents):
        # A repository of dotfiles doesn't make one project of everything under it.
        if checkout == home:
            break
        if os.path.exists(checkout / ".git"):  # noqa: PTH110 - Path.exists raises where searching is denied
            return _repository_at(checkout)
    return None


def _repository_at(checkout: Path) -> Repository:
    """An archive can hold a `.git` that points at any other repository, so a pointer counts only if it is mutual."""
    dot_git = checkout / ".git"
    if dot_git.is_dir():
        return Repository(checkout, checkout, None if dot_git.is_symlink() else dot_git, checkout)
    unconfirmed = Repository(checkout, checkout, None, checkout)
    target = _follow(dot_git, "gitdir:")
    if target is None or not target.is_dir():
        return unconfirmed
    if common := _follow(target / "commondir"):
        registered = _follow(target / "gitdir")
        # Git goes on working in a worktree that was moved without telling it.
        is_mutual = target.parent.parent == common and registered and (registered == dot_git or not registered.exists())
    elif setting := _WORKTREE_SETTING.search(_read(target / "config")):
        common, is_mutual = target, (target / setting[1]).resolve() == checkout
    elif target.is_relative_to(checkout):
        common, is_mutual = target, True
    else:
        # With --separate-git-dir nothing points back. Only the first checkout to be seen gets that directory's name.
        return unconfirmed if target.name in _INSIDE_A_CHECKOUT else unconfirmed._replace(origin=target)
    root = common.parent if common.name in _INSIDE_A_CHECKOUT else common
    return Repository(checkout, root, common, root) if is_mutual else unconfirmed


def _follow(pointer: Path, label: str = "") -> Path | None:
    target = _read(pointer).partition("\n")[0].removeprefix(label).strip()
    return Path(os.path.realpath(pointer.parent / target)) if target else None


def _read(path: Path) -> str:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return ""
    with path.open("rb") as file:
        return os.fsdecode(file.read(65536).replace(b"\0", b""))
