"""Crediting lessons with the outcomes of the runs that used them."""

from erstwhile.config import Config
from erstwhile.knowledge.lessons.composition import status_of, update_confidence
from erstwhile.knowledge.lessons.following import is_followed
from erstwhile.records import unit_of_work
from erstwhile.records.retrievals import is_retrieval, retrieved, without_records
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import tombstones
from erstwhile.text.hashing import digest
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Scopes
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.traces import Trace, trace_of

HELPFUL_BY_OUTCOME = {"success": True, "failure": False}
_MIN_RATINGS_TO_RETIRE = 5


def credit_retrieval(uow: UnitOfWork, retrieval: str, helpful: bool, scopes: Scopes, config: Config) -> bool:
    """A retrieval is credited once, by feedback or by a trace. Returns False if it was already credited."""
    mark = digest("credited", retrieval)
    if tombstones.among(uow.tx, [mark]):
        return False
    records = retrieved(uow.tx, retrieval, scopes)
    tombstones.add(uow.tx, [mark] if records else [])
    for record in records:
        _credit_record(uow, record, helpful, config)
    return True


def credit_run(uow: UnitOfWork, entry: LogEntry, trace: Trace, old: LogEntry | None, config: Config) -> list[str]:
    """Credits a trace's retrievals with its outcome, in place of the credit that its `old` version gave.

    Returns the retrievals that no one had credited, less the lessons that the run did not follow.
    """
    tx, calls, helpful = uow.tx, trace.tool_graph, HELPFUL_BY_OUTCOME.get(trace.outcome)
    released = _take_back(uow, old) if old else set()
    first_credited = []
    for retrieval in filter(is_retrieval, dict.fromkeys(trace.retrieval_ids)):
        mark = digest("credited", retrieval)
        if retrieval not in released and tombstones.among(tx, [mark]):
            continue
        records, ignored = retrieved(tx, retrieval, Scopes(entry.scope)), []
        for record in records:
            if isinstance(record, KnowledgeEntry) and record.kind == "lesson" and not is_followed(record, calls):
                ignored.append(record.id)
            else:
                _credit_record(uow, record, helpful, config)
        # A lesson's text changes, so whether it was followed is recorded and not worked out again.
        marks = [mark, _run_mark(entry, retrieval), *(_run_mark(entry, id) for id in ignored)]
        tombstones.add(tx, marks if records else [])
        if retrieval not in released and (followed := without_records(retrieval, ignored)):
            first_credited.append(followed)
    return first_credited


def _run_mark(entry: LogEntry, id: str) -> str:
    """With a retrieval's id, the mark that this trace credited it. With a lesson's, that the trace ignored it."""
    return digest("credited by", entry.id, id)


def _take_back(uow: UnitOfWork, entry: LogEntry) -> set[str]:
    """Removes the counts that a trace gave, and returns the retrievals that it had credited."""
    if (trace := trace_of(entry)) is None:
        return set()
    helpful = HELPFUL_BY_OUTCOME.get(trace.outcome)
    released = {id for id in trace.retrieval_ids if tombstones.among(uow.tx, [_run_mark(entry, id)])}
    for retrieval in sorted(released):
        records = retrieved(uow.tx, retrieval, Scopes(entry.scope))
        for record in uow.track(record for record in records if isinstance(record, KnowledgeEntry)):
            if tombstones.among(uow.tx, [_run_mark(entry, record.id)]):
                continue
            record.helpful = max(record.helpful - (helpful is True), 0)
            record.harmful = max(record.harmful - (helpful is False), 0)
            if record.kind == "lesson":
                record.body = record.body | {"neutral": max(record.body.get("neutral", 0) - (helpful is None), 0)}
                update_confidence(record)
                _restore_if_useful(uow, record)
    return released


def _restore_if_useful(uow: UnitOfWork, lesson: KnowledgeEntry) -> None:
    decisions = [line for line in lesson.audit if line.actor != "consolidation"]
    was_retired = lesson.retracted and decisions and (decisions[-1].action, decisions[-1].actor) == ("retire", "ReMe")
    if was_retired and not _is_useless(lesson):
        lesson.retracted = None
        lesson.status = status_of(lesson)
        uow.audit(lesson, "restore", "A failure that was counted against it has another outcome now.", "ReMe")


def _is_useless(lesson: KnowledgeEntry) -> bool:
    ratings = lesson.helpful + lesson.harmful
    return ratings >= _MIN_RATINGS_TO_RETIRE and 2 * lesson.helpful < ratings


def _credit_record(uow: UnitOfWork, record: LogEntry | KnowledgeEntry, helpful: bool | None, config: Config) -> None:
    if isinstance(record, KnowledgeEntry) and record.kind == "lesson":
        credit(uow, record, helpful, config)
    elif helpful is not None:
        unit_of_work.credit(uow, record, helpful, config.retention)


def credit(uow: UnitOfWork, lesson: KnowledgeEntry, helpful: bool | None, config: Config) -> None:
    """`helpful` is None for a run that neither succeeded nor failed."""
    (lesson,) = uow.track([lesson])
    if helpful is None:
        lesson.body = lesson.body | {"neutral": lesson.body.get("neutral", 0) + 1}
        return
    unit_of_work.credit(uow, lesson, helpful, config.retention)
    update_confidence(lesson)
    algorithms = (config.task_memory.retrieval_algo, config.task_memory.summary_algo)
    if _is_useless(lesson) and not helpful and "ReMe" in algorithms:
        ratings = lesson.helpful + lesson.harmful
        retire(uow, lesson, f"It helped {lesson.helpful} of the {ratings} times that it was judged.", "ReMe")


def vote(uow: UnitOfWork, lesson: KnowledgeEntry, helpful: bool, config: Config) -> None:
    """Feedback that names the lesson itself, and not a retrieval or a run that it was one part of."""
    (lesson,) = uow.track([lesson])
    # A pinned lesson is served whatever its rank, so the vote alone would change nothing.
    if not helpful and lesson.pinned and lesson.scope in uow.tx.scopes.owned:
        unit_of_work.pin(uow, lesson, False)
        retire(uow, lesson, "It was marked harmful while it was pinned.", "feedback")
    credit(uow, lesson, helpful, config)


def retire(uow: UnitOfWork, lesson: KnowledgeEntry, reason: str, actor: str) -> None:
    """Retracts the lesson, so that it can still be restored."""
    if lesson.is_in_effect and not lesson.pinned:
        lesson.retracted, lesson.status = (uow.now, uow.tx.state.last_position), "retracted"
        uow.audit(lesson, "retire", reason, actor)
