"""Consolidation: its stages in order, in short transactions under a lease, and when it is due."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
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
from erstwhile.types.salience import Retention

_EPISODES_A_STEP = 200
_CHARACTERS_A_STEP = 1_000_000
_COMPRESSED_A_STEP = 2000
_RUNS_A_STEP = 20
_DRY_RUN_EPISODES = 1000
_DRY_RUN_IDS = 100
_POLL_SECONDS = 0.1


def read(entry: LogEntry, extraction: Extraction | None) -> SourceEpisode:
    """Runs each kind's extraction on an episode. This is the slow part, and needs no transaction."""
    source = SourceEpisode(entry, extraction)
    for kind in registry.kinds():
        source.finding(kind.extract)
    return source


def learn(work: UnitOfWork, sources: Sequence[SourceEpisode]) -> None:
    # An episode may have been forgotten since it was read, or consolidated by another process.
    states = strengths.at(work.tx, [source.entry.position for source in sources])
    pending = {position for position, strength in states.items() if not strength.consolidated}
    new = [source for source in sources if source.entry.position in pending]
    for kind in registry.kinds():
        kind.learn(work, new)
    work.save()
    strengths.change(work.tx, [source.entry.position for source in new], consolidated=True)


class _StoppedError(Exception):
    """The run can't go on now. What it has committed stays."""


class _UndoneError(Exception):
    """Rolls a dry run back."""


@dataclass
class Consolidation:
    store: Store
    workspace: str
    retention: Retention
    now: datetime
    # Held around each use of the store. It raises once the store is being closed.
    gate: Callable[[], AbstractContextManager[None]] = nullcontext
    deadline: float = float("inf")
    _holder: str = field(default_factory=lambda: secrets.token_hex(8))
    _counts: Counter[str] = field(default_factory=Counter)
    _promoted: set[str] = field(default_factory=set)
    _reinforced: set[str] = field(default_factory=set)
    _has_lease: bool = False
    # Until when it leaves the store to other writers.
    _rest: float = 0

    def whole(self, is_wanted: Callable[[Transaction], bool] | None = None) -> Consolidated:
        """Waits for a run that is under way. Given `is_wanted`, it leaves the work to that run instead."""
        finished, notices = None, []
        try:
            if through := self._begin(is_wanted):
                self._compress()
                while sources := self._read(through, _EPISODES_A_STEP):
                    with self._write() as tx:
                        self._learn(tx, sources)
                self._refresh_scheduled()
                self._prune()
                finished = self.now
        except _StoppedError as reason:
            notices = [f"{reason} The next run goes on from there."]
        finally:
            if self._has_lease:
                # If the store is out of reach, the lease runs out by itself.
                with suppress(UnavailableError), self.gate(), self.store.write(self.workspace) as tx:
                    service.release_lease(tx, self._holder, finished)
        return self._summary(notices)

    def dry(self) -> Consolidated:
        with self.store.read(self.workspace) as tx:
            through, unread = tx.state.last_position, strengths.count_unconsolidated(tx)
            self._counts["compressed"] = len(decay.compressible(tx, self.now, None))
            faded = decay.faded(tx, self.retention, self.now, None, ahead=True)
            first = faded[:_DRY_RUN_IDS]
            ids = [*episodes.ids_at(tx, first), *(entry.id for entry in knowledge.at(tx, first).values())]
            old = decay.old_runs(tx, self.retention, self.now, None)
        sources = self._read(through, _DRY_RUN_EPISODES, 10 * _CHARACTERS_A_STEP)
        if sources:
            with suppress(_UndoneError), self.store.write(self.workspace) as tx:
                for some in batches(sources, _EPISODES_A_STEP):
                    self._learn(tx, some)
                raise _UndoneError
        partly = f"What would be learned was counted on the first {len(sources):,} of {unread:,} new episodes."
        summary = self._summary(["A dry run: nothing was changed.", *[partly] * (len(sources) < unread)])
        return summary.model_copy(update={"pruned": len(faded) + len(old), "would_prune": [*ids, *old][:_DRY_RUN_IDS]})

    def _begin(self, is_wanted: Callable[[Transaction], bool] | None) -> int:
        """Takes the lease, and returns where the log ends. 0 if there is nothing to do."""
        with self.gate(), self.store.read(self.workspace) as tx:
            is_empty = not (tx.state.last_position or tx.state.last_run or state.any_expired(tx, self.now))
            if is_empty or (is_wanted and not is_wanted(tx)):
                return 0
        while True:
            with self.gate(), self.store.write(self.workspace) as tx:
                if is_wanted and not is_wanted(tx):
                    return 0
                if service.acquire_lease(tx, self._holder):
                    self._has_lease = True
                    decay.record_retention(tx, self.retention)
                    return max(tx.state.last_position, 1)
            if is_wanted or time.monotonic() >= self.deadline:
                raise _StoppedError("Another process is consolidating this workspace.")
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def _write(self) -> Iterator[Transaction]:
        if self._rest and time.monotonic() >= self.deadline:
            raise _StoppedError("The time ran out.")
        # Writers in other processes poll for the lock, and would seldom find it free without a pause.
        time.sleep(max(self._rest - time.monotonic(), 0))
        with self.gate(), self.store.write(self.workspace) as tx:
            began = time.monotonic()
            if not service.acquire_lease(tx, self._holder):
                raise _StoppedError("Another process took over.")
            yield tx
        self._rest = time.monotonic() + (time.monotonic() - began) / 2

    def _compress(self) -> None:
        while self._any(lambda tx: decay.compressible(tx, self.now, 1)):
            with self._write() as tx:
                positions = decay.compressible(tx, self.now, _COMPRESSED_A_STEP)
                strengths.compress(tx, positions)
            self._counts["compressed"] += len(positions)

    def _read(self, through: int, limit: int, room: int = _CHARACTERS_A_STEP) -> list[SourceEpisode]:
        with self.gate(), self.store.read(self.workspace) as tx:
            unread = strengths.unconsolidated(tx, limit, through)
            entries = episodes.at(tx, episodes.within_size(tx, unread, room)) if unread else {}
            found = extractions.at(tx, list(entries))
        return [read(entry, found.get(position)) for position, entry in sorted(entries.items())]

    def _learn(self, tx: Transaction, sources: Sequence[SourceEpisode]) -> None:
        shelf = UnitOfWork(tx, self.now)
        learn(shelf, sources)
        self._counts.update(entry.kind for entry in shelf.promoted)
        self._promoted.update(entry.id for entry in shelf.promoted)
        self._reinforced.update(entry.id for entry in shelf.reinforced)

    def _refresh_scheduled(self) -> None:
        """Brings the stored status of facts dated in the future, and of their rivals, up to the present."""
        after = 0
        while True:
            with self.gate(), self.store.read(self.workspace) as tx:
                scheduled = knowledge.page(tx, after, _EPISODES_A_STEP, statuses=["scheduled"])
            if not scheduled:
                return
            with self._write() as tx:
                shelf = UnitOfWork(tx, self.now)
                refresh(shelf, shelf.with_ids(fact.id for fact in scheduled).values())
                shelf.save()
            after = scheduled[-1].position

    def _prune(self) -> None:
        while self._any(lambda tx: decay.faded(tx, self.retention, self.now, 1)):
            with self._write() as tx:
                positions = decay.faded(tx, self.retention, self.now, _EPISODES_A_STEP)
                positions = list(episodes.within_size(tx, positions, 10 * _CHARACTERS_A_STEP))
                decay.prune(UnitOfWork(tx, self.now), positions)
            self._counts["pruned"] += len(positions)
        while self._any(lambda tx: decay.old_runs(tx, self.retention, self.now, 1) or state.any_expired(tx, self.now)):
            with self._write() as tx:
                state.remove_expired(tx, self.now)
                runs.remove(tx, old := decay.old_runs(tx, self.retention, self.now, _RUNS_A_STEP))
            self._counts["pruned"] += len(old)

    def _any(self, find: Callable[[Transaction], object]) -> bool:
        with self.gate(), self.store.read(self.workspace) as tx:
            return bool(find(tx))

    def _summary(self, notices: list[str]) -> Consolidated:
        return Consolidated(
            episodic_compressed=self._counts["compressed"],
            semantic_extracted=self._counts["fact"],
            competence_extracted=self._counts["competence"],
            plan_graphs_extracted=self._counts["plan"],
            duplicates_resolved=len(self._reinforced - self._promoted),
            pruned=self._counts["pruned"],
            notices=notices,
        )


# A program that has just opened its memory, or moved its clock, gets a moment to consolidate on its own terms.
GRACE_SECONDS = 2.0
# With many workspaces, each gets this long before the next has its turn.
_TURN_SECONDS = 30.0
_LOOK_EVERY_SECONDS = 60.0

Interval = timedelta | Literal["off"]


def next_run(tx: Transaction, interval: Interval) -> datetime | None:
    """One interval after the last run, or after the first episode was recorded."""
    last = service.last_consolidation(tx) or strengths.oldest_unconsolidated_time(tx)
    try:
        return last + interval if last and interval != "off" else None
    except OverflowError:
        return None


def is_due(tx: Transaction, interval: Interval, now: datetime) -> bool:
    # A last run far in the future was timed by a wrong clock, and must not put off all later ones.
    due = next_run(tx, interval)
    return due is not None and interval != "off" and (due <= now or due - now > 2 * interval + timedelta(days=1))


class Schedule:
    """Consolidates one workspace, or all, as each falls due."""

    def __init__(
        self, store: Store, worker: Worker, config: Config, now: Callable[[], datetime], workspace: str | None
    ) -> None:
        self._store = store
        self._worker = worker
        self._config = config
        self._now = now
        self._workspace = workspace
        self._due: list[str] = []
        self._next_look = 0.0

    def round(self) -> bool:
        """Runs what was found due at the last look, and looks again."""
        interval = self._config.consolidation_interval
        if interval == "off" or time.monotonic() < self._next_look:
            return False
        due, self._due = self._due, []
        for workspace in due:
            self._run(workspace, interval)
        self._due = self._look(interval)
        # Looking at every workspace costs more than looking at one.
        idle = 0 if self._workspace else min(interval.total_seconds() / 4, _LOOK_EVERY_SECONDS)
        self._next_look = time.monotonic() + (GRACE_SECONDS if self._due else idle)
        return False

    def _run(self, workspace: str, interval: timedelta) -> None:
        now = self._now()
        run = Consolidation(
            self._store, workspace, self._config.retention, now, self._worker.open, time.monotonic() + _TURN_SECONDS
        )
        run.whole(lambda tx: is_due(tx, interval, now))

    def _look(self, interval: timedelta) -> list[str]:
        due, now = [], self._now()
        with self._worker.open():
            runs = {self._workspace: None} if self._workspace else service.last_consolidations(self._store)
        for workspace, last in runs.items():
            if last is None or not timedelta(0) <= now - last < interval:
                with self._worker.open(), self._store.read(workspace) as tx:
                    due += [workspace] if is_due(tx, interval, now) else []
        return due
