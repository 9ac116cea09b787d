"""Gemini CLI's session files: JSON Lines in which a message's last copy counts, or one JSON object."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from erstwhile.errors import quoted
from erstwhile.importers.base import Items, NotDataError, Records, Source, label
from erstwhile.importers.transcripts import HOST_RECORDS, Entry, Session, ToolCall, read_session
from erstwhile.text.client_tools import gemini_shell_output, shell_result, without_gemini_context
from erstwhile.text.json_text import compact_json

FIELDS = (
    "sessionId kind $set $rewindTo id type content displayContent toolCalls timestamp model messages.id "
    "messages.type messages.content messages.displayContent messages.toolCalls messages.timestamp messages.model"
)

_ROLES = {"user": "user", "gemini": "assistant"}
_HOST_TYPES = ("info", "warning", "error")
_WORKSPACE = re.compile(r"\s*<session_context>.*?Workspace Directories:\*\*\s+- ([^\r\n]+)", re.DOTALL)
# A slash command, or the summary that replaces compressed history.
_HOST_TEXT = re.compile(r"/[\w:-]+(?:\s|\Z)|<state_snapshot>")
_REWOUND = "a message that was rewound"
_ATTACHED_FILES = "--- Content from referenced files ---"


def matches(value: object) -> bool:
    return isinstance(value, dict) and value.keys() >= {"sessionId", "projectHash"}


def read(source: Source, records: Callable[[], Records]) -> Items:
    session = Session("gemini", Path(source.origin).stem)
    return read_session(source, records(), session, partial(_add, session))


def _add(session: Session, place: str, record: Any) -> None:
    if matches(record):
        session.id, session.is_subagent = str(record["sessionId"]), record.get("kind") == "subagent"
    if (target := record.get("$rewindTo")) in session.entries:
        while session.entries.popitem()[0] != target:
            session.ignored[_REWOUND] += 1
        session.ignored[_REWOUND] += 1
    elif "id" in record:
        _add_message(session, place, record)
    elif not session.entries:
        # A later list of messages is the model's shortened history, and adds nothing.
        for message in record.get("$set", record).get("messages") or []:
            _add_message(session, place, message)
    else:
        session.ignored[HOST_RECORDS] += 1


def _add_message(session: Session, place: str, message: dict[str, Any]) -> None:
    if (kind := label(message)) in _HOST_TYPES:
        session.ignored[HOST_RECORDS] += 1
        return
    if not (role := _ROLES.get(kind)):
        raise NotDataError(f"its type {quoted(kind)} is unknown")
    text = _text(message.get("displayContent") or message.get("content"))
    if workspace := _WORKSPACE.match(text):
        session.folder = session.folder or workspace[1]
    text = without_gemini_context(text)
    if role == "user":
        text = text.partition(_ATTACHED_FILES)[0]
        if not text or _HOST_TEXT.match(text):
            session.ignored[HOST_RECORDS] += 1
            return
    calls = [_call(call) for call in message.get("toolCalls") or []]
    session.add(Entry(place, str(message["id"]), role, text, calls, message.get("timestamp"), message.get("model")))


def _parts(content: Any) -> list[dict[str, Any]]:
    parts = content if isinstance(content, list) else [content or ""]
    return [{"text": part} if isinstance(part, str) else part for part in parts]


def _text(content: Any) -> str:
    return "".join(part.get("text") or "" for part in _parts(content) if not part.get("thought"))


def _call(record: dict[str, Any]) -> ToolCall:
    call = ToolCall(record["name"], record.get("args"))
    if (status := label(record, "status")) not in ("success", "error", "cancelled"):
        return call
    responses = (
        part["functionResponse"]["response"] for part in _parts(record.get("result")) if "functionResponse" in part
    )
    response: dict[str, Any] = next(responses, {})
    value = response.get("error") or response.get("output") or _text(record.get("result"))
    call.result = without_gemini_context(value if isinstance(value, str) else compact_json(value))
    call.failed = status != "success"
    if status == "cancelled":
        call.result = f"Cancelled by the user. {call.result}".strip()
    elif call.tool == "run_shell_command":
        # The status of a command that exits with an error is still "success".
        output, exit_code = gemini_shell_output(call.result)
        call.result, call.failed = shell_result(output, exit_code), call.failed or bool(exit_code)
    return call
