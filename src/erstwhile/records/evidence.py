"""An episode as evidence."""

from typing import Any

from erstwhile.store.episodes import key_hash
from erstwhile.types.episodes import KnowledgeKind, LogEntry
from erstwhile.types.knowledge import Evidence


def witness(entry: LogEntry) -> str:
    return key_hash(entry.scope, entry.key) if entry.key else entry.identity or entry.id


def evidence_of(
    entry: LogEntry, kind: KnowledgeKind, record: str, detail: dict[str, Any], stated: bool = False
) -> Evidence:
    turn = entry.position if entry.timestamp == entry.recorded_at else 0
    return Evidence(
        record=record,
        source=entry.id,
        kind=kind,
        witness=witness(entry),
        at=entry.timestamp,
        turn=turn,
        stated=stated,
        detail=detail,
    )


def newest_first(support: list[Evidence]) -> list[Evidence]:
    return sorted(support, key=lambda one: (one.at, one.turn, one.source), reverse=True)
