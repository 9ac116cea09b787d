"""The service tables: API keys, write receipts, the outbox and consolidation leases.

A lease reads the wall clock, as a job's does.
"""

import time
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, func, select, update

from erstwhile.store.base import IN_LIST, WORKSPACE, Store, Transaction
from erstwhile.store.schema import api_keys, outbox, receipts, schedules, workspaces
from erstwhile.text.hashing import digest
from erstwhile.types.administration import ApiKey
from erstwhile.types.base import JsonObject

_key = api_keys.c
_KEYS = select(*(_key[name] for name in ApiKey.model_fields))
_THIS_KEY = (_key.workspace == WORKSPACE, _key.id == bindparam("key_id"))
_FIND_KEYS = _KEYS.add_columns(_key.hash).where(_key.workspace == WORKSPACE, _key.id.in_(IN_LIST))

_RECEIPT_RETENTION = timedelta(days=7)
_receipt = receipts.c
_FIND_RECEIPTS = select(_receipt.request, _receipt.fingerprint, _receipt.result).where(
    _receipt.workspace == WORKSPACE, _receipt.request.in_(IN_LIST)
)
_EXPIRE_RECEIPTS = delete(receipts).where(_receipt.workspace == WORKSPACE, _receipt.written_at < bindparam("before"))

_outbox = outbox.c
_OUTBOX_IN_WORKSPACE = _outbox.workspace == WORKSPACE

LEASE_SECONDS = 10.0
_schedule = schedules.c
_SCHEDULE_IN_WORKSPACE = _schedule.workspace == WORKSPACE


def add_key(tx: Transaction, key: ApiKey, hash: str) -> None:
    tx.insert(api_keys, [vars(key) | {"hash": hash}])


def find_keys(store: Store, workspace: str, ids: Iterable[str]) -> dict[str, tuple[ApiKey, str]]:
    """Each key's record and hash. Every request reads them, so that a revocation takes effect in every process."""
    with store.read(workspace, snapshot=False) as tx:
        rows = tx.fetch_among(_FIND_KEYS, ids)
    found = [(ApiKey(**dict(zip(ApiKey.model_fields, row, strict=False))), row[-1]) for row in rows]
    return {record.id: (record, hash) for record, hash in found}


def any_key_deleted(tx: Transaction, ids: set[str]) -> bool:
    return len(tx.fetch_among(_FIND_KEYS, ids)) < len(ids)


def revoke_key(tx: Transaction, key_id: str, now: datetime) -> None:
    tx.run(update(api_keys).where(*_THIS_KEY, _key.revoked_at.is_(None)), key_id=key_id, revoked_at=now)


def remove_keys(tx: Transaction, scope: str) -> None:
    tx.run(delete(api_keys).where(_key.workspace == WORKSPACE, _key.scope == scope))


def all_keys(store: Store) -> list[ApiKey]:
    with store.connect(write=False) as connection:
        return [
            ApiKey.model_validate(dict(row)) for row in connection.execute(_KEYS.order_by(_key.created_at)).mappings()
        ]


class Receipt(NamedTuple):
    request: str
    fingerprint: str
    result: Any
    scope: str | None = None


def find_receipts(tx: Transaction, requests: Iterable[str]) -> dict[str, Receipt]:
    """The receipts of those requests that were made before, without their scopes."""
    return {row[0]: Receipt(*row) for row in tx.fetch_among(_FIND_RECEIPTS, requests)}


def add_receipts(tx: Transaction, added: Sequence[Receipt], now: datetime) -> None:
    if added:
        tx.change(_EXPIRE_RECEIPTS, before=now - _RECEIPT_RETENTION)
    rows = [
        {"request": request, "fingerprint": fingerprint, "result": result, "scope_hash": scope and digest(scope)}
        for request, fingerprint, result, scope in added
    ]
    tx.insert(receipts, [row | {"written_at": now} for row in rows])


def remove_receipts(tx: Transaction, scope: str, limit: int) -> int:
    """Removes up to `limit` of a scope's receipts, and returns how many."""
    of_scope = select(_receipt.request).where(_receipt.workspace == WORKSPACE, _receipt.scope_hash == digest(scope))
    requests = tx.scalars(of_scope.limit(limit))
    tx.delete_among(_receipt.request, requests)
    return len(requests)


def add_to_outbox(tx: Transaction, tool: str, calls: list[JsonObject]) -> None:
    # From a counter that never goes back, so that a slow sender can't remove a later call by its number.
    first, tx.state.last_sent = tx.state.last_sent + 1, tx.state.last_sent + len(calls)
    tx.insert(outbox, [{"number": number, "tool": tool, "arguments": call} for number, call in enumerate(calls, first)])


def first_in_outbox(tx: Transaction) -> tuple[int, str, JsonObject] | None:
    row = tx.run(
        select(_outbox.number, _outbox.tool, _outbox.arguments)
        .where(_OUTBOX_IN_WORKSPACE)
        .order_by(_outbox.number)
        .limit(1)
    ).first()
    return (row[0], row[1], row[2]) if row else None


def remove_from_outbox(tx: Transaction, number: int) -> None:
    tx.run(delete(outbox).where(_OUTBOX_IN_WORKSPACE, _outbox.number == number))


def remove_scope_from_outbox(tx: Transaction, scope: str) -> None:
    for number, arguments in tx.run(select(_outbox.number, _outbox.arguments).where(_OUTBOX_IN_WORKSPACE)).all():
        if arguments.get("scope") == scope:
            remove_from_outbox(tx, number)


def outbox_size(tx: Transaction) -> int:
    total: int = tx.run(select(func.count()).where(_OUTBOX_IN_WORKSPACE)).scalar_one()
    return total


def last_consolidation(tx: Transaction) -> datetime | None:
    return tx.run(select(_schedule.last_run).where(_SCHEDULE_IN_WORKSPACE)).scalar()


def last_consolidations(store: Store) -> dict[str, datetime | None]:
    """Returns the time of the last consolidation of every workspace."""
    with store.connect(write=False) as connection:
        names = connection.scalars(select(workspaces.c.workspace)).all()
        return dict.fromkeys(names) | {
            row[0]: row[1] for row in connection.execute(select(_schedule.workspace, _schedule.last_run))
        }


def acquire_lease(tx: Transaction, holder: str) -> bool:
    """Takes or renews the lease. False if another process holds it."""
    now = int(time.time() * 1000)
    values = {"holder": holder, "held_until": now + int(LEASE_SECONDS * 1000)}
    row = tx.run(select(_schedule.holder, _schedule.held_until).where(_SCHEDULE_IN_WORKSPACE)).first()
    if row is None:
        tx.insert(schedules, [values])
    # A lease that ends implausibly late was taken before the wall clock was set back.
    elif row.holder not in (None, holder) and now < row.held_until <= now + 10_000 * LEASE_SECONDS:
        return False
    else:
        tx.run(update(schedules).where(_SCHEDULE_IN_WORKSPACE).values(values))
    return True


def release_lease(tx: Transaction, holder: str, finished: datetime | None) -> None:
    done = {"last_run": finished} if finished else {}
    tx.run(update(schedules).where(_SCHEDULE_IN_WORKSPACE, _schedule.holder == holder).values(holder=None, **done))
