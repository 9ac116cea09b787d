"""Merging drafts into lessons, and rebuilding a lesson when its evidence changes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from erstwhile.knowledge.lessons import commands, drafts
from erstwhile.knowledge.lessons.composition import compose, update_confidence
from erstwhile.knowledge.lessons.drafts import KeyedDraft
from erstwhile.knowledge.lessons.keys import lesson_id, topic
from erstwhile.knowledge.lessons.matching import supersede_corrected, target_id
from erstwhile.records.evidence import by_record, evidence_of, newest_first, source_identity
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import evidence
from erstwhile.text.times import parse_time
from erstwhile.traces.commands import command_of
from erstwhile.traces.memory_calls import without_memory_calls
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import Evidence, KnowledgeEntry
from erstwhile.types.lessons import Algorithm, Draft, submission_of
from erstwhile.types.traces import Trace, trace_of

_EVIDENCE_SAMPLE = 30


def drafts_of(entry: LogEntry, algorithm: Algorithm) -> Iterator[KeyedDraft]:
    """ACE records only errors. The other algorithms also assess approaches, and compare attempts at a task."""
    if submission := submission_of(entry):
        yield drafts.stated(entry, submission, algorithm)
        yield from drafts.attempt(drafts.as_trace(submission), algorithm) if algorithm != "ACE" else ()
    elif trace := trace_of(entry):
        trace = without_memory_calls(trace)
        # A coding run's sequence of tools says nothing about its approach.
        has_approach = algorithm != "ACE" and not any(map(command_of, trace.tool_graph))
        drafters = [drafts.errors, commands.drafts, *([drafts.approach, drafts.attempt] if has_approach else [])]
        yield from chain.from_iterable(drafter(trace, algorithm) for drafter in drafters)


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


def add_command_lessons(uow: UnitOfWork, runs: Sequence[tuple[LogEntry, Trace]]) -> None:
    """Draws command lessons from the coding runs that an earlier release read only by their tools' names."""
    coding = [(entry, trace) for entry, trace in runs if any(map(command_of, trace.tool_graph))]
    if not coding:
        return
    rows = [row for row in evidence.from_sources(uow.tx, [entry.id for entry, _ in coding]) if row.kind == "lesson"]
    old_rows = [row for row in rows if row.detail["form"] in ("error", "approach", "attempt")]
    current = {row.source for row in rows if row.detail["form"] in ("command", "command_error")}
    algorithms = {row.source: row.detail["algorithm"] for row in old_rows if row.source not in current}
    for entry, trace in coding:
        if entry.id in algorithms:
            found = commands.drafts(trace, algorithms[entry.id])
            add(uow, entry, [(lesson_id(entry.scope, key), draft) for key, draft in found])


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
            supersede_corrected(uow, lesson, chosen[row.record])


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
