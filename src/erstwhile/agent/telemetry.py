"""OpenTelemetry spans for runs, model calls, tools and memory operations, by the GenAI semantic conventions.

Nothing is imported or recorded unless the application has set up OpenTelemetry itself.
"""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from erstwhile.agent.values import redacted, status_of
from erstwhile.errors import ErstwhileError
from erstwhile.filesystem.permissions import Denial
from erstwhile.operations.base import Operation
from erstwhile.text.json_text import compact_json
from erstwhile.types.base import JsonObject, from_json_text
from erstwhile.types.runs import ChatReply

_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURE_VALUES = ("true", "span_only", "span_and_event")
_REQUEST_OPTIONS = ("model", "max_tokens", "temperature", "top_p", "seed")
_UPDATES = ("memory_correct", "memory_revise", "memory_pin", "json_update")
_UPSERTS = ("kv_set", "json_save", "markdown_write")
_RECORD_LISTS = ("hits", "ids", "items", "matches", "episodes", "events", "facts", "statements", "retrieved_memory")


class Span:
    """A span, or nothing if tracing is off. As a context manager it is the current span, and ends with the block."""

    def __init__(self, operation: str, subject: str | None, *, is_client: bool = False) -> None:
        # An application that has configured a tracer has imported this module.
        self._api: Any = sys.modules.get("opentelemetry.trace")
        self._span: Any = None
        if self._api:
            self._span = self._api.get_tracer("erstwhile").start_span(
                f"{operation} {subject}" if subject else operation,
                kind=self._api.SpanKind.CLIENT if is_client else self._api.SpanKind.INTERNAL,
                attributes={"gen_ai.operation.name": operation},
            )

    @property
    def captures_content(self) -> bool:
        is_recording = self._span is not None and self._span.is_recording()
        return is_recording and os.environ.get(_CAPTURE_VARIABLE, "").lower() in _CAPTURE_VALUES

    def set(self, attributes: Mapping[str, object]) -> None:
        if self._span is not None:
            self._span.set_attributes({name: value for name, value in attributes.items() if value is not None})

    def set_content(self, name: str, value: object) -> None:
        if self.captures_content:
            self.set({name: compact_json(redacted(value))})

    def fail(self, error_type: str) -> None:
        """Records no message or traceback, because either may quote content."""
        if self._span is not None:
            self.set({"error.type": error_type})
            self._span.set_status(self._api.StatusCode.ERROR)

    def end(self) -> None:
        if self._span is not None:
            self._span.end()

    @contextmanager
    def as_parent(self) -> Iterator[None]:
        if self._span is None:
            yield
            return
        with self._api.use_span(self._span, record_exception=False, set_status_on_exception=False):
            yield


@contextmanager
def _current(span: Span, attributes: Mapping[str, object]) -> Iterator[Span]:
    span.set(attributes)
    try:
        with span.as_parent():
            yield span
    except BaseException as error:
        kind = error.code if isinstance(error, ErstwhileError) else type(error).__name__
        span.fail("denied" if isinstance(error, Denial) else kind)
        raise
    finally:
        span.end()


def run_span(agent: str, run_id: str) -> Span:
    span = Span("invoke_agent", agent)
    span.set({"gen_ai.agent.name": agent, "erstwhile.run.id": run_id})
    return span


def end_run_span(span: Span, status: str) -> None:
    span.set({"erstwhile.run.status": status})
    if status in ("failed", "killed"):
        span.fail(status)
    span.end()


@contextmanager
def tool_span(name: str, arguments: object) -> Iterator[Span]:
    with _current(Span("execute_tool", name), {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}) as span:
        span.set_content("gen_ai.tool.call.arguments", arguments)
        yield span


def record_tool_result(span: Span, reply: Any) -> None:
    span.set_content("gen_ai.tool.call.result", reply)
    if (status := status_of(reply)) != "ok":
        span.fail("tool_failed" if status == "error" else status)


@contextmanager
def memory_span(operation: Operation[Any, Any], workspace: str) -> Iterator[Span]:
    attributes = {"gen_ai.memory.store.id": workspace, "erstwhile.operation": operation.name}
    with _current(Span(_memory_action(operation), None), attributes) as span:
        yield span


def _memory_action(operation: Operation[Any, Any]) -> str:
    if operation.name == "vector_embed":
        return "embeddings"
    if operation.permission == "read":
        return "search_memory"
    if operation.destructive:
        return "delete_memory"
    if operation.name in _UPDATES:
        return "update_memory"
    return "upsert_memory" if operation.name in _UPSERTS else "create_memory"


def record_memory_result(span: Span, arguments: JsonObject, reply: JsonObject) -> None:
    counts = (len(reply[name]) for name in _RECORD_LISTS if isinstance(reply.get(name), list))
    span.set({"gen_ai.memory.record.count": next(counts, None)})
    if span.captures_content and isinstance(query := arguments.get("query") or arguments.get("task"), str):
        span.set({"gen_ai.memory.query.text": redacted(query)})


@contextmanager
def chat_span(provider: str, options: JsonObject, messages: Sequence[JsonObject]) -> Iterator[Span]:
    request = {f"gen_ai.request.{name}": options.get(name) for name in _REQUEST_OPTIONS}
    span = Span("chat", options.get("model"), is_client=True)
    with _current(span, request | {"gen_ai.provider.name": provider}):
        if span.captures_content:
            span.set_content("gen_ai.input.messages", list(map(_message, messages)))
        yield span


def record_chat_reply(span: Span, reply: ChatReply) -> None:
    span.set(
        {
            "gen_ai.usage.input_tokens": reply.usage.input_tokens or None,
            "gen_ai.usage.output_tokens": reply.usage.output_tokens or None,
            "gen_ai.response.finish_reasons": [reply.finish_reason] if reply.finish_reason else None,
        }
    )
    if span.captures_content:
        span.set_content("gen_ai.output.messages", [_message(reply.message) | {"finish_reason": reply.finish_reason}])


def _message(message: JsonObject) -> JsonObject:
    """A chat completions message in the conventions' format. Pictures and other parts without text are left out."""
    role, content = message.get("role"), message.get("content")
    if role == "tool":
        part = {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": content}
        return {"role": role, "parts": [part]}
    blocks = content if isinstance(content, list) else [{"text": content}]
    texts = [block.get("text") for block in blocks if isinstance(block, dict)]
    parts: list[JsonObject] = [{"type": "text", "content": text} for text in texts if text]
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        arguments = from_json_text(function.get("arguments"))
        parts.append({"type": "tool_call", "id": call.get("id"), "name": function.get("name"), "arguments": arguments})
    return {"role": role, "parts": parts}
