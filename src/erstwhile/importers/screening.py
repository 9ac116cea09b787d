"""Recognising text files that are not documents: credentials, and input for programs."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from erstwhile.folder.private_files import has_private_name, holds_private_key
from erstwhile.text.decoding import decode
from erstwhile.text.terms import STOP_WORDS

_SAMPLE_BYTES = 1 << 16
_MOST_LINES = 0.8

# Armour, base64 and headers: the lines that a key file is made of.
_KEY_LINE = re.compile(r"-{4,5} ?(?:BEGIN|END) .*|[\w-]+: .*|\S{16,}|\S+=")
_VARIABLE = re.compile(r"(?:export |set |\$env:)?(?:[A-Za-z_][\w.]*=(?!=)|[A-Z][A-Z0-9_]+ ?= ).*|\[[\w .-]+\]")
_NAMES_VARIABLES = re.compile(r"(?i)(?<![a-z])(?:dot)?env(?![a-z])")

_READ_BY_TOOLS = frozenset({"cmakelists.txt", "robots.txt", "conanfile.txt", "meson_options.txt", "runtime.txt"})
_PACKAGE = r"[A-Za-z][\w.-]*(?:\[[\w,. -]+\])?"
_PINNED = re.compile(rf"{_PACKAGE} ?(?:(?:[=~!<>]=|[<>]) ?\d|@ ?\w+[+:]|; ?\w+_).*|-(?:[rcei] |-[a-z]).*|git\+\w+:.*")
_UNPINNED = re.compile(rf"{_PACKAGE}(?:\s+#.*)?")
_NAMES_PACKAGES = re.compile(r"(?i)requirements|constraints")
_TEST_FOLDERS = frozenset({"test", "tests", "__tests__", "testdata", "fixtures"})
_TEMPLATE = re.compile(r"\.(?:py|js|ts|sh|json|ya?ml|toml|xml|html)\.txt$")
_SENTENCE_END = re.compile(r"[^\W\d_]{2}[)\"'”’`*]{0,2}[.!?](?:\s|$)|[。！？।؟]")
_FEWEST_WORDS, _FEWEST_LINES = 30, 10
_WORDS_A_SENTENCE = 80


def read_sample(path: Path) -> str | None:
    """The start of a file's text, or None for binary data."""
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
    try:
        return decode(start)
    except ValueError:
        return None


def is_credentials(path: Path, text: str) -> bool:
    """Whether a text is a private key or a list of variables. Prose that quotes either is masked instead."""
    is_txt = path.suffix.lower() == ".txt"
    if is_txt and has_private_name(path.stem):
        return True
    lines = _significant_lines(text)
    if holds_private_key(text.encode(errors="replace")):
        # A key that is saved as plain text often has a line that says what it is for.
        return sum(not _KEY_LINE.fullmatch(line) for line in lines) <= is_txt
    may_be_variables = _NAMES_VARIABLES.search(path.name) or (is_txt and len(lines) > 1)
    return bool(may_be_variables) and "=" in text and _mostly(lines, _VARIABLE.fullmatch)


def is_tool_input(path: Path, text: str) -> bool:
    """Whether a `.txt` file is a list of dependencies or a build tool's settings."""
    lines = _significant_lines(text)
    # Bare names could as well be a shopping list, unless the path or a version says that they are packages.
    lists_packages = _NAMES_PACKAGES.search(f"{path.parent.name}/{path.name}") or any(map(_PINNED.fullmatch, lines))
    return path.name.lower() in _READ_BY_TOOLS or bool(
        lists_packages and _mostly(lines, lambda line: _PINNED.fullmatch(line) or _UNPINNED.fullmatch(line))
    )


def is_project_data(path: Path, text: str) -> bool:
    """Whether a repository's `.txt` file is a fixture, a template or a word list. `path` starts at the named folder."""
    is_fixture = not _TEST_FOLDERS.isdisjoint(path.parts[1:]) and not path.name.lower().startswith("readme")
    return is_fixture or bool(_TEMPLATE.search(path.name)) or not _is_prose(text)


def _is_prose(text: str) -> bool:
    """Whether a text has sentences, or the mix of function words and other words that unpunctuated notes have."""
    lines = _significant_lines(text)
    words = " ".join(lines).lower().split()
    if len(words) < _FEWEST_WORDS and len(lines) < _FEWEST_LINES:
        return True
    if len(_SENTENCE_END.findall("\n".join(lines))) * _WORDS_A_SENTENCE >= len(words):
        return True
    return len(words) >= 3 * len(lines) and 0.15 <= sum(word in STOP_WORDS for word in words) / len(words) <= 0.6


def _significant_lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.split("\n")) if line and not line.startswith("#")]


def _mostly(lines: Sequence[str], matches: Callable[[str], object]) -> bool:
    return bool(lines) and sum(bool(matches(line)) for line in lines) >= _MOST_LINES * len(lines)
