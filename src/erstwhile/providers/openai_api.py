"""Chat completions through the `openai` package, allowing for the ways in which compatible servers differ."""

import json
import uuid
from collections.abc import Mapping
from typing import Any

import openai

from erstwhile.errors import InvalidError
from erstwhile.providers.chat_api import UNEXPLAINED_REFUSAL, ChatApi, ChatStream, Messages
from erstwhile.providers.http import Endpoint
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import ChatDelta, ChatReply, Usage

# An option that some servers reject, and its replacement. Neither can be sent to all: Ollama ignores
# `max_completion_tokens`, and a model's name says nothing about the server behind it.
_REPLACEMENTS = {"max_tokens": "max_completion_tokens", "stream_options": None}
_TEXT_FIELDS = ("content", "reasoning", "reasoning_content", "refusal")


class OpenAIChat(ChatApi):
    package = openai

    def __init__(self, client: openai.OpenAI, model: str, key: str | None = None) -> None:
        super().__init__(model, f"{str(client.base_url).rstrip('/')}/chat/completions", key or client.api_key)
        self._completions = client.chat.completions
        self._rejected: set[tuple[str, str]] = set()

    @classmethod
    def at(cls, endpoint: Endpoint, model: str) -> "OpenAIChat":
        # The endpoint sends the key. Without a placeholder, the client would look for one in the environment.
        client = openai.OpenAI(
            base_url=endpoint.base_url,
            api_key="unused",
            http_client=endpoint.connect(),
            timeout=endpoint.timeout,
            max_retries=0,
        )
        return cls(client, model, endpoint.key)

    def chat(self, messages: Messages, /, **options: Any) -> ChatReply:
        response = self._create(messages, options, stream=False)
        with self._reading_reply():
            completion = response.to_dict(warnings=False)
            choice = completion["choices"][0]
            return _reply(choice["message"], choice.get("finish_reason"), completion.get("usage"))

    def stream(self, messages: Messages, /, **options: Any) -> ChatStream:
        chunks = self._create(messages, {"stream_options": {"include_usage": True}} | options, stream=True)
        builder = _ReplyBuilder()
        with self._reporting_errors(), self._reading_reply(), chunks:
            for chunk in chunks:
                delta = builder.add(chunk.to_dict(warnings=False))
                if delta.content or delta.reasoning:
                    yield delta
            if builder.finish_reason is None:
                raise self._unfinished_stream()
            reply = builder.reply()
        if reply.content and not any(builder.texts["content"]):
            yield ChatDelta(content=reply.content)
        yield reply

    def _create(self, messages: Messages, options: JsonObject, *, stream: bool) -> Any:
        """Sends the request, and again if the server rejects an option that has a replacement."""
        body = dict(options)
        model = body.pop("model", self._model)
        rejected = {name for name in _REPLACEMENTS if (str(model), name) in self._rejected}
        history: list[Any] = [
            {name: message[name] for name in message if name != "thinking_blocks"} for message in messages
        ]
        streaming: JsonObject = {"stream": True} if stream else {}
        while True:
            for name in rejected & body.keys():
                value = body.pop(name)
                if replacement := _REPLACEMENTS[name]:
                    body.setdefault(replacement, value)
            try:
                with self._reporting_errors():
                    response = self._completions.create(model=model, messages=history, extra_body=body, **streaming)
            except InvalidError as error:
                named = {name for name in body.keys() & _REPLACEMENTS if (_REPLACEMENTS[name] or name) in str(error)}
                if not named:
                    raise
                rejected |= named
            else:
                self._rejected.update((str(model), name) for name in rejected)
                return response


class _ReplyBuilder:
    """Joins a stream's chunks. The package's accumulator fails on calls without an index, and on lists of parts."""

    def __init__(self) -> None:
        self.texts: dict[str, list[str]] = {"content": []}
        self.finish_reason: str | None = None
        self._calls: list[JsonObject] = []
        self._calls_by_index: dict[int | None, JsonObject] = {}
        self._usage: JsonObject | None = None

    def add(self, chunk: JsonObject) -> ChatDelta:
        self._usage = chunk.get("usage") or self._usage
        choice: JsonObject = next((choice for choice in chunk.get("choices") or [] if not choice.get("index")), {})
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        delta = choice.get("delta") or {}
        texts = _texts(delta)
        for name, text in texts.items():
            self.texts.setdefault(name, []).append(text)
        for piece in delta.get("tool_calls") or []:
            self._add_call(piece)
        return ChatDelta(content=texts.get("content", ""), reasoning=_reasoning(texts))

    def _add_call(self, piece: JsonObject) -> None:
        index, function = piece.pop("index", None), piece.pop("function", None) or {}
        call = self._calls_by_index.get(index)
        # Some servers give every call the same index, or none.
        if call is None or (piece.get("id") and call.get("id") not in (None, piece["id"])):
            call = self._calls_by_index[index] = {"function": {"name": "", "arguments": ""}}
            self._calls.append(call)
        call.update({name: value for name, value in piece.items() if value})
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        call["function"]["arguments"] += _json_text(function.get("arguments"))

    def reply(self) -> ChatReply:
        message: JsonObject = {name: "".join(pieces) for name, pieces in self.texts.items()}
        return _reply(message | {"tool_calls": self._calls}, self.finish_reason, self._usage)


def _texts(message: Mapping[str, Any]) -> dict[str, str]:
    """The message's text fields. Content that is a list of parts is sorted into them."""
    texts = {name: message[name] for name in _TEXT_FIELDS if isinstance(message.get(name), str)}
    for part in [] if "content" in texts else message.get("content") or []:
        kind = part.get("type")
        name = {"thinking": "reasoning", "reasoning": "reasoning", "refusal": "refusal"}.get(kind, "content")
        value = part.get("text") or (part.get(kind) if name != "content" else None) or ""
        text = value if isinstance(value, str) else "".join(inner.get("text", "") for inner in value)
        texts[name] = texts.get(name, "") + text
    return texts


def _reasoning(texts: Mapping[str, str]) -> str:
    return texts.get("reasoning_content") or texts.get("reasoning", "")


def _json_text(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)


def _tool_call(call: JsonObject) -> JsonObject:
    """Fills in what the next request needs. Other fields stay, because Gemini wants its signatures back."""
    call = {"type": "function", **call, "id": call.get("id") or f"call_{uuid.uuid4().hex[:24]}"}
    if function := call.get("function"):
        call["function"] = function | {"arguments": _json_text(function.get("arguments")) or "{}"}
    return call


def _reply(message: Mapping[str, Any], finish_reason: str | None, usage: JsonObject | None) -> ChatReply:
    texts, counts = _texts(message), usage or {}
    content, reasoning = texts.get("content", ""), _reasoning(texts)
    calls = [_tool_call(call) for call in message.get("tool_calls") or []]
    refusal = texts.get("refusal") or (UNEXPLAINED_REFUSAL if finish_reason == "content_filter" else None)
    if not (content or calls or refusal) and finish_reason != "length":
        # A server that waits in vain for the end of the reasoning reports the whole answer as reasoning.
        content = reasoning
    return ChatReply(
        content=content,
        tool_calls=calls,
        finish_reason=finish_reason,
        usage=Usage(
            requests=1,
            input_tokens=counts.get("prompt_tokens") or 0,
            output_tokens=counts.get("completion_tokens") or 0,
        ),
        reasoning=reasoning,
        refusal=refusal,
        # DeepSeek rejects a history with tool calls that lacks this field, even where it was empty.
        message_fields={name: texts[name] for name in ("reasoning_content",) if name in texts},
    )
