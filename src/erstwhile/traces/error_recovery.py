"""The errors in a run, and what the agent did to get past each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from erstwhile.traces.results import error_kind, name_parts, only_looks, values_in
from erstwhile.types.base import Record
from erstwhile.types.traces import Call, Trace

_CALLS_LOOKED_AT = 10
_PARTS_IN_COMMON = 3
_MOST = 50


class Remedy(Record):
    """Holds the names of tools and arguments, and none of their values. With nothing set, it was a plain retry."""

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
class Mishap:
    call: Call
    kind: str
    # The later call that worked, and how it came about.
    recovery: Call | None
    between: list[Call]
    remedy: Remedy | None


def mishaps(trace: Trace) -> Iterator[Mishap]:
    calls = trace.tool_graph
    failed = [index for index, call in enumerate(calls) if call.failed]
    for index in failed[:_MOST]:
        call = calls[index]
        # A call that was made together with the failed one was no answer to its error.
        later = [one for one in calls[index + 1 : index + 200] if one.depends_on != call.depends_on]
        worked = [one for one in later[:_CALLS_LOOKED_AT] if not one.failed]
        recovery = _retry(call, [one for one in worked if one.tool == call.tool])
        if recovery is None and not command_of(call) and trace.outcome != "failure":
            recovery = next((one for one in worked[:3] if _stands_in(one, call)), None)
        remedy, between = None, []
        if recovery:
            is_retry = recovery.tool == call.tool
            between = worked[: next(place for place, one in enumerate(worked) if one is recovery)]
            # One tool runs every command, so only the command tells a step of the fix from a look around.
            between = [one for one in between if not _only_looks_around(one)]
            remedy = Remedy(
                changed_args=_changed(call.args, recovery.args) if is_retry else (),
                called_first=tuple(dict.fromkeys(one.tool for one in between))[-3:],
                instead=None if is_retry else recovery.tool,
            )
        yield Mishap(call, error_kind(call.error or "error", call.args), recovery, between, remedy)


def command_of(call: Call) -> str | None:
    given = call.args if isinstance(call.args, dict) else {}
    command = given.get("command") or given.get("cmd")
    return " ".join(map(str, command)) if isinstance(command, list) else command if isinstance(command, str) else None


def _only_looks_around(call: Call) -> bool:
    words = (command_of(call) or "").split()
    return bool(words) and only_looks(" ".join(word for word in words[:2] if word.isalpha())) and ">" not in words


def _retry(failed: Call, worked: Sequence[Call]) -> Call | None:
    """For a command: the same one once it worked, or else the one that is most like it."""
    if not (own := set((command_of(failed) or "").split())):
        return next(iter(worked), None)

    def likeness(call: Call) -> tuple[bool, float]:
        return command_of(call) == command_of(failed), len(own.intersection((command_of(call) or "").split())) / len(
            own
        )

    alike = [
        call
        for call in worked
        if likeness(call)[1] >= 0.5 and (_only_looks_around(failed) or not _only_looks_around(call))
    ]
    return max(alike, key=likeness, default=None)


def _stands_in(other: Call, failed: Call) -> bool:
    """Whether another tool did the failed one's job: one of its sort, with its target or nearly its name."""
    given = {value for _, value in values_in(failed.args)}
    others = {value for _, value in values_in(other.args)}
    same_target = 2 * len(given & others) >= len(given) if given else not others
    is_namesake = len(set(name_parts(failed.tool)) & set(name_parts(other.tool))) >= _PARTS_IN_COMMON
    return only_looks(other.tool) == only_looks(failed.tool) and (same_target or is_namesake)


def _changed(before: Any, after: Any) -> tuple[str, ...]:
    if isinstance(before, dict) and isinstance(after, dict):
        return tuple(
            sorted(name[:60] for name in before.keys() | after.keys() if before.get(name) != after.get(name))[:6]
        )
    return () if before == after else ("input",)
