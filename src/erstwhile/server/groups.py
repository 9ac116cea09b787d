"""Work that is cheaper in bulk: the requests that arrive while one group runs make up the next."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from anyio import CapacityLimiter, to_thread

Item = TypeVar("Item")
Result = TypeVar("Result")

# The largest group of appends holds its workspace's lock for a few dozen milliseconds.
_MAX_SIZE = 100


class Groups(Generic[Item, Result]):
    """Runs one group at a time for each workspace, in a thread. A request that is alone doesn't wait for others."""

    def __init__(
        self, work: Callable[[str, list[Item]], Sequence[Result]], threads: CapacityLimiter | None = None
    ) -> None:
        self._work = work
        self._threads = threads
        self._waiting: dict[str, list[tuple[Item, asyncio.Future[Result]]]] = {}
        # The event loop keeps only a weak reference to a task.
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def run(self, workspace: str, item: Item) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(workspace, []).append((item, future))
        if workspace not in self._tasks:
            self._tasks[workspace] = asyncio.create_task(self._drain(workspace))
        return await future

    async def _drain(self, workspace: str) -> None:
        waiting = self._waiting[workspace]
        while group := waiting[:_MAX_SIZE]:
            del waiting[:_MAX_SIZE]
            items = [item for item, _ in group]
            try:
                results = await to_thread.run_sync(self._work, workspace, items, limiter=self._threads)
            except Exception as error:  # noqa: BLE001 - it is raised in each request of the group
                for _, future in group:
                    if not future.cancelled():
                        future.set_exception(error)
            else:
                for (_, future), result in zip(group, results, strict=True):
                    if not future.cancelled():
                        future.set_result(result)
        del self._waiting[workspace], self._tasks[workspace]
