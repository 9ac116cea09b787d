"""The Typer application: the order of the commands, their shared options, and error handling."""

import inspect
import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import asdict, dataclass, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from erstwhile import __version__
from erstwhile.cli.output import echo, print_json, show_private_notes, warn
from erstwhile.errors import ErstwhileError, InvalidError, NotFoundError, TooLargeError, counted, error_of, quoted

if TYPE_CHECKING:
    from erstwhile import store as stores
    from erstwhile.config import Config
    from erstwhile.integrations.projects import Location
    from erstwhile.memory import Memory

# The panels of `erstwhile --help` and their commands, in the order shown.
_PANELS = {
    "Setup": "init connect project trust demo",
    "Users and prompts": "add-messages profile brief correct",
    "Remember and recall": "remember recall get list forget streams tail tasks related ui",
    "Entities": "entity merge-entities split-entities",
    "Knowledge": "consolidate facts competences plans mermaid sources suggest revise pin feedback",
    "Lessons": "learn retrieve lessons clear-lessons",
    "Import and export": "import export",
    "Agents": "new run runs files",
    "Tools and integrations": "tools call mcp hook",
    "Server": "serve worker keys db",
    "Maintenance": "status check scan flush reindex backup",
}
PANEL_OF = {name: panel for panel, names in _PANELS.items() for name in names.split()}

_STORE_PANEL = "Store"
Store = Annotated[
    str | None,
    typer.Option(
        help="A file, or a postgresql:// or server URL. Default: ERSTWHILE_STORE.", rich_help_panel=_STORE_PANEL
    ),
]
Workspace = Annotated[
    str | None,
    typer.Option(
        "--workspace", "-w", help="Default: ERSTWHILE_WORKSPACE, else the project's.", rich_help_panel=_STORE_PANEL
    ),
]
ConfigFile = Annotated[
    str | None,
    typer.Option(
        help="A YAML file. Default: ERSTWHILE_CONFIG, else your own and a trusted erstwhile.yaml.",
        rich_help_panel=_STORE_PANEL,
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

TYPES = "message, document, code, event, decision, task or observation"

Types = Annotated[list[str] | None, typer.Option("--type", "-t", help=f"{TYPES}. Repeatable.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", help="Repeatable.")]
Metadata = Annotated[list[str] | None, typer.Option("--metadata", "-m", help="KEY=VALUE or a JSON object. Repeatable.")]
Stream = Annotated[str | None, typer.Option(help="The id of a stream or a swarm.")]
Source = Annotated[str | None, typer.Option(help="The origin of the episode, such as slack or git.")]
Author = Annotated[str | None, typer.Option(help="The speaker or writer.")]
Channel = Annotated[str | None, typer.Option(help="A channel within the source.")]
Scope = Annotated[str | None, typer.Option(help="Whom the records are about, such as an end user's id.")]
AllScopes = Annotated[bool, typer.Option("--all-scopes", help="Cover every scope, not only the shared records.")]
Since = Annotated[str | None, typer.Option(help="At or after this time (ISO 8601).")]
Until = Annotated[str | None, typer.Option(help="At or before this time or day (ISO 8601).")]
Id = Annotated[str, typer.Argument(help="A record's id.")]
Limit = Annotated[int | None, typer.Option(help="Records per page.")]
Cursor = Annotated[str | None, typer.Option(help="Continue from an earlier page.")]


class _OrderedGroup(TyperGroup):
    def list_commands(self, ctx: object) -> list[str]:
        return list(PANEL_OF)


app = typer.Typer(
    cls=_OrderedGroup,
    help="Memory for AI agents and swarms.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def app_for(arguments: Sequence[str]) -> typer.Typer:
    """The application with only the command that the arguments begin with, since Typer builds all that it has."""
    if not arguments or arguments[0] not in PANEL_OF:
        return app
    narrowed = copy(app)
    narrowed.registered_commands = [entry for entry in app.registered_commands if entry.name == arguments[0]]
    narrowed.registered_groups = [entry for entry in app.registered_groups if entry.name == arguments[0]]
    return narrowed


@dataclass(frozen=True)
class Target:
    """The store, workspace and config file named on the command line."""

    store: str | None = None
    workspace: str | None = None
    config: str | None = None

    def flags(self) -> dict[str, str]:
        return {f"--{name}": value for name, value in asdict(self).items() if value is not None}

    @cached_property
    def location(self) -> "Location":
        from erstwhile.integrations.projects import locate

        try:
            folder = Path.cwd()
        except FileNotFoundError:
            folder = Path.home()
        return locate(folder, self.store, self.workspace, self.config)

    def settings(self) -> "Config":
        from erstwhile.config import config_from

        return config_from(self.location.layers)

    def workspace_name(self) -> str:
        from erstwhile.config import workspace_name

        return workspace_name(self.location.workspace, self.settings())

    def open(self, *, must_exist: bool = False) -> "Memory":
        """Opens a memory without a background thread, which a short command would abandon."""
        from erstwhile.memory import Memory

        show_private_notes()
        settings = self.settings().model_copy(update={"background": False})
        if must_exist and "://" not in self.location.store:
            self.open_store(must_exist=True).close()
        return Memory(self.location.store, self.location.workspace, settings)

    def open_store(self, *, must_exist: bool = False, upgrade: bool = True) -> "stores.Store":
        from erstwhile.store import open_store

        # Invalid settings fail every command, even a command that does not use them.
        self.settings()
        return open_store(self.location.store, must_exist=must_exist, upgrade=upgrade)

    def other_workspaces(self, memory: "Memory", workspace: str) -> list[str]:
        """Empty for a server, because a key gives access to one workspace."""
        if memory.is_remote:
            return []
        with closing(self.open_store()) as store:
            return [name for name in store.workspaces() if name != workspace]

    def note_if_empty(self, memory: "Memory") -> bool:
        """A mistyped store or workspace looks empty, so this names the workspace and lists the others."""
        if (status := memory.status()).episodes or status.knowledge:
            return False
        others = self.other_workspaces(memory, status.workspace)
        rest = f" Its other workspaces: {', '.join(others)}." if others else ""
        warn(f"note: the workspace {quoted(status.workspace)} of {status.store} is empty.{rest}")
        self.note_default_workspace()
        return True

    def note_default_workspace(self) -> None:
        """Explains an empty result in a project: the library and commands run elsewhere write to `default`."""
        from erstwhile.config_files import DEFAULT_WORKSPACE
        from erstwhile.store import episodes, knowledge

        if not self.location.is_project_workspace or self.location.workspace == DEFAULT_WORKSPACE:
            return
        with closing(self.open_store()) as store, store.read(DEFAULT_WORKSPACE) as tx:
            records = sum(episodes.counts_by_type(tx).values()) + sum(knowledge.count_by_kind(tx).values())
        if records:
            warn(
                f"note: commands here use the project's workspace, {quoted(self.location.workspace)}. The workspace "
                f'"default" has {counted(records, "record")}: to read there, add `--workspace default` (`-w default`).'
            )

    def note_if_no_results(self, reply: Mapping[str, Any]) -> None:
        lists = [value for name, value in reply.items() if isinstance(value, list) and name != "notices"]
        if lists and not any(lists):
            self.note_default_workspace()


def _show_version(requested: bool) -> None:
    if requested:
        print(f"erstwhile {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    context: typer.Context,
    store: Store = None,
    workspace: Workspace = None,
    config: ConfigFile = None,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    context.obj = Target(store, workspace, config)


def command_group(name: str, help: str) -> typer.Typer:
    """Registers a command that has subcommands."""
    group = typer.Typer(help=help, no_args_is_help=True)
    app.add_typer(group, name=name, rich_help_panel=PANEL_OF[name])
    return group


def command(
    name: str, group: typer.Typer = app, shared: Callable[..., object] | None = None
) -> Callable[[Callable[..., None]], None]:
    """Registers a command whose first parameter is a `Target`, and adds --store, --workspace and --config.

    With `shared`, the command also takes that function's options, and gets its result as the second parameter.
    """

    def register(function: Callable[..., None]) -> None:
        common = inspect.signature(_global_options).parameters
        shared_parameters = dict(inspect.signature(shared).parameters) if shared else {}
        command_parameters = list(inspect.signature(function).parameters.values())[2 if shared else 1 :]

        @wraps(function)
        def run(context: typer.Context, **options: Any) -> None:
            overrides = {name: value for name in vars(Target()) if (value := options.pop(name)) is not None}
            target = replace(context.obj, **overrides)
            try:
                shared_result = [shared(**{name: options.pop(name) for name in shared_parameters})] if shared else []
                function(target, *shared_result, **options)
            except ErstwhileError as error:
                # The note applies only if the command has resolved a workspace.
                if isinstance(error, NotFoundError) and "location" in vars(target):
                    with suppress(ErstwhileError):
                        target.note_default_workspace()
                _fail(error, options.get("as_json", False))

        parameters = [
            common["context"],
            *command_parameters,
            *shared_parameters.values(),
            *(common[name] for name in vars(Target())),
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        group.command(name, rich_help_panel=PANEL_OF[name] if group is app else None)(run)

    return register


def show_reply(target: Target, tool: str, as_json: bool, /, **arguments: object) -> None:
    """Runs a tool, and prints its reply or its text."""
    with target.open() as memory:
        reply = memory.call(tool, arguments)
    if "error" in reply:
        raise error_of(reply)
    if as_json:
        print_json(reply)
    else:
        echo(re.sub(r'(?m)^(More follow: ).* "(.*)"\.$', r"\1add --cursor \2", reply["llmContent"]))
    target.note_if_no_results(reply)


def _fail(error: ErstwhileError, as_json: bool) -> NoReturn:
    if as_json:
        print_json(error.reply())
    warn(f"error: {error}")
    raise typer.Exit(exit_code(error.code))


def exit_code(error_code: str) -> int:
    return 2 if error_code in ("invalid", "too_large") else 1


def filters(
    type: Types = None,
    tags: Tags = None,
    metadata: Metadata = None,
    stream: Stream = None,
    source: Source = None,
    author: Author = None,
    channel: Channel = None,
    scope: Scope = None,
    key: Annotated[str | None, typer.Option(help="The key that the episode was stored under.")] = None,
    since: Since = None,
    until: Until = None,
    all_scopes: AllScopes = False,
) -> dict[str, Any]:
    """The options that recall, list and forget share."""
    options = locals() | {"metadata": _parse_metadata(metadata), "all_scopes": all_scopes or None}
    return {name: value for name, value in options.items() if value is not None}


def _parse_metadata(options: list[str] | None) -> dict[str, Any] | None:
    if options is None:
        return None
    fields: dict[str, Any] = {}
    for option in options:
        if option.lstrip().startswith("{"):
            fields |= parse_json(option, "--metadata")
            continue
        name, has_value, value = option.partition("=")
        if not has_value:
            raise InvalidError(f"--metadata {quoted(option)} must be KEY=VALUE or a JSON object")
        # A value is parsed only if it round-trips, so 1.10 and 007 stay strings.
        try:
            fields[name] = parsed if json.dumps(parsed := json.loads(value), allow_nan=False) == value else value
        except (ValueError, RecursionError):
            fields[name] = value
    return fields


def parse_json(text: str, label: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"{label} is not valid JSON: {error}") from None


def read_argument(text: str, max_bytes: int) -> str:
    """Returns the argument, or standard input for `-`."""
    from erstwhile.text.decoding import decode

    if text != "-":
        return text
    data = sys.stdin.buffer.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise TooLargeError(f"standard input is past the limit of {max_bytes:,} (limits.request_bytes)")
    try:
        return decode(data).rstrip("\n")
    except ValueError as error:
        raise InvalidError(f"standard input: {error}") from None
