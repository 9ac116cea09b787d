"""Merging drafts into lessons, and crediting lessons with the outcomes of the runs that used them.

A lesson's text and fields follow from its evidence alone, so they change only when evidence is added or removed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain
from typing import Any

from erstwhile.config import Config
from erstwhile.knowledge.lessons import commands, drafts, reconciliation
from erstwhile.knowledge.lessons.drafts import KeyedDraft
from erstwhile.records import unit_of_work
from erstwhile.records.evidence import by_record, evidence_of, newest_first, source_identity
from erstwhile.records.retrievals import retrieved
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import evidence, knowledge, passages, tombstones
from erstwhile.text.hashing import digest
from erstwhile.text.terms import query_terms
from erstwhile.text.times import parse_time
from erstwhile.traces.command_errors import is_declined
from erstwhile.traces.commands import CODING_TOOLS, LISTS, command_of
from erstwhile.traces.results import VALUE, pattern_name, signature_key
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Scopes, Selection
from erstwhile.types.knowledge import Evidence, KnowledgeEntry, KnowledgeStatus
from erstwhile.types.lessons import Algorithm, Draft, Lesson, LessonBody, submission_of
from erstwhile.types.traces import Trace, trace_of

ID_PREFIX = "lesson"

_MAX_TASKS = 5
_MAX_FIXES = 2
_TITLE_WORDS = 10
_MAX_TASK_CHARACTERS = 300
_EVIDENCE_SAMPLE = 30
_MAX_COMPARED = 20
_MAX_RELEARNED = 1000

Fields = dict[str, Any]


def compose(entry: KnowledgeEntry, drafts: Sequence[Draft], first_at: datetime) -> None:
    """`drafts` are newest first. A lesson that has no content yet is a candidate."""
    written = [draft for draft in drafts if draft.form == "stated"] or [
        draft for draft in drafts if draft.form == "model"
    ]
    form = written[0].form if written else drafts[0].form
    rules = {"error": _error_fields, "approach": _approach_fields, "attempt": _contrast_fields}
    rules |= {"command": commands.command_fields, "command_error": commands.error_fields}
    fields = _written_fields(written) if written else rules[form](drafts)
    if fields is None:
        entry.status, entry.content, entry.body, entry.subject = "candidate", "", {}, None
        return
    entry.content, entry.status = fields.pop("content"), status_of(entry)
    tasks = list(dict.fromkeys(draft.query[:_MAX_TASK_CHARACTERS] for draft in drafts if draft.query))[:_MAX_TASKS]
    words = entry.content.split()
    title = " ".join(words[:_TITLE_WORDS])[:200] + "…" * (len(words) > _TITLE_WORDS)
    defaults = {
        "section": "general",
        "title": title,
        "when_to_use": fields.get("description")
        or next(iter(tasks), None)
        or fields.get("title")
        or entry.content[:_MAX_TASK_CHARACTERS],
        "written_by": {"stated": "caller", "model": "model"}.get(form, "rules"),
    }
    derived = {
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


def tool_key(tool: str) -> str:
    return digest("tool", tool.lower())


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
    return fields | {"fix": next(iter(_fixes(drafts)), None)}


def _fixes(drafts: Sequence[Draft]) -> list[str]:
    """The most frequent first, each with its latest example."""
    examples = {draft.fix: draft.example for draft in reversed(drafts) if draft.example}
    most_common = Counter(draft.fix for draft in drafts if draft.fix).most_common(_MAX_FIXES)
    return [f"{fix}{f' (as in {examples[fix]})' if fix in examples else ''}" for fix, _ in most_common]


def is_uninformative(tool: str, error: str) -> bool:
    """Whether an error lesson is one that releases before command lessons made of a shell, a file tool or a denial."""
    return tool.lower() in CODING_TOOLS or is_declined(error)


def _error_fields(drafts: Sequence[Draft]) -> Fields | None:
    tool, error = drafts[0].tool, Counter(draft.error or "" for draft in drafts).most_common(1)[0][0]
    if is_uninformative(tool or "", error):
        return None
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
            successes = sum(draft.outcome == "success" for draft in drafts)
            description = (
                f"Met in {len(drafts)} recent run{'s' * (len(drafts) > 1)}, of which {successes} still succeeded."
            )
            return fields | {"content": f'Expect {tool} to refuse with "{error}". {worked}', "description": description}
    # Validation: an error that has no message or fix, and happened only once, is not a lesson.
    is_valid = fixes or len(drafts) > 1 or len(signature_key(error).split()) > 1
    return fields | {"content": f'{tool} has failed with "{error}". {worked}'} if is_valid else None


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


def drafts_of(entry: LogEntry, algorithm: Algorithm) -> Iterator[KeyedDraft]:
    """ACE records only errors. The other algorithms also assess approaches, and compare attempts at a task."""
    if submission := submission_of(entry):
        yield drafts.stated(entry, submission, algorithm)
        yield from drafts.attempt(drafts.as_trace(submission), algorithm) if algorithm != "ACE" else ()
    elif trace := trace_of(entry):
        # A coding run's sequence of tools says nothing about its approach.
        has_approach = algorithm != "ACE" and not any(map(command_of, trace.tool_graph))
        drafters = [drafts.errors, commands.drafts, *([drafts.approach, drafts.attempt] if has_approach else [])]
        yield from chain.from_iterable(drafter(trace, algorithm) for drafter in drafters)


def lesson_id(scope: str | None, key: object) -> str:
    """The same in every store, so that a lesson and its shared copy have the same id."""
    return f"{ID_PREFIX}_{digest(scope, key)[:23]}"


def topic(scope: str | None, is_written: bool) -> str:
    return digest("lesson", scope, is_written)


def learn(uow: UnitOfWork, entry: LogEntry, drafts: Iterable[KeyedDraft]) -> None:
    """Adds a new episode's drafts, in place of those of its older versions."""
    older = (
        [row for row in evidence.from_witnesses(uow.tx, [source_identity(entry)]) if row.kind == "lesson"]
        if entry.key
        else []
    )
    evidence.remove(uow.tx, older)
    add(uow, entry, [(target_id(uow, entry.scope, key, draft), draft) for key, draft in drafts])
    refresh(uow, list(uow.with_ids(row.record for row in older).values()))


def relearn(uow: UnitOfWork, runs: Sequence[tuple[LogEntry, Trace]]) -> None:
    """Retires what earlier releases learned from a shell or a file tool, and draws command lessons from those runs."""
    subjects = [tool_key(tool) for tool in CODING_TOOLS]
    stored = knowledge.about(uow.tx, subjects, _MAX_RELEARNED)
    outdated = {lesson.id for lesson in stored if _is_outdated(lesson)}
    coding = [(entry, trace) for entry, trace in runs if any(map(command_of, trace.tool_graph))]
    rows = [row for row in evidence.from_sources(uow.tx, [entry.id for entry, _ in coding]) if row.kind == "lesson"]
    old_rows = [row for row in rows if row.detail["form"] in ("error", "approach", "attempt")]
    current = {row.source for row in rows if row.detail["form"] in ("command", "command_error")}
    algorithms = {row.source: row.detail["algorithm"] for row in old_rows if row.source not in current}
    for entry, trace in coding:
        if entry.id in algorithms:
            found = commands.drafts(trace, algorithms[entry.id])
            add(uow, entry, [(lesson_id(entry.scope, key), draft) for key, draft in found])
    outdated |= {row.record for row in old_rows}
    refresh(uow, [lesson for lesson in uow.with_ids(outdated).values() if not (lesson.pinned or lesson.wording)])


def _is_outdated(lesson: KnowledgeEntry) -> bool:
    return lesson.kind == "lesson" and lesson.body["written_by"] == "rules" and not lesson.content.startswith("If ")


def add(uow: UnitOfWork, entry: LogEntry, drafts: Sequence[tuple[str, Draft]]) -> None:
    """Each draft comes with its lesson's id. An episode supports a lesson once, by a draft with a fix if any."""
    chosen = dict(sorted(drafts, key=lambda pair: bool(pair[1].fix)))
    supported = {row.record for row in evidence.from_sources(uow.tx, [entry.id])} if chosen else set()
    ids = [id for id in dict(drafts) if id not in supported]
    lessons = uow.with_ids(ids)
    rows = [
        evidence_of(
            entry, "lesson", id, chosen[id].model_dump(mode="json", exclude_defaults=True), chosen[id].form == "stated"
        )
        for id in ids
    ]
    evidence.add(uow.tx, rows)
    for row in rows:
        lesson_topic = topic(entry.scope, chosen[row.record].form in ("stated", "model"))
        lesson = lessons.get(row.record) or uow.new(id=row.record, kind="lesson", scope=entry.scope, topic=lesson_topic)
        lessons[row.record] = lesson
        for count in ("helpful", "harmful") if not lesson.support else ():
            # An entry of task-data.json brings its own counts.
            imported = chosen[row.record].extra.get(count)
            setattr(lesson, count, imported if type(imported) is int and 0 <= imported < 2**30 else 0)
        # Text from a caller or a model must stay in the sample, however many runs have supported it since.
        is_written = lesson.body.get("written_by") in ("caller", "model")
        sample = (
            evidence.of_records(uow.tx, [lesson.id])
            if is_written
            else evidence.latest(uow.tx, lesson.id, _EVIDENCE_SAMPLE)
        )
        if row.stated and lesson.retracted and (row.at, row.turn) > lesson.retracted:
            lesson.retracted, lesson.helpful, lesson.harmful = None, 0, 0
        # Entries of task-data.json arrive in no order, and an old copy of the file must not undo a correction.
        is_new_advice = chosen[row.record].form in ("stated", "model") and entry.origin != "imported"
        if row.stated and is_new_advice:
            reopen(lesson)
        _recompose(lesson, sample, lesson.support + 1)
        if is_new_advice and lesson.is_in_effect:
            _supersede_corrected(uow, lesson, chosen[row.record])


def refresh(uow: UnitOfWork, lessons: Sequence[KnowledgeEntry]) -> None:
    support = by_record(uow.tx, lessons)
    if unsupported := [lesson for lesson in lessons if not support[lesson.id]]:
        # Leaves a tombstone, or the lesson's entry in task-data.json would be imported as a new lesson.
        uow.erase(unsupported, permanently=True)
        reopen_corrected(uow, unsupported)
    for lesson in lessons:
        if rows := support[lesson.id]:
            _recompose(lesson, rows, len(rows))


def _recompose(lesson: KnowledgeEntry, support: list[Evidence], count: int) -> None:
    ordered = newest_first(support)
    sample = [
        row
        for index, row in enumerate(ordered)
        if index < _EVIDENCE_SAMPLE or row.detail["form"] in ("stated", "model")
    ]
    first_at = ordered[-1].at if len(support) == count else parse_time(lesson.body.get("added_at", ordered[-1].at))
    compose(lesson, [Draft.model_validate(row.detail) for row in sample], first_at)
    lesson.support = count
    update_confidence(lesson)


def update_confidence(lesson: KnowledgeEntry) -> None:
    positive = lesson.support + lesson.helpful
    lesson.confidence = (positive + 1) / (positive + lesson.harmful + 2)


def target_id(uow: UnitOfWork, scope: str | None, key: object, draft: Draft) -> str:
    """The lesson that a draft belongs to: the one with its key, or else one that it rewords."""
    id = lesson_id(scope, key)
    if draft.form not in ("stated", "model") or uow.with_ids([id]):
        return id
    similar = _similar(uow, scope, draft.content)
    # Reports of two errors are two lessons, however alike their advice.
    same = (lesson for lesson in similar if lesson.body.get("tool") == draft.tool or not draft.tool)
    return next((lesson.id for lesson in same if reconciliation.relate(lesson.text, draft.content) == "repeats"), id)


def _similar(uow: UnitOfWork, scope: str | None, text: str) -> list[KnowledgeEntry]:
    """The written lessons of a scope that share most words with a text."""
    tx, weights = uow.tx, dict.fromkeys(query_terms(text[:_MAX_TASK_CHARACTERS]), 1.0)
    selection = Selection(kinds=["lesson"], scopes=Scopes(scope, with_shared=False))
    found = passages.with_vectors(tx, tx.store.matching(tx, weights, selection, _MAX_COMPARED)) if weights else []
    lessons = uow.track(knowledge.at(tx, {passage.position for passage, _ in found}).values())
    written = (lesson for lesson in lessons if lesson.topic == topic(scope, True) and lesson.is_in_effect)
    return sorted(written, key=lambda lesson: (-lesson.support, lesson.position))


def _supersede_corrected(uow: UnitOfWork, lesson: KnowledgeEntry, draft: Draft) -> None:
    """A model's lesson supersedes only another model's."""
    for old in _similar(uow, lesson.scope, draft.content):
        may_close = draft.form == "stated" or (old.body["written_by"] == "model" and not old.pinned)
        if old is not lesson and may_close and reconciliation.relate(old.text, draft.content) == "closes":
            old.body, old.status = old.body | {"corrected_by": lesson.id}, "superseded"
            lesson.body = lesson.body | {"corrects": sorted({*lesson.body.get("corrects", ()), old.id})}


def reopen(lesson: KnowledgeEntry) -> None:
    """Puts a superseded lesson back in effect."""
    lesson.body = {name: value for name, value in lesson.body.items() if name != "corrected_by"}
    lesson.status = lesson.revised_status


def reopen_corrected(uow: UnitOfWork, corrections: Sequence[KnowledgeEntry]) -> None:
    """What these lessons superseded holds again, because they were forgotten or retracted."""
    for correction in corrections:
        for old in uow.with_ids(correction.body.get("corrects", ())).values():
            if old.body.get("corrected_by") == correction.id:
                reopen(old)


def reported_error(lesson: Lesson) -> dict[str, str | None]:
    """The error and fix from `tools_used`, for a lesson whose text a caller wrote."""
    if lesson.written_by != "caller" or not lesson.tool:
        return {}
    return {"Failed": f"{lesson.tool}: {lesson.error}", "Fix": lesson.fix}


_MIN_RATINGS_TO_RETIRE = 5


def credit_retrieval(uow: UnitOfWork, retrieval: str, helpful: bool | None, scopes: Scopes, config: Config) -> bool:
    """A retrieval is credited once, by feedback or by a trace. Returns False if it was already credited."""
    mark = digest("credited", retrieval)
    if tombstones.among(uow.tx, [mark]):
        return False
    records = retrieved(uow.tx, retrieval, scopes)
    tombstones.add(uow.tx, [mark] if records else [])
    for record in records:
        if isinstance(record, KnowledgeEntry) and record.kind == "lesson":
            credit(uow, record, helpful, config)
        elif helpful is not None:
            unit_of_work.credit(uow, record, helpful, config.retention)
    return True


def credit(uow: UnitOfWork, lesson: KnowledgeEntry, helpful: bool | None, config: Config) -> None:
    """`helpful` is None for a run that neither succeeded nor failed."""
    (lesson,) = uow.track([lesson])
    if helpful is None:
        lesson.body = lesson.body | {"neutral": lesson.body.get("neutral", 0) + 1}
        return
    unit_of_work.credit(uow, lesson, helpful, config.retention)
    update_confidence(lesson)
    ratings = lesson.helpful + lesson.harmful
    is_useless = ratings >= _MIN_RATINGS_TO_RETIRE and 2 * lesson.helpful < ratings
    if is_useless and not helpful and "ReMe" in (config.task_memory.retrieval_algo, config.task_memory.summary_algo):
        retire(uow, lesson, f"It helped {lesson.helpful} of the {ratings} times that it was judged.", "ReMe")


def retire(uow: UnitOfWork, lesson: KnowledgeEntry, reason: str, actor: str) -> None:
    """Retracts the lesson, so that it can still be restored."""
    if lesson.is_in_effect and not lesson.pinned:
        lesson.retracted, lesson.status = (uow.now, uow.tx.state.last_position), "retracted"
        uow.audit(lesson, "retire", reason, actor)
