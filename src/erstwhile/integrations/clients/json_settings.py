"""Editing Erstwhile's entries in clients' JSON files, and leaving every other character unchanged.

Each function maps text to text.
"""

import json
import re
from collections.abc import Callable, Sequence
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


NAME = "erstwhile"

_EVENTS = ("SessionStart", "UserPromptSubmit", "Stop")
_OUR_HOOK = re.compile(r"""(?:^|[\s/\\])erstwhile(?:\.exe)?['"]?(?: +-[-\w]+[ =]\S+)* +hook(?:\s|$)""")
# Claude Code's own limit is minutes long.
_HOOK_SECONDS = 10


def _at(text: str, place: Place, kind: type) -> Any:
    """The object or list at a place, or None if there is none."""
    value = parse(text, comments=True)
    for depth in range(len(place) + 1):
        wanted: type[Any] = kind if depth == len(place) else dict if isinstance(place[depth], str) else list
        if not isinstance(value, wanted):
            name = ".".join(map(str, place[:depth])) or "its top level"
            raise ValueError(f"{name} is not {'an object' if wanted is dict else 'a list'}")
        if depth < len(place):
            step = place[depth]
            if (value := value[step] if isinstance(step, int) else value.get(step)) is None:
                break
    return value


def _with_empty(text: str, place: Place, kind: type) -> str:
    return put(text, place, kind()) if _at(text, place, kind) is None else text


def _without_empty(text: str, place: Place, kind: type) -> str:
    return remove(text, place) if _at(text, place, kind) == kind() else text


def server_entry(text: str) -> dict[str, Any]:
    return _at(text, ["mcpServers", NAME], dict) or {}


def hook_commands(text: str) -> list[str]:
    return [command for event in _EVENTS for _, _, command in _our_hooks(text, event)]


def _our_hooks(text: str, event: str) -> list[tuple[int, int, str]]:
    return [
        (group, number, hook["command"])
        for group, held in enumerate(_at(text, ["hooks", event], list) or [])
        if isinstance(held, dict) and isinstance(held.get("hooks"), list)
        for number, hook in enumerate(held["hooks"])
        if isinstance(hook, dict) and isinstance(hook.get("command"), str) and _OUR_HOOK.search(hook["command"])
    ]


def with_server(text: str, server: dict[str, Any] | None, *, comments: bool = False) -> str:
    """Adds the server, keeping what the user has added to its entry; or with None, removes it."""
    parse(text, comments=comments)
    place = ["mcpServers", NAME]
    old = _at(text, place, dict)
    if old and "url" in old:
        if server is None:
            return text
        raise ValueError(f'it already has a server named "{NAME}" at a URL; remove or rename that one')
    if server is None:
        return text if old is None else _without_empty(remove(text, place), place[:1], dict)
    text = _with_empty(_with_empty(text, place[:1], dict), place, dict)
    for name, value in server.items():
        if (old or {}).get(name) != value:
            text = put(text, [*place, name], value)
    return text


def with_hooks(text: str, command: str | None, update: Callable[[str], str] = lambda old: old) -> str:
    """Adds the hooks after any others, and `update`s those that are there; or with None removes them."""
    parse(text, comments=False)
    for event in _EVENTS:
        place = ["hooks", event]
        ours = _our_hooks(text, event)
        if command is None:
            for group, number, _ in reversed(ours):
                text = remove(text, [*place, group, "hooks", number])
                if not _at(text, [*place, group, "hooks"], list):
                    text = remove(text, [*place, group])
                text = _without_empty(_without_empty(text, place, list), place[:1], dict)
        elif ours:
            for group, number, old in ours:
                if (new := update(old)) != old:
                    text = put(text, [*place, group, "hooks", number, "command"], new)
        else:
            text = _with_empty(_with_empty(text, place[:1], dict), place, list)
            hook = {"type": "command", "command": command, "timeout": _HOOK_SECONDS}
            text = put(text, [*place, len(_at(text, place, list))], {"hooks": [hook]})
    return text
