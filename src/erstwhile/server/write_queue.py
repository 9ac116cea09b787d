"""Where a server's writers wait: in the event loop, for each workspace, before they take a thread or a connection."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from erstwhile.errors import UnavailableError
from erstwhile.server import appends
from erstwhile.server.groups import Groups

Result = TypeVar("Result")

# One writer holds the workspace's lock, while the others analyse their texts or wait for a model.
_WRITERS_PER_QUEUE = 4
# Writers have threads of their own, so that they can't use up those of the readers.
_THREADS = 128


@dataclass
class _Queue:
    requests: int = 0
    bytes: int = 0
    writers: asyncio.Semaphore = field(default_factory=partial(asyncio.Semaphore, _WRITERS_PER_QUEUE))


class WriteQueues:
    """A queue exists only while it holds a request. Call the methods in the event loop."""

    def __init__(self, max_requests: int, max_bytes: int) -> None:
        self._max_requests = max_requests
        self._max_bytes = max_bytes
        self._queues: dict[tuple[str, bool], _Queue] = {}
        self._threads = CapacityLimiter(_THREADS)
        self._appends: Groups[appends.Call, appends.Outcome] = Groups(
            lambda _, calls: appends.commit(calls), self._threads
        )

    async def run(self, workspace: str, size: int, work: Callable[[], Result], *, is_long: bool) -> Result:
        """Runs `work` in a thread when its turn comes. `size` is the number of bytes that it holds meanwhile.

        Long work, which takes many transactions or waits for enrichment, has a queue of its own.
        """
        with self._joined((workspace, is_long), size) as queue:
            async with queue.writers:
                return await to_thread.run_sync(work, limiter=self._threads)

    async def append(self, workspace: str, size: int, call: appends.Call) -> appends.Outcome:
        """Commits an append together with those that wait beside it."""
        with self._joined((workspace, False), size):
            return await self._appends.run(workspace, call)

    @contextmanager
    def _joined(self, name: tuple[str, bool], size: int) -> Iterator[_Queue]:
        queue = self._queues.get(name) or self._queues.setdefault(name, _Queue())
        if queue.requests and (queue.requests >= self._max_requests or queue.bytes + size > self._max_bytes):
            raise UnavailableError("too many writes are waiting in this workspace (serving.write_queue); try again")
        queue.requests += 1
        queue.bytes += size
        try:
            yield queue
        finally:
            queue.requests -= 1
            queue.bytes -= size
            if not queue.requests:
                del self._queues[name]
