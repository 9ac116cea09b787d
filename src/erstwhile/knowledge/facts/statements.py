"""Statements as records: facts whose text is a user's own sentence, and which later sentences close."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from erstwhile.extraction.phrases import plain
from erstwhile.knowledge.facts import claims
from erstwhile.records.evidence import evidence_of
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, evidence, knowledge, tombstones
from erstwhile.text.hashing import digest
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import SOURCES_SHOWN, KnowledgeEntry, LogTime, RecordedKind
from erstwhile.types.profile import Statement, StatementKind

SUBJECT = "user"
# The order in which a profile lists them.
KINDS: tuple[StatementKind, ...] = ("constraint", "instruction", "attribute", "preference", "goal")

_MAX_RELATED = 10
_MAX_INHERITED = 3


def _topic(scope: str | None, kind: str) -> str:
    return digest("statement", scope, kind)


def of_scope(
    tx: Transaction, scope: str | None, kinds: Iterable[str] = KINDS, status: str | None = None
) -> list[KnowledgeEntry]:
    """The statements of exactly this scope, by default whether they are current or not."""
    return knowledge.of_topics(tx, [_topic(scope, kind) for kind in kinds], status)


def visible(tx: Transaction, kinds: Sequence[StatementKind] = KINDS, status: str | None = None) -> list[KnowledgeEntry]:
    """The statements of the call's own scope, or of every scope."""
    if not tx.scopes.is_all:
        return of_scope(tx, tx.scopes.name, kinds, status)
    subject = claims.subject_key(SUBJECT)
    facts = knowledge.page(tx, 0, None, kinds=["fact"], subject=subject, statuses=[status] if status else None)
    return [fact for fact in facts if fact.statement_kind in kinds]


def profile(tx: Transaction, moment: datetime) -> list[Statement]:
    """The statements that held at a moment, by kind and then newest first."""
    held = [(entry, period) for entry in visible(tx) if (period := entry.period_at(moment))]
    held.sort(key=lambda pair: (pair[1].valid_from, pair[0].position), reverse=True)
    listed = [
        Statement(
            id=entry.id,
            text=entry.text,
            kind=entry.body["kind"],
            valid_from=period.valid_from,
            sources=list(evidence.sources(tx, entry.id, SOURCES_SHOWN)),
            scope=entry.scope,
            reported=entry.is_reported,
        )
        for entry, period in held
    ]
    return sorted(listed, key=lambda statement: KINDS.index(statement.kind))


def moment_of(source: LogEntry) -> LogTime:
    """The messages of one call often share a timestamp, so their positions order them."""
    return source.timestamp, source.position


def first_said(statement: KnowledgeEntry) -> LogTime:
    _, at, turn, *_ = statement.body["founder"]
    return datetime.fromisoformat(at), turn


def last_said(statement: KnowledgeEntry) -> LogTime:
    at, turn = statement.body["last"]
    return datetime.fromisoformat(at), turn


def add(uow: UnitOfWork, source: LogEntry, text: str, kind: RecordedKind) -> KnowledgeEntry:
    """Records that an episode makes a statement. A denial is recorded too, so that forgetting it undoes it."""
    # The same words deny something else each time.
    occasion = [source.timestamp.isoformat(), source.position] if kind == "denial" else None
    id = f"{claims.ID_PREFIX}_{digest('statement', source.scope, plain(text).rstrip('.!'), occasion)[:23]}"
    if (statement := uow.with_ids([id]).get(id)) is None:
        keys: dict[str, Any] = {"subject": claims.subject_key(SUBJECT), "predicate": claims.predicate_key(kind)}
        at, turn = moment_of(source)
        # A denial's own period is empty.
        body = {"kind": kind, "ends": [[[at.isoformat(), turn + 1], ""]] if kind == "denial" else []}
        statement = uow.new(id=id, kind="fact", scope=source.scope, topic=_topic(source.scope, kind), body=body, **keys)
    support(uow, statement, source, text)
    return statement


def support(uow: UnitOfWork, statement: KnowledgeEntry, source: LogEntry, text: str) -> None:
    """Adds an episode to a statement's sources."""
    if all(row.record != statement.id for row in evidence.from_sources(uow.tx, [source.id])):
        claim: JsonObject = {"subject": SUBJECT, "predicate": statement.body["kind"], "object": text}
        claim |= {"by_model": True} if source.by_model else {}
        row = evidence_of(source, "fact", statement.id, claim, stated=True)
        evidence.add(uow.tx, [row.model_copy(update={"turn": source.position})])
        claims.refresh(uow, [statement])


def close(uow: UnitOfWork, old: KnowledgeEntry, new: KnowledgeEntry, moment: LogTime) -> None:
    """Ends a statement's period at the moment of one of the new statement's sources."""
    # What the old statement had closed stays closed if the old one is forgotten.
    earlier = [entry for entry in uow.with_ids(old.body["closes"]).values() if not entry.is_in_effect]
    latest = sorted(earlier, key=last_said)[-_MAX_INHERITED:]
    closed = [entry for entry in [old, *latest] if entry.id != new.id]
    for entry in closed:
        claims.add_end(entry, moment, new.id)
    new.body = new.body | {"closes": sorted({*new.body["closes"], *(entry.id for entry in closed)})}
    # Whatever had to be shown with the old statement has to be shown with the new one.
    for other in uow.with_ids(old.body["related"]).values():
        if new.statement_kind != "denial" and other.is_in_effect and other.id != new.id:
            link(other, new)
    claims.refresh(uow, [new])


def link(first: KnowledgeEntry, second: KnowledgeEntry) -> None:
    """Notes that one statement may have changed the other, so that the older is never shown alone."""
    for entry, other in ((first, second), (second, first)):
        related = [id for id in entry.body["related"] if id != other.id]
        entry.body = entry.body | {"related": [*related, other.id][-_MAX_RELATED:]}


def _withheld_digest(episode_id: str) -> str:
    return digest("withheld", episode_id)


def withhold_sources(tx: Transaction, statement: KnowledgeEntry) -> None:
    """Keeps the messages behind a statement that is being forgotten from bringing it back."""
    tombstones.add(tx, [_withheld_digest(row.source) for row in evidence.of_records(tx, [statement.id])])


def withheld(tx: Transaction, episode_ids: Iterable[str]) -> set[str]:
    """Those of the episodes that made a statement that was forgotten."""
    ids = {_withheld_digest(id): id for id in episode_ids}
    return {ids[mark] for mark in tombstones.among(tx, list(ids))}
