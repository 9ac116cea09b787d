"""Finding the positions of selected episodes through the best index, so that a page costs the same in any log."""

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

_col = episodes.c
_ONE_OF_STREAM = select(_col.position).where(_col.workspace == WORKSPACE, _col.stream == bindparam("stream")).limit(1)
_JUST_BEFORE = _ONE_OF_STREAM.where(_col.timestamp < bindparam("at")).order_by(_col.timestamp.desc())
_JUST_AFTER = _ONE_OF_STREAM.where(_col.timestamp > bindparam("at")).order_by(_col.timestamp)
# Adding 0 keeps the engine off the time index, through which it would read every match and sort them.
UNINDEXED_TIME = type_coerce(type_coerce(_col.timestamp, BigInteger) + 0, Instant)
_MAX_ROWS_TO_SORT = 1000


@dataclass(frozen=True)
class _Span:
    """The range of positions to scan, and the time limits to check during the scan."""

    after: int
    through: int | None
    since: datetime | None = None
    until: datetime | None = None

    def conditions(self, position: ColumnElement[int]) -> Iterator[ColumnElement[bool]]:
        if self.after:
            yield position > self.after
        if self.through is not None:
            yield position <= self.through
        yield from unindexed_period(self.since, self.until)


def unindexed_period(since: datetime | None, until: datetime | None) -> Iterator[ColumnElement[bool]]:
    if since:
        yield since <= UNINDEXED_TIME
    if until:
        yield until >= UNINDEXED_TIME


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
        return sorted(_scan(tx, selection, _Span(after, through), limit, from_end))
    span = _Span(after, through)
    if selection.since or selection.until:
        lag = streams.lag(tx, selection.stream)
        span = _narrow_to_period(tx, selection, lag, span)
        if not lag or _has_many_in_period(tx, selection):
            span = replace(span, since=selection.since, until=selection.until)
            selection = replace(selection, since=None, until=None)
    matches = sorted({at for part in alternatives(selection) for at in _scan(tx, part, span, limit, from_end)})
    return matches[-limit:] if from_end else matches[:limit]


def _has_many_in_period(tx: Transaction, selection: Selection) -> bool:
    times = Selection(stream=selection.stream, since=selection.since, until=selection.until)
    return bool(tx.scalars(select(_col.timestamp).where(*conditions(times)).offset(_MAX_ROWS_TO_SORT).limit(1)))


def _narrow_to_period(tx: Transaction, selection: Selection, lag: timedelta, span: _Span) -> _Span:
    """Narrows the span. No match lies beyond an episode that is outside the period by more than the stream's lag."""
    stream, after, through = selection.stream, span.after, span.through
    with suppress(OverflowError):
        if selection.since and (rows := tx.fetch(_JUST_BEFORE, stream=stream, at=selection.since - lag)):
            after = max(after, rows[0][0])
    with suppress(OverflowError):
        if selection.until and (rows := tx.fetch(_JUST_AFTER, stream=stream, at=selection.until + lag)):
            through = rows[0][0] if through is None else min(through, rows[0][0])
    return _Span(after, through)


def _scan(tx: Transaction, selection: Selection, span: _Span, limit: int | None, from_end: bool) -> list[int]:
    where = conditions(selection)
    position: ColumnElement[int] = _col.position
    if required := required_facets(selection):
        # Reading from the facet's index visits only the episodes that have it.
        first = (facets.c.workspace == WORKSPACE, facets.c.facet == required[0])
        if selection.stream:
            position = facets.c.position
            where += [*first, facets.c.stream == selection.stream]
            where += [_col.workspace == facets.c.workspace, _col.position == position]
        else:
            where.append(position.in_(select(facets.c.position).where(*first)))
    where += span.conditions(position)
    statement = select(position).where(*where).order_by(position.desc() if from_end else position).limit(limit)
    return tx.scalars(statement)
