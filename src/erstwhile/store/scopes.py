"""The scopes of a workspace, and how much each of them holds."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, Select, Table, bindparam, func, literal_column, select, union

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.columns import AnyText
from erstwhile.store.filters import in_active_stream
from erstwhile.store.schema import api_keys, episodes, knowledge, notes, runs, streams

# Each has an index on its scope.
_OWNED_TABLES = (episodes, knowledge, notes, runs, streams)
_SCOPE = bindparam("in_scope", type_=AnyText)
_MAX_ROWS = bindparam("max_rows", type_=Integer)
_col = episodes.c


def _next_scope(table: Table, after: ColumnElement[str]) -> ColumnElement[str]:
    later = (table.c.workspace == WORKSPACE, table.c.scope.is_not(None), table.c.scope > after)
    return select(table.c.scope).where(*later).order_by(table.c.scope).limit(literal_column("1")).scalar_subquery()


def _distinct_scopes(table: Table) -> Select[Any]:
    """One index probe for each scope. DISTINCT would read every row of each."""
    one = literal_column("1", Integer)
    first = select(_next_scope(table, _SCOPE).label("name"), one.label("number"))
    found = first.cte(f"scopes_of_{table.name}", recursive=True)
    more = (found.c.name.is_not(None), found.c.number < _MAX_ROWS)
    found = found.union_all(select(_next_scope(table, found.c.name), found.c.number + one).where(*more))
    return select(found.c.name).where(found.c.name.is_not(None))


@cache
def _names() -> Select[Any]:
    every = union(*map(_distinct_scopes, _OWNED_TABLES)).subquery("every_scope")
    return select(every.c.name).order_by(every.c.name).limit(_MAX_ROWS)


def names(tx: Transaction, after: str, limit: int) -> list[str]:
    """The scopes that own anything, in the engine's order of text."""
    return tx.scalars(_names(), in_scope=after, max_rows=limit)


def _owned(table: Table) -> Select[Any]:
    return select(table.c.scope).where(table.c.workspace == WORKSPACE, table.c.scope == _SCOPE)


def exists(tx: Transaction, scope: str) -> bool:
    return any(tx.scalars(_owned(table).limit(1), in_scope=scope) for table in _OWNED_TABLES)


_LATEST = _owned(episodes).with_only_columns(_col.position).order_by(_col.position.desc()).limit(_MAX_ROWS)
_COUNT_AND_LAST = select(func.count(), func.max(_LATEST.subquery("latest").c.position))


def latest_positions(tx: Transaction, scope: str, limit: int) -> list[int]:
    return tx.scalars(_LATEST, in_scope=scope, max_rows=limit)


def count_and_last(tx: Transaction, scope: str, max_count: int) -> tuple[int, int | None]:
    """The number of a scope's episodes, up to a limit, and the position of its last."""
    count, position = tx.fetch(_COUNT_AND_LAST, in_scope=scope, max_rows=max_count)[0]
    return count, position


def counts(tx: Transaction, scope: str) -> dict[str, int]:
    owned = {
        "episodes": _owned(episodes),
        "knowledge": _owned(knowledge).where(knowledge.c.status != "candidate"),
        "values": _owned(notes),
        "runs": _owned(runs),
        "streams": _owned(streams),
        "keys": _owned(api_keys).where(api_keys.c.revoked_at.is_(None)),
    }
    totals = (rows.with_only_columns(func.count()).scalar_subquery() for rows in owned.values())
    return dict(zip(owned, tx.run(select(*totals), in_scope=scope).one(), strict=True))


class MessageHeader(NamedTuple):
    position: int
    stream: str
    timestamp: datetime
    metadata: dict[str, Any]


def message_headers(tx: Transaction, scope: str, through: int | None, limit: int) -> Sequence[MessageHeader]:
    """A scope's messages, last stored first, except for those of archived streams and revisions of knowledge."""
    statement = _LATEST.with_only_columns(*(_col[name] for name in MessageHeader._fields)).where(
        _col.type == "message",
        _col.source.is_distinct_from("revision"),
        in_active_stream(episodes),
        *([] if through is None else [_col.position <= through]),
    )
    return [MessageHeader(*row) for row in tx.run(statement, in_scope=scope, max_rows=limit)]
