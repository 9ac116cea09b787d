"""Commands that set up a project: connecting clients, the first import, and trusting its settings."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from erstwhile.cli.app import AsJson, Target, command
from erstwhile.cli.output import echo, enrich_and_consolidate, print_json, progress, redact_password, warn
from erstwhile.errors import InvalidError, counted

if TYPE_CHECKING:
    from erstwhile.config_files.layers import Layer
    from erstwhile.integrations.clients import Plan
    from erstwhile.integrations.clients.command_lines import Options
    from erstwhile.memory import Memory
    from erstwhile.types.transfer import ImportReport

_CLIENT_NAMES = "claude-code, cursor, codex, gemini or claude-desktop"
_INIT_FORMATS = {"history": "git", "documents": "text"}
_MAX_SETTINGS = 1000
# What a setting does, keyed by the prefix of its name.
_EFFECTS = {
    "store": "your records are read from and written to this; a server also gets ERSTWHILE_API_KEY",
    "workspace": "this workspace of your store is read and written",
    "llm.base_url": "the text of your records is sent here",
    "embedder.base_url": "the text of your records and queries is sent here",
    "task_memory.api_base": "lessons and traces are sent here, with TASK_MEMORY_API_KEY if no key is named",
    "task_memory.service_url": "lessons and queries are sent here, with ERSTWHILE_API_KEY if no key is named",
    "task_memory.data_file": "this file is read and rewritten, unless the value is false",
    "retention": "decides when records are deleted, including those that you already have",
    "vacuum_on_forget": "decides whether forgotten text stays in the store's file",
    "hooks": "code that runs during an agent's run",
    "serving": "decides who and what `erstwhile serve` gives access to",
}


@command("connect")
def connect(
    target: Target,
    client: Annotated[str, typer.Argument(help=f"{_CLIENT_NAMES}.")],
    undo: Annotated[bool, typer.Option("--undo", help="Remove the entries from the client's settings.")] = False,
    tools: Annotated[
        str | None,
        typer.Option(help="The server's tools, as for `erstwhile mcp`. Default for a new connection: compact."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add the MCP server and the hooks to a client's settings."""
    from erstwhile.integrations import clients

    plan = clients.plan(client, None if undo else _client_options(target, tools=tools))
    clients.apply(plan)
    if not undo:
        project = target.location.project
        project.connect_to(target.location.store)
        if store := _client_target(target, plan, project.root).store:
            project.connect_to(store)
        if project.repository and not plan.server_options.keys() & {"--project", "--workspace"}:
            warn(f"note: {client} opens no folder; `erstwhile init {client}` points it at this project's workspace")
    files = _report_connection(client, plan, undo=undo, as_json=as_json)
    if as_json:
        print_json({"files": files})


def _client_options(target: Target, project: Path | None = None, tools: str | None = None) -> "Options":
    """The current store and settings as explicit options, since a client often lacks this shell's variables."""
    from erstwhile.config import workspace_name
    from erstwhile.config_files import is_server
    from erstwhile.integrations.clients.command_lines import Options

    if tools is not None:
        from erstwhile.operations import tool_lists

        # A client hides the error of a server that can't start.
        tool_lists.select(name.strip() for name in tools.split(","))
    settings = target.settings()
    if target.workspace is not None:
        workspace_name(target.workspace, settings)
    if target.store and redact_password(target.store) != target.store:
        raise InvalidError("a password would show in the list of processes; name this store in a --config file")
    store = None if target.store else os.environ.get("ERSTWHILE_STORE")
    if store and redact_password(store) != store:
        warn("note: ERSTWHILE_STORE holds a password, so it is not copied; the client needs it in its environment")
        store = None
    if is_server(target.location.store):
        warn("note: the key is not copied; the client needs ERSTWHILE_API_KEY in its environment")
    explicit, defaults = (
        {name: value if name == "--workspace" else _resolve_address(value, Path()) for name, value in flags.items()}
        for flags in (target.flags(), Target(store, None, os.environ.get("ERSTWHILE_CONFIG") or None).flags())
    )
    for_server = {name: str(value) for name, value in (("--project", project), ("--tools", tools)) if value}
    return Options(explicit | for_server, defaults)


def _client_target(target: Target, plan: "Plan", folder: Path) -> Target:
    """The target with the options of the client's server, as they apply when the client has this folder open."""
    store, config = (
        _resolve_address(os.path.expandvars(value), folder) if (value := plan.server_options.get(name)) else default
        for name, default in (("--store", target.store), ("--config", target.config))
    )
    return Target(store, plan.server_options.get("--workspace", target.workspace), config)


def _resolve_address(address: str, folder: Path) -> str:
    return address if "://" in address else str((folder / Path(address).expanduser()).absolute())


def _report_connection(
    client: str, plan: "Plan", *, undo: bool = False, as_json: bool = False
) -> list[dict[str, object]]:
    """Prints what changed, unless the caller prints JSON, and returns the files for that JSON."""
    from erstwhile.integrations.clients import memory_options

    options = memory_options(plan.server_options)
    if any(hook != options for hook in plan.hook_options):
        warn("note: the server and the hooks have different options; to set one for both, give it to `connect`")
    if not as_json:
        verb = "Removed from" if undo else "Added to"
        for change in plan.changes:
            echo(f"{verb if change.is_needed else 'Nothing to change in'} {change.path}")
        if not undo:
            flags = " ".join(f"{name} {redact_password(value)}" for name, value in options.items())
            echo(f"The server runs with {flags or 'the default store and settings'}.")
            if "--tools" not in plan.server_options:
                echo(f"It offers the full tool list; `erstwhile connect {client} --tools compact` uses less context.")
        if any(change.is_needed for change in plan.changes):
            echo("Restart the client for this to take effect.")
        if client == "codex" and not undo and plan.changes[-1].is_needed:
            echo("Codex runs new or changed hooks only after you trust them with /hooks.")
    return [{"path": str(change.path), "changed": change.is_needed} for change in plan.changes]


@command("project")
def project(
    target: Target,
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Any folder of the project.")] = Path(),
    name: Annotated[str | None, typer.Option("--set", help="Use this workspace for the project from now on.")] = None,
    unset: Annotated[bool, typer.Option("--unset", help="Go back to the workspace named after the project.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the workspace that connected clients use for a project."""
    from erstwhile.config import config_from, workspace_name
    from erstwhile.integrations.projects import locate
    from erstwhile.types.administration import read_key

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
        warn("note: the choice is saved, but --workspace, ERSTWHILE_WORKSPACE and a server's key override it")
    print_json({"workspace": workspace, "root": str(location.project.root)}) if as_json else echo(workspace)


@command("hook")
def hook(
    target: Target,
    host: Annotated[
        str, typer.Option(help="The client that runs it: claude-code, codex, gemini or cursor.")
    ] = "claude-code",
) -> None:
    """Handle a coding client's hook event from standard input. The exit code is always 0."""
    from erstwhile.integrations import hooks

    hooks.run([f"{name}={value}" for name, value in (target.flags() | {"--host": host}).items()])


@command("init")
def init(
    target: Target,
    client: Annotated[str | None, typer.Argument(help=f"{_CLIENT_NAMES}.")] = None,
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
    explicit_workspace = None if target.workspace is None else workspace_name(target.workspace, target.settings())
    # A client's entry serves every project, so this project's workspace is recorded with the project instead.
    options = _client_options(replace(target, workspace=None), checkout) if client else None
    source = target
    if client and options:
        # This fails before the import if the client's name or files are wrong. The records go where the client looks.
        source = _client_target(target, clients.plan(client, options), checkout)
    project.connect_to(source.location.store)
    if explicit_workspace:
        project.choose_workspace(explicit_workspace)
    source = replace(source, workspace=explicit_workspace or source.workspace)

    with source.open() as memory:
        reports = {name: _import(memory, checkout, name, format) for name, format in _INIT_FORMATS.items()}
        enrich_and_consolidate(memory)
        store, workspace = memory.status().store, memory.workspace
    # The client may have rewritten its files during the import.
    plan = clients.plan(client, options) if client and options else None
    if plan:
        clients.apply(plan)
        _warn_if_workspace_differs(_client_target(replace(target, workspace=None), plan, checkout), workspace)

    if as_json:
        files = _report_connection(client, plan, as_json=True) if client and plan else []
        print_json({"store": store, "workspace": workspace, **reports, "files": files})
        return
    echo(f"History: {_summary(reports['history'], 'commit')}.")
    echo(f"Documents: {_summary(reports['documents'], 'file')}.")
    echo(f"The records are in the workspace {workspace} of {store}.")
    if client and plan:
        _report_connection(client, plan)
    _suggest_next_steps(replace(source, workspace=None) if explicit_workspace else source, client)


def _import(memory: "Memory", checkout: Path, name: str, format: str) -> "ImportReport":
    with progress(f"Importing {name}") as advance:
        report = memory.import_path(checkout, format=format, progress=advance)
    for skipped in report.skipped:
        if skipped.malformed:
            warn(f"note: skipped {skipped.place}: {skipped.reason}")
    for notice in report.notices:
        warn(f"note: {notice}")
    return report


def _summary(report: "ImportReport", noun: str) -> str:
    others = {
        "already there": report.unchanged,
        "restored": report.restored,
        "retired": len(report.retired),
        "left out because they were forgotten": report.forgotten,
        "files or folders ignored": report.ignored,
    }
    added = f"{counted(sum(report.added.values()), noun)} added"
    masked = [f"{counted(report.masked, 'secret')} masked"] if report.masked else []
    return ", ".join([added, *(f"{count:,} {label}" for label, count in others.items() if count), *masked])


def _warn_if_workspace_differs(client: Target, workspace: str) -> None:
    if client.workspace not in (None, workspace):
        warn(f"note: the client's entry has --workspace {client.workspace}; remove that for it to see this import")
    elif client.workspace is None and os.environ.get("ERSTWHILE_WORKSPACE"):
        warn("note: the client sees this import only if ERSTWHILE_WORKSPACE is in its environment too")


def _suggest_next_steps(source: Target, client: str | None) -> None:
    flags = "".join(f" {name} {shlex.quote(redact_password(value))}" for name, value in source.flags().items())
    echo("\nTry next:")
    echo(f'  erstwhile recall "how do I run the tests?"{flags}')
    echo(f'  erstwhile remember "What we decided, and why." --type decision{flags}')
    echo(f"  In {client}, ask a question about this repository." if client else f"  erstwhile init claude-code{flags}")


@command("trust")
def trust(
    target: Target,
    ignore: Annotated[bool, typer.Option("--ignore", help="Ignore these settings instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what the settings in this folder do, and allow them until they change."""
    from erstwhile.config_files.layers import FOLDER_FILE, HOST_FILE, folder_layers, record_trust
    from erstwhile.integrations.projects import settings_folder

    layers = folder_layers(settings_folder(Path()))
    if not layers:
        raise InvalidError(f"{Path.cwd()} has no {FOLDER_FILE}, and no {HOST_FILE} with a task_memory section")
    described = {} if ignore else {layer.path: _describe_layer(layer) for layer in layers}
    if described and not as_json:
        for path, lines in described.items():
            echo("\n  ".join([f"{path} sets:", *(lines or ["nothing"])]))
        if sys.stdin.isatty() and sys.stdout.isatty():
            typer.confirm("Use these settings?", abort=True)
    for layer in layers:
        record_trust(layer.path, layer.content, ignore=ignore)
    if as_json:
        files = [{"path": str(layer.path), "settings": described.get(layer.path, [])} for layer in layers]
        print_json({"trusted": not ignore, "files": files})
    else:
        for layer in layers:
            echo(f"Ignoring {layer.path}." if ignore else f"Trusted {layer.path} until it changes.")
    if os.environ.get("ERSTWHILE_CONFIG") and not ignore:
        warn("note: while ERSTWHILE_CONFIG is set, only the file that it names is used")


def _describe_layer(layer: "Layer") -> list[str]:
    """Variables are shown by name, so that no key is printed."""
    from erstwhile.config import DEFAULT_DATA_FILE, is_setting

    sections = layer.sections(is_setting)
    try:
        settings = list(islice(_flatten(sections), _MAX_SETTINGS + 1))
    except RecursionError:
        raise InvalidError(f"{layer.path}: the settings are nested too deeply") from None
    if len(settings) > _MAX_SETTINGS:
        raise InvalidError(f"{layer.path} has too many settings to review; name it with --config to use it")
    lines = []
    for name, value in settings:
        is_key = name.endswith("_key")
        # Nothing else is hidden: a command or an address could disguise its harmful part as a password.
        shown = redact_password(value) if name == "store" and value.startswith("postgres") else value
        shown = "(hidden)" if is_key and not re.fullmatch(r"\$\{\w+\}", value) else shown
        effect = next((effect for prefix, effect in _EFFECTS.items() if name.startswith(prefix)), None)
        effect = "this key is sent with each request" if is_key else effect
        lines.append(" ".join(f"{name}: {shown}".split()) + (f"  ({effect})" if effect else ""))
    task_memory = sections.get("task_memory")
    if isinstance(task_memory, dict) and "data_file" not in task_memory:
        lines.append(f"task_memory.data_file: {DEFAULT_DATA_FILE}  (this file is read and rewritten)")
    if variables := dict.fromkeys(name for _, value in settings for name in re.findall(r"\$\{(\w+)", value)):
        lines.append(f"The file reads these variables from your environment: {', '.join(variables)}")
    return lines


def _flatten(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list | tuple) and (value or not name):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(item, f"{name}.{key}" if name else str(key))
    else:
        yield name, str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
