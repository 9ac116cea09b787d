"""Commands that serve a store, list and call its tools, and manage its keys and sharding."""

import logging
import signal
import threading
from contextlib import closing
from importlib.util import find_spec
from itertools import groupby
from typing import Annotated, Any

import typer

from erstwhile.cli.app import AsJson, Target, command, command_group, exit_code, parse_json, read_argument
from erstwhile.cli.output import echo, print_json, warn
from erstwhile.errors import InvalidError, UnavailableError, quoted

keys = command_group("keys", "Create, list and revoke a server's API keys.")
database = command_group("db", "Administer a PostgreSQL store.")


@command("mcp")
def mcp(
    target: Target,
    groups: Annotated[
        list[str] | None,
        typer.Option(
            "--tools", help="Comma-separated groups or tools, compact, or all. Default: the groups for agents."
        ),
    ] = None,
    project: Annotated[
        str | None,
        typer.Option(help="Use the workspace of this folder's project; . is the one that the client has open."),
    ] = None,
    scope: Annotated[
        str | None, typer.Option(help="Serve one user: every call gets this scope, and other scopes are denied.")
    ] = None,
) -> None:
    """Serve the tools to an MCP client over standard input and output."""
    from erstwhile.config import config_from
    from erstwhile.integrations.projects import locate, named_folder
    from erstwhile.mcp import serve_stdio
    from erstwhile.memory import Memory
    from erstwhile.operations import AGENT_GROUPS

    names = [name.strip() for option in groups or AGENT_GROUPS for name in option.split(",")]
    # A client starts the server in the folder that it has open, and can't show an error about that folder's settings.
    options = (target.store, target.workspace, target.config)
    location = locate(named_folder(project or "."), *options, as_client=project is not None, skip_untrusted=True)
    config = config_from(location.layers)
    serve_stdio(lambda: Memory(location.store, location.workspace, config), names, scope)


@command("worker")
def worker(target: Target) -> None:
    """Enrich new episodes until stopped, in every workspace or only in --workspace."""
    from erstwhile.backends.local import Local

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    config = target.settings()
    with closing(Local(target.location.store, config, home=target.workspace)) as local:
        local.work_in_background(target.workspace)
        warn(f"Working on {local.store.location}. Ctrl-C stops.")
        while not stop.wait(0.5):
            pass


@command("tools")
def tools(target: Target, as_json: AsJson = False) -> None:
    """List the tools by group; with --json, their schemas too."""
    from erstwhile.operations import catalogue

    definitions = catalogue(target.settings())
    if as_json:
        print_json({"tools": definitions})
        return
    for group, operations in groupby(definitions, lambda tool: tool["group"]):
        echo(group)
        for tool in operations:
            echo(f"  {tool['name']:27} {tool['description'].partition('. ')[0].rstrip('.')}")


@command("call")
def call(
    target: Target,
    tool: Annotated[str, typer.Argument(help="A tool's name; `erstwhile tools` lists them.")],
    arguments: Annotated[str, typer.Argument(help="A JSON object, or - to read it from standard input.")] = "{}",
    as_json: Annotated[bool, typer.Option("--json/--text", help="Print the reply, or only its llmContent.")] = True,
) -> None:
    """Run any tool: JSON in, JSON out."""
    with target.open() as memory:
        reply = memory.call(
            tool, parse_json(read_argument(arguments, memory.config.limits.request_bytes), "the argument")
        )
    print_json(reply) if as_json else echo(reply["llmContent"])
    target.note_if_no_results(reply)
    if "error" in reply:
        raise typer.Exit(exit_code(reply["error"]["code"]))


@command("serve")
def serve(
    target: Target,
    host: Annotated[str | None, typer.Option(help="The address to listen on. Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="Default: 8377. With 0, any free port.")] = None,
    allowed_hosts: Annotated[
        list[str] | None, typer.Option("--allow-host", help="A name by which clients reach the server. Repeatable.")
    ] = None,
    rate_limit: Annotated[float | None, typer.Option(help="Requests per second per key; 0 for no limit.")] = None,
    workers: Annotated[int | None, typer.Option(help="The number of processes. Default: 1.")] = None,
    folder: Annotated[str | None, typer.Option(help="Give the runs of --workspace this folder's files.")] = None,
    agents: Annotated[
        str | None, typer.Option(help="A folder of agents to continue after approval, and to start as children.")
    ] = None,
) -> None:
    """Serve the web page, REST, server-sent events, MCP and runs over a WebSocket, and run the worker."""
    _require_server_extra()
    from erstwhile import server, web
    from erstwhile.config import ServingConfig
    from erstwhile.types.base import parse

    config = target.settings()
    flags: dict[str, Any] = {
        "host": host,
        "port": port,
        "allowed_hosts": allowed_hosts,
        "rate_limit": rate_limit,
        "workers": workers,
        "agents": agents,
    }
    flags["folders"] = folder and config.serving.folders | {target.workspace_name(): folder}
    serving = parse(ServingConfig, vars(config.serving) | ServingConfig.without_nulls(flags))
    server.serve(target.location.store, config.model_copy(update={"serving": serving}), web.create_page)


@command("ui")
def ui(
    target: Target,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: the store's usual port. With 0, any free port.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the link in a browser, as well as printing it.")] = True,
) -> None:
    """Browse and correct the memory in a web page. The printed link signs in one browser."""
    _require_server_extra()
    import webbrowser

    from erstwhile import server, web
    from erstwhile.config import ServingConfig
    from erstwhile.config_files import is_server
    from erstwhile.web import ports
    from erstwhile.web.sessions import LinkAuthenticator

    address, workspace = target.location.store, target.workspace_name()
    if is_server(address):
        raise InvalidError("a server has the page already: open its URL in a browser, and sign in with your key")
    if port is None and (port := ports.free_port(usual := ports.usual_port(address))) != usual:
        warn(f"The usual port, {usual}, is in use, so bookmarks of it won't open this page.")
    config = target.settings().model_copy(update={"serving": ServingConfig(port=port)})
    authenticator = LinkAuthenticator(workspace)

    def announce(url: str) -> None:
        print(url + authenticator.link, flush=True)
        warn(f"This link opens the workspace {workspace}, once. Ctrl-C stops the page.")
        if browser:
            # A browser in the terminal would otherwise block the server that it waits for.
            threading.Thread(target=webbrowser.open, args=(url + authenticator.link,), daemon=True).start()

    server.serve(address, config, lambda service: web.create_page(service, authenticator), announce, workspace)


def _require_server_extra() -> None:
    if not all(map(find_spec, ("cryptography", "fastapi", "jinja2", "markdown_it", "prometheus_client"))):
        raise UnavailableError('serving needs the server extra: in the clone, run pip install ".[server]"')


@command("create", group=keys)
def create_key(
    target: Target,
    permission: Annotated[str, typer.Option(help="read, write or admin. Each includes those before it.")] = "write",
    name: Annotated[str | None, typer.Option(help="A label, such as the key's owner.")] = None,
    scope: Annotated[str | None, typer.Option(help="Confine the key to one end user's scope.")] = None,
    as_json: AsJson = False,
) -> None:
    """Create a key for a workspace, and print it. The key can't be shown again."""
    from erstwhile import auth

    with closing(target.open_store()) as store:
        key, record = auth.create_key(store, target.workspace_name(), permission, name, scope)
    print_json({"key": key, **record.model_dump(mode="json")}) if as_json else echo(key)
    where = f"{f'the scope {quoted(record.scope)} of ' if record.scope else ''}the workspace {record.workspace}"
    warn(f"Created key {record.id}, with {record.permission} permission in {where}.")


@command("list", group=keys)
def list_keys(target: Target, as_json: AsJson = False) -> None:
    """List the keys of every workspace, or only of --workspace."""
    from erstwhile import auth

    with closing(target.open_store(must_exist=target.store is not None)) as store:
        records = auth.list_keys(store, target.workspace)
    if as_json:
        print_json({"keys": records})
        return
    for key in records:
        state = f"revoked {key.revoked_at:%Y-%m-%d}" if key.revoked_at else f"created {key.created_at:%Y-%m-%d}"
        scope = f"  scope {quoted(key.scope)}" if key.scope else ""
        echo(f"{key.id}  {key.permission:5}  {state}  {key.workspace}{scope}  {key.name or ''}".rstrip())
    if not records:
        echo("No keys.")


@command("revoke", group=keys)
def revoke_key(
    target: Target, key: Annotated[str, typer.Argument(help="The key's id, or the key.")], as_json: AsJson = False
) -> None:
    """Revoke a key immediately, on every server."""
    from erstwhile import auth

    with closing(target.open_store(must_exist=True)) as store:
        record = auth.revoke_key(store, target.workspace, key)
    print_json(record) if as_json else echo(f"Revoked key {record.id}.")


@command("distribute", group=database)
def distribute(
    target: Target,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the SQL and change nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Shard the tables by workspace on a Citus cluster."""
    from erstwhile.store.postgres import engine

    if dry_run:
        statements = list(engine.statements().values())
        print_json({"statements": statements}) if as_json else echo("\n".join(f"{sql};" for sql in statements))
        return
    with closing(target.open_store()) as store:
        tables = engine.distribute(store)
    print_json({"distributed": tables}) if as_json else echo(f"Distributed: {', '.join(tables) or 'nothing new'}.")
