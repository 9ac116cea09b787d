"""Waiting for a connection or a workspace in order of arrival.

A plain lock or pool lets a newcomer take what was just freed, so under load some threads wait many times their share.
"""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sqlalchemy.exc import TimeoutError as PoolTimeoutError

_goes_first = ContextVar("goes_first", default=False)


@contextmanager
def going_first() -> Iterator[None]:
    """For one thread that works on behalf of many, and would fall behind them if it queued as one of them."""
    token = _goes_first.set(True)
    try:
        yield
    finally:
        _goes_first.reset(token)


class Turns:
    """Lets so many threads into a block at once."""

    def __init__(self, places: int = 1, seconds: float | None = None) -> None:
        self._free = places
        self._seconds = -1 if seconds is None else seconds
        self._lock = threading.Lock()
        self._first: deque[threading.Lock] = deque()
        self._others: deque[threading.Lock] = deque()

    @property
    def waiting(self) -> int:
        return len(self._first) + len(self._others)

    def __enter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            line, ticket = self._first if _goes_first.get() else self._others, threading.Lock()
            ticket.acquire()
            line.append(ticket)
        try:
            if not ticket.acquire(timeout=self._seconds):
                raise PoolTimeoutError
        except BaseException:
            with self._lock:
                if ticket in line:
                    line.remove(ticket)
                else:
                    self._pass_on()
            raise

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._pass_on()

    def _pass_on(self) -> None:
        if self.waiting:
            (self._first or self._others).popleft().release()
        else:
            self._free += 1
