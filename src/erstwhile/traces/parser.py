"""Building a trace from a conversation in OpenAI's or Anthropic's format, or from a tool graph."""

import heapq
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import groupby, islice
from typing import Any

from erstwhile.errors import InvalidError, TooLargeError, quoted
from erstwhile.extraction.speakers import decline_reason, is_declined
from erstwhile.text.json_text import compact_json
from erstwhile.text.masking import MASK, mask_json
from erstwhile.text.terms import STOP_WORDS
from erstwhile.text.times import parse_local_time
from erstwhile.traces.messages import normalized
from erstwhile.traces.results import argument_values, detect_error, is_identifying
from erstwhile.types.base import MAX_NAME_LENGTH, JsonObject, Limits, byte_size, from_json_text
from erstwhile.types.traces import Call, Edge, NewCall, NewTrace, Trace, Turn

# Text injected by the host is not part of the dialogue, and recalled text must not be stored again as evidence.
INJECTED = re.compile(r"<(system-reminder|erstwhile-memory)>.*?(?:</\1>|\Z)", re.DOTALL)

# Limits and patterns for finding the values that flow between calls.
_TOKEN = re.compile(r"[#/~.]{0,3}\w+(?:[./\\@+-]\w+)*")
_LOOKS_LIKE_AN_ID = re.compile(r"[\d_./\\@]")
_MAX_VALUES_PER_RESULT = 5000
_MAX_SCANNED_CHARACTERS = 50_000
_SHORT_TEXT = 300
_PROSE_WORDS = 16
_MAX_DEPTH = 20

_MAX_EDGES = 100_000

_MAX_GOAL_CHARACTERS = 2000
_MAX_LISTED = 40


class Chat:
    """A parsed conversation. Calls made before any of them has a result are parallel. System prompts are ignored."""

    def __init__(self, messages: Sequence[JsonObject]) -> None:
        self.calls: list[Call] = []
        self.dialogue: list[Turn] = []
        # For each turn of the dialogue, the index and the time of its message.
        self.dialogue_indexes: list[int] = []
        self.dialogue_times: list[datetime | None] = []
        self.times: list[datetime] = []
        self._unanswered: defaultdict[str, list[int]] = defaultdict(list)
        self._used_ids: set[str] = set()
        self._previous_batch: list[str] = []
        self._batch: list[str] = []
        self._was_answered = False
        for index, message in enumerate(messages):
            try:
                self._read(index, normalized(message))
            except InvalidError as error:
                raise InvalidError(f"messages[{index}]: {error}") from None

    def _read(self, index: int, message: JsonObject) -> None:
        role, at = message.get("role"), _time(message)
        self.times += [at] if at else []
        if role is None:
            if message["type"] == "function_call":
                self._add_call(message.get("call_id"), message.get("name"), message.get("arguments"), at)
            elif message["type"] == "function_call_output":
                self._add_result(message.get("call_id"), message.get("output"), message, at)
            return
        if role == "tool":
            self._add_result(message.get("tool_call_id") or message.get("name"), message.get("content"), message, at)
            return
        blocks = list(_objects(message.get("content")))
        for block in blocks:
            if block.get("type") == "tool_result":
                self._add_result(block.get("tool_use_id"), block.get("content"), block, at)
        if role in ("user", "assistant") and (text := INJECTED.sub("", _text(message.get("content"))).strip()):
            self.dialogue.append(Turn(role=role, text=text, after=len(self.calls)))
            self.dialogue_indexes.append(index)
            self.dialogue_times.append(at)
            self._was_answered |= role == "user"
        uses = [block for block in blocks if block.get("type") == "tool_use"]
        for block in uses:
            self._add_call(block.get("id"), block.get("name"), block.get("input"), at)
        tool_calls = message.get("tool_calls") or [call for call in [message.get("function_call")] if call]
        if not (isinstance(tool_calls, list) and all(isinstance(call, dict) for call in tool_calls)):
            raise InvalidError("tool_calls must be a list of objects")
        # LangChain lists a call both as a block and under tool_calls.
        for call in (call for call in tool_calls if all(call.get("id") != block.get("id") for block in uses)):
            inner = next(_objects([call.get("function"), call.get("custom"), call]))
            self._add_call(
                call.get("id"), inner.get("name"), inner.get("arguments", inner.get("input", inner.get("args"))), at
            )

    def _add_call(self, given_id: Any, tool: Any, args: Any, at: datetime | None) -> None:
        if not (isinstance(tool, str) and tool.strip() and len(tool) <= MAX_NAME_LENGTH):
            raise InvalidError(f"a tool call needs a name of 1 to {MAX_NAME_LENGTH} characters")
        if self._was_answered and self._batch:
            self._previous_batch, self._batch = self._batch, []
        self._was_answered = False
        id = str(given_id or "")[:MAX_NAME_LENGTH]
        self._unanswered[id or tool].append(len(self.calls))
        # Some providers reuse one id for many calls.
        while not id or id in self._used_ids:
            id = f"{id or 'call'}_{len(self.calls) + 1}"
        self._used_ids.add(id)
        self._batch.append(id)
        self.calls.append(
            Call(id=id, tool=tool, args=_parse_arguments(args), depends_on=self._previous_batch, timestamp=at)
        )

    def _add_result(self, given_id: Any, content: Any, fields: JsonObject, at: datetime | None) -> None:
        self._was_answered = True
        waiting = self._unanswered[str(given_id or "")[:MAX_NAME_LENGTH]] or self._unanswered[str(fields.get("name"))]
        # A truncated conversation can begin with a result whose call is missing.
        if not waiting:
            return
        # A result belongs to the nearest earlier call. Among parallel calls with one id, it belongs to the first.
        index = next(
            candidate for candidate in waiting if self.calls[candidate].depends_on == self.calls[waiting[-1]].depends_on
        )
        waiting.remove(index)
        call = self.calls[index]
        result = _text(content) if any("type" in block for block in _objects(content)) and _text(content) else content
        error = detect_error(result, _status(fields))
        duration_ms = fields.get("duration_ms")
        if not (type(duration_ms) in (int, float) and 0 <= float(duration_ms or 0) <= 1e12):
            duration_ms = max((at - call.timestamp).total_seconds() * 1000, 0) if at and call.timestamp else None
        self.calls[index] = call.model_copy(
            update={"result": result, "failed": error is not None, "error": error, "duration_ms": duration_ms}
        )


def _status(fields: JsonObject) -> str | None:
    if isinstance(fields.get("is_error"), bool):
        return "error" if fields["is_error"] else "success"
    return "error" if fields.get("status") == "error" else None


def _objects(content: Any) -> Iterator[JsonObject]:
    return (block for block in (content if isinstance(content, list) else []) if isinstance(block, dict))


def _text(content: Any) -> str:
    if isinstance(content, list):
        texts = (block.get("text") if isinstance(block, dict) else block for block in content)
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else "" if content is None else compact_json(content)


def _parse_arguments(args: Any) -> Any:
    """Parses arguments that are given as a JSON string. Invalid JSON is kept as a string."""
    if isinstance(args, str) and args.count("{") + args.count("[") < 10_000:
        with suppress(ValueError, RecursionError):
            value = json.loads(args)
            json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
            return value if _depth(value) <= 32 else args
    return args


def _depth(value: Any) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if inner is None else 1 + max(map(_depth, inner), default=0)


def _time(message: JsonObject) -> datetime | None:
    try:
        return parse_local_time(message["timestamp"]) if message.get("timestamp") else None
    except ValueError as error:
        raise InvalidError(f"timestamp {error}") from None


def _data_edges(calls: Sequence[Call]) -> list[Edge]:
    """Links each argument to the first result that contained its value, unless the value was an argument earlier."""
    origins: dict[str, tuple[Call, str] | None] = {}
    # Each call's ancestors, as bits.
    bits = {call.id: 1 << index for index, call in enumerate(calls)}
    ancestors: dict[str, int] = {}
    edges: dict[tuple[str, str, str], Edge] = {}
    for call in calls:
        ancestors[call.id] = 0
        for parent in call.depends_on:
            ancestors[call.id] |= ancestors[parent] | bits[parent]
        for path, value in argument_values(call.args):
            for part in _parts(path, value):
                origin = origins.setdefault(part, None)
                if origin and ancestors[call.id] & bits[origin[0].id]:
                    edge = Edge(
                        source=origin[0].id, target=call.id, kind="data", argument=path or None, field=origin[1] or None
                    )
                    edges.setdefault((edge.source, edge.target, path), edge)
                    break
        if not call.failed:
            for path, value in islice(_result_values(from_json_text(call.result), "", 0), _MAX_VALUES_PER_RESULT):
                origins.setdefault(value, (call, path))
    return list(edges.values())


def _parts(path: str, value: str) -> list[str]:
    """The whole argument, then the ids and paths in it if it is a command or a query rather than prose."""
    # A short value often matches by chance, unless it is an id.
    is_distinctive = len(value) > 2 or (value and is_identifying(path))
    whole = [value] if is_distinctive and value != MASK and value.lower() not in STOP_WORDS else []
    inner = (
        token
        for token in _TOKEN.findall(value[:2000] if value.count(" ") < _PROSE_WORDS else "")
        if len(token) > 3 and _LOOKS_LIKE_AN_ID.search(token)
    )
    return [*whole, *inner]


def _result_values(value: Any, path: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and depth < _MAX_DEPTH:
        for key, item in value.items():
            # Records are often keyed by their ids, which must not stay in the path.
            is_id = any(character.isdigit() or character in "@/" for character in key) or len(key) > 40
            yield from _result_values(item, f"{path}.{'*' if is_id else key}".lstrip("."), depth + 1)
            if is_id:
                yield path, key
    elif isinstance(value, list) and depth < _MAX_DEPTH:
        for item in value:
            yield from _result_values(item, path, depth + 1)
    elif type(value) in (str, int, float):
        text = str(value).strip()
        yield path, text
        is_short = len(text) <= _SHORT_TEXT and not path
        for token in _TOKEN.finditer(text, 0, _MAX_SCANNED_CHARACTERS):
            if is_short or _LOOKS_LIKE_AN_ID.search(token[0]):
                yield path, token[0]


def build(new: NewTrace, limits: Limits) -> Trace:
    """Credentials are masked before anything is derived, so that no part of the trace contains them."""
    size = byte_size(
        compact_json(new.model_dump(mode="json", include={"messages", "tool_graph", "environment", "goal"}))
    )
    limits.check("document_bytes", size, f"the trace, at {size:,} bytes,")
    chat = Chat(new.messages or [])
    graph = new.tool_graph
    count = len(graph or chat.calls)
    limits.check("batch", count, f"a trace of {count:,} calls")
    calls = [_masked(call) for call in (chat.calls if graph is None else from_graph(graph, "tool_graph"))]
    if sum(len(call.depends_on) for call in calls) > _MAX_EDGES:
        raise TooLargeError(f"the trace has more than {_MAX_EDGES:,} dependencies between its calls")
    control = [Edge(source=parent, target=call.id, kind="control") for call in calls for parent in call.depends_on]
    dialogue = [turn.model_copy(update={"text": mask_json(turn.text)}) for turn in chat.dialogue]
    chat_duration = (max(chat.times) - min(chat.times)) / timedelta(milliseconds=1) if len(chat.times) > 1 else None
    return Trace(
        goal=mask_json(new.goal or next((turn.text for turn in dialogue if turn.role == "user"), "")),
        outcome=new.outcome,
        tool_graph=calls,
        edges=[*control, *_data_edges(calls)],
        stated_graph=any(call.depends_on is not None for call in graph or ()),
        environment=mask_json(new.environment),
        duration_ms=next(
            (span for span in (new.duration_ms, chat_duration, _duration(calls)) if span is not None), None
        ),
        dialogue=dialogue,
        retrieval_ids=new.retrieval_ids,
    )


def _masked(call: Call) -> Call:
    return call.model_copy(update={name: mask_json(getattr(call, name)) for name in ("args", "result", "error")})


def from_graph(graph: Sequence[NewCall], place: str) -> list[Call]:
    ids = [call.id or f"call_{number}" for number, call in enumerate(graph, 1)]
    known: set[str] = set()
    for id in ids:
        if id in known:
            raise InvalidError(f"{place} has two calls with the id {quoted(id)}")
        known.add(id)
    is_stated = any(call.depends_on is not None for call in graph)
    parents = (
        [list(dict.fromkeys(call.depends_on or ())) for call in graph] if is_stated else _parents_by_order(graph, ids)
    )
    calls = []
    for index, (id, call, depends_on) in enumerate(zip(ids, graph, parents, strict=True)):
        if is_stated and (missing := [parent for parent in depends_on if parent not in known]):
            raise InvalidError(f"{place}[{index}].depends_on names {quoted(missing[0])}, which is no call's id")
        calls.append(as_call(call, f"{place}[{index}]", id).model_copy(update={"depends_on": depends_on}))
    return _topological_order(calls, place) if is_stated else calls


def as_call(call: NewCall, place: str, id: str = "") -> Call:
    try:
        error = detect_error(call.result, call.status, call.error)
    except InvalidError as cause:
        raise InvalidError(f"{place}.{cause}") from None
    fields = call.model_dump(include={"tool", "args", "result", "timestamp", "duration_ms"})
    return Call(id=id, failed=error is not None, error=error, **fields)


def _parents_by_order(graph: Sequence[NewCall], ids: list[str]) -> list[list[str]]:
    """Each call depends on the previous call, except that calls with the same start time are parallel."""
    # If all calls have the same timestamp, it is the run's time and says nothing about their order.
    has_times = len({call.timestamp for call in graph}) > 1
    parents: list[list[str]] = []
    before: list[str] = []
    for _, group in groupby(range(len(graph)), lambda index: (has_times and graph[index].timestamp) or index):
        batch = [ids[index] for index in group]
        parents += [before] * len(batch)
        before = batch
    return parents


def _topological_order(calls: list[Call], place: str) -> list[Call]:
    waiting = [len(call.depends_on) for call in calls]
    children: defaultdict[str, list[int]] = defaultdict(list)
    for index, call in enumerate(calls):
        for parent in call.depends_on:
            children[parent].append(index)
    ready, ordered = [index for index, count in enumerate(waiting) if not count], []
    while ready:
        ordered.append(calls[heapq.heappop(ready)])
        for child in children[ordered[-1].id]:
            waiting[child] -= 1
            if not waiting[child]:
                heapq.heappush(ready, child)
    if blocked := [call.id for call, count in zip(calls, waiting, strict=True) if count]:
        raise InvalidError(f"{place} has a dependency cycle, which blocks {quoted(blocked[0])}; check depends_on")
    return ordered


def _duration(calls: Sequence[Call]) -> float | None:
    """The time from the first start to the last end or, without timestamps, along the critical path."""
    starts = [call.timestamp for call in calls if call.timestamp]
    if len(starts) == len(calls) and len(set(starts)) > 1:
        first = min(starts)
        ends = zip(starts, calls, strict=True)
        return max((start - first) / timedelta(milliseconds=1) + (call.duration_ms or 0) for start, call in ends)
    done: dict[str, float] = {}
    for call in calls:
        done[call.id] = max((done[parent] for parent in call.depends_on), default=0) + (call.duration_ms or 0)
    return max(done.values()) if any(call.duration_ms is not None for call in calls) else None


def _failure(call: Call) -> str:
    if not is_declined(call):
        return f"{call.tool} failed: {call.error}"
    reason = decline_reason(call)
    return f"{call.tool} was declined" + (f": {reason[:_MAX_GOAL_CHARACTERS]}" if reason else "")


def summary(trace: Trace) -> str:
    """The text under which a trace is indexed."""
    tools = [tool for tool, _ in groupby(call.tool for call in trace.tool_graph)]
    errors = dict.fromkeys(_failure(call) for call in trace.tool_graph if call.failed)
    listed = [f"Tools: {', '.join(tools[:_MAX_LISTED])}{', …' * (len(tools) > _MAX_LISTED)}"] if tools else []
    return "\n".join(
        [trace.goal[:_MAX_GOAL_CHARACTERS], f"Outcome: {trace.outcome}", *listed, *list(errors)[:_MAX_LISTED]]
    ).strip()
