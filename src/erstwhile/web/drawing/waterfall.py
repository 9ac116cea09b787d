"""A run's calls, each placed by when it began and how long it took."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from erstwhile.model.contexts import Assembled
from erstwhile.model.runs import Step

_FAMILIES = {"llm": "model", "tools": "tool", "files": "tool", "git": "tool", "memory": "memory", "context": "memory"}
_SUBJECTS = ("tool", "agent", "path", "query", "event_type", "task", "message", "run_id")


@dataclass(frozen=True)
class Fall:
    step: Step
    family: str
    # What the call was about, and why it was refused or failed.
    subject: str
    reason: str
    left: float
    width: float
    context: Assembled | None


def waterfall(steps: Sequence[Step]) -> tuple[list[Fall], float, float]:
    """With the milliseconds at which the first began and the last ended."""
    start = min((step.started_ms for step in steps), default=0)
    end = max((step.started_ms + step.duration_ms for step in steps), default=0)
    span, falls = (end - start) or 1, []
    for step in sorted(steps, key=lambda one: (one.started_ms, one.number)):
        family, width = _FAMILIES.get(step.method.partition(".")[0], "other"), max(step.duration_ms / span, 0.006)
        reason = "" if step.status == "ok" else _first(step.reply, ("reason", "message"))
        left = min((step.started_ms - start) / span, 1 - width)
        falls.append(Fall(step, family, _first(step.request, _SUBJECTS), reason, left, width, _context(step)))
    return falls, start, end


def _first(value: object, names: Sequence[str]) -> str:
    return next((str(value[name]) for name in names if value.get(name)), "") if isinstance(value, dict) else ""


def _context(step: Step) -> Assembled | None:
    try:
        return Assembled.model_validate(step.reply) if step.method == "context.assemble" else None
    except ValidationError:
        return None
