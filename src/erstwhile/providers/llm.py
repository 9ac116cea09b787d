"""A language model behind an OpenAI-compatible endpoint, and validated structured output from any model."""

import json
import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from erstwhile.config import LlmConfig
from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.providers.http import Endpoint
from erstwhile.providers.timeouts import CircuitBreaker
from erstwhile.types.runs import ChatModel, ChatReply, Usage

Shape = TypeVar("Shape", bound=BaseModel)
Messages = Sequence[Mapping[str, Any]]

_OBJECTS_TRIED = 200
# Applies when no `llm` section sets a timeout. It is long because a model in this process may be slow.
DEFAULT_CHAT_TIMEOUT = 600.0


class RemoteChatModel:
    def __init__(self, config: LlmConfig) -> None:
        self._endpoint = Endpoint(config.base_url, config.api_key, config.timeout)
        self._model = config.model

    def check(self) -> None:
        self._endpoint.ping("models")

    def chat(self, messages: Messages, /, **options: Any) -> ChatReply:
        reply = self._endpoint.post("chat/completions", {"model": self._model, "messages": list(messages), **options})
        try:
            choice, counts = reply["choices"][0], reply.get("usage") or {}
            tokens = {"input_tokens": counts.get("prompt_tokens"), "output_tokens": counts.get("completion_tokens")}
            return ChatReply(
                content=choice["message"].get("content") or "",
                tool_calls=choice["message"].get("tool_calls") or [],
                finish_reason=choice.get("finish_reason"),
                usage=Usage(requests=1, **{name: count or 0 for name, count in tokens.items()}),
            )
        except (LookupError, TypeError, AttributeError, ValidationError):
            raise InvalidError(f"the endpoint of {self._model} answered without a chat completion") from None


class BoundedChatModel:
    """A caller's chat model, with a timeout."""

    def __init__(self, model: ChatModel, timeout: float | None) -> None:
        self._model = model
        self._breaker = CircuitBreaker("the language model", timeout or DEFAULT_CHAT_TIMEOUT, "llm.timeout")

    def chat(self, messages: Messages, /, **options: Any) -> ChatReply:
        return self._breaker.call(lambda: self._model.chat(messages, **options))


class Llm:
    """Any chat model, with a count of what this process has used of it."""

    def __init__(self, model: ChatModel) -> None:
        self._model = model
        self._lock = threading.Lock()
        self._takes_schemas = True
        self.usage = Usage()
        self.is_down = False

    def chat(self, messages: Messages, /, **options: Any) -> ChatReply:
        try:
            reply = self._model.chat(messages, **options)
        except UnavailableError:
            self.is_down = True
            raise
        with self._lock:
            self.usage += reply.usage
            self.is_down = False
        return reply

    def check(self) -> None:
        """Raises if an endpoint can't be used now. It costs a token only when it hasn't been seen to work."""
        if not isinstance(self._model, RemoteChatModel):
            return
        if self.usage.requests and not self.is_down:
            self._model.check()
            return
        # A refusal of so odd a request still shows that the model is there.
        with suppress(InvalidError):
            self.chat([{"role": "user", "content": "Say OK."}], max_tokens=1)

    def structured(self, messages: Messages, shape: type[Shape]) -> Shape:
        """The reply as a `shape`. The prompt must describe it too, because not every server enforces a schema."""
        reply = None
        if self._takes_schemas:
            schema = {"name": shape.__name__, "schema": shape.model_json_schema()}
            try:
                reply = self.chat(messages, response_format={"type": "json_schema", "json_schema": schema})
            except InvalidError:
                reply = self.chat(messages)
                self._takes_schemas = False
        return _read(reply or self.chat(messages), shape)


def _read(reply: ChatReply, shape: type[Shape]) -> Shape:
    """The first JSON object that fits, wherever it stands among a model's chatter."""
    text, decoder = reply.content.rpartition("</think>")[2], json.JSONDecoder()
    for brace in islice(re.finditer(r"\{", text), _OBJECTS_TRIED):
        try:
            return shape.model_validate(decoder.raw_decode(text, brace.start())[0])
        except (ValueError, RecursionError):
            continue
    cut = ", and was cut off at its token limit" if reply.finish_reason == "length" else ""
    raise InvalidError(f"the model's reply holds no JSON object with valid {' and '.join(shape.model_fields)}{cut}")
