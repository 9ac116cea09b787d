"""Our entries in clients' JSON files: the MCP server, and Claude Code's hooks. Each function maps text to text."""

import re
from collections.abc import Callable
from typing import Any

from erstwhile.integrations.clients import json_text
from erstwhile.integrations.clients.json_text import Place

NAME = "erstwhile"

_EVENTS = ("SessionStart", "UserPromptSubmit", "Stop")
_OUR_HOOK = re.compile(r"""(?:^|[\s/\\])erstwhile(?:\.exe)?['"]?(?: +-[-\w]+[ =]\S+)* +hook(?:\s|$)""")
# Claude Code's own limit is minutes long.
_HOOK_SECONDS = 10


def _at(text: str, place: Place, kind: type) -> Any:
    """The object or list at a place, or None if there is none."""
    value = json_text.parse(text, comments=True)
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
    return json_text.put(text, place, kind()) if _at(text, place, kind) is None else text


def _without_empty(text: str, place: Place, kind: type) -> str:
    return json_text.remove(text, place) if _at(text, place, kind) == kind() else text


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
    json_text.parse(text, comments=comments)
    place = ["mcpServers", NAME]
    old = _at(text, place, dict)
    if old and "url" in old:
        if server is None:
            return text
        raise ValueError(f'it already has a server named "{NAME}" at a URL; remove or rename that one')
    if server is None:
        return text if old is None else _without_empty(json_text.remove(text, place), place[:1], dict)
    text = _with_empty(_with_empty(text, place[:1], dict), place, dict)
    for name, value in server.items():
        if (old or {}).get(name) != value:
            text = json_text.put(text, [*place, name], value)
    return text


def with_hooks(text: str, command: str | None, update: Callable[[str], str] = lambda old: old) -> str:
    """Adds the hooks after any others, and `update`s those that are there; or with None removes them."""
    json_text.parse(text, comments=False)
    for event in _EVENTS:
        place = ["hooks", event]
        ours = _our_hooks(text, event)
        if command is None:
            for group, number, _ in reversed(ours):
                text = json_text.remove(text, [*place, group, "hooks", number])
                if not _at(text, [*place, group, "hooks"], list):
                    text = json_text.remove(text, [*place, group])
                text = _without_empty(_without_empty(text, place, list), place[:1], dict)
        elif ours:
            for group, number, old in ours:
                if (new := update(old)) != old:
                    text = json_text.put(text, [*place, group, "hooks", number, "command"], new)
        else:
            text = _with_empty(_with_empty(text, place[:1], dict), place, list)
            hook = {"type": "command", "command": command, "timeout": _HOOK_SECONDS}
            text = json_text.put(text, [*place, len(_at(text, place, list))], {"hooks": [hook]})
    return text
