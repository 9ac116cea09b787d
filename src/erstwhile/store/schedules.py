"""When each workspace was last consolidated, and who is at it now. A lease reads the wall clock, as a job's does."""

import time
from datetime import datetime

from sqlalchemy import select, update

from erstwhile.store.base import WORKSPACE, Store, Transaction
from erstwhile.store.schema import schedules, workspaces

LEASE_SECONDS = 10.0

_c = schedules.c
_OWN = _c.workspace == WORKSPACE


def last_run(tx: Transaction) -> datetime | None:
    return tx.run(select(_c.last_run).where(_OWN)).scalar()


def last_runs(store: Store) -> dict[str, datetime | None]:
    """For every workspace."""
    with store.connect(write=False) as connection:
        names = connection.scalars(select(workspaces.c.workspace)).all()
        return dict.fromkeys(names) | {row[0]: row[1] for row in connection.execute(select(_c.workspace, _c.last_run))}


def hold(tx: Transaction, holder: str) -> bool:
    """Takes or renews the lease. False if another has it."""
    now = int(time.time() * 1000)
    values = {"holder": holder, "held_until": now + int(LEASE_SECONDS * 1000)}
    row = tx.run(select(_c.holder, _c.held_until).where(_OWN)).first()
    if row is None:
        tx.insert(schedules, [values])
    # A lease that ends implausibly late was taken before the wall clock was set back.
    elif row.holder not in (None, holder) and now < row.held_until <= now + 10_000 * LEASE_SECONDS:
        return False
    else:
        tx.run(update(schedules).where(_OWN).values(values))
    return True


def release(tx: Transaction, holder: str, finished: datetime | None) -> None:
    done = {"last_run": finished} if finished else {}
    tx.run(update(schedules).where(_OWN, _c.holder == holder).values(holder=None, **done))
