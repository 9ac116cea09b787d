"""Memory for the OpenAI and Anthropic clients, sync or async.

Every way to call a model (`create`, `parse` and `stream`) goes through a client's `post`, so that alone is wrapped.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, closing
from functools import partial, wraps
from typing import Any, TypeVar

from erstwhile.errors import InvalidError
from erstwhile.integrations.adapter import Adapter, Step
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
            result = post(path, **options | {"body": api.with_brief(step.text if step else "")})
            if step and hasattr(result, "_iterator"):
                result._iterator = self._events(result._iterator, api, step)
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
            result = await post(path, **options | {"body": api.with_brief(step.text if step else "")})
            # Replacing the iterator keeps the stream's own class, which callers and the SDKs' helpers rely on.
            if step and hasattr(result, "_iterator"):
                result._iterator = self._async_events(result._iterator, api, step)
            else:
                await self._aafter(step, partial(api.reply, result))
            return result

        return with_memory

    def _events(self, events: Any, api: Api, step: Step) -> Iterator[Any]:
        """Stores the reply before passing on its last event, because a caller may stop reading there."""
        seen: list[Any] = []
        with closing(events):
            for event in events:
                seen.append(event)
                if api.is_last(event):
                    self._after(step, partial(api.streamed_reply, seen))
                yield event

    async def _async_events(self, events: Any, api: Api, step: Step) -> AsyncIterator[Any]:
        seen: list[Any] = []
        async with aclosing(events):
            async for event in events:
                seen.append(event)
                if api.is_last(event):
                    await self._aafter(step, partial(api.streamed_reply, seen))
                yield event


def _api(path: str, options: Mapping[str, Any]) -> Api | None:
    api, body = API_BY_PATH.get(path), options.get("body")
    return api(body) if api and isinstance(body, dict) else None
