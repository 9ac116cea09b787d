"""The threads that do enrichment and scheduled work in the background."""

import atexit
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from erstwhile.enrichment.worker import Worker
from erstwhile.errors import UnavailableError

logger = logging.getLogger("erstwhile")

_IDLE_SECONDS = 1.0
# A short wait after a write lets a burst of writes share one batch.
_BATCHING_SECONDS = 0.05
_ERROR_PAUSE_SECONDS = 10.0
_EXIT_TIMEOUT = 3.0
# A burst ends after this long without a write.
_QUIET_SECONDS = 0.05
# A longer burst shares the process with enrichment, so that the backlog stays bounded.
MAX_BURST_SECONDS = 5.0


class Bursts:
    """Tracks bursts of writes. Enrichment during a burst would halve the write rate, through the GIL alone."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._began = self._ended = -math.inf
        self._writers: set[object] = set()

    @contextmanager
    def writing(self) -> Iterator[None]:
        if not self._is_active():
            self._began = self._clock()
        self._writers.add(writer := object())
        try:
            yield
        finally:
            self._ended = self._clock()
            self._writers.discard(writer)

    def _is_active(self) -> bool:
        return bool(self._writers) or self._clock() - self._ended < _QUIET_SECONDS

    def has_priority(self) -> bool:
        return self._is_active() and self._clock() - self._began < MAX_BURST_SECONDS


class BackgroundThread:
    """A thread for one kind of work, so that a slow model delays no other kind."""

    def __init__(self, worker: Worker, name: str, step: Callable[[], bool], bursts: Bursts | None = None) -> None:
        """`step` does some work and returns whether more may be waiting. The thread pauses during `bursts`."""
        self._bursts = bursts or Bursts()
        self._worker = worker
        self._step = step
        self._woken = threading.Event()
        self._stopped = threading.Event()
        self._last_error = ""
        self._thread = threading.Thread(target=self._run, name=f"erstwhile-{name}", daemon=True)

    def start(self) -> None:
        atexit.register(self._at_exit)
        self._thread.start()

    def wake(self) -> None:
        if not self._woken.is_set():
            self._woken.set()

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()

    def _at_exit(self) -> None:
        if not self._thread.is_alive():
            # After a fork the thread, its worker and its leases are the parent's.
            return
        # A thread that returns from native code into an interpreter that is shutting down can abort the process.
        self.stop()
        self._worker.stop()
        self._thread.join(_EXIT_TIMEOUT)

    def _run(self) -> None:
        while not self._stopped.wait(_BATCHING_SECONDS):
            self._woken.clear()
            try:
                while self._wait_for_writers() and self._step():
                    pass
            except Exception as error:  # noqa: BLE001 - the thread must outlive any error in a step
                self._report(error)
                self._stopped.wait(_ERROR_PAUSE_SECONDS)
            if not self._stopped.is_set():
                self._woken.wait(_IDLE_SECONDS)
        atexit.unregister(self._at_exit)

    def _wait_for_writers(self) -> bool:
        """Waits for a burst of writes to end. Returns False if the thread was stopped."""
        while self._bursts.has_priority() and not self._stopped.wait(_BATCHING_SECONDS):
            pass
        return not self._stopped.is_set()

    def _report(self, error: Exception) -> None:
        if not self._worker.is_stopped and not self._stopped.is_set() and str(error) != self._last_error:
            self._last_error = str(error)
            if isinstance(error, UnavailableError):
                # What follows the colon is another program's message, which may quote stored text.
                logger.warning(
                    "Enrichment is on hold: %s. `erstwhile status` says more.", str(error).partition(": ")[0]
                )
            else:
                logger.error("Enrichment failed with an unexpected error.", exc_info=error)
