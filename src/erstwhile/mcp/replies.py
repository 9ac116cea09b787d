"""Keeping every reply within what a client will give its model, with a cursor to the rest."""

from collections.abc import Callable
from typing import Any

from erstwhile.errors import InvalidError, TooLargeError, quoted
from erstwhile.operations import model_calls, rendering
from erstwhile.operations.base import Operation
from erstwhile.operations.maintenance import export
from erstwhile.text.json_text import compact_json
from erstwhile.text.terms import estimate_tokens
from erstwhile.types.base import JsonObject

CUT_FIELDS = "cut_fields"

_TEXT = "llmContent"
# Claude Code rejects a reply of over 25,000 tokens. A client may count the text, the fields or both.
_MAX_TOKENS = 24_000
_MAX_COMPACT_TOKENS = 6_000
_NOTE_TOKENS = 300
_BYTES_PER_TOKEN = 4


def has_text_cursor(operation: Operation[Any, Any]) -> bool:
    """Whether a long reply is paged by its text. Only a read can be repeated to get the next page."""
    return operation.permission == "read" and "cursor" not in operation.input.model_fields


def bounded(
    operation: Operation[Any, Any], arguments: JsonObject, call: Callable[[JsonObject], JsonObject], *, compact: bool
) -> JsonObject:
    """Calls the operation, and returns its masked reply or as much of it as fits."""
    start = 0
    if has_text_cursor(operation):
        start = _offset(arguments.get("cursor"))
        arguments = {name: value for name, value in arguments.items() if name != "cursor"}

    def masked_call(**changes: int) -> JsonObject:
        return model_calls.masked(operation, call(arguments | changes))

    reply = masked_call()
    if operation.permission == "read" and {"cursor", "limit"} <= operation.input.model_fields.keys():
        reply = _smaller_page(reply, lambda limit: masked_call(limit=limit), compact)
    if "error" in reply:
        return reply if _fullness(reply, compact) <= 1 else _cut_error(reply)
    if not start and _fullness(reply, compact) <= 1:
        return reply
    if operation is export:
        # Part of a page would pass for a whole backup.
        raise TooLargeError("this export is too large for an MCP reply; run `erstwhile export`, or use the REST API")
    return _cut(operation, reply, start, compact)


def _offset(cursor: object) -> int:
    text = str(cursor or 0)
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise InvalidError(f"the cursor {quoted(text)} is not from an earlier reply of this tool")
    return int(text)


def _tokens(value: object) -> int:
    text = compact_json(value)
    # Counting is slow for a huge text, whose length already shows that it can't fit.
    at_least = len(text) // _BYTES_PER_TOKEN
    return at_least if at_least > 4 * _MAX_TOKENS else estimate_tokens(text)


def _fullness(reply: JsonObject, compact: bool) -> float:
    """The reply's size as a share of the limit."""
    text = _tokens(reply[_TEXT])
    return text / _MAX_COMPACT_TOKENS if compact else (text + _tokens(reply)) / _MAX_TOKENS


def _smaller_page(reply: JsonObject, with_limit: Callable[[int], JsonObject], compact: bool) -> JsonObject:
    """Lowers the limit until the page fits, so that its items are whole and its own cursor leads to the rest."""
    limit = sum(len(value) for value in reply.values() if isinstance(value, list))
    while limit > 1 and (fullness := _fullness(reply, compact)) > 1:
        limit = max(int(0.9 * limit / fullness), 1)
        reply = with_limit(limit)
    return reply


def _cut_error(reply: JsonObject) -> JsonObject:
    message = f"{_leading_text(reply['error']['message'], _NOTE_TOKENS)}…"
    return {"error": {"code": reply["error"]["code"], "message": message}, _TEXT: message}


def _cut(operation: Operation[Any, Any], reply: JsonObject, start: int, compact: bool) -> JsonObject:
    # In a full reply, the text is sent twice and the other fields get the last third.
    budget = (_MAX_COMPACT_TOKENS if compact else _MAX_TOKENS // 3) - _NOTE_TOKENS
    text = reply[_TEXT]
    page = _leading_text(text[start:], budget)
    notes: list[str] = []
    if (end := start + len(page)) < len(text):
        is_paged = has_text_cursor(operation)
        notes = rendering.next_page(str(end)) if is_paged else ["… (cut)", *rendering.next_page(_own_cursor(reply))]
    fields = {name: value for name, value in reply.items() if name != _TEXT}
    kept = _leading_fields(fields, 0 if start or compact else budget)
    cut = [name for name, value in fields.items() if name not in kept or kept[name] != value]
    return kept | {CUT_FIELDS: cut, _TEXT: "\n".join([page.removesuffix("\n") or "Nothing more.", *notes])}


def _own_cursor(reply: JsonObject) -> str | None:
    return reply.get("next_cursor") or reply.get("nextCursor")


def _leading_text(text: str, max_tokens: int) -> str:
    """The start of a text, up to the end of a line if one is near."""
    page = text[: max_tokens * _BYTES_PER_TOKEN]
    while (tokens := _tokens(page)) > max_tokens:
        page = page[: int(0.95 * len(page) * max_tokens / tokens)]
    line_end = page.rfind("\n") + 1
    return page[:line_end] if len(page) < len(text) and line_end > len(page) // 2 else page


def _leading_fields(fields: JsonObject, max_tokens: int) -> JsonObject:
    """The smallest fields that fit, and the first items of lists that don't. No value is altered."""
    costs = {name: _tokens({name: value}) for name, value in fields.items()}
    kept: JsonObject = {}
    for name in sorted(fields, key=costs.__getitem__):
        if costs[name] <= max_tokens:
            kept[name] = fields[name]
            max_tokens -= costs[name]
        elif isinstance(fields[name], list) and max_tokens > 0:
            kept[name] = []
            for item in fields[name]:
                if (cost := _tokens([item])) > max_tokens:
                    break
                kept[name].append(item)
                max_tokens -= cost
    return kept
