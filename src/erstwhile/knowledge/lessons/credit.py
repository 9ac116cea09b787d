"""Crediting lessons with the outcomes of the runs that used them."""

import re
import secrets
from collections.abc import Sequence

from erstwhile.config import Config
from erstwhile.knowledge.lessons.merge import ID_PREFIX, update_confidence
from erstwhile.records import unit_of_work
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import knowledge, tombstones
from erstwhile.text.hashing import digest
from erstwhile.types.filters import Scopes
from erstwhile.types.knowledge import KnowledgeEntry

_PREFIX = f"{ID_PREFIX}_"
_ID_DIGITS = 10
_RETRIEVAL_ID = re.compile(rf"ret_[0-9a-f]{{8}}_((?:[0-9a-f]{{{_ID_DIGITS}}})*)")
_MIN_RATINGS_TO_RETIRE = 5


def retrieval_id(lesson_ids: Sequence[str]) -> str:
    """The id encodes its lessons, so that retrieving writes nothing and works with a read key."""
    return f"ret_{secrets.token_hex(4)}_{''.join(id.removeprefix(_PREFIX)[:_ID_DIGITS] for id in lesson_ids)}"


def is_retrieval(id: str) -> bool:
    return bool(_RETRIEVAL_ID.fullmatch(id))


def retrieved_lessons(uow: UnitOfWork, retrieval: str, scopes: Scopes) -> list[KnowledgeEntry]:
    digits = match[1] if (match := _RETRIEVAL_ID.fullmatch(retrieval)) else ""
    prefixes = dict.fromkeys(
        _PREFIX + digits[offset : offset + _ID_DIGITS] for offset in range(0, len(digits), _ID_DIGITS)
    )
    lessons = uow.track(entry for prefix in prefixes for entry in knowledge.with_id_starting(uow.tx, prefix))
    return [lesson for lesson in lessons if lesson.status != "candidate" and lesson.scope in scopes]


def credit_retrieval(uow: UnitOfWork, retrieval: str, helpful: bool | None, scopes: Scopes, config: Config) -> bool:
    """A retrieval is credited once, by feedback or by a trace. Returns False if it was already credited."""
    mark = digest("credited", retrieval)
    if tombstones.among(uow.tx, [mark]):
        return False
    lessons = retrieved_lessons(uow, retrieval, scopes)
    tombstones.add(uow.tx, [mark] if lessons else [])
    for lesson in lessons:
        credit(uow, lesson, helpful, config)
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
