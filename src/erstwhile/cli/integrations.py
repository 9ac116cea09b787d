"""Commands that join Erstwhile to a coding agent."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from erstwhile.cli.app import AsJson, Target, command
from erstwhile.cli.output import print_json, say, warn, without_password
from erstwhile.errors import InvalidError

if TYPE_CHECKING:
    from erstwhile.integrations.clients import Plan
    from erstwhile.integrations.clients.command_lines import Options

CLIENT_NAMES = "claude-code, cursor, codex or claude-desktop"
_PANEL = "Clients"


@command("connect", _PANEL)
def connect(
    target: Target,
    client: Annotated[str, typer.Argument(help=f"{CLIENT_NAMES}.")],
    undo: Annotated[bool, typer.Option("--undo", help="Take it out again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add the MCP server to a client's settings, and for Claude Code the hooks too."""
    from erstwhile.integrations import clients

    plan = clients.plan(client, None if undo else client_options(target))
    clients.apply(plan)
    if not undo:
        project = target.location.project
        project.connect_to(target.location.store)
        if store := client_target(target, plan, project.root).store:
            project.connect_to(store)
        if project.repository and not plan.server_options.keys() & {"--project", "--workspace"}:
            warn(f"note: {client} opens no folder; `erstwhile init {client}` points it at this project's workspace")
    files = report_connection(plan, undo=undo, as_json=as_json)
    if as_json:
        print_json({"files": files})


def client_options(target: Target, project: Path | None = None) -> "Options":
    """The store and settings that are in force here, spelt out: a client often lacks this shell's variables."""
    from erstwhile.config import workspace_name
    from erstwhile.config_files import is_server
    from erstwhile.integrations.clients.command_lines import Options

    settings = target.settings()
    if target.workspace is not None:
        workspace_name(target.workspace, settings)
    if target.store and without_password(target.store) != target.store:
        raise InvalidError("a password would show in the list of processes; name this store in a --config file")
    store = None if target.store else os.environ.get("ERSTWHILE_STORE")
    if store and without_password(store) != store:
        warn("note: ERSTWHILE_STORE holds a password, so it is not copied; the client needs it in its environment")
        store = None
    if is_server(target.location.store):
        warn("note: the key is not copied; the client needs ERSTWHILE_API_KEY in its environment")
    given, defaults = (
        {name: value if name == "--workspace" else _from_folder(value, Path()) for name, value in flags.items()}
        for flags in (target.flags(), Target(store, None, os.environ.get("ERSTWHILE_CONFIG") or None).flags())
    )
    return Options(given | ({"--project": str(project)} if project else {}), defaults)


def client_target(target: Target, plan: "Plan", folder: Path) -> Target:
    """The target with the options of the client's server, as they apply when the client has this folder open."""
    store, config = (
        _from_folder(os.path.expandvars(value), folder) if (value := plan.server_options.get(name)) else default
        for name, default in (("--store", target.store), ("--config", target.config))
    )
    return Target(store, plan.server_options.get("--workspace", target.workspace), config)


def _from_folder(address: str, folder: Path) -> str:
    return address if "://" in address else str((folder / Path(address).expanduser()).absolute())


def report_connection(plan: "Plan", *, undo: bool = False, as_json: bool = False) -> list[dict[str, object]]:
    """Says what changed, unless the caller prints the result as JSON."""
    options = {name: value for name, value in plan.server_options.items() if name != "--project"}
    if any(hook != options for hook in plan.hook_options):
        warn("note: the server and the hooks have different options; to set one for both, give it to `connect`")
    if not as_json:
        verb = "Removed from" if undo else "Added to"
        for change in plan.changes:
            say(f"{verb if change.is_needed else 'Nothing to change in'} {change.path}")
        if not undo:
            flags = " ".join(f"{name} {without_password(value)}" for name, value in options.items())
            say(f"It runs with {flags or 'the default store and settings'}.")
        if any(change.is_needed for change in plan.changes):
            say("Restart the client for this to take effect.")
    return [{"path": str(change.path), "changed": change.is_needed} for change in plan.changes]


@command("project", _PANEL)
def project(
    target: Target,
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Any folder of the project.")] = Path(),
    name: Annotated[str | None, typer.Option("--set", help="Use this workspace for the project from now on.")] = None,
    unset: Annotated[bool, typer.Option("--unset", help="Go back to the workspace named after the project.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the workspace that connected clients use for a project."""
    from erstwhile.config import config_from, workspace_name
    from erstwhile.integrations.location import locate
    from erstwhile.model.access import read_key

    if unset and name is not None:
        raise InvalidError("give --set or --unset, not both")
    locate_project = partial(locate, folder, target.store, target.workspace, target.config, as_client=True)
    location = locate_project()
    settings = config_from(location.layers)
    if unset or name is not None:
        location.project.choose_workspace(None if unset else workspace_name(name, settings))
        location = locate_project()
    key = read_key(os.environ.get("ERSTWHILE_API_KEY", "").strip()) if location.workspace is None else None
    workspace = key[0] if key else workspace_name(location.workspace, settings)
    if name not in (None, workspace):
        warn("note: that is saved, but --workspace, ERSTWHILE_WORKSPACE and a server's key come first")
    print_json({"workspace": workspace, "root": str(location.project.root)}) if as_json else say(workspace)


@command("hook", _PANEL)
def hook(target: Target) -> None:
    """Answer one of Claude Code's hook events, read from standard input. It always exits with 0."""
    from erstwhile.integrations import hooks

    hooks.run([f"{name}={value}" for name, value in target.flags().items()])
