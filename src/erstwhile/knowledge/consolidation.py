"""Consolidation, which runs its stages in short transactions under a lease, and its schedule."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Literal

from erstwhile.config import Config
from erstwhile.enrichment.worker import Worker
from erstwhile.errors import UnavailableError
from erstwhile.knowledge import decay
from erstwhile.records import registry
from erstwhile.records.evidence import refresh
from erstwhile.records.registry import SourceEpisode
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Store, Transaction, episodes, extractions, knowledge, runs, service, state, strengths
from erstwhile.store.base import batches
from erstwhile.types.consolidation import Consolidated
from erstwhile.types.episodes import Extraction, LogEntry
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.salience import Retention

_EPISODES_PER_BATCH = 200
_CHARACTERS_PER_BATCH = 1_000_000
_COMPRESSIONS_PER_BATCH = 2000
_RUNS_PER_BATCH = 20
_DRY_RUN_EPISODES = 1000
_DRY_RUN_IDS = 100
_POLL_SECONDS = 0.1
# A due run is delayed, so that a program that has just opened its memory or moved its clock can consolidate first.
GRACE_SECONDS = 2.0
# With many workspaces, this limit keeps one from delaying the others.
_SECONDS_PER_WORKSPACE = 30.0
_MAX_CHECK_INTERVAL_SECONDS = 60.0

Interval = timedelta | Literal["off"]


def extract(entry: LogEntry, extraction: Extraction | None) -> SourceEpisode:
    """Runs each kind's extraction on an episode. This is the slow part, and needs no transaction."""
    source = SourceEpisode(entry, extraction)
    for kind in registry.kinds():
        source.extracted(kind.extract)
    return source


def learn(uow: UnitOfWork, sources: Sequence[SourceEpisode]) -> None:
    # An episode may have been forgotten since it was read, or consolidated by another process.
    states = strengths.at(uow.tx, [source.entry.position for source in sources])
    pending = {position for position, strength in states.items() if not strength.consolidated}
    new = [source for source in sources if source.entry.position in pending]
    for kind in registry.kinds():
        kind.learn(uow, new)
    uow.save()
    strengths.change(uow.tx, [source.entry.position for source in new], consolidated=True)


class _StoppedError(Exception):
    """Stops the run. Its committed batches are kept."""


class _RollbackError(Exception):
    """Rolls a dry run back."""


@dataclass
class Consolidation:
    store: Store
    workspace: str
    retention: Retention
    now: datetime
    # Held around each use of the store. It raises once the store is being closed.
    guard: Callable[[], AbstractContextManager[None]] = nullcontext
    deadline: float = float("inf")
    _holder: str = field(default_factory=lambda: secrets.token_hex(8))
    _counts: Counter[str] = field(default_factory=Counter)
    _promoted: set[str] = field(default_factory=set)
    _reinforced: set[str] = field(default_factory=set)
    _has_lease: bool = False
    # The end of the pause after a write, which lets other writers take the lock.
    _pause_until: float = 0

    def run(self, should_run: Callable[[Transaction], bool] | None = None) -> Consolidated:
        """Runs every stage, after waiting for any run in progress. With `should_run`, it stops instead of waiting."""
        finished, notices = None, []
        try:
            if through := self._begin(should_run):
                self._compress()
                while sources := self._read(through, _EPISODES_PER_BATCH):
                    with self._write() as tx:
                        self._learn(tx, sources)
                # Facts dated in the future may have come to hold, and to conflict with others.
                self._refresh(partial(knowledge.page, statuses=["scheduled"]))
                for kind in registry.kinds():
                    self._refresh(kind.outdated)
                self._prune()
                finished = self.now
        except _StoppedError as reason:
            notices = [f"{reason} The next run continues from there."]
        finally:
            if self._has_lease:
                # If the store is unavailable, the lease expires.
                with suppress(UnavailableError), self.guard(), self.store.write(self.workspace) as tx:
                    service.release_lease(tx, self._holder, finished)
        return self._summary(notices)

    def dry_run(self) -> Consolidated:
        with self.store.read(self.workspace) as tx:
            through, unread = tx.state.last_position, strengths.count_unconsolidated(tx)
            self._counts["compressed"] = len(decay.compressible(tx, self.now, None))
            faded = decay.faded(tx, self.retention, self.now, None, ahead=True)
            first = faded[:_DRY_RUN_IDS]
            ids = [*episodes.ids_at(tx, first), *(entry.id for entry in knowledge.at(tx, first).values())]
            old_runs = decay.old_runs(tx, self.retention, self.now, None)
        sources = self._read(through, _DRY_RUN_EPISODES, 10 * _CHARACTERS_PER_BATCH)
        if sources:
            with suppress(_RollbackError), self.store.write(self.workspace) as tx:
                for batch in batches(sources, _EPISODES_PER_BATCH):
                    self._learn(tx, batch)
                raise _RollbackError
        sample_notice = f"What would be learned was counted on the first {len(sources):,} of {unread:,} new episodes."
        summary = self._summary(["A dry run: nothing was changed.", *[sample_notice] * (len(sources) < unread)])
        return summary.model_copy(
            update={"pruned": len(faded) + len(old_runs), "would_prune": [*ids, *old_runs][:_DRY_RUN_IDS]}
        )

    def _begin(self, should_run: Callable[[Transaction], bool] | None) -> int:
        """Acquires the lease and returns the log's last position, or 0 if there is nothing to do."""
        with self.guard(), self.store.read(self.workspace) as tx:
            is_empty = not (tx.state.last_position or tx.state.last_run or state.any_expired(tx, self.now))
            if is_empty or (should_run and not should_run(tx)):
                return 0
        while True:
            with self.guard(), self.store.write(self.workspace) as tx:
                if should_run and not should_run(tx):
                    return 0
                if service.acquire_lease(tx, self._holder):
                    self._has_lease = True
                    decay.record_retention(tx, self.retention)
                    return max(tx.state.last_position, 1)
            if should_run or time.monotonic() >= self.deadline:
                raise _StoppedError("Another process is consolidating this workspace.")
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def _write(self) -> Iterator[Transaction]:
        if self._pause_until and time.monotonic() >= self.deadline:
            raise _StoppedError("The time ran out.")
        # Writers in other processes poll for the lock, and would seldom find it free without a pause.
        time.sleep(max(self._pause_until - time.monotonic(), 0))
        with self.guard(), self.store.write(self.workspace) as tx:
            started = time.monotonic()
            if tx.state.open_erasures:
                # A writer sees the hidden records, and must neither learn from them nor prune them.
                raise _StoppedError("An erasure is in progress.")
            if not service.acquire_lease(tx, self._holder):
                raise _StoppedError("Another process took over the consolidation.")
            yield tx
        self._pause_until = time.monotonic() + (time.monotonic() - started) / 2

    def _compress(self) -> None:
        while self._exists(lambda tx: decay.compressible(tx, self.now, 1)):
            with self._write() as tx:
                positions = decay.compressible(tx, self.now, _COMPRESSIONS_PER_BATCH)
                strengths.compress(tx, positions)
            self._counts["compressed"] += len(positions)

    def _read(self, through: int, limit: int, max_characters: int = _CHARACTERS_PER_BATCH) -> list[SourceEpisode]:
        with self._reading() as tx:
            unread = strengths.unconsolidated(tx, limit, through)
            entries = episodes.at(tx, episodes.within_size(tx, unread, max_characters)) if unread else {}
            extracted = extractions.at(tx, list(entries))
        return [extract(entry, extracted.get(position)) for position, entry in sorted(entries.items())]

    @contextmanager
    def _reading(self) -> Iterator[Transaction]:
        with self.guard(), self.store.read(self.workspace) as tx:
            yield tx

    def _learn(self, tx: Transaction, sources: Sequence[SourceEpisode]) -> None:
        uow = UnitOfWork(tx, self.now)
        learn(uow, sources)
        self._counts.update(entry.kind for entry in uow.promoted)
        self._promoted.update(entry.id for entry in uow.promoted)
        self._reinforced.update(entry.id for entry in uow.reinforced)

    def _refresh(self, page: Callable[[Transaction, int, int], list[KnowledgeEntry]]) -> None:
        """Rebuilds the records that `page` lists, given the last position and a limit."""
        after = 0
        while True:
            with self._reading() as tx:
                entries = page(tx, after, _EPISODES_PER_BATCH)
            if not entries:
                return
            with self._write() as tx:
                uow = UnitOfWork(tx, self.now)
                refresh(uow, uow.with_ids(entry.id for entry in entries).values())
                uow.save()
            after = entries[-1].position

    def _prune(self) -> None:
        while self._exists(lambda tx: decay.faded(tx, self.retention, self.now, 1)):
            with self._write() as tx:
                positions = decay.faded(tx, self.retention, self.now, _EPISODES_PER_BATCH)
                positions = list(episodes.within_size(tx, positions, 10 * _CHARACTERS_PER_BATCH))
                decay.prune(UnitOfWork(tx, self.now), positions)
            self._counts["pruned"] += len(positions)
        while self._exists(
            lambda tx: decay.old_runs(tx, self.retention, self.now, 1) or state.any_expired(tx, self.now)
        ):
            with self._write() as tx:
                state.remove_expired(tx, self.now)
                runs.remove(tx, old := decay.old_runs(tx, self.retention, self.now, _RUNS_PER_BATCH))
            self._counts["pruned"] += len(old)

    def _exists(self, find: Callable[[Transaction], object]) -> bool:
        with self.guard(), self.store.read(self.workspace) as tx:
            return bool(find(tx))

    def _summary(self, notices: list[str]) -> Consolidated:
        created = {kind.report_field: self._counts[kind.name] for kind in registry.kinds() if kind.report_field}
        report = Consolidated(
            episodic_compressed=self._counts["compressed"],
            duplicates_resolved=len(self._reinforced - self._promoted),
            pruned=self._counts["pruned"],
            notices=notices,
        )
        return report.model_copy(update=created)


def next_run(tx: Transaction, interval: Interval) -> datetime | None:
    """One interval after the last run, or after the first episode was recorded."""
    last = service.last_consolidation(tx) or strengths.oldest_unconsolidated_time(tx)
    try:
        return last + interval if last and interval != "off" else None
    except OverflowError:
        return None


def is_due(tx: Transaction, interval: Interval, now: datetime) -> bool:
    # A last run far in the future came from a wrong clock, and must not delay all later runs.
    due = next_run(tx, interval)
    return due is not None and interval != "off" and (due <= now or due - now > 2 * interval + timedelta(days=1))


class Schedule:
    """Consolidates one workspace, or all, as each falls due."""

    def __init__(
        self,
        store: Store,
        worker: Worker,
        config: Config,
        now: Callable[[], datetime],
        workspace: str | None,
    ) -> None:
        self._store = store
        self._worker = worker
        self._config = config
        self._now = now
        self._workspace = workspace
        self._due: list[str] = []
        self._next_check = 0.0

    def poll(self) -> bool:
        """Consolidates the workspaces that were due at the last check, and checks again."""
        interval = self._config.consolidation_interval
        if interval == "off" or time.monotonic() < self._next_check:
            return False
        due, self._due = self._due, []
        for workspace in due:
            self._run(workspace, interval)
        self._due = self._due_workspaces(interval)
        # Checking every workspace is expensive, so it is done less often.
        idle = 0 if self._workspace else min(interval.total_seconds() / 4, _MAX_CHECK_INTERVAL_SECONDS)
        self._next_check = time.monotonic() + (GRACE_SECONDS if self._due else idle)
        return False

    def _run(self, workspace: str, interval: timedelta) -> None:
        now = self._now()
        consolidation = Consolidation(
            self._store,
            workspace,
            self._config.retention,
            now,
            self._worker.open,
            time.monotonic() + _SECONDS_PER_WORKSPACE,
        )
        consolidation.run(lambda tx: is_due(tx, interval, now))

    def _due_workspaces(self, interval: timedelta) -> list[str]:
        due, now = [], self._now()
        with self._worker.open():
            runs = {self._workspace: None} if self._workspace else service.last_consolidations(self._store)
        for workspace, last in runs.items():
            if last is None or not timedelta(0) <= now - last < interval:
                with self._worker.open(), self._store.read(workspace) as tx:
                    due += [workspace] if is_due(tx, interval, now) else []
        return due
