"""Fork safety for connections, locks and imports.

A child process has none of its parent's threads, and must not use or close the parent's connections. With SQLite even
a new connection is unsafe while an inherited one is open, because it relies on file locks that only the parent holds.
So a fork waits for active transactions and then closes every connection. Both processes reconnect on demand.
"""

import os
import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar
from weakref import WeakSet

FORK_TIMEOUT = 30.0


class Closable(Protocol):
    def close(self) -> None: ...


Resource = TypeVar("Resource", bound=Closable)


class _ProcessState:
    """State that a child process recreates, because one of the parent's threads may have held its locks."""

    def __init__(self) -> None:
        self.changed = threading.Condition(threading.Lock())
        self.guards: set[ForkGuard] = set()
        self.pending_forks = 0
        self.renew_lock = threading.RLock()


_process = _ProcessState()
_pools: WeakSet[Closable] = WeakSet()
# The resources that were still in use when a fork stopped waiting. Later children inherit this set.
in_use_at_fork: set[str] = set()
# The parent's objects are kept alive, because a finaliser could wait for a thread that the child doesn't have.
_inherited: list[object] = []


class ForkGuard:
    """A context manager that makes a fork wait until the block ends. No new block starts while a fork is waiting."""

    __slots__ = ("_process", "resource", "thread")

    def __init__(self, resource: str = "") -> None:
        self.resource = resource
        self.thread = threading.get_ident()
        self._process = _process

    def __enter__(self) -> None:
        process = self._process
        with process.changed:
            while process.pending_forks and all(other.thread != self.thread for other in process.guards):
                process.changed.wait()
            process.guards.add(self)

    def __exit__(self, *_: object) -> None:
        process = self._process
        with process.changed:
            process.guards.discard(self)
            if process.pending_forks:
                process.changed.notify_all()


def close_before_each_fork(pool: Closable) -> None:
    """The pool must open connections again when it is next used."""
    with _process.changed:
        _pools.add(pool)


class PerProcess(Generic[Resource]):
    """Holds a resource that each child process recreates on first use."""

    def __init__(self, first: Resource, renew: Callable[[], Resource]) -> None:
        self._resource = first
        self._renew = renew
        self._owner = _process
        self._is_closed = False

    def get(self) -> Resource:
        if self._owner is not _process:
            with _process.renew_lock:
                if self._owner is not _process:
                    _inherited.append(self._resource)
                    self._resource = self._renew()
                    self._owner = _process
                    if self._is_closed:
                        self._resource.close()
        return self._resource

    def close(self) -> None:
        self._is_closed = True
        if self._owner is _process:
            self._resource.close()
        else:
            _inherited.append(self._resource)


def _before() -> None:
    process, thread = _process, threading.get_ident()
    with process.changed:
        process.pending_forks += 1
        process.changed.wait_for(lambda: all(guard.thread == thread for guard in process.guards), FORK_TIMEOUT)
        pools = list(_pools)
    for pool in pools:
        pool.close()


def _in_parent() -> None:
    with _process.changed:
        _process.pending_forks -= 1
        _process.changed.notify_all()


def _in_child() -> None:
    global _process
    in_use_at_fork.update(guard.resource for guard in _process.guards if guard.resource)
    _process = _ProcessState()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
