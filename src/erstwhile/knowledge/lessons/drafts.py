"""Drafting lessons from a trace or a lesson submission by rules. Each draft comes with the key of its lesson."""

from collections.abc import Iterator
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.text.json_text import compact_json
from erstwhile.text.terms import fold
from erstwhile.traces.error_recovery import ToolFailure, find_failures
from erstwhile.traces.results import (
    argument_values,
    detect_error,
    error_signature,
    is_identifying,
    is_read_only,
    signature_key,
    stem,
)
from erstwhile.traces.sketches import trace_keywords
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import LogEntry
from erstwhile.types.lessons import Algorithm, Draft, LessonSubmission
from erstwhile.types.traces import Call, Trace

KeyedDraft = tuple[list[Any], Draft]

_MAX_EXAMPLE_CHARACTERS = 160
_MAX_TOOLS = 30
_MIN_APPROACH_TOOLS = 2


def text_key(text: str) -> list[str]:
    """The same for two texts that differ only in case, spacing and final punctuation."""
    return fold(text).rstrip(" .!\n").split()


def stated(entry: LogEntry, submission: LessonSubmission, algorithm: Algorithm) -> KeyedDraft:
    trace = as_trace(submission)
    attribution = entry.model_dump(include={"author", "tags", "metadata"})
    draft = Draft(
        form="stated",
        algorithm=algorithm,
        outcome=trace.outcome,
        tools=_tools(trace),
        **submission.model_dump(),
        **attribution,
    )
    if (failure := next(find_failures(trace, of_any_tool=True), None)) is None:
        return ["text", text_key(submission.content)], draft
    # Reports of one error differ in their ids and numbers.
    key = [
        "report",
        failure.call.tool,
        signature_key(failure.kind),
        signature_key(error_signature(submission.content)) or text_key(submission.content),
    ]
    note = next(
        (call.get("note") for call in submission.tools_used[int(failure.call.id) :][:1] if isinstance(call, dict)), None
    )
    fields = _error_fields(failure)
    return key, draft.model_copy(
        update=fields | {"fix": fields["fix"] or (note[:500] if isinstance(note, str) else None)}
    )


def as_trace(submission: LessonSubmission) -> Trace:
    """A submission's `tools_used` as a trace, whose outcome is that of the last call."""
    calls: list[Call] = []
    for index, item in enumerate(submission.tools_used):
        used: JsonObject = {"tool": item} if isinstance(item, str) else item
        status, error = (value if isinstance(value, str) else None for value in (used.get("status"), used.get("error")))
        try:
            error = detect_error(used.get("result"), status, error)
        except InvalidError:
            error = detect_error(used.get("result"), None, error)
        tool, previous = used.get("tool", used.get("name")), [call.id for call in calls[-1:]]
        calls.append(
            Call(
                id=str(index),
                tool=str(tool).strip(),
                args=used.get("args"),
                failed=error is not None,
                error=error,
                depends_on=previous,
            )
        )
    outcome = "unknown" if not calls else "failure" if calls[-1].failed else "success"
    return Trace.model_validate({"goal": submission.query or "", "outcome": outcome, "tool_graph": calls, "edges": []})


def errors(trace: Trace, algorithm: Algorithm) -> Iterator[KeyedDraft]:
    task = " ".join(trace_keywords(trace)) or None
    for failure in find_failures(trace):
        fields = _error_fields(failure) | {"extra": {"structure": failure.structure} if failure.structure else {}}
        draft = Draft(form="error", algorithm=algorithm, query=task, outcome=trace.outcome, **fields)
        yield ["error", failure.call.tool, signature_key(failure.kind)], draft


def _error_fields(failure: ToolFailure) -> dict[str, Any]:
    fix = failure.remedy.description(failure.call.tool) if failure.remedy else None
    return {"tool": failure.call.tool, "error": failure.kind, "fix": fix, "example": _example(failure)}


def _example(failure: ToolFailure) -> str | None:
    """The arguments that made the difference, unless they may identify a person."""
    if not (failure.remedy and failure.recovery):
        return None
    changed = failure.remedy.changed_args
    steps = [(call, None) for call in failure.between[-2:] if not is_read_only(call.tool)]
    examples = (
        _format_call(call, names)
        for call, names in [*steps, (failure.recovery, None if failure.remedy.instead else changed)]
    )
    return ", then ".join(filter(None, examples)) or None


def _format_call(call: Call, names: tuple[str, ...] | None) -> str | None:
    arguments = call.args if isinstance(call.args, dict) else {} if call.args is None else {"input": call.args}
    safe = {
        name: value
        for name, value in arguments.items()
        if (names is None or name in names)
        and len(compact_json(value)) <= _MAX_EXAMPLE_CHARACTERS
        and not any(is_identifying(path) or "@" in text for path, text in argument_values({name: value}))
    }
    return f"{call.tool} {compact_json(dict(list(safe.items())[:3]))}" if safe else None


def approach(trace: Trace, algorithm: Algorithm) -> Iterator[KeyedDraft]:
    """Runs that changed the same things took the same approach."""
    tools = _tools(trace)
    if len(tools) >= _MIN_APPROACH_TOOLS and trace.outcome in ("success", "failure"):
        acting = sorted(tool for tool in tools if not is_read_only(tool)) or sorted(tools)
        yield ["approach", acting], Draft(form="approach", algorithm=algorithm, **_attempt_fields(trace))


def attempt(trace: Trace, algorithm: Algorithm) -> Iterator[KeyedDraft]:
    """Runs whose goals have the same words are attempts at the same task, and can be compared."""
    words = sorted(set(map(stem, trace_keywords(trace))))
    if words and trace.tool_graph and trace.outcome in ("success", "failure"):
        yield ["attempt", words], Draft(form="attempt", algorithm=algorithm, **_attempt_fields(trace))


def _attempt_fields(trace: Trace) -> dict[str, Any]:
    return {"query": " ".join(trace_keywords(trace)) or None, "outcome": trace.outcome, "tools": _tools(trace)}


def _tools(trace: Trace) -> list[str]:
    names = (call.tool for call in trace.tool_graph if not call.failed or trace.outcome != "success")
    return list(dict.fromkeys(names))[:_MAX_TOOLS]
