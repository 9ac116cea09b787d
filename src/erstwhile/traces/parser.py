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

from erstwhile.errors import InvalidError, TooLargeError, quoted, suggestion
from erstwhile.text.masking import MASK, mask_json
from erstwhile.text.passages import compact_json
from erstwhile.text.terms import STOP_WORDS
from erstwhile.text.times import parse_time
from erstwhile.traces.results import failure_of, is_personal, values_in
from erstwhile.types.base import LONGEST_NAME, JsonObject, Limits, byte_size, from_json_text
from erstwhile.types.traces import Call, Edge, GivenCall, NewTrace, Trace, Turn

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
# The items of OpenAI's Responses API that stand beside its messages.
ITEMS = ("function_call", "function_call_output", "reasoning")
# What a host adds to a turn was said by neither party, and recalled text must not return as evidence.
INJECTED = re.compile(r"<(system-reminder|erstwhile-memory)>.*?(?:</\1>|\Z)", re.DOTALL)


class Chat:
    """Calls that were made before any of them was answered are parallel. System prompts are passed over."""

    def __init__(self, messages: Sequence[JsonObject]) -> None:
        self.calls: list[Call] = []
        self.dialogue: list[Turn] = []
        self.times: list[datetime] = []
        self._unanswered: defaultdict[str, list[int]] = defaultdict(list)
        self._taken: set[str] = set()
        self._before: list[str] = []
        self._together: list[str] = []
        self._was_answered = False
        for index, message in enumerate(messages):
            try:
                self._read(message)
            except InvalidError as error:
                raise InvalidError(f"messages[{index}]: {error}") from None

    def _read(self, message: JsonObject) -> None:
        role, at = message.get("role"), _time(message)
        self.times += [at] if at else []
        if role is None and message.get("type") in ITEMS:
            if message["type"] == "function_call":
                self._call(message.get("call_id"), message.get("name"), message.get("arguments"), at)
            elif message["type"] == "function_call_output":
                self._answer(message.get("call_id"), message.get("output"), message, at)
            return
        if role not in ROLES:
            raise InvalidError(
                "role is required" if role is None else f"role {quoted(role)} is unknown; {suggestion(role, ROLES)}"
            )
        if role in ("tool", "function"):
            self._answer(message.get("tool_call_id") or message.get("name"), message.get("content"), message, at)
            return
        blocks = list(_objects(message.get("content")))
        for block in blocks:
            if block.get("type") == "tool_result":
                self._answer(block.get("tool_use_id"), block.get("content"), block, at)
        if role in ("user", "assistant") and (text := INJECTED.sub("", _text(message.get("content"))).strip()):
            self.dialogue.append(Turn(role=role, text=text, after=len(self.calls)))
            self._was_answered |= role == "user"
        for block in blocks:
            if block.get("type") == "tool_use":
                self._call(block.get("id"), block.get("name"), block.get("input"), at)
        given = message.get("tool_calls") or [call for call in [message.get("function_call")] if call]
        if not (isinstance(given, list) and all(isinstance(call, dict) for call in given)):
            raise InvalidError("tool_calls must be a list of objects")
        for call in given:
            inner = next(_objects([call.get("function"), call.get("custom"), call]))
            self._call(
                call.get("id"), inner.get("name"), inner.get("arguments", inner.get("input", inner.get("args"))), at
            )

    def _call(self, given_id: Any, tool: Any, args: Any, at: datetime | None) -> None:
        if not (isinstance(tool, str) and tool.strip() and len(tool) <= LONGEST_NAME):
            raise InvalidError(f"a tool call needs a name of 1 to {LONGEST_NAME} characters")
        if self._was_answered and self._together:
            self._before, self._together = self._together, []
        self._was_answered = False
        id = str(given_id or "")[:LONGEST_NAME]
        self._unanswered[id or tool].append(len(self.calls))
        # Some providers use one id again and again.
        while not id or id in self._taken:
            id = f"{id or 'call'}_{len(self.calls) + 1}"
        self._taken.add(id)
        self._together.append(id)
        self.calls.append(Call(id=id, tool=tool, args=_parsed(args), depends_on=self._before, timestamp=at))

    def _answer(self, given_id: Any, content: Any, fields: JsonObject, at: datetime | None) -> None:
        self._was_answered = True
        waiting = self._unanswered[str(given_id or "")[:LONGEST_NAME]] or self._unanswered[str(fields.get("name"))]
        # A conversation that was trimmed can begin with a result whose call is gone.
        if not waiting:
            return
        # A result belongs to the nearest earlier call; among parallel ones with one id, to the first.
        index = next(one for one in waiting if self.calls[one].depends_on == self.calls[waiting[-1]].depends_on)
        waiting.remove(index)
        call = self.calls[index]
        result = _text(content) if any("type" in block for block in _objects(content)) and _text(content) else content
        error = failure_of(result, _status(fields))
        took = fields.get("duration_ms")
        if not (type(took) in (int, float) and 0 <= float(took or 0) <= 1e12):
            took = max((at - call.timestamp).total_seconds() * 1000, 0) if at and call.timestamp else None
        self.calls[index] = call.model_copy(
            update={"result": result, "failed": error is not None, "error": error, "duration_ms": took}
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


def _parsed(args: Any) -> Any:
    """Arguments come as JSON in a string. What a model botched is kept as it was written."""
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
        return parse_time(message["timestamp"]) if message.get("timestamp") else None
    except ValueError as error:
        raise InvalidError(f"timestamp {error}") from None


_TOKEN = re.compile(r"[#/~.]{0,3}\w+(?:[./\\@+-]\w+)*")
_LOOKS_LIKE_AN_ID = re.compile(r"[\d_./\\@]")
_VALUES_A_RESULT = 5000
_CHARACTERS_READ = 50_000
_SHORT_TEXT = 300
_PROSE_WORDS = 16
_DEEPEST = 20


def data_edges(calls: Sequence[Call]) -> list[Edge]:
    """A value comes from the first result that held it, unless it had been an argument before that."""
    origins: dict[str, tuple[Call, str] | None] = {}
    # Each call's ancestors, as bits.
    bits = {call.id: 1 << index for index, call in enumerate(calls)}
    ancestors: dict[str, int] = {}
    edges: dict[tuple[str, str, str], Edge] = {}
    for call in calls:
        ancestors[call.id] = 0
        for parent in call.depends_on:
            ancestors[call.id] |= ancestors[parent] | bits[parent]
        for path, value in values_in(call.args):
            for part in _parts(path, value):
                origin = origins.setdefault(part, None)
                if origin and ancestors[call.id] & bits[origin[0].id]:
                    edge = Edge(
                        source=origin[0].id, target=call.id, kind="data", argument=path or None, field=origin[1] or None
                    )
                    edges.setdefault((edge.source, edge.target, path), edge)
                    break
        if not call.failed:
            for path, value in islice(_offered(from_json_text(call.result), "", 0), _VALUES_A_RESULT):
                origins.setdefault(value, (call, path))
    return list(edges.values())


def _parts(path: str, value: str) -> list[str]:
    """An argument whole, then the ids and paths within it if it is a command or a query rather than prose."""
    # A short value is equal to something by chance, unless it is an id.
    is_telling = len(value) > 2 or (value and is_personal(path))
    whole = [value] if is_telling and value != MASK and value.lower() not in STOP_WORDS else []
    inner = (
        token
        for token in _TOKEN.findall(value[:2000] if value.count(" ") < _PROSE_WORDS else "")
        if len(token) > 3 and _LOOKS_LIKE_AN_ID.search(token)
    )
    return [*whole, *inner]


def _offered(value: Any, path: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and depth < _DEEPEST:
        for key, item in value.items():
            # Records are often keyed by their ids, which must not stay in the path.
            is_id = any(character.isdigit() or character in "@/" for character in key) or len(key) > 40
            yield from _offered(item, f"{path}.{'*' if is_id else key}".lstrip("."), depth + 1)
            if is_id:
                yield path, key
    elif isinstance(value, list) and depth < _DEEPEST:
        for item in value:
            yield from _offered(item, path, depth + 1)
    elif type(value) in (str, int, float):
        text = str(value).strip()
        yield path, text
        is_short = len(text) <= _SHORT_TEXT and not path
        for token in _TOKEN.finditer(text, 0, _CHARACTERS_READ):
            if is_short or _LOOKS_LIKE_AN_ID.search(token[0]):
                yield path, token[0]


MOST_EDGES = 100_000

_GOAL_CHARACTERS = 2000
_LISTED = 40


def build(new: NewTrace, limits: Limits) -> Trace:
    """Credentials are masked before anything is derived, so no part of the trace holds them."""
    size = byte_size(
        compact_json(new.model_dump(mode="json", include={"messages", "tool_graph", "environment", "goal"}))
    )
    limits.check("document_bytes", size, f"the trace, at {size:,} bytes,")
    chat = Chat(new.messages or [])
    given = new.tool_graph
    count = len(given or chat.calls)
    limits.check("batch", count, f"a trace of {count:,} calls")
    calls = [_masked(call) for call in (chat.calls if given is None else from_graph(given, "tool_graph"))]
    if sum(len(call.depends_on) for call in calls) > MOST_EDGES:
        raise TooLargeError(f"the trace has more than {MOST_EDGES:,} dependencies between its calls")
    control = [Edge(source=parent, target=call.id, kind="control") for call in calls for parent in call.depends_on]
    dialogue = [turn.model_copy(update={"text": mask_json(turn.text)}) for turn in chat.dialogue]
    spoken = (max(chat.times) - min(chat.times)) / timedelta(milliseconds=1) if len(chat.times) > 1 else None
    return Trace(
        goal=mask_json(new.goal or next((turn.text for turn in dialogue if turn.role == "user"), "")),
        outcome=new.outcome,
        tool_graph=calls,
        edges=[*control, *data_edges(calls)],
        stated_graph=any(call.depends_on is not None for call in given or ()),
        environment=mask_json(new.environment),
        duration_ms=next((span for span in (new.duration_ms, spoken, _duration(calls)) if span is not None), None),
        dialogue=dialogue,
        retrieval_ids=new.retrieval_ids,
    )


def _masked(call: Call) -> Call:
    return call.model_copy(update={name: mask_json(getattr(call, name)) for name in ("args", "result", "error")})


def from_graph(given: Sequence[GivenCall], place: str) -> list[Call]:
    ids = [one.id or f"call_{number}" for number, one in enumerate(given, 1)]
    known: set[str] = set()
    for id in ids:
        if id in known:
            raise InvalidError(f"{place} has two calls with the id {quoted(id)}")
        known.add(id)
    is_stated = any(one.depends_on is not None for one in given)
    parents = [list(dict.fromkeys(one.depends_on or ())) for one in given] if is_stated else _by_order(given, ids)
    calls = []
    for index, (id, one, own) in enumerate(zip(ids, given, parents, strict=True)):
        if is_stated and (missing := [parent for parent in own if parent not in known]):
            raise InvalidError(f"{place}[{index}].depends_on names {quoted(missing[0])}, which is no call's id")
        calls.append(as_call(one, f"{place}[{index}]", id).model_copy(update={"depends_on": own}))
    return _parents_first(calls, place) if is_stated else calls


def as_call(given: GivenCall, place: str, id: str = "") -> Call:
    try:
        error = failure_of(given.result, given.status, given.error)
    except InvalidError as problem:
        raise InvalidError(f"{place}.{problem}") from None
    fields = given.model_dump(include={"tool", "args", "result", "timestamp", "duration_ms"})
    return Call(id=id, failed=error is not None, error=error, **fields)


def _by_order(given: Sequence[GivenCall], ids: list[str]) -> list[list[str]]:
    """Each call follows the one before, except that calls which began at one time are parallel."""
    # One time on every call is the time of the run, and says nothing of their order.
    has_times = len({one.timestamp for one in given}) > 1
    parents: list[list[str]] = []
    before: list[str] = []
    for _, group in groupby(range(len(given)), lambda index: (has_times and given[index].timestamp) or index):
        together = [ids[index] for index in group]
        parents += [before] * len(together)
        before = together
    return parents


def _parents_first(calls: list[Call], place: str) -> list[Call]:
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
    if stuck := [call.id for call, count in zip(calls, waiting, strict=True) if count]:
        raise InvalidError(f"{place} has a circle of dependencies, which holds up {quoted(stuck[0])}")
    return ordered


def _duration(calls: Sequence[Call]) -> float | None:
    """From the first start to the last end; without such times, along the slowest chain of calls."""
    starts = [call.timestamp for call in calls if call.timestamp]
    if len(starts) == len(calls) and len(set(starts)) > 1:
        first = min(starts)
        ends = zip(starts, calls, strict=True)
        return max((start - first) / timedelta(milliseconds=1) + (call.duration_ms or 0) for start, call in ends)
    done: dict[str, float] = {}
    for call in calls:
        done[call.id] = max((done[parent] for parent in call.depends_on), default=0) + (call.duration_ms or 0)
    return max(done.values()) if any(call.duration_ms is not None for call in calls) else None


def summary(trace: Trace) -> str:
    """The text by which a trace is found."""
    tools = [tool for tool, _ in groupby(call.tool for call in trace.tool_graph)]
    errors = dict.fromkeys(f"{call.tool} failed: {call.error}" for call in trace.tool_graph if call.failed)
    listed = [f"Tools: {', '.join(tools[:_LISTED])}{', …' * (len(tools) > _LISTED)}"] if tools else []
    return "\n".join(
        [trace.goal[:_GOAL_CHARACTERS], f"Outcome: {trace.outcome}", *listed, *list(errors)[:_LISTED]]
    ).strip()
