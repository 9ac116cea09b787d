"""Surviving a fork.

A child has none of its parent's threads, and may neither use nor close its connections. With SQLite even a new
connection is unsafe beside an inherited one, because it counts on file locks that only the parent holds. So a fork
waits for the transactions under way, and closes every connection first. Both sides then connect again as they need to.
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


class _Process:
    """What a child starts afresh, since a thread that is gone may have held its locks."""

    def __init__(self) -> None:
        self.changed = threading.Condition(threading.Lock())
        self.under_way: set[ForkGuard] = set()
        self.forks = 0
        self.renewing = threading.RLock()


_process = _Process()
_pools: WeakSet[Closable] = WeakSet()
# What was in use at a fork that could wait no longer. Children inherit this too.
in_use_at_fork: set[str] = set()
# A parent's objects are kept, because finalising one could wait for a thread that is gone.
_inherited: list[object] = []


class ForkGuard:
    """A block that a fork waits for, and that doesn't begin while a fork waits."""

    __slots__ = ("_process", "thread", "uses")

    def __init__(self, uses: str = "") -> None:
        self.uses = uses
        self.thread = threading.get_ident()
        self._process = _process

    def __enter__(self) -> None:
        process = self._process
        with process.changed:
            while process.forks and all(other.thread != self.thread for other in process.under_way):
                process.changed.wait()
            process.under_way.add(self)

    def __exit__(self, *_: object) -> None:
        process = self._process
        with process.changed:
            process.under_way.discard(self)
            if process.forks:
                process.changed.notify_all()


def close_before_each_fork(pool: Closable) -> None:
    """The pool must open connections again when it is next used."""
    with _process.changed:
        _pools.add(pool)


class PerProcess(Generic[Resource]):
    """A resource that is made now, and again by each child that uses it."""

    def __init__(self, first: Resource, renew: Callable[[], Resource]) -> None:
        self._resource = first
        self._renew = renew
        self._owner = _process
        self._is_closed = False

    def get(self) -> Resource:
        if self._owner is not _process:
            with _process.renewing:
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
    process, own = _process, threading.get_ident()
    with process.changed:
        process.forks += 1
        process.changed.wait_for(lambda: all(block.thread == own for block in process.under_way), FORK_TIMEOUT)
        pools = list(_pools)
    for pool in pools:
        pool.close()


def _in_parent() -> None:
    with _process.changed:
        _process.forks -= 1
        _process.changed.notify_all()


def _in_child() -> None:
    global _process
    in_use_at_fork.update(block.uses for block in _process.under_way if block.uses)
    _process = _Process()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
