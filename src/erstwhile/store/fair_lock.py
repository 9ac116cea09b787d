"""A first-in, first-out semaphore for connections and workspaces.

A plain lock or pool lets a newcomer take what was just released, so under load some threads starve.
"""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sqlalchemy.exc import TimeoutError as PoolTimeoutError

_has_priority = ContextVar("has_priority", default=False)


@contextmanager
def lock_priority() -> Iterator[None]:
    """Lets this thread skip most of the queue. A worker that serves many writers would otherwise fall behind."""
    token = _has_priority.set(True)
    try:
        yield
    finally:
        _has_priority.reset(token)


class FairLock:
    """Admits `slots` threads at once. A thread with priority queues behind at most `priority_index` others."""

    def __init__(self, slots: int = 1, timeout: float | None = None, priority_index: int = 1) -> None:
        self._priority_index = priority_index
        self._free = slots
        self._timeout = -1 if timeout is None else timeout
        self._lock = threading.Lock()
        self._queue: deque[threading.Lock] = deque()

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def __enter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            ticket = threading.Lock()
            ticket.acquire()
            self._queue.insert(self._priority_index if _has_priority.get() else len(self._queue), ticket)
        try:
            if not ticket.acquire(timeout=self._timeout):
                raise PoolTimeoutError
        except BaseException:
            with self._lock:
                if ticket in self._queue:
                    self._queue.remove(ticket)
                else:
                    self._release()
            raise

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._release()

    def _release(self) -> None:
        if self._queue:
            self._queue.popleft().release()
        else:
            self._free += 1
