"""Commands that report on a store and maintain it."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from erstwhile.cli.app import AsJson, Target, command
from erstwhile.cli.output import echo, print_json, progress, wait_for_enrichment, warn
from erstwhile.errors import InvalidError, counted, quoted

if TYPE_CHECKING:
    from erstwhile.types.administration import Scanned


@command("status")
def status(target: Target, as_json: AsJson = False) -> None:
    """Show the store and workspace in use and why, with counts, backlog, failed jobs and model."""
    with target.open() as memory:
        report = memory.status()
        is_empty = target.note_if_empty(memory)
    if not is_empty:
        target.note_default_workspace()
    location = target.location
    files = [str(layer.path) for layer in location.layers]
    if as_json:
        reasons = {"store_reason": location.store_reason, "workspace_reason": location.workspace_reason}
        print_json(report.model_dump(mode="json") | reasons | {"settings": files})
        return
    by_type = ", ".join(f"{count:,} {type}" for type, count in report.types.items())
    without_vectors = (
        f"{report.configured_model} (no vectors yet)" if report.configured_model else "none: keywords only"
    )
    last_run, next_run = (
        f"{at:%Y-%m-%d %H:%M} UTC" if at else "none" for at in (report.last_consolidation, report.next_consolidation)
    )
    rows = {
        "store": f"{report.store} (format {report.format}; {location.store_reason})",
        "workspace": f"{report.workspace} ({location.workspace_reason})",
        "settings": ", ".join(files) or "the defaults",
        "episodes": f"{report.episodes:,}{f' ({by_type})' if by_type else ''}",
        "streams": f"{report.streams:,}",
        "knowledge": ", ".join(counted(count, kind) for kind, count in report.knowledge.items()) or "none",
        "model": f"{report.model} ({report.dimensions} dimensions)" if report.model else without_vectors,
        "llm": report.llm or "none: rules only",
        "backlog": f"{report.pending:,} pending, of which {report.failed:,} failed",
        "learning": f"{report.unconsolidated:,} to consolidate; last run {last_run}, next {next_run}",
    }
    for name, value in rows.items():
        echo(f"{name:10} {value}")
    for error in dict.fromkeys(job.error for job in report.failures):
        jobs = [job for job in report.failures if job.error == error]
        others = " and others" if len(jobs) > 1 else ""
        echo(f"{'failed':10} {jobs[0].episode}{others}, after {counted(jobs[0].attempts, 'attempt')}: {error}")
    for notice in report.notices:
        echo(f"{'note':10} {notice}")


@command("check")
def check(target: Target, as_json: AsJson = False) -> None:
    """Check the store's integrity, and the workspace's indexes against its log."""
    with target.open(must_exist=True) as memory:
        with progress("Checking"):
            report = memory.check()
        if report.ok and not report.records:
            target.note_if_empty(memory)
    if as_json:
        print_json(report)
    else:
        for problem in report.problems:
            examples = f": {'; '.join(problem.examples)}" if problem.examples else ""
            echo(f"{problem.message} ({problem.count:,}){examples}\n    {problem.remedy}.")
        for notice in report.notices:
            warn(f"note: {notice}")
        if report.ok:
            echo(f"No problems in {counted(report.records, 'record')}.")
    if not report.ok:
        raise typer.Exit(1)


@command("scan")
def scan(
    target: Target,
    confirm: Annotated[bool, typer.Option("--confirm", help="Mask what is found, without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the credentials that the workspace holds, without showing them, and mask them on confirmation."""
    with target.open(must_exist=True) as memory:
        with progress("Scanning"):
            result = memory.scan(confirm=confirm)
        if not as_json:
            _list_secrets(result)
        can_prompt = result.found and not (confirm or as_json) and sys.stdin.isatty() and sys.stdout.isatty()
        if can_prompt and (confirm := typer.confirm("Mask them? This can't be undone")):
            with progress("Masking"):
                result = memory.scan(confirm=True)
        if result.masked:
            wait_for_enrichment(memory)
        others = target.other_workspaces(memory, result.workspace)
    if as_json:
        print_json(result)
    elif result.masked:
        echo(f"Masked {result.masked:,}. Rotate these credentials: backups, exports and their sources still hold them.")
    elif result.found and not confirm:
        echo("Nothing was changed. `erstwhile scan --confirm` masks them.")
    for notice in [] if as_json else result.notices:
        warn(f"note: {notice}")
    if others:
        warn(f"note: a scan covers one workspace. Name each of the others with --workspace: {', '.join(others)}.")
    if result.found > result.masked:
        raise typer.Exit(1)


def _list_secrets(result: "Scanned") -> None:
    for secret in result.secrets:
        echo(f"{secret.record}  {secret.table}.{secret.field}  {secret.kind}")
    if result.found > len(result.secrets):
        echo(f"… and {result.found - len(result.secrets):,} more")
    summary = f"Found credentials in {counted(result.found, 'place')}" if result.found else "Found no credentials"
    echo(f"{summary} in the workspace {quoted(result.workspace)}.")


@command("flush")
def flush(target: Target, as_json: AsJson = False) -> None:
    """Enrich the pending episodes now, and retry failed jobs."""
    _drain_queue(target, as_json, reindex=False)


@command("reindex")
def reindex(target: Target, as_json: AsJson = False) -> None:
    """Switch the workspace to the configured model, and rebuild its indexes from the log."""
    _drain_queue(target, as_json, reindex=True)


def _drain_queue(target: Target, as_json: bool, *, reindex: bool) -> None:
    with target.open() as memory:
        if reindex:
            with progress("Rebuilding the keyword index"):
                memory.reindex()
        backlog = wait_for_enrichment(memory)
    if as_json:
        print_json(backlog)
    else:
        echo(
            f"{backlog.pending:,} pending, of which {backlog.failed:,} failed."
            if backlog.pending
            else "Everything is indexed."
        )
    if backlog.failed or (backlog.pending and backlog.notices):
        raise typer.Exit(1)


@command("backup")
def backup(
    target: Target,
    destination: Annotated[Path, typer.Argument(help="The file to write.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    as_json: AsJson = False,
) -> None:
    """Copy a SQLite store, with all its workspaces and keys, while it is in use."""
    if destination.exists() and not force:
        raise InvalidError(f"{destination} exists; add --force to replace it")
    with closing(target.open_store(must_exist=True, upgrade=False)) as store:
        store.back_up(str(destination))
    print_json({"backup": str(destination)}) if as_json else echo(f"Backed up {store.location} to {destination}.")
