"""OpenTelemetry traces in the GenAI or OpenInference conventions: messages and a tool trace for each."""

import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import IO, Any

from erstwhile.errors import InvalidError
from erstwhile.importers import openinference, otel_spans, owners
from erstwhile.importers.base import Item, Items, Records, Source, ignored_entry, iso_time, non_empty, read_each
from erstwhile.importers.otel_messages import Message, inputs_and_outputs, is_genai, tool_call_of
from erstwhile.importers.otel_spans import Span, spans_of
from erstwhile.importers.runs import (
    left_out,
    message_fields,
    other_type,
    trace_item,
    unknown_role,
)
from erstwhile.importers.trace_users import TraceUsers
from erstwhile.text.hashing import digest
from erstwhile.types.base import Limits
from erstwhile.types.transfer import Skipped

FIELDS = otel_spans.FIELDS
matches = otel_spans.matches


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
            for span, resource in spans_of(record):
                # The user is often named only on the span of the web request.
                for attributes in (resource, span.attributes, *(fields for _, fields in span.events)):
                    self.users.add(source, span.trace, dict(openinference.flattened(attributes)))
                span.attributes = openinference.as_genai(span.name, span.attributes) | span.attributes
                offsets = self._offsets[span.trace]
                if is_genai(span):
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
    if tool_call_of(span):
        return
    inputs, outputs = inputs_and_outputs(span)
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
    for call in filter(None, map(tool_call_of, spans)):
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
