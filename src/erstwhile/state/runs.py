"""Run records: detecting dead runs, storing steps, and forgetting."""

import os
import re
import socket
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from math import inf

from erstwhile.errors import DeniedError, NotFoundError, quoted
from erstwhile.log.removal import tombstone_digests
from erstwhile.records import registry
from erstwhile.state import prompts, suspensions
from erstwhile.store import Transaction, runs, tombstones
from erstwhile.store.runs import Row
from erstwhile.text.hashing import digest
from erstwhile.text.json_text import compact_json
from erstwhile.traces.run_steps import failure_of
from erstwhile.types.runs import HEARTBEAT_SECONDS, RUN_ID, Approval, CallResult, Run, Step

_MAX_MISSED_HEARTBEATS = 6
_MAX_FAILED_STEPS = 100
_KILLED_ERROR = "its process ended without reporting a result"
_READ_FORGOTTEN = "something that it had read has been forgotten"


def this_process() -> str:
    return f"{_machine_id()}:{os.getpid()}"


def _machine_id() -> str:
    # Containers may share a host name, but not a namespace of process ids.
    namespace = os.readlink("/proc/self/ns/pid") if os.path.islink("/proc/self/ns/pid") else ""  # noqa: PTH114, PTH115
    return digest(socket.gethostname(), namespace)


def _has_exited(process: str) -> bool:
    machine, _, pid = process.partition(":")
    # On Windows, os.kill with signal 0 interrupts the process instead of probing it.
    if os.name != "posix" or machine != _machine_id() or not (pid.isdecimal() and 0 < int(pid) < 2**31):
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def with_current_status(tx: Transaction, row: Row) -> Run:
    """The run, as killed if its process has died, or as cancelled if it is suspended under a run that has."""
    if _is_dead(row):
        return row.run.model_copy(update={"status": "killed", "error": _KILLED_ERROR})
    if row.run.status == "suspended" and any(map(_is_dead, suspensions.ancestors(tx, row.run))):
        return suspensions.cancelled(row.run, suspensions.PARENT_ENDED)
    return row.run


def _is_dead(row: Row) -> bool:
    """Whether a run's process has exited or has stopped sending heartbeats."""
    is_silent = time.time() - row.seen > _MAX_MISSED_HEARTBEATS * HEARTBEAT_SECONDS
    return row.run.status == "running" and (is_silent or _has_exited(row.process or ""))


def has_died(run: Run) -> bool:
    """Whether a run ended without saying which of its approved calls it had made."""
    return run.status == "killed" and run.error == _KILLED_ERROR


def get(tx: Transaction, id: str) -> Row:
    row = runs.find(tx, id)
    if row is None or row.run.scope not in tx.scopes.owned:
        raise NotFoundError(f"no run has the id {quoted(id)}; `erstwhile runs list` shows them")
    return row


def for_writing(tx: Transaction, id: str) -> Run:
    """A resumed run acts on its record, so an end user's key can't add to one that the application keeps."""
    run = get(tx, id).run
    if tx.scopes.is_fixed and not run.by_scoped_key:
        raise DeniedError(
            f"the run {quoted(id)} was not started with a scoped key, so such a key can't write its record"
        )
    return run


def with_results(run: Run, results: Mapping[str, CallResult]) -> list[Approval]:
    """The run's approvals, with the results of those that it has just acted on."""
    return [call.model_copy(update={"result": results.get(call.id, call.result)}) for call in run.approvals]


def add_steps(tx: Transaction, run: str, steps: Sequence[Step], now: datetime) -> None:
    # A brief quotes another run's call under the id of its approval, which begins with that run's.
    record_id = re.compile(f"{registry.id_prefixes()}_[0-9a-f]{{23}}|{RUN_ID.pattern}(?=-[0-9])")
    mentioned = {
        step.number: set(record_id.findall(compact_json([step.request, step.reply, step.prompt]))) for step in steps
    }
    # A step may contain a record that was forgotten after the run read it.
    forgotten = tombstones.among(
        tx, [mark for ids in mentioned.values() for id in ids for mark in tombstone_digests(id, None)]
    )
    stale = {
        number
        for number, ids in mentioned.items()
        if any(forgotten.intersection(tombstone_digests(id, None)) for id in ids)
    }
    quoting = {step.number for step in steps if prompts.may_quote(step)}
    first = 0 if quoting and prompts.has_read_forgotten(tx, run) else min(stale, default=inf)
    lost = stale | {number for number in quoting if number > first}
    runs.add_steps(tx, run, [_redacted(step) if step.number in lost else step for step in steps], mentioned)
    if stale:
        prompts.note_forgotten(tx, run, min(stale))
    if any(step.number in lost and suspensions.is_call(step) for step in steps):
        suspensions.abandon(tx, [run], _READ_FORGOTTEN, now)
    if (failed := {step.number for step in steps if failure_of(step)}) and (row := runs.find(tx, run)):
        numbers = sorted(failed.union(row.run.failed_steps))[-_MAX_FAILED_STEPS:]
        runs.change(tx, row.run.model_copy(update={"failed_steps": numbers}))


def copies(tx: Transaction, containing: Iterable[tuple[str, int]]) -> Iterator[tuple[str, Step]]:
    """These steps, given by run and number, and the later model calls of their runs, which may quote them."""
    seen = set()
    for run, number in sorted(containing):
        yield from ((run, step) for step in runs.steps_of(tx, run, number - 1, 1))
        if run not in seen:
            seen.add(run)
            yield from ((run, step) for step in prompts.quoting_after(tx, run, number))


def forget_copies(tx: Transaction, ids: Sequence[str], now: datetime) -> None:
    """Redacts the copies of these records. A suspended run that loses the reply to a call ends."""
    containing, incomplete = runs.pop_steps_containing(tx, ids), set()
    for run, first in dict(sorted(containing, reverse=True)).items():
        prompts.note_forgotten(tx, run, first)
    for run, step in copies(tx, containing):
        runs.change_step(tx, run, _redacted(step))
        if suspensions.is_call(step):
            incomplete.add(run)
    suspensions.abandon(tx, sorted(incomplete), _READ_FORGOTTEN, now)


def _redacted(step: Step) -> Step:
    return step.model_copy(update={"request": None, "reply": None, "prompt": None, "lost": "forgotten"})


def forget(tx: Transaction, ids: Sequence[str], now: datetime) -> None:
    suspensions.abandon(tx, ids, "one of its children has been forgotten", now)
    runs.remove(tx, ids)
    tombstones.add(tx, [mark for id in ids for mark in tombstone_digests(id, None)])


def family(tx: Transaction, ids: Sequence[str]) -> list[Run]:
    """These runs and all their descendants."""
    members = {id: get(tx, id).run for id in ids}
    parents = list(members)
    while parents:
        children = {row.run.id: row.run for row in runs.children(tx, parents.pop()) if row.run.id not in members}
        members |= children
        parents += children
    return list(members.values())
