"""The latest episodes of conversations, by the time at which they happened."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, select

from erstwhile.store import episodes
from erstwhile.store.base import IN_LIST, WORKSPACE, Transaction
from erstwhile.store.filters import conditions, facets_of
from erstwhile.store.pagination import UNINDEXED_TIME, unindexed_period
from erstwhile.store.schema import HAS_SOURCE, facets
from erstwhile.store.schema import episodes as table
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Selection

_col = table.c
_MAX_ROWS_TO_SORT = 1000
_FROM_SOURCES = select(_col.position).where(_col.workspace == WORKSPACE, HAS_SOURCE, _col.source.in_(IN_LIST)).limit(1)
_WITH_FACET = (
    select(facets.c.position)
    .where(facets.c.workspace == WORKSPACE, facets.c.facet == bindparam("of_facet"))
    .limit(_MAX_ROWS_TO_SORT + 1)
)


def latest(tx: Transaction, selection: Selection, sources: Collection[str], limit: int) -> list[LogEntry]:
    """The current selected episodes from these sources that no model's tool call wrote, newest first."""
    if not _any_from(tx, sources):
        return []
    # Transcripts are imported in any order, so positions don't say which is the latest.
    statement, time = _selected(tx, selection, sources)
    return _read(tx, statement.order_by(time.desc(), _col.position.desc()).limit(limit))


def earliest(tx: Transaction, selection: Selection, sources: Collection[str], limit: int) -> list[LogEntry]:
    """Like `latest`, oldest first."""
    statement, time = _selected(tx, selection, sources)
    return _read(tx, statement.order_by(time, _col.position).limit(limit))


def _any_from(tx: Transaction, sources: Collection[str]) -> bool:
    """Without this check, a workspace that has no such episodes would have its whole log read."""
    return tx.cached(("any from", *sources), lambda: bool(tx.fetch_among(_FROM_SOURCES, sources)))


def _selected(
    tx: Transaction, selection: Selection, sources: Collection[str]
) -> tuple[Select[Any], ColumnElement[datetime]]:
    """The statement, and the time to order it by."""
    statement = select(_col.position).where(
        _col.source.in_(sources), _col.replaced_by.is_(None), _col.by_model.is_(False)
    )
    if (positions := _of_short_conversation(tx, selection)) is None:
        return statement.where(*conditions(selection)), _col.timestamp
    # Through the time index, finding that a conversation has no more turns would read the rest of the log.
    period = unindexed_period(selection.since, selection.until)
    others = conditions(replace(selection, since=None, until=None))
    return statement.where(_col.position.in_(positions), *period, *others), UNINDEXED_TIME


def _of_short_conversation(tx: Transaction, selection: Selection) -> list[int] | None:
    """The positions that have the selection's first metadata field, unless there are too many to sort."""
    for facet in facets_of(None, selection.metadata)[:1]:
        rows = tx.cached(("with facet", facet), partial(tx.fetch, _WITH_FACET, of_facet=facet))
        return [row[0] for row in rows] if len(rows) <= _MAX_ROWS_TO_SORT else None
    return None


def _read(tx: Transaction, statement: Select[Any]) -> list[LogEntry]:
    positions = tx.scalars(statement)
    entries = episodes.at(tx, positions)
    return [entries[position] for position in positions]
