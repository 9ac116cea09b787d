"""The queue's worker: it leases jobs, runs them outside any transaction, and saves each result.

Enrichment beside it would halve its rate, by the interpreter's lock alone.
"""

import atexit
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from erstwhile.errors import ConflictError, UnavailableError
from erstwhile.store import Store, Transaction, jobs
from erstwhile.types.administration import Backlog, Flushed

# A burst ends with this much silence.
_QUIET_SECONDS = 0.05
# Writes that go on for longer share the process with enrichment, so that the backlog stays bounded.
LONGEST_SECONDS = 5.0


class Bursts:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._began = self._ended = -math.inf
        self._writers: set[object] = set()

    @contextmanager
    def writing(self) -> Iterator[None]:
        if not self._is_open():
            self._began = self._clock()
        self._writers.add(own := object())
        try:
            yield
        finally:
            self._ended = self._clock()
            self._writers.discard(own)

    def _is_open(self) -> bool:
        return bool(self._writers) or self._clock() - self._ended < _QUIET_SECONDS

    def go_first(self) -> bool:
        return self._is_open() and self._clock() - self._began < LONGEST_SECONDS


_POLL_SECONDS = 0.02


class Job(Protocol):
    """One kind of enrichment."""

    kind: jobs.Kind
    batch_size: int
    # Set for work so slow that the usual lease is too short, and that a flush with no time to spare leaves alone.
    lease_seconds: float | None

    def obstacle(self, tx: Transaction) -> str | None:
        """Why this process can't do such jobs for the workspace, if it can't."""

    def load(self, tx: Transaction, positions: Sequence[int]) -> Any: ...

    def compute(self, work: Any) -> Any:
        """The slow part. Raises UnavailableError when its model is out of reach."""

    def save(self, tx: Transaction, positions: Sequence[int], done: Any) -> tuple[set[int], dict[int, str]]:
        """Stores what is still wanted. Returns the finished positions, and an error for each failed one."""


class Worker:
    """Any number of workers, in any processes, may share a store, and any number of threads a worker."""

    def __init__(self, store: Store, kinds: Sequence[Job]) -> None:
        self._store = store
        self.kinds = kinds
        self.is_stopped = False
        self._leases: dict[str, tuple[str, jobs.Kind, list[int]]] = {}
        self._gate = threading.Condition()
        self._in_store = 0

    def step(self, workspace: str, job: Job, through: int | None = None, *, only: bool = False) -> bool:
        """Does one batch of jobs; with `only`, just the one at `through`. False if none was due."""
        after = through - 1 if only and through else 0
        with self.open(), self._store.read(workspace) as tx:
            if not jobs.due(tx, job.kind, 1, through, after) or job.obstacle(tx):
                return False
        holder = secrets.token_hex(8)
        with self.open(), self._store.write(workspace) as tx:
            positions = jobs.due(tx, job.kind, job.batch_size, through, after)
            jobs.lease(tx, job.kind, positions, holder, job.lease_seconds)
            self._leases[holder] = (workspace, job.kind, positions)
        try:
            self._do(workspace, job, positions, holder)
        except ConflictError:
            return False
        finally:
            with suppress(UnavailableError), self.open():
                self._release(holder)
        return True

    def _do(self, workspace: str, job: Job, positions: list[int], holder: str) -> None:
        with self.open(), self._store.read(workspace) as tx:
            work = job.load(tx, positions)
        try:
            done = job.compute(work)
        except UnavailableError as error:
            with self.open(), self._store.write(workspace) as tx:
                for position in positions:
                    jobs.fail(tx, job.kind, position, holder, str(error))
            raise
        with self.open(), self._store.write(workspace) as tx:
            finished, errors = job.save(tx, positions, done)
            jobs.remove(tx, sorted(finished), [job.kind])
            for position, reason in errors.items():
                jobs.fail(tx, job.kind, position, holder, reason)
            if len(finished) + len(errors) < len(positions):
                jobs.release(tx, job.kind, positions, holder)
        self._leases.pop(holder, None)

    def _release(self, holder: str) -> None:
        if held := self._leases.pop(holder, None):
            workspace, kind, positions = held
            with self._store.write(workspace) as tx:
                jobs.release(tx, kind, positions, holder)

    def flush(self, workspace: str, seconds: float, through: int | None) -> Flushed:
        """Works until each job queued so far is done or has failed again, or the time is up."""
        deadline = time.monotonic() + seconds
        if through is None:
            through = self._retry_failed(workspace)
        notices: list[str] = []
        settled = True
        for job in self.kinds:
            if job.lease_seconds and not seconds:
                settled = False
                continue
            try:
                settled &= self._drain(workspace, job, through, deadline)
            except UnavailableError as error:
                notices.append(f"Enrichment is on hold and will catch up later: {error}")
        with self.open(), self._store.read(workspace) as tx:
            end = tx.state.last_position
        if settled and end > through and any(job.kind == "reflect" for job in self.kinds):
            # The lessons that a model has just written are part of the work.
            for job in (job for job in self.kinds if job.kind == "embed"):
                with suppress(UnavailableError):
                    settled = self._drain(workspace, job, end, deadline)
        with self.open(), self._store.read(workspace) as tx:
            left = self.backlog(tx)
        notices += left.notices
        return Flushed(pending=left.pending, failed=left.failed, notices=notices, settled=settled, through=through)

    def catch_up(self, workspace: str, kind: jobs.Kind, seconds: float) -> bool:
        """Does the jobs of one kind that wait now. False if some are left."""
        with self.open(), self._store.read(workspace) as tx:
            through, is_pending = tx.state.last_position, jobs.any_pending(tx, kind)
        deadline = time.monotonic() + seconds
        return not is_pending or all(
            self._drain(workspace, job, through, deadline) for job in self.kinds if job.kind == kind
        )

    def _retry_failed(self, workspace: str) -> int:
        with self.open(), self._store.read(workspace) as tx:
            through, any_failed = tx.state.last_position, jobs.failures(tx, 1)
        if any_failed:
            with self.open(), self._store.write(workspace) as tx:
                jobs.retry_now(tx)
        return through

    def _drain(self, workspace: str, job: Job, through: int, deadline: float) -> bool:
        while True:
            if not self.step(workspace, job, through):
                with self.open(), self._store.read(workspace) as tx:
                    if not jobs.any_open(tx, job.kind, through) or job.obstacle(tx):
                        return True
                time.sleep(_POLL_SECONDS)
            if time.monotonic() >= deadline:
                return False

    def backlog(self, tx: Transaction) -> Backlog:
        pending, failed = jobs.count(tx, [job.kind for job in self.kinds])
        return Backlog(pending=pending, failed=failed, notices=[o for job in self.kinds if (o := job.obstacle(tx))])

    def stop(self) -> None:
        """Hands back the jobs in progress without waiting for a model. The store is not touched after this."""
        with self._gate:
            self.is_stopped = True
            self._gate.wait_for(lambda: not self._in_store)
        for holder in list(self._leases):
            # If the store is out of reach, the lease runs out by itself.
            with suppress(UnavailableError):
                self._release(holder)

    @contextmanager
    def open(self) -> Iterator[None]:
        """Held while the store is in use, so that `stop` can wait for it."""
        with self._gate:
            if self.is_stopped:
                raise UnavailableError("this memory is closed")
            self._in_store += 1
        try:
            yield
        finally:
            with self._gate:
                self._in_store -= 1
                self._gate.notify_all()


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
