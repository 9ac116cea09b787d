"""The errors in a run, and how the agent recovered from each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from erstwhile.traces.command_errors import mentions_refusal
from erstwhile.traces.commands import command_of
from erstwhile.traces.files import path_argument
from erstwhile.traces.results import argument_values, error_signature, is_read_only, name_parts, without_values
from erstwhile.types.base import Record, from_json_text
from erstwhile.types.traces import Call, Trace

# The name of the argument of a tool whose input is not an object.
WHOLE_INPUT = "input"

_RECOVERY_WINDOW = 10
_MIN_SHARED_NAME_PARTS = 3
_MAX_FAILURES = 50
_MAX_CALLS_WITH_VALUES = 100
_FILE_TOOL_WORDS = frozenset({"read", "edit", "editor", "write", "glob", "grep", "ls", "replace", "view"})


class Remedy(Record):
    """The names of tools and arguments, and no values but commands. With no field set, the fix was a plain retry."""

    changed_args: tuple[str, ...] = ()
    called_first: tuple[str, ...] = ()
    instead: str | None = None
    # For a shell, what to run.
    instruction: str | None = None

    def description(self, tool: str) -> str:
        if self.instruction:
            return self.instruction
        first = f"call {', '.join(self.called_first)} first, then " if self.called_first else ""
        if self.instead:
            return f"{first}use {self.instead} instead of {tool}"
        how = f"with a different {', '.join(self.changed_args)}" if self.changed_args else "unchanged"
        return f"{first}retry {tool} {how}"

    @classmethod
    def described_by(cls, description: str, tool: str) -> "Remedy | None":
        """The inverse of `description`, which is all that a lesson keeps. None for any other text."""
        name = re.escape(tool)
        action = rf"use (.+) instead of {name}|retry {name} (?:unchanged|with a different (.+))"
        if not (match := re.fullmatch(rf"(?:call (.+) first, then )?(?:{action})", description)):
            return None
        first, changed = (tuple(names.split(", ")) if names else () for names in (match[1], match[3]))
        return cls(changed_args=changed, called_first=first, instead=match[2])

    @property
    def says_what_to_change(self) -> bool:
        """A plain retry only shows that the fault was transient, and an unnamed argument says nothing by itself."""
        return self not in (Remedy(), Remedy(changed_args=(WHOLE_INPUT,)))


@dataclass(frozen=True)
class ToolFailure:
    call: Call
    kind: str
    # The later call that succeeded, the calls before it, and what changed.
    recovery: Call | None
    between: list[Call]
    remedy: Remedy | None
    # The signature without any value that the run had passed or seen, if that differs. It may cross scopes.
    structure: str | None


def _is_instructive(call: Call) -> bool:
    """An edit that didn't match, or a file that isn't there, says nothing about the next run."""
    is_file_tool = path_argument(call) is not None and not _FILE_TOOL_WORDS.isdisjoint(name_parts(call.tool))
    return not (command_of(call) or is_file_tool or mentions_refusal(call.error or ""))


def find_failures(trace: Trace, *, of_any_tool: bool = False) -> Iterator[ToolFailure]:
    """By default, the errors of named tools. `command_errors` has those of shell commands."""
    calls = trace.tool_graph
    failed = [index for index, call in enumerate(calls) if call.failed and (of_any_tool or _is_instructive(call))]
    values: set[str] = set()
    scanned = 0
    for index in failed[:_MAX_FAILURES]:
        call = calls[index]
        for earlier in calls[max(scanned, index - _MAX_CALLS_WITH_VALUES) : index + 1]:
            for data in (earlier.args, None if earlier.failed else from_json_text(earlier.result)):
                values.update(value for _, value in argument_values(data))
        scanned = index + 1
        # A call made in parallel with the failed call is not a response to its error.
        later = [other for other in calls[index + 1 : index + 200] if other.depends_on != call.depends_on]
        succeeded = [other for other in later[:_RECOVERY_WINDOW] if not other.failed]
        recovery = next((other for other in succeeded if other.tool == call.tool), None)
        if recovery is None and trace.outcome != "failure":
            recovery = next((other for other in succeeded[:3] if _is_substitute(other, call)), None)
        remedy, between = None, []
        if recovery:
            is_retry = recovery.tool == call.tool
            between = succeeded[: next(offset for offset, other in enumerate(succeeded) if other is recovery)]
            remedy = Remedy(
                changed_args=_changed_args(call.args, recovery.args) if is_retry else (),
                called_first=tuple(dict.fromkeys(other.tool for other in between))[-3:],
                instead=None if is_retry else recovery.tool,
            )
        kind = error_signature(call.error or "error", call.args)
        # The words of the tool's name cross scopes anyway.
        structure = without_values(kind, {value.lower() for value in values}.difference(name_parts(call.tool)))
        yield ToolFailure(call, kind, recovery, between, remedy, None if structure == kind else structure)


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
    return () if before == after else (WHOLE_INPUT,)
