"""Where each model API has its history, its system prompt and its reply."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from erstwhile.integrations.adapter import joined
from erstwhile.types.base import JsonObject


class Api(ABC):
    """One request. Replies and events are the SDKs' objects, and a raw HTTP response has no reply."""

    def __init__(self, body: JsonObject) -> None:
        self.body = body

    @property
    def conversation(self) -> str | None:
        return None

    def history(self) -> list[Any]:
        return list(self.body["messages"])

    def with_brief(self, text: str) -> JsonObject:
        return self.body | self._system_prompt(text) if text else self.body

    @abstractmethod
    def _system_prompt(self, text: str) -> JsonObject:
        """The changes to the body that put the text after its system prompt."""

    @abstractmethod
    def reply(self, result: Any) -> list[Any]: ...

    @abstractmethod
    def is_last(self, event: Any) -> bool: ...

    @abstractmethod
    def streamed_reply(self, events: Sequence[Any]) -> list[Any]: ...


class ChatCompletions(Api):
    def _system_prompt(self, text: str) -> JsonObject:
        messages = self.history()
        # Many models' templates accept only one system message.
        if messages and isinstance(messages[0], dict) and messages[0].get("role") in ("system", "developer"):
            return {"messages": [messages[0] | {"content": _extended(messages[0].get("content"), text)}, *messages[1:]]}
        return {"messages": [{"role": "system", "content": text}, *messages]}

    def reply(self, result: Any) -> list[Any]:
        return [choice.message for choice in getattr(result, "choices", ())[:1]]

    def is_last(self, event: Any) -> bool:
        return any(choice.finish_reason for choice in _first_choice(event))

    def streamed_reply(self, events: Sequence[Any]) -> list[Any]:
        deltas = [choice.delta for event in events for choice in _first_choice(event) if choice.delta]
        calls: dict[int, JsonObject] = {}
        for part in (part for delta in deltas for part in delta.tool_calls or () if part.function):
            call = calls.setdefault(part.index, {"id": part.id, "name": part.function.name, "arguments": ""})
            call["arguments"] += part.function.arguments or ""
        text = "".join(delta.content or "" for delta in deltas)
        return [{"role": "assistant", "content": text, "tool_calls": list(calls.values())}]


class Responses(Api):
    @property
    def conversation(self) -> str | None:
        given = self.body.get("conversation")
        id = given.get("id") if isinstance(given, dict) else given
        return id if isinstance(id, str) else None

    def history(self) -> list[Any]:
        given = self.body.get("input") or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)

    def _system_prompt(self, text: str) -> JsonObject:
        # Unlike input, instructions are not carried into the next response.
        return {"instructions": _extended(self.body.get("instructions"), text)}

    def reply(self, result: Any) -> list[Any]:
        return list(getattr(result, "output", None) or ())

    def is_last(self, event: Any) -> bool:
        return getattr(event, "type", None) in ("response.completed", "response.incomplete")

    def streamed_reply(self, events: Sequence[Any]) -> list[Any]:
        return self.reply(events[-1].response)


class AnthropicMessages(Api):
    def _system_prompt(self, text: str) -> JsonObject:
        return {"system": _extended(self.body.get("system"), text)}

    def reply(self, result: Any) -> list[Any]:
        return [{"role": "assistant", "content": result.content}] if hasattr(result, "stop_reason") else []

    def is_last(self, event: Any) -> bool:
        return getattr(event, "type", None) == "message_stop"

    def streamed_reply(self, events: Sequence[Any]) -> list[Any]:
        starts = {event.index: event.content_block for event in events if event.type == "content_block_start"}
        pieces: dict[int, list[str]] = {index: [] for index in starts}
        for event in (event for event in events if event.type == "content_block_delta"):
            pieces[event.index].append(getattr(event.delta, "text", None) or getattr(event.delta, "partial_json", ""))
        blocks: list[JsonObject] = []
        for index, block in starts.items():
            streamed = "".join(pieces[index])
            if block.type == "text":
                blocks.append({"type": "text", "text": streamed})
            elif block.type == "tool_use":
                blocks.append({"type": "tool_use", "id": block.id, "name": block.name, "input": streamed or {}})
        return [{"role": "assistant", "content": blocks}]


API_BY_PATH: dict[str, type[Api]] = {
    "/chat/completions": ChatCompletions,
    "/responses": Responses,
    "/v1/messages": AnthropicMessages,
}


def _first_choice(event: Any) -> list[Any]:
    return [choice for choice in getattr(event, "choices", None) or () if not choice.index]


def _extended(prompt: Any, text: str) -> str | list[Any]:
    if isinstance(prompt, str) or not prompt:
        return joined(prompt or None, text)
    return [*prompt, {"type": "text", "text": text}]
