"""The language model as the rest of Erstwhile calls it: chat, streaming and structured output from any provider.

The official clients are imported on first use, because each takes longer to import than all of this package.
"""

import inspect
import json
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from erstwhile.config import LlmConfig
from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.fork_safety import ForkGuard
from erstwhile.providers.chat_api import ChatStream, Messages, StreamingChatModel
from erstwhile.providers.http import Endpoint, InputTooLongError, reporting_transport_errors
from erstwhile.providers.structured import Model, parse_reply
from erstwhile.providers.timeouts import CircuitBreaker
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import ChatDelta, ChatModel, ChatReply, Usage

if TYPE_CHECKING:
    from erstwhile.providers.anthropic_api import AnthropicChat
    from erstwhile.providers.openai_api import OpenAIChat

# Applies when the settings have no timeout and no endpoint. It is long because a model in this process may be slow.
DEFAULT_CHAT_TIMEOUT = 600.0


def chat_model(client: Any, model: str) -> ChatModel:
    """Adapts a client of the `openai` or `anthropic` package for `Memory(llm=...)`.

    Args:
        client: A synchronous client, such as `openai.AzureOpenAI()`. It keeps its own credentials and retries.
        model: The model's name, or the deployment's on Azure.
    """
    if not (isinstance(model, str) and model.strip()):
        raise InvalidError("model must be a model's name")
    package = _client_package(client)
    if package is None or inspect.iscoroutinefunction(client.post):
        raise InvalidError(
            "client must be a synchronous client, such as openai.OpenAI() or anthropic.Anthropic(), also for "
            f"AsyncMemory; got {type(client).__name__}"
        )
    return _adapter(package)(client, model)


def _client_package(client: object) -> str | None:
    modules = {base.__module__ for base in type(client).__mro__}
    return next((package for package in ("openai", "anthropic") if f"{package}._base_client" in modules), None)


def _adapter(provider: str) -> "type[OpenAIChat | AnthropicChat]":
    # A child process that is forked during an import can never import that module.
    with ForkGuard():
        if provider == "openai":
            from erstwhile.providers.openai_api import OpenAIChat

            return OpenAIChat
        try:
            from erstwhile.providers.anthropic_api import AnthropicChat
        except ImportError:
            raise UnavailableError(
                'llm.provider "anthropic" needs the anthropic extra; in a clone, run pip install ".[anthropic]"'
            ) from None
        return AnthropicChat


class RemoteChatModel(StreamingChatModel):
    """The configured endpoint."""

    def __init__(self, config: LlmConfig) -> None:
        if not (config.base_url and config.model):
            raise InvalidError("llm needs both base_url and model for an endpoint")
        self.name, self.provider = config.model, config.provider
        self._endpoint = Endpoint(config.base_url, config.api_key, config.timeout)
        self._lock = threading.Lock()
        self._api: StreamingChatModel | None = None

    def _connect(self) -> StreamingChatModel:
        with ForkGuard(), self._lock, reporting_transport_errors(self._endpoint.base_url):
            if self._api is None:
                self._api = _adapter(self.provider).at(self._endpoint, self.name)
            return self._api

    def check(self) -> None:
        self._endpoint.ping("models")

    def chat(self, messages: Messages, /, **options: Any) -> ChatReply:
        return self._connect().chat(messages, **options)

    def stream(self, messages: Messages, /, **options: Any) -> ChatStream:
        return self._connect().stream(messages, **options)


class BoundedChatModel(StreamingChatModel):
    """A caller's chat model, with a timeout."""

    def __init__(self, model: ChatModel, timeout: float | None) -> None:
        if _client_package(model):
            raise InvalidError(
                f"llm is an API client ({type(model).__name__}), which names no model; pass "
                'llm=erstwhile.chat_model(client, "MODEL") with a synchronous client'
            )
        chat = getattr(model, "chat", None)
        if not callable(chat) or inspect.iscoroutinefunction(chat):
            raise InvalidError(
                f"llm must have a synchronous chat(messages, **options), and {type(model).__name__} has none; for an "
                'endpoint, pass config={"llm": {"base_url": "URL", "model": "MODEL"}}'
            )
        self._model = model
        names = (getattr(model, attribute, None) for attribute in ("model", "model_name", "name"))
        self.name = next((name for name in names if name and isinstance(name, str)), type(model).__name__)
        self.provider = model.provider if isinstance(model, StreamingChatModel) else "custom"
        self._breaker = CircuitBreaker("the language model", timeout or DEFAULT_CHAT_TIMEOUT, "llm.timeout")

    def chat(self, messages: Messages, /, **options: Any) -> ChatReply:
        return self._breaker.call(lambda: self._model.chat(messages, **options))

    def stream(self, messages: Messages, /, **options: Any) -> ChatStream:
        """The timeout applies to each delta. A model that can't stream gives its text in one."""
        if not isinstance(self._model, StreamingChatModel):
            reply = self.chat(messages, **options)
            if reply.content or reply.reasoning:
                yield ChatDelta(content=reply.content, reasoning=reply.reasoning)
            yield reply
            return
        events = self._model.stream(messages, **options)
        try:
            while event := self._breaker.call(lambda: next(events, None)):
                yield event
        finally:
            # After a timeout, the generator is still running in its thread.
            with suppress(ValueError):
                events.close()


class Llm:
    """Wraps a chat model, and counts this process's usage. It is safe to share between threads.

    Messages and options, including `tools`, are those of OpenAI's chat completions, whatever the provider. A call
    raises InvalidError if this request is rejected, and UnavailableError if the model can't be used now.
    """

    def __init__(self, model: StreamingChatModel) -> None:
        self._model = model
        self._lock = threading.Lock()
        self.name, self.provider = model.name, model.provider
        self._rejected_schemas: set[str] = set()
        self.usage = Usage()
        self.is_down = False

    def chat(self, messages: Messages, /, *, schema: JsonObject | None = None, **options: Any) -> ChatReply:
        """`schema` is the JSON Schema of the answer. A server that rejects it gets it in the prompt instead.

        Some servers ignore it, so the prompt should describe the answer too, and `parse_reply` validate it.
        """
        if options.pop("stream", None):
            raise InvalidError("chat returns a whole reply, so it takes no stream option")
        if schema is None:
            with self._tracking_outage():
                return self._count(self._model.chat(messages, **options))
        if not isinstance(schema, dict):
            raise InvalidError("schema must be a JSON Schema object, such as Model.model_json_schema() gives")
        key = json.dumps([options.get("model"), schema])
        if key not in self._rejected_schemas:
            try:
                return self.chat(messages, **options | {"response_format": _response_format(schema)})
            except InputTooLongError:
                raise
            except InvalidError:
                pass
        reply = self.chat(_with_schema(messages, schema), **options)
        self._rejected_schemas.add(key)
        return reply

    def stream(self, messages: Messages, /, **options: Any) -> ChatStream:
        """Yields deltas, and then the whole reply with its tool calls and usage."""
        options.pop("stream", None)
        with self._tracking_outage(), closing(self._model.stream(messages, **options)) as events:
            for event in events:
                yield self._count(event) if isinstance(event, ChatReply) else event

    def structured(self, messages: Messages, model_class: type[Model], **options: Any) -> Model:
        """Raises RefusalError, TruncatedReplyError, or InvalidError with the field that is invalid."""
        return parse_reply(self.chat(messages, schema=model_class.model_json_schema(), **options), model_class)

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

    @contextmanager
    def _tracking_outage(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError:
            self.is_down = True
            raise

    def _count(self, reply: ChatReply) -> ChatReply:
        with self._lock:
            self.usage += reply.usage
            self.is_down = False
        return reply


def _response_format(schema: JsonObject) -> JsonObject:
    # OpenAI allows only these characters, and the title of a generic model has brackets.
    name = re.sub(r"[^A-Za-z0-9_-]", "_", schema.get("title") or "answer")[:64]
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}


def _with_schema(messages: Messages, schema: JsonObject) -> Messages:
    """Adds to the first system message, because many chat templates allow only one."""
    instruction = f"Answer with one JSON object that follows this JSON Schema: {json.dumps(schema, ensure_ascii=False)}"
    if messages and messages[0].get("role") == "system" and isinstance(messages[0].get("content"), str):
        return [{**messages[0], "content": f"{messages[0]['content']}\n\n{instruction}"}, *messages[1:]]
    return [{"role": "system", "content": instruction}, *messages]
