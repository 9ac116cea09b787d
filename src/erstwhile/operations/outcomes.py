"""A run's outcome: learning from a run when it ends, and setting its outcome then or later."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from pydantic import Field

from erstwhile import operations
from erstwhile.erasure.eraser import ErasureInProgressError
from erstwhile.errors import ConflictError, ErstwhileError, InvalidError, quoted
from erstwhile.knowledge import corrections, outcomes
from erstwhile.operations import experience
from erstwhile.operations.base import operation
from erstwhile.operations.session import Session, Write
from erstwhile.records import views
from erstwhile.records.evidence import withdraw
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.state import prompts
from erstwhile.state import runs as run_records
from erstwhile.store import Transaction, episodes, evidence, runs
from erstwhile.traces import quoted_messages
from erstwhile.traces.run_steps import RunTrace
from erstwhile.types.base import JsonObject, Name, parse
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import ScopeArguments, Scopes
from erstwhile.types.runs import RUN_ID, OutcomeSet, Run, RunStatus, Step
from erstwhile.types.traces import Outcome, trace_of

logger = logging.getLogger("erstwhile")


class SetOutcome(Write, ScopeArguments):
    id: Name = Field(description="A run's id, or a trace's.")
    outcome: Outcome


@operation("runs_set_outcome", "write", lambda result: f"The outcome of {result.id} is {result.outcome}.", by_id=True)
def set_outcome(session: Session, args: SetOutcome) -> OutcomeSet:
    """Say whether a run reached its goal, while it runs or at any time afterwards. What was learned from the run, and
    the credit that it gave, follow the new outcome. Its status stays as it is."""

    def write(tx: Transaction, now: datetime) -> JsonObject:
        uow = UnitOfWork(tx, now)
        if RUN_ID.fullmatch(args.id):
            return {"trace_id": _set_on_run(session, uow, run_records.get(tx, args.id).run, args.outcome)}
        entry = _current_version(tx, views.find_owned(tx, args.id))
        row = runs.find(tx, str(entry.metadata.get("run_id")))
        if row and row.run.scope == entry.scope and _trace_entry(tx, row.run) == entry:
            return {"trace_id": _set_on_run(session, uow, row.run, args.outcome)}
        return {"trace_id": _revise(session, uow, entry, args.outcome)}

    return OutcomeSet(id=args.id, outcome=args.outcome, **session.write(args, write))


def _set_on_run(session: Session, uow: UnitOfWork, run: Run, outcome: Outcome) -> str | None:
    tx, trace_id = uow.tx, run.trace_id
    if entry := _trace_entry(tx, run):
        trace_id = _revise(session, uow, entry, outcome)
    elif trace_id and outcome != run.outcome and not episodes.existing(tx, [trace_id]):
        # The trace has been pruned, so it can't be learned again. What it taught under the wrong outcome goes.
        rows = evidence.from_sources(tx, [trace_id])
        owned = {id for id, record in uow.with_ids(row.record for row in rows).items() if record.scope == run.scope}
        withdraw(uow, [row for row in rows if row.record in owned])
        uow.save()
    runs.change(tx, run.model_copy(update={"outcome": outcome, "trace_id": trace_id}))
    return trace_id


def _trace_entry(tx: Transaction, run: Run) -> LogEntry | None:
    """A client may have named any episode as its run's trace."""
    entry = episodes.with_ids(tx, [run.trace_id]).get(run.trace_id) if run.trace_id else None
    return _current_version(tx, entry) if entry and entry.scope == run.scope and trace_of(entry) else None


def _current_version(tx: Transaction, record: object) -> LogEntry:
    if not (isinstance(record, LogEntry) and record.record_kind == "trace"):
        raise InvalidError("id must be that of a run or a trace; to rate any other record, give feedback")
    if not (record.replaced_by and record.key):
        return record
    return episodes.current_versions(tx, [(record.scope, record.key)]).get((record.scope, record.key), record)


def _revise(session: Session, uow: UnitOfWork, entry: LogEntry, outcome: Outcome) -> str:
    if entry.replaced_by or (trace := trace_of(entry)) is None:
        raise ConflictError(f"the trace {quoted(entry.id)} has no current version that can be read")
    return outcomes.revise(uow, entry, trace, outcome, session.task_memory.absorb)


class RunEnding:
    """What a run's steps show when it ends. They are stored, so this works for a run that another process began."""

    def __init__(self, session: Session, run: Run, status: RunStatus, last_steps: Sequence[Step]) -> None:
        self._session = replace(session, scopes=session.scopes if session.scopes.is_fixed else Scopes(run.scope))
        self._run = run
        with session.read() as tx:
            children = [row.run for row in runs.children(tx, run.id) if row.run.scope == run.scope]
            self._trace = RunTrace(run, children, operations.declared().by_name.__contains__)
            for step in _steps(tx, run.id, last_steps):
                self._trace.read(step)
        self._outcome = self._trace.outcome(status)

    def record_trace(self) -> str | None:
        """A run must end even if its trace can't be recorded."""
        run = self._run
        if (arguments := self._trace.arguments()) is None:
            return None
        details: JsonObject = {"author": run.agent, "scope": run.scope, "metadata": {"run_id": run.id}}
        with self._session.read() as tx:
            # The request may have been corrected while the run worked or waited.
            if request := quoted_messages.request_of_run(tx, run.scope, run.id, arguments["goal"]):
                id, text = corrections.current_request(tx, request)
                if text != request.content:
                    arguments["goal"] = text or run.agent
                    details["metadata"] = {"run_id": run.id, "based_on_episodes": [id]}
            elif prompts.has_read_forgotten(tx, run.id):
                # What was forgotten may have been the request.
                arguments["goal"] = run.agent
        arguments |= details | {"outcome": self._outcome, "environment": {"agent": run.agent}}
        try:
            return experience.record.handler(self._session, parse(experience.RecordTrace, arguments)).id
        except ErasureInProgressError:
            raise
        except ErstwhileError as error:
            logger.warning("The trace of %s could not be recorded: %s", run.id, error)
            return None

    def save(self, tx: Transaction, now: datetime, ended: Run) -> None:
        """Stores the ended run with its outcome."""
        uow = UnitOfWork(tx, now)
        runs.change(tx, settled := ended.model_copy(update={"outcome": self._outcome}))
        if ended.outcome and ended.outcome != self._run.outcome:
            # A caller set it while the trace was being recorded.
            _set_on_run(self._session, uow, settled, ended.outcome)
        for child in self._trace.undone_children():
            if (row := runs.find(tx, child.id)) and row.run.outcome == "success":
                _set_on_run(self._session, uow, row.run, "unknown")


def _steps(tx: Transaction, run: str, last_steps: Sequence[Step]) -> Iterator[Step]:
    after = 0
    for step in runs.steps_after(tx, run):
        yield step
        after = step.number
    yield from (step for step in last_steps if step.number > after)
