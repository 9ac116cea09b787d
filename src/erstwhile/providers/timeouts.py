"""Timeouts for calls that have none of their own."""

import atexit
import contextvars
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from erstwhile.errors import UnavailableError, describe
from erstwhile.types.runs import ChatModel, ChatReply

Result = TypeVar("Result")

# Where no `llm` section gives a timeout. A model in this process may well be slow.
CHAT_SECONDS = 600.0
_THREAD_NAME = "erstwhile-awaited"
_EXIT_SECONDS = 3.0


class OverdueError(UnavailableError):
    """The work goes on, but no one waits for it any more."""

    def __init__(self, message: str, thread: threading.Thread) -> None:
        super().__init__(message)
        self.thread = thread


def within(seconds: float, work: Callable[[], Result], otherwise: str) -> Result:
    """Does the work in a thread that can be left behind. Raises OverdueError, saying `otherwise`, if it has to be."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # noqa: BLE001 - the waiting thread raises it
            outcome.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), name=_THREAD_NAME, daemon=True)
    thread.start()
    try:
        outcome.exception(min(seconds, threading.TIMEOUT_MAX))
    except TimeoutError:
        raise OverdueError(otherwise, thread) from None
    return outcome.result()


@atexit.register
def _let_them_finish() -> None:
    # A thread that returns from native code into an interpreter that is shutting down can abort the process.
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME and thread.is_alive():
            thread.join(max(deadline - time.monotonic(), 0))


class CircuitBreaker:
    """While one call is overdue, others fail at once for a time, so that callers and threads don't pile up."""

    def __init__(self, what: str, seconds: float, setting: str) -> None:
        self._seconds = seconds
        self._complaint = f"{what} did not answer in time ({setting})"
        self._overdue: tuple[threading.Thread, float] | None = None

    def wait_for(self, work: Callable[[], Result], shares: int = 1) -> Result:
        if (overdue := self._overdue) and overdue[0].is_alive() and time.monotonic() < overdue[1]:
            raise UnavailableError(self._complaint)
        try:
            return within(self._seconds * shares, work, self._complaint)
        except OverdueError as error:
            self._overdue = (error.thread, time.monotonic() + 2 * self._seconds)
            raise UnavailableError(self._complaint) from None


class BoundedChatModel:
    def __init__(self, model: ChatModel, seconds: float | None) -> None:
        self._model = model
        self._breaker = CircuitBreaker("the language model", seconds or CHAT_SECONDS, "llm.timeout")

    def chat(self, messages: Sequence[Mapping[str, Any]], /, **options: Any) -> ChatReply:
        return self._breaker.wait_for(lambda: self._model.chat(messages, **options))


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
