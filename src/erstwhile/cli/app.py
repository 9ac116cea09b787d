"""What all commands share: common options and arguments, and how errors end a command."""

import inspect
import json
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from erstwhile import __version__
from erstwhile.cli.output import print_json, say, warn
from erstwhile.errors import ErstwhileError, InvalidError, NotFoundError, TooLargeError, counted, error_of, quoted

if TYPE_CHECKING:
    from erstwhile import store as stores
    from erstwhile.config import Config
    from erstwhile.integrations.projects import Location
    from erstwhile.memory import Memory

_PANEL = "Store"
Store = Annotated[
    str | None,
    typer.Option(help="A file, or a postgresql:// or server URL. Default: ERSTWHILE_STORE.", rich_help_panel=_PANEL),
]
Workspace = Annotated[
    str | None,
    typer.Option("--workspace", "-w", help="Default: ERSTWHILE_WORKSPACE, else the project's.", rich_help_panel=_PANEL),
]
ConfigFile = Annotated[
    str | None,
    typer.Option(
        help="A YAML file. Default: ERSTWHILE_CONFIG, else your own and a trusted erstwhile.yaml.",
        rich_help_panel=_PANEL,
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

app = typer.Typer(
    help="Memory for AI agents and swarms.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@dataclass(frozen=True)
class Target:
    """Where a command's memory is, as far as the command line says."""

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
        """A memory with no background thread, which a short command would only abandon."""
        from erstwhile.memory import Memory

        settings = self.settings().model_copy(update={"background": False})
        if must_exist and "://" not in self.location.store:
            self.open_store(must_exist=True).close()
        return Memory(self.location.store, self.location.workspace, settings)

    def open_store(self, *, must_exist: bool = False, upgrade: bool = True) -> "stores.Store":
        from erstwhile.store import open_store

        # A mistake in the settings stops every command, whether or not it needs that setting.
        self.settings()
        return open_store(self.location.store, must_exist=must_exist, upgrade=upgrade)

    def other_workspaces(self, memory: "Memory", workspace: str) -> list[str]:
        """A server lists none, because its key gives access to one workspace."""
        if memory.is_remote:
            return []
        with closing(self.open_store()) as store:
            return [name for name in store.workspaces() if name != workspace]

    def note_if_empty(self, memory: "Memory") -> bool:
        """A mistyped store or workspace looks like an empty one, so say where we looked and what else is there."""
        if (now := memory.status()).episodes or now.knowledge:
            return False
        others = self.other_workspaces(memory, now.workspace)
        rest = f" Its other workspaces: {', '.join(others)}." if others else ""
        warn(f"note: the workspace {quoted(now.workspace)} of {now.store} is empty.{rest}")
        self.note_default_workspace()
        return True

    def note_default_workspace(self) -> None:
        """For an empty result in a project: what was stored outside it, or by the library, is in `default`."""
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


def _show_version(asked: bool) -> None:
    if asked:
        print(f"erstwhile {__version__}")
        raise typer.Exit


@app.callback()
def _before_the_command(
    context: typer.Context,
    store: Store = None,
    workspace: Workspace = None,
    config: ConfigFile = None,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    context.obj = Target(store, workspace, config)


def command(
    name: str, panel: str | None = None, group: typer.Typer = app, shared: Callable[..., object] | None = None
) -> Callable[[Callable[..., None]], None]:
    """Registers a command whose first parameter is a `Target`, and gives it the options that make one.

    With `shared`, it gets that function's options too, and the function's result as its second parameter.
    """

    def register(function: Callable[..., None]) -> None:
        common = inspect.signature(_before_the_command).parameters
        extra = dict(inspect.signature(shared).parameters) if shared else {}
        own = list(inspect.signature(function).parameters.values())[2 if shared else 1 :]

        @wraps(function)
        def run(context: typer.Context, **options: Any) -> None:
            given = {name: value for name in vars(Target()) if (value := options.pop(name)) is not None}
            target = replace(context.obj, **given)
            try:
                second = [shared(**{name: options.pop(name) for name in extra})] if shared else []
                function(target, *second, **options)
            except ErstwhileError as error:
                # Only a command that has looked in a workspace can have looked in the wrong one.
                if isinstance(error, NotFoundError) and "location" in vars(target):
                    with suppress(ErstwhileError):
                        target.note_default_workspace()
                _fail(error, options.get("as_json", False))

        parameters = [common["context"], *own, *extra.values(), *(common[name] for name in vars(Target()))]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        group.command(name, rich_help_panel=panel)(run)

    return register


def show_reply(target: Target, tool: str, as_json: bool, /, **arguments: object) -> None:
    """Runs a tool, and prints its reply or its text."""
    with target.open() as memory:
        reply = memory.call(tool, arguments)
    if "error" in reply:
        raise error_of(reply)
    print_json(reply) if as_json else say(
        re.sub(r'(?m)^(More follow: ).* "(.*)"\.$', r"\1add --cursor \2", reply["llmContent"])
    )
    target.note_if_no_results(reply)


def _fail(error: ErstwhileError, as_json: bool) -> NoReturn:
    if as_json:
        print_json(error.reply())
    warn(f"error: {error}")
    raise typer.Exit(exit_code(error.code))


def exit_code(error_code: str) -> int:
    return 2 if error_code in ("invalid", "too_large") else 1


TYPES = "message, document, code, event, decision, task or observation"

Types = Annotated[list[str] | None, typer.Option("--type", "-t", help=f"{TYPES}. Repeatable.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", help="Repeatable.")]
Metadata = Annotated[list[str] | None, typer.Option("--metadata", "-m", help="KEY=VALUE or a JSON object. Repeatable.")]
Stream = Annotated[str | None, typer.Option(help="The id of a stream or a swarm.")]
Source = Annotated[str | None, typer.Option(help="Where it came from, such as slack or git.")]
Author = Annotated[str | None, typer.Option(help="Who said or wrote it.")]
Channel = Annotated[str | None, typer.Option(help="A channel within the source.")]
Scope = Annotated[str | None, typer.Option(help="Whom it is about, such as an end user's id.")]
AllScopes = Annotated[bool, typer.Option("--all-scopes", help="Cover every scope, not only the shared records.")]
Since = Annotated[str | None, typer.Option(help="At or after this time (ISO 8601).")]
Until = Annotated[str | None, typer.Option(help="At or before this time or day (ISO 8601).")]
Id = Annotated[str, typer.Argument(help="A record's id.")]
Limit = Annotated[int | None, typer.Option(help="Records a page.")]
Cursor = Annotated[str | None, typer.Option(help="Go on from an earlier page.")]


def filters(
    type: Types = None,
    tags: Tags = None,
    metadata: Metadata = None,
    stream: Stream = None,
    source: Source = None,
    author: Author = None,
    channel: Channel = None,
    scope: Scope = None,
    key: Annotated[str | None, typer.Option(help="The key that it was stored under.")] = None,
    since: Since = None,
    until: Until = None,
    all_scopes: AllScopes = False,
) -> dict[str, Any]:
    """The options that recall, list and forget share."""
    given = locals() | {"metadata": _metadata(metadata), "all_scopes": all_scopes or None}
    return {name: value for name, value in given.items() if value is not None}


def _metadata(options: list[str] | None) -> dict[str, Any] | None:
    if options is None:
        return None
    fields: dict[str, Any] = {}
    for option in options:
        if option.lstrip().startswith("{"):
            fields |= parsed_json(option, "--metadata")
            continue
        name, has_value, value = option.partition("=")
        if not has_value:
            raise InvalidError(f"--metadata {quoted(option)} must be KEY=VALUE or a JSON object")
        # Only a number that reads back the same is taken for one: 1.10 is a version, and 007 a name.
        try:
            fields[name] = parsed if json.dumps(parsed := json.loads(value), allow_nan=False) == value else value
        except (ValueError, RecursionError):
            fields[name] = value
    return fields


def parsed_json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"{what} is not valid JSON: {error}") from None


def text_argument(text: str, most_bytes: int) -> str:
    """The argument, or standard input for `-`."""
    from erstwhile.text.decoding import decode

    if text != "-":
        return text
    data = sys.stdin.buffer.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise TooLargeError(f"standard input is past the limit of {most_bytes:,} (limits.request_bytes)")
    try:
        return decode(data).rstrip("\n")
    except ValueError as error:
        raise InvalidError(f"standard input: {error}") from None
