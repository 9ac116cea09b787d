"""Turning an agent run's messages and trace into items, for the readers of run formats."""

from collections import Counter
from typing import Any

from erstwhile.errors import InvalidError, TooLargeError, quoted
from erstwhile.extraction.speakers import ROLES
from erstwhile.importers.base import Item, ignored_entry, label, non_empty, storable, valid_unicode
from erstwhile.text.masking import count_masked
from erstwhile.text.private import without_private_json
from erstwhile.traces import parser
from erstwhile.traces.parser import INJECTED, Chat
from erstwhile.types.base import Limits, parse_arguments
from erstwhile.types.traces import TRACE_EVENT, NewTrace, Trace
from erstwhile.types.transfer import Skipped


def role_of(written: str) -> str:
    """The standard name of a role in any of its spellings. An unknown role is returned as it is."""
    return ROLES.get(written.strip().lower(), written)


def unknown_role(place: str, role: str) -> list[Skipped]:
    """A report entry if a role is unknown, so that its message isn't dropped unseen."""
    return [] if role in ROLES else [ignored_entry(place, f"its role {quoted(role)} is unknown")]


def other_type(kind: str) -> str:
    return f"the type {quoted(kind)} is not imported"


def left_out(place: str, counts: Counter[str]) -> list[Skipped]:
    """A report entry for each reason for which parts of a file or conversation are not imported."""
    return [ignored_entry(f"{place} ({count:,} of its parts)", reason) for reason, count in counts.items()]


def with_standard_blocks(content: Any) -> Any:
    """A message's content with the type of each block in lower case."""
    if not isinstance(content, list):
        return content
    return [part | {"type": label(part)} if isinstance(part, dict) and "type" in part else part for part in content]


def text_content(content: object) -> str:
    """The text of a message's content, without its reasoning, images and tool calls."""
    blocks = content if isinstance(content, list) else [content]
    texts = (block.get("text") if isinstance(block, dict) else block for block in blocks)
    return INJECTED.sub("", "\n".join(text for text in texts if isinstance(text, str))).strip()


def message_fields(role: str, text: str, metadata: dict[str, Any], **fields: Any) -> dict[str, Any]:
    return {"type": "message", "content": text, "author": role, "metadata": metadata | {"role": role}} | non_empty(
        **fields
    )


def trace_item(
    place: str,
    key: str,
    state: object,
    run: dict[str, Any],
    fields: dict[str, Any],
    limits: Limits,
    has_messages: bool = True,
) -> Item | Skipped:
    """`run` holds the arguments of a `NewTrace`, and `state` changes when the run grows.

    `has_messages` says that the run's dialogue is also imported as messages.
    """
    try:
        new_trace = parse_arguments(NewTrace, {"outcome": "unknown"} | without_private_json(storable(run)), limits)
        trace = parser.build(new_trace, limits)
    except (InvalidError, TooLargeError) as error:
        return Skipped(place=valid_unicode(place), reason=f"its trace was left out: {error}")
    event = {"event_type": TRACE_EVENT, "payload": trace.model_dump(mode="json", exclude_none=True)}
    trace_fields = {"type": "event", "content": parser.summary(trace), "key": key}
    masked = _count_secrets(new_trace, trace, has_messages) if count_masked(None, event) else 0
    return Item(place, fields | trace_fields | event, identity=(key, state), dated=True, masked=masked)


def _count_secrets(new_trace: NewTrace, trace: Trace, has_messages: bool) -> int:
    """Counts each secret once, though a trace repeats its first message as the goal, and a result as the error."""
    chat = Chat(new_trace.messages or [])
    calls = chat.calls if new_trace.tool_graph is None else parser.from_graph(new_trace.tool_graph, "tool_graph")
    count = count_masked(new_trace.environment, trace.environment)
    for before, after in zip(calls, trace.tool_graph, strict=True):
        count += count_masked(before.args, after.args)
        count += max(count_masked(before.result, after.result), count_masked(before.error, after.error))
    dialogue = [turn.text for turn in chat.dialogue]
    if new_trace.goal and new_trace.goal not in dialogue:
        count += count_masked(new_trace.goal, trace.goal)
    return count if has_messages else count + count_masked(dialogue, [turn.text for turn in trace.dialogue])
