"""Anthropic's Messages API through the `anthropic` package, translated from and to OpenAI's chat format."""

import json
import re
from collections.abc import Mapping
from typing import Any

import anthropic

from erstwhile.errors import InvalidError, quoted
from erstwhile.providers.chat_api import UNEXPLAINED_REFUSAL, ChatApi, ChatStream, Messages
from erstwhile.providers.http import Endpoint
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import ChatDelta, ChatReply, ToolCall, Usage

# The API requires a limit.
_DEFAULT_MAX_TOKENS = 8192
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)


class AnthropicChat(ChatApi):
    package = anthropic

    def __init__(self, client: anthropic.Anthropic, model: str, key: str | None = None) -> None:
        url = f"{str(client.base_url).rstrip('/')}/v1/messages"
        super().__init__(model, url, key or getattr(client, "api_key", None))
        self._messages = client.messages

    @classmethod
    def at(cls, endpoint: Endpoint, model: str) -> "AnthropicChat":
        # The endpoint sends the key. Without a placeholder, the client would look for credentials on this machine.
        client = anthropic.Anthropic(
            base_url=endpoint.base_url.removesuffix("/v1"),
            api_key="unused",
            http_client=endpoint.connect(),
            timeout=endpoint.timeout,
            max_retries=0,
        )
        return cls(client, model, endpoint.key)

    def chat(self, messages: Messages, /, **options: Any) -> ChatReply:
        request = self._request(messages, options)
        with self._reporting_errors():
            message = self._messages.create(**request)
        with self._reading_reply():
            return _reply(message.to_dict(warnings=False))

    def stream(self, messages: Messages, /, **options: Any) -> ChatStream:
        request, message = self._request(messages, options), None
        with self._reporting_errors(), self._reading_reply(), self._messages.stream(**request) as events:
            for event in events:
                if event.type == "text":
                    yield ChatDelta(content=event.text)
                elif event.type == "thinking":
                    yield ChatDelta(reasoning=event.thinking)
                elif event.type == "message_stop":
                    message = event.message
            if message is None:
                raise self._unfinished_stream()
            reply = _reply(message.to_dict(warnings=False))
        yield reply

    def _request(self, messages: Messages, options: JsonObject) -> JsonObject:
        """The client's arguments. An option that needs no translation is sent unchanged."""
        body = dict(options)
        model, limit = body.pop("model", self._model), body.pop("max_tokens", _DEFAULT_MAX_TOKENS)
        limit = body.pop("max_completion_tokens", limit)
        try:
            system, turns = _conversation(messages)
            body = _options(body) | ({"system": system} if system else {})
        except (LookupError, TypeError, AttributeError) as error:
            raise InvalidError(f"the messages or options are not in OpenAI's chat format ({error!r})") from None
        return {"model": model, "max_tokens": limit, "messages": turns, "extra_body": body}


def _conversation(messages: Messages) -> tuple[list[JsonObject], list[JsonObject]]:
    """The system prompt, and turns that alternate. The results of parallel calls must share one turn."""
    system: list[JsonObject] = []
    turns: list[JsonObject] = []
    for message in messages:
        role, blocks = message["role"], _blocks(message.get("content"))
        if role in ("system", "developer"):
            system += blocks
            continue
        if role == "tool":
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": blocks}
            role, blocks = "user", [result]
        elif role == "assistant":
            calls = [ToolCall.from_openai(call) for call in message.get("tool_calls") or []]
            uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in calls]
            blocks = [*message.get("thinking_blocks", []), *blocks, *uses]
        elif role != "user":
            raise InvalidError(f"a message's role is {quoted(role)}; use system, user, assistant or tool")
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return system, turns


def _blocks(content: str | list[JsonObject] | None) -> list[JsonObject]:
    """Leaves out blank text, which the API rejects."""
    parts: list[JsonObject] = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    return [
        _image(part["image_url"]["url"]) if part["type"] == "image_url" else part
        for part in parts
        if part["type"] != "text" or part["text"].strip()
    ]


def _image(url: str) -> JsonObject:
    if match := _DATA_URL.fullmatch(url):
        return {"type": "image", "source": {"type": "base64", "media_type": match[1], "data": match[2]}}
    return {"type": "image", "source": {"type": "url", "url": url}}


def _options(body: JsonObject) -> JsonObject:
    if tools := body.pop("tools", None):
        body["tools"] = [_tool(tool["function"]) if "function" in tool else tool for tool in tools]
    choice, is_serial = body.pop("tool_choice", None), body.pop("parallel_tool_calls", None) is False
    if tools and (choice or is_serial):
        body["tool_choice"] = _tool_choice(choice or "auto", is_serial)
    if stop := body.pop("stop", None):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if effort := body.pop("reasoning_effort", None):
        body["output_config"] = body.get("output_config", {}) | {"effort": effort}
    if (wanted := body.pop("response_format", None)) and wanted["type"] != "text":
        body["output_config"] = body.get("output_config", {}) | {"format": _output_format(wanted)}
    return body


def _tool(function: Mapping[str, Any]) -> JsonObject:
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    return {name: function[name] for name in ("name", "description", "strict") if function.get(name)} | {
        "input_schema": schema
    }


def _tool_choice(choice: str | JsonObject, is_serial: bool) -> JsonObject:
    if isinstance(choice, str):
        choice = {"type": "any" if choice == "required" else choice}
    elif "function" in choice:
        choice = {"type": "tool", "name": choice["function"]["name"]}
    return choice | ({"disable_parallel_tool_use": True} if is_serial and choice["type"] != "none" else {})


def _output_format(response_format: JsonObject) -> JsonObject:
    if response_format["type"] != "json_schema":
        raise InvalidError('Anthropic\'s API needs a response_format of the type "json_schema"')
    schema = response_format["json_schema"]["schema"]
    # The API closes every object, so a mapping would always come back empty.
    if _has_free_keys(schema):
        raise InvalidError("Anthropic's API can't enforce a schema that has a mapping with free keys")
    try:
        return {"type": "json_schema", "schema": anthropic.transform_schema(schema)}
    except ValueError as error:
        raise InvalidError(f"Anthropic's API can't enforce this schema: {error}") from None


def _has_free_keys(schema: object) -> bool:
    if isinstance(schema, dict):
        is_mapping = schema.get("type") == "object" and "properties" not in schema
        return is_mapping or _has_free_keys(list(schema.values()))
    return isinstance(schema, list) and any(_has_free_keys(item) for item in schema)


def _reply(message: JsonObject) -> ChatReply:
    blocks, reason, counts = message["content"], message.get("stop_reason"), message.get("usage") or {}
    thinking = [block for block in blocks if block["type"] in ("thinking", "redacted_thinking")]
    explanation = (message.get("stop_details") or {}).get("explanation") or UNEXPLAINED_REFUSAL
    return ChatReply(
        content="".join(block["text"] for block in blocks if block["type"] == "text"),
        tool_calls=[
            {
                "id": block["id"],
                "type": "function",
                "function": {"name": block["name"], "arguments": json.dumps(block["input"], ensure_ascii=False)},
            }
            for block in blocks
            if block["type"] == "tool_use"
        ],
        finish_reason=_FINISH_REASONS.get(reason or "", reason),
        usage=Usage(
            requests=1,
            input_tokens=sum(counts.get(name) or 0 for name in _INPUT_COUNTS),
            output_tokens=counts.get("output_tokens") or 0,
        ),
        reasoning="".join(block.get("thinking", "") for block in thinking),
        refusal=explanation if reason == "refusal" else None,
        message_fields={"thinking_blocks": thinking} if thinking else {},
    )
