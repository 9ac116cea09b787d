"""Patterns in the style of `.gitignore`, and what git would ignore, computed without git."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from erstwhile.errors import InvalidError, TooLargeError, quoted
from erstwhile.filesystem.disk import read_bytes

# pathspec lets a pattern match any folder above a path, so that `!*/` would bring back every file.
# A mark that no name can hold, at the end of both pattern and path, ties the match to the entry itself.
_FILE, _FOLDER, _EITHER = "\0f", "\0d", "\0?"
_ANY_FOLDER = "^(?:.+/)?"
_ESCAPE_OR_CLASS = re.compile(r"\\.|(?P<class>\[\^?\]?(?:\\.|[^]\\])*\])", re.DOTALL)


class Patterns:
    """A list of patterns in which the last match wins. Unless `lenient`, a malformed one is an error."""

    def __init__(self, lines: Iterable[str], *, any_case: bool = False, lenient: bool = False) -> None:
        self._any_case = any_case
        compiled = []
        for line in [lines] if isinstance(lines, str) else lines:
            try:
                compiled += list(GitIgnoreSpec.from_lines([_marked(self._folded(line))], backend="simple").patterns)
            except (ValueError, re.error):
                if not lenient:
                    raise InvalidError(f"{quoted(line)} is not a pattern in the style of .gitignore") from None
        for pattern in compiled:
            if pattern.regex:
                pattern.regex = re.compile(_ESCAPE_OR_CLASS.sub(_within_a_name, pattern.regex.pattern))
        self._spec = GitIgnoreSpec(compiled, backend="simple") if compiled else None
        self._any = _union(pattern.regex.pattern for pattern in compiled if pattern.regex)

    def verdict(self, name: str, is_folder: bool) -> bool | None:
        """Whether this very entry is matched (True), excepted by `!` (False) or not mentioned (None)."""
        if self._spec is None:
            return None
        # pathspec's `**` stops at a line break.
        marked = self._folded(name).replace("\n", "\1") + (_FOLDER if is_folder else _FILE)
        return self._spec.check_file(marked).include if self._any.search(marked) else None

    def covers(self, name: str, is_folder: bool = False) -> bool:
        """Whether the entry, or a folder above it, is matched."""
        return self._spec is not None and any(self.verdict(*step) for step in descent(name, is_folder))

    def _folded(self, text: str) -> str:
        return unicodedata.normalize("NFC", text).casefold() if self._any_case else text


def descent(name: str, is_folder: bool = False) -> Iterator[tuple[str, bool]]:
    """Each entry on the way from the root to `name`, and whether it is a folder."""
    parts = name.split("/") if name else []
    for depth in range(1, len(parts) + 1):
        yield "/".join(parts[:depth]), is_folder or depth < len(parts)


def is_within(name: str, folder: str) -> bool:
    """Whether a name is `folder` itself or lies below it."""
    return not folder or name == folder or name.startswith(f"{folder}/")


def _union(sources: Iterable[str]) -> re.Pattern[str]:
    """One expression that rules out most names many times faster than trying each pattern in turn."""
    anonymous = [source.replace("(?P<ps_d>", "(?:") for source in sources]
    anywhere = [source.removeprefix(_ANY_FOLDER) for source in anonymous if source.startswith(_ANY_FOLDER)]
    others = [source for source in anonymous if not source.startswith(_ANY_FOLDER)]
    return re.compile("|".join([f"{_ANY_FOLDER}(?:{'|'.join(anywhere) or '(?!)'})", *others]))


def _within_a_name(match: re.Match[str]) -> str:
    """pathspec lets a class such as `[!a]` match a slash, and git doesn't."""
    return f"(?!/){match[0]}" if match["class"] and match[0] != "[^/]" else match[0]


def _marked(line: str) -> str:
    pattern = line.rstrip(" ")
    if (len(pattern) - len(pattern.rstrip("\\"))) % 2:
        if pattern == line:
            raise ValueError("nothing follows the backslash")
        pattern += " "
    body = pattern.removesuffix("/")
    if body in ("", "!") or body.startswith("#"):
        return ""
    return body + ("/*" if body.endswith("/**") else "") + (_EITHER if body == pattern else _FOLDER)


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
        if not way or outer.covers(way, is_folder=True):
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

    def covers(self, name: str, is_folder: bool = False) -> bool:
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
