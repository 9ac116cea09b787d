"""A lesson's text and fields, from the drafts of its sources."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from erstwhile.experience.results import VALUE, kind_key
from erstwhile.experience.words import purpose
from erstwhile.model.knowledge import KnowledgeEntry
from erstwhile.model.lessons import Draft, LessonBody
from erstwhile.text.hashing import digest

_TASKS_KEPT = 5
_FIXES_SHOWN = 2
_TITLE_WORDS = 10
_LONGEST_TASK = 300

Fields = dict[str, Any]


def compose(entry: KnowledgeEntry, drafts: Sequence[Draft], first_at: datetime) -> None:
    """`drafts` are newest first. A lesson with nothing to say yet is a candidate."""
    written = [one for one in drafts if one.form == "stated"] or [one for one in drafts if one.form == "model"]
    form = written[0].form if written else drafts[0].form
    fields = (
        _written(written) if written else {"error": _error, "approach": _approach, "attempt": _contrast}[form](drafts)
    )
    if fields is None:
        entry.status, entry.content, entry.body, entry.subject = "candidate", "", {}, None
        return
    entry.content, entry.status = fields.pop("content"), entry.ruled_status
    tasks = list(dict.fromkeys(one.query[:_LONGEST_TASK] for one in drafts if one.query))[:_TASKS_KEPT]
    words = entry.content.split()
    title = " ".join(words[:_TITLE_WORDS])[:200] + "…" * (len(words) > _TITLE_WORDS)
    defaults = {
        "section": "general",
        "title": title,
        "when_to_use": fields.get("description")
        or next(iter(tasks), None)
        or fields.get("title")
        or entry.content[:_LONGEST_TASK],
        "written_by": {"stated": "caller", "model": "model"}.get(form, "rules"),
    }
    kept = {
        "tasks": tasks,
        "algorithm": drafts[0].algorithm,
        "neutral": entry.body.get("neutral", 0),
        "added_at": first_at,
    }
    body = LessonBody.model_validate(defaults | {name: value for name, value in fields.items() if value} | kept)
    entry.body, entry.subject = body.model_dump(mode="json", exclude_none=True), body.tool and tool_key(body.tool)
    entry.author, entry.tags, entry.metadata = fields.get("author"), fields.get("tags", []), fields.get("metadata", {})


def tool_key(tool: str) -> str:
    return digest("tool", tool.lower())


def _written(drafts: Sequence[Draft]) -> Fields:
    """What was said last counts, and what it left unsaid stays as it was."""
    fields: Fields = {}
    for draft in reversed(drafts):
        own = draft.model_dump(exclude={"form", "algorithm", "outcome", "tools", "example"})
        merged = {name: fields.get(name, {}) | own[name] for name in ("metadata", "extra")}
        merged |= {
            "tags": list(dict.fromkeys([*fields.get("tags", []), *draft.tags])),
            "author": fields.get("author") or draft.author,
        }
        fields |= {name: value for name, value in own.items() if value} | merged
    return fields | {"fix": next(iter(_fixes(drafts)), None)}


def _fixes(drafts: Sequence[Draft]) -> list[str]:
    """The most frequent first, each with its latest example."""
    examples = {one.fix: one.example for one in reversed(drafts) if one.example}
    counted = Counter(one.fix for one in drafts if one.fix).most_common(_FIXES_SHOWN)
    return [f"{fix}{f' (as in {examples[fix]})' if fix in examples else ''}" for fix, _ in counted]


def _error(drafts: Sequence[Draft]) -> Fields | None:
    tool, error = drafts[0].tool, Counter(one.error or "" for one in drafts).most_common(1)[0][0]
    fixes = _fixes(drafts)
    worked = f"What worked: {'; or '.join(fixes)}." if fixes else "Nothing has got past it yet, so check for it first."
    fields: Fields = {"tool": tool, "error": error, "fix": next(iter(fixes), None), "section": "pitfalls"}
    fields |= {
        "title": f"{tool}: {error.replace(VALUE, '…')}"[:200],
        "when_to_use": f'Before calling {tool}, or when it fails with "{error}"',
    }
    match drafts[0].algorithm:
        case "ACE":
            return fields | {"content": f'{tool} can fail with "{error}". {worked}'}
        case "ReasoningBank":
            saved = sum(one.outcome == "success" for one in drafts)
            described = f"Met in {len(drafts)} recent run{'s' * (len(drafts) > 1)}, of which {saved} still succeeded."
            return fields | {"content": f'Expect {tool} to refuse with "{error}". {worked}', "description": described}
    # Validation: an error that says nothing, has no fix and happened once teaches nothing.
    is_valid = fixes or len(drafts) > 1 or len(kind_key(error).split()) > 1
    return fields | {"content": f'{tool} has failed with "{error}". {worked}'} if is_valid else None


def _split(drafts: Sequence[Draft]) -> tuple[list[Draft], list[Draft]]:
    return [one for one in drafts if one.outcome == "success"], [one for one in drafts if one.outcome == "failure"]


def _usual_tools(drafts: Sequence[Draft]) -> list[str]:
    counts = Counter(tool for one in drafts for tool in one.tools)
    typical = max(drafts, key=lambda one: sum(2 * counts[tool] - len(drafts) for tool in one.tools))
    return typical.tools


def _occasion(drafts: Sequence[Draft]) -> str | None:
    counts = Counter(word for one in drafts for word in (one.query or "").split())
    words = [word for word, count in counts.most_common(12) if 3 * count >= len(drafts)]
    return f"When the task is about: {', '.join(words)}" if words else None


def _approach(drafts: Sequence[Draft]) -> Fields | None:
    worked, failed = _split(drafts)
    works = len(worked) >= len(failed)
    # Validation: one failure doesn't show that an approach is bad, nor an even record that it is good.
    if drafts[0].algorithm == "ReMe" and (len(worked) == len(failed) or (not works and len(failed) < 2)):
        return None
    tools = _usual_tools(worked if works else failed)
    steps = ", then ".join(tools)
    return {
        "section": "strategies",
        "title": f"{purpose(tools)}: an approach that {'works' if works else 'has failed'}",
        "description": f"It succeeded in {len(worked)} of {len(drafts)} recent runs.",
        "when_to_use": _occasion(worked if works else failed),
        "content": f"Call {steps}." if works else f"Calling {steps} has not been enough. Look for what it misses.",
    }


def _contrast(drafts: Sequence[Draft]) -> Fields | None:
    worked, failed = _split(drafts)
    if not (worked and failed):
        return None
    good, bad = _usual_tools(worked), _usual_tools(failed)
    missing, extra = [tool for tool in good if tool not in bad], [tool for tool in bad if tool not in good]
    differences = [f"{what} {', '.join(tools)}" for what, tools in (("left out", missing), ("used", extra)) if tools]
    if good == bad:
        return None
    wrong = " and ".join(differences) or f"took them in the order {', '.join(bad)}"
    return {
        "section": "strategies",
        "title": f"{purpose(good)}: what set success apart",
        "description": f"From {len(worked)} successful and {len(failed)} failed attempts at one task.",
        "when_to_use": _occasion(drafts),
        "content": f"Call {', then '.join(good)}. The attempt that failed {wrong}.",
    }
