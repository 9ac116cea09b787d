"""Changing the outcome or the text of a stored trace, and with it everything that was learned from the trace."""

from collections.abc import Callable, Sequence

from erstwhile.knowledge import consolidation
from erstwhile.log.writer import Batch, version_fields
from erstwhile.records.evidence import refresh
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import episodes, evidence, runs, strengths
from erstwhile.traces import parser
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import LogEntry, NewEpisode
from erstwhile.types.traces import TRACE_EVENT, Outcome, Trace

# Learns lessons from a trace's new version, in place of the old one, and moves the run's credit.
OnVersion = Callable[[UnitOfWork, Sequence[LogEntry], LogEntry], None]


def revise(uow: UnitOfWork, old: LogEntry, trace: Trace, outcome: Outcome, on_version: OnVersion) -> str:
    """Returns the id of the trace's current version. The log keeps the old one as history."""
    if trace.outcome == outcome:
        return old.id
    return replace(uow, old, trace.model_copy(update={"outcome": outcome}), on_version, {})


def replace(uow: UnitOfWork, old: LogEntry, trace: Trace, on_version: OnVersion, metadata: JsonObject) -> str:
    """Adds a version of a trace, with this metadata besides its own, and returns its id."""
    tx, fields = uow.tx, version_fields(old)
    fields["metadata"] |= metadata
    # Versions share a key, by which forgetting the new one finds the old one.
    key = old.key or f"outcome:{old.id}"
    if not old.key:
        episodes.set_key(tx, old, key)
    batch = Batch(tx, uow.now)
    version = NewEpisode(content=parser.summary(trace), key=key, **fields)
    payload = trace.model_dump(mode="json", exclude_none=True)
    id, _ = batch.remember(version, old.origin, event=(TRACE_EVENT, payload), is_current=True)
    batch.save()
    new = episodes.with_ids(tx, [id])[id]
    # Forgetting a run erases the version that it names, and the earlier ones.
    if (row := runs.find(tx, str(old.metadata.get("run_id")))) and row.run.trace_id == old.id:
        runs.change(tx, row.run.model_copy(update={"trace_id": id}))
    # Records are rebuilt only after the new version is learned, so those that it supports too keep pins and feedback.
    stale = evidence.from_sources(tx, [old.id])
    evidence.remove(tx, stale)
    on_version(uow, [new], old)
    if strengths.at(tx, [old.position])[old.position].consolidated:
        consolidation.learn(uow, [consolidation.extract(new, None)])
    strengths.change(tx, [old.position], consolidated=True)
    refresh(uow, uow.with_ids(row.record for row in stale).values())
    uow.save()
    return id
