"""The queue's worker, which leases jobs and runs them outside any transaction, and its background threads."""

import atexit
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from erstwhile.enrichment.lock_waits import LockWaits
from erstwhile.enrichment.pauses import MAX_PAUSE_SECONDS, Activity, yielding_to
from erstwhile.errors import ConflictError, UnavailableError
from erstwhile.providers.onnx import sparing_a_core
from erstwhile.providers.timeouts import BackgroundCall
from erstwhile.store import Store, Transaction, jobs
from erstwhile.types.administration import Backlog, Flushed

_POLL_SECONDS = 0.02


class Job(Protocol):
    """One kind of enrichment."""

    kind: jobs.Kind
    batch_size: int
    # Set for slow work, which needs more than the default lease. A flush with a timeout of 0 skips such jobs.
    lease_seconds: float | None

    def blocked_reason(self, tx: Transaction) -> str | None:
        """Why this process can't run these jobs for the workspace, or None if it can."""

    def load(self, tx: Transaction, positions: Sequence[int]) -> Any: ...

    def compute(self, work: Any) -> Any:
        """The slow part. Raises UnavailableError when the model is unreachable."""

    def save(self, tx: Transaction, positions: Sequence[int], result: Any) -> tuple[set[int], dict[int, str]]:
        """Stores the results that are still needed. Returns the finished positions, and the errors by position."""


class Worker:
    """Workers in any number of processes may share a store, and threads may share a worker."""

    def __init__(self, store: Store, kinds: Sequence[Job], *, overlaps_embedding: bool = False) -> None:
        """With `overlaps_embedding`, a flush also embeds in a second thread, so that the cores stay busy."""
        self._store = store
        self._overlaps_embedding = overlaps_embedding
        self.kinds = kinds
        self.is_stopped = False
        self._leases: dict[str, tuple[str, jobs.Kind, list[int]]] = {}
        self._store_users = Activity()
        self._lock_waits = LockWaits()
        self.for_reader = self._lock_waits.unless_stalled

    @contextmanager
    def _write(self, workspace: str) -> Iterator[Transaction]:
        with self.open(), self._lock_waits.watched(workspace, self._store.write(workspace)) as tx:
            yield tx

    def _wait_for_other_worker(self, workspace: str, is_awaited: bool) -> None:
        time.sleep(_POLL_SECONDS)
        if is_awaited:
            # The other worker will need the lock, and a reader should give up if this one can't get it either.
            with self._write(workspace):
                pass

    def step(self, workspace: str, job: Job, through: int | None = None, *, among: Sequence[int] = ()) -> bool:
        """Runs one batch of jobs, up to a position or from among some. Returns False if no job was due."""
        with self.open(), self._store.read(workspace) as tx:
            if not jobs.due(tx, job.kind, 1, through, among=among) or job.blocked_reason(tx):
                return False
        holder = secrets.token_hex(8)
        with self._write(workspace) as tx:
            positions = (
                jobs.due(tx, job.kind, job.batch_size, among=among)
                if among
                else jobs.next_batch(tx, job.kind, job.batch_size, through)
            )
            jobs.lease(tx, job.kind, positions, holder, job.lease_seconds)
            self._leases[holder] = (workspace, job.kind, positions)
        try:
            self._run_batch(workspace, job, positions, holder)
        except ConflictError:
            return False
        finally:
            with suppress(UnavailableError), self.open():
                self._release(holder)
        return True

    def _run_batch(self, workspace: str, job: Job, positions: list[int], holder: str) -> None:
        with self.open(), self._store.read(workspace) as tx:
            work = job.load(tx, positions)
        try:
            with yielding_to(self._store_users, seconds=MAX_PAUSE_SECONDS):
                result = job.compute(work)
        except UnavailableError as error:
            with self._write(workspace) as tx:
                for position in positions:
                    jobs.fail(tx, job.kind, position, holder, str(error))
            raise
        with self._write(workspace) as tx:
            finished, errors = job.save(tx, positions, result)
            jobs.remove(tx, sorted(finished), [job.kind])
            for position, reason in errors.items():
                jobs.fail(tx, job.kind, position, holder, reason)
            if len(finished) + len(errors) < len(positions):
                jobs.release(tx, job.kind, positions, holder)
        self._leases.pop(holder, None)

    def _release(self, holder: str) -> None:
        if lease := self._leases.pop(holder, None):
            workspace, kind, positions = lease
            with self._store.write(workspace) as tx:
                jobs.release(tx, kind, positions, holder)

    def flush(self, workspace: str, seconds: float, through: int | None) -> Flushed:
        """Works until each job queued so far is done or has failed again, or the time is up."""
        deadline = time.monotonic() + seconds
        if through is None:
            through = self._retry_failed(workspace)
        notices: list[str] = []
        settled = True
        with self._embedding_meanwhile(workspace, through, seconds) as stop_embedding:
            for job in self.kinds:
                if job.lease_seconds and not seconds:
                    settled = False
                    continue
                try:
                    settled &= self._drain(workspace, job, through, deadline)
                    if job.kind == "embed":
                        stop_embedding()
                except UnavailableError as error:
                    notices.append(f"Enrichment is on hold and will catch up later: {error}")
        with self.open(), self._store.read(workspace) as tx:
            end = tx.state.last_position
        if settled and (end > through or any(job.kind == "reflect" for job in self.kinds)):
            # The statements and lessons that these jobs have just written or changed are part of the work.
            for job in (job for job in self.kinds if job.kind == "embed"):
                with suppress(UnavailableError):
                    settled = self._drain(workspace, job, end, deadline)
        with self.open(), self._store.read(workspace) as tx:
            backlog = self.backlog(tx)
        notices += backlog.notices
        return Flushed(
            pending=backlog.pending, failed=backlog.failed, notices=notices, settled=settled, through=through
        )

    @contextmanager
    def _embedding_meanwhile(self, workspace: str, through: int, seconds: float) -> Iterator[Callable[[], None]]:
        """Embeds a large backlog in a thread. Yields a function that ends that thread, and raises its error if any."""
        job = next((job for job in self.kinds if job.kind == "embed" and self._overlaps_embedding and seconds), None)
        with self.open(), self._store.read(workspace) as tx:
            is_large = job and len(jobs.due(tx, job.kind, job.batch_size, through)) == job.batch_size
        if not (job and is_large):
            yield lambda: None
            return
        stopped = threading.Event()

        def embed() -> None:
            while not stopped.is_set() and self.step(workspace, job, through):
                pass

        def stop() -> None:
            stopped.set()
            call.wait(math.inf)
            call.result()

        call = BackgroundCall(embed, join_at_exit=True)
        try:
            yield stop
        finally:
            stopped.set()

    def catch_up(self, workspace: str, kind: jobs.Kind, seconds: float) -> bool:
        """Runs the pending jobs of one kind. Returns False if some are left."""
        with self.open(), self._store.read(workspace) as tx:
            through, is_pending = tx.state.last_position, jobs.any_pending(tx, kind)
        deadline = time.monotonic() + seconds
        return not is_pending or all(
            self._drain(workspace, job, through, deadline, is_awaited=True) for job in self.kinds if job.kind == kind
        )

    def finish(self, workspace: str, kind: jobs.Kind, positions: Sequence[int], deadline: float = math.inf) -> None:
        """Runs these jobs now, or waits for their worker, until each is done or has failed, or until the deadline."""
        for job in (job for job in self.kinds if job.kind == kind):
            while positions and time.monotonic() < deadline:
                with self.open(), self._store.read(workspace) as tx:
                    positions = [] if job.blocked_reason(tx) else jobs.untried(tx, kind, positions)
                if positions and not self.step(workspace, job, among=positions):
                    self._wait_for_other_worker(workspace, is_awaited=deadline < math.inf)

    def _retry_failed(self, workspace: str) -> int:
        with self.open(), self._store.read(workspace) as tx:
            through, any_failed = tx.state.last_position, jobs.failures(tx, 1)
        if any_failed:
            with self._write(workspace) as tx:
                jobs.retry_now(tx)
        return through

    def _drain(self, workspace: str, job: Job, through: int, deadline: float, *, is_awaited: bool = False) -> bool:
        while True:
            if not self.step(workspace, job, through):
                with self.open(), self._store.read(workspace) as tx:
                    if not jobs.any_open(tx, job.kind, through) or job.blocked_reason(tx):
                        return True
                self._wait_for_other_worker(workspace, is_awaited)
            if time.monotonic() >= deadline:
                return False

    def backlog(self, tx: Transaction) -> Backlog:
        pending, failed = jobs.count(tx, [job.kind for job in self.kinds])
        notices = [reason for job in self.kinds if (reason := job.blocked_reason(tx))]
        return Backlog(pending=pending, failed=failed, notices=notices)

    def stop(self) -> None:
        """Releases the leased jobs without waiting for a model. The store is not touched after this."""
        self.is_stopped = True
        self._store_users.wait_until_idle()
        for holder in list(self._leases):
            # If the store is unreachable, the lease expires by itself.
            with suppress(UnavailableError):
                self._release(holder)

    @contextmanager
    def open(self) -> Iterator[None]:
        """Held while the store is in use, so that `stop` can wait for it."""
        # Counted before the check, so that either `stop` waits for this use or this use sees that it has stopped.
        with self._store_users:
            if self.is_stopped:
                raise UnavailableError("this memory is closed")
            yield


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
# From then on, work that competes with the writers gets this share of the time, unless the writers leave it more.
BACKGROUND_SHARE = 0.2
# A thread that runs for this share of the time has a core to itself.
_OWN_CORE_SHARE = 0.7
# Writes that are closer together than this leave no time for other work.
_GAP_SECONDS = 0.002


class Bursts:
    """Tracks bursts of writes.

    A write releases the GIL for each statement, and waits 5 ms to get it back from a busy thread. So it is about ten
    times slower while enrichment runs Python code, and the two do better by taking turns.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._began = self._ended = self._paused_until = -math.inf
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

    def _is_active(self, gap: float = _QUIET_SECONDS) -> bool:
        return bool(self._writers) or self._clock() - self._ended < gap

    def is_continuous(self) -> bool:
        """Whether writes follow each other without a gap."""
        return self._is_active(_GAP_SECONDS)

    def has_priority(self, *, takes_turns: bool = True) -> bool:
        """Whether background work should wait."""
        now = self._clock()
        is_new = self._is_active() and now - self._began < MAX_BURST_SECONDS
        return is_new or (takes_turns and now < self._paused_until and self.is_continuous())

    def charge(self, seconds: float) -> None:
        """Gives the writers their turn after background work has competed with them for this long."""
        if self._is_active():
            now = self._clock()
            pause = max(self._paused_until - now, 0) + seconds * (1 / BACKGROUND_SHARE - 1)
            self._paused_until = now + min(pause, MAX_BURST_SECONDS)


class BackgroundThread:
    """A thread for one kind of work, so that a slow model delays no other kind."""

    def __init__(
        self,
        worker: Worker,
        name: str,
        step: Callable[[], bool],
        bursts: Bursts | None = None,
        *,
        needs_gil: bool = True,
    ) -> None:
        """`step` does some work and returns whether more may be waiting. The thread pauses during `bursts`."""
        self._needs_gil = self._takes_turns = needs_gil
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
                while self._wait_for_writers() and self._step_beside_writers():
                    pass
            except Exception as error:  # noqa: BLE001 - the thread must outlive any error in a step
                self._report(error)
                self._stopped.wait(_ERROR_PAUSE_SECONDS)
            if not self._stopped.is_set():
                self._woken.wait(_IDLE_SECONDS)
        atexit.unregister(self._at_exit)

    def _step_beside_writers(self) -> bool:
        began, cpu_began = time.monotonic(), time.thread_time()
        with sparing_a_core(self._bursts.is_continuous):
            has_more = self._step()
        used = time.thread_time() - cpu_began
        # A model that had no core to itself was competing with the writers for theirs.
        self._takes_turns = self._needs_gil or used < _OWN_CORE_SHARE * (time.monotonic() - began)
        if self._takes_turns:
            self._bursts.charge(used)
        return has_more

    def _wait_for_writers(self) -> bool:
        """Waits for a burst of writes to end. Returns False if the thread was stopped."""
        while self._bursts.has_priority(takes_turns=self._takes_turns) and not self._stopped.wait(_BATCHING_SECONDS):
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
