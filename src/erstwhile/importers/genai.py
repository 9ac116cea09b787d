"""The messages and tool calls on a span, by each generation of OpenTelemetry's GenAI conventions."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from erstwhile.importers.found import present
from erstwhile.importers.runs import said
from erstwhile.importers.spans import Span
from erstwhile.model.fields import from_json_text

_INDEXED = re.compile(r"gen_ai\.(prompt|completion)\.(\d+)\.(?:message\.)?(?:tool_calls\.(\d+)\.(?:function\.)?)?(\w+)")
_INPUTS = ("gen_ai.input.messages", "gen_ai.prompt", "gcp.vertex.agent.llm_request")
_OUTPUTS = ("gen_ai.output.messages", "gen_ai.completion", "gcp.vertex.agent.llm_response")
_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.arguments",
    "gcp.vertex.agent.tool_call_args",
    "tool_arguments",
)
_RESULTS = ("gen_ai.tool.call.result", "gen_ai.tool.result", "gcp.vertex.agent.tool_response", "tool_response")
_ROLES = {"model": "assistant", "ai": "assistant", "human": "user"}


@dataclass
class Message:
    role: str
    text: str
    # Each with the fields of a `GivenCall`: a call has its `tool`, and an answer its `result`.
    calls: list[dict[str, Any]] = field(default_factory=list)
    answers: list[dict[str, Any]] = field(default_factory=list)


def is_about_a_model(span: Span) -> bool:
    names = [*span.attributes, *(name for name, _ in span.events)]
    return any(name.startswith("gen_ai.") and not name.endswith(".id") for name in names)


def tool_call(span: Span) -> dict[str, Any] | None:
    """The call that a span stands for, if it ran a tool."""
    own, operation = span.attributes, span.attributes.get("gen_ai.operation.name")
    if operation != "execute_tool" and (operation or "gen_ai.tool.name" not in own):
        return None
    tool = own.get("gen_ai.tool.name") or span.name.removeprefix("execute_tool").strip()
    # Google's ADK adds a span for the joint response of parallel calls.
    if not tool or tool.startswith("(merged"):
        return None
    call = present(id=own.get("gen_ai.tool.call.id"), tool=tool, error=span.error, status=span.error and "error")
    call |= {"args": _first(own, _ARGUMENTS), "result": _first(own, _RESULTS)}
    return call | present(timestamp=span.start or None, duration_ms=round(max(span.end - span.start, 0) * 1000, 3))


def _first(attributes: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((from_json_text(attributes[name]) for name in names if name in attributes), None)


def exchange(span: Span) -> tuple[list[Message], list[Message]]:
    """What a model was sent, and what it answered."""
    attributes = {name: value for _, fields in span.events for name, value in fields.items()} | span.attributes
    asked = list(_listed(_first(attributes, _INPUTS), "user")) or list(_indexed(attributes, "prompt", "user"))
    answers = list(_listed(_first(attributes, _OUTPUTS), "assistant"))
    answers = answers or list(_indexed(attributes, "completion", "assistant"))
    events: dict[bool, list[Message]] = {True: [], False: []}
    for name, fields in span.events:
        body = _first(fields, ("gen_ai.event.content",))
        body = body if isinstance(body, dict) else fields
        if name == "gen_ai.choice":
            events[True] += _listed(from_json_text(body.get("message")), "assistant")
        elif role := re.fullmatch(r"gen_ai\.(\w+)\.message", name):
            events[False].append(_message(body, role[1]))
    return asked or events[False], answers or events[True]


def _listed(value: Any, role: str) -> Iterator[Message]:
    if isinstance(value, dict):
        inner = value.get("contents") or value.get("messages") or value.get("content")
        value = value if "role" in value or "tool_calls" in value else inner
    for one in value if isinstance(value, list) else [value] if value else []:
        is_whole = isinstance(one, dict) and one.keys() & {"role", "parts", "content", "tool_calls"}
        yield _message(one if is_whole else {"content": [one] if isinstance(one, dict) else one}, role)


def _indexed(attributes: dict[str, Any], side: str, role: str) -> Iterator[Message]:
    messages: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    calls: defaultdict[int, defaultdict[int, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for name, value in attributes.items():
        if (match := _INDEXED.fullmatch(name)) and match[1] == side:
            message = messages[int(match[2])]
            (calls[int(match[2])][int(match[3])] if match[3] else message)[match[4]] = value
    for number, message in sorted(messages.items()):
        yield _message({"tool_calls": [call for _, call in sorted(calls[number].items())]} | message, role)


def _message(fields: dict[str, Any], role: str) -> Message:
    role = str(fields.get("role") or role).lower()
    content = fields.get("parts", fields.get("content"))
    if role == "tool" and "parts" not in fields:
        return Message(role, "", answers=[{"id": fields.get("tool_call_id") or fields.get("id"), "result": content}])
    parts = from_json_text(content)
    if not (isinstance(parts, list) and all(isinstance(part, str | dict) for part in parts) and _are_parts(parts)):
        parts = content if isinstance(content, list) else [content]
    message, texts = Message(_ROLES.get(role, role), ""), []
    listed = from_json_text(fields.get("tool_calls"))
    for part in [*parts, *(call | {"type": "tool_call"} for call in (listed if isinstance(listed, list) else ()))]:
        if not isinstance(part, dict):
            texts.append(part)
        elif part.get("type") in ("tool_call", "tool_use") or part.get("function_call"):
            call = part.get("function_call") or part.get("function") or part
            args = _first(call, ("arguments", "args", "input"))
            message.calls.append({"id": part.get("id") or call.get("id"), "tool": call.get("name"), "args": args})
        elif part.get("type") in ("tool_call_response", "tool_result") or part.get("function_response"):
            answer = part.get("function_response") or part
            result = _first(answer, ("response", "result", "content"))
            message.answers.append({"id": answer.get("id") or answer.get("tool_use_id"), "result": result})
        elif part.get("type", "text") == "text" and not part.get("thought"):
            texts.append(part.get("text") or part.get("content"))
    message.text = said(texts)
    return message


def _are_parts(parts: list[Any]) -> bool:
    """An answer may itself be a list in JSON."""
    return any(
        isinstance(one, dict) and one.keys() & {"type", "text", "function_call", "function_response"} for one in parts
    )
