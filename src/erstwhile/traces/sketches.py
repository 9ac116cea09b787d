"""A trace's sketch: its structure, programs and files, which are kept after the trace is pruned."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from erstwhile.traces.command_errors import find_recoveries
from erstwhile.traces.commands import by_step, step_name
from erstwhile.traces.error_recovery import Remedy, find_failures
from erstwhile.traces.forecaster import Step, run_features
from erstwhile.traces.likely_files import RunFiles, run_files
from erstwhile.traces.results import argument_values, is_identifying, keywords
from erstwhile.types.base import JsonObject, Record
from erstwhile.types.traces import Call, Outcome, Trace

_MAX_TOOLS = 200
_MAX_ARGUMENTS = 30
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class ToolUse(Record):
    calls: int
    worked: bool
    repeats: bool
    args: dict[str, str]


class ToolError(Record):
    tool: str
    kind: str
    remedy: Remedy | None = None
    structure: str | None = None


class Sketch(Record):
    outcome: Outcome
    duration_ms: float | None = None
    cues: list[str]
    # In order of first success.
    tools: dict[str, ToolUse]
    slips: list[ToolError]
    plan: str | None = None
    footprint: JsonObject
    files: RunFiles | None = None


def sketch(trace: Trace, plan: str | None) -> Sketch:
    calls = by_step(trace.tool_graph)
    counts, worked = Counter(call.tool for call in calls), dict.fromkeys(call.tool for call in calls if not call.failed)
    repeated = {tool for tool, run in groupby(call.tool for call in calls if not call.failed) if len(list(run)) > 1}
    args = {call.tool: argument_types(call.args) for call in sorted(calls, key=lambda call: not call.failed)}
    return Sketch(
        outcome=trace.outcome,
        duration_ms=trace.duration_ms,
        cues=trace_keywords(trace),
        tools={
            tool: ToolUse(calls=counts[tool], worked=tool in worked, repeats=tool in repeated, args=args[tool])
            for tool in list(worked | dict.fromkeys(counts))[:_MAX_TOOLS]
        },
        slips=[
            ToolError(tool=failure.call.tool, kind=failure.kind, remedy=failure.remedy, structure=failure.structure)
            for failure in find_failures(trace)
        ]
        + [
            ToolError(tool=step_name(call), kind=error.signature, remedy=Remedy(instruction=recovery.fix))
            for call, error, recovery in find_recoveries(trace)
            if recovery and recovery.fix
        ],
        plan=plan,
        footprint=run_features(trace.goal, steps(calls)),
        files=run_files(trace),
    )


def steps(calls: Sequence[Call]) -> list[Step]:
    return [
        Step(call.tool, call.args, call.error if call.result is None else call.result, call.failed) for call in calls
    ]


def trace_keywords(trace: Trace) -> list[str]:
    """The keywords of the goal and of the user's first message."""
    first_message = next((turn.text for turn in trace.dialogue if turn.role == "user" and not turn.after), "")
    named = (value for call in trace.tool_graph for path, value in argument_values(call.args) if is_identifying(path))
    private = frozenset(word for value in named for word in value.lower().split()[:4])
    return keywords(f"{trace.goal[:1000]}\n{first_message}", private)


def argument_types(args: Any) -> dict[str, str]:
    named = list(args.items())[:_MAX_ARGUMENTS] if isinstance(args, dict) else [] if args is None else [("input", args)]
    return {name[:60]: _TYPES.get(type(value), "null") for name, value in named}
