"""Timeouts for blocking calls that have none of their own.

The coding-agent hooks import this module, so it must stay fast to import.
"""

import atexit
import contextvars
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from erstwhile.errors import UnavailableError, describe

Result = TypeVar("Result")

_JOINED_THREAD_NAME = "erstwhile-model-call"
_EXIT_TIMEOUT = 3.0


class BackgroundCall(Generic[Result]):
    """Runs a function at once in a daemon thread, which keeps running if the caller stops waiting.

    Pass `join_at_exit` if the function may run native code: the process then waits briefly for it at exit.
    """

    _result: Result

    def __init__(self, function: Callable[[], Result], *, join_at_exit: bool = False) -> None:
        self._error: BaseException | None = None
        self._done = threading.Event()
        name = _JOINED_THREAD_NAME if join_at_exit else "erstwhile-background-call"
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._run, function), name=name, daemon=True
        )
        self._thread.start()

    def _run(self, function: Callable[[], Result]) -> None:
        try:
            self._result = function()
        except BaseException as error:  # noqa: BLE001 - `result` raises it in the caller's thread
            self._error = error
        self._done.set()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def wait(self, deadline: float) -> bool:
        """Waits until a `time.monotonic()` deadline, and returns whether the function has finished."""
        return self._done.wait(min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))

    def result(self) -> Result:
        """Returns the function's result or raises its error. Call it after `wait` has returned True."""
        if self._error is not None:
            raise self._error
        return self._result


@atexit.register
def _join_threads() -> None:
    # A thread that returns from native code into an interpreter that is shutting down can abort the process.
    deadline = time.monotonic() + _EXIT_TIMEOUT
    for thread in threading.enumerate():
        if thread.name == _JOINED_THREAD_NAME and thread.is_alive():
            thread.join(max(deadline - time.monotonic(), 0))


class CircuitBreaker:
    """Times out calls to a model. After a timeout, calls fail fast for a while, so that threads don't pile up."""

    def __init__(self, name: str, timeout: float, setting: str) -> None:
        self._timeout = timeout
        self._message = f"{name} did not answer in time ({setting})"
        self._overdue: tuple[BackgroundCall[Any], float] | None = None

    def call(self, function: Callable[[], Result], timeout_factor: int = 1) -> Result:
        if (overdue := self._overdue) and overdue[0].is_running and time.monotonic() < overdue[1]:
            raise UnavailableError(self._message)
        call = BackgroundCall(function, join_at_exit=True)
        if not call.wait(time.monotonic() + self._timeout * timeout_factor):
            self._overdue = (call, time.monotonic() + 2 * self._timeout)
            raise UnavailableError(self._message)
        return call.result()


class OptionalCall(Generic[Result]):
    """A background call to a service that task memory can do without. A failure is described in `problem`."""

    def __init__(self, service: str, function: Callable[[], Result]) -> None:
        self._service = service
        self._call = BackgroundCall(function)
        self.problem: str | None = None

    def result(self, deadline: float) -> Result | None:
        """Returns None, and sets `problem`, if the call failed or is still running at the deadline."""
        if not self._call.wait(deadline):
            self.problem = f"{self._service} did not answer in time (task_memory.timeout)"
            return None
        try:
            return self._call.result()
        except Exception as error:  # noqa: BLE001 - the local result is returned however the service fails
            self.problem = f"{self._service} failed: {describe(error)}"
            return None
