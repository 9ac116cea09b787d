"""Crediting lessons with the outcomes of the runs that used them."""

from erstwhile.config import Config
from erstwhile.knowledge.lessons.composition import update_confidence
from erstwhile.records import unit_of_work
from erstwhile.records.retrievals import retrieved
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import tombstones
from erstwhile.text.hashing import digest
from erstwhile.types.filters import Scopes
from erstwhile.types.knowledge import KnowledgeEntry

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
