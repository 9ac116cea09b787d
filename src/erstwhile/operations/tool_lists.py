"""The tools that a model is offered, and the arguments that it is shown, for MCP and `Toolkit`."""

from collections.abc import Iterable
from typing import Any

from erstwhile import operations
from erstwhile.config import Config
from erstwhile.operations import model_calls
from erstwhile.operations.base import Operation
from erstwhile.text.json_schemas import without_property
from erstwhile.types.base import JsonObject

COMPACT = "compact"
# The compact list's tools, with the arguments that it shows. The others are still accepted.
_COMPACT_TOOLS = {
    "memory_brief": ("task",),
    "memory_recall": ("query", "k", "type", "since", "until"),
    "memory_get": ("id",),
    "memory_list": ("type", "since", "until", "limit", "cursor"),
    "memory_tasks": ("status", "assignee", "ticket_id"),
    "memory_remember": ("content", "type", "key", "tags", "metadata", "pinned"),
    "memory_add_messages": ("messages", "conversation"),
    "memory_correct": ("id", "content"),
    "memory_forget": ("id",),
    "experience_learn": ("content", "when_to_use", "key"),
    "experience_feedback": ("id", "helpful"),
}
_COMPACT_KEYWORDS = ("type", "enum", "items", "description", "default")


def select(names: Iterable[str]) -> list[Operation[Any, Any]]:
    """As `operations.select`, where `compact` also names the compact list's tools."""
    return operations.select(tool for name in names for tool in (_COMPACT_TOOLS if name == COMPACT else [name]))


def offered(names: Iterable[str], config: Config, *, is_scope_fixed: bool) -> list[Operation[Any, Any]]:
    """The selected tools that are turned on. For one scope, those that cover the workspace are left out."""
    return [
        operation
        for operation in select(names)
        if operations.is_offered(operation, config) and (not is_scope_fixed or "scope" in operation.input.model_fields)
    ]


def is_compact(operation: Operation[Any, Any]) -> bool:
    return operation.name in _COMPACT_TOOLS


def input_schema(operation: Operation[Any, Any], *, compact: bool, is_scope_fixed: bool) -> JsonObject:
    schema = model_calls.input_schema(operation)
    if compact and (shown := _COMPACT_TOOLS.get(operation.name)):
        return _compact_schema(schema, shown)
    return without_property(schema, "scope") if is_scope_fixed else schema


def _compact_schema(schema: JsonObject, shown: Iterable[str]) -> JsonObject:
    properties = {name: _plain(schema["properties"][name]) for name in shown}
    # The full schemas allow a batch or a nested object in place of `content`, and those are not shown here.
    required = [name for name in properties if name in schema.get("required", ()) or name == "content"]
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _plain(field: JsonObject) -> JsonObject:
    """A field's first type, without null and without limits, which the server checks anyway."""
    merged = field.get("anyOf", [{}])[0] | field
    plain = {keyword: merged[keyword] for keyword in _COMPACT_KEYWORDS if keyword in merged}
    if isinstance(plain.get("type"), list):
        plain["type"] = plain["type"][0]
    return plain | ({"items": _plain(plain["items"])} if "items" in plain else {})
