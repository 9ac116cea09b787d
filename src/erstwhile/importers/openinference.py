"""Translating the attributes of an OpenInference span into those of OpenTelemetry's GenAI conventions."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from erstwhile.importers.base import label
from erstwhile.types.base import from_json_text

KIND = "openinference.span.kind"
# A chain's or agent's own input and output, for a trace whose model calls show no messages.
DIALOGUE = "gen_ai.openinference.dialogue"

_RENAMED = {"llm.model_name": "gen_ai.request.model", "agent.name": "gen_ai.agent.name"}
_INDEXED = re.compile(r"(\d+)\.(.+)")
# These hold the application's own values, whose structure is kept.
_VALUES = ("input.value", "output.value", ".arguments", "metadata")

Attributes = dict[str, Any]


def flattened(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Attributes as OTLP spells them. Phoenix and the specification's examples nest them instead."""
    if isinstance(value, dict | list) and not prefix.endswith(_VALUES):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(item, f"{prefix}.{name}" if prefix else str(name))
    elif value is not None:
        yield prefix, value


def as_genai(span_name: str, attributes: Attributes) -> Attributes:
    """The GenAI attributes that say the same. A span that doesn't follow OpenInference has none."""
    if KIND not in attributes and not any(name.startswith(("llm.input_m", "llm.output_m")) for name in attributes):
        return {}
    attributes = dict(flattened(attributes))
    kind = str(attributes.get(KIND, "LLM")).upper()
    genai = {new: attributes.get(old) for old, new in _RENAMED.items()}
    if kind == "TOOL":
        genai |= {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": attributes.get("tool.name") or span_name,
            "gen_ai.tool.call.id": attributes.get("tool.id") or attributes.get("tool_call.id"),
            "gen_ai.tool.call.arguments": attributes.get("input.value"),
            "gen_ai.tool.call.result": attributes.get("output.value"),
        }
    elif kind == "LLM":
        genai["gen_ai.input.messages"] = _messages(attributes, "llm.input_messages", "user")
        genai["gen_ai.output.messages"] = _messages(attributes, "llm.output_messages", "assistant")
    if kind in ("LLM", "AGENT", "CHAIN"):
        values = {"user": attributes.get("input.value"), "assistant": attributes.get("output.value")}
        genai[DIALOGUE] = {role: text for role, text in values.items() if isinstance(from_json_text(text), str)}
    return {name: value for name, value in genai.items() if value not in (None, [], {})}


def _listed(attributes: Attributes, prefix: str) -> list[Attributes]:
    """The elements of a flattened list, in order."""
    elements: defaultdict[int, Attributes] = defaultdict(dict)
    for name, value in attributes.items():
        if name.startswith(f"{prefix}.") and (match := _INDEXED.fullmatch(name, len(prefix) + 1)):
            elements[int(match[1])][match[2]] = value
    return [element for _, element in sorted(elements.items())]


def _messages(attributes: Attributes, prefix: str, default_role: str) -> list[Attributes]:
    return [_message(message, default_role) for message in _listed(attributes, prefix)]


def _message(message: Attributes, default_role: str) -> Attributes:
    parts = _listed(message, "message.contents")
    texts = [part.get("message_content.text") for part in parts if label(part, "message_content.type") in ("", "text")]
    content = message.get("message.content") or "\n".join(filter(None, texts))
    role = str(message.get("message.role") or default_role).lower()
    # Anthropic's API returns a tool's result in a message of the user's.
    if "message.tool_call_id" in message or role in ("tool", "function"):
        return {"role": "tool", "content": content, "tool_call_id": message.get("message.tool_call_id")}
    # The ordered parts repeat the calls.
    listed = _listed(message, "message.tool_calls") or [part for part in parts if "tool_call.function.name" in part]
    calls = [
        {
            "id": call.get("tool_call.id"),
            "name": call.get("tool_call.function.name"),
            "arguments": call.get("tool_call.function.arguments"),
        }
        for call in listed
    ]
    if not calls and (name := message.get("message.function_call_name")):
        calls = [{"name": name, "arguments": message.get("message.function_call_arguments_json")}]
    return {"role": role, "content": content, "tool_calls": calls}
