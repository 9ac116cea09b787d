"""Runs, their steps, and the records that each step holds a copy of."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, select, update

from erstwhile.store.base import WORKSPACE, Store, Transaction, batches
from erstwhile.store.filters import in_scopes
from erstwhile.store.schema import runs, sightings, steps
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import Run, Step

# A step may hold megabytes.
_STEPS_PER_READ = 50

_col, _step = runs.c, steps.c
_IN_WORKSPACE, _STEPS_IN_WORKSPACE = _col.workspace == WORKSPACE, _step.workspace == WORKSPACE
_ALL = select(_col.number, _col.body, _col.seen, _col.process).where(_IN_WORKSPACE)
_CHANGE_STEP = update(steps).where(_STEPS_IN_WORKSPACE, _step.run == bindparam("of"), _step.number == bindparam("at"))


class Row(NamedTuple):
    number: int
    run: Run
    # The wall-clock time of the last heartbeat, and the process that sent it.
    seen: float
    process: str | None


class Due(NamedTuple):
    workspace: str
    id: str
    since: datetime


def _rows(rows: Any) -> list[Row]:
    return [Row(number, Run.model_validate(body), seen / 1000, process) for number, body, seen, process in rows]


def _columns(run: Run) -> JsonObject:
    return {
        "body": run.model_dump(mode="json", exclude_defaults=True),
        "ended_at": run.ended_at or run.started_at,
        "waiting_since": run.pending[0].requested_at if run.status == "suspended" and run.pending else None,
    }


def add(tx: Transaction, run: Run, process: str | None) -> None:
    tx.state.last_run += 1
    keys = {"id": run.id, "number": tx.state.last_run, "parent": run.parent_run_id, "scope": run.scope}
    tx.insert(runs, [keys | _columns(run) | {"seen": int(time.time() * 1000) if process else 0, "process": process}])


def change(tx: Transaction, run: Run) -> None:
    _set(tx, run.id, **_columns(run))


def touch(tx: Transaction, id: str) -> None:
    _set(tx, id, seen=int(time.time() * 1000))


def find(tx: Transaction, id: str) -> Row | None:
    return next(iter(_rows(tx.run(_ALL.where(_col.id == id)))), None)


def children(tx: Transaction, id: str) -> list[Row]:
    return _rows(tx.run(_ALL.where(_col.parent == id).order_by(_col.number)))


def children_of_any(tx: Transaction, ids: Collection[str], limit: int) -> list[Row]:
    return _rows(tx.run(_ALL.where(_col.parent.in_(ids)).limit(limit)))


def latest(tx: Transaction, before: int | None, limit: int, *, waiting: bool = False) -> list[Row]:
    """A run's record can hold anything that it was given, so a scope is not shown the shared runs."""
    where = [*in_scopes(runs, tx.scopes.owned), *([_col.number < before] if before else [])]
    where += [_col.waiting_since.is_not(None)] if waiting else []
    return _rows(tx.run(_ALL.where(*where).order_by(_col.number.desc()).limit(limit)))


def after(tx: Transaction, number: int) -> Row | None:
    later = _ALL.where(_col.number > number, *in_scopes(runs, tx.scopes.owned))
    return next(iter(_rows(tx.run(later.order_by(_col.number).limit(1)))), None)


def ids_in_scope(tx: Transaction, scope: str, limit: int) -> list[str]:
    return tx.scalars(select(_col.id).where(_IN_WORKSPACE, _col.scope == scope).limit(limit))


def ended_before(tx: Transaction, moment: datetime, limit: int | None) -> list[str]:
    """Also includes runs that started before the time and never ended, unless they still send heartbeats."""
    is_quiet: ColumnElement[bool] = (_col.seen < int((time.time() - 3600) * 1000)) | (_col.process.is_(None))
    return tx.scalars(
        select(_col.id).where(_IN_WORKSPACE, _col.ended_at <= moment, is_quiet).order_by(_col.ended_at).limit(limit)
    )


def _set(tx: Transaction, id: str, **values: object) -> None:
    tx.run(update(runs).where(_IN_WORKSPACE, _col.id == id).values(values))


def claim(tx: Transaction, id: str, process: str) -> None:
    _set(tx, id, process=process, seen=int(time.time() * 1000), due_at=None)


def release(tx: Transaction, id: str) -> None:
    _set(tx, id, process=None, due_at=None)


def note_suspension(tx: Transaction, id: str, now: datetime) -> None:
    _set(tx, id, suspended_at=now)


def suspended_since(tx: Transaction, moment: datetime, limit: int) -> list[Row]:
    """The scope's own runs that have asked for approval since then, latest first."""
    recent = _ALL.where(*in_scopes(runs, tx.scopes.owned), _col.suspended_at >= moment)
    return _rows(tx.run(recent.order_by(_col.suspended_at.desc()).limit(limit)))


def make_due(tx: Transaction, id: str, now: datetime) -> None:
    _set(tx, id, due_at=now)


def is_due(tx: Transaction, id: str) -> bool:
    return bool(tx.scalars(select(_col.id).where(_IN_WORKSPACE, _col.id == id, _col.due_at.is_not(None))))


def due_everywhere(store: Store) -> list[Due]:
    """The decided runs of all workspaces that no process has claimed, oldest first."""
    statement = select(_col.workspace, _col.id, _col.due_at).where(_col.due_at.is_not(None))
    with store.connect(write=False) as connection:
        return sorted((Due(*row) for row in connection.execute(statement)), key=lambda due: due.since)


def remove(tx: Transaction, ids: Sequence[str]) -> None:
    for column in (sightings.c.run, _step.run, _col.id):
        tx.delete_among(column, ids)


def add_steps(tx: Transaction, run: str, added: Sequence[Step], shown: Mapping[int, Collection[str]]) -> None:
    """`shown` holds the ids of the records that each step, by its number, holds a copy of."""
    numbers = [step.number for step in added]
    existing = {
        number
        for batch in batches(numbers)
        for number in tx.scalars(
            select(_step.number).where(_STEPS_IN_WORKSPACE, _step.run == run, _step.number.in_(batch))
        )
    }
    fresh = {step.number: step for step in added if step.number not in existing}
    tx.insert(
        steps,
        [
            {"run": run, "number": number, "body": step.model_dump(mode="json", exclude_defaults=True)}
            for number, step in fresh.items()
        ],
    )
    tx.insert(sightings, [{"record": id, "run": run, "number": number} for number in fresh for id in shown[number]])


def steps_of(tx: Transaction, run: str, after: int, limit: int) -> list[Step]:
    later = select(_step.body).where(_STEPS_IN_WORKSPACE, _step.run == run, _step.number > after)
    return [Step.model_validate(body) for body in tx.scalars(later.order_by(_step.number).limit(limit))]


def steps_after(tx: Transaction, run: str, after: int = 0) -> Iterator[Step]:
    while page := steps_of(tx, run, after, _STEPS_PER_READ):
        yield from page
        after = page[-1].number


def last_step(tx: Transaction, run: str) -> int:
    numbers = select(_step.number).where(_STEPS_IN_WORKSPACE, _step.run == run)
    return next(iter(tx.scalars(numbers.order_by(_step.number.desc()).limit(1))), 0)


def add_sighting(tx: Transaction, run: str, number: int, record: str) -> None:
    tx.insert(sightings, [{"record": record, "run": run, "number": number}])


def change_step(tx: Transaction, run: str, step: Step) -> None:
    tx.run(_CHANGE_STEP, of=run, at=step.number, body=step.model_dump(mode="json", exclude_defaults=True))


def steps_containing(tx: Transaction, ids: Sequence[str]) -> set[tuple[str, int]]:
    """Returns the run and number of each step that holds a copy of one of these records."""
    c = sightings.c
    statement = select(c.run, c.number).where(c.workspace == WORKSPACE)
    return {(row[0], row[1]) for batch in batches(ids) for row in tx.run(statement.where(c.record.in_(batch)))}


def pop_steps_containing(tx: Transaction, ids: Sequence[str]) -> set[tuple[str, int]]:
    """Like `steps_containing`, and removes the records from the `sightings` table."""
    containing = steps_containing(tx, ids)
    tx.delete_among(sightings.c.record, ids)
    return containing
