"""Changing one value in a JSON text, and leaving every other character as it was."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Place = Sequence[str | int]

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])", re.DOTALL)
_BETWEEN = re.compile(r"[\s,:]*")
_INDENT = re.compile(r'^[ \t]+(?=")', re.MULTILINE)
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Member:
    name: str | int
    start: int
    value_start: int
    end: int


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda match: match[1] or re.sub(r"[^\r\n]", " ", match[0]), text)


def _strict(text: str) -> str:
    """The text with spaces in place of comments and trailing commas."""
    return _blanked(_LAST_COMMA, _blanked(_COMMENT, text))


def parse(text: str, *, comments: bool) -> Any:
    return json.loads(_strict(text) if comments else text)


def _skip(text: str, at: int) -> int:
    match = _BETWEEN.match(text, at)
    return match.end() if match else at


def _members(strict: str, place: Place) -> tuple[int, list[_Member], int]:
    """Where the object or list at a place opens, its members, and where it closes."""
    if place:
        # Of two members with one name, the later counts.
        opening = {one.name: one.value_start for one in _members(strict, place[:-1])[1]}[place[-1]]
    else:
        opening = _skip(strict, 0)
    members: list[_Member] = []
    at = _skip(strict, opening + 1)
    while strict[at] not in "]}":
        name, end = _DECODER.raw_decode(strict, at) if strict[opening] == "{" else (len(members), at)
        start = _skip(strict, end)
        members.append(_Member(name, at, start, _DECODER.raw_decode(strict, start)[1]))
        at = _skip(strict, members[-1].end)
    return opening, members, at


def put(text: str, place: Place, value: object) -> str:
    """Replaces or adds a member of an object or list that exists."""
    strict = _strict(text)
    _, members, closing = _members(strict, place[:-1])
    step = found[0] if (found := _INDENT.search(strict)) else "  "
    newline = "\r\n" if "\r\n" in text else "\n"
    margin = newline + step * len(place)
    written = json.dumps(value, indent=step).replace("\n", margin)
    if old := {one.name: one for one in members}.get(place[-1]):
        return text[: old.value_start] + written + text[old.end :]
    member = f"{margin}{json.dumps(place[-1])}: {written}" if isinstance(place[-1], str) else margin + written
    at = len(text[:closing].rstrip())
    if not members:
        return text[:at] + member + newline + step * (len(place) - 1) + text[closing:]
    last = members[-1].end
    if "," in _blanked(_COMMENT, text[last:closing]):
        return f"{text[:at]}{member},{text[at:]}"
    return f"{text[:last]},{text[last:at]}{member}{text[at:]}"


def remove(text: str, place: Place) -> str:
    opening, members, closing = _members(_strict(text), place[:-1])
    own = {one.name: one for one in members}[place[-1]]
    bare = _blanked(_COMMENT, text)
    start = len(text[: own.start].rstrip())
    if bare[start - 1] == " " and text[own.end :].lstrip(" \t,")[:1] not in "\r\n":
        # That line end closes a comment.
        start = own.start
    before, inside = text[:start], text[own.end : closing]
    if (rest := bare[own.end : closing].lstrip()).startswith(","):
        comma = len(inside) - len(rest)
        inside = inside[:comma] + inside[comma + 1 :]
    elif len(members) > 1:
        comma = bare.rindex(",", 0, own.start)
        before = before[:comma] + before[comma + 1 :]
    is_empty = len(before) == opening + 1 and not inside.strip()
    return before + ("" if is_empty else inside) + text[closing:]
