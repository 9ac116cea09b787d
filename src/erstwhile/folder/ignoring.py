"""What git would ignore, worked out without git."""

import os
from functools import lru_cache
from pathlib import Path

from erstwhile.errors import TooLargeError
from erstwhile.folder.disk import read_bytes
from erstwhile.folder.patterns import Patterns, descent

_LARGEST_RULES = 1 << 20


def repository_root(folder: Path) -> Path | None:
    """The top of the working tree that holds an absolute path."""
    return next((parent for parent in (folder, *folder.parents) if os.path.lexists(parent / ".git")), None)


class Ignores:
    """The rules of each folder: as they were recorded, or read on demand from below `top`.

    Folders are named from the top of the repository. `prefix` leads from there to the workspace.
    """

    def __init__(self, prefix: str, rules: dict[str, str], top: Path | None = None) -> None:
        self.prefix = prefix
        self.rules = rules
        self._top = top
        self._patterns: dict[str, Patterns] = {}

    @classmethod
    def of(cls, root: Path) -> "Ignores":
        top = repository_root(root) or root
        way = "/".join(root.relative_to(top).parts)
        outer = cls("", {}, top)
        # A workspace that the repository around it ignores, as one of dotfiles does, is no part of it.
        if not way or outer.cover(way, is_folder=True):
            return cls("", {}, root)
        return cls(f"{way}/", outer.rules, top)

    def match(self, name: str, is_folder: bool) -> bool:
        """Whether an entry is ignored, given that its folder is not."""
        parts = (self.prefix + name).split("/")
        for depth in reversed(range(len(parts))):
            verdict = self._patterns_in("/".join(parts[:depth])).verdict("/".join(parts[depth:]), is_folder)
            if verdict is not None:
                return verdict
        return False

    def cover(self, name: str, is_folder: bool = False) -> bool:
        """Whether an entry, or a folder above it, is ignored."""
        return any(self.match(*step) for step in descent(name, is_folder))

    def rules_in(self, name: str) -> str:
        """The rules that a folder of the workspace adds to those above it."""
        folder = (self.prefix + name).removesuffix("/")
        self._patterns_in(folder)
        return self.rules.get(folder, "")

    def _patterns_in(self, folder: str) -> Patterns:
        if folder not in self._patterns:
            if self._top and (rules := _rules_in(self._top / folder)):
                self.rules[folder] = rules
            self._patterns[folder] = _compiled(self.rules.get(folder, ""))
        return self._patterns[folder]


@lru_cache(maxsize=256)
def _compiled(rules: str) -> Patterns:
    return Patterns(rules.split("\n") if rules else (), lenient=True)


def _rules_in(folder: Path) -> str:
    repository = folder / ".git"
    # In a submodule or a linked worktree, `.git` is a file that says where the repository is.
    if pointer := _text(repository):
        repository = folder / pointer.removeprefix("gitdir:").strip()
        repository /= _text(repository / "commondir").strip()
    return "\n".join(filter(None, (_text(repository / "info" / "exclude"), _text(folder / ".gitignore"))))


def _text(path: Path) -> str:
    try:
        data = read_bytes(path, _LARGEST_RULES)
    except (OSError, ValueError, TooLargeError):
        return ""
    return data.decode("utf-8-sig", errors="surrogateescape").replace("\r\n", "\n")
