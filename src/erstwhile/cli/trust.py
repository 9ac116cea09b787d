"""The `trust` command: deciding about the settings in a folder."""

import os
import re
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from erstwhile.cli.app import AsJson, Target, command
from erstwhile.cli.output import print_json, say, warn, without_password
from erstwhile.errors import InvalidError

if TYPE_CHECKING:
    from erstwhile.config_files.layers import Layer

_MOST_SETTINGS = 1000
# By the start of a setting's name.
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


@command("trust", "Clients")
def trust(
    target: Target,
    ignore: Annotated[bool, typer.Option("--ignore", help="Record that they are not to be used.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what the settings in this folder do, and allow them until they change."""
    from erstwhile.config_files import trust as decisions
    from erstwhile.config_files.layers import FOLDER_FILE, HOST_FILE, folder_layers
    from erstwhile.integrations.location import settings_folder

    layers = folder_layers(settings_folder(Path()))
    if not layers:
        raise InvalidError(f"{Path.cwd()} has no {FOLDER_FILE}, and no {HOST_FILE} with a task_memory section")
    described = {} if ignore else {layer.path: _describe(layer) for layer in layers}
    if described and not as_json:
        for path, lines in described.items():
            say("\n  ".join([f"{path} sets:", *(lines or ["nothing"])]))
        if sys.stdin.isatty() and sys.stdout.isatty():
            typer.confirm("Use these settings?", abort=True)
    for layer in layers:
        decisions.record(layer.path, layer.content, ignore=ignore)
    if as_json:
        files = [{"path": str(layer.path), "settings": described.get(layer.path, [])} for layer in layers]
        print_json({"trusted": not ignore, "files": files})
    else:
        for layer in layers:
            say(f"Ignoring {layer.path}." if ignore else f"Trusted {layer.path} until it changes.")
    if os.environ.get("ERSTWHILE_CONFIG") and not ignore:
        warn("note: while ERSTWHILE_CONFIG is set, only the file that it names is used")


def _describe(layer: "Layer") -> list[str]:
    """Variables are shown by name, so that no key is printed."""
    from erstwhile.config import DEFAULT_DATA_FILE, is_setting

    sections = layer.sections(is_setting)
    try:
        settings = list(islice(_flatten(sections), _MOST_SETTINGS + 1))
    except RecursionError:
        raise InvalidError(f"{layer.path}: the settings are nested too deeply") from None
    if len(settings) > _MOST_SETTINGS:
        raise InvalidError(f"{layer.path} has too many settings to review; name it with --config to use it")
    lines = []
    for name, value in settings:
        is_key = name.endswith("_key")
        # Nothing else is hidden: a command or an address could pass its harmful part off as a password.
        shown = without_password(value) if name == "store" and value.startswith("postgres") else value
        shown = "(hidden)" if is_key and not re.fullmatch(r"\$\{\w+\}", value) else shown
        effect = next((effect for start, effect in _EFFECTS.items() if name.startswith(start)), None)
        effect = "this key is sent with each request" if is_key else effect
        lines.append(" ".join(f"{name}: {shown}".split()) + (f"  ({effect})" if effect else ""))
    task_memory = sections.get("task_memory")
    if isinstance(task_memory, dict) and "data_file" not in task_memory:
        lines.append(f"task_memory.data_file: {DEFAULT_DATA_FILE}  (this file is read and rewritten)")
    if variables := dict.fromkeys(name for _, value in settings for name in re.findall(r"\$\{(\w+)", value)):
        lines.append(f"It reads these variables from your environment: {', '.join(variables)}")
    return lines


def _flatten(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list | tuple) and (value or not name):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(item, f"{name}.{key}" if name else str(key))
    else:
        yield name, str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
