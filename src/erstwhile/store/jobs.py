"""The durable queue: a row for each piece of work that an episode still needs.

Leases and retries read the wall clock, not the caller's `clock`, because processes must agree on them.
"""

import time
from collections.abc import Sequence
from typing import Literal, get_args

from sqlalchemy import ColumnElement, Select, bindparam, delete, func, select, update

from erstwhile.store.base import WORKSPACE, Store, Transaction, batches
from erstwhile.store.schema import episodes, jobs, knowledge
from erstwhile.types.administration import FailedJob

Kind = Literal["extract", "embed", "interpret", "reflect", "profile", "profile_model", "stem"]
KINDS: tuple[Kind, ...] = get_args(Kind)
INDEXING: tuple[Kind, ...] = ("extract", "embed", "interpret", "stem")
# A worker that has a language model queues the others.
_DEFAULT_KINDS: tuple[Kind, ...] = ("extract", "embed")

LEASE_SECONDS = 20.0
# One job in this many.
_NEWEST_SHARE = 8
_FIRST_RETRY_SECONDS = 5
_MAX_RETRY_SECONDS = 3600

_col = jobs.c
_IN_WORKSPACE = _col.workspace == WORKSPACE
_ANY = select(_col.position).where(_IN_WORKSPACE, _col.kind == bindparam("job_kind")).limit(1)


def _from_now(seconds: float = 0) -> int:
    return int((time.time() + seconds) * 1000)


def _is_due(kind: Kind) -> ColumnElement[bool]:
    """A due time beyond any lease or retry delay was set before the wall clock went back, and counts as past."""
    is_implausible = _col.due > _from_now(2 * _MAX_RETRY_SECONDS)
    if kind in (*_DEFAULT_KINDS, "profile", "stem"):
        is_implausible |= _col.lease.is_not(None) & (_col.due > _from_now(2 * LEASE_SECONDS))
    return (_col.due <= _from_now()) | is_implausible


def _matching(kind: Kind, positions: Sequence[int]) -> tuple[ColumnElement[bool], ...]:
    return _IN_WORKSPACE, _col.kind == kind, _col.position.in_(positions)


def add(tx: Transaction, positions: Sequence[int], kinds: Sequence[Kind] = _DEFAULT_KINDS) -> None:
    tx.insert(jobs, [{"kind": kind, "position": at, "due": 0, "attempts": 0} for kind in kinds for at in positions])


def remove(tx: Transaction, positions: Sequence[int], kinds: Sequence[Kind] = KINDS) -> None:
    for kind in kinds:
        for batch in batches(positions):
            tx.run(delete(jobs).where(*_matching(kind, batch)))


def _due(kind: Kind, through: int | None, after: int) -> Select[int]:
    statement = select(_col.position).where(_IN_WORKSPACE, _col.kind == kind, _is_due(kind), _col.position > after)
    return statement if through is None else statement.where(_col.position <= through)


def due(tx: Transaction, kind: Kind, limit: int, through: int | None = None, *, among: Sequence[int] = ()) -> list[int]:
    """Jobs that may be started: new, ready for a retry, or held by a worker whose lease ran out."""
    statement = _due(kind, through, 0).where(*([_col.position.in_(among)] if among else []))
    return tx.scalars(statement.order_by(_col.position).limit(limit))


def next_batch(tx: Transaction, kind: Kind, size: int, through: int | None) -> list[int]:
    """The oldest due jobs. Embedding needs no order, so the newest get a share, and never wait for a whole backlog."""
    oldest = due(tx, kind, size, through)
    if kind != "embed" or len(oldest) < size:
        return oldest
    kept = oldest[: size - size // _NEWEST_SHARE]
    newest = tx.scalars(_due(kind, through, kept[-1]).order_by(_col.position.desc()).limit(size - len(kept)))
    return [*kept, *reversed(newest)]


def positions(tx: Transaction, kind: Kind) -> set[int]:
    return set(tx.scalars(select(_col.position).where(_IN_WORKSPACE, _col.kind == kind)))


def latest_in_scope(tx: Transaction, kind: Kind, scope: str | None, limit: int) -> list[int]:
    """The last few jobs for one scope that have not failed, in order. Embedding jobs count for knowledge only."""
    if not any_pending(tx, kind):
        return []
    record = (knowledge if kind == "embed" else episodes).c
    its_record = (record.workspace == _col.workspace, record.position == _col.position)
    has_scope = record.scope.is_(None) if scope is None else record.scope == scope
    statement = select(_col.position).where(_IN_WORKSPACE, _col.kind == kind, _col.attempts == 0, *its_record)
    return sorted(tx.scalars(statement.where(has_scope).order_by(_col.position.desc()).limit(limit)))


def untried(tx: Transaction, kind: Kind, positions: Sequence[int]) -> list[int]:
    """Those jobs that are neither done nor have failed."""
    return tx.scalars(select(_col.position).where(*_matching(kind, positions), _col.error.is_(None)))


def error(tx: Transaction, kind: Kind, position: int) -> str | None:
    """The error of a pending job's last attempt."""
    return tx.run(select(_col.error).where(*_matching(kind, [position]))).scalar()


def among(tx: Transaction, kind: Kind, positions: Sequence[int], *, leased: bool = False) -> set[int]:
    where = [*_matching(kind, positions), *([_col.lease.is_not(None)] if leased else [])]
    return set(tx.scalars(select(_col.position).where(*where)))


def lease(tx: Transaction, kind: Kind, positions: Sequence[int], holder: str, seconds: float | None) -> None:
    tx.run(
        update(jobs).where(*_matching(kind, positions)).values(lease=holder, due=_from_now(seconds or LEASE_SECONDS))
    )


def release(tx: Transaction, kind: Kind, positions: Sequence[int], holder: str) -> None:
    tx.run(update(jobs).where(*_matching(kind, positions), _col.lease == holder).values(lease=None, due=0))


def fail(tx: Transaction, kind: Kind, position: int, holder: str, error: str) -> None:
    leased = (*_matching(kind, [position]), _col.lease == holder)
    attempts = tx.run(select(_col.attempts).where(*leased)).scalar()
    if attempts is not None:
        wait = min(_FIRST_RETRY_SECONDS * 2 ** min(attempts, 20), _MAX_RETRY_SECONDS)
        tx.run(update(jobs).where(*leased).values(lease=None, due=_from_now(wait), attempts=attempts + 1, error=error))


def retry_now(tx: Transaction) -> None:
    tx.run(update(jobs).where(_IN_WORKSPACE, _col.attempts > 0, _col.lease.is_(None)).values(due=0))


def any_open(tx: Transaction, kind: Kind, through: int) -> bool:
    """Whether any job is leased or ready to be leased, as opposed to waiting for a retry."""
    is_open = _col.lease.is_not(None) | (_col.due == 0)
    statement = select(_col.position).where(_IN_WORKSPACE, _col.kind == kind, _col.position <= through, is_open)
    return tx.run(statement.limit(1)).first() is not None


def any_pending(tx: Transaction, kind: Kind) -> bool:
    return bool(tx.fetch(_ANY, job_kind=kind))


def count(tx: Transaction, kinds: Sequence[Kind]) -> tuple[int, int]:
    """How many episodes wait, and how many of those have a failed job."""
    waiting = func.count(_col.position.distinct())
    row = tx.run(select(waiting, waiting.filter(_col.attempts > 0)).where(_IN_WORKSPACE, _col.kind.in_(kinds))).one()
    return row[0], row[1]


def failures(tx: Transaction, limit: int, kinds: Sequence[Kind] = KINDS) -> list[FailedJob]:
    its_episode = (episodes.c.workspace == _col.workspace, episodes.c.position == _col.position)
    statement = select(episodes.c.id, _col.attempts, _col.error).where(
        _IN_WORKSPACE, *its_episode, _col.attempts > 0, _col.kind.in_(kinds)
    )
    rows = tx.run(statement.order_by(_col.position).limit(limit))
    return [FailedJob(episode=episode, attempts=attempts, error=error) for episode, attempts, error in rows]


def workspaces_with_work(store: Store, kind: Kind) -> list[str]:
    with store.connect(write=False) as connection:
        return list(connection.scalars(select(_col.workspace).where(_col.kind == kind, _is_due(kind)).distinct()))


def count_everywhere(store: Store) -> tuple[int, int]:
    """The jobs of all workspaces, and how many of them have failed."""
    with store.connect(write=False) as connection:
        pending, failed = connection.execute(select(func.count(), func.count().filter(_col.attempts > 0))).one()
    return pending, failed
