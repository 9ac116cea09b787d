"""The streams' rows."""

from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, func, insert, select, update

from erstwhile.model.streams import Stream
from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.schema import streams

_c = streams.c
_OWN = _c.workspace == WORKSPACE
_THIS = _c.id == bindparam("stream")
_ALL = select(*(_c[name] for name in Stream.model_fields)).where(_OWN)
_ONE = _ALL.where(_THIS)
_ARCHIVED = select(_c.id).where(_OWN, _c.archived.is_(True))
_CHANGE = update(streams).where(_OWN, _THIS)
_COUNT = _CHANGE.values(event_count=_c.event_count + bindparam("added"))


def add(tx: Transaction, stream: Stream) -> None:
    tx.state.last_stream += 1
    tx.insert(insert(streams), [vars(stream) | {"number": tx.state.last_stream}])


def find(tx: Transaction, stream_id: str) -> Stream | None:
    row = tx.run(_ONE, stream=stream_id).mappings().first()
    return Stream.model_validate(dict(row)) if row else None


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
    return list(tx.run(_ARCHIVED).scalars())


def change(tx: Transaction, stream_id: str, **values: Any) -> None:
    tx.run(_CHANGE, stream=stream_id, **values)


def count_events(tx: Transaction, stream_id: str, added: int, now: datetime | None) -> None:
    tx.run(_COUNT, stream=stream_id, added=added, **({"updated_at": now} if now else {}))


def active_events(tx: Transaction) -> int:
    return int(tx.run(select(func.sum(_c.event_count)).where(_OWN, _c.archived.is_(False))).scalar() or 0)
