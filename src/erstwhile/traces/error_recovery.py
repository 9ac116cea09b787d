"""The errors in a run, and how the agent recovered from each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from erstwhile.traces.results import argument_values, error_signature, is_read_only, name_parts
from erstwhile.types.base import Record
from erstwhile.types.traces import Call, Trace

_RECOVERY_WINDOW = 10
_MIN_SHARED_NAME_PARTS = 3
_MAX_FAILURES = 50


class Remedy(Record):
    """The names of tools and arguments, never their values. With no field set, the fix was a plain retry."""

    changed_args: tuple[str, ...] = ()
    called_first: tuple[str, ...] = ()
    instead: str | None = None

    def description(self, tool: str) -> str:
        first = f"call {', '.join(self.called_first)} first, then " if self.called_first else ""
        if self.instead:
            return f"{first}use {self.instead} instead of {tool}"
        how = f"with a different {', '.join(self.changed_args)}" if self.changed_args else "unchanged"
        return f"{first}retry {tool} {how}"


@dataclass(frozen=True)
class ToolFailure:
    call: Call
    kind: str
    # The later call that succeeded, the calls before it, and what changed.
    recovery: Call | None
    between: list[Call]
    remedy: Remedy | None


def find_failures(trace: Trace) -> Iterator[ToolFailure]:
    calls = trace.tool_graph
    failed = [index for index, call in enumerate(calls) if call.failed]
    for index in failed[:_MAX_FAILURES]:
        call = calls[index]
        # A call made in parallel with the failed call is not a response to its error.
        later = [other for other in calls[index + 1 : index + 200] if other.depends_on != call.depends_on]
        succeeded = [other for other in later[:_RECOVERY_WINDOW] if not other.failed]
        recovery = _retry(call, [other for other in succeeded if other.tool == call.tool])
        if recovery is None and not command_of(call) and trace.outcome != "failure":
            recovery = next((other for other in succeeded[:3] if _is_substitute(other, call)), None)
        remedy, between = None, []
        if recovery:
            is_retry = recovery.tool == call.tool
            between = succeeded[: next(offset for offset, other in enumerate(succeeded) if other is recovery)]
            # One tool runs every command, so only the command distinguishes a step of the fix from an inspection.
            between = [other for other in between if not _is_read_only_command(other)]
            remedy = Remedy(
                changed_args=_changed_args(call.args, recovery.args) if is_retry else (),
                called_first=tuple(dict.fromkeys(other.tool for other in between))[-3:],
                instead=None if is_retry else recovery.tool,
            )
        yield ToolFailure(call, error_signature(call.error or "error", call.args), recovery, between, remedy)


def command_of(call: Call) -> str | None:
    args = call.args if isinstance(call.args, dict) else {}
    command = args.get("command") or args.get("cmd")
    return " ".join(map(str, command)) if isinstance(command, list) else command if isinstance(command, str) else None


def _is_read_only_command(call: Call) -> bool:
    words = (command_of(call) or "").split()
    return bool(words) and is_read_only(" ".join(word for word in words[:2] if word.isalpha())) and ">" not in words


def _retry(failed: Call, succeeded: Sequence[Call]) -> Call | None:
    """The retry of a failed call. For a command, this is the same command or else the most similar one."""
    if not (words := set((command_of(failed) or "").split())):
        return next(iter(succeeded), None)

    def similarity(call: Call) -> tuple[bool, float]:
        shared = words.intersection((command_of(call) or "").split())
        return command_of(call) == command_of(failed), len(shared) / len(words)

    similar = [
        call
        for call in succeeded
        if similarity(call)[1] >= 0.5 and (_is_read_only_command(failed) or not _is_read_only_command(call))
    ]
    return max(similar, key=similarity, default=None)


def _is_substitute(other: Call, failed: Call) -> bool:
    """Whether another tool replaced the failed call: both read or both write, with the same target or similar name."""
    failed_values = {value for _, value in argument_values(failed.args)}
    other_values = {value for _, value in argument_values(other.args)}
    same_target = 2 * len(failed_values & other_values) >= len(failed_values) if failed_values else not other_values
    has_similar_name = len(set(name_parts(failed.tool)) & set(name_parts(other.tool))) >= _MIN_SHARED_NAME_PARTS
    return is_read_only(other.tool) == is_read_only(failed.tool) and (same_target or has_similar_name)


def _changed_args(before: Any, after: Any) -> tuple[str, ...]:
    if isinstance(before, dict) and isinstance(after, dict):
        return tuple(
            sorted(name[:60] for name in before.keys() | after.keys() if before.get(name) != after.get(name))[:6]
        )
    return () if before == after else ("input",)
