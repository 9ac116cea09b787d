"""Making a trace from a conversation or a tool graph."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from itertools import groupby

from erstwhile.errors import InvalidError, TooLargeError, quoted
from erstwhile.experience.chats import Chat
from erstwhile.experience.dataflow import data_edges
from erstwhile.experience.results import failure_of
from erstwhile.model.traces import Call, Edge, GivenCall, NewTrace, Trace
from erstwhile.model.validation import Limits, byte_size
from erstwhile.text.flatten import compact_json
from erstwhile.text.masking import mask_json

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
