"""The public interface as a set of one-line promises. `python -m tests.promises.interface` records new ones.

Each line states something that a program may rely on, so widening adds lines and only narrowing removes one.
"""

import inspect
from pathlib import Path
from typing import get_args, get_origin, is_typeddict

import typer.main
from pydantic import BaseModel

import erstwhile
from erstwhile import agent, testing, tools
from erstwhile.agent.manifest import Manifest
from erstwhile.cli import app
from erstwhile.config import Config
from erstwhile.integrations import langgraph, openai_agents, toolkit
from erstwhile.server import openapi

SNAPSHOT = Path(__file__).with_name("interface.txt")
LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


def promises():
    return {
        *python_names(),
        *tool_schemas(),
        *commands(app),
        *routes(),
        *accepted("config", Config.model_json_schema()),
        *accepted("manifest", Manifest.model_json_schema()),
    }


def routes():
    yield from (f"route {method} {path}" for path, methods in openapi.document()["paths"].items() for method in methods)
    yield from ("route post /mcp", "route get /openapi.json", "route websocket /v1/agent")


def python_names():
    public = {name: getattr(erstwhile, name) for name in erstwhile.__all__}
    public |= {f"agent.{name}": getattr(agent, name) for name in agent.__all__} | dict(members())
    for module in (langgraph, openai_agents, toolkit):
        place = module.__name__.removeprefix("erstwhile.")
        public |= {f"{place}.{name}": getattr(module, name) for name in module.__all__}
    for name, value in (public | {"testing.ScriptedModel": testing.ScriptedModel}).items():
        yield f"python {name}"
        if inspect.isfunction(value):
            yield from parameters(f"python {name}", value, is_method=False)
        elif issubclass(value, Exception):
            yield from (f"python {name} is {base.__name__}" for base in value.__mro__[1:-2])
            yield f"python {name} has code {value.code} and status {value.status}"
        elif issubclass(value, BaseModel):
            yield from (f"python {name}.{field}" for field in value.model_fields)
        else:
            own = [base for base in reversed(value.__mro__) if base.__module__.startswith("erstwhile")]
            for member, attribute in {name: one for base in own for name, one in vars(base).items()}.items():
                if not member.startswith("_") or member in ("__init__", "__enter__", "__aenter__", "__next__"):
                    yield f"python {name}.{member}"
                    if inspect.isfunction(attribute):
                        yield from parameters(f"python {name}.{member}", attribute)


def members():
    ctx = agent.Context(None, {"input": {}, "run_id": "", "parent_run_id": None, "workspace": {}, "model": None})
    for place, holder in (("ctx", ctx), ("ctx.memory", ctx.memory)):
        yield from ((f"{place}.{name}", type(value)) for name, value in vars(holder).items())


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
    for group, operations in tools.GROUPS.items():
        for operation in operations:
            yield f"tool {operation.name} in {group} for {operation.permission}"
            yield from accepted(f"tool {operation.name} in", operation.input_schema())
            yield from returned(f"tool {operation.name} out", operation.output_schema())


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
        values = one.get("enum") or [one.get("const", one.get("type", "anything"))]
        yield from (f"{place} takes {value}" for value in values)
        yield from (f"{place} {bound} {one[bound]}" for bound in LOWER_BOUNDS + UPPER_BOUNDS if bound in one)
        inner = f"{place}<{kind}>" if (kind := one.get("properties", {}).get("record", {}).get("const")) else place
        yield from (f"{inner} requires {name}" for name in one.get("required", ()))
        for name, field in one.get("properties", {}).items():
            yield from accepted(f"{inner}.{name}", field, root)
        if "items" in one:
            yield from accepted(f"{place}[]", one["items"], root)


def returned(place, schema, root=None):
    options = list(alternatives(schema, root := root or schema))
    yield f"{place} gives {' or '.join(sorted({one.get('type', 'anything') for one in options}))}"
    for one in options:
        for name, field in one.get("properties", {}).items():
            yield from returned(f"{place}.{name}", field, root)
        if "items" in one:
            yield from returned(f"{place}[]", one["items"], root)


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


def is_constraint(line):
    return line.split()[-2:][0] in ("requires", *LOWER_BOUNDS, *UPPER_BOUNDS)


def breaks(old, new):
    """What a program written against `old` could trip over in `new`."""
    found = [f"gone: {line}" for line in old - new if not is_constraint(line)]
    known_places = {line.rpartition(" takes ")[0] or line for line in old} | {line.rsplit(" ", 2)[0] for line in old}
    for line in filter(is_constraint, new - old):
        place, kind, value = line.rsplit(" ", 2)
        earlier = [float(one.split()[-1]) for one in old if kind != "requires" and one.startswith(f"{place} {kind} ")]
        sign = 1 if kind in UPPER_BOUNDS else -1
        if place in known_places and not any(sign * float(value) >= sign * bound for bound in earlier):
            found.append(f"narrower: {line}")
    return sorted(found)


def recorded():
    return set(SNAPSHOT.read_text().splitlines()) if SNAPSHOT.exists() else set()


if __name__ == "__main__":
    if broken := breaks(recorded(), promises()):
        raise SystemExit("\n".join(["Not recorded, because programs would break:", *broken]))
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(promises())))
