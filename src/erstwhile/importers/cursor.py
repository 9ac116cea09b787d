"""Cursor's agent transcripts. They have no ids and no tool results, and only a prompt has a time."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path, PureWindowsPath
from typing import Any

from erstwhile.errors import quoted
from erstwhile.extraction.speakers import ROLES
from erstwhile.importers.base import Items, NotDataError, Records, Source, label
from erstwhile.importers.runs import role_of, text_content
from erstwhile.importers.transcripts import HOST_RECORDS, Entry, Session, ToolCall, read_session
from erstwhile.text.hashing import digest
from erstwhile.text.private import without_private

FIELDS = "role message.content"

_QUERY = re.compile(r"<user_query>(.*?)(?:</user_query>|\Z)", re.DOTALL)
_TIME = re.compile(r"<timestamp>\w+, ([^<(]+) \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)</timestamp>")
_HIDDEN_REASONING = "[REDACTED]"


def matches(value: object) -> bool:
    if not (isinstance(value, dict) and value.keys() == {"role", "message"}):
        return False
    return isinstance(value["message"], dict) and "content" in value["message"]


def read(source: Source, records: Callable[[], Records]) -> Items:
    path = Path(source.origin)
    session = Session("cursor", path.stem, is_subagent=path.parent.name == "subagents")
    project = next((folder.parent.name for folder in path.parents if folder.name == "agent-transcripts"), "")
    timestamp: str | None = None

    def add(place: str, line: Any) -> None:
        nonlocal timestamp
        if (role := role_of(line.get("role") or "system")) not in ROLES:
            raise NotDataError(f"its role {quoted(role)} is unknown")
        if role not in ("user", "assistant"):
            session.ignored[HOST_RECORDS] += 1
            return
        content = line["message"]["content"]
        text = text_content(content)
        if role == "user":
            timestamp, text = _time(text) or timestamp, _prompt(without_private(text))
        text = text.removesuffix(_HIDDEN_REASONING).strip()
        blocks = content if isinstance(content, list) else []
        calls = [ToolCall(block["name"], block.get("input")) for block in blocks if label(block) == "tool_use"]
        for call in calls:
            session.folder = session.folder or _project_folder(project, call)
        if text or calls:
            # Editing a prompt rewrites the file from there on, so a position alone doesn't identify a message.
            id = f"{len(session.entries)}-{digest(text)[:8]}"
            session.add(Entry(place, id, role, text, calls, timestamp))
        else:
            session.ignored[HOST_RECORDS] += 1

    return read_session(source, records(), session, add)


def _prompt(text: str) -> str:
    """Cursor surrounds the user's words with its own context, and sends some context on its own."""
    return "\n".join(_QUERY.findall(text)) or ("" if text.startswith("<") else text)


def _time(text: str) -> str | None:
    if match := _TIME.search(text):
        offset = timedelta(hours=int(match[3] or 0), minutes=int(match[4] or 0))
        with suppress(ValueError):
            zone = timezone(-offset if match[2] == "-" else offset)
            return datetime.strptime(match[1], "%b %d, %Y, %I:%M %p").replace(tzinfo=zone).isoformat()
    return None


def _project_folder(project: str, call: ToolCall) -> str | None:
    """A transcript's folder is named after the project's path, with hyphens for all punctuation."""
    path = call.arguments.get("path") if isinstance(call.arguments, dict) else None
    for folder in PureWindowsPath(path).parents if isinstance(path, str) else ():
        if project and re.sub(r"[\W_]+", "-", str(folder)).strip("-").lower() == project.lower():
            return folder.as_posix()
    return None
