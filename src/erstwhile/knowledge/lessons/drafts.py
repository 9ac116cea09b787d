"""What can be seen in a run or a learn without a model. Each draft comes with the key of the lesson it belongs to."""

from collections.abc import Iterator
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.text.json_text import compact_json
from erstwhile.text.terms import fold
from erstwhile.traces.error_recovery import ToolFailure, command_of, find_failures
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
from erstwhile.types.lessons import Algorithm, Draft, Taught
from erstwhile.types.traces import Call, Trace

Keyed = tuple[list[Any], Draft]

_LONGEST_EXAMPLE = 160
_MOST_TOOLS = 30
_FEWEST_TOOLS = 2


def text_key(text: str) -> list[str]:
    """The same for two texts that differ only in case, spacing and the stop at their end."""
    return fold(text).rstrip(" .!\n").split()


def stated(entry: LogEntry, taught: Taught, algorithm: Algorithm) -> Keyed:
    trace = as_trace(taught)
    own = entry.model_dump(include={"author", "tags", "metadata"})
    draft = Draft(
        form="stated", algorithm=algorithm, outcome=trace.outcome, tools=_tools(trace), **taught.model_dump(), **own
    )
    if (mishap := next(find_failures(trace), None)) is None:
        return ["text", text_key(taught.content)], draft
    # Reports of one error differ in their ids and numbers.
    key = [
        "report",
        mishap.call.tool,
        signature_key(mishap.kind),
        signature_key(error_signature(taught.content)) or text_key(taught.content),
    ]
    note = next(
        (one.get("note") for one in taught.tools_used[int(mishap.call.id) :][:1] if isinstance(one, dict)), None
    )
    fields = _error_fields(mishap)
    return key, draft.model_copy(
        update=fields | {"fix": fields["fix"] or (note[:500] if isinstance(note, str) else None)}
    )


def as_trace(taught: Taught) -> Trace:
    """A learn's `tools_used` as the run that it reports. It went as its last call did."""
    calls: list[Call] = []
    for index, one in enumerate(taught.tools_used):
        used: JsonObject = {"tool": one} if isinstance(one, str) else one
        said, error = (value if isinstance(value, str) else None for value in (used.get("status"), used.get("error")))
        try:
            error = detect_error(used.get("result"), said, error)
        except InvalidError:
            error = detect_error(used.get("result"), None, error)
        tool, before = used.get("tool", used.get("name")), [call.id for call in calls[-1:]]
        calls.append(
            Call(
                id=str(index),
                tool=str(tool).strip(),
                args=used.get("args"),
                failed=error is not None,
                error=error,
                depends_on=before,
            )
        )
    outcome = "unknown" if not calls else "failure" if calls[-1].failed else "success"
    return Trace.model_validate({"goal": taught.query or "", "outcome": outcome, "tool_graph": calls, "edges": []})


def errors(trace: Trace, algorithm: Algorithm) -> Iterator[Keyed]:
    task = " ".join(trace_keywords(trace)) or None
    for mishap in find_failures(trace):
        draft = Draft(form="error", algorithm=algorithm, query=task, outcome=trace.outcome, **_error_fields(mishap))
        yield ["error", mishap.call.tool, signature_key(mishap.kind)], draft


def _error_fields(mishap: ToolFailure) -> dict[str, Any]:
    fix = mishap.remedy.description(mishap.call.tool) if mishap.remedy else None
    return {"tool": mishap.call.tool, "error": mishap.kind, "fix": fix, "example": _example(mishap)}


def _example(mishap: ToolFailure) -> str | None:
    """The arguments that made the difference, such as a command, unless they may say who a run was about."""
    if not (mishap.remedy and mishap.recovery):
        return None
    if (failed := command_of(mishap.call)) and (worked := command_of(mishap.recovery)):
        commands = [*filter(None, map(command_of, mishap.between[-2:])), worked]
        chain = ", then ".join(f"`{command[:_LONGEST_EXAMPLE]}`" for command in commands)
        return chain if worked == failed else f"{chain} in place of `{failed[:_LONGEST_EXAMPLE]}`"
    changed = mishap.remedy.changed_args
    steps = [(call, None) for call in mishap.between[-2:] if not is_read_only(call.tool)]
    shown = (
        _shown(call, names) for call, names in [*steps, (mishap.recovery, None if mishap.remedy.instead else changed)]
    )
    return ", then ".join(filter(None, shown)) or None


def _shown(call: Call, names: tuple[str, ...] | None) -> str | None:
    given = call.args if isinstance(call.args, dict) else {} if call.args is None else {"input": call.args}
    plain = {
        name: value
        for name, value in given.items()
        if (names is None or name in names)
        and len(compact_json(value)) <= _LONGEST_EXAMPLE
        and not any(is_identifying(path) or "@" in text for path, text in argument_values({name: value}))
    }
    return f"{call.tool} {compact_json(dict(list(plain.items())[:3]))}" if plain else None


def approach(trace: Trace, algorithm: Algorithm) -> Iterator[Keyed]:
    """Runs that changed the same things took one approach."""
    tools = _tools(trace)
    if len(tools) >= _FEWEST_TOOLS and trace.outcome in ("success", "failure"):
        acting = sorted(tool for tool in tools if not is_read_only(tool)) or sorted(tools)
        yield ["approach", acting], Draft(form="approach", algorithm=algorithm, **_attempt_fields(trace))


def attempt(trace: Trace, algorithm: Algorithm) -> Iterator[Keyed]:
    """Runs whose goals have the same words are attempts at one task, and can be compared."""
    words = sorted(set(map(stem, trace_keywords(trace))))
    if words and trace.tool_graph and trace.outcome in ("success", "failure"):
        yield ["attempt", words], Draft(form="attempt", algorithm=algorithm, **_attempt_fields(trace))


def _attempt_fields(trace: Trace) -> dict[str, Any]:
    return {"query": " ".join(trace_keywords(trace)) or None, "outcome": trace.outcome, "tools": _tools(trace)}


def _tools(trace: Trace) -> list[str]:
    counted = (call.tool for call in trace.tool_graph if not call.failed or trace.outcome != "success")
    return list(dict.fromkeys(counted))[:_MOST_TOOLS]
