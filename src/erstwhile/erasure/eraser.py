"""Running erasures to their end, and scrubbing the store once for a burst of them.

Both are recorded in the store, so whichever process comes next finishes what a killed one left.
"""

import atexit
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple
from weakref import WeakValueDictionary

from erstwhile.deletion import Deletion, OnSubmissions
from erstwhile.enrichment.worker import BackgroundThread, Worker
from erstwhile.erasure import steps
from erstwhile.erasure.targets import Plan, Target, WholeScope
from erstwhile.errors import UnavailableError
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Store, Transaction, erasures
from erstwhile.store.erasures import Erasure, Unfinished

logger = logging.getLogger("erstwhile")

# A burst of erasures has ended when nothing was erased for this long. One that goes on is scrubbed anyway.
QUIET_SECONDS = 5.0
MAX_DELAY_SECONDS = 35.0
# Of a step's time. Other processes poll for SQLite's lock, and would never find it free without a pause.
_PAUSE_SHARE = 0.5


class ErasureInProgressError(UnavailableError):
    """A write depends on records that are being erased. It can be repeated once these erasures have ended."""

    def __init__(self, ids: list[str]) -> None:
        super().__init__("an erasure of these records is in progress; try again")
        self.ids = ids


def check_writable(tx: Transaction, written: Collection[str | None], *, only_adds: bool) -> None:
    """Writers see the hidden records, so one that could build on them must wait for their erasure."""

    def conflicts(erasure: Erasure) -> bool:
        if erasure.is_whole_scope and erasure.scopes.name in written:
            return True
        return not only_adds and (tx.scopes.is_all or any(scope in erasure.scopes.owned for scope in written))

    if ids := [erasure.id for erasure in erasures.in_progress(tx) if conflicts(erasure)]:
        raise ErasureInProgressError(ids)


class Outcome(NamedTuple):
    """An erasure's counts, as its receipt stores them."""

    forgotten: int
    knowledge: int
    removed: int
    # Set for a large erasure, whose own counts are added to these once it ends.
    erasure: str | None = None


class Eraser:
    def __init__(
        self,
        store: Store,
        worker: Worker,
        now: Callable[[], datetime],
        on_submissions: OnSubmissions,
        home: str,
        *,
        rewrite: bool,
    ) -> None:
        self._store = store
        self._worker = worker
        self._now = now
        self._on_submissions = on_submissions
        # The workspace whose abandoned erasures this process finishes, or None for all.
        self._home: str | None = home
        self._rewrite = rewrite
        self._process = os.getpid()
        self._guard = threading.Lock()
        self._running: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._scrubbing = threading.Lock()
        self._thread: BackgroundThread | None = None
        self._is_polling = self._has_work = False
        self._seen: dict[str, Unfinished] = {}
        self._looked_at, self._due_at = -math.inf, math.inf

    def deletion(self, tx: Transaction, now: datetime) -> Deletion:
        return Deletion(UnitOfWork(tx, now), self._on_submissions)

    def begin(self, tx: Transaction, now: datetime, plan: Plan) -> Outcome:
        """Erases a small plan, or hides a large one. The caller then passes the outcome to `complete`."""
        deletion = self.deletion(tx, now)
        if plan.is_large:
            id, count = steps.begin(deletion, plan)
            outcome = Outcome(count, 0, 1, id)
        else:
            count = plan.target.forget(deletion)
            outcome = Outcome(count, deletion.uow.erased, count + len(deletion.episodes) + len(deletion.uow.removed))
        # A scope's keys and receipts aren't counted.
        if outcome.removed or isinstance(plan.target, WholeScope):
            erasures.note_unscrubbed(tx)
        return outcome

    def complete(self, workspace: str, target: Target, outcome: Outcome) -> Outcome:
        """Runs the erasure to its end, schedules the scrub, and returns the final counts."""
        self._schedule()
        if outcome.erasure is None or (erasure := self.finish(workspace, outcome.erasure)) is None:
            return outcome
        forgotten = outcome.forgotten + erasure.episodes * target.reports_episodes
        return outcome._replace(forgotten=forgotten, knowledge=erasure.knowledge)

    def finish(self, workspace: str, id: str) -> Erasure | None:
        """Runs an erasure's remaining steps. Other processes may be running some of them too."""
        with self._guard:
            running = self._running.setdefault(id, threading.Lock())
        with running:
            with self._store.read(workspace) as tx:
                erasure = erasures.find(tx, id)
            while erasure and not erasure.ended_at:
                with self._store.write(workspace, erasure.scopes) as tx:
                    began = time.monotonic()
                    if (erasure := erasures.find(tx, id)) and not erasure.ended_at:
                        steps.advance(self.deletion(tx, self._now()), erasure)
                        erasures.note_unscrubbed(tx)
                if self._store.has_one_writer:
                    time.sleep((time.monotonic() - began) * _PAUSE_SHARE)
        self._schedule()
        return erasure

    def finish_all(self, workspace: str) -> None:
        """For work that needs the whole workspace, without hidden records."""
        with self._store.read(workspace) as tx:
            ids = [erasure.id for erasure in erasures.in_progress(tx)]
        if ids and not self._store.is_read_only():
            for id in ids:
                self.finish(workspace, id)

    def scrub(self, *, always: bool = False) -> list[str]:
        """Removes the erased bytes from the disk, if there are any. Returns notices about those that remain."""
        try:
            with self._scrubbing:
                owed = {name: work for name, work in erasures.unfinished(self._store).items() if not work.open_erasures}
                if not (owed or always) or self._store.is_read_only():
                    return []
                notices = self._store.scrub(rewrite=self._rewrite)
                self._due_at = math.inf
                for workspace, work in owed.items():
                    with self._store.write(workspace) as tx:
                        if tx.state.unscrubbed == work.unscrubbed:
                            tx.state.unscrubbed = 0
                return notices
        except UnavailableError as error:
            self._due_at = math.inf
            return [f"The erased bytes stay until a later attempt to remove them, because {error}."]

    def resume(self) -> None:
        """Schedules what an earlier process left. A damaged store must still open, to be salvaged."""
        with suppress(UnavailableError):
            if self._unfinished():
                self._schedule()

    def poll_in_background(self, workspace: str | None) -> None:
        """Keeps looking for what other processes leave, in one workspace or in all."""
        self._home, self._is_polling = workspace, True
        self._start()

    def _unfinished(self) -> dict[str, Unfinished]:
        found = erasures.unfinished(self._store)
        ours = {name: work for name, work in found.items() if not work.open_erasures or self._home in (None, name)}
        return {} if not ours or self._store.is_read_only() else ours

    def _schedule(self) -> None:
        self._has_work = True
        self._start()

    def _start(self) -> None:
        with self._guard:
            if self._thread is None and not self._worker.is_stopped:
                self._looked_at = time.monotonic()
                self._thread = BackgroundThread(self._worker, "erase", self._poll)
                self._thread.start()
                atexit.register(self._at_exit)

    def _poll(self) -> bool:
        now = time.monotonic()
        if not (self._has_work or self._is_polling) or now - self._looked_at < QUIET_SECONDS:
            return False
        with self._worker.open():
            self._has_work, self._looked_at = False, now
            try:
                found = self._unfinished()
            except UnavailableError:
                self._has_work = True
                raise
            earlier, self._seen = self._seen, found
            self._has_work |= bool(found)
            self._due_at = min(self._due_at, now + MAX_DELAY_SECONDS) if found else math.inf
            # Every step changes `unscrubbed`, so an erasure that shows no change has lost its process.
            idle = [name for name, work in found.items() if work == earlier.get(name)]
            if found and (len(idle) == len(found) or now >= self._due_at):
                self._settle(name for name in idle if found[name].open_erasures)
        return False

    def _settle(self, workspaces: Iterable[str]) -> None:
        for workspace in workspaces:
            self.finish_all(workspace)
        for notice in self.scrub():
            logger.warning("%s", notice)
            # A rewrite that fails, as on a full disk, is costly to repeat.
            self._looked_at = time.monotonic() + MAX_DELAY_SECONDS

    def close(self) -> None:
        """Finishes what this process erased, or found unfinished."""
        with self._guard:
            thread = self._thread
        if thread is None:
            return
        atexit.unregister(self._at_exit)
        thread.stop()
        if self._has_work:
            # The store keeps the record of whatever is left.
            with suppress(UnavailableError):
                self._settle(name for name, work in self._unfinished().items() if work.open_erasures)
            self._has_work = False

    def _at_exit(self) -> None:
        if os.getpid() == self._process:
            self.close()
