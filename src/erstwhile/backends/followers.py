"""Following a stream: an endless iterator over its new events."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, Self

from erstwhile.errors import RateLimitedError, UnavailableError
from erstwhile.types.episodes import Event, EventPage

logger = logging.getLogger("erstwhile")

# While its subscription is not connected, or during an outage, a follower reads this often.
POLL_SECONDS = 0.25
_TICK_SECONDS = 1.0
_PAGE_SIZE = 100


class Watch(Protocol):
    """A subscription to the changes that concern one follower."""

    @property
    def is_active(self) -> bool:
        """False if it has to be made again."""

    @property
    def is_connected(self) -> bool:
        """False while it may miss changes."""

    def cancel(self) -> None: ...


# Takes a query and the function to call when it may have new results.
Subscribe = Callable[[Mapping[str, Any], Callable[[], None]], Watch]


class _Signal:
    """A flag that another thread sets, and that a thread or a task waits for."""

    def __init__(self) -> None:
        self.event = threading.Event()
        self._wake_task: Callable[[], object] | None = None

    def set(self) -> None:
        self.event.set()
        if wake := self._wake_task:
            # The task's loop may have been closed.
            with suppress(RuntimeError):
                wake()

    async def wait(self, seconds: float) -> None:
        import asyncio

        import anyio

        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            # Another async library, which can't be woken from a thread in the same way.
            await anyio.sleep(min(seconds, POLL_SECONDS))
            return
        woken = asyncio.Event()
        self._wake_task, timer = partial(loop.call_soon_threadsafe, woken.set), loop.call_later(seconds, woken.set)
        try:
            if not self.event.is_set():
                await woken.wait()
        finally:
            self._wake_task = None
            timer.cancel()


class Follower:
    """Yields each event once, in order. `cursor` is where to resume after the last event that was returned."""

    def __init__(
        self,
        read: Callable[[dict[str, Any]], EventPage],
        query: Mapping[str, Any],
        idle_timeout: float | None,
        subscribe: Subscribe,
    ) -> None:
        self._read = read
        self._query = {name: value for name, value in query.items() if value is not None}
        self._idle_timeout = math.inf if idle_timeout is None else idle_timeout
        self._is_closed = self._in_outage = False
        self._buffer: deque[Event] = deque()
        self._subscribe = subscribe
        self._watch: Watch | None = None
        self._changed = _Signal()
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
        self._limit = self._max_limit = int(self._query.get("limit", _PAGE_SIZE))
        self._reset_idle_timer()

    def close(self) -> None:
        """Ends the iteration. Any thread may call this."""
        self._is_closed = True
        self._changed.set()
        self._unsubscribe()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        self._reset_idle_timer()
        while not self._is_finished:
            if not self._buffer and self._should_fetch:
                self._fetch()
            if self._buffer:
                return self._take()
            if not self._is_finished:
                self._changed.event.wait(self._patience)
        self._unsubscribe()
        raise StopIteration

    async def ticks(self) -> AsyncGenerator[Event | None, None]:
        """The same iteration for async code, which also yields None about once a second while it waits."""
        import anyio

        self._reset_idle_timer()
        try:
            while not self._is_finished:
                if not self._buffer and self._should_fetch:
                    await anyio.to_thread.run_sync(self._fetch)
                if self._buffer:
                    yield self._take()
                    self._reset_idle_timer()
                    await anyio.lowlevel.checkpoint()
                else:
                    yield None
                    if not self._is_finished:
                        await self._changed.wait(self._patience)
        finally:
            self._unsubscribe()

    def _reset_idle_timer(self) -> None:
        self._deadline = time.monotonic() + self._idle_timeout
        self._timed_out = False

    @property
    def _is_finished(self) -> bool:
        return self._timed_out or self._is_closed

    @property
    def _is_watched(self) -> bool:
        return self._watch is not None and self._watch.is_active and self._watch.is_connected and not self._in_outage

    @property
    def _should_fetch(self) -> bool:
        # A timeout ends with a read, because the watcher may not have seen the latest writes yet.
        return self._changed.event.is_set() or not self._is_watched or time.monotonic() >= self._deadline

    @property
    def _patience(self) -> float:
        return max(min(_TICK_SECONDS if self._is_watched else POLL_SECONDS, self._deadline - time.monotonic()), 0)

    def _take(self) -> Event:
        self.cursor = self._buffer[0].cursor
        return self._buffer.popleft()

    def _unsubscribe(self) -> None:
        watch, self._watch = self._watch, None
        if watch:
            watch.cancel()

    def _fetch(self) -> None:
        self._changed.event.clear()
        is_last_try = time.monotonic() >= self._deadline
        try:
            if not (self._watch and self._watch.is_active):
                self._watch = self._subscribe(self._query, self._changed.set)
            page = self._read(self._query | {"cursor": self._fetch_cursor, "limit": self._limit})
        except (UnavailableError, RateLimitedError) as error:
            # Polling continues through an outage, but a timeout then raises: the stream may not be idle.
            if not self._is_closed:
                if time.monotonic() >= self._deadline:
                    raise
                if not self._in_outage:
                    logger.warning("Following is on hold: %s", error)
                self._in_outage = True
            return
        except BaseException:
            self._unsubscribe()
            raise
        self._buffer.extend(page.events)
        self._fetch_cursor, self._in_outage = page.resume_cursor, False
        self._timed_out = is_last_try and not page.events
        if page.next_cursor:
            # A page is bounded in bytes, and the store would measure many large events to return a few.
            self._limit = min(2 * len(page.events), self._max_limit)
            self._changed.event.set()
