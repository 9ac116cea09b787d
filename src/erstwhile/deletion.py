"""Forgetting. `SCOPE_STEPS` and `KEPT_TABLES` together list every table, and what forgetting removes from it.

Forgetting a scope runs every step. Forgetting a record, or the episodes that match filters, runs the same code on
fewer rows. Each leaves tombstones, so that an import can't bring the records back. The caller then scrubs the store.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from erstwhile.log import reader, removal, streams
from erstwhile.log.removal import Erased
from erstwhile.records import registry, views
from erstwhile.records.evidence import withdraw
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.search.entities import choices
from erstwhile.state import runs as run_records
from erstwhile.state import transfer
from erstwhile.store import Transaction, episodes, evidence, knowledge, pagination, runs, service, state, tombstones
from erstwhile.store.base import batches
from erstwhile.store.episodes import key_hash
from erstwhile.traces import quoted_messages
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Filters, Selection
from erstwhile.types.knowledge import Evidence, KnowledgeEntry
from erstwhile.types.runs import RUN_ID, Run


def matching(tx: Transaction, filters: Filters) -> list[int]:
    """The positions of the episodes that pass the filters and that the call owns."""
    return pagination.positions(tx, replace(reader.selection(tx, filters, with_archived=True), scopes=tx.scopes.owned))


@dataclass
class Deletion:
    """What one transaction forgets."""

    uow: UnitOfWork
    # Called with the ids of forgotten lesson submissions, which may have copies outside the store.
    on_submissions: Callable[[Transaction, Sequence[str]], None]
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

    def forget_episodes(self, positions: Sequence[int]) -> None:
        """Forgets episodes with their older versions, what was learned from them alone, and their copies elsewhere."""
        entries = (entry for batch in batches(positions, 200) for entry in episodes.at(self.tx, batch).values())
        erased = removal.forget(self.tx, sorted({*positions, *quoted_messages.in_conversations(self.tx, entries)}))
        self.episodes += erased
        ids = [episode.id for episode in erased]
        keys = {key_hash(episode.scope, episode.key) for episode in erased if episode.key}
        self._withdraw(evidence.from_sources(self.tx, ids), keys)
        run_records.forget_copies(self.tx, [*self.uow.removed, *ids])
        self.on_submissions(self.tx, [episode.id for episode in erased if episode.record_kind == "lesson_submission"])
        unmentioned = choices.remove_unmentioned(self.tx, {episode.scope for episode in erased})
        tombstones.add(self.tx, [transfer.mark(note) for note in unmentioned])

    def forget_knowledge(self, entries: Sequence[KnowledgeEntry]) -> None:
        """Forgets knowledge records and their evidence. Their source episodes stay."""
        self.uow.erase(self.uow.track(entries), permanently=True)
        for kind, members in registry.by_kind(entries):
            kind.after_forgetting(self.uow, members)
        self.uow.save()

    def forget_scope(self, scope: str) -> None:
        for step in SCOPE_STEPS:
            step.run(self, scope)

    def _forget_pruned(self, id: str) -> bool:
        """Removes a pruned episode's evidence and id. Returns False if there is none that the call owns."""
        rows, tombstone = evidence.from_sources(self.tx, [id]), tombstones.of_pruned(self.tx, id)
        scopes = [entry.scope for entry in self.uow.with_ids(row.record for row in rows).values()]
        scopes += [tombstone.scope] if tombstone else []
        if not (rows or tombstone) or any(scope not in self.tx.scopes.owned for scope in scopes):
            return False
        removal.forget_pruned(self.tx, [id])
        self._withdraw(rows, {row.witness for row in rows})
        run_records.forget_copies(self.tx, [*self.uow.removed, id])
        return True

    def _withdraw(self, rows: list[Evidence], witnesses: set[str]) -> None:
        # The older versions of a key that were pruned can be found only by the `witness` of their evidence.
        versions = evidence.from_witnesses(self.tx, witnesses)
        stored = episodes.existing(self.tx, [row.source for row in versions])
        orphaned = {(row.record, row.source): row for row in [*rows, *versions] if row.source not in stored}
        removal.forget_pruned(self.tx, [source for _, source in orphaned])
        withdraw(self.uow, list(orphaned.values()))
        self.uow.save()

    def _forget_runs(self, family: Sequence[Run]) -> None:
        """Forgets runs with their steps, traces and streams."""
        ids = [run.id for run in family]
        traces = episodes.with_ids(self.tx, [run.trace_id for run in family if run.trace_id]).values()
        events = [position for id in ids for position in pagination.positions(self.tx, Selection(stream=id))]
        run_records.forget(self.tx, ids)
        self.uow.removed += ids
        self.forget_episodes([*events, *(trace.position for trace in traces)])
        streams.erase(self.tx, ids)

    def _scope_knowledge(self, scope: str) -> None:
        # A scope's knowledge may have outlived all its episodes.
        entries = knowledge.in_scope(self.tx, scope)
        sources = {row.source for row in evidence.of_records(self.tx, [entry.id for entry in entries])}
        removal.forget_pruned(self.tx, [*sources, *tombstones.pruned_in_scope(self.tx, scope)])
        self.forget_knowledge(entries)

    def _scope_values(self, scope: str) -> None:
        values = state.remove_scope(self.tx, scope)
        tombstones.add(self.tx, [transfer.mark(value) for value in values])
        self.uow.removed += [value.key for value in values]

    def _scope_requests(self, scope: str) -> None:
        service.remove_receipts(self.tx, scope)
        service.remove_scope_from_outbox(self.tx, scope)

    def _scope_runs(self, scope: str) -> None:
        family = run_records.family(self.tx, runs.ids_in_scope(self.tx, scope))
        self._forget_runs([run for run in family if run.scope in (scope, None)])

    def _scope_episodes(self, scope: str) -> None:
        self.forget_episodes(matching(self.tx, Filters()))

    def _scope_streams(self, scope: str) -> None:
        self.uow.removed += streams.forget_scope(self.tx, scope, {episode.stream for episode in self.episodes})


class Step(NamedTuple):
    run: Callable[[Deletion, str], None]
    # The tables from which the step deletes rows.
    tables: tuple[str, ...]


# Episodes and knowledge both have rows in these. Removing a passage also removes it from the engine's own indexes.
_INDEX_TABLES = ("passages", "term_counts", "vectors", "facets", "strengths", "jobs")

SCOPE_STEPS = (
    # A pruned episode's tombstone loses its id and scope.
    Step(Deletion._scope_knowledge, ("knowledge", "knowledge_terms", "evidence", "tombstones", *_INDEX_TABLES)),
    Step(Deletion._scope_values, ("notes",)),
    Step(Deletion._scope_requests, ("receipts", "outbox")),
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
    "api_keys": "keys belong to the workspace, and are revoked instead",
}
