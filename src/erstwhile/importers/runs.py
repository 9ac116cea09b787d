"""What the readers of agents' runs share: a run's messages and its trace, as items."""

from typing import Any

from erstwhile.errors import InvalidError, TooLargeError
from erstwhile.experience import traces
from erstwhile.experience.chats import INJECTED
from erstwhile.importers.found import Item, present, valid_unicode
from erstwhile.model.traces import TRACE_EVENT, NewTrace
from erstwhile.model.transfer import Skipped
from erstwhile.model.validation import Limits, parse_arguments


def said(content: object) -> str:
    """The text of a message's content, without its reasoning, pictures and tool calls."""
    blocks = content if isinstance(content, list) else [content]
    texts = (block.get("text") if isinstance(block, dict) else block for block in blocks)
    return INJECTED.sub("", "\n".join(text for text in texts if isinstance(text, str))).strip()


def message_fields(role: str, text: str, metadata: dict[str, Any], **fields: Any) -> dict[str, Any]:
    return {"type": "message", "content": text, "author": role, "metadata": metadata | {"role": role}} | present(
        **fields
    )


def trace_item(
    place: str, key: str, state: object, run: dict[str, Any], fields: dict[str, Any], limits: Limits
) -> Item | Skipped:
    """`run` holds the arguments of a `NewTrace`, and `state` changes when the run grows."""
    try:
        trace = traces.build(parse_arguments(NewTrace, {"outcome": "unknown"} | valid_unicode(run), limits), limits)
    except (InvalidError, TooLargeError) as error:
        return Skipped(place=valid_unicode(place), reason=f"its trace was left out: {error}")
    event = {"event_type": TRACE_EVENT, "payload": trace.model_dump(mode="json", exclude_none=True)}
    own = {"type": "event", "content": traces.summary(trace), "key": key}
    return Item(place, fields | own | event, identity=(key, state), dated=True)
