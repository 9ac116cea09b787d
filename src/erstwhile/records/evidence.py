"""Evidence: the rows that tie knowledge to the episodes that support it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from erstwhile.records import registry
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, evidence
from erstwhile.store.episodes import key_hash
from erstwhile.types.episodes import KnowledgeKind, LogEntry
from erstwhile.types.knowledge import Evidence, KnowledgeEntry, LogTime


def source_identity(entry: LogEntry) -> str:
    """The value of `Evidence.witness`. All versions of a key or imported item share it, so they count once."""
    return key_hash(entry.scope, entry.key) if entry.key else entry.identity or entry.id


def evidence_time(entry: LogEntry) -> LogTime:
    """The values of `Evidence.at` and `Evidence.turn`."""
    return entry.timestamp, entry.position if entry.timestamp == entry.recorded_at else 0


def evidence_of(
    entry: LogEntry, kind: KnowledgeKind, record: str, detail: dict[str, Any], stated: bool = False
) -> Evidence:
    at, turn = evidence_time(entry)
    return Evidence(
        record=record,
        source=entry.id,
        kind=kind,
        witness=source_identity(entry),
        at=at,
        turn=turn,
        stated=stated,
        detail=detail,
    )


def newest_first(support: list[Evidence]) -> list[Evidence]:
    return sorted(support, key=lambda row: (row.at, row.turn, row.source), reverse=True)


def by_record(tx: Transaction, entries: Iterable[KnowledgeEntry]) -> defaultdict[str, list[Evidence]]:
    """All the evidence for these records, by record id."""
    support: defaultdict[str, list[Evidence]] = defaultdict(list)
    for row in evidence.of_records(tx, [entry.id for entry in entries]):
        support[row.record].append(row)
    return support


def withdraw(uow: UnitOfWork, rows: Sequence[Evidence]) -> None:
    """Removes evidence and rebuilds the records that it supported."""
    evidence.remove(uow.tx, rows)
    refresh(uow, uow.with_ids(row.record for row in rows).values())


def refresh(uow: UnitOfWork, entries: Iterable[KnowledgeEntry]) -> None:
    """Rebuilds records of any kind from the evidence that they have now, and deletes those that have none."""
    for kind, members in registry.by_kind(list(entries)):
        kind.refresh(uow, members)
