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

Model = TypeVar("Model", bound=BaseModel)
Messages = Sequence[Mapping[str, Any]]

_MAX_JSON_CANDIDATES = 200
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
    """Wraps a chat model, and counts this process's usage."""

    def __init__(self, model: ChatModel) -> None:
        self._model = model
        self._lock = threading.Lock()
        self._supports_schemas = True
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
        """Raises if an endpoint can't be used now. This costs a token only on first use or after a failure."""
        if not isinstance(self._model, RemoteChatModel):
            return
        if self.usage.requests and not self.is_down:
            self._model.check()
            return
        # A model that rejects this unusual request is still available.
        with suppress(InvalidError):
            self.chat([{"role": "user", "content": "Say OK."}], max_tokens=1)

    def structured(self, messages: Messages, model_class: type[Model]) -> Model:
        """Parses the reply as `model_class`. The prompt must describe the schema too: not every server enforces it."""
        reply = None
        if self._supports_schemas:
            schema = {"name": model_class.__name__, "schema": model_class.model_json_schema()}
            try:
                reply = self.chat(messages, response_format={"type": "json_schema", "json_schema": schema})
            except InvalidError:
                reply = self.chat(messages)
                self._supports_schemas = False
        return _parse_reply(reply or self.chat(messages), model_class)


def _parse_reply(reply: ChatReply, model_class: type[Model]) -> Model:
    """Returns the first valid JSON object in the reply, ignoring any text around it."""
    text, decoder = reply.content.rpartition("</think>")[2], json.JSONDecoder()
    for brace in islice(re.finditer(r"\{", text), _MAX_JSON_CANDIDATES):
        try:
            return model_class.model_validate(decoder.raw_decode(text, brace.start())[0])
        except (ValueError, RecursionError):
            continue
    truncation = ", and was cut off at its token limit" if reply.finish_reason == "length" else ""
    raise InvalidError(
        f"the model's reply holds no JSON object with valid {' and '.join(model_class.model_fields)}{truncation}"
    )
