"""Memory for the OpenAI and Anthropic clients, sync or async.

Every way to call a model (`create`, `parse` and `stream`) goes through a client's `post`, so that alone is wrapped. A
stream is read through a subclass of the SDK's own, because callers and the SDK's helpers rely on its class.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from typing import Any, TypeVar

from erstwhile.errors import InvalidError
from erstwhile.integrations.adapter import Adapter, Messages
from erstwhile.integrations.model_apis import API_BY_PATH, Api
from erstwhile.types.base import JsonObject

__all__ = ["ClientWrapper"]

Client = TypeVar("Client")


class ClientWrapper(Adapter[JsonObject]):
    """Gives clients memory. A function for `scope` or `conversation` takes the request's arguments as a dict."""

    def wrap(self, client: Client) -> Client:
        """Returns a copy of an OpenAI or Anthropic client, with memory. The original is unchanged."""
        original: Any = client
        if not all(hasattr(original, name) for name in ("post", "copy", "with_options")):
            raise InvalidError(f"wrap takes an OpenAI or Anthropic client, not {type(client).__name__}")
        wrapped: Client = self._copy(original)
        return wrapped

    def _copy(self, original: Any, /, **options: Any) -> Any:
        # The class's method, so that wrapping a wrapped client replaces its user instead of adding a second.
        client = type(original).copy(original, **options)
        client.post = (self._async_post if inspect.iscoroutinefunction(client.post) else self._post)(client.post)
        client.copy = client.with_options = partial(self._copy, client)
        return client

    def _post(self, post: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(post)
        def with_memory(path: str, **options: Any) -> Any:
            if (api := _api(path, options)) is None:
                return post(path, **options)
            step = self._before(api.body, api.history, api.conversation)
            result = post(path, **_changed(options, api, step.text if step else "", _watched))
            if hasattr(result, "erstwhile_reader"):
                result.erstwhile_reader = _Reader(api, partial(self._after, step))
            else:
                self._after(step, partial(api.reply, result))
            return result

        return with_memory

    def _async_post(self, post: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(post)
        async def with_memory(path: str, **options: Any) -> Any:
            if (api := _api(path, options)) is None:
                return await post(path, **options)
            step = await self._abefore(api.body, api.history, api.conversation)
            result = await post(path, **_changed(options, api, step.text if step else "", _async_watched))
            if hasattr(result, "erstwhile_reader"):
                result.erstwhile_reader = _Reader(api, partial(self._aafter, step))
            else:
                await self._aafter(step, partial(api.reply, result))
            return result

        return with_memory


@dataclass
class _Reader:
    """Stores a stream's reply before its last event is passed on, because a caller may stop reading there."""

    api: Api
    store: Callable[[Messages], Any]
    seen: list[Any] = field(default_factory=list)

    def read(self, event: Any) -> Any:
        """Returns what `store` does, which for an async client is awaited."""
        self.seen.append(event)
        return self.store(partial(self.api.streamed_reply, self.seen)) if self.api.is_last(event) else None


@cache
def _watched(base: Any) -> type:
    class Stream(base):  # type: ignore[misc]
        # None if the caller parses the stream from a raw response.
        erstwhile_reader: _Reader | None = None

        def _passed(self, event: Any) -> Any:
            if self.erstwhile_reader:
                self.erstwhile_reader.read(event)
            return event

        def __next__(self) -> Any:
            return self._passed(super().__next__())

        def __iter__(self) -> Iterator[Any]:
            for event in super().__iter__():
                yield self._passed(event)

    return Stream


@cache
def _async_watched(base: Any) -> type:
    class AsyncStream(base):  # type: ignore[misc]
        erstwhile_reader: _Reader | None = None

        async def _passed(self, event: Any) -> Any:
            if self.erstwhile_reader and (storing := self.erstwhile_reader.read(event)):
                await storing
            return event

        async def __anext__(self) -> Any:
            return await self._passed(await super().__anext__())

        async def __aiter__(self) -> AsyncIterator[Any]:
            async for event in super().__aiter__():
                yield await self._passed(event)

    return AsyncStream


def _changed(options: JsonObject, api: Api, brief: str, subclass: Callable[[Any], type]) -> JsonObject:
    streaming = {"stream_cls": subclass(options["stream_cls"])} if options.get("stream_cls") else {}
    return options | streaming | {"body": api.with_brief(brief)}


def _api(path: str, options: Mapping[str, Any]) -> Api | None:
    api, body = API_BY_PATH.get(path), options.get("body")
    return api(body) if api and isinstance(body, dict) else None
