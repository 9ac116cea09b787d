"""Turning a coding client's session into messages, and a trace for each turn that called tools."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import PureWindowsPath
from typing import Any

from erstwhile.importers.base import Item, Items, Records, Source, ignored_entry, iso_time, non_empty, read_each
from erstwhile.importers.runs import left_out, message_fields, trace_item
from erstwhile.text.client_tools import standard_call
from erstwhile.text.hashing import digest
from erstwhile.text.private import is_all_private, without_private, without_private_json
from erstwhile.traces.parser import INJECTED
from erstwhile.types.base import Limits
from erstwhile.types.transfer import Skipped

HOST_RECORDS = "the client's own context, reasoning and bookkeeping"


@dataclass
class ToolCall:
    tool: str
    arguments: Any
    # None if the transcript doesn't say how the call ended.
    result: str | None = None
    failed: bool = False


@dataclass
class Entry:
    """A message of the user's or the assistant's. `id` is unique in its session."""

    place: str
    id: str
    role: str
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    timestamp: str | None = None
    model: str | None = None


@dataclass
class Session:
    client: str
    id: str
    entries: dict[str, Entry] = field(default_factory=dict)
    folder: str | None = None
    branch: str | None = None
    # A subagent's prompt was written by the agent, so it is the goal of a trace and not a message.
    is_subagent: bool = False
    # How many records were not imported, by reason.
    ignored: Counter[str] = field(default_factory=Counter)

    def add(self, entry: Entry) -> None:
        self.entries[entry.id] = entry


def read_session(source: Source, records: Records, session: Session, add: Callable[[str, Any], None]) -> Items:
    """`add` puts a record into `session`. A bad record is reported, and doesn't affect the others."""

    def read_record(place: str, value: Any) -> list[Item]:
        add(place, value)
        return []

    yield from read_each(records, read_record)
    turns: list[list[Entry]] = []
    for entry in session.entries.values():
        if not turns or entry.role == "user":
            turns.append([])
        turns[-1].append(entry)
    if not turns:
        yield ignored_entry(source.place, "it holds no messages")
    yield from left_out(source.place, session.ignored)
    yield from read_each(((turn[0].place, turn) for turn in turns), partial(_read_turn, session, source.limits))


def _read_turn(session: Session, limits: Limits, place: str, turn: list[Entry]) -> Iterator[Item | Skipped]:
    messages: list[dict[str, Any]] = []
    has_calls = False
    for entry in turn:
        text = INJECTED.sub("", without_private(entry.text)).strip()
        if text and not is_all_private(text) and not session.is_subagent:
            fields = message_fields(entry.role, text, _metadata(session, entry), **_source_fields(session, entry))
            yield Item(entry.place, fields, identity=(session.client, session.id, entry.id))
        messages.append({"role": entry.role, "content": text, "timestamp": entry.timestamp})
        for number, call in enumerate(entry.calls):
            call_messages = _call_messages(f"{entry.id}-{number}", call)
            messages += call_messages
            has_calls |= bool(call_messages)
    if has_calls:
        first = turn[0]
        run = {"messages": messages, "environment": non_empty(working_directory=session.folder)}
        metadata = _metadata(session, first) | non_empty(
            updated_at=iso_time(turn[-1].timestamp), subagent=session.is_subagent or None
        )
        fields = _source_fields(session, first) | {"author": session.client, "metadata": metadata}
        key = f"{session.client}:{session.id}:{first.id}"
        yield trace_item(place, key, digest(messages), run, fields, limits, has_messages=not session.is_subagent)


def _call_messages(id: str, call: ToolCall) -> list[dict[str, Any]]:
    tool, arguments = standard_call(call.tool, without_private_json(call.arguments))
    if call.result is None and tool == "Bash":
        # In a trace, a call that didn't fail has succeeded, and the command would be learned as one that works.
        return []
    use = {"type": "tool_use", "id": id, "name": tool, "input": arguments}
    content = call.result and without_private(call.result)
    result = {"type": "tool_result", "tool_use_id": id, "content": content, "is_error": call.failed}
    return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]


def _source_fields(session: Session, entry: Entry) -> dict[str, Any]:
    # A Windows path takes either separator, so this reads a transcript from any system.
    project = PureWindowsPath(session.folder or "").name
    return non_empty(source=session.client, channel=project, timestamp=entry.timestamp)


def _metadata(session: Session, entry: Entry) -> dict[str, Any]:
    return non_empty(conversation_id=session.id, branch=session.branch, model=entry.model)
