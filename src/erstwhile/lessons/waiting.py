"""Work that a caller waits for only so long."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from erstwhile.providers.embedding import describe

Result = TypeVar("Result")


class Errand(Generic[Result]):
    """Starts at once, in a thread that can't hold up the end of the process."""

    def __init__(self, what: str, work: Callable[[], Result]) -> None:
        self._what = what
        self._future: Future[Result] = Future()
        self.problem: str | None = None
        threading.Thread(target=self._run, args=(work,), name="erstwhile-errand", daemon=True).start()

    def _run(self, work: Callable[[], Result]) -> None:
        try:
            self._future.set_result(work())
        except Exception as error:  # noqa: BLE001 - whatever a service does, the local result must still be given
            self._future.set_exception(error)

    def result(self, deadline: float) -> Result | None:
        """None, with `problem` set, if it failed or is still at work."""
        try:
            error = self._future.exception(max(deadline - time.monotonic(), 0))
        except TimeoutError:
            self.problem = f"{self._what} did not answer in time (task_memory.timeout)"
            return None
        if isinstance(error, Exception):
            self.problem = f"{self._what} failed: {describe(error)}"
            return None
        return self._future.result()
