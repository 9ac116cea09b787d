"""Commands that run until they are stopped, and the list of what they offer."""

import logging
import signal
import threading
from contextlib import closing
from itertools import groupby
from typing import Annotated

import typer

from erstwhile.cli.app import AsJson, Target, command
from erstwhile.cli.output import print_json, say, warn

_PANEL = "Services"


@command("mcp", _PANEL)
def mcp(
    target: Target,
    groups: Annotated[
        list[str] | None,
        typer.Option("--tools", help="Groups or single tools, with commas, or all. Default: the groups for agents."),
    ] = None,
    project: Annotated[
        str | None,
        typer.Option(help="Use the workspace of this folder's project; . is the one that the client has open."),
    ] = None,
) -> None:
    """Serve the tools to an MCP client over standard input and output."""
    from erstwhile.config import config_from
    from erstwhile.integrations.location import locate
    from erstwhile.integrations.projects import named_folder
    from erstwhile.mcp import serve_stdio
    from erstwhile.memory import Memory
    from erstwhile.tools import AGENT_GROUPS

    names = [name.strip() for option in groups or AGENT_GROUPS for name in option.split(",")]
    # A client starts us in whatever folder it has open, and has nowhere to show an error about that folder's files.
    options = (target.store, target.workspace, target.config)
    location = locate(named_folder(project or "."), *options, as_client=project is not None, skip_untrusted=True)
    config = config_from(location.layers)
    serve_stdio(lambda: Memory(location.store, location.workspace, config), names)


@command("worker", _PANEL)
def worker(target: Target) -> None:
    """Enrich new episodes until stopped: those of every workspace, or of the one that --workspace names."""
    from erstwhile.local import Local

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


@command("tools", _PANEL)
def tools(target: Target, as_json: AsJson = False) -> None:
    """List the tools by group; with --json, their schemas too."""
    from erstwhile.tools import catalogue

    listed = catalogue(target.settings())
    if as_json:
        print_json({"tools": listed})
        return
    for group, operations in groupby(listed, lambda one: one["group"]):
        say(group)
        for one in operations:
            say(f"  {one['name']:27} {one['description'].partition('. ')[0].rstrip('.')}")
