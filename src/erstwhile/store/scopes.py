"""Scopes as SQL: the one condition that limits a query to them."""

from sqlalchemy import ColumnElement, Table, exists, or_, select

from erstwhile.model.scopes import ALL_SCOPES, SHARED, Scopes
from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.schema import episodes, knowledge, runs, streams, workspaces


def in_scopes(table: Table, scopes: Scopes) -> list[ColumnElement[bool]]:
    if scopes.is_all:
        return []
    is_shared = table.c.scope.is_(None)
    if scopes.name is None:
        return [is_shared]
    return [or_(table.c.scope == scopes.name, is_shared) if scopes.with_shared else table.c.scope == scopes.name]


def _any_scoped(*tables: Table) -> ColumnElement[bool]:
    return or_(*(exists().where(table.c.workspace == WORKSPACE, table.c.scope.is_not(None)) for table in tables))


_WORKSPACE = select(workspaces.c.number).where(workspaces.c.workspace == WORKSPACE)
_SEARCHABLE_SCOPED = _WORKSPACE.where(_any_scoped(episodes, knowledge))
_ANYTHING_SCOPED = _WORKSPACE.where(_any_scoped(episodes, knowledge, streams, runs))


def any_in_use(tx: Transaction) -> bool:
    return bool(tx.fetch(_ANYTHING_SCOPED))


def effective(tx: Transaction) -> Scopes:
    """The transaction's scopes. Where every record is shared they need no filter, which makes a search faster."""
    is_needless = tx.scopes == SHARED and not tx.once("any scoped", lambda: tx.fetch(_SEARCHABLE_SCOPED))
    return ALL_SCOPES if is_needless else tx.scopes
