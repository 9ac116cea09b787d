"""The tool definitions that a client lists, in full or compact form."""

from collections.abc import Iterable
from typing import Any

from mcp import types

from erstwhile import operations
from erstwhile.mcp import replies
from erstwhile.operations import model_calls
from erstwhile.operations.base import ERROR_SCHEMA, Operation
from erstwhile.types.base import JsonObject

COMPACT = "compact"
# The compact list's tools, with the arguments that it shows. The others are still accepted.
_COMPACT_TOOLS = {
    "memory_brief": ("task",),
    "memory_recall": ("query", "k", "type", "since", "until"),
    "memory_get": ("id", "cursor"),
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

# To MCP, a write is destructive unless it only adds. That is wider than `Operation.destructive`, which means erasure.
_ADDITIVE = frozenset(
    {
        *("memory_remember", "memory_add_messages", "memory_pin", "memory_flush", "memory_import"),
        *("episodic_create_memory", "episodic_append_event", "episodic_unarchive_memory"),
        *("experience_learn", "experience_record", "experience_feedback", "narrative_add", "kg_add", "vector_add"),
    }
)
_READ_ONLY_FOR_ADMINS = ("memory_check",)
_CURSOR_SCHEMA = {"type": "string", "description": "From an earlier reply that was cut."}


def select(names: Iterable[str]) -> list[Operation[Any, Any]]:
    """As `operations.select`, where `compact` also names the compact list's tools."""
    return operations.select(tool for name in names for tool in (_COMPACT_TOOLS if name == COMPACT else [name]))


def definition(operation: Operation[Any, Any], *, compact: bool) -> types.Tool:
    schema = model_calls.input_schema(operation)
    if replies.has_text_cursor(operation):
        schema["properties"]["cursor"] = _CURSOR_SCHEMA
    is_read_only = operation.permission == "read" or operation.name in _READ_ONLY_FOR_ADMINS
    shown = _COMPACT_TOOLS.get(operation.name) if compact else None
    return types.Tool(
        name=operation.name,
        description=operation.description,
        input_schema=_compact_schema(schema, shown) if shown else schema,
        output_schema=None if compact else _output_schema(operation),
        annotations=types.ToolAnnotations(
            read_only_hint=is_read_only,
            destructive_hint=not (is_read_only or operation.name in _ADDITIVE),
            open_world_hint=False,
        ),
    )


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


def _output_schema(operation: Operation[Any, Any]) -> JsonObject:
    # Some clients validate an error against the output schema too.
    output = operation.output_schema()
    output["properties"]["error"] = ERROR_SCHEMA["properties"]["error"]
    output["properties"][replies.CUT_FIELDS] = {"type": "array", "items": {"type": "string"}}
    output["anyOf"] = [{"required": names} for names in (output["required"], ["error"], [replies.CUT_FIELDS])]
    output["required"] = ["llmContent"]
    return output
