"""Finding out whether a writer is keeping a workspace locked, without waiting for it."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from erstwhile.errors import UnavailableError
from erstwhile.providers.timeouts import BackgroundCall
from erstwhile.store.fair_lock import lock_priority

# Ordinary writes give up the lock well within this time.
PATIENCE_SECONDS = 0.25


@dataclass
class _Probe:
    call: BackgroundCall[None]
    deadline: float


class LockProbe:
    """Takes the lock in a thread, and releases it at once. A workspace has one such thread, however many ask."""

    def __init__(self, lock: Callable[[str], AbstractContextManager[object]]) -> None:
        self._lock = lock
        self._guard = threading.Lock()
        self._probes: dict[str, _Probe] = {}

    def is_blocked(self, workspace: str) -> bool:
        """Waits for the lock, but no longer than the patience that the current probe has left."""
        with self._guard:
            probe = self._probes.get(workspace)
            # After a fork, the probe's thread is gone.
            if probe is None or not probe.call.is_running:
                probe = _Probe(BackgroundCall(lambda: self._probe(workspace)), time.monotonic() + PATIENCE_SECONDS)
                self._probes[workspace] = probe
        return not probe.call.wait(probe.deadline) and self.is_still_blocked(workspace)

    def is_still_blocked(self, workspace: str) -> bool:
        """Whether an earlier probe has run out of patience and is still waiting."""
        probe = self._probes.get(workspace)
        return probe is not None and probe.call.is_running and time.monotonic() >= probe.deadline

    def renew(self, workspace: str) -> None:
        """Starts the patience again, because the lock has just served the work that readers are waiting for."""
        if probe := self._probes.get(workspace):
            probe.deadline = time.monotonic() + PATIENCE_SECONDS

    def _probe(self, workspace: str) -> None:
        with suppress(UnavailableError), lock_priority(), self._lock(workspace):
            pass
        with self._guard:
            del self._probes[workspace]
