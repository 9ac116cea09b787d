"""Patterns in the style of `.gitignore`, judged as git judges them: one entry at a time, from the top down."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from pathspec import GitIgnoreSpec

from erstwhile.errors import InvalidError, quoted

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

    def cover(self, name: str, is_folder: bool = False) -> bool:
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
