"""Runs, their steps, and which records each step shows."""

import time
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, select, update

from erstwhile.store.base import WORKSPACE, Transaction, batches
from erstwhile.store.filters import in_scopes
from erstwhile.store.schema import runs, sightings, steps
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import Run, Step

_c, _s = runs.c, steps.c
_OWN, _OWN_STEPS = _c.workspace == WORKSPACE, _s.workspace == WORKSPACE
_ALL = select(_c.number, _c.body, _c.seen, _c.process).where(_OWN)
_CHANGE_STEP = update(steps).where(_OWN_STEPS, _s.run == bindparam("of"), _s.number == bindparam("at"))


class Row(NamedTuple):
    number: int
    run: Run
    # When its process last gave a sign of life, by the wall clock, and which process that is.
    seen: float
    process: str | None


def _rows(found: Any) -> list[Row]:
    return [Row(number, Run.model_validate(body), seen / 1000, process) for number, body, seen, process in found]


def _columns(run: Run) -> JsonObject:
    return {"body": run.model_dump(mode="json", exclude_defaults=True), "ended_at": run.ended_at or run.started_at}


def add(tx: Transaction, run: Run, process: str | None) -> None:
    tx.state.last_run += 1
    keys = {"id": run.id, "number": tx.state.last_run, "parent": run.parent_run_id, "scope": run.scope}
    tx.insert(runs, [keys | _columns(run) | {"seen": int(time.time() * 1000) if process else 0, "process": process}])


def change(tx: Transaction, run: Run) -> None:
    tx.run(update(runs).where(_OWN, _c.id == run.id).values(_columns(run)))


def touch(tx: Transaction, id: str) -> None:
    tx.run(update(runs).where(_OWN, _c.id == id).values(seen=int(time.time() * 1000)))


def find(tx: Transaction, id: str) -> Row | None:
    return next(iter(_rows(tx.run(_ALL.where(_c.id == id)))), None)


def children(tx: Transaction, id: str) -> list[Row]:
    return _rows(tx.run(_ALL.where(_c.parent == id).order_by(_c.number)))


def latest(tx: Transaction, before: int | None, limit: int) -> list[Row]:
    """A run's record can hold anything that it was given, so a scope is not shown the shared runs."""
    where = [*in_scopes(runs, tx.scopes.owned), *([_c.number < before] if before else [])]
    return _rows(tx.run(_ALL.where(*where).order_by(_c.number.desc()).limit(limit)))


def after(tx: Transaction, number: int) -> Row | None:
    return next(iter(_rows(tx.run(_ALL.where(_c.number > number).order_by(_c.number).limit(1)))), None)


def ids_in_scope(tx: Transaction, scope: str) -> list[str]:
    return list(tx.run(select(_c.id).where(_OWN, _c.scope == scope)).scalars())


def ended_before(tx: Transaction, moment: datetime, limit: int | None) -> list[str]:
    """With those that began before it and never ended, unless they are still alive."""
    is_quiet: ColumnElement[bool] = (_c.seen < int((time.time() - 3600) * 1000)) | (_c.process.is_(None))
    return list(
        tx.run(select(_c.id).where(_OWN, _c.ended_at <= moment, is_quiet).order_by(_c.ended_at).limit(limit)).scalars()
    )


def release(tx: Transaction, id: str) -> None:
    tx.run(update(runs).where(_OWN, _c.id == id).values(process=None))


def remove(tx: Transaction, ids: Sequence[str]) -> None:
    for some in batches(ids):
        for table, column in ((sightings, "run"), (steps, "run"), (runs, "id")):
            tx.run(delete(table).where(table.c.workspace == WORKSPACE, table.c[column].in_(some)))


def add_steps(tx: Transaction, run: str, added: Sequence[Step], shown: Mapping[int, Collection[str]]) -> None:
    """`shown` holds the ids of the records that each step, by its number, holds a copy of."""
    wanted = [step.number for step in added]
    held = {
        one
        for some in batches(wanted)
        for one in tx.run(select(_s.number).where(_OWN_STEPS, _s.run == run, _s.number.in_(some))).scalars()
    }
    fresh = {step.number: step for step in added if step.number not in held}
    tx.insert(
        steps,
        [
            {"run": run, "number": number, "body": step.model_dump(mode="json", exclude_defaults=True)}
            for number, step in fresh.items()
        ],
    )
    tx.insert(sightings, [{"record": id, "run": run, "number": number} for number in fresh for id in shown[number]])


def steps_of(tx: Transaction, run: str, after: int, limit: int) -> list[Step]:
    statement = select(_s.body).where(_OWN_STEPS, _s.run == run, _s.number > after).order_by(_s.number).limit(limit)
    return [Step.model_validate(body) for body in tx.run(statement).scalars()]


def change_step(tx: Transaction, run: str, step: Step) -> None:
    tx.run(_CHANGE_STEP, of=run, at=step.number, body=step.model_dump(mode="json", exclude_defaults=True))


def steps_containing(tx: Transaction, ids: Sequence[str]) -> set[tuple[str, int]]:
    """The steps that show any of these records."""
    c = sightings.c
    own = select(c.run, c.number).where(c.workspace == WORKSPACE)
    return {(row[0], row[1]) for some in batches(ids) for row in tx.run(own.where(c.record.in_(some)))}


def pop_steps_containing(tx: Transaction, ids: Sequence[str]) -> set[tuple[str, int]]:
    """The steps that show any of these records. They are no longer listed afterwards."""
    found = steps_containing(tx, ids)
    for some in batches(ids):
        tx.run(delete(sightings).where(sightings.c.workspace == WORKSPACE, sightings.c.record.in_(some)))
    return found
