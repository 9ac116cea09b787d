"""Server-sent events."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from anyio import to_thread
from starlette.requests import Request
from starlette.responses import StreamingResponse

from erstwhile import auth
from erstwhile.backends.followers import Follower
from erstwhile.errors import ErstwhileError, UnavailableError
from erstwhile.operations import maintenance
from erstwhile.server.service import RequestState, Service
from erstwhile.text.json_text import compact_json
from erstwhile.types.base import parse_arguments
from erstwhile.types.episodes import EventPage

_KEY_CHECK_INTERVAL = 1
_HEARTBEAT_INTERVAL = 15


async def stream_events(service: Service, request: Request) -> StreamingResponse:
    state, local = RequestState.of(request.scope), service.local
    key = service.authorize(state, maintenance.events)
    parameters: dict[str, Any] = dict(request.query_params)
    if len(tags := request.query_params.getlist("tags")) > 1:
        parameters["tags"] = tags
    query = parse_arguments(maintenance.events.input, parameters, local.config.limits).model_dump(
        by_alias=False, exclude_unset=True
    )
    if resume := request.headers.get("last-event-id"):
        # A browser reconnects to the same URL, whose lastCount would skip what it has missed.
        query |= {"cursor": resume, "last_count": None}

    def read(arguments: dict[str, Any]) -> EventPage:
        # The watcher also wakes a follower whose key was revoked.
        auth.authenticate(local.store, state.token)
        return service.run(state, maintenance.events, arguments)

    subscribe = partial(local.subscribe, key.workspace, scope=key.scope, key_id=key.id)
    follower = await to_thread.run_sync(Follower, read, query, None, subscribe)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_frames(service, state, follower), media_type="text/event-stream", headers=headers)


async def _frames(service: Service, state: RequestState, follower: Follower) -> AsyncIterator[str]:
    # An id without data sets where a client resumes, should the connection drop before the first event.
    yield f"retry: 1000\nid: {follower.cursor}\n\n" if follower.starts_now else "retry: 1000\n\n"
    checked_at = sent_at = time.monotonic()
    try:
        async with aclosing(follower.ticks()) as ticks:
            async for event in ticks:
                if service.closing.is_set():
                    return
                if not event:
                    checked_at = time.monotonic()
                elif time.monotonic() - checked_at >= _KEY_CHECK_INTERVAL:
                    # A slow client may still be reading a page. A store outage doesn't end its stream.
                    with suppress(UnavailableError):
                        await to_thread.run_sync(auth.authenticate, service.local.store, state.token)
                    checked_at = time.monotonic()
                if event or time.monotonic() - sent_at >= _HEARTBEAT_INTERVAL:
                    yield f"id: {event.cursor}\ndata: {_one_line(event.model_dump_json())}\n\n" if event else ":\n\n"
                    sent_at = time.monotonic()
    except ErstwhileError as error:
        yield f"event: error\ndata: {compact_json(error.reply())}\n\n"


def _one_line(text: str) -> str:
    """Escapes three characters that JSON allows in a string, but at which many clients split lines."""
    return text.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})
