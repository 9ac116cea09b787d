"""Finding the positions of selected episodes through the index that fits, so that a page costs the same in any log."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy import BigInteger, ColumnElement, bindparam, select, type_coerce

from erstwhile.store import streams
from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.columns import Instant
from erstwhile.store.filters import alternatives, conditions, required_facets
from erstwhile.store.schema import episodes, facets
from erstwhile.types.filters import Selection

_c = episodes.c
_ONE_OF_STREAM = select(_c.position).where(_c.workspace == WORKSPACE, _c.stream == bindparam("stream")).limit(1)
_JUST_BEFORE = _ONE_OF_STREAM.where(_c.timestamp < bindparam("at")).order_by(_c.timestamp.desc())
_JUST_AFTER = _ONE_OF_STREAM.where(_c.timestamp > bindparam("at")).order_by(_c.timestamp)
# Hidden from the index of times, through which an engine would read every match and sort them.
_UNINDEXED_TIME = type_coerce(type_coerce(_c.timestamp, BigInteger) + 0, Instant)
_FEW_TO_SORT = 1000


@dataclass(frozen=True)
class _Stretch:
    """The positions to walk, and the times to check on the way."""

    after: int
    through: int | None
    since: datetime | None = None
    until: datetime | None = None

    def conditions(self, position: ColumnElement[int]) -> Iterator[ColumnElement[bool]]:
        if self.after:
            yield position > self.after
        if self.through is not None:
            yield position <= self.through
        if self.since:
            yield self.since <= _UNINDEXED_TIME
        if self.until:
            yield self.until >= _UNINDEXED_TIME


def positions(
    tx: Transaction,
    selection: Selection,
    *,
    after: int = 0,
    through: int | None = None,
    limit: int | None = None,
    from_end: bool = False,
) -> list[int]:
    """The first, or last, `limit` selected positions, in rising order."""
    if limit is None or not selection.stream:
        return sorted(_walk(tx, selection, _Stretch(after, through), limit, from_end))
    stretch = _Stretch(after, through)
    if selection.since or selection.until:
        lag = streams.lag(tx, selection.stream)
        stretch = _within_times(tx, selection, lag, stretch)
        if not lag or _many_in_time(tx, selection):
            stretch = replace(stretch, since=selection.since, until=selection.until)
            selection = replace(selection, since=None, until=None)
    found = sorted({at for part in alternatives(selection) for at in _walk(tx, part, stretch, limit, from_end)})
    return found[-limit:] if from_end else found[:limit]


def _many_in_time(tx: Transaction, selection: Selection) -> bool:
    times = Selection(stream=selection.stream, since=selection.since, until=selection.until)
    return tx.run(select(_c.timestamp).where(*conditions(times)).offset(_FEW_TO_SORT).limit(1)).first() is not None


def _within_times(tx: Transaction, selection: Selection, lag: timedelta, stretch: _Stretch) -> _Stretch:
    """An episode that is outside the times by more than its stream's lag has no match beyond it."""
    stream, after, through = selection.stream, stretch.after, stretch.through
    with suppress(OverflowError):
        if selection.since and (rows := tx.fetch(_JUST_BEFORE, stream=stream, at=selection.since - lag)):
            after = max(after, rows[0][0])
    with suppress(OverflowError):
        if selection.until and (rows := tx.fetch(_JUST_AFTER, stream=stream, at=selection.until + lag)):
            through = rows[0][0] if through is None else min(through, rows[0][0])
    return _Stretch(after, through)


def _walk(tx: Transaction, selection: Selection, stretch: _Stretch, limit: int | None, from_end: bool) -> list[int]:
    where = conditions(selection)
    position: ColumnElement[int] = _c.position
    if required := required_facets(selection):
        # Reading from the facet's index visits only the episodes that have it.
        first = (facets.c.workspace == WORKSPACE, facets.c.facet == required[0])
        if selection.stream:
            position = facets.c.position
            where += [*first, facets.c.stream == selection.stream]
            where += [_c.workspace == facets.c.workspace, _c.position == position]
        else:
            where.append(position.in_(select(facets.c.position).where(*first)))
    where += stretch.conditions(position)
    statement = select(position).where(*where).order_by(position.desc() if from_end else position).limit(limit)
    return list(tx.run(statement).scalars())
