"""Where a server's writers wait: in the event loop, for each workspace, before they take a thread or a connection."""

import asyncio
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread

from erstwhile.errors import UnavailableError

Item = TypeVar("Item")
Result = TypeVar("Result")

# One writer holds the workspace's lock, while the others analyse their texts or wait for a model.
_WRITERS_PER_QUEUE = 4
# Writers have threads of their own, so that they can't use up those of the readers.
_THREADS = 128
# The largest group holds the lock for a few dozen milliseconds.
_GROUP_SIZE = 100


@dataclass
class _Queue:
    requests: int = 0
    bytes: int = 0
    writers: asyncio.Semaphore = field(default_factory=partial(asyncio.Semaphore, _WRITERS_PER_QUEUE))
    ungrouped: list[tuple[Any, "asyncio.Future[Any]"]] = field(default_factory=list)
    grouping: "asyncio.Task[None] | None" = None


class WriteQueues:
    """A queue exists only while it holds a request. Call the methods in the event loop."""

    def __init__(self, max_requests: int, max_bytes: int) -> None:
        self._max_requests = max_requests
        self._max_bytes = max_bytes
        self._queues: dict[Hashable, _Queue] = {}
        self._threads = CapacityLimiter(_THREADS)

    async def run(self, name: Hashable, size: int, work: Callable[[], Result]) -> Result:
        """Runs `work` in a thread when its turn comes. `size` is the number of bytes that it holds meanwhile."""
        with self._joined(name, size) as queue:
            async with queue.writers:
                return await to_thread.run_sync(work, limiter=self._threads)

    async def run_grouped(
        self, name: Hashable, size: int, item: Item, work: Callable[[list[Item]], list[Result]]
    ) -> Result:
        """Passes the item to `work` together with all that arrive before the previous group has ended."""
        with self._joined(name, size) as queue:
            future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
            queue.ungrouped.append((item, future))
            queue.grouping = queue.grouping or asyncio.create_task(self._run_groups(queue, work))
            return await future

    async def _run_groups(self, queue: _Queue, work: Callable[[list[Item]], list[Result]]) -> None:
        while queue.ungrouped:
            group, queue.ungrouped = queue.ungrouped[:_GROUP_SIZE], queue.ungrouped[_GROUP_SIZE:]
            try:
                results = await to_thread.run_sync(work, [item for item, _ in group], limiter=self._threads)
            except Exception as error:  # noqa: BLE001 - it is raised in each request of the group
                for _, future in group:
                    if not future.cancelled():
                        future.set_exception(error)
            else:
                for (_, future), result in zip(group, results, strict=True):
                    if not future.cancelled():
                        future.set_result(result)
        queue.grouping = None

    @contextmanager
    def _joined(self, name: Hashable, size: int) -> Iterator[_Queue]:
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
