"""Events as they are written, as server-sent events."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

from anyio import to_thread
from starlette.requests import Request
from starlette.responses import StreamingResponse

from erstwhile import access
from erstwhile.errors import ErstwhileError, UnavailableError
from erstwhile.following import Follower
from erstwhile.model.validation import parse_arguments
from erstwhile.server.service import Service, Visit
from erstwhile.text.flatten import compact_json
from erstwhile.tools import maintenance

_KEY_CHECK_SECONDS = 1
_HEARTBEAT_SECONDS = 15


async def stream_events(service: Service, request: Request) -> StreamingResponse:
    visit = Visit.of(request.scope)
    given: dict[str, Any] = dict(request.query_params)
    if len(tags := request.query_params.getlist("tags")) > 1:
        given["tags"] = tags
    query = parse_arguments(maintenance.events.input, given, service.local.config.limits).model_dump(
        by_alias=False, exclude_unset=True
    )
    if resume := request.headers.get("last-event-id"):
        # A browser reconnects to the same URL, whose lastCount would skip what it has missed.
        query |= {"cursor": resume, "last_count": None}
    read = partial(service.run, visit, maintenance.events)
    follower = await to_thread.run_sync(Follower, read, query, None, service.local.poll_seconds)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_frames(service, visit, follower), media_type="text/event-stream", headers=headers)


async def _frames(service: Service, visit: Visit, follower: Follower) -> AsyncIterator[str]:
    # An id without data sets where a client resumes, should the connection drop before the first event.
    yield f"retry: 1000\nid: {follower.cursor}\n\n" if follower.starts_now else "retry: 1000\n\n"
    checked = sent = time.monotonic()
    try:
        async for event in follower.ticks():
            if service.closing.is_set():
                return
            if time.monotonic() - checked >= _KEY_CHECK_SECONDS:
                # An outage is waited out: while it lasts, there are no events to withhold either.
                with suppress(UnavailableError):
                    await to_thread.run_sync(access.authenticate, service.local.store, visit.token)
                checked = time.monotonic()
            if event or time.monotonic() - sent >= _HEARTBEAT_SECONDS:
                yield f"id: {event.cursor}\ndata: {_one_line(event.model_dump_json())}\n\n" if event else ":\n\n"
                sent = time.monotonic()
    except ErstwhileError as error:
        yield f"event: error\ndata: {compact_json(error.reply())}\n\n"


def _one_line(text: str) -> str:
    """JSON allows these three in a string, but many clients split lines at them."""
    return text.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})
