"""Listing the workspace's visible entries, and finding the lines that match a query."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

import regex as re

from erstwhile.errors import InvalidError, TooLargeError, quoted
from erstwhile.filesystem.disk import TEMPORARY_PREFIX, decode_file, display_name, read_bytes
from erstwhile.filesystem.ignore_rules import IgnoreRules, Patterns
from erstwhile.filesystem.permissions import PathPolicy, is_internal
from erstwhile.types.base import MAX_PAGE_SIZE, JsonObject

Kind = Literal["file", "link", "folder", "excluded"]

MAX_FILE_BYTES = 16 << 20
MAX_EXCERPT_LENGTH = 400
LINE_TIMEOUT = 1.0
SEARCH_TIMEOUT = 30.0
_MAX_REPEATS = 100_000
_LINE_END = re.compile(r"\r\n?|\n")
# The capitals in `\S`, `\p{Lu}` and `(?P<Name>` are syntax, so they don't make the search case-sensitive.
_SYNTAX = re.compile(r"\\[pPN]\{[^}]*\}|\\.|\(\?P?<\w+>")
# Anchors, lookarounds, flags and possessive repeats can match a line alone and fail on it among others.
_CONTEXT_SENSITIVE = re.compile(r"\\[AGZz]|\((?:\*|\?[^:])|[*+?}]\+")


def list_files(policy: PathPolicy, under: str = "") -> Iterator[str]:
    """The regular files, in order of name. Links are left out: a target inside is listed under its own name."""
    ignores = IgnoreRules.for_folder(policy.root)
    if is_internal(under) or ignores.covers(under, is_folder=True):
        return
    pending: list[tuple[str, Kind]] = [(under, "folder")]
    while pending:
        name, kind = pending.pop()
        if kind == "folder":
            with suppress(OSError):
                pending += sorted(children(policy, ignores, name), reverse=True)
        elif kind == "file":
            yield name


def children(policy: PathPolicy, ignores: IgnoreRules, folder: str) -> Iterator[tuple[str, Kind]]:
    """The entries of one folder. Unreadable entries and special files are `excluded`."""
    with os.scandir(policy.root / folder) as entries:
        for entry in entries:
            name = f"{folder}/{entry.name}" if folder else entry.name
            is_folder = entry.is_dir(follow_symlinks=False)
            if is_internal(entry.name) or entry.name.startswith(TEMPORARY_PREFIX) or ignores.match(name, is_folder):
                continue
            if policy.hides(name, is_folder):
                yield name, "excluded"
            elif entry.is_symlink():
                yield name, "link"
            else:
                yield name, "folder" if is_folder else "file" if entry.is_file() else "excluded"


def search(
    policy: PathPolicy, query: str, *, regex: bool = False, glob: str | None = None, limit: int = 200
) -> JsonObject:
    """Matching lines, in order of path. Case counts only if the query has a capital letter."""
    if type(limit) is not int or not 1 <= limit <= MAX_PAGE_SIZE:
        raise InvalidError(f"limit must be a whole number from 1 to {MAX_PAGE_SIZE:,}")
    if glob is not None and not isinstance(glob, str):
        raise InvalidError('glob must be a string, such as "*.py" or "src/**/*.ts"')
    pattern = _compile_query(query, regex)
    deadline = time.monotonic() + SEARCH_TIMEOUT
    matches: list[JsonObject] = []
    for name in _matching_files(policy, glob):
        try:
            data = read_bytes(policy.root / name, MAX_FILE_BYTES)
            text = decode_file(data, name)[0]
        except (OSError, InvalidError, TooLargeError):
            continue
        if time.monotonic() > deadline:
            return {"matches": matches, "truncated": True}
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if not _may_match(pattern, text) or policy.is_private(name, data):
            continue
        for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
            match = _search_line(pattern, line)
            if (match and len(matches) == limit) or time.monotonic() > deadline:
                return {"matches": matches, "truncated": True}
            if match:
                matches.append({"path": display_name(name), "line": number, "text": _excerpt(line, match.start())})
    return {"matches": matches, "truncated": False}


def _compile_query(query: str, regex: bool) -> re.Pattern[str]:
    if not isinstance(query, str) or not query or _LINE_END.search(query):
        raise InvalidError("the query must be one line of text")
    if regex and _count_repeats(query) > _MAX_REPEATS:
        raise InvalidError(f"the pattern {quoted(query)} repeats too often; use + or * in place of large counts")
    has_capital = any(character.isupper() for character in (_SYNTAX.sub("", query) if regex else query))
    try:
        return re.compile(query if regex else re.escape(query), re.MULTILINE | (0 if has_capital else re.IGNORECASE))
    except (re.error, RecursionError, ValueError) as error:
        raise InvalidError(f"{quoted(query)} is not a regular expression: {error}") from None


def _count_repeats(query: str) -> int:
    # The library unrolls counted repeats as it compiles, where no timeout applies.
    group_counts = [int(count) or 1 for count in re.findall(r"\)\{(\d{1,12})", query)]
    other_counts = [int(count) or 1 for count in re.findall(r"(?<!\))\{(\d{1,12})", query)]
    return math.prod(group_counts) * max(other_counts, default=1)


def _matching_files(policy: PathPolicy, glob: str | None) -> Iterator[str]:
    if not glob:
        return list_files(policy)
    is_negated = glob.startswith("!")
    patterns = Patterns(_expand_braces(glob.removeprefix("!").removeprefix("./")))
    return (name for name in list_files(policy) if patterns.covers(name) != is_negated)


def _expand_braces(glob: str) -> list[str]:
    """Models write `*.{ts,tsx}`, which .gitignore has no form for."""
    braces = re.fullmatch(r"(.*)\{([^{}]*,[^{}]*)\}(.*)", glob)
    return [braces[1] + choice + braces[3] for choice in braces[2].split(",")] if braces else [glob]


def _may_match(pattern: re.Pattern[str], text: str) -> bool:
    """One pass over a whole file rules most files out, many times faster than a pass for each line."""
    if not text or _CONTEXT_SENSITIVE.search(pattern.pattern):
        return bool(text)
    try:
        return pattern.search(text, timeout=LINE_TIMEOUT) is not None
    except TimeoutError:
        return True


def _search_line(pattern: re.Pattern[str], line: str) -> re.Match[str] | None:
    try:
        return pattern.search(line, timeout=LINE_TIMEOUT)
    except TimeoutError:
        raise InvalidError(f"the pattern {quoted(pattern.pattern)} takes too long to match; simplify it") from None


def _excerpt(line: str, position: int) -> str:
    start = max(0, min(position - MAX_EXCERPT_LENGTH // 4, len(line) - MAX_EXCERPT_LENGTH))
    end = start + MAX_EXCERPT_LENGTH
    return ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")
