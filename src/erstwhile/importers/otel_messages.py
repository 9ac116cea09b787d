"""The messages and tool calls in a span that follows the GenAI conventions."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from erstwhile.importers.base import label, non_empty
from erstwhile.importers.otel_spans import Span
from erstwhile.importers.runs import (
    role_of,
    text_content,
)
from erstwhile.types.base import from_json_text

_INDEXED_ATTRIBUTE = re.compile(
    r"gen_ai\.(prompt|completion)\.(\d+)\.(?:message\.)?(?:tool_calls\.(\d+)\.(?:function\.)?)?(\w+)"
)
_INPUT_ATTRIBUTES = ("gen_ai.input.messages", "gen_ai.prompt", "gcp.vertex.agent.llm_request")
_OUTPUT_ATTRIBUTES = ("gen_ai.output.messages", "gen_ai.completion", "gcp.vertex.agent.llm_response")
_ARGUMENT_ATTRIBUTES = (
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.arguments",
    "gcp.vertex.agent.tool_call_args",
    "tool_arguments",
)
_RESULT_ATTRIBUTES = (
    "gen_ai.tool.call.result",
    "gen_ai.tool.result",
    "gcp.vertex.agent.tool_response",
    "tool_response",
)
# The tools that a provider runs itself, in the conventions and in Anthropic's API.
_SERVER_CALLS = ("server_tool_call", "server_tool_use", "mcp_tool_use")


@dataclass
class Message:
    role: str
    text: str
    # Each with the fields of a `NewCall`: a call has its `tool`, and an answer its `result`.
    calls: list[dict[str, Any]] = field(default_factory=list)
    answers: list[dict[str, Any]] = field(default_factory=list)
    # The types of the parts that are not imported.
    other_parts: list[str] = field(default_factory=list)


def is_genai(span: Span) -> bool:
    names = [*span.attributes, *(name for name, _ in span.events)]
    return any(name.startswith("gen_ai.") and not name.endswith(".id") for name in names)


def tool_call_of(span: Span) -> dict[str, Any] | None:
    """The tool call that a span represents, if any."""
    attributes, operation = span.attributes, label(span.attributes, "gen_ai.operation.name")
    if operation != "execute_tool" and (operation or "gen_ai.tool.name" not in attributes):
        return None
    tool = attributes.get("gen_ai.tool.name") or span.name.removeprefix("execute_tool").strip()
    # Google's ADK adds a span for the joint response of parallel calls.
    if not tool or tool.startswith("(merged"):
        return None
    call = non_empty(
        id=attributes.get("gen_ai.tool.call.id"), tool=tool, error=span.error, status=span.error and "error"
    )
    call |= {"args": _first(attributes, _ARGUMENT_ATTRIBUTES), "result": _first(attributes, _RESULT_ATTRIBUTES)}
    return call | non_empty(timestamp=span.start or None, duration_ms=round(max(span.end - span.start, 0) * 1000, 3))


def _first(attributes: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((from_json_text(attributes[name]) for name in names if name in attributes), None)


def inputs_and_outputs(span: Span) -> tuple[list[Message], list[Message]]:
    """A model call's input and output messages."""
    attributes = {name: value for _, fields in span.events for name, value in fields.items()} | span.attributes
    inputs = list(_listed_messages(_first(attributes, _INPUT_ATTRIBUTES), "user")) or list(
        _indexed_messages(attributes, "prompt", "user")
    )
    outputs = list(_listed_messages(_first(attributes, _OUTPUT_ATTRIBUTES), "assistant"))
    outputs = outputs or list(_indexed_messages(attributes, "completion", "assistant"))
    events: dict[bool, list[Message]] = {True: [], False: []}
    for name, fields in span.events:
        body = _first(fields, ("gen_ai.event.content",))
        body = body if isinstance(body, dict) else fields
        if name == "gen_ai.choice":
            events[True] += _listed_messages(from_json_text(body.get("message")), "assistant")
        elif role := re.fullmatch(r"gen_ai\.(\w+)\.message", name):
            events[False].append(_message(body, role[1]))
    return inputs or events[False], outputs or events[True]


def _listed_messages(value: Any, role: str) -> Iterator[Message]:
    if isinstance(value, dict):
        inner = value.get("contents") or value.get("messages") or value.get("content")
        value = value if "role" in value or "tool_calls" in value else inner
    for entry in value if isinstance(value, list) else [value] if value else []:
        is_message = isinstance(entry, dict) and entry.keys() & {"role", "parts", "content", "tool_calls"}
        yield _message(entry if is_message else {"content": [entry] if isinstance(entry, dict) else entry}, role)


def _indexed_messages(attributes: dict[str, Any], side: str, role: str) -> Iterator[Message]:
    messages: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    calls: defaultdict[int, defaultdict[int, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for name, value in attributes.items():
        if (match := _INDEXED_ATTRIBUTE.fullmatch(name)) and match[1] == side:
            message = messages[int(match[2])]
            (calls[int(match[2])][int(match[3])] if match[3] else message)[match[4]] = value
    for number, message in sorted(messages.items()):
        yield _message({"tool_calls": [call for _, call in sorted(calls[number].items())]} | message, role)


def _message(fields: dict[str, Any], role: str) -> Message:
    role = label(fields, "role") or role
    content = fields.get("parts", fields.get("content"))
    if role == "tool" and "parts" not in fields:
        return Message(role, "", answers=[{"id": fields.get("tool_call_id") or fields.get("id"), "result": content}])
    parts = from_json_text(content)
    if not (isinstance(parts, list) and all(isinstance(part, str | dict) for part in parts) and _are_parts(parts)):
        parts = content if isinstance(content, list) else [content]
    message, texts = Message(role_of(role), ""), []
    tool_calls = from_json_text(fields.get("tool_calls"))
    for part in [
        *parts,
        *(call | {"type": "tool_call"} for call in (tool_calls if isinstance(tool_calls, list) else ())),
    ]:
        if not isinstance(part, dict):
            texts.append(part)
        elif (kind := label(part)) in _SERVER_CALLS:
            args = _without_type(_first(part, ("server_tool_call", "input")))
            message.calls.append({"id": part.get("id"), "tool": part.get("name"), "args": args, "on_server": True})
        elif kind == "server_tool_call_response" or kind.endswith("_tool_result"):
            id, result = part.get("id") or part.get("tool_use_id"), _without_type(_first(part, (kind, "content")))
            if id is None and message.calls:
                message.calls[-1]["result"] = result
            message.answers.append({"id": id, "result": result})
        elif kind in ("tool_call", "tool_use") or part.get("function_call"):
            call = part.get("function_call") or part.get("function") or part
            args = _first(call, ("arguments", "args", "input"))
            message.calls.append({"id": part.get("id") or call.get("id"), "tool": call.get("name"), "args": args})
        elif kind in ("tool_call_response", "tool_result") or part.get("function_response"):
            answer = part.get("function_response") or part
            result = _first(answer, ("response", "result", "content"))
            message.answers.append({"id": answer.get("id") or answer.get("tool_use_id"), "result": result})
        elif kind in ("", "text", "input_text", "output_text") and not part.get("thought"):
            texts.append(part.get("text") or part.get("content"))
        else:
            message.other_parts.append("reasoning" if part.get("thought") else kind)
    message.text = text_content(texts)
    return message


def _without_type(details: Any) -> Any:
    """A server tool's details repeat its name as their type."""
    return {name: value for name, value in details.items() if name != "type"} if isinstance(details, dict) else details


def _are_parts(parts: list[Any]) -> bool:
    """An answer may itself be a list in JSON."""
    return any(
        isinstance(part, dict) and part.keys() & {"type", "text", "function_call", "function_response"}
        for part in parts
    )
