"""A conversation in the pieces that are kept or dropped whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from erstwhile.model.fields import JsonObject

CUT = "… [cut to fit]"


@dataclass
class Exchange:
    """One message, or a message's tool calls with all their results."""

    first: int
    messages: list[JsonObject]
    # Why a model's endpoint would refuse it.
    flaw: str | None = None

    @property
    def place(self) -> str:
        return f"{self.first}-{self.first + len(self.messages) - 1}" if len(self.messages) > 1 else str(self.first)


def _blocks(message: JsonObject, type: str) -> list[JsonObject]:
    content = message.get("content")
    return (
        [one for one in content if isinstance(one, dict) and one.get("type") == type]
        if isinstance(content, list)
        else []
    )


def _asked(message: JsonObject) -> list[Any]:
    calls = message.get("tool_calls")
    return [
        one.get("id")
        for one in [*(calls if isinstance(calls, list) else []), *_blocks(message, "tool_use")]
        if isinstance(one, dict)
    ]


def _answered(message: JsonObject) -> list[Any]:
    own = [message.get("tool_call_id")] if message.get("role") == "tool" else []
    return [*own, *(one.get("tool_use_id") for one in _blocks(message, "tool_result"))]


def exchanges(history: Sequence[JsonObject]) -> Iterator[Exchange]:
    at = 0
    while at < len(history):
        exchange, waiting = Exchange(at, [history[at]]), _asked(history[at])
        at += 1
        while (
            waiting
            and at < len(history)
            and (answers := _answered(history[at]))
            and all(id in waiting for id in answers)
        ):
            for id in answers:
                if id in waiting:
                    waiting.remove(id)
            exchange.messages.append(history[at])
            at += 1
        if waiting:
            exchange.flaw = "a tool call in it has no result"
        elif _answered(exchange.messages[0]):
            exchange.flaw = "it is the result of a tool call that isn't there"
        yield exchange


def shortened(value: Any, most: int, is_text: bool = False) -> Any:
    """Messages with each text in them cut to `most` characters. Ids and the arguments of calls stay whole."""
    if isinstance(value, dict):
        return {
            name: shortened(item, most, True) if name in ("content", "text") else item for name, item in value.items()
        }
    if isinstance(value, list):
        return [shortened(item, most) for item in value]
    return value[:most] + CUT if is_text and isinstance(value, str) and len(value) > most + len(CUT) else value
