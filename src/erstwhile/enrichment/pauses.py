"""Pauses in a job that runs Python code, so that it doesn't hold up the transactions of the other jobs.

A driver releases the GIL for each row, and then waits 5 ms to get it back from a busy thread. Loading and saving one
batch would then take seconds, during which the embedding model has nothing to do.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

# For a whole batch. A transaction that takes longer is waiting for a lock, not for the GIL.
_MAX_PAUSE_SECONDS = 0.2

_wait: ContextVar[Callable[[float], None] | None] = ContextVar("wait", default=None)


@contextmanager
def yielding_to(wait: Callable[[float], None]) -> Iterator[None]:
    """`wait` returns when the other jobs' transactions have ended, or after the given number of seconds."""
    token = _wait.set(wait)
    try:
        yield
    finally:
        _wait.reset(token)


def with_pauses(items: Iterable[Item]) -> Iterator[Item]:
    wait, remaining = _wait.get(), _MAX_PAUSE_SECONDS
    for item in items:
        if wait and remaining > 0:
            began = time.monotonic()
            wait(remaining)
            remaining -= time.monotonic() - began
        yield item
