"""Editing Erstwhile's entries in clients' JSON files, leaving every other character unchanged."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

JsonPath = Sequence[str | int]
Hook = dict[str, Any]

NAME = "erstwhile"

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])", re.DOTALL)
_SEPARATORS = re.compile(r"[\s,:]*")
_INDENT = re.compile(r'^[ \t]+(?=")', re.MULTILINE)
_DECODER = json.JSONDecoder()
_ERSTWHILE_HOOK = re.compile(r"""(?:^|[\s/\\])erstwhile(?:\.exe)?['"]?(?: +-[-\w]+[ =]\S+)* +hook(?:\s|$)""")


class HookFormat(NamedTuple):
    """How a client's settings list hooks."""

    # For each event, the settings of a new group and of a new hook.
    events: dict[str, tuple[dict[str, Any], dict[str, Any]]]
    # Whether an event lists groups of hooks, or the hooks themselves.
    has_groups: bool = True
    comments: bool = False
    version: int | None = None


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
    return _blanked(_TRAILING_COMMA, _blanked(_COMMENT, text))


def _parse(text: str, *, comments: bool) -> Any:
    return json.loads(_strict(text) if comments else text)


def _skip(text: str, position: int) -> int:
    match = _SEPARATORS.match(text, position)
    return match.end() if match else position


def _members(strict: str, path: JsonPath) -> tuple[int, list[_Member], int]:
    """Where the object or list at a path opens, its members, and where it closes."""
    if path:
        # Of two members with one name, the later counts.
        opening = {member.name: member.value_start for member in _members(strict, path[:-1])[1]}[path[-1]]
    else:
        opening = _skip(strict, 0)
    members: list[_Member] = []
    position = _skip(strict, opening + 1)
    while strict[position] not in "]}":
        name, end = _DECODER.raw_decode(strict, position) if strict[opening] == "{" else (len(members), position)
        start = _skip(strict, end)
        members.append(_Member(name, position, start, _DECODER.raw_decode(strict, start)[1]))
        position = _skip(strict, members[-1].end)
    return opening, members, position


def _put(text: str, path: JsonPath, value: object) -> str:
    """Replaces or adds a member of an object or list that exists."""
    strict = _strict(text)
    _, members, closing = _members(strict, path[:-1])
    indent = match[0] if (match := _INDENT.search(strict)) else "  "
    newline = "\r\n" if "\r\n" in text else "\n"
    margin = newline + indent * len(path)
    serialised = json.dumps(value, indent=indent).replace("\n", margin)
    if old := {member.name: member for member in members}.get(path[-1]):
        return text[: old.value_start] + serialised + text[old.end :]
    member = f"{margin}{json.dumps(path[-1])}: {serialised}" if isinstance(path[-1], str) else margin + serialised
    position = len(text[:closing].rstrip())
    if not members:
        return text[:position] + member + newline + indent * (len(path) - 1) + text[closing:]
    last = members[-1].end
    if "," in _blanked(_COMMENT, text[last:closing]):
        return f"{text[:position]}{member},{text[position:]}"
    return f"{text[:last]},{text[last:position]}{member}{text[position:]}"


def _remove(text: str, path: JsonPath) -> str:
    opening, members, closing = _members(_strict(text), path[:-1])
    target = {member.name: member for member in members}[path[-1]]
    uncommented = _blanked(_COMMENT, text)
    start = len(text[: target.start].rstrip())
    if uncommented[start - 1] == " " and text[target.end :].lstrip(" \t,")[:1] not in "\r\n":
        # The preceding newline ends a comment, so it must stay.
        start = target.start
    before, inside = text[:start], text[target.end : closing]
    if (rest := uncommented[target.end : closing].lstrip()).startswith(","):
        comma = len(inside) - len(rest)
        inside = inside[:comma] + inside[comma + 1 :]
    elif len(members) > 1:
        comma = uncommented.rindex(",", 0, target.start)
        before = before[:comma] + before[comma + 1 :]
    is_empty = len(before) == opening + 1 and not inside.strip()
    return before + ("" if is_empty else inside) + text[closing:]


def _get(text: str, path: JsonPath, kind: type) -> Any:
    """The object or list at a path, or None if there is none."""
    value = _parse(text, comments=True)
    for depth in range(len(path) + 1):
        expected: type[Any] = kind if depth == len(path) else dict if isinstance(path[depth], str) else list
        if not isinstance(value, expected):
            name = ".".join(map(str, path[:depth])) or "its top level"
            raise ValueError(f"{name} is not {'an object' if expected is dict else 'a list'}")
        if depth < len(path):
            step = path[depth]
            if (value := value[step] if isinstance(step, int) else value.get(step)) is None:
                break
    return value


def _with_empty(text: str, path: JsonPath, kind: type) -> str:
    return _put(text, path, kind()) if _get(text, path, kind) is None else text


def _without_empty(text: str, path: JsonPath, kind: type) -> str:
    return _remove(text, path) if _get(text, path, kind) == kind() else text


def server_entry(text: str) -> dict[str, Any]:
    return _get(text, ["mcpServers", NAME], dict) or {}


def with_server(text: str, server: dict[str, Any] | None, *, comments: bool = False) -> str:
    """Adds the server, keeping what the user has added to its entry; or with None, removes it."""
    _parse(text, comments=comments)
    path = ["mcpServers", NAME]
    old = _get(text, path, dict)
    if old and "url" in old:
        if server is None:
            return text
        raise ValueError(f'it already has a server named "{NAME}" at a URL; remove or rename that one')
    if server is None:
        return text if old is None else _without_empty(_remove(text, path), path[:1], dict)
    text = _with_empty(_with_empty(text, path[:1], dict), path, dict)
    for name, value in server.items():
        if (old or {}).get(name) != value:
            text = _put(text, [*path, name], value)
    return text


def find_hooks(text: str, format: HookFormat) -> list[Hook]:
    return [hook for event in format.events for _, hook in _find_hooks(text, event, format)]


def _find_hooks(text: str, event: str, format: HookFormat) -> list[tuple[JsonPath, Hook]]:
    entries = enumerate(_get(text, ["hooks", event], list) or [])
    candidates: list[tuple[JsonPath, Any]] = [(["hooks", event, index], entry) for index, entry in entries]
    if format.has_groups:
        candidates = [
            ([*path, "hooks", index], hook)
            for path, group in candidates
            if isinstance(group, dict) and isinstance(group.get("hooks"), list)
            for index, hook in enumerate(group["hooks"])
        ]
    return [
        (path, hook)
        for path, hook in candidates
        if isinstance(hook, dict) and isinstance(hook.get("command"), str) and _ERSTWHILE_HOOK.search(hook["command"])
    ]


def with_hooks(text: str, format: HookFormat, new: Hook, update: Callable[[Hook], Hook]) -> str:
    """Adds `new` after any others for each event that lacks Erstwhile's hook, and `update`s those that are there."""
    _parse(text, comments=format.comments)
    if format.version and "version" not in _get(text, [], dict):
        text = _put(text, ["version"], format.version)
    for event, (group, settings) in format.events.items():
        hooks = _find_hooks(text, event, format)
        for path, old in hooks:
            for name, value in update(old).items():
                text = text if old.get(name) == value else _put(text, [*path, name], value)
        if not hooks:
            path = ["hooks", event]
            text = _with_empty(_with_empty(text, path[:1], dict), path, list)
            entry = group | {"hooks": [{"type": "command", **new, **settings}]} if format.has_groups else new | settings
            text = _put(text, [*path, len(_get(text, path, list))], entry)
    return text


def without_hooks(text: str, format: HookFormat) -> str:
    _parse(text, comments=format.comments)
    for event in format.events:
        for path, _ in reversed(_find_hooks(text, event, format)):
            text = _remove(text, path)
            if format.has_groups and not _get(text, path[:-1], list):
                text = _remove(text, path[:3])
            text = _without_empty(text, path[:2], list)
            # A file with a version must keep its `hooks` to stay valid.
            text = text if format.version else _without_empty(text, path[:1], dict)
    return text
