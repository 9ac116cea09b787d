"""Which entries of a folder its repository ignores."""

import os
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from erstwhile.errors import UnavailableError
from erstwhile.folder.commands import Git
from erstwhile.folder.ignoring import Ignores, repository_root
from erstwhile.folder.patterns import Patterns

# Takes an entry's path from the folder, and whether it is a folder itself.
IsIgnored = Callable[[str, bool], bool]

# These say where the user's own settings are, and so where the global excludes are.
_SETTINGS_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


def ignore_rules(folder: Path) -> IsIgnored:
    """The rules below a folder that is to be read, even if the folder itself is ignored."""
    top = repository_root(folder)
    if top is None:
        return gitignore_files(folder)
    try:
        if folder != top and _is_ignored_whole(folder):
            return gitignore_files(folder)
        # With --directory, git names an ignored folder without entering it. It never names a tracked file.
        ignored = {name.removesuffix("/") for name in _list_files(folder, "--ignored", "--directory")}
    except UnavailableError:
        return _without_git(folder)
    if "." in ignored:
        return lambda name, is_folder: True
    return lambda name, is_folder: _composed(name) in ignored


def gitignore_files(folder: Path) -> IsIgnored:
    """The rules that the folder itself holds, at any depth."""
    return Ignores("", {}, folder).match


def _git(folder: Path) -> Git:
    return Git(folder, variables={name: os.environ[name] for name in _SETTINGS_VARIABLES if name in os.environ})


def _list_files(folder: Path, *options: str) -> list[str]:
    listing = _git(folder).run("ls-files", "-z", "--others", "--exclude-standard", *options)
    return _composed(os.fsdecode(listing)).split("\0")[:-1]


def _composed(name: str) -> str:
    # On macOS, git and the file system spell accents differently.
    return unicodedata.normalize("NFC", name)


def _is_ignored_whole(folder: Path) -> bool:
    def matches(name: str) -> bool:
        return _git(folder.parent).ask("check-ignore", "--no-index", "--", f"./{name}") is not None

    if matches(folder.name):
        return True
    # `drafts/*` with `!drafts/.gitkeep` is the usual way to ignore a folder and still have it in a clone.
    return matches(f"{folder.name}/any-name") and all(name.startswith(".") for name in _list_files(folder, "--cached"))


def _without_git(folder: Path) -> IsIgnored:
    """For when git is missing or rejects the repository. The index is not read, so a tracked file can be ignored."""
    local = Ignores.of(folder)
    path = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
    with suppress(UnavailableError):
        path = Path(_git(folder).ask("config", "--path", "core.excludesFile") or path)
    lines: list[str] = []
    with suppress(OSError, RuntimeError):
        lines = path.expanduser().read_text("utf-8-sig", errors="surrogateescape").splitlines()
    global_rules = Patterns(lines, lenient=True)
    return lambda name, is_folder: (
        local.match(name, is_folder) or bool(global_rules.verdict(local.prefix + name, is_folder))
    )
