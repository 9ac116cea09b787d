"""Fewer round trips: a statement whose result nobody reads is held back, and sent with the next one in a pipeline."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple, Self, cast

import psycopg
from psycopg.pq import TransactionStatus
from sqlalchemy import Connection, Delete, Dialect, Executable, TableClause, TextClause, Update

from erstwhile.store.base import Request, Store, Transaction, batches
from erstwhile.types.filters import ALL_SCOPES, Scopes

# The protocol allows 65,535.
_PARAMETERS_PER_INSERT = 10_000
_MAX_HELD_BACK = 32


class _Statement(NamedTuple):
    sql: Any
    parameters: Any = None
    cursor: type[psycopg.Cursor[Any]] = psycopg.Cursor
    prepare: bool | None = None


class PipelinedConnection(psycopg.Connection[Any]):
    """In autocommit mode, so that BEGIN is a statement like any other. A held statement's error is raised later."""

    # Whether a pooler may give each transaction another session, in which case sessions must hold no state.
    is_pooled = False
    # Makes the settings that each transaction needs, if there are any.
    local_settings: str | None = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.cursor_factory = _Cursor
        self.held: list[_Statement] = []
        self.is_holding = False
        self._opening = 0

    def begin(self, statement: str) -> None:
        self.held = [_Statement(sql) for sql in (statement, self.local_settings) if sql]
        self._opening = len(self.held)

    def limit_held(self) -> None:
        if len(self.held) > _MAX_HELD_BACK:
            self.send_held()

    def send_held(self, last: Callable[[], object] | None = None) -> list[psycopg.Cursor[Any]]:
        """Sends the held statements and any that `last` executes, and then waits once for all their results."""
        held, self.held, self._opening = self.held, [], 0
        errors: list[psycopg.Error] = []
        # The first error is the cause. If it left the pipeline's block, psycopg would log the second.
        with _collecting(errors), self.pipeline(), _collecting(errors):
            cursors = [cursor(self).execute(sql, values, prepare=prepare) for sql, values, cursor, prepare in held]
            if last:
                last()
        if errors:
            raise errors[0]
        return cursors

    def commit(self) -> None:
        if len(self.held) == self._opening:
            self.held, self._opening = [], 0
        else:
            # psycopg ends a pipeline with a message that has no answer. After a COMMIT, it would make PgBouncer keep
            # a session for this client.
            self.held += [] if self.is_pooled else [_Statement("COMMIT", prepare=False)]
            try:
                self.send_held()
            except BaseException:
                with suppress(psycopg.Error):
                    self.rollback()
                raise
        super().commit()

    def rollback(self) -> None:
        self.held, self._opening = [], 0
        super().rollback()

    @property
    def is_idle(self) -> bool:
        return self.pgconn.transaction_status == TransactionStatus.IDLE


@contextmanager
def _collecting(errors: list[psycopg.Error]) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        errors.append(error)


class _Cursor(psycopg.Cursor[Any]):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        connection = cast(PipelinedConnection, self.connection)
        if connection.is_holding:
            connection.held.append(_Statement(query, params))
        elif connection.held:
            connection.send_held(partial(super().execute, query, params, **options))
        else:
            super().execute(query, params, **options)
        return self

    def executemany(self, query: Any, params_seq: Iterable[Any], **options: Any) -> None:
        connection = cast(PipelinedConnection, self.connection)
        connection.send_held(partial(super().executemany, query, params_seq, **options))


class PipelinedTransaction(Transaction):
    def __init__(self, store: Store, connection: Connection, workspace: str, scopes: Scopes = ALL_SCOPES) -> None:
        super().__init__(store, connection, workspace, scopes)
        self._driver = driver_of(connection)

    def _hold(self, statement: Executable, values: Mapping[str, Any]) -> None:
        self._driver.is_holding = True
        try:
            self.run(statement, **values)
        finally:
            self._driver.is_holding = False

    def fetch_together(self, requests: Sequence[Request]) -> list[Sequence[Sequence[Any]]]:
        if not requests:
            return []
        for statement, values in requests:
            self._hold(statement, values)
        cursors = self._driver.send_held()[-len(requests) :]
        return [self._rows(statement, cursor) for (statement, _), cursor in zip(requests, cursors, strict=True)]

    def _rows(self, statement: Executable, cursor: psycopg.Cursor[Any]) -> list[Sequence[Any]]:
        if cursor.pgresult is None or not cursor.pgresult.nfields:
            return []
        rows, dialect = cursor.fetchall(), self.connection.dialect
        converters = [
            column.type.dialect_impl(dialect).result_processor(dialect, cursor.pgresult.ftype(index))
            for index, column in enumerate(getattr(statement, "selected_columns", ()))
        ]
        if not rows or not any(converters):
            return list(rows)
        columns = zip(zip(*rows, strict=True), converters, strict=True)
        return list(zip(*(map(convert, column) if convert else column for column, convert in columns), strict=True))

    def change(self, statement: Update | Delete | TextClause, **values: Any) -> None:
        self._hold(statement, values)
        self._driver.limit_held()

    def insert(self, table: TableClause, rows: Sequence[Mapping[str, Any]]) -> None:
        """Many rows go in one statement, which the server plans once. Each has its workspace, as Citus requires."""
        if not rows:
            return
        names = tuple(name for name in rows[0] if name != "workspace")
        start, converters = _insert_parts(table, names, self.connection.dialect)
        for batch in batches(rows, _PARAMETERS_PER_INSERT // len(names)):
            columns = [
                [convert(row[name]) for row in batch] if convert else [row[name] for row in batch]
                for name, convert in zip(names, converters, strict=True)
            ]
            parameters = [self.workspace, *chain.from_iterable(zip(*columns, strict=True))]
            sql = start + _placeholders(len(batch), len(names))
            # A statement for each number of rows would crowd out the prepared statements that are used again.
            prepare = None if len(batch) <= 2 else False
            self._driver.held.append(_Statement(sql, parameters, psycopg.RawCursor, prepare))
            self._driver.limit_held()


@lru_cache(maxsize=512)
def _insert_parts(
    table: TableClause, names: tuple[str, ...], dialect: Dialect
) -> tuple[str, Sequence[Callable[[Any], Any] | None]]:
    quote = dialect.identifier_preparer.quote
    converters = [table.c[name].type.dialect_impl(dialect).bind_processor(dialect) for name in names]
    return f"INSERT INTO {quote(table.name)} (workspace, {', '.join(map(quote, names))}) VALUES ", converters


@lru_cache(maxsize=256)
def _placeholders(rows: int, columns: int) -> str:
    firsts = range(2, 2 + rows * columns, columns)
    return ",".join(f"($1,{','.join(f'${first + index}' for index in range(columns))})" for first in firsts)


def driver_of(connection: Connection) -> PipelinedConnection:
    return cast(PipelinedConnection, connection.connection.driver_connection)
