"""Episodes in the order in which they happened, and who wrote them."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time

from sqlalchemy import Select, bindparam, exists, func, select

from erstwhile.store.base import IN_LIST, WORKSPACE, Transaction
from erstwhile.store.filters import conditions
from erstwhile.store.schema import episodes, passages, streams, tallies
from erstwhile.types import conventions
from erstwhile.types.filters import Selection

_MAX_PASSAGES = 50_000
_MAX_AUTHORS = 20_000
# The first look for the latest episodes covers the days that hold about this many.
_WINDOW_EPISODES = 1000

_col = episodes.c
_IN_WORKSPACE = _col.workspace == WORKSPACE
_IS_INDEXED = exists().where(passages.c.workspace == _col.workspace, passages.c.position == _col.position)
_EVERY_STREAM = select(streams.c.id).where(streams.c.workspace == WORKSPACE)
_LAST_DAYS = (
    select(tallies.c.type, func.max(tallies.c.day)).where(tallies.c.workspace == WORKSPACE).group_by(tallies.c.type)
)
_TIMES = select(_col.position, _col.timestamp).where(_IN_WORKSPACE, _col.position.in_(IN_LIST))
_METADATA = select(_col.position, _col.metadata).where(_IN_WORKSPACE, _col.position.in_(IN_LIST))
_TIMES_OF_PASSAGES = select(_col.timestamp, _col.position).where(
    passages.c.workspace == WORKSPACE,
    passages.c.id.in_(IN_LIST),
    _col.workspace == passages.c.workspace,
    _col.position == passages.c.position,
)


def _distinct_authors() -> Select[str]:
    """Steps through the index from one author to the next, instead of reading every episode."""
    first = select(func.min(_col.author).label("name")).where(_IN_WORKSPACE, _col.author.is_not(None))
    found = first.cte("found", recursive=True)
    following = select(func.min(_col.author)).where(_IN_WORKSPACE, _col.author > found.c.name).scalar_subquery()
    found = found.union_all(select(following).where(found.c.name.is_not(None)))
    return select(found.c.name).where(found.c.name.is_not(None)).limit(bindparam("max_rows"))


_AUTHORS = _distinct_authors()


def authors(tx: Transaction) -> list[str]:
    """The workspace's authors, in every scope."""
    return tx.scalars(_AUTHORS, max_rows=_MAX_AUTHORS)


def last_days(tx: Transaction) -> dict[str, int]:
    """For each type of episode in the workspace, the ordinal of the last day that has one."""
    return {row[0]: row[1] for row in tx.fetch(_LAST_DAYS)}


def _selected(selection: Selection) -> Select[int]:
    statement = select(_col.position).where(*conditions(selection), _IS_INDEXED)
    if (selection.since or selection.until) and not selection.stream:
        # Times are indexed within each stream.
        statement = statement.where(_col.stream.in_(_EVERY_STREAM))
    return statement


def any_selected(tx: Transaction, selection: Selection) -> bool:
    return bool(tx.scalars(_selected(selection).limit(1)))


def positions(tx: Transaction, selection: Selection, limit: int, *, newest_first: bool) -> list[int]:
    """The latest, or the earliest, of the selected episodes that recall can find."""
    order = (_col.timestamp.desc(), _col.position.desc()) if newest_first else (_col.timestamp, _col.position)
    window = _window(tx, selection, max(_WINDOW_EPISODES, limit), newest_first)
    if window and len(found := tx.scalars(_selected(window).order_by(*order).limit(limit))) == limit:
        return found
    return tx.scalars(_selected(selection).order_by(*order).limit(limit))


def _window(tx: Transaction, selection: Selection, size: int, newest_first: bool) -> Selection | None:
    """The selection's last, or first, days that have `size` episodes, or None if it has fewer in all."""
    day = tallies.c.day
    first, last = (selection.since or datetime.min).toordinal(), (selection.until or datetime.max).toordinal()  # noqa: DTZ901
    statement = select(day, tallies.c.episodes).where(tallies.c.workspace == WORKSPACE, day.between(first, last))
    if selection.types:
        statement = statement.where(tallies.c.type.in_(selection.types))
    total = 0
    for ordinal, count in tx.run(statement.order_by(day.desc() if newest_first else day).limit(size)).all():
        if (total := total + count) >= size:
            edge = datetime.combine(date.fromordinal(ordinal), time.min if newest_first else time.max, UTC)
            if newest_first:
                return replace(selection, since=max(edge, selection.since or edge))
            return replace(selection, until=min(edge, selection.until or edge))
    return None


def with_term(tx: Transaction, term: str, selection: Selection, *, newest_first: bool) -> list[int]:
    """The selected episodes that are indexed under a term, in order of time."""

    def find() -> list[int]:
        ids = tx.store.matching(tx, {term: 1.0}, selection, _MAX_PASSAGES)
        return [position for _, position in sorted({tuple(row) for row in tx.fetch_among(_TIMES_OF_PASSAGES, ids)})]

    oldest_first = tx.cached(("with term", term, repr(selection)), find)
    return oldest_first[::-1] if newest_first else oldest_first


def times(tx: Transaction, positions: Sequence[int]) -> dict[int, datetime]:
    return {row[0]: row[1] for row in tx.fetch_among(_TIMES, positions)}


def files_changed(tx: Transaction, positions: Sequence[int]) -> dict[int, list[str]]:
    rows = tx.fetch_among(_METADATA, positions)
    return {position: conventions.texts(metadata.get("files_changed")) for position, metadata in rows}
