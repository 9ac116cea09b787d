"""Statements compiled once and handed straight to SQLite's driver.

SQLAlchemy spends about 100 microseconds on a statement, many times what SQLite needs for a short one.
"""

import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from operator import is_, itemgetter
from typing import Any, cast

from sqlalchemy import Boolean, ClauseElement, Connection, Delete, Select, TableClause, TextClause, Update, insert
from sqlalchemy.dialects import sqlite
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.types import TypeEngine

from erstwhile.store.base import IN_LIST, Store, Transaction
from erstwhile.types.filters import ALL_SCOPES, Scopes

Convert = Callable[[Any], Any] | None
Values = Mapping[str, Any]

# More rows than this are quicker to convert by column.
_FEW_ROWS = 4
_DIALECT = sqlite.dialect(dbapi=cast(Any, sqlite3))


class Prepared:
    """A compiled statement. Its only list parameter may be `IN_LIST`."""

    def __init__(self, statement: ClauseElement, names: tuple[str, ...]) -> None:
        self._compiled = cast(SQLCompiler, statement.compile(dialect=_DIALECT, column_keys=list(names)))
        binds = self._compiled.binds
        self._order = list(self._compiled.positiontup or ())
        self._fixed: dict[str, Any] = {name: binds[name].value for name in self._order if name not in names}
        self._to_driver = [_bind_processor(binds[name].type) for name in self._order]
        # In reverse order, so that expanding a list doesn't shift the lists that are still to be expanded.
        self._lists = [index for index, name in enumerate(self._order) if name == IN_LIST.key][::-1]
        self._conversions = [
            (index, convert) for index, convert in enumerate(self._to_driver) if convert and index not in self._lists
        ]
        selected = statement.selected_columns if isinstance(statement, Select) else ()
        self._from_driver = [column.type.dialect_impl(_DIALECT).result_processor(_DIALECT, None) for column in selected]
        self._by_length: dict[int, str] = {}

    def execute(self, driver: sqlite3.Connection, values: Values) -> sqlite3.Cursor:
        bound, sql = {**self._fixed, **values} if self._fixed else values, self._compiled.string
        parameters = self._parameters(bound)
        for index in self._lists:
            items = _converted(parameters[index], self._to_driver[index])
            # Padded, so that the driver sees few distinct statements. It binds a repeat faster than a null.
            length = 1 << (len(items) - 1).bit_length()
            parameters[index : index + 1] = [*items, *(items[-1:] or [None]) * (length - len(items))]
            sql = self._by_length.get(length) or self._expanded(length, bound)
        return driver.execute(sql, parameters)

    def _parameters(self, bound: Values) -> list[Any]:
        parameters = list(map(bound.__getitem__, self._order))
        for index, convert in self._conversions:
            if (value := parameters[index]) is not None:
                parameters[index] = convert(value)
        return parameters

    def _expanded(self, length: int, bound: Values) -> str:
        self._by_length[length] = self._compiled.construct_expanded_state(
            {**bound, IN_LIST.key: [None] * length}
        ).statement
        return self._by_length[length]

    def fetch(self, driver: sqlite3.Connection, values: Values) -> list[tuple[Any, ...]]:
        rows = self.execute(driver, values).fetchall()
        if not rows or not any(self._from_driver):
            return rows
        if len(rows) == 1:
            pairs = zip(rows[0], self._from_driver, strict=True)
            return [tuple([value if value is None or not convert else convert(value) for value, convert in pairs])]
        return list(zip(*map(_converted, zip(*rows, strict=True), self._from_driver), strict=True))

    def execute_each(self, driver: sqlite3.Connection, shared: Values, rows: Sequence[Values]) -> None:
        if len(rows) <= _FEW_ROWS:
            for row in rows:
                driver.execute(self._compiled.string, self._parameters({**shared, **row}))
            return
        columns = [
            _converted([shared[name]], convert) * len(rows)
            if name in shared
            else _converted_column(list(map(itemgetter(name), rows)), convert)
            for name, convert in zip(self._order, self._to_driver, strict=True)
        ]
        driver.executemany(self._compiled.string, zip(*columns, strict=True))


prepared = lru_cache(maxsize=512)(Prepared)


def _bind_processor(type: TypeEngine[Any]) -> Convert:
    # SQLAlchemy's own checks a flag against a set of values, which takes longer than inserting it.
    return int if isinstance(type, Boolean) else type.dialect_impl(_DIALECT).bind_processor(_DIALECT)


def _converted(values: Iterable[Any], convert: Convert) -> list[Any]:
    return [None if value is None else convert(value) for value in values] if convert else list(values)


def _converted_column(values: list[Any], convert: Convert) -> list[Any]:
    """Converts only once if the whole column holds one value, as is common in a batch."""
    if convert and all(map(is_, values, repeat(values[0]))):
        return _converted(values[:1], convert) * len(values)
    return _converted(values, convert)


class PreparedTransaction(Transaction):
    def __init__(self, store: Store, connection: Connection, workspace: str, scopes: Scopes = ALL_SCOPES) -> None:
        super().__init__(store, connection, workspace, scopes)
        self._driver = driver_of(connection)

    def fetch(self, statement: Select[*tuple[Any, ...]], **values: Any) -> Sequence[Sequence[Any]]:
        values["ws"] = self.workspace
        return prepared(statement, tuple(values)).fetch(self._driver, values)

    def change(self, statement: Update | Delete | TextClause, **values: Any) -> None:
        values["ws"] = self.workspace
        prepared(statement, tuple(values)).execute(self._driver, values)

    def insert(self, table: TableClause, rows: Sequence[Values]) -> None:
        if rows:
            _prepared_insert(table, tuple(rows[0])).execute_each(self._driver, {"workspace": self.workspace}, rows)


@lru_cache(maxsize=512)
def _prepared_insert(table: TableClause, names: tuple[str, ...]) -> Prepared:
    return Prepared(insert(table), ("workspace", *names) if "workspace" in table.c else names)


def driver_of(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)
