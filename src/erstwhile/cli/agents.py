"""Commands that create, run and inspect agents, and restore the files that they replaced."""

import json
import logging
import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TextIO

import typer

from erstwhile.cli.app import (
    AllScopes,
    AsJson,
    Cursor,
    Limit,
    Scope,
    Target,
    command,
    command_group,
    parse_json,
    read_argument,
    show_reply,
)
from erstwhile.cli.output import echo, print_json, warn
from erstwhile.errors import ConflictError, InvalidError, counted

if TYPE_CHECKING:
    from erstwhile.agent.definition import AgentSource
    from erstwhile.agent.run_state import LiveRun
    from erstwhile.agent.runner import Folder as RunFolder
    from erstwhile.memory import Memory
    from erstwhile.types.runs import DecidedRun, Run

_EXIT_INTERRUPTED = 130
# EX_TEMPFAIL in sysexits.h.
_EXIT_SUSPENDED = 75
_PATHS_SHOWN = 5

runs = command_group("runs", "List, show, approve and replay runs.")
RunId = Annotated[str, typer.Argument(help="A run's id.")]
ApprovalId = Annotated[str, typer.Argument(help="The id of a call that waits for approval, from `runs show`.")]
AgentFolder = Annotated[str | None, typer.Option(help="An agent's folder. Default: the run's own.")]
WorkFolder = Annotated[str | None, typer.Option(help="The folder that the agent works in. Default: the run's own.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for approvals, and continue until the run ends.")]
Resume = Annotated[bool, typer.Option(help="Continue the run here, once all its calls are decided.")]
ErrorAsJson = Annotated[bool, typer.Option("--json", help="Also print an error as JSON.")]
files = command_group("files", "List and restore the files that agents replaced.")
PathInFolder = Annotated[str | None, typer.Argument(help="A file or a folder, relative to the run's folder.")]
Folder = Annotated[str, typer.Option(help="The folder that the run worked in.")]


@command("new")
def new(
    target: Target, folder: Annotated[str, typer.Argument(help="The folder to create.")], as_json: AsJson = False
) -> None:
    """Create a runnable agent from a template."""
    from erstwhile import agent

    path = agent.new(folder)
    print_json({"folder": str(path)}) if as_json else echo(f"Made {path}. Try: erstwhile run {shlex.quote(folder)}")


@contextmanager
def _redirect_stdout() -> Iterator[TextIO]:
    """Redirects what an agent or its subprocesses print to stderr, and yields the real stdout."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as results:
        os.dup2(2, 1)
        try:
            yield results
        finally:
            sys.stdout.flush()
            os.dup2(results.fileno(), 1)


@command("run")
def run(
    target: Target,
    agent: Annotated[str, typer.Argument(help="A folder with an agent.yaml.")],
    input: Annotated[
        str, typer.Option("--input", "-i", help="A JSON object, or - to read it from standard input.")
    ] = "{}",
    folder: Annotated[
        str | None, typer.Option(help="The folder that the agent works in. Default: the current folder.")
    ] = None,
    scope: Scope = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show debug lines and tracebacks.")] = False,
    wait: Wait = False,
    as_json: ErrorAsJson = False,
) -> None:
    """Run an agent, and print its output as JSON."""
    with _open_for_running(target, verbose) as memory:
        run_input = parse_json(read_argument(input, memory.config.limits.request_bytes), "--input")
        _execute(memory, agent, folder, wait, input=run_input, scope=scope)


def _open_for_running(target: Target, verbose: bool = False) -> "Memory":
    from erstwhile.agent.runner import open_run_memory

    logging.basicConfig(format="%(message)s")
    logging.getLogger("erstwhile.agent").setLevel(logging.DEBUG if verbose else logging.INFO)
    return open_run_memory(target.location.store, target.location.workspace, target.settings())


def _execute(
    memory: "Memory",
    source: "AgentSource",
    folder: "RunFolder",
    wait: bool,
    *,
    input: Any = None,
    scope: str | None = None,
    suspended: "Run | None" = None,
) -> NoReturn:
    """Starts a run, or resumes a suspended one, and exits with its status."""
    import asyncio

    from erstwhile.agent import runner
    from erstwhile.agent.definition import as_agent

    started: list[LiveRun] = []

    def exit_process() -> None:
        # Only ending the process can stop a handler that blocks.
        if record := started[-1].record:
            _report(record)
            os._exit(_exit_code(record))

    async def drive(live: "LiveRun") -> "Run":
        started.append(live)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: live.stop("cancelled", "it was interrupted"))
        try:
            record = await runner.drive(live)
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if wait and record.pending:
            _report(record)
        return record

    async def main() -> "Run":
        host, record = runner.local_host(memory, folder, exit_process), suspended
        if record is None:
            record = await drive(await runner.begin(host, as_agent(source), input, scope))
        elif not wait:
            record = await drive(await runner.claim(host, as_agent(source), record))
        return await runner.follow(host, source, record, drive) if wait else record

    with _redirect_stdout() as results:
        # Not asyncio.run, which at its end would wait for a task that ignores being cancelled.
        record = asyncio.new_event_loop().run_until_complete(main())
        if record.status == "completed":
            print(json.dumps(record.output, ensure_ascii=False), file=results, flush=True)
        _report(record)
        if record.status != "cancelled" and not memory.is_remote:
            memory.consolidate(if_due=True, seconds=2)
    raise typer.Exit(_exit_code(record))


def _report(record: "Run") -> None:
    if record.status == "completed":
        warn(f"{record.id} completed.")
    elif record.status == "suspended" and record.pending:
        warn(f"{record.id} is suspended until you decide with `erstwhile runs approve ID` or `reject ID`:")
        for call in record.pending:
            # Escaped, so that a model's arguments can't hide anything from the reader.
            warn(f"  {call.id} {call.tool} {json.dumps(call.args)}")
    else:
        warn(f"error: {record.id} {record.status}: {record.error}")
        if record.status == "suspended":
            warn(f"Its decisions are recorded. Once the cause is fixed, run `erstwhile runs resume {record.id}`.")


def _exit_code(record: "Run") -> int:
    if record.status == "suspended" and record.pending:
        return _EXIT_SUSPENDED
    return {"completed": 0, "cancelled": _EXIT_INTERRUPTED}.get(record.status, 1)


@command("approve", group=runs)
def approve_call(
    target: Target,
    id: ApprovalId,
    resume: Resume = True,
    agent: AgentFolder = None,
    folder: WorkFolder = None,
    as_json: ErrorAsJson = False,
) -> None:
    """Approve a tool call for which a run is suspended, and continue the run."""
    with _open_for_running(target) as memory:
        _after_decision(memory, memory.approve(id, actor="command line"), resume, agent, folder)


@command("reject", group=runs)
def reject_call(
    target: Target,
    id: ApprovalId,
    reason: Annotated[str | None, typer.Option(help="Why. The model reads this.")] = None,
    resume: Resume = True,
    agent: AgentFolder = None,
    folder: WorkFolder = None,
    as_json: ErrorAsJson = False,
) -> None:
    """Reject a tool call for which a run is suspended, and continue the run without it."""
    with _open_for_running(target) as memory:
        _after_decision(memory, memory.reject(id, reason, actor="command line"), resume, agent, folder)


def _after_decision(
    memory: "Memory", record: "DecidedRun", resume: bool, agent: str | None, folder: str | None
) -> None:
    if record.pending:
        _report(record)
    elif not resume:
        warn(" ".join(["The decision is recorded.", *record.notices]))
    else:
        try:
            _resume(memory, record, agent, folder, wait=False)
        except ConflictError:
            warn(f"The decision is recorded, and another process has resumed {record.id}.")
        except InvalidError as error:
            warn(
                " ".join(
                    [f"The decision is recorded. This command did not continue the run: {error}.", *record.notices]
                )
            )


@command("resume", group=runs)
def resume_run(
    target: Target,
    id: RunId,
    agent: AgentFolder = None,
    folder: WorkFolder = None,
    wait: Wait = False,
    as_json: ErrorAsJson = False,
) -> None:
    """Continue a suspended run whose calls are all decided, and print its output as JSON."""
    with _open_for_running(target) as memory:
        _resume(memory, memory.get_run(id), agent, folder, wait=wait)


def _resume(memory: "Memory", record: "Run", agent: str | None, folder: str | None, *, wait: bool) -> NoReturn:
    from erstwhile.agent.runner import to_resume

    _execute(memory, *to_resume(record, agent, folder, memory), wait, suspended=record)


@command("list", group=runs)
def list_runs(
    target: Target,
    agent: Annotated[str | None, typer.Option(help="Only this agent's runs.")] = None,
    status: Annotated[
        str | None, typer.Option(help="running, suspended, completed, failed, killed or cancelled.")
    ] = None,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    limit: Limit = None,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    show_reply(
        target,
        "runs_list",
        as_json,
        agent=agent,
        status=status,
        scope=scope,
        all_scopes=all_scopes,
        limit=limit,
        cursor=cursor,
    )


@command("show", group=runs)
def show_run(target: Target, id: RunId, limit: Limit = None, cursor: Cursor = None, as_json: AsJson = False) -> None:
    """Show a run with its children and its calls."""
    show_reply(target, "runs_get", as_json, id=id, limit=limit, cursor=cursor)


@command("outcome", group=runs)
def set_outcome(
    target: Target,
    id: Annotated[str, typer.Argument(help="A run's id, or a trace's.")],
    outcome: Annotated[str, typer.Argument(help="success, failure, partial or unknown.")],
    as_json: AsJson = False,
) -> None:
    """Say whether a run reached its goal. What was learned from it follows."""
    show_reply(target, "runs_set_outcome", as_json, id=id, outcome=outcome)


@command("replay", group=runs)
def replay_run(
    target: Target,
    id: RunId,
    agent: AgentFolder = None,
    as_json: AsJson = False,
) -> None:
    """Rerun the handler on the recorded replies, with no side effects, and report any divergence."""
    from erstwhile.agent import replay

    with target.open() as memory, _redirect_stdout():
        result = replay(id, agent, memory=memory)
    if as_json:
        print_json(result)
    elif divergence := result.divergence:
        position = f"at step {divergence.step}" if divergence.step else "at the end"
        echo(f"The replay diverges {position}: {divergence.reason}.")
        for name in ("recorded", "replayed"):
            echo(f"  {name}  {_preview(getattr(divergence, name))}")
    else:
        echo(f"The replay matches: {result.steps} calls, and the output {_preview(result.output)}")
    raise typer.Exit(0 if result.matches else 1)


def _preview(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)[:1000]


@command("history", group=files)
def file_history(
    target: Target,
    path: PathInFolder = None,
    folder: Folder = ".",
    limit: Annotated[int, typer.Option(min=1, help="Maximum number of changes.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List the writes, rollbacks and restores in a folder, newest first."""
    from erstwhile.filesystem import restore

    changes = restore.list_changes(Path(folder).expanduser(), path)
    if as_json:
        print_json({"changes": changes[:limit], "truncated": len(changes) > limit})
        return
    for change in changes[:limit]:
        paths = [f"{verb} {_summary(change[verb])}" for verb in ("replaced", "created") if change[verb]]
        columns = [change["id"], change["created_at"], f"{change['action']:8}", change["run_id"], "; ".join(paths)]
        echo("  ".join(filter(None, columns)))
    if not changes:
        warn(f"note: no run has written there. The folder is {Path(folder).resolve()}; --folder names another.")
    elif len(changes) > limit:
        warn(f"note: there are {len(changes):,} changes; --limit lists more.")


@command("restore", group=files)
def restore_files(
    target: Target,
    path: PathInFolder = None,
    source: Annotated[
        str | None,
        typer.Option("--from", help="The id of a change, a run or a checkpoint. Default: the path's last change."),
    ] = None,
    folder: Folder = ".",
    as_json: AsJson = False,
) -> None:
    """Restore what a write or a rollback replaced. The restore can itself be undone."""
    from erstwhile.filesystem import restore

    result = restore.restore(Path(folder).expanduser(), path, source)
    if as_json:
        print_json(result)
    else:
        for verb in ("restored", "removed"):
            for name in result[verb]:
                echo(f"{verb.capitalize()} {name}")
        if result["restored"] or result["removed"]:
            where = "" if folder == "." else f" --folder {shlex.quote(folder)}"
            echo(f"To undo: erstwhile files restore --from {result['id']}{where}")
        elif not result["skipped"]:
            echo("Nothing differs from the saved version.")
    if result["skipped"]:
        warn(f"error: can't replace {_summary(result['skipped'])}; move away whatever is there, and try again.")
        raise typer.Exit(1)


@command("prune", group=files)
def prune_files(
    target: Target,
    days: Annotated[int, typer.Option("--older-than", min=1, max=36_500, help="The age in days.")] = 90,
    confirm: Annotated[bool, typer.Option("--confirm", help="Delete them. Without it, only count them.")] = False,
    folder: Folder = ".",
    as_json: AsJson = False,
) -> None:
    """Delete a folder's old checkpoints and saved copies, and compact the rest."""
    from erstwhile.filesystem.pruning import prune

    pruned = prune(Path(folder).expanduser(), datetime.now(UTC) - timedelta(days=days), confirm=confirm)
    if as_json:
        print_json(pruned._asdict() | {"deleted": confirm})
        return
    what = f"{counted(pruned.checkpoints, 'checkpoint')} and the saved copies of {counted(pruned.changes, 'change')}"
    echo(f"Deleted {what}." if confirm else f"This would permanently delete {what}; repeat it with --confirm.")


def _summary(names: list[str]) -> str:
    more = len(names) - _PATHS_SHOWN
    return ", ".join(names[:_PATHS_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
