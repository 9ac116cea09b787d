"""Checking and repairing the stored counters, by recomputing them from the rows that they count."""

from datetime import date, datetime

from sqlalchemy import BigInteger, Column, delete, func, literal_column, select, type_coerce

from erstwhile.store import schema, streams
from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.schema import episodes, passages, tallies
from erstwhile.types.episodes import Stream

# The columns whose values each counter allocates.
_ALLOCATED_COLUMNS = {
    "last_position": [episodes.c.position, schema.knowledge.c.position],
    "last_passage": [passages.c.id],
    "last_stream": [schema.streams.c.number],
    "last_change": [schema.vectors.c.change],
    "last_run": [schema.runs.c.number],
    "last_sent": [schema.outbox.c.number],
}
_MICROSECONDS_PER_DAY = 86_400_000_000
# Counted from the year 1, so that the division never meets a negative number.
_SINCE_YEAR_ONE = type_coerce(episodes.c.timestamp, BigInteger) + date(1970, 1, 1).toordinal() * _MICROSECONDS_PER_DAY
_ORDINAL = _SINCE_YEAR_ONE.self_group().op("/")(_MICROSECONDS_PER_DAY).label("ordinal")


def _highest(tx: Transaction, column: Column[int]) -> int:
    return tx.run(select(func.max(column)).where(column.table.c.workspace == WORKSPACE)).scalar() or 0


def wrong_counters(tx: Transaction) -> dict[str, int]:
    """Returns the correct value of each workspace counter that is wrong."""
    state = vars(tx.state)
    correct = {
        name: max(state[name], *(_highest(tx, column) for column in columns))
        for name, columns in _ALLOCATED_COLUMNS.items()
    }
    sums = select(func.count(), func.sum(passages.c.length)).where(passages.c.workspace == WORKSPACE)
    count, length = tx.run(sums).one()
    correct |= {"passages": count, "passage_length": int(length or 0)}
    return {name: value for name, value in correct.items() if value != state[name]}


def wrong_tallies(tx: Transaction) -> dict[tuple[int, str], int]:
    """Returns the correct number of episodes for each day and type whose stored count is wrong."""
    counted = select(_ORDINAL, episodes.c.type, func.count()).where(episodes.c.workspace == WORKSPACE)
    correct = {(day, type): n for day, type, n in tx.run(counted.group_by(literal_column("ordinal"), episodes.c.type))}
    stored_rows = select(tallies.c.day, tallies.c.type, tallies.c.episodes).where(tallies.c.workspace == WORKSPACE)
    stored = {(day, type): n for day, type, n in tx.run(stored_rows)}
    return {key: correct.get(key, 0) for key in sorted(correct.keys() | stored) if correct.get(key) != stored.get(key)}


def wrong_streams(tx: Transaction) -> dict[str, tuple[int, int]]:
    """Returns the correct numbers of events and of scoped events for each stream whose row is wrong or missing."""
    c = schema.streams.c
    counted = select(episodes.c.stream, func.count(), func.count(episodes.c.scope)).group_by(episodes.c.stream)
    correct = {row[0]: (row[1], row[2]) for row in tx.run(counted.where(episodes.c.workspace == WORKSPACE))}
    stored_rows = select(c.id, c.event_count, c.scoped_count).where(c.workspace == WORKSPACE)
    stored = {row[0]: (row[1], row[2]) for row in tx.run(stored_rows)}
    return {
        id: counts for id in sorted(correct.keys() | stored) if (counts := correct.get(id, (0, 0))) != stored.get(id)
    }


def wrong_lags(tx: Transaction) -> dict[str, tuple[datetime, int]]:
    """The latest time and the lag of each stream that understates either. Erasing may leave them overstated."""
    c, time = schema.streams.c, type_coerce(episodes.c.timestamp, BigInteger)
    behind = func.max(time).over(partition_by=episodes.c.stream, order_by=episodes.c.position) - time
    lags = (
        select(episodes.c.stream, episodes.c.timestamp, behind.label("behind"))
        .where(episodes.c.workspace == WORKSPACE)
        .subquery()
    )
    correct = select(lags.c.stream, func.max(lags.c.timestamp), func.max(lags.c.behind)).group_by(lags.c.stream)
    stored = {row[0]: row[1:] for row in tx.run(select(c.id, c.latest, c.lag).where(c.workspace == WORKSPACE))}
    return {
        id: (latest, lag)
        for id, latest, lag in tx.run(correct)
        if id in stored and (stored[id][0] is None or stored[id][0] < latest or stored[id][1] < lag)
    }


def repair(tx: Transaction, now: datetime) -> None:
    vars(tx.state).update(wrong_counters(tx))
    for (day, type), count in wrong_tallies(tx).items():
        tx.run(delete(tallies).where(tallies.c.workspace == WORKSPACE, tallies.c.day == day, tallies.c.type == type))
        tx.insert(tallies, [{"day": day, "type": type, "episodes": count}] if count else [])
    for id, (count, scoped) in wrong_streams(tx).items():
        if streams.find(tx, id) is None:
            streams.add(tx, Stream(id=id, title=id, created_at=now, updated_at=now))
        streams.change(tx, id, event_count=count, scoped_count=scoped)
    for id, (latest, lag) in wrong_lags(tx).items():
        streams.change(tx, id, latest=latest, lag=lag)
