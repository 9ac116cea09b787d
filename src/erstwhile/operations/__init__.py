"""Every operation, declared once. The library, the CLI, MCP and REST all go through these declarations."""

from collections.abc import Iterable
from typing import Any

from erstwhile.config import Config
from erstwhile.errors import InvalidError, NotFoundError, quoted, suggestion
from erstwhile.operations import (
    context,
    entities,
    episodic,
    experience,
    graph_and_vectors,
    knowledge,
    listings,
    maintenance,
    memory,
    notebooks,
    profile,
    relations,
    runs,
    task_memory,
    values,
    views,
)
from erstwhile.operations.base import Operation

_MODULES = {
    "memory": [memory, profile, relations, entities, knowledge, context],
    "episodic": [episodic],
    "experience": [task_memory, experience],
    "notes": [values, notebooks, graph_and_vectors],
    "runs": [runs],
    "maintenance": [maintenance, listings, views],
}
_DECLARED: dict[str, list[Operation[Any, Any]]] = {
    group: [value for module in modules for value in vars(module).values() if isinstance(value, Operation)]
    for group, modules in _MODULES.items()
}
# Every operation by name, including the internal ones.
OPERATIONS = {operation.name: operation for members in _DECLARED.values() for operation in members}
# The public operations, by group.
GROUPS = {group: [operation for operation in members if not operation.internal] for group, members in _DECLARED.items()}
PUBLIC = {operation.name: operation for members in GROUPS.values() for operation in members}

# The groups that a model is offered by default.
AGENT_GROUPS = ("memory", "episodic", "experience")


def is_offered(operation: Operation[Any, Any], config: Config) -> bool:
    return config.task_memory.enabled or operation.handler.__module__ != task_memory.__name__


def find(name: str) -> Operation[Any, Any]:
    if name not in OPERATIONS:
        raise NotFoundError(f"the tool {quoted(name)} is unknown; {suggestion(name, PUBLIC)}")
    return OPERATIONS[name]


def select(names: Iterable[str]) -> list[Operation[Any, Any]]:
    """The public operations with these names. The name of a group selects all its operations."""
    choices = {"all": list(PUBLIC.values())} | GROUPS | {name: [operation] for name, operation in PUBLIC.items()}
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
        for group, members in GROUPS.items()
        for tool in members
        if config is None or is_offered(tool, config)
    ]
