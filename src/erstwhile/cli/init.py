"""The `init` command: the first run in a repository."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from erstwhile.cli.app import AsJson, Target, command
from erstwhile.cli.integrations import CLIENT_NAMES, client_options, client_target, report_connection
from erstwhile.cli.output import catch_up, print_json, progress, say, warn, without_password
from erstwhile.errors import InvalidError, counted

if TYPE_CHECKING:
    from erstwhile.memory import Memory
    from erstwhile.model.transfer import ImportReport

_FORMATS = {"history": "git", "documents": "text"}


@command("init", "Clients")
def init(
    target: Target,
    client: Annotated[str | None, typer.Argument(help=f"{CLIENT_NAMES}.")] = None,
    as_json: AsJson = False,
) -> None:
    """Import this repository's history and documents, and connect a client. Run it again to import what is new."""
    from erstwhile.config import workspace_name
    from erstwhile.integrations import clients

    project = target.location.project
    if project.repository is None:
        raise InvalidError(
            f"{project.root} is not in a project's git repository. Run this in one, or use "
            "`erstwhile import PATH` and `erstwhile connect CLIENT`"
        )
    checkout = project.repository.checkout
    chosen = None if target.workspace is None else workspace_name(target.workspace, target.settings())
    # A client's entry serves every project, so this project's workspace is recorded with the project instead.
    options = client_options(replace(target, workspace=None), checkout) if client else None
    source = target
    if client and options:
        # This fails before the import if the client's name or files are wrong. The records go where the client looks.
        source = client_target(target, clients.plan(client, options), checkout)
    project.connect_to(source.location.store)
    if chosen:
        project.choose_workspace(chosen)
    source = replace(source, workspace=chosen or source.workspace)

    with source.open() as memory:
        reports = {name: _import(memory, checkout, name, format) for name, format in _FORMATS.items()}
        catch_up(memory)
        store, workspace = memory.status().store, memory.workspace
    # The client may have rewritten its files during the import.
    plan = clients.plan(client, options) if client and options else None
    if plan:
        clients.apply(plan)
        _warn_if_unseen(client_target(replace(target, workspace=None), plan, checkout), workspace)

    if as_json:
        imported = {name: report.model_dump(mode="json") for name, report in reports.items()}
        files = report_connection(plan, as_json=True) if plan else []
        print_json({"store": store, "workspace": workspace, **imported, "files": files})
        return
    say(f"History: {_summary(reports['history'], 'commit')}.")
    say(f"Documents: {_summary(reports['documents'], 'file')}.")
    say(f"They are in the workspace {workspace} of {store}.")
    if plan:
        report_connection(plan)
    _suggest_next_steps(replace(source, workspace=None) if chosen else source, client)


def _import(memory: "Memory", checkout: Path, name: str, format: str) -> "ImportReport":
    with progress(f"Importing {name}") as advance:
        report = memory.import_path(checkout, format=format, progress=advance)
    for skipped in report.skipped:
        if skipped.malformed:
            warn(f"note: skipped {skipped.place}: {skipped.reason}")
    return report


def _summary(report: "ImportReport", noun: str) -> str:
    others = {
        "already there": report.unchanged,
        "left out because they were forgotten": report.forgotten,
        "files or folders ignored": report.ignored,
    }
    added = f"{counted(sum(report.added.values()), noun)} added"
    masked = [f"{counted(report.masked, 'secret')} masked"] if report.masked else []
    return ", ".join([added, *(f"{count:,} {label}" for label, count in others.items() if count), *masked])


def _warn_if_unseen(client: Target, workspace: str) -> None:
    if client.workspace not in (None, workspace):
        warn(f"note: the client's entry has --workspace {client.workspace}; remove that for it to see this import")
    elif client.workspace is None and os.environ.get("ERSTWHILE_WORKSPACE"):
        warn("note: the client sees this import only if ERSTWHILE_WORKSPACE is in its environment too")


def _suggest_next_steps(source: Target, client: str | None) -> None:
    flags = "".join(f" {name} {shlex.quote(without_password(value))}" for name, value in source.flags().items())
    say("\nTry next:")
    say(f'  erstwhile recall "how do I run the tests?"{flags}')
    say(f'  erstwhile remember "What we decided, and why." --type decision{flags}')
    say(f"  In {client}, ask a question about this repository." if client else f"  erstwhile init claude-code{flags}")
