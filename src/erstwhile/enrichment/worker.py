"""The queue's worker: it leases jobs, runs them outside any transaction, and saves the results."""

import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from erstwhile.errors import ConflictError, UnavailableError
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

    def __init__(self, store: Store, kinds: Sequence[Job]) -> None:
        self._store = store
        self.kinds = kinds
        self.is_stopped = False
        self._leases: dict[str, tuple[str, jobs.Kind, list[int]]] = {}
        self._condition = threading.Condition()
        self._store_users = 0

    def step(self, workspace: str, job: Job, through: int | None = None, *, only: bool = False) -> bool:
        """Runs one batch of jobs, or with `only` the job at `through`. Returns False if no job was due."""
        after = through - 1 if only and through else 0
        with self.open(), self._store.read(workspace) as tx:
            if not jobs.due(tx, job.kind, 1, through, after) or job.blocked_reason(tx):
                return False
        holder = secrets.token_hex(8)
        with self.open(), self._store.write(workspace) as tx:
            positions = jobs.due(tx, job.kind, job.batch_size, through, after)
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
            result = job.compute(work)
        except UnavailableError as error:
            with self.open(), self._store.write(workspace) as tx:
                for position in positions:
                    jobs.fail(tx, job.kind, position, holder, str(error))
            raise
        with self.open(), self._store.write(workspace) as tx:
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
            backlog = self.backlog(tx)
        notices += backlog.notices
        return Flushed(
            pending=backlog.pending, failed=backlog.failed, notices=notices, settled=settled, through=through
        )

    def catch_up(self, workspace: str, kind: jobs.Kind, seconds: float) -> bool:
        """Runs the pending jobs of one kind. Returns False if some are left."""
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
                    if not jobs.any_open(tx, job.kind, through) or job.blocked_reason(tx):
                        return True
                time.sleep(_POLL_SECONDS)
            if time.monotonic() >= deadline:
                return False

    def backlog(self, tx: Transaction) -> Backlog:
        pending, failed = jobs.count(tx, [job.kind for job in self.kinds])
        notices = [reason for job in self.kinds if (reason := job.blocked_reason(tx))]
        return Backlog(pending=pending, failed=failed, notices=notices)

    def stop(self) -> None:
        """Releases the leased jobs without waiting for a model. The store is not touched after this."""
        with self._condition:
            self.is_stopped = True
            self._condition.wait_for(lambda: not self._store_users)
        for holder in list(self._leases):
            # If the store is unreachable, the lease expires by itself.
            with suppress(UnavailableError):
                self._release(holder)

    @contextmanager
    def open(self) -> Iterator[None]:
        """Held while the store is in use, so that `stop` can wait for it."""
        with self._condition:
            if self.is_stopped:
                raise UnavailableError("this memory is closed")
            self._store_users += 1
        try:
            yield
        finally:
            with self._condition:
                self._store_users -= 1
                self._condition.notify_all()
