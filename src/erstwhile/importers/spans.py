"""OpenTelemetry spans in one shape, from OTLP JSON and from what Tempo and Jaeger export."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs")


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
    return isinstance(value, dict) and (any(name in value for name in _SCOPES) or {"traceID", "spans"} <= value.keys())


def spans_of(record: dict[str, Any]) -> Iterator[Span]:
    if "traceID" in record:
        yield from (_from_jaeger(span, record.get("processes") or {}) for span in record["spans"])
        return
    service = _attributes((record.get("resource") or {}).get("attributes")).get("service.name")
    for scope in (scope for name in _SCOPES for scope in record.get(name) or ()):
        yield from (_from_otlp(_camel_case(span), service) for span in scope.get("spans") or ())
        yield from (_from_log(log, service) for log in scope.get("logRecords") or () if log.get("traceId"))


def _camel_case(fields: dict[str, Any]) -> dict[str, Any]:
    """Protobuf's JSON may keep the names of its schema."""
    parts = ((name.partition("_"), value) for name, value in fields.items())
    return {first + rest.title().replace("_", ""): value for (first, _, rest), value in parts}


def _from_otlp(span: dict[str, Any], service: str | None) -> Span:
    status, attributes = span.get("status") or {}, _attributes(span.get("attributes"))
    start, end = (float(span.get(f"{name}TimeUnixNano") or 0) / 1e9 for name in ("start", "end"))
    events = [(event.get("name", ""), _attributes(event.get("attributes"))) for event in span.get("events") or ()]
    failed = status.get("code") in (2, "STATUS_CODE_ERROR") or "error.type" in attributes
    error = str(status.get("message") or attributes.get("error.type") or "error") if failed else None
    return Span(span["traceId"], span["spanId"], span.get("name", ""), service, start, end, attributes, events, error)


def _from_log(log: dict[str, Any], service: str | None) -> Span:
    """An event that was exported as a log record, as a part of the span that it names."""
    attributes, body = _attributes(log.get("attributes")), _value(log.get("body"))
    name = log.get("eventName") or attributes.get("event.name") or ""
    at = float(log.get("timeUnixNano") or log.get("observedTimeUnixNano") or 0) / 1e9
    event = (name, attributes | (body if isinstance(body, dict) else {}))
    return Span(log["traceId"], log.get("spanId", ""), "", service, at, at, {}, [event])


def _from_jaeger(span: dict[str, Any], processes: dict[str, Any]) -> Span:
    tags = _attributes(span.get("tags"))
    logs = [_attributes(log.get("fields")) for log in span.get("logs") or ()]
    failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
    return Span(
        span["traceID"],
        span["spanID"],
        span.get("operationName", ""),
        (span.get("process") or processes.get(span.get("processID", "")) or {}).get("serviceName"),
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
