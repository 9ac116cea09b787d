"""Translating each host's hook events to Claude Code's shape, and context to each host's reply.

An event that has no counterpart keeps its own name, and so matches none of the events that the hooks handle.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from erstwhile.text.client_tools import gemini_shell_output, shell_result, standard_call, without_gemini_context

Event = dict[str, Any]

_FAILURE = "PostToolUseFailure"
# For each host, its names for the events that `connect` registers.
EVENTS: dict[str, dict[str, str]] = {
    "claude-code": {name: name for name in ("SessionStart", "UserPromptSubmit", _FAILURE, "Stop", "SessionEnd")},
    "codex": {
        "SessionStart": "SessionStart",
        "UserPromptSubmit": "UserPromptSubmit",
        _FAILURE: "PostToolUse",
        "Stop": "Stop",
        "SessionEnd": "SessionEnd",
    },
    "gemini": {
        "SessionStart": "SessionStart",
        "UserPromptSubmit": "BeforeAgent",
        _FAILURE: "AfterTool",
        "Stop": "AfterAgent",
        "SessionEnd": "SessionEnd",
    },
    # Cursor's hook for a prompt can't add context.
    "cursor": {
        "SessionStart": "sessionStart",
        _FAILURE: "postToolUseFailure",
        "Stop": "stop",
        "SessionEnd": "sessionEnd",
    },
}
HOSTS = tuple(EVENTS)

_ACCEPT_CONTEXT = ("SessionStart", "UserPromptSubmit", _FAILURE)
_TRANSCRIPT_TAIL_BYTES = 1 << 20


def to_event(host: str, raw: Event) -> Event:
    """The event as Claude Code would send it. A tool call that succeeded is a `PostToolUse`."""
    names = {own: name for name, own in _events(host).items()}
    if host == "claude-code" or raw.get("hook_event_name") not in names:
        return raw
    event = _TRANSLATORS[host](raw | {"hook_event_name": names[raw["hook_event_name"]]})
    if isinstance(event.get("tool_name"), str):
        event["tool_name"], event["tool_input"] = standard_call(event["tool_name"], event.get("tool_input"))
    return {name: value for name, value in event.items() if value is not None}


def to_reply(host: str, event_name: str, text: str) -> Event | None:
    """The JSON that adds `text` to the model's context, or None if the host takes none for this event."""
    own_name = _events(host).get(event_name)
    if not (text and own_name and event_name in _ACCEPT_CONTEXT):
        return None
    if host == "cursor":
        return {"additional_context": text}
    return {"hookSpecificOutput": {"hookEventName": own_name, "additionalContext": text}}


def transcript_format(host: str) -> str:
    """The import format of the file at an event's `transcript_path`."""
    _events(host)
    return host


def _events(host: str) -> dict[str, str]:
    if host not in EVENTS:
        raise ValueError(f'the host "{host}" is unknown; the hosts are {", ".join(HOSTS)}')
    return EVENTS[host]


def _with_outcome(event: Event, error: str | None) -> Event:
    return event | ({"error": error} if error else {"hook_event_name": "PostToolUse"})


def _from_codex(event: Event) -> Event:
    if event["hook_event_name"] != _FAILURE:
        return event
    exit_code = _codex_exit_code(event.get("transcript_path"), event.get("tool_use_id"))
    return _with_outcome(event, shell_result(str(event.get("tool_response") or ""), exit_code) if exit_code else None)


def _codex_exit_code(transcript: str | None, call_id: str | None) -> int | None:
    """Codex's event doesn't say whether a command failed, but its transcript does by the time that the hook runs."""
    if not (transcript and call_id):
        return None
    with suppress(OSError), Path(transcript).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TRANSCRIPT_TAIL_BYTES, 0))
        for line in reversed(file.read().splitlines()):
            if call_id.encode() in line:
                with suppress(ValueError, LookupError, TypeError, AttributeError):
                    payload = json.loads(line)["payload"]
                    item = payload.get("item", payload)
                    if item.get("call_id", item.get("id")) == call_id:
                        return int(item["exit_code"])
    return None


def _from_gemini(event: Event) -> Event:
    if isinstance(event.get("prompt"), str):
        event |= {
            "prompt": without_gemini_context(event["prompt"]),
            "last_assistant_message": event.get("prompt_response"),
        }
    if event["hook_event_name"] != _FAILURE:
        return event
    response = event.get("tool_response") or {}
    if event.get("tool_name") == "run_shell_command":
        output, exit_code = gemini_shell_output(str(response.get("llmContent") or ""))
        if exit_code:
            return _with_outcome(event, shell_result(output, exit_code))
    error = response.get("error")
    return _with_outcome(event, error.get("message") if isinstance(error, dict) else error)


def _from_cursor(event: Event) -> Event:
    # Cursor runs the user's hooks in its own folder, and on Windows it writes a root as /c:/path.
    root = next(iter(event.get("workspace_roots") or []), None)
    return event | {
        "session_id": event.get("conversation_id") or event.get("session_id"),
        "cwd": re.sub(r"^/(?=[A-Za-z]:)", "", root) if root else event.get("cwd"),
        "source": "startup" if event["hook_event_name"] == "SessionStart" else None,
        "error": event.get("error_message"),
    }


_TRANSLATORS: dict[str, Callable[[Event], Event]] = {
    "codex": _from_codex,
    "gemini": _from_gemini,
    "cursor": _from_cursor,
}
