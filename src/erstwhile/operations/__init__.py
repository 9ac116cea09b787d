"""Every operation, declared once. The library, the CLI, MCP and REST all go through these declarations."""

from collections.abc import Iterable
from typing import Any

from erstwhile.config import Config
from erstwhile.errors import InvalidError, NotFoundError, quoted, suggestion
from erstwhile.operations import (
    context,
    episodic,
    experience,
    graph_and_vectors,
    knowledge,
    maintenance,
    memory,
    notebooks,
    relations,
    runs,
    task_memory,
    values,
    views,
)
from erstwhile.operations.base import Operation

_MODULES = {
    "memory": [memory, relations, knowledge, context],
    "episodic": [episodic],
    "experience": [task_memory, experience],
    "notes": [values, notebooks, graph_and_vectors],
    "runs": [runs],
    "maintenance": [maintenance, views],
}
GROUPS: dict[str, list[Operation[Any, Any]]] = {
    name: [value for module in modules for value in vars(module).values() if isinstance(value, Operation)]
    for name, modules in _MODULES.items()
}
OPERATIONS = {operation.name: operation for group in GROUPS.values() for operation in group}

# What a model is offered unless someone chooses otherwise.
AGENT_GROUPS = ("memory", "episodic", "experience")


def is_offered(operation: Operation[Any, Any], config: Config) -> bool:
    return config.task_memory.enabled or operation.handler.__module__ != task_memory.__name__


def find(name: str) -> Operation[Any, Any]:
    if name not in OPERATIONS:
        raise NotFoundError(f"the tool {quoted(name)} is unknown; {suggestion(name, OPERATIONS)}")
    return OPERATIONS[name]


def chosen(names: Iterable[str]) -> list[Operation[Any, Any]]:
    """The operations in the named groups, and any named singly."""
    choices = {"all": list(OPERATIONS.values())} | GROUPS | {name: [one] for name, one in OPERATIONS.items()}
    found: dict[str, Operation[Any, Any]] = {}
    for name in names:
        if name not in choices:
            raise InvalidError(f"the group or tool {quoted(name)} is unknown; {suggestion(name, choices)}")
        found |= {operation.name: operation for operation in choices[name]}
    return list(found.values())


def catalogue(config: Config | None = None) -> list[dict[str, Any]]:
    return [
        {"name": one.name, "group": group, "permission": one.permission, "description": one.description}
        | {"inputSchema": one.input_schema(), "outputSchema": one.output_schema()}
        for group, operations in GROUPS.items()
        for one in operations
        if config is None or is_offered(one, config)
    ]
