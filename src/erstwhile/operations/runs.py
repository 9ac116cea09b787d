"""Operations on run records. The agent runtime writes them, and any caller can read them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from erstwhile.errors import ConflictError, DeniedError, quoted
from erstwhile.log import streams, writer
from erstwhile.log.index import Text
from erstwhile.log.reader import parse_cursor
from erstwhile.operations.base import operation
from erstwhile.operations.outcomes import RunEnding
from erstwhile.operations.rendering import as_json, listing, next_page
from erstwhile.operations.session import Session, Write
from erstwhile.state import runs as run_records
from erstwhile.state import suspensions
from erstwhile.store import Transaction, runs
from erstwhile.store import streams as stream_rows
from erstwhile.text.hashing import new_id
from erstwhile.text.json_text import as_text, compact_json, labels
from erstwhile.text.masking import mask_json
from erstwhile.text.times import short_time
from erstwhile.types.base import Count, Cursor, JsonObject, Name, Record, Scope, byte_size
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import ScopeArguments
from erstwhile.types.runs import RUN_ID, Approval, CallResult, Run, RunDetail, RunPage, RunStatus, RunUsage, Step
from erstwhile.types.state import Saved

_BATCH_SIZE = 200


class _RunWrite(Write):
    def only_adds(self) -> bool:
        return True


class StartRun(_RunWrite):
    agent: Name
    id: Annotated[str, Field(pattern=f"^{RUN_ID.pattern}$")] | None = Field(None, description="Default: a new one.")
    input: JsonObject = Field(default_factory=dict)
    parent_run_id: Name | None = None
    folder: str | None = None
    setting: JsonObject = Field(default_factory=dict)
    process: Name = Field("elsewhere", description="Identifies the process, to detect that it has exited.")
    scope: Scope = None


class RecordSteps(_RunWrite):
    id: Name
    steps: list[Step] = Field(default_factory=list, description="An empty list is a heartbeat.")


class Emit(_RunWrite):
    id: Name
    event_type: Name | None = Field(None, description="If omitted, only creates the run's stream.")
    payload: Any = None


class FinishRun(RecordSteps):
    status: Literal["completed", "failed", "killed", "cancelled"]
    output: Any = None
    error: str | None = None
    usage: RunUsage = Field(default_factory=RunUsage)
    results: dict[Name, CallResult] = Field(default_factory=dict, description="For each approval that it acted on.")
    trace_id: Name | None = Field(None, description="Default: a trace is recorded from the run's steps.")


class ListRuns(ScopeArguments):
    agent: Name | None = None
    status: RunStatus | None = None
    cursor: Cursor = None
    limit: Count = 50


class GetRun(ScopeArguments):
    id: Name
    cursor: Cursor = None
    limit: Count = 200


class Done(Record):
    pass


def _summary(run: Run) -> str:
    about = labels(
        outcome=run.outcome,
        parent=run.parent_run_id,
        scope=run.scope,
        tool_calls=run.usage.tool_calls,
        tokens=run.usage.tokens,
        error=run.error,
    )
    return f"{run.id} {run.status:9} {short_time(run.started_at)} {compact_json(run.agent)}{about}"


def _render_step(step: Step) -> str:
    summary = (
        f"({step.lost.replace('_', ' ')})"
        if step.lost
        else f"{compact_json(step.request)[:200]} -> {compact_json(step.reply)[:200]}"
    )
    timing = f"{step.started_ms / 1000:7.2f}s {step.duration_ms:6.0f}ms"
    return f"{step.number:4} {timing} {step.method} {step.status} {summary}"


def _render_approval(approval: Approval) -> str:
    decision = labels(child=approval.child_run_id, actor=approval.actor, reason=approval.reason, result=approval.result)
    return f"{approval.status} {approval.id} {compact_json(approval.tool)} {compact_json(approval.args)}{decision}"


def _render_run(run: RunDetail) -> str:
    input_and_output = [f"input  {compact_json(run.input)[:2000]}", f"output {compact_json(run.output)[:2000]}"]
    return "\n".join(
        [
            _summary(run),
            *input_and_output,
            *map(_render_approval, run.approvals),
            *(f"child  {_summary(child)}" for child in run.children),
            *map(_render_step, run.steps),
            *next_page(run.next_cursor),
        ]
    )


def _render_page(page: RunPage) -> str:
    return listing([*map(_summary, page.runs), *next_page(page.next_cursor)], "No runs.", page.notices)


@operation("runs_list", "read", _render_page, match_fields=("runs",))
def list_runs(session: Session, args: ListRuns) -> RunPage:
    """List the runs of agents, newest first, with their status."""
    with session.read() as tx:
        return run_page(tx, args)


def run_page(tx: Transaction, args: ListRuns, *, waiting: bool = False) -> RunPage:
    before, matches = parse_cursor(args.cursor)[0], list[Run]()
    while rows := runs.latest(tx, before, _BATCH_SIZE if before else args.limit + 1, waiting=waiting):
        for row in rows:
            run = run_records.with_current_status(tx, row)
            if args.agent in (None, run.agent) and args.status in (None, run.status):
                if len(matches) == args.limit:
                    return RunPage(runs=matches, next_cursor=str(before))
                matches.append(run)
            before = row.number
    return RunPage(runs=matches, next_cursor=None)


@operation("runs_get", "read", _render_run, by_id=True)
def get_run(session: Session, args: GetRun) -> RunDetail:
    """Get one run with its children and its recorded calls, a page of calls at a time."""
    with session.read() as tx:
        run = run_records.with_current_status(tx, run_records.get(tx, args.id))
        steps = runs.steps_of(tx, args.id, parse_cursor(args.cursor)[0], args.limit + 1)
        children = [
            run_records.with_current_status(tx, row) for row in runs.children(tx, args.id) if row.run.scope in tx.scopes
        ]
    cursor = str(steps[-2].number) if len(steps) > args.limit else None
    page = [step.model_copy(update={"prompt": None}) for step in steps[: args.limit]]
    return RunDetail(**vars(run), children=children, steps=page, next_cursor=cursor)


@operation("runs_start", "write", as_json, internal=True)
def start_run(session: Session, args: StartRun) -> Saved:
    """Open the record of a run. The runtime calls this; credentials in the input are masked."""
    fields = args.model_dump(include={"agent", "parent_run_id", "folder", "setting"})
    session.check_size("the input", byte_size(compact_json(args.input)))

    def start(tx: Transaction, now: datetime) -> str:
        run = Run(
            id=args.id or new_id("run"),
            started_at=now,
            scope=_scope_of(tx, args),
            input=mask_json(args.input),
            by_scoped_key=tx.scopes.is_fixed,
            **fields,
        )
        # A run's stream outlasts its record.
        if runs.find(tx, run.id) or (tx.scopes.is_fixed and stream_rows.find(tx, run.id)):
            raise ConflictError(f"the run {quoted(run.id)} has already started")
        runs.add(tx, run, args.process)
        return run.id

    return Saved(id=session.write(args, start))


def _scope_of(tx: Transaction, args: StartRun) -> str | None:
    """A scoped run's children are in its scope, whether or not they name it."""
    if args.parent_run_id and tx.scopes.is_fixed:
        run_records.for_writing(tx, args.parent_run_id)
    parent = runs.find(tx, args.parent_run_id) if args.parent_run_id else None
    if parent is None or parent.run.scope is None:
        return args.scope
    if args.scope not in (None, parent.run.scope):
        raise DeniedError(f"the parent run {quoted(parent.run.id)} is in another scope")
    return parent.run.scope


@operation("runs_record", "write", lambda _: "Recorded.", internal=True, keeps_fixed_scope=True)
def record_steps(session: Session, args: RecordSteps) -> Done:
    """Add calls to the record of a run in progress. The runtime calls this."""

    def record(tx: Transaction, now: datetime) -> None:
        _get_running(tx, args.id)
        runs.touch(tx, args.id)
        run_records.add_steps(tx, args.id, args.steps, now)

    session.write(args, record)
    return Done()


@operation("runs_emit", "write", as_json, internal=True, keeps_fixed_scope=True)
def emit(session: Session, args: Emit) -> Saved:
    """Append a masked event to a run's stream, as a captured episode. The runtime calls this."""
    session.check_size("the payload", byte_size(compact_json(args.payload)))
    payload = mask_json({} if args.payload is None else args.payload)
    content = as_text(payload)

    def append(tx: Transaction, now: datetime) -> str:
        run = _get_running(tx, args.id)
        streams.active(
            stream_rows.find(tx, run.id) or streams.create(tx, f"A run of {run.agent}"[:500], now, run.scope, id=run.id)
        )
        if args.event_type is None:
            return run.id
        entry = LogEntry(
            id=new_id("ep"),
            type="event",
            content=content,
            timestamp=now,
            recorded_at=now,
            stream=run.id,
            origin="captured",
            author=run.agent,
            scope=run.scope,
            event_type=args.event_type,
            payload=payload,
            source="run",
        )
        return writer.append(tx, entry).id

    return Saved(id=session.write(args, append, [Text(content)]))


@operation("runs_finish", "write", _summary, internal=True, keeps_fixed_scope=True)
def finish_run(session: Session, args: FinishRun) -> Run:
    """Close the record of a run with its result. The runtime calls this; credentials are masked."""
    session.check_size("the output", byte_size(compact_json(args.output)))
    ending = {"output": mask_json(args.output), "error": mask_json(args.error)} | {
        name: getattr(args, name) for name in ("status", "usage")
    }
    with session.read() as tx:
        run = run_records.get(tx, args.id).run
    learned = RunEnding(session, run, args.status, args.steps)
    # A retry must not record a second trace.
    ending["trace_id"] = args.trace_id or (None if run.ended_at else learned.record_trace())

    def finish(tx: Transaction, now: datetime) -> None:
        running = _get_running(tx, args.id)
        approvals = run_records.with_results(running, args.results)
        learned.save(tx, now, running.model_copy(update=ending | {"ended_at": now, "approvals": approvals}))
        suspensions.cancel_children(tx, args.id, now)
        runs.release(tx, args.id)
        run_records.add_steps(tx, args.id, args.steps, now)

    session.write(args, finish)
    with session.read() as tx:
        return run_records.get(tx, args.id).run


def _get_running(tx: Transaction, id: str) -> Run:
    if (run := run_records.for_writing(tx, id)).status != "running":
        raise ConflictError(f"the run {quoted(id)} has ended")
    return run
