"""Running a worker until it is told to stop."""

import atexit
import logging
import threading
from collections.abc import Callable

from erstwhile.enrichment.bursts import Bursts
from erstwhile.enrichment.worker import Worker
from erstwhile.errors import UnavailableError

logger = logging.getLogger("erstwhile")

_IDLE_SECONDS = 1.0
# A short wait after a write lets a burst of writes share one batch.
_GATHER_SECONDS = 0.05
_PAUSE_SECONDS = 10.0
_EXIT_SECONDS = 3.0


class Background:
    """A thread for one kind of work, so that a slow model holds up no other kind."""

    def __init__(self, worker: Worker, name: str, round: Callable[[], bool], bursts: Bursts | None = None) -> None:
        """`round` does some of the work, and says whether more may be waiting. It gives way to `bursts`."""
        self._bursts = bursts or Bursts()
        self._worker = worker
        self._round = round
        self._woken = threading.Event()
        self._stopped = threading.Event()
        self._last_problem = ""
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
        self._thread.join(_EXIT_SECONDS)

    def _run(self) -> None:
        while not self._stopped.wait(_GATHER_SECONDS):
            self._woken.clear()
            try:
                while self._has_its_turn() and self._round():
                    pass
            except Exception as error:  # noqa: BLE001 - the thread must outlive whatever one round meets
                self._report(error)
                self._stopped.wait(_PAUSE_SECONDS)
            if not self._stopped.is_set():
                self._woken.wait(_IDLE_SECONDS)
        atexit.unregister(self._at_exit)

    def _has_its_turn(self) -> bool:
        """Waits for it. False once the thread is told to stop."""
        while self._bursts.go_first() and not self._stopped.wait(_GATHER_SECONDS):
            pass
        return not self._stopped.is_set()

    def _report(self, error: Exception) -> None:
        if not self._worker.is_stopped and not self._stopped.is_set() and str(error) != self._last_problem:
            self._last_problem = str(error)
            if isinstance(error, UnavailableError):
                # What follows the colon is another program's message, which may quote stored text.
                logger.warning(
                    "Enrichment is on hold: %s. `erstwhile status` says more.", str(error).partition(": ")[0]
                )
            else:
                logger.error("Enrichment met a fault.", exc_info=error)
