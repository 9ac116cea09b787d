"""The lists of tools and commands, from their declarations. `python -m tests.manual.references` writes them."""

import json
from itertools import groupby

import typer.main

from erstwhile import operations
from erstwhile.cli import app
from tests.manual.pages import page_named

MARK = "<!-- The rest is written by: python -m tests.manual.references -->\n"
SHARED_OPTIONS = ("--store", "--workspace", "--config")


def commands(group=None, words=(), panel=None):
    """Each command's words, its panel in the help, and the command."""
    for name, command in (group or typer.main.get_command(app)).commands.items():
        own = (*words, name), panel or command.rich_help_panel
        yield from commands(command, *own) if hasattr(command, "commands") else [(*own, command)]


def _table(title, headings, rows):
    lines = [f"| {' | '.join(row)} |\n" for row in (headings, *rows)]
    return "".join([f"\n{title}\n\n", lines[0], f"|{'---|' * len(headings)}\n", *lines[1:]])


def _first_sentence(text):
    return " ".join(text.split()).partition(". ")[0].rstrip(".")


def _tool(tool):
    takes, gives = tool["inputSchema"], tool["outputSchema"]["properties"]
    arguments = []
    for name, field in takes["properties"].items():
        shown = f"`{name}={json.dumps(field['default'])}`" if "default" in field else f"`{name}`"
        arguments.append(f"**{shown}**" if name in takes.get("required", ()) else shown)
    reply = ", ".join(f"`{name}`" for name in gives if name != "llmContent")
    return f"`{tool['name']}`", _first_sentence(tool["description"]), tool["permission"], ", ".join(arguments), reply


def tool_tables():
    groups = groupby(operations.catalogue(), lambda tool: tool["group"])
    headings = ("Tool", "Does", "Key", "Arguments", "Reply")
    return "".join(_table(f"## {group}", headings, map(_tool, own)) for group, own in groups)


def _command(words, command):
    usage, options = ["erstwhile", *words], []
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            name = parameter.name.upper() + "..." * (parameter.nargs == -1)
            usage.append(name if parameter.required else f"[{name}]")
        elif not parameter.hidden and parameter.opts[0] not in SHARED_OPTIONS:
            options.append("/".join(f"`{name}`" for name in [*parameter.opts, *parameter.secondary_opts]))
    return f"`{' '.join(usage)}`", _first_sentence(command.help), ", ".join(options)


def command_tables():
    panels = {}
    for words, panel, command in commands():
        panels.setdefault(panel, []).append(_command(words, command))
    # The commands that a new user wants come first.
    ordered = sorted(panels.items(), key=lambda panel: (panel[0] != "Remember and recall", panel[0]))
    return "".join(_table(f"### {panel}", ("Command", "Does", "Options"), sorted(rows)) for panel, rows in ordered)


WRITERS = {"tool-reference.md": tool_tables, "cli.md": command_tables}


def current(name):
    """The page as it should be."""
    return page_named(name).read_text("utf-8").partition(MARK)[0] + MARK + WRITERS[name]()


if __name__ == "__main__":
    for name in WRITERS:
        page_named(name).write_text(current(name), "utf-8")
