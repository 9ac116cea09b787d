"""The metadata fields that give decisions, tasks and observations their meaning. Each may hold any JSON."""

import re

from erstwhile.text.hashing import digest
from erstwhile.text.terms import fold
from erstwhile.types.episodes import Episode

_STATUS_SPELLINGS = {
    "todo": "to do, todo, open, opened, new, backlog, created, reopened, re opened, "
    "not started, planned, pending, triage, ready",
    "in_progress": "in progress, inprogress, doing, started, wip, active, ongoing, working, in development, in dev",
    "in_review": "in review, review, code review, under review, ready for review, testing, in testing, qa, in qa",
    "blocked": "blocked, blocker, on hold, waiting, stuck, impeded, stalled, paused",
    "done": "done, closed, resolved, complete, completed, finished, fixed, shipped, merged, released",
    "cancelled": "cancelled, canceled, wont do, wont fix, wontfix, not planned, duplicate, abandoned, rejected",
}
TASK_STATUSES = frozenset(_STATUS_SPELLINGS)
_STATUSES = {spelling: status for status, listed in _STATUS_SPELLINGS.items() for spelling in listed.split(", ")}
_RETIRED = ("supersed", "superced", "deprecated", "rejected", "obsolete", "replaced", "withdrawn", "reverted")
_NUMBERED = re.compile(r"(?:adr|dr|rfc|decision)?[ _#-]*0*(\d{1,9})")
_MAX_TEXT_LENGTH = 200


def texts(value: object) -> list[str]:
    """The strings in a field that holds a string, a number, an object with a name, or a list of those."""
    items = value[:1000] if isinstance(value, list) else [value]
    names = (
        item.get("name") or item.get("displayName") or item.get("login") if isinstance(item, dict) else item
        for item in items
    )
    return [text for name in names if type(name) in (str, int) and (text := str(name).strip()[:_MAX_TEXT_LENGTH])]


def first_text(episode: Episode, field: str) -> str | None:
    return next(iter(texts(episode.metadata.get(field))), None)


def task_status(spelling: str) -> str:
    """Returns the canonical name of a status. An unknown status keeps its spelling, in snake_case."""
    words = re.findall(r"[^\W_]+", fold(spelling).replace("'", "").replace("’", ""))
    if words[:1] == ["blocked"]:
        return "blocked"
    return _STATUSES.get(" ".join(words)) or "_".join(words) or spelling


def ticket_id(episode: Episode) -> str:
    """A task without a ticket id is identified by its key, or else by its own id."""
    return first_text(episode, "ticket_id") or (episode.key or episode.id)[:_MAX_TEXT_LENGTH]


def ticket_group(episode: Episode) -> str:
    return ticket_key(episode.scope, fold(ticket_id(episode)))


def ticket_key(scope: str | None, folded_id: str) -> str:
    return digest(scope, folded_id)


def is_retired(episode: Episode) -> bool:
    status = fold(first_text(episode, "status") or "")
    return status.startswith(_RETIRED) or (not status and bool(texts(episode.metadata.get("superseded_by"))))


def decision_names(episode: Episode, field: str | None = None) -> list[str]:
    """A decision's own names, or those in one of its fields. "ADR-0042" and "42" are one name within a `series`."""
    names = texts(episode.metadata.get(field or "decision_id")) + ([] if field else [episode.id])
    series = first_text(episode, "series")
    numbers = ((fold(name), _NUMBERED.fullmatch(fold(name))) for name in names)
    return [
        digest(episode.scope, series, match[1]) if match else digest(episode.scope, name) for name, match in numbers
    ]


def confidence(episode: Episode) -> float | None:
    """An observation's confidence, from 0 to 1. A number over 1 is read as a percentage."""
    try:
        number = float(str(episode.metadata["confidence"]).rstrip("% "))
    except (KeyError, ValueError):
        return None
    return (number / 100 if number > 1 else number) if episode.type == "observation" and 0 <= number <= 100 else None


def sources(episode: Episode) -> list[str]:
    """The episodes that an observation or a trace is based on."""
    is_derived = episode.type == "observation" or episode.record_kind == "trace"
    return list(dict.fromkeys(texts(episode.metadata.get("based_on_episodes")))) if is_derived else []
