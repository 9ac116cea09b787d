"""Listing the workspace's visible entries, and finding the lines that match a query."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

import regex as re

from erstwhile.errors import InvalidError, TooLargeError, quoted
from erstwhile.filesystem.disk import DRAFT_PREFIX, decode_file, read_bytes, shown
from erstwhile.filesystem.ignore_rules import Ignores, Patterns
from erstwhile.filesystem.permissions import PathPolicy, is_internal
from erstwhile.types.base import LARGEST_PAGE, JsonObject

Kind = Literal["file", "link", "folder", "closed"]


def list_files(bounds: PathPolicy, under: str = "") -> Iterator[str]:
    """The regular files, in order of name. Links are left out: a target inside is listed under its own name."""
    ignores = Ignores.of(bounds.root)
    if is_internal(under) or ignores.covers(under, is_folder=True):
        return
    pending: list[tuple[str, Kind]] = [(under, "folder")]
    while pending:
        name, kind = pending.pop()
        if kind == "folder":
            with suppress(OSError):
                pending += sorted(children(bounds, ignores, name), reverse=True)
        elif kind == "file":
            yield name


def children(bounds: PathPolicy, ignores: Ignores, folder: str) -> Iterator[tuple[str, Kind]]:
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


LARGEST_FILE = 16 << 20
LONGEST_TEXT = 400
SECONDS_FOR_A_LINE = 1.0
SECONDS_IN_ALL = 30.0
_MOST_REPEATS = 100_000
_LINE_END = re.compile(r"\r\n?|\n")
# The capitals in `\S`, `\p{Lu}` and `(?P<Name>` are syntax, and say nothing about the case that is wanted.
_SYNTAX = re.compile(r"\\[pPN]\{[^}]*\}|\\.|\(\?P?<\w+>")
# Anchors, lookarounds, flags and possessive repeats can match a line alone and fail on it among others.
_SEES_OTHER_LINES = re.compile(r"\\[AGZz]|\((?:\*|\?[^:])|[*+?}]\+")


def search(
    bounds: PathPolicy, query: str, *, regex: bool = False, glob: str | None = None, limit: int = 200
) -> JsonObject:
    """Matching lines, in order of path. Case counts only if the query has a capital letter."""
    if type(limit) is not int or not 1 <= limit <= LARGEST_PAGE:
        raise InvalidError(f"limit must be a whole number from 1 to {LARGEST_PAGE:,}")
    if glob is not None and not isinstance(glob, str):
        raise InvalidError('glob must be a string, such as "*.py" or "src/**/*.ts"')
    pattern = _compiled(query, regex)
    deadline = time.monotonic() + SECONDS_IN_ALL
    matches: list[JsonObject] = []
    for name in _chosen(bounds, glob):
        try:
            data = read_bytes(bounds.root / name, LARGEST_FILE)
            text = decode_file(data, name)[0]
        except (OSError, InvalidError, TooLargeError):
            continue
        if time.monotonic() > deadline:
            return {"matches": matches, "truncated": True}
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if not _may_match(pattern, text) or bounds.is_private(name, data):
            continue
        for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
            found = _found(pattern, line)
            if (found and len(matches) == limit) or time.monotonic() > deadline:
                return {"matches": matches, "truncated": True}
            if found:
                matches.append({"path": shown(name), "line": number, "text": _around(line, found.start())})
    return {"matches": matches, "truncated": False}


def _compiled(query: str, regex: bool) -> re.Pattern[str]:
    if not isinstance(query, str) or not query or _LINE_END.search(query):
        raise InvalidError("the query must be one line of text")
    if regex and _repeats(query) > _MOST_REPEATS:
        raise InvalidError(f"the pattern {quoted(query)} repeats too often; use + or * in place of large counts")
    has_capital = any(c.isupper() for c in (_SYNTAX.sub("", query) if regex else query))
    try:
        return re.compile(query if regex else re.escape(query), re.MULTILINE | (0 if has_capital else re.IGNORECASE))
    except (re.error, RecursionError, ValueError) as error:
        raise InvalidError(f"{quoted(query)} is not a regular expression: {error}") from None


def _repeats(query: str) -> int:
    # The library unrolls counted repeats as it compiles, where no timeout applies.
    of_groups = [int(count) or 1 for count in re.findall(r"\)\{(\d{1,12})", query)]
    of_others = [int(count) or 1 for count in re.findall(r"(?<!\))\{(\d{1,12})", query)]
    return math.prod(of_groups) * max(of_others, default=1)


def _chosen(bounds: PathPolicy, glob: str | None) -> Iterator[str]:
    if not glob:
        return list_files(bounds)
    excepting = glob.startswith("!")
    patterns = Patterns(_expanded(glob.removeprefix("!").removeprefix("./")))
    return (name for name in list_files(bounds) if patterns.covers(name) != excepting)


def _expanded(glob: str) -> list[str]:
    """Models write `*.{ts,tsx}`, which .gitignore has no form for."""
    braces = re.fullmatch(r"(.*)\{([^{}]*,[^{}]*)\}(.*)", glob)
    return [braces[1] + choice + braces[3] for choice in braces[2].split(",")] if braces else [glob]


def _may_match(pattern: re.Pattern[str], text: str) -> bool:
    """One pass over a whole file rules most files out, many times faster than a pass for each line."""
    if not text or _SEES_OTHER_LINES.search(pattern.pattern):
        return bool(text)
    try:
        return pattern.search(text, timeout=SECONDS_FOR_A_LINE) is not None
    except TimeoutError:
        return True


def _found(pattern: re.Pattern[str], line: str) -> re.Match[str] | None:
    try:
        return pattern.search(line, timeout=SECONDS_FOR_A_LINE)
    except TimeoutError:
        raise InvalidError(f"the pattern {quoted(pattern.pattern)} takes too long to match; simplify it") from None


def _around(line: str, position: int) -> str:
    start = max(0, min(position - LONGEST_TEXT // 4, len(line) - LONGEST_TEXT))
    end = start + LONGEST_TEXT
    return ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")
