"""Spans as OTLP, Jaeger, Phoenix and the SDKs' console exporters write them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from erstwhile.importers import openinference
from erstwhile.importers.base import label
from erstwhile.text.times import read_time

FIELDS = (
    "resource scopeSpans instrumentationLibrarySpans scopeLogs traceID spans processes name context attributes "
    "span_kind start_time end_time status status_code status_message events"
)

_SCOPE_FIELDS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs")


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


def spans_of(record: dict[str, Any]) -> Iterator[tuple[Span, dict[str, Any]]]:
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
