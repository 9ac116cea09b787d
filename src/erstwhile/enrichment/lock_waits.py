"""Noticing that another writer keeps a worker from a workspace's lock, so that a reader stops waiting for its jobs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from erstwhile.providers.timeouts import BackgroundCall
from erstwhile.store import Transaction

# Ordinary writes give up the lock well within these. Ticks are counted, not seconds, because loading a model can stop
# every thread for longer.
_TICK_SECONDS = 0.05
_MAX_TICKS = 5


@dataclass
class _Waits:
    threads: set[int] = field(default_factory=set)
    grants: int = 0
    is_held: bool = False
    # Set from when a reader gives up until the worker next gets the lock.
    is_stalled: bool = False


class LockWaits:
    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._by_workspace: WeakValueDictionary[str, _Waits] = WeakValueDictionary()

    def _of(self, workspace: str) -> _Waits:
        with self._guard:
            return self._by_workspace.setdefault(workspace, _Waits())

    @contextmanager
    def watched(self, workspace: str, write: AbstractContextManager[Transaction]) -> Iterator[Transaction]:
        """Enters one of the worker's write transactions."""
        waits, thread = self._of(workspace), threading.get_ident()
        waits.threads.add(thread)
        try:
            with write as tx:
                waits.grants, waits.is_held, waits.is_stalled = waits.grants + 1, True, False
                try:
                    yield tx
                finally:
                    waits.is_held = False
        finally:
            waits.threads.discard(thread)

    def unless_stalled(self, workspace: str, work: Callable[[], bool]) -> bool:
        """Waits for work that runs jobs, and returns its result. Returns False if a writer keeps them from the lock.

        The work then goes on in its thread, and later readers start none until the lock is free.
        """
        waits = self._of(workspace)
        if waits.is_stalled and waits.threads:
            return False
        call, grants, ticks = BackgroundCall(work, join_at_exit=True), waits.grants, 0
        while not call.wait(time.monotonic() + _TICK_SECONDS):
            is_kept_out = waits.threads and not waits.is_held and waits.grants == grants
            grants, ticks = waits.grants, ticks + 1 if is_kept_out else 0
            if ticks == _MAX_TICKS:
                waits.is_stalled = True
                return False
        return call.result()
