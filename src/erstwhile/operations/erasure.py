"""What each way of forgetting removes: one record, the episodes that match filters, or a whole scope."""

from collections.abc import Sequence
from dataclasses import replace

from erstwhile import deletion
from erstwhile.log import reader, removal, streams
from erstwhile.log.removal import Erased
from erstwhile.operations import session as records
from erstwhile.operations.session import Session
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.state import runs as run_records
from erstwhile.state import transfer
from erstwhile.store import (
    Transaction,
    episodes,
    evidence,
    knowledge,
    pagination,
    runs,
    service,
    state,
    tombstones,
)
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Filters, Selection
from erstwhile.types.runs import RUN_ID, Run


def matching(tx: Transaction, filters: Filters) -> list[int]:
    """The positions of the episodes that pass the filters and that the call owns."""
    return pagination.positions(tx, replace(reader.selection(tx, filters, with_archived=True), scopes=tx.scopes.owned))


def erase_episodes(session: Session, shelf: UnitOfWork, positions: Sequence[int]) -> list[Erased]:
    """Also takes them, and whatever else the transaction erased, out of recorded runs and task memory."""
    erased = deletion.forget_episodes(shelf, positions)
    run_records.forget_copies(shelf.tx, [*shelf.removed, *(episode.id for episode in erased)])
    session.task_memory.forget(shelf.tx, [episode.id for episode in erased if episode.was_learn])
    return erased


def erase_record(session: Session, shelf: UnitOfWork, id: str) -> int:
    """Erases an episode, a piece of knowledge or a run. Returns the number of records to report."""
    tx = shelf.tx
    if not episodes.existing(tx, [id]) and deletion.forget_pruned(shelf, id):
        run_records.forget_copies(tx, [*shelf.removed, id])
        return 1
    if RUN_ID.fullmatch(id):
        family = run_records.family(tx, [id])
        return len(family) + len(_erase_runs(session, shelf, family))
    record = records.to_change(tx, id)
    if isinstance(record, LogEntry):
        return len(erase_episodes(session, shelf, [record.position]))
    # A lesson submission says what its lesson says, so it goes too.
    submissions = [row.source for row in evidence.of_records(tx, [id]) if row.kind == "lesson" and row.stated]
    deletion.forget_knowledge(shelf, [record])
    erase_episodes(session, shelf, [entry.position for entry in episodes.with_ids(tx, submissions).values()])
    shelf.erased -= 1
    return 1


def erase_scope(session: Session, shelf: UnitOfWork, scope: str) -> int:
    """Erases everything that belongs to a scope, from every table. Returns the number of episodes."""
    tx = shelf.tx
    # A scope's knowledge may have outlived all its episodes.
    learned = knowledge.in_scope(tx, scope)
    sources = {row.source for row in evidence.of_records(tx, [entry.id for entry in learned])}
    removal.forget_pruned(tx, [*sources, *tombstones.pruned_in_scope(tx, scope)])
    deletion.forget_knowledge(shelf, learned)
    values = state.remove_scope(tx, scope)
    tombstones.add(tx, [transfer.mark(note) for note in values])
    service.remove_receipts(tx, scope)
    service.remove_scope_from_outbox(tx, scope)
    family = [run for run in run_records.family(tx, runs.ids_in_scope(tx, scope)) if run.scope in (scope, None)]
    shelf.removed += [note.key for note in values]
    erased = _erase_runs(session, shelf, family)
    erased += erase_episodes(session, shelf, matching(tx, Filters()))
    shelf.removed += streams.forget_scope(tx, scope, {episode.stream for episode in erased})
    return len(erased)


def _erase_runs(session: Session, shelf: UnitOfWork, family: Sequence[Run]) -> list[Erased]:
    """Erases runs with their traces and streams."""
    tx, ids = shelf.tx, [run.id for run in family]
    traces = episodes.with_ids(tx, [run.trace_id for run in family if run.trace_id]).values()
    events = [position for id in ids for position in pagination.positions(tx, Selection(stream=id))]
    run_records.forget(tx, ids)
    shelf.removed += ids
    erased = erase_episodes(session, shelf, [*events, *(trace.position for trace in traces)])
    streams.erase(tx, ids)
    return erased
