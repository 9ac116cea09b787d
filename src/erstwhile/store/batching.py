"""Sending a reader's independent statements to a database server in one round trip.

`prefetch` runs each read until it needs rows that haven't been fetched, fetches them all together, and runs it again.
The transaction keeps the rows, so the code that follows makes its calls as usual, one at a time.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from sqlalchemy import CursorResult, Delete, Executable, Select, TextClause, Update

from erstwhile.store.base import Request, Transaction, WorkspaceState

Rows = Sequence[Sequence[Any]]


class _NotFetchedError(Exception):
    pass


class _BatchingTransaction(Transaction):
    def __init__(self, tx: Transaction) -> None:
        super().__init__(tx.store, tx.connection, tx.workspace, tx.scopes)
        self._tx = tx
        self._rows: dict[Hashable, Rows] = {}
        # None outside `prefetch`.
        self._wanted: dict[Hashable, Request] | None = None

    @property
    def state(self) -> WorkspaceState:
        return self._tx.state

    def run(self, statement: Executable, **values: Any) -> CursorResult[*tuple[Any, ...]]:
        return self._tx.run(statement, **values)

    def change(self, statement: Update | Delete | TextClause, **values: Any) -> None:
        self._tx.change(statement, **values)

    def fetch(self, statement: Select[*tuple[Any, ...]], **values: Any) -> Rows:
        key = (statement, repr(values))
        if key not in self._rows:
            if self._wanted is not None:
                self._wanted[key] = (statement, values)
                raise _NotFetchedError
            self._rows[key] = self._tx.fetch(statement, **values)
        return self._rows[key]

    def prefetch(self, reads: Sequence[Callable[[], object]]) -> None:
        if self._wanted is not None:
            # The enclosing call sends the batch.
            if _unfinished(reads):
                raise _NotFetchedError
            return
        wanted = self._wanted = {}
        try:
            while reads := _unfinished(reads):
                self._rows.update(zip(wanted, self._tx.fetch_together(list(wanted.values())), strict=True))
                wanted.clear()
        finally:
            self._wanted = None


def _unfinished(reads: Sequence[Callable[[], object]]) -> list[Callable[[], object]]:
    unfinished = []
    for read in reads:
        try:
            read()
        except _NotFetchedError:
            unfinished.append(read)
    return unfinished


def batching(tx: Transaction) -> Transaction:
    """A reader's transaction on which `prefetch` works. SQLite has no round trips to save."""
    return tx if tx.connection.dialect.name == "sqlite" else _BatchingTransaction(tx)


def prefetch(tx: Transaction, *reads: Callable[[], object]) -> None:
    """A hint that these reads will follow. They may be run any number of times, or not at all."""
    if isinstance(tx, _BatchingTransaction):
        tx.prefetch(reads)
