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
    """Each event once, in order. `cursor` is where to resume after the last one that was handed out."""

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
        self._waiting: deque[Event] = deque()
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
            self._waiting.extend(page.events)
        self._read_to = page.resume_cursor
        # These only say where to start. A window that moved on would pass over what a slow reader has yet to read.
        for name in ("last_count", "last_minutes"):
            self._query.pop(name, None)
        self._start_waiting()

    def close(self) -> None:
        """Ends the iteration. Any thread may call this."""
        self._closed.set()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        self._start_waiting()
        while not self._is_over:
            if event := self._poll():
                return event
            if not self._is_over:
                self._closed.wait(self._poll_seconds)
        raise StopIteration

    async def ticks(self) -> AsyncGenerator[Event | None, None]:
        """The same iteration for async code, with a None for each look that found nothing."""
        import anyio

        self._start_waiting()
        while not self._is_over:
            event = await anyio.to_thread.run_sync(self._poll)
            yield event
            if event:
                self._start_waiting()
            elif not self._is_over:
                await anyio.sleep(self._poll_seconds)

    def _start_waiting(self) -> None:
        self._deadline = time.monotonic() + self._idle_timeout
        self._has_idled = False

    @property
    def _is_over(self) -> bool:
        return self._has_idled or self._closed.is_set()

    def _poll(self) -> Event | None:
        if not self._waiting:
            self._fetch()
        if not self._waiting:
            self._has_idled = time.monotonic() >= self._deadline
            return None
        self.cursor = self._waiting[0].cursor
        return self._waiting.popleft()

    def _fetch(self) -> None:
        try:
            page = self._read(self._query | {"cursor": self._read_to})
        except (UnavailableError, RateLimitedError) as error:
            # An outage is waited out, but must not pass for a quiet stream when the time is up.
            if not self._closed.is_set():
                if time.monotonic() >= self._deadline:
                    raise
                if not self._in_outage:
                    logger.warning("Following is on hold: %s", error)
                self._in_outage = True
            return
        self._waiting.extend(page.events)
        self._read_to, self._in_outage = page.resume_cursor, False
