"""The streams' rows."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import bindparam, func, select, update

from erstwhile.model.streams import Stream
from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.schema import streams

_c = streams.c
_OWN = _c.workspace == WORKSPACE
_THIS = _c.id == bindparam("stream")
_FIELDS = list(Stream.model_fields)
_ALL = select(*(_c[name] for name in _FIELDS)).where(_OWN)
_ONE = _ALL.where(_THIS)
_ARCHIVED = select(_c.id).where(_OWN, _c.archived.is_(True))
_CHANGE = update(streams).where(_OWN, _THIS)
_COUNT = _CHANGE.values(event_count=_c.event_count + bindparam("added"))
_LAG = select(_c.latest, _c.lag).where(_OWN, _THIS)
_MICROSECOND = timedelta(microseconds=1)


def add(tx: Transaction, stream: Stream) -> None:
    tx.state.last_stream += 1
    tx.insert(streams, [vars(stream) | {"number": tx.state.last_stream}])


def find(tx: Transaction, stream_id: str) -> Stream | None:
    rows = tx.fetch(_ONE, stream=stream_id)
    return Stream.model_validate(dict(zip(_FIELDS, rows[0], strict=True))) if rows else None


def listing(tx: Transaction, *, with_archived: bool) -> list[Stream]:
    """Streams in the order of their creation."""
    statement = _ALL if with_archived else _ALL.where(_c.archived.is_(False))
    return [Stream.model_validate(dict(row)) for row in tx.run(statement.order_by(_c.number)).mappings()]


def latest(tx: Transaction, archived: bool, skipped: int, limit: int) -> list[Stream]:
    """Those that changed last."""
    statement = _ALL.where(_c.archived.is_(archived)).order_by(_c.updated_at.desc(), _c.number.desc())
    return [Stream.model_validate(dict(row)) for row in tx.run(statement.limit(limit).offset(skipped)).mappings()]


def count(tx: Transaction) -> int:
    total: int = tx.run(select(func.count()).where(_OWN)).scalar_one()
    return total


def archived_ids(tx: Transaction) -> list[str]:
    return [id for (id,) in tx.fetch(_ARCHIVED)]


def change(tx: Transaction, stream_id: str, **values: Any) -> None:
    tx.run(_CHANGE, stream=stream_id, **values)


def count_removed(tx: Transaction, stream_id: str, removed: int) -> None:
    tx.run(_COUNT, stream=stream_id, added=-removed)


def count_added(tx: Transaction, stream_id: str, times: Sequence[datetime], now: datetime | None) -> None:
    """Counts new episodes, given by their times in the order of their positions."""
    latest, lag = tx.fetch(_LAG, stream=stream_id)[0]
    for time in times:
        latest = max(latest or time, time)
        lag = max(lag, (latest - time) // _MICROSECOND)
    tx.change(
        _COUNT, stream=stream_id, added=len(times), latest=latest, lag=lag, **({"updated_at": now} if now else {})
    )


def lag(tx: Transaction, stream_id: str) -> timedelta:
    """The most by which an episode happened before one that was stored earlier. Appended events have none."""
    rows = tx.fetch(_LAG, stream=stream_id)
    return _MICROSECOND * int(rows[0][1] if rows else 0)


def active_events(tx: Transaction) -> int:
    return int(tx.run(select(func.sum(_c.event_count)).where(_OWN, _c.archived.is_(False))).scalar() or 0)
