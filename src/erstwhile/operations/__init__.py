"""Every operation, declared once. The library, the CLI, MCP and REST all go through these declarations."""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from erstwhile.config import Config
from erstwhile.errors import InvalidError, NotFoundError, quoted, suggestion
from erstwhile.late_imports import importing

if TYPE_CHECKING:
    from erstwhile.operations.base import Operation

# By name, so that a program imports only the modules whose operations it runs.
_MODULES = {
    "memory": ["memory", "profile", "relations", "entities", "knowledge", "context"],
    "episodic": ["episodic"],
    "experience": ["task_memory", "experience"],
    "notes": ["values", "notebooks", "graph_and_vectors"],
    "runs": ["runs", "approvals", "outcomes"],
    "maintenance": ["maintenance", "listings", "views", "review", "marks", "journals", "users", "projects"],
}

# The groups that a model is offered by default.
AGENT_GROUPS = ("memory", "episodic", "experience")


class Declared(NamedTuple):
    # Every operation by name, including the internal ones.
    by_name: dict[str, "Operation[Any, Any]"]
    # The public operations, by group and by name.
    groups: dict[str, list["Operation[Any, Any]"]]
    public: dict[str, "Operation[Any, Any]"]


@cache
def declared() -> Declared:
    """All operations. The first call imports their modules."""
    with importing():
        from erstwhile.operations.base import Operation

        members = {
            group: [
                value
                for name in names
                for value in vars(import_module(f"{__name__}.{name}")).values()
                if isinstance(value, Operation)
            ]
            for group, names in _MODULES.items()
        }
    by_name = {operation.name: operation for listed in members.values() for operation in listed}
    groups = {group: [tool for tool in listed if not tool.internal] for group, listed in members.items()}
    return Declared(by_name, groups, {name: tool for name, tool in by_name.items() if not tool.internal})


def is_offered(operation: "Operation[Any, Any]", config: Config) -> bool:
    return config.task_memory.enabled or operation.handler.__module__ != f"{__name__}.task_memory"


def find(name: str) -> "Operation[Any, Any]":
    by_name, _, public = declared()
    if name not in by_name:
        raise NotFoundError(f"the tool {quoted(name)} is unknown; {suggestion(name, public)}")
    return by_name[name]


def select(names: Iterable[str]) -> list["Operation[Any, Any]"]:
    """The public operations with these names. The name of a group selects all its operations."""
    _, groups, public = declared()
    choices = {"all": list(public.values())} | groups | {name: [operation] for name, operation in public.items()}
    selected: dict[str, Operation[Any, Any]] = {}
    for name in names:
        if name not in choices:
            raise InvalidError(f"the group or tool {quoted(name)} is unknown; {suggestion(name, choices)}")
        selected |= {operation.name: operation for operation in choices[name]}
    return list(selected.values())


def catalogue(config: Config | None = None) -> list[dict[str, Any]]:
    return [
        {"name": tool.name, "group": group, "permission": tool.permission, "description": tool.description}
        | {"inputSchema": tool.input_schema(), "outputSchema": tool.output_schema()}
        for group, members in declared().groups.items()
        for tool in members
        if config is None or is_offered(tool, config)
    ]
