"""What each record's salience comes from, and how far consolidation has got with it."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

from sqlalchemy import (
    BindParameter,
    ColumnElement,
    Select,
    bindparam,
    delete,
    false,
    func,
    literal,
    select,
    true,
    union_all,
    update,
)

from erstwhile.store.base import WANTED, WORKSPACE, Transaction, batches
from erstwhile.store.columns import Instant
from erstwhile.store.schema import episodes, strengths
from erstwhile.types.salience import COMPRESSED_LEVEL, EPISODE_CATEGORIES, Strength

_c = strengths.c
_OWN = _c.workspace == WORKSPACE
_AT = select(*(_c[field.name] for field in fields(Strength))).where(_OWN, _c.position.in_(WANTED))
# Written as the partial index has it, so that the index is used.
_UNREAD = (_OWN, _c.consolidated.is_(False))


def add(tx: Transaction, added: Iterable[Strength]) -> None:
    tx.insert(strengths, [vars(one) | {"held": one.pinned or one.frozen_at is not None} for one in added])


def remove(tx: Transaction, positions: Sequence[int]) -> None:
    for some in batches(positions):
        tx.run(delete(strengths).where(_OWN, _c.position.in_(some)))


def at(tx: Transaction, positions: Iterable[int]) -> dict[int, Strength]:
    return {row[0]: Strength(*row) for row in tx.fetch_among(_AT, positions)}


def change(tx: Transaction, positions: Sequence[int], **values: Any) -> None:
    for some in batches(positions):
        tx.run(update(strengths).where(_OWN, _c.position.in_(some)).values(**values))


def pin(tx: Transaction, position: int, pinned: bool) -> None:
    change(tx, [position], pinned=pinned, held=True if pinned else _c.frozen_at.is_not(None))


def _in_stream(stream: str) -> ColumnElement[bool]:
    return _c.position.in_(
        select(episodes.c.position).where(episodes.c.workspace == WORKSPACE, episodes.c.stream == stream)
    )


def freeze(tx: Transaction, stream: str, now: datetime) -> None:
    tx.run(update(strengths).where(_OWN, _in_stream(stream)).values(frozen_at=now, held=True))


def thaw(tx: Transaction, stream: str, now: datetime) -> None:
    """Starts the clocks of a stream's episodes again where they stopped."""
    values = {"since": _c.since + (literal(now, Instant) - _c.frozen_at), "frozen_at": None, "held": _c.pinned}
    tx.run(update(strengths).where(_OWN, _c.frozen_at.is_not(None), _in_stream(stream)).values(values))


def unconsolidated(tx: Transaction, limit: int, through: int) -> list[int]:
    statement = select(_c.position).where(*_UNREAD, _c.position <= through).order_by(_c.position).limit(limit)
    return list(tx.run(statement).scalars())


def count_unconsolidated(tx: Transaction) -> int:
    count: int = tx.run(select(func.count()).where(*_UNREAD)).scalar_one()
    return count


def oldest_unconsolidated_time(tx: Transaction) -> datetime | None:
    return next((one.since for one in at(tx, unconsolidated(tx, 1, tx.state.last_position)).values()), None)


def _older(category: str, compressed: bool, before: datetime | BindParameter[Any]) -> Select[int]:
    # One equality for each leading column of the index, or SQLite would rather scan the table.
    state = (_c.held == false(), _c.compressed == (true() if compressed else false()), _c.category == category)
    return select(_c.position).where(_OWN, *state, _c.since <= before)


_COMPRESSIBLE = union_all(*(_older(category, False, bindparam("before")) for category in EPISODE_CATEGORIES))


def compressible(tx: Transaction, before: datetime, limit: int | None) -> list[int]:
    return list(tx.run(_COMPRESSIBLE.limit(limit), before=before).scalars())


def compress(tx: Transaction, positions: Sequence[int]) -> None:
    change(tx, positions, compressed=True, level=COMPRESSED_LEVEL)


def faded(
    tx: Transaction, category: str, full: datetime, lowered: datetime, ahead: datetime | None, limit: int | None
) -> list[int]:
    """What has been consolidated, and has faded since `full`, or from a lowered level since `lowered`.

    With `ahead`, as if everything had been consolidated, and what is older than that compressed.
    """
    is_low = _c.level < 1 if ahead is None else (_c.level < 1) | (_c.compressed.is_(False) & (_c.since <= ahead))
    where = [is_low | (_c.since <= full), *([] if ahead else [_c.consolidated.is_(True)])]
    either = union_all(*(_older(category, compressed, lowered).where(*where) for compressed in (True, False)))
    return list(tx.run(either.limit(limit)).scalars())
