"""Which episodes support which knowledge."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, bindparam, delete, exists, select, tuple_

from erstwhile.store.base import WANTED, WORKSPACE, Transaction, batches
from erstwhile.store.filters import effective, in_scopes
from erstwhile.store.schema import episodes, evidence, knowledge
from erstwhile.types.episodes import KnowledgeKind
from erstwhile.types.knowledge import Evidence

_c = evidence.c
_FIELDS = list(Evidence.model_fields)
_OWN = _c.workspace == WORKSPACE
_ALL = select(*(_c[name] for name in _FIELDS)).where(_OWN)
_NEWEST_FIRST = (_c.at.desc(), _c.turn.desc(), _c.source.desc())
_OF_RECORD = _c.record == bindparam("wanted")
_LATEST = _ALL.where(_OF_RECORD).order_by(*_NEWEST_FIRST).limit(bindparam("most")).offset(bindparam("skipped"))
_IS_HELD = exists().where(episodes.c.workspace == _c.workspace, episodes.c.id == _c.source)
_SOURCES = select(_c.source, _IS_HELD).where(_OWN, _OF_RECORD).order_by(*_NEWEST_FIRST).limit(bindparam("most"))
_DELETE = delete(evidence).where(_OWN, _c.record == bindparam("of"), _c.source == bindparam("by"))


def _rows(rows: Iterable[Sequence[Any]]) -> list[Evidence]:
    return [Evidence.model_validate(dict(zip(_FIELDS, row, strict=True))) for row in rows]


def _where_in(tx: Transaction, column: ColumnElement[str], wanted: Collection[str]) -> list[Evidence]:
    statement = _ALL.where(column.in_(WANTED))
    return [one for some in batches(list(wanted)) for one in _rows(tx.run(statement, wanted=some))]


def _note_change(tx: Transaction, changed: Sequence[Evidence]) -> None:
    tx.state.last_sketch += any(one.kind == "competence" for one in changed)


def add(tx: Transaction, added: Sequence[Evidence]) -> None:
    tx.insert(evidence, [vars(one) for one in added])
    _note_change(tx, added)


def remove(tx: Transaction, removed: Sequence[Evidence]) -> None:
    tx.run_each(_DELETE, [{"of": one.record, "by": one.source} for one in removed])
    _note_change(tx, removed)


def of_records(tx: Transaction, ids: Collection[str]) -> list[Evidence]:
    return _where_in(tx, _c.record, ids)


def from_sources(tx: Transaction, ids: Collection[str]) -> list[Evidence]:
    return _where_in(tx, _c.source, ids)


def from_witnesses(tx: Transaction, witnesses: Collection[str]) -> list[Evidence]:
    return _where_in(tx, _c.witness, witnesses)


def record_witness_pairs(tx: Transaction, witnesses: Collection[str]) -> set[tuple[str, str]]:
    """The records that each of these witnesses supports, as pairs of record and witness."""
    statement = select(_c.record, _c.witness).where(_OWN, _c.witness.in_(WANTED)).distinct()
    return {(row[0], row[1]) for some in batches(list(witnesses)) for row in tx.run(statement, wanted=some)}


def latest(tx: Transaction, record: str, limit: int, skipped: int = 0) -> list[Evidence]:
    """Newest first."""
    return _rows(tx.run(_LATEST, wanted=record, most=limit, skipped=skipped))


def sources(tx: Transaction, record: str, limit: int) -> dict[str, bool]:
    """The latest sources, oldest first, and for each whether the log still holds it."""
    return {source: is_held for source, is_held in reversed(tx.run(_SOURCES, wanted=record, most=limit).all())}  # noqa: C416


def latest_of_kind(tx: Transaction, kind: KnowledgeKind, limit: int) -> list[Evidence]:
    """Newest first."""
    statement = _ALL.where(_c.kind == kind)
    if visible := in_scopes(knowledge, effective(tx)):
        its_record = (knowledge.c.workspace == _c.workspace, knowledge.c.id == _c.record)
        statement = statement.where(exists().where(*its_record, *visible))
    return _rows(tx.run(statement.order_by(*_NEWEST_FIRST).limit(limit)))


def page(tx: Transaction, after: tuple[str, str], limit: int) -> list[Evidence]:
    """In the order of record and source."""
    later = tuple_(_c.record, _c.source) > tuple_(*after)
    return _rows(tx.run(_ALL.where(later).order_by(_c.record, _c.source).limit(limit)))
