"""The rows of facts, competences, plans and lessons."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import (
    bindparam,
    delete,
    false,
    func,
    literal,
    select,
    true,
    update,
)

from erstwhile.store.base import WANTED, WORKSPACE, Transaction, batches
from erstwhile.store.filters import facets_of, in_scopes
from erstwhile.store.schema import facets, knowledge
from erstwhile.types.episodes import KnowledgeKind
from erstwhile.types.knowledge import INDEXED_STATUSES, KnowledgeEntry

_c = knowledge.c
_FIELDS = list(KnowledgeEntry.model_fields)
_AS_JSON = {"retracted", "contested", "audit"}
_OWN = _c.workspace == WORKSPACE
_ALL = select(*(_c[name] for name in _FIELDS)).where(_OWN)
_WITH_IDS = _ALL.where(_c.id.in_(WANTED))
_AT = _ALL.where(_c.position.in_(WANTED))
_OF_TOPICS = _ALL.where(_c.topic.in_(WANTED))
_EXCLUSIVE = select(_c.topic).where(_OWN, _c.topic.in_(WANTED), _c.exclusive == true()).distinct()
_STANDING = _c.status.in_([literal("active"), literal("contested")])
_INDEXED = _c.status.in_([literal(status) for status in INDEXED_STATUSES])
_ANY_INDEXED = select(_c.position).where(_OWN, _INDEXED).limit(1)
_UPDATE = update(knowledge).where(_OWN, _c.position == bindparam("at"))


def _row(entry: KnowledgeEntry) -> dict[str, Any]:
    return vars(entry) | entry.model_dump(mode="json", include=_AS_JSON)


def add(tx: Transaction, entries: Sequence[KnowledgeEntry]) -> None:
    tx.insert(knowledge, [_row(entry) for entry in entries])


def change(tx: Transaction, entries: Sequence[KnowledgeEntry]) -> None:
    rows = [{name: value for name, value in _row(one).items() if name not in ("id", "position")} for one in entries]
    tx.run_each(_UPDATE, [row | {"at": entry.position} for row, entry in zip(rows, entries, strict=True)])


def remove(tx: Transaction, positions: Sequence[int]) -> None:
    for some in batches(positions):
        tx.run(delete(knowledge).where(_OWN, _c.position.in_(some)))


def set_facets(tx: Transaction, entries: Sequence[KnowledgeEntry], cleared: Sequence[int]) -> None:
    for some in batches(cleared):
        tx.run(delete(facets).where(facets.c.workspace == WORKSPACE, facets.c.position.in_(some)))
    rows = [
        {"position": one.position, "facet": facet} for one in entries for facet in facets_of(one.tags, one.metadata)
    ]
    tx.insert(facets, [row | {"stream": ""} for row in rows])


def _entries(rows: Iterable[Sequence[Any]]) -> list[KnowledgeEntry]:
    return [KnowledgeEntry.model_validate(dict(zip(_FIELDS, row, strict=True))) for row in rows]


def with_ids(tx: Transaction, ids: Iterable[str]) -> dict[str, KnowledgeEntry]:
    return {entry.id: entry for entry in _entries(tx.fetch_among(_WITH_IDS, ids))}


def at(tx: Transaction, positions: Iterable[int]) -> dict[int, KnowledgeEntry]:
    return {entry.position: entry for entry in _entries(tx.fetch_among(_AT, positions))}


def with_id_starting(tx: Transaction, start: str) -> list[KnowledgeEntry]:
    # Ids end in hexadecimal digits, which sort before "g" in every collation.
    return [
        one for one in _entries(tx.run(_ALL.where(_c.id >= start, _c.id < f"{start}g"))) if one.id.startswith(start)
    ]


def about(tx: Transaction, subjects: Iterable[str], limit: int) -> list[KnowledgeEntry]:
    """The best supported of those that stand."""
    statement = _ALL.where(
        _c.subject.is_not(None), _c.subject.in_(list(subjects)), _STANDING, *in_scopes(knowledge, tx.scopes)
    )
    return _entries(tx.run(statement.order_by(_c.support.desc(), _c.position).limit(limit)))


def linked_to(tx: Transaction, keys: Collection[str], limit: int) -> list[KnowledgeEntry]:
    """Facts that have held at some time, with one of these keys as their subject or object."""
    held = _ALL.where(
        _c.status.not_in(["candidate", "retracted"]), _c.object.is_not(None), *in_scopes(knowledge, tx.scopes)
    )
    ends = (end.is_not(None) & end.in_(some) for end in (_c.subject, _c.object) for some in batches(list(keys)))
    found = (one for end in ends for one in _entries(tx.run(held.where(end).limit(limit))))
    return sorted({one.id: one for one in found}.values(), key=lambda one: one.position)


def of_topics(tx: Transaction, topics: Iterable[str]) -> list[KnowledgeEntry]:
    return _entries(tx.fetch_among(_OF_TOPICS, topics))


def exclusive_topics(tx: Transaction, topics: Iterable[str]) -> set[str]:
    return {topic for some in batches(list(topics)) for topic in tx.run(_EXCLUSIVE, wanted=some).scalars()}


def latest_of_topic(tx: Transaction, topic: str, limit: int) -> list[KnowledgeEntry]:
    """Those that were changed last."""
    statement = _ALL.where(_c.topic == topic, _c.exclusive == false())
    return _entries(tx.run(statement.order_by(_c.updated_at.desc(), _c.position.desc()).limit(limit)))


def in_scope(tx: Transaction, scope: str) -> list[KnowledgeEntry]:
    return _entries(tx.run(_ALL.where(_c.scope == scope)))


def any_indexed(tx: Transaction) -> bool:
    return bool(tx.fetch(_ANY_INDEXED))


def indexed_positions(tx: Transaction) -> list[int]:
    return sorted(tx.run(select(_c.position).where(_OWN, _INDEXED)).scalars())


def count_by_kind(tx: Transaction) -> dict[str, int]:
    rows = tx.run(select(_c.kind, func.count()).where(_OWN, _STANDING).group_by(_c.kind))
    return dict(sorted((row[0], row[1]) for row in rows))


def page(
    tx: Transaction,
    after: int,
    limit: int,
    *,
    kinds: Sequence[KnowledgeKind] | None = None,
    statuses: Sequence[str] | None = None,
    subject: str | None = None,
    predicate: str | None = None,
) -> list[KnowledgeEntry]:
    """Records in the order of their first support."""
    where = [column.in_(wanted) for column, wanted in ((_c.kind, kinds), (_c.status, statuses)) if wanted]
    equal = [column == wanted for column, wanted in ((_c.subject, subject), (_c.predicate, predicate)) if wanted]
    return _entries(
        tx.run(
            _ALL.where(*where, *equal, *in_scopes(knowledge, tx.scopes), _c.position > after)
            .order_by(_c.position)
            .limit(limit)
        )
    )


def newest(
    tx: Transaction,
    before: int | None,
    limit: int,
    *,
    kinds: Sequence[KnowledgeKind],
    statuses: Sequence[str],
) -> list[KnowledgeEntry]:
    """As `page`, from the other end."""
    where = [_OWN, *in_scopes(knowledge, tx.scopes), *([_c.position < before] if before else [])]
    # One walk down the index for each status and kind: asked for all at once, an engine sorts every match.
    walk = select(_c.position).where(*where, _c.status == bindparam("state"), _c.kind == bindparam("sort"))
    walk = walk.order_by(_c.position.desc()).limit(limit)
    found = {one for state in statuses for sort in kinds for one in tx.run(walk, state=state, sort=sort).scalars()}
    return [entry for _, entry in sorted(at(tx, sorted(found)[-limit:]).items(), reverse=True)]
