"""Pauses in long-running Python code, so that it doesn't hold up threads that are using the store.

A driver releases the GIL for each statement or row, and has to wait to get it back from a busy thread. Beside one, a
recall or the saving of a batch takes many times as long.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

# A thread that takes longer than this is waiting for something other than the GIL.
MAX_PAUSE_SECONDS = 0.2


class Activity:
    """Counts the threads that are doing some kind of work."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._count = 0

    def __enter__(self) -> None:
        with self._changed:
            self._count += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._count -= 1
            if not self._count:
                self._changed.notify_all()

    def wait_until_idle(self, seconds: float | None = None) -> None:
        if self._count:
            with self._changed:
                self._changed.wait_for(lambda: not self._count, seconds)


@dataclass
class _Allowance:
    activity: Activity
    seconds: float
    per_second: float
    resumed_at: float


_allowance: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


@contextmanager
def yielding_to(activity: Activity, *, seconds: float = 0, per_second: float = 0) -> Iterator[None]:
    """Lets `pause` wait for the activity: for `seconds` in all, and `per_second` more for each second of work."""
    token = _allowance.set(_Allowance(activity, seconds, per_second, time.monotonic()))
    try:
        yield
    finally:
        _allowance.reset(token)


def pause() -> None:
    """Call this between steps, and never while holding a lock."""
    if allowance := _allowance.get():
        began = time.monotonic()
        seconds = min(allowance.seconds + allowance.per_second * (began - allowance.resumed_at), MAX_PAUSE_SECONDS)
        if seconds > 0:
            allowance.activity.wait_until_idle(seconds)
        allowance.resumed_at = time.monotonic()
        allowance.seconds = seconds - (allowance.resumed_at - began)
