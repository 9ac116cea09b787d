"""Commands that join Erstwhile to a coding agent."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from erstwhile.cli.app import AsJson, Target, command
from erstwhile.cli.output import print_json, say, warn
from erstwhile.errors import InvalidError

_PANEL = "Clients"
_PASSWORD = re.compile(r"://[^/@]*:[^/]*@|[?&]password=")


@command("connect", _PANEL)
def connect(
    target: Target,
    client: Annotated[str, typer.Argument(help="claude-code, cursor, codex or claude-desktop.")],
    undo: Annotated[bool, typer.Option("--undo", help="Take it out again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add the MCP server to a client's settings, and for Claude Code the hooks too."""
    from erstwhile.integrations import clients

    options = [] if undo else _options(target)
    changes = clients.connect(client, options, undo=undo)
    if as_json:
        print_json({"files": [{"path": str(one.path), "changed": one.is_needed} for one in changes]})
        return
    for one in changes:
        say(f"{('Removed from' if undo else 'Added to') if one.is_needed else 'Nothing to change in'} {one.path}")
    if not undo:
        say(f"It runs with {' '.join(options) or 'the default store and settings'}.")
    if any(one.is_needed for one in changes):
        say("Restart the client for this to take effect.")


def _options(target: Target) -> list[str]:
    """The store and settings that are in force here, spelt out: a client often lacks this shell's variables."""
    from erstwhile.config import store_address, workspace_name
    from erstwhile.config_files import is_server

    settings = target.settings(trust_folder=False)
    store = target.store or os.environ.get("ERSTWHILE_STORE")
    if store and _PASSWORD.search(store):
        if target.store:
            raise InvalidError("a password would show in the list of processes; name this store in a --config file")
        warn("note: ERSTWHILE_STORE holds a password, so it is not copied; the client needs it in its environment")
        store = None
    if is_server(store_address(target.store, settings)):
        warn("note: the key is not copied; the client needs ERSTWHILE_API_KEY in its environment")
    config = target.config or os.environ.get("ERSTWHILE_CONFIG")
    given = {
        "--store": store and (store if "://" in store else Path(store).expanduser().absolute()),
        "--workspace": target.workspace is not None and workspace_name(target.workspace, settings),
        "--config": config and Path(config).expanduser().absolute(),
    }
    return [part for name, value in given.items() if value for part in (name, str(value))]


@command("project", _PANEL)
def project(
    target: Target,
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Any folder of the project.")] = Path(),
    name: Annotated[str | None, typer.Option("--set", help="Use this workspace for the project from now on.")] = None,
    unset: Annotated[bool, typer.Option("--unset", help="Go back to the workspace named after the project.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the workspace that connected clients use for a project, as in: import . -w "$(erstwhile project)"."""
    from erstwhile.config import store_address, workspace_name
    from erstwhile.integrations import projects
    from erstwhile.model.access import read_key

    settings = target.settings(trust_folder=False)
    if unset and name is not None:
        raise InvalidError("give --set or --unset, not both")
    if unset or name is not None:
        projects.choose_workspace(folder, None if unset else workspace_name(name, settings))
    workspace = projects.workspace_for(folder, store_address(target.store, settings), target.workspace)
    if workspace is None:
        key = read_key(os.environ.get("ERSTWHILE_API_KEY", "").strip())
        workspace = key[0] if key else workspace_name(None, settings)
    if name not in (None, workspace):
        warn("note: that is saved, but --workspace, ERSTWHILE_WORKSPACE and a server's key come first")
    print_json({"workspace": workspace, "root": str(projects.root_of(folder))}) if as_json else say(workspace)


@command("hook", _PANEL)
def hook(target: Target) -> None:
    """Answer one of Claude Code's hook events, read from standard input. It always exits with 0."""
    from erstwhile.integrations import hooks

    hooks.run([f"--{name}={value}" for name, value in vars(target).items() if value is not None])
