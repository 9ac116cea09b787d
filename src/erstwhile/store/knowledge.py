"""The rows of facts, competences, plans and lessons."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import Text, and_, bindparam, false, func, literal, select, true, type_coerce, update

from erstwhile.store.base import IN_LIST, WORKSPACE, Transaction, batches
from erstwhile.store.filters import facets_of, in_scopes, pinned_positions
from erstwhile.store.schema import episodes, evidence, facets, knowledge, knowledge_terms
from erstwhile.types.episodes import KnowledgeKind
from erstwhile.types.knowledge import INDEXED_STATUSES, KnowledgeEntry

_col = knowledge.c
_FIELDS = list(KnowledgeEntry.model_fields)
_AS_JSON = {"retracted", "contested", "audit"}
_IN_WORKSPACE = _col.workspace == WORKSPACE
_ALL = select(*(_col[name] for name in _FIELDS)).where(_IN_WORKSPACE)
_WITH_IDS = _ALL.where(_col.id.in_(IN_LIST))
_POSITIONS = select(_col.position).where(_IN_WORKSPACE, _col.id.in_(IN_LIST))
_AT = _ALL.where(_col.position.in_(IN_LIST))
_OF_TOPICS = _ALL.where(_col.topic.in_(IN_LIST))
_EXCLUSIVE = select(_col.topic).where(_IN_WORKSPACE, _col.topic.in_(IN_LIST), _col.exclusive == true()).distinct()
_IN_EFFECT = _col.status.in_([literal("active"), literal("contested")])
_INDEXED = _col.status.in_([literal(status) for status in INDEXED_STATUSES])
_ANY_INDEXED = select(_col.position).where(_IN_WORKSPACE, _INDEXED).limit(1)
_ANY = select(_col.position).where(_IN_WORKSPACE).limit(1)
_ANY_OWNED = _ANY.where(_col.scope == bindparam("in_scope"), _col.kind == bindparam("of"))
_SUPPORTS = and_(
    evidence.c.workspace == episodes.c.workspace,
    evidence.c.source == episodes.c.id,
    evidence.c.kind.concat(literal("")) == literal("fact"),
)
# The outer join and the unindexed kind keep SQLite from reading all of the workspace's evidence.
_SUPPORTED = (
    select(evidence.c.record)
    .select_from(episodes.outerjoin(evidence, _SUPPORTS))
    .where(episodes.c.workspace == WORKSPACE, episodes.c.position.in_(IN_LIST))
)
_FACTS_SUPPORTED = _ALL.where(_col.id.in_(_SUPPORTED), _col.exclusive | (_col.status != literal("candidate")))
_UPDATE = update(knowledge).where(_IN_WORKSPACE, _col.position == bindparam("at"))


def _row(entry: KnowledgeEntry) -> dict[str, Any]:
    return vars(entry) | entry.model_dump(mode="json", include=_AS_JSON)


def add(tx: Transaction, entries: Sequence[KnowledgeEntry]) -> None:
    tx.insert(knowledge, [_row(entry) for entry in entries])


def change(tx: Transaction, entries: Sequence[KnowledgeEntry]) -> None:
    rows = [{name: value for name, value in _row(entry).items() if name not in ("id", "position")} for entry in entries]
    tx.run_each(_UPDATE, [row | {"at": entry.position} for row, entry in zip(rows, entries, strict=True)])


def remove(tx: Transaction, positions: Sequence[int]) -> None:
    tx.delete_among(knowledge_terms.c.position, positions)
    tx.delete_among(_col.position, positions)


def set_facets(tx: Transaction, entries: Sequence[KnowledgeEntry], cleared: Sequence[int]) -> None:
    tx.delete_among(facets.c.position, cleared)
    rows = [
        {"position": entry.position, "facet": facet, "stream": ""}
        for entry in entries
        for facet in facets_of(entry.tags, entry.metadata)
    ]
    tx.insert(facets, rows)


def _entries(rows: Iterable[Sequence[Any]]) -> list[KnowledgeEntry]:
    return [KnowledgeEntry.model_validate(dict(zip(_FIELDS, row, strict=True))) for row in rows]


def with_ids(tx: Transaction, ids: Iterable[str]) -> dict[str, KnowledgeEntry]:
    return {entry.id: entry for entry in _entries(tx.fetch_among(_WITH_IDS, ids))}


def at(tx: Transaction, positions: Iterable[int]) -> dict[int, KnowledgeEntry]:
    return {entry.position: entry for entry in _entries(tx.fetch_among(_AT, positions))}


def with_id_starting(tx: Transaction, start: str) -> list[KnowledgeEntry]:
    # Ids end in hexadecimal digits, which sort before "g" in every collation.
    entries = _entries(tx.run(_ALL.where(_col.id >= start, _col.id < f"{start}g")))
    return [entry for entry in entries if entry.id.startswith(start)]


def about(tx: Transaction, subjects: Iterable[str], limit: int) -> list[KnowledgeEntry]:
    """Returns the best-supported records about these subjects that are in effect."""
    statement = _ALL.where(
        _col.subject.is_not(None), _col.subject.in_(list(subjects)), _IN_EFFECT, *in_scopes(knowledge, tx.scopes)
    )
    return _entries(tx.run(statement.order_by(_col.support.desc(), _col.position).limit(limit)))


def linked_to(tx: Transaction, keys: Collection[str], limit: int) -> list[KnowledgeEntry]:
    """Facts that have held at some time, with one of these keys as their subject or object."""
    statement = _ALL.where(
        _col.status.not_in(["candidate", "retracted"]), _col.object.is_not(None), *in_scopes(knowledge, tx.scopes)
    )
    ends = (end.is_not(None) & end.in_(batch) for end in (_col.subject, _col.object) for batch in batches(list(keys)))
    entries = (entry for end in ends for entry in _entries(tx.run(statement.where(end).limit(limit))))
    return sorted({entry.id: entry for entry in entries}.values(), key=lambda entry: entry.position)


def of_topics(tx: Transaction, topics: Iterable[str], status: str | None = None) -> list[KnowledgeEntry]:
    rows = tx.fetch_among(_OF_TOPICS, topics)
    return _entries(row for row in rows if status in (None, row[_FIELDS.index("status")]))


def exclusive_topics(tx: Transaction, topics: Iterable[str]) -> set[str]:
    return {topic for batch in batches(list(topics)) for topic in tx.scalars(_EXCLUSIVE, in_list=batch)}


def latest_of_topic(tx: Transaction, topic: str, limit: int) -> list[KnowledgeEntry]:
    """Returns the topic's most recently changed non-exclusive records."""
    statement = _ALL.where(_col.topic == topic, _col.exclusive == false())
    return _entries(tx.run(statement.order_by(_col.updated_at.desc(), _col.position.desc()).limit(limit)))


def in_scope(tx: Transaction, scope: str, limit: int) -> list[KnowledgeEntry]:
    return _entries(tx.run(_ALL.where(_col.scope == scope).order_by(_col.position).limit(limit)))


def positions_in_scope(tx: Transaction, scope: str) -> list[int]:
    return tx.scalars(select(_col.position).where(_IN_WORKSPACE, _col.scope == scope))


def count_owned(tx: Transaction, kind: KnowledgeKind) -> int:
    """Counts the records of a kind that the call owns, except for candidates."""
    where = (_IN_WORKSPACE, _col.kind == kind, _col.status != "candidate", *in_scopes(knowledge, tx.scopes.owned))
    count: int = tx.run(select(func.count()).where(*where)).scalar_one()
    return count


def positions_of(tx: Transaction, ids: Iterable[str]) -> list[int]:
    return [row[0] for row in tx.fetch_among(_POSITIONS, ids)]


def any_stored(tx: Transaction) -> bool:
    return bool(tx.fetch(_ANY))


def any_owned(tx: Transaction, kind: KnowledgeKind) -> bool:
    """Whether the call's scope has a record of this kind, in any status."""
    return bool(tx.fetch(_ANY_OWNED, in_scope=tx.scopes.name, of=kind))


def facts_supported_at(tx: Transaction, positions: Iterable[int]) -> list[KnowledgeEntry]:
    """The records of `evidence.of_episodes_at`."""
    return _entries(tx.fetch_among(_FACTS_SUPPORTED, positions))


def any_indexed(tx: Transaction) -> bool:
    return bool(tx.fetch(_ANY_INDEXED))


def pinned(tx: Transaction, limit: int) -> list[KnowledgeEntry]:
    """The newest pinned records that the call may read."""
    return list(at(tx, pinned_positions(tx, knowledge, limit)).values())


def indexed_positions(tx: Transaction) -> list[int]:
    return sorted(tx.scalars(select(_col.position).where(_IN_WORKSPACE, _INDEXED)))


def count_by_kind(tx: Transaction) -> dict[str, int]:
    rows = tx.run(
        select(_col.kind, func.count())
        .where(_IN_WORKSPACE, _IN_EFFECT, *in_scopes(knowledge, tx.scopes))
        .group_by(_col.kind)
    )
    return dict(sorted((row[0], row[1]) for row in rows))


def page(
    tx: Transaction,
    after: int,
    limit: int | None,
    *,
    kinds: Sequence[KnowledgeKind] | None = None,
    statuses: Sequence[str] | None = None,
    subject: str | None = None,
    predicate: str | None = None,
    object: str | None = None,
) -> list[KnowledgeEntry]:
    """Records in the order of their first support."""
    where = [column.in_(value) for column, value in ((_col.kind, kinds), (_col.status, statuses)) if value]
    keys = ((_col.subject, subject), (_col.predicate, predicate), (_col.object, object))
    equal = [column == value for column, value in keys if value]
    statement = _ALL.where(*where, *equal, *in_scopes(knowledge, tx.scopes), _col.position > after)
    return _entries(tx.run(statement.order_by(_col.position).limit(limit)))


def rule_lessons_without_form(tx: Transaction, after: int, limit: int) -> list[KnowledgeEntry]:
    """The lessons in effect that an earlier release's rules composed, except those that are pinned or reworded."""
    body = type_coerce(_col.body, Text)
    is_old = body.like('%"written_by":"rules"%') & body.not_like('%"form":%')
    is_untouched = (_col.pinned == false()) & _col.wording.is_(None)
    statement = _ALL.where(_IN_EFFECT, _col.kind == "lesson", _col.position > after, is_old, is_untouched)
    return _entries(tx.run(statement.order_by(_col.position).limit(limit)))


def newest(
    tx: Transaction,
    before: int | None,
    limit: int,
    *,
    kinds: Sequence[KnowledgeKind],
    statuses: Sequence[str],
) -> list[KnowledgeEntry]:
    """Like `page`, newest first."""
    where = [_IN_WORKSPACE, *in_scopes(knowledge, tx.scopes), *([_col.position < before] if before else [])]
    # One index scan for each status and kind, because a combined query makes the engine sort every match.
    statement = select(_col.position).where(
        *where, _col.status == bindparam("of_status"), _col.kind == bindparam("of_kind")
    )
    statement = statement.order_by(_col.position.desc()).limit(limit)
    scans = (tx.scalars(statement, of_status=status, of_kind=kind) for status in statuses for kind in kinds)
    positions = {position for scan in scans for position in scan}
    return [entry for _, entry in sorted(at(tx, sorted(positions)[-limit:]).items(), reverse=True)]
