"""Commands that report on a store and maintain it."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from erstwhile.cli.app import AsJson, Target, command
from erstwhile.cli.output import print_json, progress, say, wait_for_enrichment, warn
from erstwhile.errors import counted, quoted

if TYPE_CHECKING:
    from erstwhile.types.administration import Scanned


@command("status", "Upkeep")
def status(target: Target, as_json: AsJson = False) -> None:
    """Show the store and workspace and why they were chosen, with counts, backlog, failed jobs and model."""
    with target.open() as memory:
        now = memory.status()
        is_empty = target.note_if_empty(memory)
    if not is_empty:
        target.note_default_workspace()
    location = target.location
    files = [str(layer.path) for layer in location.layers]
    if as_json:
        reasons = {"store_reason": location.store_reason, "workspace_reason": location.workspace_reason}
        print_json(now.model_dump(mode="json") | reasons | {"settings": files})
        return
    by_type = ", ".join(f"{count:,} {type}" for type, count in now.types.items())
    unused = f"{now.configured_model} (no vectors yet)" if now.configured_model else "none: keywords only"
    last, next = (
        f"{at:%Y-%m-%d %H:%M} UTC" if at else "none" for at in (now.last_consolidation, now.next_consolidation)
    )
    rows = {
        "store": f"{now.store} (format {now.format}; {location.store_reason})",
        "workspace": f"{now.workspace} ({location.workspace_reason})",
        "settings": ", ".join(files) or "the defaults",
        "episodes": f"{now.episodes:,}{f' ({by_type})' if by_type else ''}",
        "streams": f"{now.streams:,}",
        "knowledge": ", ".join(counted(count, kind) for kind, count in now.knowledge.items()) or "none",
        "model": f"{now.model} ({now.dimensions} dimensions)" if now.model else unused,
        "backlog": f"{now.pending:,} pending, of which {now.failed:,} failed",
        "learning": f"{now.unconsolidated:,} to consolidate; last run {last}, next {next}",
    }
    for name, value in rows.items():
        say(f"{name:10} {value}")
    for error in dict.fromkeys(job.error for job in now.failures):
        same = [job for job in now.failures if job.error == error]
        others = " and others" if len(same) > 1 else ""
        say(f"{'failed':10} {same[0].episode}{others}, after {counted(same[0].attempts, 'attempt')}: {error}")
    for notice in now.notices:
        say(f"{'note':10} {notice}")


_PANEL = "Upkeep"


@command("check", _PANEL)
def check(target: Target, as_json: AsJson = False) -> None:
    """Check the store's integrity, and the workspace's indexes against its log."""
    with target.open(must_exist=True) as memory:
        with progress("Checking"):
            checked = memory.check()
        if checked.ok and not checked.records:
            target.note_if_empty(memory)
    if as_json:
        print_json(checked.model_dump(mode="json"))
    else:
        for problem in checked.problems:
            examples = f": {'; '.join(problem.examples)}" if problem.examples else ""
            say(f"{problem.message} ({problem.count:,}){examples}\n    {problem.remedy}.")
        for notice in checked.notices:
            warn(f"note: {notice}")
        if checked.ok:
            say(f"No problems in {counted(checked.records, 'record')}.")
    if not checked.ok:
        raise typer.Exit(1)


@command("scan", _PANEL)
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
        may_ask = result.found and not (confirm or as_json) and sys.stdin.isatty() and sys.stdout.isatty()
        if may_ask and (confirm := typer.confirm("Mask them? This can't be undone")):
            with progress("Masking"):
                result = memory.scan(confirm=True)
        if result.masked:
            wait_for_enrichment(memory)
        others = target.other_workspaces(memory, result.workspace)
    if as_json:
        print_json(result.model_dump(mode="json"))
    elif result.masked:
        say(f"Masked {result.masked:,}. Rotate these credentials: backups, exports and their sources still hold them.")
    elif result.found and not confirm:
        say("Nothing was changed. `erstwhile scan --confirm` masks them.")
    for notice in [] if as_json else result.notices:
        warn(f"note: {notice}")
    if others:
        warn(f"note: a scan covers one workspace. Name each of the others with --workspace: {', '.join(others)}.")
    if result.found > result.masked:
        raise typer.Exit(1)


def _list_secrets(result: "Scanned") -> None:
    for secret in result.secrets:
        say(f"{secret.record}  {secret.table}.{secret.field}  {secret.kind}")
    if result.found > len(result.secrets):
        say(f"… and {result.found - len(result.secrets):,} more")
    found = f"Found credentials in {counted(result.found, 'place')}" if result.found else "Found no credentials"
    say(f"{found} in the workspace {quoted(result.workspace)}.")


@command("flush", _PANEL)
def flush(target: Target, as_json: AsJson = False) -> None:
    """Enrich what is pending now, retrying failed jobs."""
    _finish(target, as_json, reindex=False)


@command("reindex", _PANEL)
def reindex(target: Target, as_json: AsJson = False) -> None:
    """Switch the workspace to the configured model, and rebuild its indexes from the log."""
    _finish(target, as_json, reindex=True)


def _finish(target: Target, as_json: bool, *, reindex: bool) -> None:
    with target.open() as memory:
        if reindex:
            with progress("Rebuilding the keyword index"):
                memory.reindex()
        left = wait_for_enrichment(memory)
    if as_json:
        print_json(left.model_dump(mode="json"))
    else:
        say(f"{left.pending:,} pending, of which {left.failed:,} failed." if left.pending else "Everything is indexed.")
    if left.failed or (left.pending and left.notices):
        raise typer.Exit(1)
