"""Undoing a pin or a vote, by putting back what it changed."""

from erstwhile.knowledge.lessons.composition import status_of, update_confidence
from erstwhile.records import unit_of_work
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, strengths
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.review import MarkState


def state_of(tx: Transaction, record: LogEntry | KnowledgeEntry) -> MarkState:
    strength = strengths.at(tx, [record.position])[record.position]
    state = MarkState(pinned=record.pinned, since=strength.since, level=strength.level)
    if isinstance(record, LogEntry):
        return state
    votes = {"helpful": record.helpful, "harmful": record.harmful, "retracted": record.retracted is not None}
    return state.model_copy(update=votes)


def undo(uow: UnitOfWork, record: LogEntry | KnowledgeEntry, before: MarkState, after: MarkState, actor: str) -> None:
    """Whatever has changed since, such as another caller's vote, is kept."""
    current = state_of(uow.tx, record)
    if before.pinned != after.pinned:
        unit_of_work.pin(uow, record, before.pinned)
    if (current.since, current.level) == (after.since, after.level):
        strengths.change(uow.tx, [record.position], since=before.since, level=before.level)
    if isinstance(record, LogEntry):
        return
    (entry,) = uow.track([record])
    entry.helpful = max(entry.helpful - (after.helpful - before.helpful), 0)
    entry.harmful = max(entry.harmful - (after.harmful - before.harmful), 0)
    if entry.kind != "lesson":
        return
    update_confidence(entry)
    decisions = [line.action for line in entry.audit if line.action in ("retire", "retract", "restore")]
    if after.retracted and not before.retracted and decisions[-1:] == ["retire"]:
        entry.retracted = None
        entry.status = status_of(entry)
        uow.audit(entry, "restore", "The vote against it was undone.", actor)
