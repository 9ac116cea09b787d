"""What the user manual promises, one line each. `python -m tests.promises.interface` records new promises.

Each line states something that a program may rely on, so widening adds lines and only narrowing removes one.
"""

import inspect
import re
from pathlib import Path
from typing import get_args, get_origin, is_typeddict

import typer.main
from pydantic import BaseModel

import erstwhile
from erstwhile import agent, testing
from erstwhile import operations as tools
from erstwhile.agent.manifest import Manifest
from erstwhile.cli import app
from erstwhile.config import Config
from erstwhile.integrations import langchain, langgraph, model_clients, openai_agents, pydantic_ai, toolkit
from erstwhile.server import openapi
from tests.manual.pages import PAGES, fenced, prose, spans

SNAPSHOT = Path(__file__).with_name("interface.txt")
# These pages are for contributors, and promise nothing.
CONTRIBUTOR_PAGES = {"CONTRIBUTING.md", "architecture.md", "benchmarks.md", "development.md", "speed.md"}
# The classes that the manual constructs. The others are only ever returned.
CONSTRUCTED = {"Memory", "AsyncMemory", "Client", "Toolkit", "ErstwhileStore", "ErstwhileSession", "ScriptedModel"}
CONSTRUCTED |= {"ErstwhileMiddleware", "ErstwhileRunner", "ErstwhileCapability", "ClientWrapper"}


def offered():
    """All that the code offers, documented or not."""
    return {
        *python_names(),
        *tool_schemas(),
        *commands(app),
        *routes(),
        *accepted("config", Config.model_json_schema()),
        *accepted("manifest", Manifest.model_json_schema()),
    }


def promises():
    """The part of what is offered whose names the manual shows in its code."""
    pages = [page for page in PAGES if page.name not in CONTRIBUTOR_PAGES]
    code = " ".join(text for page in pages for text in [*spans(prose(page)), *(text for _, text in fenced(page))])
    shown = set(re.findall(r"\w+", code))
    return {line for line in offered() if names_in(line) <= shown}


def names_in(line):
    kind, _, rest = line.partition(" ")
    if kind in ("cli", "route"):
        return set()
    if kind == "python":
        # A result's class needn't be named for its fields to be shown.
        place, verb, value = [*rest.split(), "", ""][:3]
        names = [place.rpartition(".")[2], *([value] if verb == "takes" else [])]
        return {name for name in names if not name.startswith("__")}
    return set(re.findall(r"\.(\w+)", line))


def routes():
    for path, methods in openapi.document()["paths"].items():
        yield from (f"route {method} {path}" for method in methods)
    yield from ("route post /mcp", "route get /openapi.json", "route websocket /v1/agent")


def python_names():
    public = {name: getattr(erstwhile, name) for name in erstwhile.__all__}
    public |= {f"agent.{name}": getattr(agent, name) for name in agent.__all__} | dict(members())
    for module in (langchain, langgraph, model_clients, openai_agents, pydantic_ai, toolkit):
        place = module.__name__.removeprefix("erstwhile.")
        public |= {f"{place}.{name}": getattr(module, name) for name in module.__all__}
    for name, value in (public | {"testing.ScriptedModel": testing.ScriptedModel}).items():
        yield f"python {name}"
        if inspect.isfunction(value):
            yield from parameters(f"python {name}", value, is_method=name.startswith("ctx."))
        elif issubclass(value, Exception):
            yield from (f"python {name} is {base.__name__}" for base in value.__mro__[1:-2])
            yield f"python {name} has code {value.code} and status {value.status}"
        elif issubclass(value, BaseModel):
            yield from (f"python {name}.{field}" for field in value.model_fields)
        else:
            own = [base for base in reversed(value.__mro__) if base.__module__.startswith("erstwhile")]
            for member, attribute in {name: one for base in own for name, one in vars(base).items()}.items():
                is_constructor = member == "__init__" and value.__name__ in CONSTRUCTED
                if is_constructor or not member.startswith("_") or member in ("__enter__", "__aenter__", "__next__"):
                    yield f"python {name}.{member}"
                    # AsyncMemory's methods take the parameters of Memory's.
                    if inspect.isfunction(attribute) and (name != "AsyncMemory" or is_constructor):
                        yield from parameters(f"python {name}.{member}", attribute)


def members():
    ctx = agent.Context(None, {"input": {}, "run_id": "", "parent_run_id": None, "workspace": {}, "model": None})
    for place, holder in (("ctx", ctx), ("ctx.memory", ctx.memory)):
        yield from ((f"{place}.{name}", type(value)) for name, value in vars(holder).items() if name[0] != "_")
    yield from ((f"ctx.{name}", value) for name, value in vars(agent.Context).items() if name[0] != "_")


def parameters(place, function, is_method=True):
    listed = list(inspect.signature(function).parameters.values())[is_method:]
    for index, parameter in enumerate(listed):
        if parameter.kind is parameter.VAR_KEYWORD and get_origin(parameter.annotation):
            (keywords,) = get_args(parameter.annotation)
            assert is_typeddict(keywords)
            yield from (f"{place} takes {name}" for name in keywords.__annotations__)
            continue
        yield f"{place} takes {parameter.name}"
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{place} takes {parameter.name} at {index}"
        if parameter.default is parameter.empty and parameter.kind not in (
            parameter.VAR_POSITIONAL,
            parameter.VAR_KEYWORD,
        ):
            yield f"{place} requires {parameter.name}"


def tool_schemas():
    for group, operations in tools.declared().groups.items():
        for operation in operations:
            yield f"tool {operation.name} in {group} for {operation.permission}"
            yield from accepted(f"tool {operation.name} in", operation.input_schema())
            yield from (f"tool {operation.name} out.{name}" for name in operation.output_schema()["properties"])


def alternatives(schema, root):
    if "$ref" in schema:
        yield from alternatives(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        for option in options:
            yield from alternatives(option, root)
    else:
        yield schema


def accepted(place, schema, root=None):
    for one in alternatives(schema, root := root or schema):
        yield place
        yield from (f"{place} takes {value}" for value in one.get("enum", ()))
        if "const" in one.get("properties", {}).get("record", {}):
            # The records of an export are the other promise's, which test_stores.py holds.
            continue
        yield from (f"{place} requires {name}" for name in one.get("required", ()))
        for name, field in one.get("properties", {}).items():
            yield from accepted(f"{place}.{name}", field, root)
        if "$ref" in one.get("items", ()) or "enum" in one.get("items", ()):
            yield from accepted(f"{place}[]", one["items"], root)


def commands(command, place="cli"):
    command = typer.main.get_command(command) if isinstance(command, typer.Typer) else command
    yield place
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        names = [f"argument-{arguments.index(parameter)}"] if parameter in arguments else parameter.opts
        yield from (f"{place} takes {name}" for name in [*names, *parameter.secondary_opts])
        if parameter.required:
            yield f"{place} requires {names[0]}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{place} {name}")


def is_requirement(line):
    return line.split()[-2:][0] == "requires"


def breaks(old, new):
    """What a program written against `old` could trip over in `new`."""
    known_places = {line.rpartition(" takes ")[0] or line for line in old} | {line.rsplit(" ", 2)[0] for line in old}
    gone = [f"gone: {line}" for line in old - new if not is_requirement(line)]
    required = [line for line in new - old if is_requirement(line) and line.rsplit(" ", 2)[0] in known_places]
    return sorted([*gone, *(f"narrower: {line}" for line in required)])


def recorded():
    return set(SNAPSHOT.read_text().splitlines()) if SNAPSHOT.exists() else set()


if __name__ == "__main__":
    if broken := breaks(recorded(), offered()):
        raise SystemExit("\n".join(["Not recorded, because programs would break:", *broken]))
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(promises() | (recorded() & offered()))))
