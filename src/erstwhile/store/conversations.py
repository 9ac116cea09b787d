"""The latest episodes of conversations, by the time at which they happened."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Select, select

from erstwhile.store import episodes
from erstwhile.store.base import Transaction
from erstwhile.store.filters import conditions
from erstwhile.store.schema import episodes as table
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Selection

_col = table.c


def latest(tx: Transaction, selection: Selection, sources: Collection[str], limit: int) -> list[LogEntry]:
    """The current selected episodes from these sources that no model's tool call wrote, newest first."""
    # Transcripts are imported in any order, so positions don't say which is the latest.
    return _read(tx, _selected(selection, sources).order_by(_col.timestamp.desc(), _col.position.desc()).limit(limit))


def earliest(tx: Transaction, selection: Selection, sources: Collection[str], limit: int) -> list[LogEntry]:
    """Like `latest`, oldest first."""
    return _read(tx, _selected(selection, sources).order_by(_col.timestamp, _col.position).limit(limit))


def _selected(selection: Selection, sources: Collection[str]) -> Select[Any]:
    return select(_col.position).where(
        *conditions(selection), _col.source.in_(sources), _col.replaced_by.is_(None), _col.by_model.is_(False)
    )


def _read(tx: Transaction, statement: Select[Any]) -> list[LogEntry]:
    positions = tx.scalars(statement)
    entries = episodes.at(tx, positions)
    return [entries[position] for position in positions]
