"""Commands that look after a store."""

import typer

from erstwhile.cli.app import AsJson, Target, command
from erstwhile.cli.output import print_json, progress, say, wait_for_enrichment, warn
from erstwhile.errors import counted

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
