"""Composing a lesson's text and fields from its drafts.

They follow from the evidence alone, so they change only when evidence is added or removed.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from erstwhile.errors import counted
from erstwhile.knowledge.lessons import commands
from erstwhile.knowledge.lessons.keys import tool_key
from erstwhile.knowledge.reconciliation.comparison import distinct_wordings
from erstwhile.traces.command_errors import mentions_refusal
from erstwhile.traces.commands import CODING_TOOLS, LISTS
from erstwhile.traces.error_recovery import WHOLE_INPUT, Remedy
from erstwhile.traces.results import VALUE, pattern_name
from erstwhile.types.knowledge import KnowledgeEntry, KnowledgeStatus
from erstwhile.types.lessons import Draft, Lesson, LessonBody

_MAX_TASKS = 5
_MAX_FIXES = 2
_MAX_WORDINGS = 3
_MAX_COMPARED_WORDINGS = 30
_EARLIER = "\nEarlier: "
_TITLE_WORDS = 10
_MAX_TASK_CHARACTERS = 300

Fields = dict[str, Any]


def compose(entry: KnowledgeEntry, drafts: Sequence[Draft], first_at: datetime) -> None:
    """`drafts` are newest first. A lesson that has no content yet is a candidate."""
    written = [draft for draft in drafts if draft.form == "stated"] or [
        draft for draft in drafts if draft.form == "model"
    ]
    form = written[0].form if written else drafts[0].form
    rules: dict[str, Callable[[Sequence[Draft]], Fields | None]] = {
        "error": partial(_error_fields, is_kept=bool(entry.pinned or entry.wording)),
        "approach": _approach_fields,
        "attempt": _contrast_fields,
        "command": commands.command_fields,
        "command_error": commands.error_fields,
    }
    fields = _written_fields(written) if written else rules[form](drafts)
    if fields is None:
        entry.status, entry.content, entry.body, entry.subject = "candidate", "", {}, None
        return
    entry.content, entry.status = fields.pop("content"), status_of(entry)
    tasks = list(dict.fromkeys(draft.query[:_MAX_TASK_CHARACTERS] for draft in drafts if draft.query))[:_MAX_TASKS]
    newest = wordings(entry.content)[0]
    words = newest.split()
    title = " ".join(words[:_TITLE_WORDS])[:200] + "…" * (len(words) > _TITLE_WORDS)
    defaults = {
        "section": "general",
        "title": title,
        "when_to_use": fields.get("description")
        or next(iter(tasks), None)
        or fields.get("title")
        or newest[:_MAX_TASK_CHARACTERS],
        "written_by": {"stated": "caller", "model": "model"}.get(form, "rules"),
    }
    derived = {
        "form": form,
        "tasks": tasks,
        "algorithm": drafts[0].algorithm,
        "neutral": entry.body.get("neutral", 0),
        "added_at": first_at,
        "corrects": entry.body.get("corrects"),
        "corrected_by": entry.body.get("corrected_by"),
    }
    body = LessonBody.model_validate(defaults | {name: value for name, value in fields.items() if value} | derived)
    entry.body, entry.subject = body.model_dump(mode="json", exclude_none=True), body.tool and tool_key(body.tool)
    entry.subject = commands.SUBJECT if form == "command" else entry.subject
    entry.author, entry.tags, entry.metadata = fields.get("author"), fields.get("tags", []), fields.get("metadata", {})


def status_of(lesson: KnowledgeEntry) -> KnowledgeStatus:
    return "superseded" if lesson.body.get("corrected_by") and not lesson.retracted else lesson.revised_status


def update_confidence(lesson: KnowledgeEntry) -> None:
    positive = lesson.support + lesson.helpful
    lesson.confidence = (positive + 1) / (positive + lesson.harmful + 2)


def reported_error(lesson: Lesson) -> dict[str, str | None]:
    """The error and fix from `tools_used`, for a lesson whose text a caller wrote."""
    if lesson.written_by != "caller" or not lesson.tool:
        return {}
    return {"Failed": f"{lesson.tool}: {lesson.error}", "Fix": lesson.fix}


def _written_fields(drafts: Sequence[Draft]) -> Fields:
    """The latest value of each field wins. A field that a draft omits keeps its earlier value."""
    fields: Fields = {}
    for draft in reversed(drafts):
        values = draft.model_dump(exclude={"form", "algorithm", "outcome", "tools", "example"})
        merged = {name: fields.get(name, {}) | values[name] for name in ("metadata", "extra")}
        merged |= {
            "tags": list(dict.fromkeys([*fields.get("tags", []), *draft.tags])),
            "author": fields.get("author") or draft.author,
        }
        fields |= {name: value for name, value in values.items() if value} | merged
    if keeps_wordings(drafts[0]) and len(drafts) > 1:
        texts = dict.fromkeys(text for draft in drafts if keeps_wordings(draft) for text in wordings(draft.content))
        fields["content"] = _EARLIER.join(distinct_wordings(list(texts)[:_MAX_COMPARED_WORDINGS], _MAX_WORDINGS))
    return fields | {"fix": next(iter(_fixes(drafts)), None)}


def keeps_wordings(draft: Draft) -> bool:
    """A model's new text is a rewrite, and the reports of an error differ only in their ids."""
    return draft.form == "stated" and not draft.tool


def wordings(text: str) -> list[str]:
    """Those that a lesson's text is made of, newest first."""
    return text.split(_EARLIER)


def _fixes(drafts: Sequence[Draft]) -> list[str]:
    """The most frequent first, each with its latest example."""
    examples = {draft.fix: draft.example for draft in reversed(drafts) if draft.example}
    most_common = Counter(draft.fix for draft in drafts if draft.fix).most_common(_MAX_FIXES)
    return [f"{fix}{f' (as in {examples[fix]})' if fix in examples else ''}" for fix, _ in most_common]


def _error_fields(drafts: Sequence[Draft], *, is_kept: bool) -> Fields | None:
    """None until a run has found a fix, unless a caller has pinned or reworded the lesson."""
    tool, error = drafts[0].tool or "", Counter(draft.error or "" for draft in drafts).most_common(1)[0][0]
    # Earlier releases drafted these of shells, file tools and denials too.
    is_instructive = tool.lower() not in CODING_TOOLS and not mentions_refusal(error)
    fixes = _fixes([draft for draft in drafts if is_instructive and _says_what_to_change(draft)])
    if not (fixes or is_kept):
        return None
    successes = sum(draft.outcome == "success" for draft in drafts)
    record = f"Met in {counted(len(drafts), 'recent run')}, of which {successes} still succeeded."
    return {
        "section": "pitfalls",
        "tool": tool,
        "error": error,
        "fix": next(iter(fixes), None),
        "title": f"{tool}: {error.replace(VALUE, '…')}"[:200],
        "description": record if drafts[0].algorithm == "ReasoningBank" else None,
        "when_to_use": f'Before calling {tool}, or when it fails with "{error}"',
        "content": f'If {tool} fails with "{error}", {"; or ".join(fixes) or "no fix is known"}.',
    }


def _says_what_to_change(draft: Draft) -> bool:
    """A plain retry only shows that the fault was transient, and an unnamed argument needs an example."""
    tool = draft.tool or ""
    is_vague = draft.fix == Remedy(changed_args=(WHOLE_INPUT,)).description(tool) and not draft.example
    return draft.fix not in (None, Remedy().description(tool)) and not is_vague


def _by_outcome(drafts: Sequence[Draft]) -> tuple[list[Draft], list[Draft]]:
    return [draft for draft in drafts if draft.outcome == "success"], [
        draft for draft in drafts if draft.outcome == "failure"
    ]


def _usual_tools(drafts: Sequence[Draft]) -> list[str]:
    counts = Counter(tool for draft in drafts for tool in draft.tools)
    typical = max(drafts, key=lambda draft: sum(2 * counts[tool] - len(drafts) for tool in draft.tools))
    return typical.tools


def _when_to_use(drafts: Sequence[Draft]) -> str | None:
    counts = Counter(word for draft in drafts for word in (draft.query or "").split())
    words = [word for word, count in counts.most_common(12) if 3 * count >= len(drafts)]
    return f"When the task is about: {', '.join(words)}" if words else None


def _approach_fields(drafts: Sequence[Draft]) -> Fields | None:
    worked, failed = _by_outcome(drafts)
    works = len(worked) >= len(failed)
    # Validation: one failure doesn't show that an approach is bad, nor an even record that it is good.
    if any(tool.lower() in LISTS["shell_tools"] for tool in drafts[0].tools):
        return None
    if drafts[0].algorithm == "ReMe" and (len(worked) == len(failed) or (not works and len(failed) < 2)):
        return None
    tools = _usual_tools(worked if works else failed)
    steps = ", then ".join(tools)
    return {
        "section": "strategies",
        "title": f"{pattern_name(tools)}: an approach that {'works' if works else 'has failed'}",
        "description": f"It succeeded in {len(worked)} of {len(drafts)} recent runs.",
        "when_to_use": _when_to_use(worked if works else failed),
        "content": f"Call {steps}." if works else f"Calling {steps} has not been enough. Look for what it misses.",
    }


def _contrast_fields(drafts: Sequence[Draft]) -> Fields | None:
    worked, failed = _by_outcome(drafts)
    if not (worked and failed) or any(tool.lower() in LISTS["shell_tools"] for tool in drafts[0].tools):
        return None
    good, bad = _usual_tools(worked), _usual_tools(failed)
    missing, extra = [tool for tool in good if tool not in bad], [tool for tool in bad if tool not in good]
    differences = [f"{what} {', '.join(tools)}" for what, tools in (("left out", missing), ("used", extra)) if tools]
    if good == bad:
        return None
    wrong = " and ".join(differences) or f"took them in the order {', '.join(bad)}"
    return {
        "section": "strategies",
        "title": f"{pattern_name(good)}: what set success apart",
        "description": f"From {len(worked)} successful and {len(failed)} failed attempts at one task.",
        "when_to_use": _when_to_use(drafts),
        "content": f"Call {', then '.join(good)}. The attempt that failed {wrong}.",
    }
