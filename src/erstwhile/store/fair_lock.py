"""Waiting for a connection or a workspace in order of arrival.

A plain lock or pool lets a newcomer take what was just freed, so under load some threads wait many times their share.
"""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sqlalchemy.exc import TimeoutError as PoolTimeoutError

_goes_ahead = ContextVar("goes_ahead", default=False)


@contextmanager
def lock_priority() -> Iterator[None]:
    """For one thread that works on behalf of many, and would fall behind them if it queued as one of them."""
    token = _goes_ahead.set(True)
    try:
        yield
    finally:
        _goes_ahead.reset(token)


class FairLock:
    """Lets so many threads into a block at once. One that goes ahead joins the line behind at most `lead` others."""

    def __init__(self, places: int = 1, seconds: float | None = None, lead: int = 1) -> None:
        self._lead = lead
        self._free = places
        self._seconds = -1 if seconds is None else seconds
        self._lock = threading.Lock()
        self._line: deque[threading.Lock] = deque()

    @property
    def waiting(self) -> int:
        return len(self._line)

    def __enter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            ticket = threading.Lock()
            ticket.acquire()
            self._line.insert(self._lead if _goes_ahead.get() else len(self._line), ticket)
        try:
            if not ticket.acquire(timeout=self._seconds):
                raise PoolTimeoutError
        except BaseException:
            with self._lock:
                if ticket in self._line:
                    self._line.remove(ticket)
                else:
                    self._pass_on()
            raise

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._pass_on()

    def _pass_on(self) -> None:
        if self._line:
            self._line.popleft().release()
        else:
            self._free += 1
