"""OpenTelemetry traces in the GenAI or OpenInference conventions: messages and a tool trace for each."""

import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any

from erstwhile.errors import InvalidError
from erstwhile.importers import openinference, owners
from erstwhile.importers.base import Item, Items, Records, Source, ignored_entry, iso_time, label, non_empty, read_each
from erstwhile.importers.runs import (
    left_out,
    message_fields,
    other_type,
    role_of,
    text_content,
    trace_item,
    unknown_role,
)
from erstwhile.importers.trace_users import TraceUsers
from erstwhile.text.hashing import digest
from erstwhile.text.times import read_time
from erstwhile.types.base import Limits, from_json_text
from erstwhile.types.transfer import Skipped

FIELDS = (
    "resource scopeSpans instrumentationLibrarySpans scopeLogs traceID spans processes name context attributes "
    "span_kind start_time end_time status status_code status_message events"
)

_SCOPE_FIELDS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs")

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
class Span:
    trace: str
    id: str
    name: str
    service: str | None
    # Seconds since 1970.
    start: float
    end: float
    attributes: dict[str, Any]
    events: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    error: str | None = None


def matches(value: object) -> bool:
    return isinstance(value, dict) and (
        any(name in value for name in _SCOPE_FIELDS) or {"traceID", "spans"} <= value.keys() or _is_one_span(value)
    )


def _is_one_span(record: dict[str, Any]) -> bool:
    return "context.trace_id" in record or (isinstance(record.get("context"), dict) and "trace_id" in record["context"])


def _spans(record: dict[str, Any]) -> Iterator[tuple[Span, dict[str, Any]]]:
    """Each span, with the attributes of its resource."""
    if _is_one_span(record):
        yield _from_sdk(record), _attributes((record.get("resource") or {}).get("attributes"))
        return
    if "traceID" in record:
        for span in record["spans"]:
            process = span.get("process") or (record.get("processes") or {}).get(span.get("processID", "")) or {}
            yield _from_jaeger(span, process.get("serviceName")), _attributes(process.get("tags"))
        return
    resource = _attributes((record.get("resource") or {}).get("attributes"))
    service = resource.get("service.name")
    for scope in (scope for name in _SCOPE_FIELDS for scope in record.get(name) or ()):
        yield from ((_from_otlp(_camel_case(span), service), resource) for span in scope.get("spans") or ())
        yield from ((_from_log(log, service), resource) for log in scope.get("logRecords") or () if log.get("traceId"))


def _camel_case(fields: dict[str, Any]) -> dict[str, Any]:
    """Protobuf's JSON encoding may use the schema's snake_case names."""
    parts = ((name.partition("_"), value) for name, value in fields.items())
    return {first + rest.title().replace("_", ""): value for (first, _, rest), value in parts}


def _from_otlp(span: dict[str, Any], service: str | None) -> Span:
    status, attributes = span.get("status") or {}, _attributes(span.get("attributes"))
    start, end = (float(span.get(f"{name}TimeUnixNano") or 0) / 1e9 for name in ("start", "end"))
    events = [(event.get("name", ""), _attributes(event.get("attributes"))) for event in span.get("events") or ()]
    failed = label(status, "code") in ("2", "status_code_error", "error") or "error.type" in attributes
    error = str(status.get("message") or attributes.get("error.type") or "error") if failed else None
    return Span(span["traceId"], span["spanId"], span.get("name", ""), service, start, end, attributes, events, error)


def _from_sdk(span: dict[str, Any]) -> Span:
    """A span as Phoenix or an SDK's console exporter writes it. Phoenix's tables have a column for each attribute."""
    flat = dict(openinference.flattened({name: value for name, value in span.items() if name != "attributes"}))
    attributes = {name.removeprefix("attributes."): flat[name] for name in flat if name.startswith("attributes.")}
    attributes |= span.get("attributes") or {}
    if label(span, "span_kind") in ("llm", "tool", "agent", "chain") or "openinference" in attributes:
        attributes = {openinference.KIND: span.get("span_kind")} | dict(openinference.flattened(attributes))
    start = read_time(span["start_time"]).timestamp()
    failed = "error" in (label(flat, "status_code") or label(flat, "status.status_code"))
    return Span(
        flat["context.trace_id"].removeprefix("0x"),
        flat["context.span_id"].removeprefix("0x"),
        span.get("name", ""),
        flat.get("resource.attributes.service.name"),
        start,
        read_time(span["end_time"]).timestamp() if span.get("end_time") else start,
        attributes,
        [(event.get("name", ""), event.get("attributes") or {}) for event in span.get("events") or ()],
        str(flat.get("status_message") or flat.get("status.description") or "error") if failed else None,
    )


def _from_log(log: dict[str, Any], service: str | None) -> Span:
    """An event that was exported as a log record, as a fragment of the span that it refers to."""
    attributes, body = _attributes(log.get("attributes")), _value(log.get("body"))
    name = log.get("eventName") or attributes.get("event.name") or ""
    timestamp = float(log.get("timeUnixNano") or log.get("observedTimeUnixNano") or 0) / 1e9
    event = (name, attributes | (body if isinstance(body, dict) else {}))
    return Span(log["traceId"], log.get("spanId", ""), "", service, timestamp, timestamp, {}, [event])


def _from_jaeger(span: dict[str, Any], service: str | None) -> Span:
    tags = _attributes(span.get("tags"))
    logs = [_attributes(log.get("fields")) for log in span.get("logs") or ()]
    failed = label(tags, "error") == "true" or label(tags, "otel.status_code") == "error"
    return Span(
        span["traceID"],
        span["spanID"],
        span.get("operationName", ""),
        service,
        span["startTime"] / 1e6,
        (span["startTime"] + span.get("duration", 0)) / 1e6,
        tags,
        [(str(log.get("event", "")), log) for log in logs],
        str(tags.get("otel.status_description") or tags.get("error.type") or "error") if failed else None,
    )


def _attributes(pairs: Any) -> dict[str, Any]:
    return pairs if isinstance(pairs, dict) else {pair["key"]: _value(pair.get("value")) for pair in pairs or ()}


def _value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    kind, inner = next(iter(_camel_case(value).items()), ("", None))
    if inner and kind == "arrayValue":
        return [_value(item) for item in inner.get("values", ())]
    if inner and kind == "kvlistValue":
        return _attributes(inner.get("values"))
    return int(inner) if inner and kind == "intValue" else inner


@dataclass
class Message:
    role: str
    text: str
    # Each with the fields of a `NewCall`: a call has its `tool`, and an answer its `result`.
    calls: list[dict[str, Any]] = field(default_factory=list)
    answers: list[dict[str, Any]] = field(default_factory=list)
    # The types of the parts that are not imported.
    other_parts: list[str] = field(default_factory=list)


def _is_genai(span: Span) -> bool:
    names = [*span.attributes, *(name for name, _ in span.events)]
    return any(name.startswith("gen_ai.") and not name.endswith(".id") for name in names)


def _tool_call(span: Span) -> dict[str, Any] | None:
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


def _inputs_and_outputs(span: Span) -> tuple[list[Message], list[Message]]:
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


class Traces:
    """The traces of one import. A trace's user may be named in any file, so spans are spooled until all are read."""

    def __init__(self) -> None:
        self.users = TraceUsers()
        # Where each trace's spans are in the spool, for the file that was added last.
        self._offsets: defaultdict[str, list[int]] = defaultdict(list)

    @cached_property
    def _spool(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    def close(self) -> None:
        if "_spool" in vars(self):
            self._spool.close()

    def add(self, source: Source, records: Records) -> Items:
        """Spools a file's spans, and yields only the records that can't be read."""
        self._offsets = defaultdict(list)

        def spool(place: str, record: dict[str, Any]) -> list[Item]:
            for span, resource in _spans(record):
                # The user is often named only on the span of the web request.
                for attributes in (resource, span.attributes, *(fields for _, fields in span.events)):
                    self.users.add(source, span.trace, dict(openinference.flattened(attributes)))
                span.attributes = openinference.as_genai(span.name, span.attributes) | span.attributes
                offsets = self._offsets[span.trace]
                if _is_genai(span):
                    offsets.append(self._spool.tell())
                    self._spool.write(json.dumps(vars(span)).encode() + b"\n")
            return []

        return read_each(records, spool)

    def take(self, source: Source) -> Items:
        """The items of the file that was added last. Iterate them only once every file has been added."""
        return self._read(source, self._offsets)

    def _read(self, source: Source, offsets: dict[str, list[int]]) -> Items:
        users, ignored = self.users.users(source, (id for id in offsets if offsets[id])), Counter[str]()

        def read_trace(place: str, id: str) -> Iterator[Item | Skipped]:
            user = users.get(id)
            if isinstance(user, InvalidError):
                raise user
            if not offsets[id] and self.users.is_named(id):
                yield ignored_entry(place, "spans with no GenAI content, read only for their trace's user")
                return
            for item in _read_trace(source.limits, ignored, place, list(map(self._fetch, offsets[id]))):
                yield owners.for_user(item, user)

        yield from read_each(((f"{source.place}, trace {id}", id) for id in offsets), read_trace)
        yield from left_out(source.place, ignored)

    def _fetch(self, offset: int) -> Span:
        self._spool.seek(offset)
        return Span(**json.loads(self._spool.readline()))


def read(source: Source, records: Callable[[], Records]) -> Items:
    """The file's items come later, from `Traces.take`."""
    assert source.spool_spans
    return source.spool_spans(source, records())


def _read_trace(limits: Limits, ignored: Counter[str], place: str, fragments: list[Span]) -> Iterator[Item | Skipped]:
    spans = _merge_fragments(fragments)
    messages = sorted((pair for span in spans for pair in _new_messages(span)), key=lambda pair: pair[0])
    calls = _calls(spans, messages)
    # The spans around a model's call, and each later call, repeat the same messages.
    texts: dict[tuple[str, str], float] = {}
    for timestamp, message in messages:
        if message.text and message.role in ("user", "assistant"):
            texts.setdefault((message.role, message.text), timestamp)
        ignored.update(other_type(kind) for kind in message.other_parts)
    for role in dict.fromkeys(message.role for _, message in messages):
        yield from unknown_role(place, role)
    if not texts and (outer := next((span for span in spans if openinference.DIALOGUE in span.attributes), None)):
        dialogue = outer.attributes[openinference.DIALOGUE]
        texts = {
            (role, text): outer.start if role == "user" else outer.end
            for role, text in dialogue.items()
            if text.strip()
        }
    if not (texts or calls):
        yield ignored_entry(place, "a trace with no GenAI messages or tool calls")
        return
    first = spans[0]
    agent = _attribute(spans, "gen_ai.agent.name")
    conversation = _attribute(spans, "gen_ai.conversation.id") or _attribute(spans, "session.id") or first.trace
    model = _attribute(spans, "gen_ai.request.model")
    metadata = non_empty(conversation_id=conversation, trace_id=first.trace, model=model)
    source_fields = non_empty(
        source="otel", channel=next((span.service for span in spans if any(_new_messages(span))), first.service)
    )
    for (role, text), timestamp in texts.items():
        author = agent if role == "assistant" else None
        fields = message_fields(role, text, metadata, author=author, timestamp=timestamp or None, **source_fields)
        yield Item(place, fields, identity=("otel", first.trace, role, text))
    if calls:
        end = max(span.end for span in spans)
        goal = next((text for role, text in texts if role == "user"), agent or first.name)
        # Releases that dropped a server's calls keyed the trace by the first of the others.
        first_call = next(iter([call for call in calls if not call.pop("on_server", False)]), calls[0])
        turns = [{"role": role, "content": text} for role, text in texts]
        run = non_empty(
            tool_graph=calls, messages=turns, goal=goal, duration_ms=round(max(end - first.start, 0) * 1000)
        )
        fields = source_fields | non_empty(author=agent, timestamp=first.start or None)
        fields["metadata"] = metadata | non_empty(updated_at=iso_time(end))
        key = f"otel:{first.trace}:{first_call.get('id') or first_call['tool']}"
        yield trace_item(place, key, digest(sorted(span.id for span in spans)), run, fields, limits)


def _merge_fragments(fragments: list[Span]) -> list[Span]:
    """One span for each id, with the events that were exported separately."""
    spans: dict[str, Span] = {}
    for fragment in sorted(fragments, key=lambda fragment: not fragment.name):
        span = spans.setdefault(fragment.id, fragment)
        if span is not fragment and not fragment.name:
            span.events += fragment.events
    return sorted(spans.values(), key=lambda span: span.start)


def _attribute(spans: list[Span], name: str) -> Any:
    return next((span.attributes[name] for span in spans if span.attributes.get(name)), None)


def _new_messages(span: Span) -> Iterator[tuple[float, Message]]:
    """The span's new messages. Those before the last user message are history, and belong to earlier traces."""
    if _tool_call(span):
        return
    inputs, outputs = _inputs_and_outputs(span)
    latest = max((index for index, message in enumerate(inputs) if message.role == "user" and message.text), default=0)
    yield from ((span.start, message) for message in inputs[latest:])
    yield from ((span.end, message) for message in outputs)


def _calls(spans: list[Span], messages: list[tuple[float, Message]]) -> list[dict[str, Any]]:
    """The calls that have spans, completed from the messages, and those that only the messages show."""
    results = {answer["id"]: answer["result"] for _, message in messages for answer in message.answers if answer["id"]}
    requested: dict[str, dict[str, Any]] = {}
    for timestamp, message in messages:
        for call in message.calls:
            completed = call | {"result": results.get(call["id"], call.get("result")), "timestamp": timestamp or None}
            requested.setdefault(call["id"] or digest(call), completed)
    executed: list[dict[str, Any]] = []
    for call in filter(None, map(_tool_call, spans)):
        similar = (
            id
            for id, request in requested.items()
            if request["tool"] == call["tool"] and not (request["id"] and "id" in call)
        )
        match = call["id"] if call.get("id") in requested else next(similar, "")
        executed.append(requested.pop(match, {}) | {name: value for name, value in call.items() if value is not None})
    calls = sorted(
        [*executed, *(request for request in requested.values() if request["tool"])],
        key=lambda request: request.get("timestamp") or 0,
    )
    # Some providers use one id again and again.
    is_unique = len({call.get("id") for call in calls}) == len(calls)
    return calls if is_unique else [call | {"id": None} for call in calls]
