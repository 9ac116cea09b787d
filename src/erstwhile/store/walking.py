"""Finding the positions of selected episodes through the index that fits, so that a page costs the same in any log."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import ColumnElement, bindparam, select

from erstwhile.model.filters import Selection
from erstwhile.store import streams
from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.schema import episodes, facets
from erstwhile.store.selecting import conditions, required_facets

_c = episodes.c
_ONE_OF_STREAM = select(_c.position).where(_c.workspace == WORKSPACE, _c.stream == bindparam("stream")).limit(1)
_JUST_BEFORE = _ONE_OF_STREAM.where(_c.timestamp < bindparam("at")).order_by(_c.timestamp.desc())
_JUST_AFTER = _ONE_OF_STREAM.where(_c.timestamp > bindparam("at")).order_by(_c.timestamp)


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
        return sorted(_walk(tx, selection, after, through, limit, from_end))
    if selection.since or selection.until:
        after, through = _within_times(tx, selection, selection.stream, after, through)
    found = sorted({at for part in _alternatives(selection) for at in _walk(tx, part, after, through, limit, from_end)})
    return found[-limit:] if from_end else found[:limit]


def _within_times(
    tx: Transaction, selection: Selection, stream: str, after: int, through: int | None
) -> tuple[int, int | None]:
    """Narrower bounds: an episode that is outside the times by more than its stream's lag has no match beyond it."""
    lag = streams.lag(tx, stream)
    with suppress(OverflowError):
        if selection.since and (rows := tx.fetch(_JUST_BEFORE, stream=stream, at=selection.since - lag)):
            after = max(after, rows[0][0])
    with suppress(OverflowError):
        if selection.until and (rows := tx.fetch(_JUST_AFTER, stream=stream, at=selection.until + lag)):
            through = rows[0][0] if through is None else min(through, rows[0][0])
    return after, through


def _alternatives(selection: Selection) -> Iterator[Selection]:
    """The sides of an "or", each of which one index gives in order."""
    if selection.any_tag and selection.tags:
        yield from (replace(selection, tags=[tag], any_tag=False) for tag in selection.tags)
    elif selection.scope is not None and selection.with_unscoped and not selection.only_unscoped:
        yield replace(selection, with_unscoped=False)
        yield replace(selection, scope=None, only_unscoped=True)
    else:
        yield selection


def _walk(
    tx: Transaction, selection: Selection, after: int, through: int | None, limit: int | None, from_end: bool
) -> list[int]:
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
    if after:
        where.append(position > after)
    if through is not None:
        where.append(position <= through)
    statement = select(position).where(*where).order_by(position.desc() if from_end else position).limit(limit)
    return list(tx.run(statement).scalars())
