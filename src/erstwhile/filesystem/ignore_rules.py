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

_MAX_RULES_BYTES = 1 << 20


class Patterns:
    """A list of patterns in which the last match wins. Unless `lenient`, a malformed pattern is an error."""

    def __init__(self, lines: Iterable[str], *, ignore_case: bool = False, lenient: bool = False) -> None:
        self._ignore_case = ignore_case
        compiled = []
        for line in [lines] if isinstance(lines, str) else lines:
            try:
                compiled += list(GitIgnoreSpec.from_lines([_mark(self._fold(line))], backend="simple").patterns)
            except (ValueError, re.error):
                if not lenient:
                    raise InvalidError(f"{quoted(line)} is not a pattern in the style of .gitignore") from None
        for pattern in compiled:
            if pattern.regex:
                pattern.regex = re.compile(_ESCAPE_OR_CLASS.sub(_exclude_slash, pattern.regex.pattern))
        self._spec = GitIgnoreSpec(compiled, backend="simple") if compiled else None
        self._prefilter = _union(pattern.regex.pattern for pattern in compiled if pattern.regex)

    def match(self, name: str, is_folder: bool) -> bool | None:
        """Whether this entry itself is matched (True), excepted by `!` (False) or not mentioned (None)."""
        if self._spec is None:
            return None
        # pathspec's `**` stops at a line break.
        marked = self._fold(name).replace("\n", "\1") + (_FOLDER if is_folder else _FILE)
        return self._spec.check_file(marked).include if self._prefilter.search(marked) else None

    def covers(self, name: str, is_folder: bool = False) -> bool:
        """Whether the entry, or a folder above it, is matched."""
        return self._spec is not None and any(self.match(*step) for step in path_steps(name, is_folder))

    def _fold(self, text: str) -> str:
        return unicodedata.normalize("NFC", text).casefold() if self._ignore_case else text


def path_steps(name: str, is_folder: bool = False) -> Iterator[tuple[str, bool]]:
    """Each entry on the path from the root to `name`, and whether it is a folder."""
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


def _exclude_slash(match: re.Match[str]) -> str:
    """pathspec lets a class such as `[!a]` match a slash, and git doesn't."""
    return f"(?!/){match[0]}" if match["class"] and match[0] != "[^/]" else match[0]


def _mark(line: str) -> str:
    pattern = line.rstrip(" ")
    if (len(pattern) - len(pattern.rstrip("\\"))) % 2:
        if pattern == line:
            raise ValueError("nothing follows the backslash")
        pattern += " "
    body = pattern.removesuffix("/")
    if body in ("", "!") or body.startswith("#"):
        return ""
    return body + ("/*" if body.endswith("/**") else "") + (_EITHER if body == pattern else _FOLDER)


def repository_root(folder: Path) -> Path | None:
    """The top of the working tree that holds an absolute path."""
    return next((parent for parent in (folder, *folder.parents) if os.path.lexists(parent / ".git")), None)


class IgnoreRules:
    """The rules of each folder: as they were recorded, or read on demand from below `top`.

    Folders are named from the top of the repository. `prefix` is the path from there to the workspace.
    """

    def __init__(self, prefix: str, rules: dict[str, str], top: Path | None = None) -> None:
        self.prefix = prefix
        self.rules = rules
        self._top = top
        self._patterns: dict[str, Patterns] = {}

    @classmethod
    def for_folder(cls, root: Path) -> "IgnoreRules":
        top = repository_root(root) or root
        relative_path = "/".join(root.relative_to(top).parts)
        outer = cls("", {}, top)
        # A workspace that an enclosing repository ignores, as a dotfiles repository does, is not part of it.
        if not relative_path or outer.covers(relative_path, is_folder=True):
            return cls("", {}, root)
        return cls(f"{relative_path}/", outer.rules, top)

    def match(self, name: str, is_folder: bool) -> bool:
        """Whether an entry is ignored, given that its folder is not."""
        parts = (self.prefix + name).split("/")
        for depth in reversed(range(len(parts))):
            is_ignored = self._patterns_in("/".join(parts[:depth])).match("/".join(parts[depth:]), is_folder)
            if is_ignored is not None:
                return is_ignored
        return False

    def covers(self, name: str, is_folder: bool = False) -> bool:
        """Whether an entry, or a folder above it, is ignored."""
        return any(self.match(*step) for step in path_steps(name, is_folder))

    def rules_in(self, name: str) -> str:
        """The rules that a folder of the workspace adds to those above it."""
        folder = (self.prefix + name).removesuffix("/")
        self._patterns_in(folder)
        return self.rules.get(folder, "")

    def _patterns_in(self, folder: str) -> Patterns:
        if folder not in self._patterns:
            if self._top and (rules := _read_rules(self._top / folder)):
                self.rules[folder] = rules
            self._patterns[folder] = _compile_rules(self.rules.get(folder, ""))
        return self._patterns[folder]


@lru_cache(maxsize=256)
def _compile_rules(rules: str) -> Patterns:
    return Patterns(rules.split("\n") if rules else (), lenient=True)


def _read_rules(folder: Path) -> str:
    repository = folder / ".git"
    # In a submodule or a linked worktree, `.git` is a file that says where the repository is.
    if pointer := _read_text(repository):
        repository = folder / pointer.removeprefix("gitdir:").strip()
        repository /= _read_text(repository / "commondir").strip()
    return "\n".join(filter(None, (_read_text(repository / "info" / "exclude"), _read_text(folder / ".gitignore"))))


def _read_text(path: Path) -> str:
    try:
        data = read_bytes(path, _MAX_RULES_BYTES)
    except (OSError, ValueError, TooLargeError):
        return ""
    return data.decode("utf-8-sig", errors="surrogateescape").replace("\r\n", "\n")
