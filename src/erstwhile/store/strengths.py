"""The inputs of each record's salience, and whether the record has been consolidated and compressed."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

from sqlalchemy import (
    BindParameter,
    ColumnElement,
    Select,
    bindparam,
    false,
    func,
    literal,
    select,
    true,
    union_all,
    update,
)

from erstwhile.store.base import IN_LIST, WORKSPACE, Transaction, batches
from erstwhile.store.columns import Instant
from erstwhile.store.filters import selected_positions
from erstwhile.store.schema import episodes, strengths
from erstwhile.types.filters import Selection
from erstwhile.types.salience import COMPRESSED_LEVEL, EPISODE_CATEGORIES, Strength

_col = strengths.c
_IN_WORKSPACE = _col.workspace == WORKSPACE
_AT = select(*(_col[field.name] for field in fields(Strength))).where(_IN_WORKSPACE, _col.position.in_(IN_LIST))
# Written as the partial index has it, so that the index is used.
_UNCONSOLIDATED = (_IN_WORKSPACE, _col.consolidated.is_(False))


def add(tx: Transaction, added: Iterable[Strength]) -> None:
    rows = [vars(strength) | {"held": strength.pinned or strength.frozen_at is not None} for strength in added]
    tx.insert(strengths, rows)


def remove(tx: Transaction, positions: Sequence[int]) -> None:
    tx.delete_among(_col.position, positions)


def at(tx: Transaction, positions: Iterable[int]) -> dict[int, Strength]:
    return {row[0]: Strength(*row) for row in tx.fetch_among(_AT, positions)}


def change(tx: Transaction, positions: Sequence[int], **values: Any) -> None:
    for batch in batches(positions):
        tx.run(update(strengths).where(_IN_WORKSPACE, _col.position.in_(batch)).values(**values))


def pin(tx: Transaction, position: int, pinned: bool) -> None:
    change(tx, [position], pinned=pinned, held=True if pinned else _col.frozen_at.is_not(None))


def _in_stream(stream: str) -> ColumnElement[bool]:
    return _col.position.in_(
        select(episodes.c.position).where(episodes.c.workspace == WORKSPACE, episodes.c.stream == stream)
    )


def freeze(tx: Transaction, stream: str, now: datetime) -> None:
    tx.run(update(strengths).where(_IN_WORKSPACE, _in_stream(stream)).values(frozen_at=now, held=True))


def thaw(tx: Transaction, stream: str, now: datetime) -> None:
    """Resumes the decay of a stream's episodes from where it was frozen."""
    values = {"since": _col.since + (literal(now, Instant) - _col.frozen_at), "frozen_at": None, "held": _col.pinned}
    tx.run(update(strengths).where(_IN_WORKSPACE, _col.frozen_at.is_not(None), _in_stream(stream)).values(values))


def unconsolidated(tx: Transaction, limit: int, through: int) -> list[int]:
    statement = select(_col.position).where(*_UNCONSOLIDATED, _col.position <= through)
    return tx.scalars(statement.order_by(_col.position).limit(limit))


def count_unconsolidated(tx: Transaction) -> int:
    """A caller with a fixed scope learns only of its own episodes."""
    owned = [_col.position.in_(selected_positions(Selection(scopes=tx.scopes.owned)))] if tx.scopes.is_fixed else []
    count: int = tx.run(select(func.count()).where(*_UNCONSOLIDATED, *owned)).scalar_one()
    return count


def oldest_unconsolidated_time(tx: Transaction) -> datetime | None:
    return next((strength.since for strength in at(tx, unconsolidated(tx, 1, tx.state.last_position)).values()), None)


def _older(category: str, compressed: bool, before: datetime | BindParameter[Any]) -> Select[int]:
    # One equality for each leading column of the index, or SQLite scans the table.
    state = (_col.held == false(), _col.compressed == (true() if compressed else false()), _col.category == category)
    return select(_col.position).where(_IN_WORKSPACE, *state, _col.since <= before)


_COMPRESSIBLE = union_all(*(_older(category, False, bindparam("before")) for category in EPISODE_CATEGORIES))


def compressible(tx: Transaction, before: datetime, limit: int | None) -> list[int]:
    return tx.scalars(_COMPRESSIBLE.limit(limit), before=before)


def compress(tx: Transaction, positions: Sequence[int]) -> None:
    change(tx, positions, compressed=True, level=COMPRESSED_LEVEL)


def faded(
    tx: Transaction, category: str, full: datetime, lowered: datetime, ahead: datetime | None, limit: int | None
) -> list[int]:
    """Returns the consolidated records that have faded enough to be pruned.

    A record at full level has faded if it was last reinforced by `full`, and one at a lower level if by `lowered`.
    With `ahead`, every record counts as consolidated, and those older than `ahead` as compressed.
    """
    is_low = (
        _col.level < 1 if ahead is None else (_col.level < 1) | (_col.compressed.is_(False) & (_col.since <= ahead))
    )
    where = [is_low | (_col.since <= full), *([] if ahead else [_col.consolidated.is_(True)])]
    either = union_all(*(_older(category, compressed, lowered).where(*where) for compressed in (True, False)))
    return tx.scalars(either.limit(limit))
