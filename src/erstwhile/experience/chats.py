"""The tool calls in a conversation, in OpenAI's or Anthropic's format."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from erstwhile.errors import InvalidError, quoted, suggestion
from erstwhile.experience.results import failure_of
from erstwhile.model.fields import LONGEST_NAME, JsonObject
from erstwhile.model.traces import Call, Turn
from erstwhile.text.flatten import compact_json
from erstwhile.text.times import parse_time

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
# The items of OpenAI's Responses API that stand beside its messages.
ITEMS = ("function_call", "function_call_output", "reasoning")
# What a host adds to a turn was said by neither party, and recalled text must not return as evidence.
INJECTED = re.compile(r"<(system-reminder|erstwhile-memory)>.*?(?:</\1>|\Z)", re.DOTALL)


class Chat:
    """Calls that were made before any of them was answered are parallel. System prompts are passed over."""

    def __init__(self, messages: Sequence[JsonObject]) -> None:
        self.calls: list[Call] = []
        self.dialogue: list[Turn] = []
        self.times: list[datetime] = []
        self._unanswered: defaultdict[str, list[int]] = defaultdict(list)
        self._taken: set[str] = set()
        self._before: list[str] = []
        self._together: list[str] = []
        self._was_answered = False
        for index, message in enumerate(messages):
            try:
                self._read(message)
            except InvalidError as error:
                raise InvalidError(f"messages[{index}]: {error}") from None

    def _read(self, message: JsonObject) -> None:
        role, at = message.get("role"), _time(message)
        self.times += [at] if at else []
        if role is None and message.get("type") in ITEMS:
            if message["type"] == "function_call":
                self._call(message.get("call_id"), message.get("name"), message.get("arguments"), at)
            elif message["type"] == "function_call_output":
                self._answer(message.get("call_id"), message.get("output"), message, at)
            return
        if role not in ROLES:
            raise InvalidError(
                "role is required" if role is None else f"role {quoted(role)} is unknown; {suggestion(role, ROLES)}"
            )
        if role in ("tool", "function"):
            self._answer(message.get("tool_call_id") or message.get("name"), message.get("content"), message, at)
            return
        blocks = list(_objects(message.get("content")))
        for block in blocks:
            if block.get("type") == "tool_result":
                self._answer(block.get("tool_use_id"), block.get("content"), block, at)
        if role in ("user", "assistant") and (text := INJECTED.sub("", _text(message.get("content"))).strip()):
            self.dialogue.append(Turn(role=role, text=text, after=len(self.calls)))
            self._was_answered |= role == "user"
        for block in blocks:
            if block.get("type") == "tool_use":
                self._call(block.get("id"), block.get("name"), block.get("input"), at)
        given = message.get("tool_calls") or [call for call in [message.get("function_call")] if call]
        if not (isinstance(given, list) and all(isinstance(call, dict) for call in given)):
            raise InvalidError("tool_calls must be a list of objects")
        for call in given:
            inner = next(_objects([call.get("function"), call.get("custom"), call]))
            self._call(
                call.get("id"), inner.get("name"), inner.get("arguments", inner.get("input", inner.get("args"))), at
            )

    def _call(self, given_id: Any, tool: Any, args: Any, at: datetime | None) -> None:
        if not (isinstance(tool, str) and tool.strip() and len(tool) <= LONGEST_NAME):
            raise InvalidError(f"a tool call needs a name of 1 to {LONGEST_NAME} characters")
        if self._was_answered and self._together:
            self._before, self._together = self._together, []
        self._was_answered = False
        id = str(given_id or "")[:LONGEST_NAME]
        self._unanswered[id or tool].append(len(self.calls))
        # Some providers use one id again and again.
        while not id or id in self._taken:
            id = f"{id or 'call'}_{len(self.calls) + 1}"
        self._taken.add(id)
        self._together.append(id)
        self.calls.append(Call(id=id, tool=tool, args=_parsed(args), depends_on=self._before, timestamp=at))

    def _answer(self, given_id: Any, content: Any, fields: JsonObject, at: datetime | None) -> None:
        self._was_answered = True
        waiting = self._unanswered[str(given_id or "")[:LONGEST_NAME]] or self._unanswered[str(fields.get("name"))]
        # A conversation that was trimmed can begin with a result whose call is gone.
        if not waiting:
            return
        # A result belongs to the nearest earlier call; among parallel ones with one id, to the first.
        index = next(one for one in waiting if self.calls[one].depends_on == self.calls[waiting[-1]].depends_on)
        waiting.remove(index)
        call = self.calls[index]
        result = _text(content) if any("type" in block for block in _objects(content)) and _text(content) else content
        error = failure_of(result, _status(fields))
        took = fields.get("duration_ms")
        if not (type(took) in (int, float) and 0 <= float(took or 0) <= 1e12):
            took = max((at - call.timestamp).total_seconds() * 1000, 0) if at and call.timestamp else None
        self.calls[index] = call.model_copy(
            update={"result": result, "failed": error is not None, "error": error, "duration_ms": took}
        )


def _status(fields: JsonObject) -> str | None:
    if isinstance(fields.get("is_error"), bool):
        return "error" if fields["is_error"] else "success"
    return "error" if fields.get("status") == "error" else None


def _objects(content: Any) -> Iterator[JsonObject]:
    return (block for block in (content if isinstance(content, list) else []) if isinstance(block, dict))


def _text(content: Any) -> str:
    if isinstance(content, list):
        texts = (block.get("text") if isinstance(block, dict) else block for block in content)
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else "" if content is None else compact_json(content)


def _parsed(args: Any) -> Any:
    """Arguments come as JSON in a string. What a model botched is kept as it was written."""
    if isinstance(args, str) and args.count("{") + args.count("[") < 10_000:
        with suppress(ValueError, RecursionError):
            value = json.loads(args)
            json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
            return value if _depth(value) <= 32 else args
    return args


def _depth(value: Any) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if inner is None else 1 + max(map(_depth, inner), default=0)


def _time(message: JsonObject) -> datetime | None:
    try:
        return parse_time(message["timestamp"]) if message.get("timestamp") else None
    except ValueError as error:
        raise InvalidError(f"timestamp {error}") from None
