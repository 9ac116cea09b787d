"""What is kept of a trace after it has been pruned: its shape, without its values."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from erstwhile.traces.error_recovery import Remedy, mishaps
from erstwhile.traces.features import Move, footprint
from erstwhile.traces.results import cues, is_personal, values_in
from erstwhile.types.base import JsonObject, Record
from erstwhile.types.traces import Call, Outcome, Trace

_MOST_TOOLS = 200
_MOST_ARGUMENTS = 30
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class ToolUse(Record):
    calls: int
    worked: bool
    repeats: bool
    args: dict[str, str]


class Slip(Record):
    tool: str
    kind: str
    remedy: Remedy | None = None


class Sketch(Record):
    outcome: Outcome
    duration_ms: float | None = None
    cues: list[str]
    # In the order in which they first worked.
    tools: dict[str, ToolUse]
    slips: list[Slip]
    plan: str | None = None
    footprint: JsonObject


def sketch(trace: Trace, plan: str | None) -> Sketch:
    calls = trace.tool_graph
    counts, worked = Counter(call.tool for call in calls), dict.fromkeys(call.tool for call in calls if not call.failed)
    repeated = {tool for tool, run in groupby(call.tool for call in calls if not call.failed) if len(list(run)) > 1}
    args = {call.tool: argument_types(call.args) for call in sorted(calls, key=lambda call: not call.failed)}
    return Sketch(
        outcome=trace.outcome,
        duration_ms=trace.duration_ms,
        cues=cues_of(trace),
        tools={
            tool: ToolUse(calls=counts[tool], worked=tool in worked, repeats=tool in repeated, args=args[tool])
            for tool in list(worked | dict.fromkeys(counts))[:_MOST_TOOLS]
        },
        slips=[Slip(tool=one.call.tool, kind=one.kind, remedy=one.remedy) for one in mishaps(trace)],
        plan=plan,
        footprint=footprint(trace.goal, steps(calls)),
    )


def steps(calls: Sequence[Call]) -> list[Move]:
    return [
        Move(call.tool, call.args, call.error if call.result is None else call.result, call.failed) for call in calls
    ]


def cues_of(trace: Trace) -> list[str]:
    """From the goal, and from what the user first asked."""
    asked = next((turn.text for turn in trace.dialogue if turn.role == "user" and not turn.after), "")
    named = (value for call in trace.tool_graph for path, value in values_in(call.args) if is_personal(path))
    private = frozenset(word for value in named for word in value.lower().split()[:4])
    return cues(f"{trace.goal[:1000]}\n{asked}", private)


def argument_types(args: Any) -> dict[str, str]:
    named = (
        list(args.items())[:_MOST_ARGUMENTS] if isinstance(args, dict) else [] if args is None else [("input", args)]
    )
    return {name[:60]: _TYPES.get(type(value), "null") for name, value in named}
