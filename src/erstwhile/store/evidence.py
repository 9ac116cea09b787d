"""Which episodes support which knowledge."""

from collections.abc import Collection, Container, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, exists, literal, select, tuple_

from erstwhile.store.base import IN_LIST, WORKSPACE, Transaction, batches
from erstwhile.store.filters import effective, in_scopes
from erstwhile.store.knowledge import positions_of
from erstwhile.store.schema import episodes, evidence, knowledge
from erstwhile.types.episodes import KnowledgeKind
from erstwhile.types.knowledge import Evidence

_col = evidence.c
_FIELDS = list(Evidence.model_fields)
_IN_WORKSPACE = _col.workspace == WORKSPACE
_ALL = select(*(_col[name] for name in _FIELDS)).where(_IN_WORKSPACE)
_NEWEST_FIRST = (_col.at.desc(), _col.turn.desc(), _col.source.desc())
_OF_RECORD = _col.record == bindparam("record_id")
_LATEST = _ALL.where(_OF_RECORD).order_by(*_NEWEST_FIRST).limit(bindparam("max_rows")).offset(bindparam("skipped"))
_IS_IN_LOG = exists().where(episodes.c.workspace == _col.workspace, episodes.c.id == _col.source)
_SOURCES = (
    select(_col.source, _IS_IN_LOG)
    .where(_IN_WORKSPACE, _OF_RECORD)
    .order_by(*_NEWEST_FIRST)
    .limit(bindparam("max_rows"))
)
_OF_EPISODES = _ALL.add_columns(episodes.c.position).where(
    episodes.c.workspace == _col.workspace,
    # An expression, so that SQLite starts from the episodes and doesn't read all of the workspace's evidence.
    _col.source == episodes.c.id.concat(literal("")),
    episodes.c.position.in_(IN_LIST),
    exists().where(
        knowledge.c.workspace == _col.workspace,
        knowledge.c.id == _col.record,
        knowledge.c.exclusive | (knowledge.c.status != literal("candidate")),
    ),
)
_EPISODES = select(episodes.c.id).where(episodes.c.workspace == WORKSPACE)
_NAMES_OF_EPISODES = _EPISODES.add_columns(episodes.c.key_hash).where(episodes.c.position.in_(IN_LIST))
_POSITIONS = _EPISODES.add_columns(episodes.c.position).where(episodes.c.id.in_(IN_LIST))
_RECORDS_OF_SOURCES = select(_col.record).where(_IN_WORKSPACE, _col.source.in_(IN_LIST))
_RECORDS_OF_WITNESSES = select(_col.record).where(_IN_WORKSPACE, _col.witness.in_(IN_LIST))
_DELETE = delete(evidence).where(
    _IN_WORKSPACE, _col.record == bindparam("record_id"), _col.source == bindparam("source_id")
)


def _rows(rows: Iterable[Sequence[Any]]) -> list[Evidence]:
    return [Evidence.model_validate(dict(zip(_FIELDS, row, strict=True))) for row in rows]


def _where_in(tx: Transaction, column: ColumnElement[str], values: Collection[str]) -> list[Evidence]:
    statement = _ALL.where(column.in_(IN_LIST))
    return [item for batch in batches(list(values)) for item in _rows(tx.run(statement, in_list=batch))]


def _count_change(tx: Transaction, changed: Sequence[Evidence]) -> None:
    tx.state.last_sketch += any(item.kind == "competence" for item in changed)


def add(tx: Transaction, added: Sequence[Evidence]) -> None:
    tx.insert(evidence, [vars(item) for item in added])
    _count_change(tx, added)


def remove(tx: Transaction, removed: Sequence[Evidence]) -> None:
    tx.run_each(_DELETE, [{"record_id": item.record, "source_id": item.source} for item in removed])
    _count_change(tx, removed)


def of_records(tx: Transaction, ids: Collection[str]) -> list[Evidence]:
    return _where_in(tx, _col.record, ids)


def from_sources(tx: Transaction, ids: Collection[str]) -> list[Evidence]:
    return _where_in(tx, _col.source, ids)


def of_episodes_at(tx: Transaction, positions: Iterable[int]) -> list[tuple[int, Evidence]]:
    """Each row with its episode's position: their evidence for facts, and for candidates that may conflict."""
    rows = tx.fetch_among(_OF_EPISODES, positions)
    pairs = zip((row[-1] for row in rows), _rows(row[:-1] for row in rows), strict=True)
    return [(position, row) for position, row in pairs if row.kind == "fact"]


def from_witnesses(tx: Transaction, witnesses: Collection[str]) -> list[Evidence]:
    return _where_in(tx, _col.witness, witnesses)


def supported_by(tx: Transaction, positions: Collection[int]) -> set[int]:
    """The positions of the knowledge that these episodes, or other versions of their keys, support."""
    named = tx.fetch_among(_NAMES_OF_EPISODES, positions)
    records = {
        *(row[0] for row in tx.fetch_among(_RECORDS_OF_SOURCES, [id for id, _ in named])),
        *(row[0] for row in tx.fetch_among(_RECORDS_OF_WITNESSES, {key for _, key in named if key})),
    }
    return set(positions_of(tx, records))


def supported_after(tx: Transaction, after: int, positions: Container[int]) -> set[int]:
    """Like `supported_by`, for the knowledge after a position. It reads only that knowledge's evidence."""
    statement = select(knowledge.c.id, knowledge.c.position).where(knowledge.c.workspace == WORKSPACE)
    records = tx.pairs(statement.where(knowledge.c.position > after))
    rows = of_records(tx, records)
    sources = {row[0] for row in tx.fetch_among(_POSITIONS, {row.source for row in rows}) if row[1] in positions}
    return {records[row.record] for row in rows if row.source in sources}


def record_witness_pairs(tx: Transaction, witnesses: Collection[str]) -> set[tuple[str, str]]:
    """Returns a (record, witness) pair for each record that one of these witnesses supports."""
    statement = select(_col.record, _col.witness).where(_IN_WORKSPACE, _col.witness.in_(IN_LIST)).distinct()
    return {(row[0], row[1]) for batch in batches(list(witnesses)) for row in tx.run(statement, in_list=batch)}


def latest(tx: Transaction, record: str, limit: int, skipped: int = 0) -> list[Evidence]:
    """Newest first."""
    return _rows(tx.run(_LATEST, record_id=record, max_rows=limit, skipped=skipped))


def sources(tx: Transaction, record: str, limit: int) -> dict[str, bool]:
    """The latest sources, oldest first, and for each whether the log still holds it."""
    rows = tx.fetch(_SOURCES, record_id=record, max_rows=limit)
    return {row[0]: row[1] for row in reversed(rows)}


def latest_of_kind(tx: Transaction, kind: KnowledgeKind, limit: int) -> list[Evidence]:
    """Newest first."""
    statement = _ALL.where(_col.kind == kind)
    if visible := in_scopes(knowledge, effective(tx)):
        same_record = (knowledge.c.workspace == _col.workspace, knowledge.c.id == _col.record)
        statement = statement.where(exists().where(*same_record, *visible))
    return _rows(tx.run(statement.order_by(*_NEWEST_FIRST).limit(limit)))


class ScopedDetail(NamedTuple):
    scope: str
    at: datetime
    detail: dict[str, Any]


def of_all_scopes(tx: Transaction, kind: KnowledgeKind, limit: int) -> list[ScopedDetail]:
    """What scoped runs showed, among the latest evidence of a kind, whatever the call's scope.

    Only `traces/shared_tools.py` may read the result, since it decides what crosses scopes.
    """
    columns = select(_col.record, _col.at, _col.stated, _col.detail).where(_IN_WORKSPACE, _col.kind == kind)
    latest = columns.order_by(*_NEWEST_FIRST).limit(limit).subquery()
    statement = select(knowledge.c.scope, latest.c.at, latest.c.detail).where(
        knowledge.c.workspace == WORKSPACE,
        knowledge.c.id == latest.c.record,
        knowledge.c.scope.is_not(None),
        knowledge.c.status.not_in(["retracted", "superseded"]),
        ~latest.c.stated,
    )
    return [ScopedDetail(*row) for row in tx.run(statement)]


def page(tx: Transaction, after: tuple[str, str], limit: int) -> list[Evidence]:
    """In the order of record and source."""
    later = tuple_(_col.record, _col.source) > tuple_(*after)
    statement = _ALL.where(later)
    if owned := in_scopes(knowledge, tx.scopes):
        statement = statement.where(
            _col.record.in_(select(knowledge.c.id).where(knowledge.c.workspace == WORKSPACE, *owned))
        )
    return _rows(tx.run(statement.order_by(_col.record, _col.source).limit(limit)))
