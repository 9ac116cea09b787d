"""The tool definitions that a client lists, in full or compact form."""

from typing import Any

from mcp import types

from erstwhile.mcp import replies
from erstwhile.operations import tool_lists
from erstwhile.operations.base import ERROR_SCHEMA, Operation
from erstwhile.operations.memory import get
from erstwhile.types.base import JsonObject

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


def definition(operation: Operation[Any, Any], *, compact: bool, is_scope_fixed: bool) -> types.Tool:
    schema = tool_lists.input_schema(operation, compact=compact, is_scope_fixed=is_scope_fixed)
    # To stay small, the compact list shows a cursor only where long replies are usual.
    if replies.has_text_cursor(operation) and (operation is get or not (compact and tool_lists.is_compact(operation))):
        schema["properties"]["cursor"] = _CURSOR_SCHEMA
    is_read_only = operation.permission == "read" or operation.name in _READ_ONLY_FOR_ADMINS
    return types.Tool(
        name=operation.name,
        description=operation.description,
        input_schema=schema,
        output_schema=None if compact else _output_schema(operation),
        annotations=types.ToolAnnotations(
            read_only_hint=is_read_only,
            destructive_hint=not (is_read_only or operation.name in _ADDITIVE),
            open_world_hint=False,
        ),
    )


def _output_schema(operation: Operation[Any, Any]) -> JsonObject:
    # Some clients validate an error against the output schema too.
    output = operation.output_schema()
    output["properties"]["error"] = ERROR_SCHEMA["properties"]["error"]
    output["properties"][replies.CUT_FIELDS] = {"type": "array", "items": {"type": "string"}}
    output["anyOf"] = [{"required": names} for names in (output["required"], ["error"], [replies.CUT_FIELDS])]
    output["required"] = ["llmContent"]
    return output
