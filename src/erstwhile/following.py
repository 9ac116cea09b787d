"""Following a stream: an endless iterator over its new events."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Self

from erstwhile.errors import UnavailableError
from erstwhile.model.streams import Event, EventPage

POLL_SECONDS = 0.1


class Follower:
    """Each event once, in order. `cursor` is where to resume after the last one that was handed out."""

    def __init__(
        self, read: Callable[[dict[str, Any]], EventPage], query: Mapping[str, Any], idle_timeout: float | None
    ) -> None:
        self._read = read
        self._query = {name: value for name, value in query.items() if value is not None}
        self._idle_timeout = idle_timeout
        self._closed = threading.Event()
        self._waiting: deque[Event] = deque()
        # The starting point is fixed here and not on the first `next`, so nothing written in between is missed.
        if self._query.keys() & {"cursor", "last_count", "last_minutes", "since"}:
            self.cursor = str(self._query.pop("cursor", "0"))
            page = read(self._query | {"cursor": self.cursor})
            self._waiting.extend(page.events)
        else:
            page = read(self._query | {"last_count": 1})
            self.cursor = page.resume_cursor
        self._read_to = page.resume_cursor
        self._query.pop("last_count", None)

    def poll(self) -> Event | None:
        """The next event if there is one already."""
        if not self._waiting:
            try:
                page = self._read(self._query | {"cursor": self._read_to})
            except UnavailableError:
                if self.closed:
                    return None
                raise
            self._waiting.extend(page.events)
            self._read_to = page.resume_cursor
        if not self._waiting:
            return None
        self.cursor = self._waiting[0].cursor
        return self._waiting.popleft()

    def has_idled(self, since: float) -> bool:
        return self._idle_timeout is not None and time.monotonic() - since >= self._idle_timeout

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def close(self) -> None:
        """Ends the iteration. Any thread may call this."""
        self._closed.set()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        started = time.monotonic()
        while not self.closed:
            if event := self.poll():
                return event
            if self.has_idled(started):
                break
            self._closed.wait(POLL_SECONDS)
        raise StopIteration
