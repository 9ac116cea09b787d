"""Suspending a run whose tool calls need approval, deciding on those calls, and claiming the run to resume it.

These operations are internal, so that no model is offered them.
"""

from datetime import datetime
from typing import Any

from pydantic import Field

from erstwhile.errors import ConflictError, NotFoundError, quoted
from erstwhile.operations.base import operation
from erstwhile.operations.rendering import as_json
from erstwhile.operations.runs import RecordSteps
from erstwhile.operations.session import Session, Write
from erstwhile.state import runs as run_records
from erstwhile.state import suspensions
from erstwhile.store import Transaction, runs
from erstwhile.text.json_text import compact_json
from erstwhile.text.masking import mask_json
from erstwhile.types.base import Arguments, JsonObject, Name, byte_size
from erstwhile.types.runs import Approval, CallResult, DecidedRun, Run, RunUsage


class RequestedCall(Arguments):
    tool: Name
    args: JsonObject = Field(default_factory=dict)
    child_run_id: Name | None = None


class SuspendRun(RecordSteps):
    requested: list[RequestedCall] = Field(default_factory=list, description="The calls that need approval.")
    results: dict[Name, CallResult] = Field(default_factory=dict, description="For each approval that it acted on.")
    usage: RunUsage = Field(default_factory=RunUsage)
    error: str | None = Field(None, description="Why the run could not be resumed.")


class ResumeRun(Write):
    id: Name
    process: Name = "elsewhere"
    if_due: bool = Field(False, description="Only if no process has claimed the run since its last decision.")


class Decide(Write):
    id: Name = Field(description="The id of an approval.")
    approved: bool
    actor: Name | None = Field(None, description="Who decided.")
    reason: str | None = Field(None, max_length=4000, description="After a rejection, the model reads this.")


def _with_status(tx: Transaction, id: str, status: str) -> Run:
    if (run := run_records.for_writing(tx, id)).status != status:
        reason = f": {run.error}" if run.error else ""
        raise ConflictError(f"the run {quoted(id)} is {run.status}, not {status}{reason}")
    return run


def _change(tx: Transaction, run: Run, **fields: Any) -> None:
    runs.change(tx, run.model_copy(update=fields))


def _read(session: Session, id: str) -> Run:
    with session.read() as tx:
        return run_records.get(tx, id).run


@operation("runs_suspend", "write", as_json, internal=True, keeps_fixed_scope=True)
def suspend_run(session: Session, args: SuspendRun) -> Run:
    """Suspend a run until its requested calls are approved or rejected. The runtime calls this, and ends the run
    instead if this finds that it could never be resumed."""
    session.check_size("the calls", byte_size(compact_json([call.args for call in args.requested])))

    def suspend(tx: Transaction, now: datetime) -> None:
        run = _with_status(tx, args.id, "running")
        requested = [
            Approval(id=f"{run.id}-{number}", requested_at=now, **vars(call) | {"args": mask_json(call.args)})
            for number, call in enumerate(args.requested, len(run.approvals) + 1)
        ]
        approvals = [*run_records.with_results(run, args.results), *requested]
        if requested:
            runs.note_suspension(tx, run.id, now)
        run_records.add_steps(tx, run.id, args.steps, now)
        if problem := suspensions.obstacle(tx, run.id):
            raise ConflictError(problem)
        # Adding the steps may have changed the record.
        run = run_records.get(tx, run.id).run
        _change(tx, run, status="suspended", approvals=approvals, usage=args.usage, error=mask_json(args.error))
        runs.release(tx, run.id)

    session.write(args, suspend)
    return _read(session, args.id)


@operation("runs_resume", "write", as_json, internal=True, keeps_fixed_scope=True)
def resume_run(session: Session, args: ResumeRun) -> Run:
    """Claim a suspended run whose calls are all decided. Only one claim succeeds. The runtime calls this."""

    def claim(tx: Transaction, now: datetime) -> None:
        run = _with_status(tx, args.id, "suspended")
        if run.pending:
            raise ConflictError(f"the run still waits for a decision on {run.pending[0].id}")
        if args.if_due and not runs.is_due(tx, run.id):
            raise ConflictError("another process has tried to resume the run")
        if run.parent_run_id:
            _with_status(tx, run.parent_run_id, "running")
        _change(tx, run, status="running", error=None)
        runs.claim(tx, run.id, args.process)

    session.write(args, claim)
    return _read(session, args.id)


def next_step(run: Run) -> str:
    """What continues a suspended run if no server does."""
    if run.parent_run_id:
        return f"It continues with its parent, {run.parent_run_id}."
    if run.pending:
        return f"It still waits for a decision on {', '.join(call.id for call in run.pending)}."
    how = f"run `erstwhile runs resume {run.id}`" if run.folder else "call `agent.resume` with its agent"
    return f"A process that waits for the run continues it. If there is none, {how}."


# It takes no scope, so a scoped key, which may be the end user's own, is denied it.
@operation("runs_decide", "write", as_json, internal=True)
def decide(session: Session, args: Decide) -> DecidedRun:
    """Approve or reject a tool call for which a run is suspended. A decision is final."""
    run_id = args.id.partition("-")[0]

    def write(tx: Transaction, now: datetime) -> None:
        row = runs.find(tx, run_id)
        approvals = {approval.id: approval for approval in row.run.approvals} if row else {}
        if row is None or args.id not in approvals:
            pending = ", ".join(approval.id for approval in row.run.pending) if row else ""
            hint = f"the pending ones are {pending}" if pending else "`erstwhile runs show RUN` lists a run's approvals"
            raise NotFoundError(f"no approval has the id {quoted(args.id)}; {hint}")
        if (approval := approvals[args.id]).status != "pending":
            reason = f", with its run: {row.run.error}" if approval.status == "cancelled" else ""
            raise ConflictError(f"{args.id} is already {approval.status}{reason}")
        decision = {"status": "approved" if args.approved else "rejected", "decided_at": now, "actor": args.actor}
        approvals[args.id] = approval.model_copy(update=decision | {"reason": mask_json(args.reason)})
        _change(tx, row.run, approvals=list(approvals.values()))
        if len(row.run.pending) == 1 and not row.run.by_scoped_key:
            # In the decision's own transaction, so that a server finds the run even after a crash.
            runs.make_due(tx, run_id, now)

    session.write(args, write)
    run = _read(session, run_id)
    return DecidedRun(**vars(run), notices=[next_step(run)] if run.status == "suspended" else [])
