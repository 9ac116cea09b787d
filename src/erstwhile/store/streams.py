"""The streams' rows."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from itertools import accumulate
from operator import sub
from typing import Any

from sqlalchemy import BigInteger, Select, bindparam, case, func, select, type_coerce, update

from erstwhile.store.base import IN_LIST, WORKSPACE, Transaction, batches
from erstwhile.store.columns import Instant
from erstwhile.store.filters import any_archived, conditions, in_scopes
from erstwhile.store.schema import episodes, streams
from erstwhile.types.episodes import Episode, Stream
from erstwhile.types.filters import Selection

_col = streams.c
_IN_WORKSPACE = _col.workspace == WORKSPACE
_THIS_STREAM = _col.id == bindparam("stream")
_FIELDS = list(Stream.model_fields)
_ALL = select(*(_col[name] for name in _FIELDS)).where(_IN_WORKSPACE)
_FIND = _ALL.where(_THIS_STREAM)
_ARCHIVED = select(_col.id).where(_IN_WORKSPACE, _col.archived.is_(True))
_ARCHIVED_AMONG = _ARCHIVED.where(_col.id.in_(IN_LIST))
_CHANGE = update(streams).where(_IN_WORKSPACE, _THIS_STREAM)
_EARLIEST, _LATEST = bindparam("earliest_added", type_=Instant), bindparam("latest_added", type_=Instant)
_ADDED_LAG = bindparam("lag_among_added", type_=BigInteger)
_STORED_LAG = case((_col.lag > _ADDED_LAG, _col.lag), else_=_ADDED_LAG)
_NEW_LAG = type_coerce(_col.latest - _EARLIEST, BigInteger)
_COUNT = _CHANGE.values(
    event_count=_col.event_count + bindparam("added"), scoped_count=_col.scoped_count + bindparam("scoped")
)
_COUNT_ADDED = _COUNT.values(
    latest=case((_col.latest > _LATEST, _col.latest), else_=_LATEST),
    lag=case((_NEW_LAG > _STORED_LAG, _NEW_LAG), else_=_STORED_LAG),
)
_SHARED_COUNTS = select(_col.id, _col.event_count - _col.scoped_count).where(_IN_WORKSPACE, _col.id.in_(IN_LIST))
_COUNTS_IN_SCOPE = (
    select(episodes.c.stream, func.count())
    .where(episodes.c.workspace == WORKSPACE, episodes.c.stream.in_(IN_LIST), episodes.c.scope == bindparam("scope"))
    .group_by(episodes.c.stream)
)
_LAG = select(_col.latest, _col.lag).where(_IN_WORKSPACE, _THIS_STREAM)
_MICROSECOND = timedelta(microseconds=1)


def add(tx: Transaction, stream: Stream) -> None:
    tx.state.last_stream += 1
    tx.insert(streams, [vars(stream) | {"number": tx.state.last_stream}])


def find(tx: Transaction, stream_id: str) -> Stream | None:
    rows = tx.fetch(_FIND, stream=stream_id)
    return Stream.model_validate(dict(zip(_FIELDS, rows[0], strict=True))) if rows else None


def _streams(tx: Transaction, statement: Select[*tuple[Any, ...]]) -> list[Stream]:
    return [Stream.model_validate(dict(row)) for row in tx.run(statement).mappings()]


def page(tx: Transaction, after: int, limit: int, *, with_archived: bool) -> tuple[list[Stream], int | None]:
    """Streams in the order of their creation, and the `after` of the next page if there is one."""
    where = [
        _col.number > after,
        *in_scopes(streams, tx.scopes),
        *([] if with_archived else [_col.archived.is_(False)]),
    ]
    rows = tx.run(_ALL.add_columns(_col.number).where(*where).order_by(_col.number).limit(limit + 1)).all()
    listed = [Stream.model_validate(dict(zip(_FIELDS, row[:-1], strict=True))) for row in rows[:limit]]
    return listed, rows[limit - 1][-1] if len(rows) > limit else None


def active_ids_starting(tx: Transaction, prefix: str) -> list[str]:
    """In the order of their creation."""
    where = (_col.archived.is_(False), _col.id.startswith(prefix, autoescape=True), *in_scopes(streams, tx.scopes))
    return tx.scalars(select(_col.id).where(_IN_WORKSPACE, *where).order_by(_col.number))


def holding(tx: Transaction, scope: str) -> list[str]:
    """The ids of the streams that hold a scope's episodes."""
    return tx.scalars(
        select(episodes.c.stream).where(episodes.c.workspace == WORKSPACE, episodes.c.scope == scope).distinct()
    )


def latest(tx: Transaction, archived: bool, skipped: int, limit: int) -> list[Stream]:
    """Returns the most recently changed streams."""
    statement = _ALL.where(_col.archived.is_(archived), *in_scopes(streams, tx.scopes))
    return _streams(tx, statement.order_by(_col.updated_at.desc(), _col.number.desc()).limit(limit).offset(skipped))


def in_scope(tx: Transaction, scope: str, limit: int) -> list[Stream]:
    return _streams(tx, _ALL.where(_col.scope == scope).limit(limit))


def with_ids(tx: Transaction, ids: Collection[str]) -> list[Stream]:
    return [stream for batch in batches(sorted(ids)) for stream in _streams(tx, _ALL.where(_col.id.in_(batch)))]


def remove(tx: Transaction, ids: Sequence[str]) -> None:
    tx.delete_among(_col.id, ids)


def with_visible_counts(tx: Transaction, listed: Sequence[Stream]) -> list[Stream]:
    """These streams, each counting only the events in the transaction's scopes."""
    if tx.scopes.is_all:
        return list(listed)
    ids = [stream.id for stream in listed]
    counts = Counter({row[0]: row[1] for row in tx.fetch_among(_SHARED_COUNTS, ids)})
    for batch in batches(ids) if tx.scopes.name else ():
        counts.update(tx.pairs(_COUNTS_IN_SCOPE, in_list=batch, scope=tx.scopes.name))
    return [stream.model_copy(update={"event_count": counts[stream.id]}) for stream in listed]


def count(tx: Transaction) -> int:
    total: int = tx.run(select(func.count()).where(_IN_WORKSPACE, *in_scopes(streams, tx.scopes))).scalar_one()
    return total


def archived_ids(tx: Transaction) -> list[str]:
    return [id for (id,) in tx.fetch(_ARCHIVED)]


def archived_among(tx: Transaction, ids: Collection[str]) -> set[str]:
    return {id for (id,) in tx.fetch_among(_ARCHIVED_AMONG, ids)}


def change(tx: Transaction, stream_id: str, **values: Any) -> None:
    tx.run(_CHANGE, stream=stream_id, **values)


def _by_stream(entries: Sequence[Episode]) -> dict[str, list[Episode]]:
    groups: dict[str, list[Episode]] = {}
    for entry in entries:
        groups.setdefault(entry.stream, []).append(entry)
    return groups


def _count_scoped(entries: Sequence[Episode]) -> int:
    return sum(entry.scope is not None for entry in entries)


def count_removed(tx: Transaction, removed: Sequence[Episode]) -> None:
    for stream_id, entries in _by_stream(removed).items():
        tx.run(_COUNT, stream=stream_id, added=-len(entries), scoped=-_count_scoped(entries))


def count_added(tx: Transaction, added: Sequence[Episode], now: datetime | None) -> None:
    """Counts new episodes, given in the order of their positions."""
    for stream_id, entries in _by_stream(added).items():
        times = [entry.timestamp for entry in entries]
        tx.change(
            _COUNT_ADDED,
            stream=stream_id,
            added=len(entries),
            scoped=_count_scoped(entries),
            earliest_added=min(times),
            latest_added=max(times),
            lag_among_added=max(map(sub, accumulate(times, max), times)) // _MICROSECOND,
            **{"updated_at": now} if now else {},
        )


def note_changed_time(tx: Transaction, entry: Episode) -> None:
    """Keeps the lag an upper bound when a stored episode gets another time."""
    latest = max(tx.fetch(_LAG, stream=entry.stream)[0][0] or entry.timestamp, entry.timestamp)
    times = select(episodes.c.timestamp).where(episodes.c.workspace == WORKSPACE, episodes.c.stream == entry.stream)
    (earliest,) = tx.scalars(times.order_by(episodes.c.timestamp).limit(1))
    tx.run(_CHANGE, stream=entry.stream, latest=latest, lag=(latest - earliest) // _MICROSECOND)


def lag(tx: Transaction, stream_id: str) -> timedelta:
    """The longest time by which an episode predates one that was stored earlier. Zero for appended events."""
    rows = tx.fetch(_LAG, stream=stream_id)
    return _MICROSECOND * int(rows[0][1] if rows else 0)


def active_events(tx: Transaction) -> int:
    """The number of events in the transaction's scopes, over all the streams that aren't archived."""
    counted = _col.event_count if tx.scopes.is_all else _col.event_count - _col.scoped_count
    total = int(tx.run(select(func.sum(counted)).where(_IN_WORKSPACE, _col.archived.is_(False))).scalar() or 0)
    if tx.scopes.name is None:
        return total
    owned = Selection(scopes=tx.scopes.owned, hides_archived=any_archived(tx))
    return total + int(tx.run(select(func.count()).where(*conditions(owned))).scalar_one())
