"""Every column that holds a caller's text, read and rewritten a few rows at a time for the secret scan.

The indexes are left out, because they are rebuilt from the rows listed here.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from operator import add
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Table, func, select, tuple_, update

from erstwhile.store import schema
from erstwhile.store.base import WORKSPACE, Transaction

Key = tuple[Any, ...]
Row = dict[str, Any]

_ROWS_PER_PAGE = 200
_CHARACTERS_PER_PAGE = 2_000_000


class TextTable(NamedTuple):
    table: Table
    # The column that tells a user which record a row belongs to.
    record: str
    texts: tuple[str, ...]
    # Names that other rows and programs refer to, and which therefore can't be rewritten.
    references: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def key_columns(self) -> list[ColumnElement[Any]]:
        return [column for column in self.table.primary_key if column.name != "workspace"]

    def key_of(self, row: Row) -> Key:
        return tuple(row[column.name] for column in self.key_columns)


_NAMES = ("source", "author", "channel", "event_type", "label", "team_id", "key")
# A table comes after those that its rows are derived from.
TABLES = [
    TextTable(schema.episodes, "id", ("content", "metadata", "tags", "payload", "claims", *_NAMES), ("scope",)),
    TextTable(schema.evidence, "record", ("detail",)),
    TextTable(schema.knowledge, "id", ("content", "wording", "body", "audit", "metadata", "tags", "author")),
    TextTable(schema.streams, "id", ("title",), ("id", "swarm_id")),
    TextTable(schema.notes, "key", ("value", "key"), ("space", "scope")),
    TextTable(schema.runs, "id", ("body",)),
    TextTable(schema.steps, "run", ("body",)),
    TextTable(schema.receipts, "request", ("result",)),
    TextTable(schema.outbox, "number", ("arguments",)),
    TextTable(schema.jobs, "position", ("error",)),
]


def page(tx: Transaction, source: TextTable, after: Key | None) -> list[Row]:
    """The next rows in the order of their keys: as many as fit in a little memory, and at least one."""
    columns, keys = source.table.c, source.key_columns
    later = [tuple_(*keys) > _as_tuple(source, after)] if after else []
    size = reduce(add, (func.coalesce(func.length(columns[name]), 0) for name in source.texts))
    statement = select(source.table).where(columns.workspace == WORKSPACE, *later).order_by(*keys)
    sizes = tx.scalars(statement.with_only_columns(size).limit(_ROWS_PER_PAGE))
    count = max(1, sum(total <= _CHARACTERS_PER_PAGE for total in accumulate(sizes)))
    return [dict(row) for row in tx.run(statement.limit(count)).mappings()]


def find(tx: Transaction, source: TextTable, key: Key) -> Row | None:
    row = tx.run(select(source.table).where(*_has_key(source, key))).mappings().first()
    return dict(row) if row else None


def rewrite(tx: Transaction, source: TextTable, key: Key, values: Row) -> None:
    tx.run(update(source.table).where(*_has_key(source, key)).values(values))


def _has_key(source: TextTable, key: Key) -> Sequence[ColumnElement[bool]]:
    equal = (column == value for column, value in zip(source.key_columns, key, strict=True))
    return [source.table.c.workspace == WORKSPACE, *equal]


def _as_tuple(source: TextTable, key: Key) -> ColumnElement[Any]:
    return tuple_(*key, types=[column.type for column in source.key_columns])
