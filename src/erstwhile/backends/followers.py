"""Following a stream: an endless iterator over its new events."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any, Self

from erstwhile.errors import RateLimitedError, UnavailableError
from erstwhile.types.episodes import Event, EventPage

logger = logging.getLogger("erstwhile")


class Follower:
    """Yields each event once, in order. `cursor` is where to resume after the last event that was returned."""

    def __init__(
        self,
        read: Callable[[dict[str, Any]], EventPage],
        query: Mapping[str, Any],
        idle_timeout: float | None,
        poll_seconds: float,
    ) -> None:
        self._read = read
        self._query = {name: value for name, value in query.items() if value is not None}
        self._idle_timeout = math.inf if idle_timeout is None else idle_timeout
        self._closed = threading.Event()
        self._buffer: deque[Event] = deque()
        self._in_outage = False
        self._poll_seconds = poll_seconds
        self.starts_now = not self._query.keys() & {"cursor", "last_count", "last_minutes", "since"}
        # The starting point is fixed here and not on the first `next`, so nothing written in between is missed.
        if self.starts_now:
            page = read(self._query | {"last_count": 1})
            self.cursor = page.resume_cursor
        else:
            self.cursor = str(self._query.pop("cursor", "0"))
            page = read(self._query | {"cursor": self.cursor})
            self._buffer.extend(page.events)
        self._fetch_cursor = page.resume_cursor
        # These filters only set the start. A moving window would skip events that a slow reader hasn't read yet.
        for name in ("last_count", "last_minutes"):
            self._query.pop(name, None)
        self._reset_idle_timer()

    def close(self) -> None:
        """Ends the iteration. Any thread may call this."""
        self._closed.set()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        self._reset_idle_timer()
        while not self._is_finished:
            if event := self._poll():
                return event
            if not self._is_finished:
                self._closed.wait(self._poll_seconds)
        raise StopIteration

    async def ticks(self) -> AsyncGenerator[Event | None, None]:
        """The same iteration for async code, which also yields None after each empty poll."""
        import anyio

        self._reset_idle_timer()
        while not self._is_finished:
            event = await anyio.to_thread.run_sync(self._poll)
            yield event
            if event:
                self._reset_idle_timer()
            elif not self._is_finished:
                await anyio.sleep(self._poll_seconds)

    def _reset_idle_timer(self) -> None:
        self._deadline = time.monotonic() + self._idle_timeout
        self._timed_out = False

    @property
    def _is_finished(self) -> bool:
        return self._timed_out or self._closed.is_set()

    def _poll(self) -> Event | None:
        if not self._buffer:
            self._fetch()
        if not self._buffer:
            self._timed_out = time.monotonic() >= self._deadline
            return None
        self.cursor = self._buffer[0].cursor
        return self._buffer.popleft()

    def _fetch(self) -> None:
        try:
            page = self._read(self._query | {"cursor": self._fetch_cursor})
        except (UnavailableError, RateLimitedError) as error:
            # Polling continues through an outage, but a timeout then raises: the stream may not be idle.
            if not self._closed.is_set():
                if time.monotonic() >= self._deadline:
                    raise
                if not self._in_outage:
                    logger.warning("Following is on hold: %s", error)
                self._in_outage = True
            return
        self._buffer.extend(page.events)
        self._fetch_cursor, self._in_outage = page.resume_cursor, False
