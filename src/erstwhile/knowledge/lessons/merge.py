"""Merging drafts into lessons, and crediting lessons with the outcomes of the runs that used them.

A lesson's text and fields follow from its evidence alone.

A lesson changes only by the evidence that is added to it or taken away.
"""

import re
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain
from typing import Any

from erstwhile.config import Config
from erstwhile.knowledge.lessons import drafts
from erstwhile.knowledge.lessons.drafts import Keyed
from erstwhile.records import unit_of_work
from erstwhile.records.evidence import evidence_of, newest_first, witness
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import evidence, knowledge, tombstones
from erstwhile.text.hashing import digest
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.text.times import parse_time
from erstwhile.traces.results import VALUE, pattern_name, signature_key, stem
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Scopes
from erstwhile.types.knowledge import Evidence, KnowledgeEntry
from erstwhile.types.lessons import Algorithm, Draft, LessonBody, taught_in
from erstwhile.types.traces import trace_of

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
    is_valid = fixes or len(drafts) > 1 or len(signature_key(error).split()) > 1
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
        "title": f"{pattern_name(tools)}: an approach that {'works' if works else 'has failed'}",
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
        "title": f"{pattern_name(good)}: what set success apart",
        "description": f"From {len(worked)} successful and {len(failed)} failed attempts at one task.",
        "when_to_use": _occasion(drafts),
        "content": f"Call {', then '.join(good)}. The attempt that failed {wrong}.",
    }


_SAMPLE = 30
_COMPARED = 300
_ALIKE = 0.8
# Two texts that differ in one of these, or in a number or a name from code, may well say opposite things.
_DECISIVE = frozenset(index_terms("no not nor never always only before after without don doesn avoid"))


def drafts_of(entry: LogEntry, algorithm: Algorithm) -> Iterator[Keyed]:
    """ACE notes errors alone. The other two also weigh whole approaches, and compare attempts at one task."""
    if taught := taught_in(entry):
        yield drafts.stated(entry, taught, algorithm)
        yield from drafts.attempt(drafts.as_trace(taught), algorithm) if algorithm != "ACE" else ()
    elif trace := trace_of(entry):
        seeing = [drafts.errors, *([drafts.approach, drafts.attempt] if algorithm != "ACE" else [])]
        yield from chain.from_iterable(see(trace, algorithm) for see in seeing)


def lesson_id(scope: str | None, key: object) -> str:
    """The same in every store, so that a lesson and its shared copy are known to be one."""
    return f"lesson_{digest(scope, key)[:23]}"


def topic(scope: str | None, is_written: bool) -> str:
    return digest("lesson", scope, is_written)


def learn(shelf: UnitOfWork, entry: LogEntry, drafts: Iterable[Keyed]) -> None:
    """Adds a new episode's drafts, in place of those of its older versions."""
    older = (
        [one for one in evidence.from_witnesses(shelf.tx, [witness(entry)]) if one.kind == "lesson"]
        if entry.key
        else []
    )
    evidence.remove(shelf.tx, older)
    add(shelf, entry, [(_home(shelf, entry.scope, key, draft), draft) for key, draft in drafts])
    refresh(shelf, list(shelf.with_ids(one.record for one in older).values()))


def add(shelf: UnitOfWork, entry: LogEntry, drafts: Sequence[tuple[str, Draft]]) -> None:
    """Each draft comes with the id of its lesson. An episode supports a lesson once: with a fix, if it has one."""
    chosen = dict(sorted(drafts, key=lambda pair: bool(pair[1].fix)))
    held = {one.record for one in evidence.from_sources(shelf.tx, [entry.id])} if chosen else set()
    ids = [id for id in dict(drafts) if id not in held]
    lessons = shelf.with_ids(ids)
    rows = [
        evidence_of(
            entry, "lesson", id, chosen[id].model_dump(mode="json", exclude_defaults=True), chosen[id].form == "stated"
        )
        for id in ids
    ]
    evidence.add(shelf.tx, rows)
    for row in rows:
        own = topic(entry.scope, chosen[row.record].form in ("stated", "model"))
        lesson = lessons.get(row.record) or shelf.new(id=row.record, kind="lesson", scope=entry.scope, topic=own)
        lessons[row.record] = lesson
        for count in ("helpful", "harmful") if not lesson.support else ():
            # From an entry of task-data.json.
            given = chosen[row.record].extra.get(count)
            setattr(lesson, count, given if type(given) is int and 0 <= given < 2**30 else 0)
        # What a caller wrote must stay in view however many runs have agreed with it since.
        is_written = lesson.body.get("written_by") in ("caller", "model")
        sample = (
            evidence.of_records(shelf.tx, [lesson.id]) if is_written else evidence.latest(shelf.tx, lesson.id, _SAMPLE)
        )
        if row.stated and lesson.retracted and (row.at, row.turn) > lesson.retracted:
            lesson.retracted, lesson.helpful, lesson.harmful = None, 0, 0
        _describe(lesson, sample, lesson.support + 1)


def refresh(shelf: UnitOfWork, lessons: Sequence[KnowledgeEntry]) -> None:
    support: defaultdict[str, list[Evidence]] = defaultdict(list)
    for one in evidence.of_records(shelf.tx, [lesson.id for lesson in lessons]):
        support[one.record].append(one)
    if unsupported := [lesson for lesson in lessons if not support[lesson.id]]:
        # For good, or its entry in task-data.json would pass for a new one.
        shelf.erase(unsupported, for_good=True)
    for lesson in lessons:
        if own := support[lesson.id]:
            _describe(lesson, own, len(own))


def _describe(lesson: KnowledgeEntry, support: list[Evidence], count: int) -> None:
    ordered = newest_first(support)
    kept = [one for place, one in enumerate(ordered) if place < _SAMPLE or one.detail["form"] in ("stated", "model")]
    first_at = ordered[-1].at if len(support) == count else parse_time(lesson.body.get("added_at", ordered[-1].at))
    compose(lesson, [Draft.model_validate(one.detail) for one in kept], first_at)
    lesson.support = count
    weigh(lesson)


def weigh(lesson: KnowledgeEntry) -> None:
    for_it = lesson.support + lesson.helpful
    lesson.confidence = (for_it + 1) / (for_it + lesson.harmful + 2)


def _home(shelf: UnitOfWork, scope: str | None, key: object, draft: Draft) -> str:
    id = lesson_id(scope, key)
    is_deduplicated = draft.algorithm == "ReMe" and draft.form == "stated" and not shelf.with_ids([id])
    return (is_deduplicated and near_twin(shelf, scope, draft.content)) or id


def near_twin(shelf: UnitOfWork, scope: str | None, text: str) -> str | None:
    """A recent written lesson that says the same in nearly the same words."""
    own = _telling(text)
    for lesson in knowledge.latest_of_topic(shelf.tx, topic(scope, True), _COMPARED):
        other = _telling(lesson.content)
        is_decided = any(term in _DECISIVE or not term.isalpha() for term in {*own} ^ {*other})
        shared = [term for term in own if term in other]
        # In the same order, since "A over B" is not "B over A".
        is_alike = len(shared) >= _ALIKE * len({*own, *other}) and shared == [term for term in other if term in own]
        # One that only adds words says the same; one that swaps a word may not.
        if own and is_alike and not is_decided and len(shared) == min(len(own), len(other)):
            return lesson.id
    return None


def _telling(text: str) -> list[str]:
    """Plain words as their stems, and anything else, such as `numpy<2` or `-D`, exactly."""
    words = (word.rstrip(".,;:!") for word in text[:2000].split())
    terms = (stem(word.lower()) if word.isalpha() else word for word in words)
    return [term for term in dict.fromkeys(terms) if term in _DECISIVE or term not in STOP_WORDS]


_PREFIX = "lesson_"
_DIGITS = 10
_RETRIEVAL = re.compile(rf"ret_[0-9a-f]{{8}}_((?:[0-9a-f]{{{_DIGITS}}})*)")
_JUDGED_BEFORE_RETIRING = 5


def retrieval_id(lesson_ids: Sequence[str]) -> str:
    """It names its lessons itself, so that retrieving writes nothing and works with a read key."""
    return f"ret_{secrets.token_hex(4)}_{''.join(id.removeprefix(_PREFIX)[:_DIGITS] for id in lesson_ids)}"


def is_retrieval(id: str) -> bool:
    return bool(_RETRIEVAL.fullmatch(id))


def handed_out(shelf: UnitOfWork, retrieval: str, scopes: Scopes) -> list[KnowledgeEntry]:
    named = match[1] if (match := _RETRIEVAL.fullmatch(retrieval)) else ""
    starts = dict.fromkeys(_PREFIX + named[at : at + _DIGITS] for at in range(0, len(named), _DIGITS))
    found = shelf.take(entry for start in starts for entry in knowledge.with_id_starting(shelf.tx, start))
    return [one for one in found if one.status != "candidate" and one.scope in scopes]


def credit_retrieval(shelf: UnitOfWork, retrieval: str, helpful: bool | None, scopes: Scopes, config: Config) -> bool:
    """A retrieval is judged once, whether by feedback or by a trace. False if it had been."""
    mark = digest("credited", retrieval)
    if tombstones.among(shelf.tx, [mark]):
        return False
    lessons = handed_out(shelf, retrieval, scopes)
    tombstones.add(shelf.tx, [mark] if lessons else [])
    for lesson in lessons:
        credit(shelf, lesson, helpful, config)
    return True


def credit(shelf: UnitOfWork, lesson: KnowledgeEntry, helpful: bool | None, config: Config) -> None:
    """None is for a run that neither succeeded nor failed."""
    (lesson,) = shelf.take([lesson])
    if helpful is None:
        lesson.body = lesson.body | {"neutral": lesson.body.get("neutral", 0) + 1}
        return
    unit_of_work.credit(shelf, lesson, helpful, config.retention)
    weigh(lesson)
    judged = lesson.helpful + lesson.harmful
    is_useless = judged >= _JUDGED_BEFORE_RETIRING and 2 * lesson.helpful < judged
    if is_useless and not helpful and "ReMe" in (config.task_memory.retrieval_algo, config.task_memory.summary_algo):
        retire(shelf, lesson, f"It helped {lesson.helpful} of the {judged} times that it was judged.", "ReMe")


def retire(shelf: UnitOfWork, lesson: KnowledgeEntry, reason: str, actor: str) -> None:
    """As a retraction, so that it can be restored."""
    if lesson.stands and not lesson.pinned:
        lesson.retracted, lesson.status = (shelf.now, shelf.tx.state.last_position), "retracted"
        shelf.note(lesson, "retire", reason, actor)
