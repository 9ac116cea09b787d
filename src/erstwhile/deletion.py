"""Forgetting. `SCOPE_STEPS` and `KEPT_TABLES` together list every table, and what forgetting removes from it.

Forgetting a scope runs every step. Forgetting a record, or the episodes that match filters, runs the same code on
fewer rows. Each leaves tombstones, so that an import can't bring the records back. `erasure` divides the work into
transactions, and scrubs the store afterwards.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from erstwhile.log import removal, streams
from erstwhile.log.removal import Erased
from erstwhile.records import registry, views
from erstwhile.records.evidence import refresh
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.search.entities import choices
from erstwhile.state import runs as run_records
from erstwhile.state import transfer
from erstwhile.store import Transaction, episodes, evidence, knowledge, pagination, runs, service, state, tombstones
from erstwhile.store.episodes import key_hash
from erstwhile.traces import quoted_messages
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import ALL_SCOPES, Scopes, Selection
from erstwhile.types.knowledge import Evidence, KnowledgeEntry
from erstwhile.types.runs import RUN_ID, Run

# The most rows that one call of a scope's step takes from its main table.
BATCH_SIZE = 100
_RUNS_PER_BATCH = 10

# Called with the ids of forgotten lesson submissions, which may have copies outside the store.
OnSubmissions = Callable[[Transaction, Sequence[str]], None]


def reach(tx: Transaction, positions: Collection[int]) -> set[int]:
    """These episodes with all that is erased with them: older versions, quoting traces and dependent observations."""
    quoting = quoted_messages.in_conversations(tx, episodes.chat_messages(tx, positions))
    return removal.with_dependants(tx, {*positions, *quoting})


def run_episodes(tx: Transaction, family: Sequence[Run], after: int = 0) -> list[int]:
    """The positions of these runs' events and traces. A scoped run names no other scope's episodes."""
    traces = episodes.with_ids(tx, [run.trace_id for run in family if run.trace_id])
    positions = []
    for run in family:
        owned = ALL_SCOPES if run.scope is None else Scopes(run.scope).owned
        positions += pagination.positions(tx, Selection(stream=run.id, scopes=owned), after=after)
        if (trace := traces.get(run.trace_id or "")) and trace.scope in owned and trace.position > after:
            positions.append(trace.position)
    return positions


@dataclass
class Deletion:
    """What one transaction forgets."""

    uow: UnitOfWork
    on_submissions: OnSubmissions
    episodes: list[Erased] = field(default_factory=list)

    @property
    def tx(self) -> Transaction:
        return self.uow.tx

    def forget_record(self, id: str) -> int:
        """Forgets an episode, a knowledge record or a run. Returns the number of records to report."""
        if not episodes.existing(self.tx, [id]) and self._forget_pruned(id):
            return 1
        if RUN_ID.fullmatch(id):
            family = run_records.family(self.tx, [id])
            self._forget_runs(family)
            return len(family) + len(self.episodes)
        record = views.find_owned(self.tx, id)
        if isinstance(record, LogEntry):
            self.forget_episodes([record.position])
            return len(self.episodes)
        kind = registry.kind_of(record.kind)
        rows = evidence.of_records(self.tx, [id]) if kind.forgets_stated_sources else []
        kind.before_forgetting(self.uow, record)
        self.forget_knowledge([record])
        stated = episodes.with_ids(self.tx, [row.source for row in rows if row.stated])
        self.forget_episodes([entry.position for entry in stated.values()])
        # The record itself is reported as forgotten, not as derived knowledge.
        self.uow.erased -= 1
        return 1

    def forget_episodes(self, positions: Collection[int]) -> None:
        """Forgets episodes with their older versions, what was learned from them alone, and their copies elsewhere."""
        start = len(self.episodes)
        self.rebuild(self.remove_episodes(sorted(reach(self.tx, positions))))
        self.forget_unmentioned({episode.scope for episode in self.episodes[start:]})

    def remove_episodes(self, positions: Sequence[int]) -> set[str]:
        """Removes exactly these episodes. Returns the ids of the knowledge records that the caller must `rebuild`."""
        erased = removal.forget(self.tx, positions)
        self.episodes += erased
        ids = [episode.id for episode in erased]
        keys = {key_hash(episode.scope, episode.key) for episode in erased if episode.key}
        run_records.forget_copies(self.tx, ids, self.uow.now)
        self.on_submissions(self.tx, [episode.id for episode in erased if episode.record_kind == "lesson_submission"])
        return self._withdraw(evidence.from_sources(self.tx, ids), keys, ids)

    def rebuild(self, ids: Collection[str]) -> None:
        """Rebuilds knowledge from the evidence that it has left, and deletes the records that have none."""
        start = len(self.uow.removed)
        refresh(self.uow, self.uow.with_ids(sorted(ids)).values())
        self.uow.save()
        run_records.forget_copies(self.tx, self.uow.removed[start:], self.uow.now)

    def forget_unmentioned(self, scopes: Collection[str | None]) -> None:
        """Forgets the merges and splits of names that these scopes' remaining episodes don't mention."""
        tombstones.add(self.tx, [transfer.mark(note) for note in choices.remove_unmentioned(self.tx, scopes)])

    def forget_knowledge(self, entries: Sequence[KnowledgeEntry]) -> None:
        """Forgets knowledge records and their evidence. Their source episodes stay."""
        start = len(self.uow.removed)
        self.uow.erase(self.uow.track(entries), permanently=True)
        for kind, members in registry.by_kind(entries):
            kind.after_forgetting(self.uow, members)
        self.uow.save()
        run_records.forget_copies(self.tx, self.uow.removed[start:], self.uow.now)

    def forget_run_records(self, family: Sequence[Run]) -> None:
        """Forgets runs with their steps. Their episodes and streams stay."""
        ids = [run.id for run in family]
        run_records.forget(self.tx, ids, self.uow.now)
        run_records.forget_copies(self.tx, ids, self.uow.now)
        self.uow.removed += ids

    def forget_scope(self, scope: str) -> None:
        for step in SCOPE_STEPS:
            while step.run(self, scope):
                pass

    def _forget_pruned(self, id: str) -> bool:
        """Removes a pruned episode's evidence and id. Returns False if there is none that the call owns."""
        rows, tombstone = evidence.from_sources(self.tx, [id]), tombstones.of_pruned(self.tx, id)
        scopes = [entry.scope for entry in self.uow.with_ids(row.record for row in rows).values()]
        scopes += [tombstone.scope] if tombstone else []
        if not (rows or tombstone) or any(scope not in self.tx.scopes.owned for scope in scopes):
            return False
        removal.forget_pruned(self.tx, [id])
        self.rebuild(self._withdraw(rows, {row.witness for row in rows}, [id]))
        run_records.forget_copies(self.tx, [id], self.uow.now)
        return True

    def _withdraw(self, rows: list[Evidence], witnesses: set[str], forgotten: Collection[str]) -> set[str]:
        # The older versions of a key that were pruned can be found only by the `witness` of their evidence.
        versions = evidence.from_witnesses(self.tx, witnesses)
        stored = episodes.existing(self.tx, [row.source for row in versions])
        orphaned = {(row.record, row.source): row for row in [*rows, *versions] if row.source not in stored}
        removal.forget_pruned(self.tx, sorted({source for _, source in orphaned}.difference(forgotten)))
        evidence.remove(self.tx, list(orphaned.values()))
        return {record for record, _ in orphaned}

    def _forget_runs(self, family: Sequence[Run]) -> None:
        """Forgets runs with their steps, traces and streams."""
        positions = run_episodes(self.tx, family)
        self.forget_run_records(family)
        self.forget_episodes(positions)
        streams.erase_if_empty(self.tx, [run.id for run in family])

    def _scope_knowledge(self, scope: str) -> bool:
        # A scope's knowledge may have outlived all its episodes.
        if pruned := tombstones.pruned_in_scope(self.tx, scope, BATCH_SIZE):
            removal.forget_pruned(self.tx, pruned)
            return True
        if not (entries := knowledge.in_scope(self.tx, scope, BATCH_SIZE)):
            return False
        sources = {row.source for row in evidence.of_records(self.tx, [entry.id for entry in entries])}
        removal.forget_pruned(self.tx, sorted(sources))
        start = len(self.uow.removed)
        self.forget_knowledge(entries)
        # A record of a later batch may have gone with these.
        tombstones.add(self.tx, [key for id in self.uow.removed[start:] for key in removal.tombstone_digests(id, None)])
        return True

    def _scope_values(self, scope: str) -> bool:
        values = state.remove_scope(self.tx, scope, BATCH_SIZE)
        tombstones.add(self.tx, [transfer.mark(value) for value in values])
        self.uow.removed += [value.key for value in values]
        return bool(values)

    def _scope_requests(self, scope: str) -> bool:
        return service.remove_receipts(self.tx, scope, 5 * BATCH_SIZE) > 0

    def _scope_runs(self, scope: str) -> bool:
        if ids := runs.ids_in_scope(self.tx, scope, _RUNS_PER_BATCH):
            self._forget_runs([run for run in run_records.family(self.tx, ids) if run.scope in (scope, None)])
        return bool(ids)

    def _scope_episodes(self, scope: str) -> bool:
        if positions := pagination.positions(self.tx, Selection(scopes=Scopes(scope).owned), limit=BATCH_SIZE):
            self.forget_episodes(positions)
        return bool(positions)

    def _scope_streams(self, scope: str) -> bool:
        self.forget_empty_swarms()
        removed, has_found = streams.forget_scope(self.tx, scope, BATCH_SIZE)
        self.uow.removed += removed
        return has_found

    def forget_empty_swarms(self) -> None:
        """Removes the shared swarm streams that this transaction has left without events."""
        written_to = {episode.stream for episode in self.episodes}
        self.uow.removed += streams.erase_if_empty(self.tx, streams.shared_swarms(self.tx, written_to))


class Step(NamedTuple):
    # Removes one batch, and returns whether there was one.
    run: Callable[[Deletion, str], bool]
    # The tables from which the step deletes rows.
    tables: tuple[str, ...]


# Episodes and knowledge both have rows in these. Removing a passage also removes it from the engine's own indexes.
_INDEX_TABLES = ("passages", "term_counts", "vectors", "facets", "strengths", "jobs")

SCOPE_STEPS = (
    # A pruned episode's tombstone loses its id and scope.
    Step(Deletion._scope_knowledge, ("knowledge", "knowledge_terms", "evidence", "tombstones", *_INDEX_TABLES)),
    Step(Deletion._scope_values, ("notes",)),
    Step(Deletion._scope_requests, ("receipts",)),
    Step(Deletion._scope_runs, ("runs", "steps", "sightings")),
    Step(
        Deletion._scope_episodes,
        ("episodes", "extractions", "mentions", "person_names", "task_updates", "tickets", "tallies", *_INDEX_TABLES),
    ),
    Step(Deletion._scope_streams, ("streams",)),
)

# The tables that forgetting leaves, and why that is safe.
KEPT_TABLES = {
    "workspaces": "counters and settings only",
    "erasures": "an erasure's scope is removed when it ends",
    "erasure_marks": "each is removed with its record",
    "schedules": "the time and lease of consolidation only",
}

# The tables that `close_scope` empties of a scope, before any step runs.
CLOSED_TABLES = ("api_keys", "outbox")


def close_scope(tx: Transaction, scope: str) -> None:
    """Stops a scope's unsent lessons and its keys. A scoped key may clear its own data, and revokes nothing."""
    service.remove_scope_from_outbox(tx, scope)
    if not tx.scopes.is_fixed:
        service.remove_keys(tx, scope)
