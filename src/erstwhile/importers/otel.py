"""OpenTelemetry GenAI traces: each one's own turn as messages, and its tool calls as a trace."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from erstwhile.importers import genai
from erstwhile.importers.found import Found, Item, Records, Source, each, passed_over, present
from erstwhile.importers.genai import Message
from erstwhile.importers.runs import message_fields, trace_item
from erstwhile.importers.spans import Span, spans_of
from erstwhile.importers.spans import matches as matches
from erstwhile.importers.times import iso
from erstwhile.model.transfer import Skipped
from erstwhile.model.validation import Limits
from erstwhile.text.hashing import digest


def read(source: Source, records: Callable[[], Records]) -> Found:
    # The spans of a trace may lie anywhere in the file, so they wait on disk until all have been seen.
    offsets: defaultdict[str, list[int]] = defaultdict(list)
    with tempfile.TemporaryFile() as waiting:

        def put_aside(place: str, record: dict[str, Any]) -> list[Item]:
            for span in spans_of(record):
                own = offsets[span.trace]
                if genai.is_about_a_model(span):
                    own.append(waiting.tell())
                    waiting.write(json.dumps(vars(span)).encode() + b"\n")
            return []

        def fetch(offset: int) -> Span:
            waiting.seek(offset)
            return Span(**json.loads(waiting.readline()))

        yield from each(records(), put_aside)
        traces = ((f"{source.place}, trace {id}", list(map(fetch, own))) for id, own in offsets.items())
        yield from each(traces, partial(_trace, source.limits))


def _trace(limits: Limits, place: str, parts: list[Span]) -> Iterator[Item | Skipped]:
    spans = _merged(parts)
    spoken = sorted((one for span in spans for one in _turn(span)), key=lambda one: one[0])
    calls = _calls(spans, spoken)
    # The spans around a model's call, and each later call, repeat what was said.
    texts: dict[tuple[str, str], float] = {}
    for at, message in spoken:
        if message.text and message.role in ("user", "assistant"):
            texts.setdefault((message.role, message.text), at)
    if not (texts or calls):
        yield passed_over(place, "a trace with no GenAI messages or tool calls")
        return
    first = spans[0]
    agent = _attribute(spans, "gen_ai.agent.name")
    conversation = _attribute(spans, "gen_ai.conversation.id") or _attribute(spans, "session.id") or first.trace
    model = _attribute(spans, "gen_ai.request.model")
    metadata = present(conversation_id=conversation, trace_id=first.trace, model=model)
    whence = present(source="otel", channel=next((span.service for span in spans if any(_turn(span))), first.service))
    for (role, text), at in texts.items():
        author = agent if role == "assistant" else None
        fields = message_fields(role, text, metadata, author=author, timestamp=at or None, **whence)
        yield Item(place, fields, identity=("otel", first.trace, role, text))
    if calls:
        end = max(span.end for span in spans)
        goal = next((text for role, text in texts if role == "user"), agent or first.name)
        dialogue = [{"role": role, "content": text} for role, text in texts]
        run = present(
            tool_graph=calls, messages=dialogue, goal=goal, duration_ms=round(max(end - first.start, 0) * 1000)
        )
        fields = whence | present(author=agent, timestamp=first.start or None)
        fields["metadata"] = metadata | present(updated_at=iso(end))
        key = f"otel:{first.trace}:{calls[0].get('id') or calls[0]['tool']}"
        yield trace_item(place, key, digest(sorted(span.id for span in spans)), run, fields, limits)


def _merged(parts: list[Span]) -> list[Span]:
    """One span for each id, with the events that were exported apart from it."""
    spans: dict[str, Span] = {}
    for part in sorted(parts, key=lambda part: not part.name):
        span = spans.setdefault(part.id, part)
        if span is not part and not part.name:
            span.events += part.events
    return sorted(spans.values(), key=lambda span: span.start)


def _attribute(spans: list[Span], name: str) -> Any:
    return next((span.attributes[name] for span in spans if span.attributes.get(name)), None)


def _turn(span: Span) -> Iterator[tuple[float, Message]]:
    """What came before the user's latest words is history, which belongs to earlier traces."""
    if genai.tool_call(span):
        return
    asked, answers = genai.exchange(span)
    latest = max((index for index, one in enumerate(asked) if one.role == "user" and one.text), default=0)
    yield from ((span.start, message) for message in asked[latest:])
    yield from ((span.end, message) for message in answers)


def _calls(spans: list[Span], spoken: list[tuple[float, Message]]) -> list[dict[str, Any]]:
    """The calls that have spans, completed from the messages, and those that only the messages show."""
    results = {answer["id"]: answer["result"] for _, message in spoken for answer in message.answers if answer["id"]}
    requested: dict[str, dict[str, Any]] = {}
    for at, message in spoken:
        for call in message.calls:
            known = call | {"result": results.get(call["id"]), "timestamp": at or None}
            requested.setdefault(call["id"] or digest(call), known)
    ran: list[dict[str, Any]] = []
    for call in filter(None, map(genai.tool_call, spans)):
        alike = (
            id for id, one in requested.items() if one["tool"] == call["tool"] and not (one["id"] and "id" in call)
        )
        match = call["id"] if call.get("id") in requested else next(alike, "")
        ran.append(requested.pop(match, {}) | {name: value for name, value in call.items() if value is not None})
    calls = sorted(
        [*ran, *(one for one in requested.values() if one["tool"])], key=lambda one: one.get("timestamp") or 0
    )
    # Some providers use one id again and again.
    is_unique = len({call.get("id") for call in calls}) == len(calls)
    return calls if is_unique else [call | {"id": None} for call in calls]
