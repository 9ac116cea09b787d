"""Closing the loop: lessons are credited with how the runs that were given them turned out."""

import re
import secrets
from collections.abc import Sequence

from erstwhile.config import Config
from erstwhile.knowledge import using
from erstwhile.knowledge.shelf import Shelf
from erstwhile.lessons.keeping import weigh
from erstwhile.model.knowledge import KnowledgeEntry
from erstwhile.model.scopes import Scopes
from erstwhile.store import knowledge, tombstones
from erstwhile.text.hashing import digest

_PREFIX = "lesson_"
_DIGITS = 10
_RETRIEVAL = re.compile(rf"ret_[0-9a-f]{{8}}_((?:[0-9a-f]{{{_DIGITS}}})*)")
_JUDGED_BEFORE_RETIRING = 5


def retrieval_id(lesson_ids: Sequence[str]) -> str:
    """It names its lessons itself, so that retrieving writes nothing and works with a read key."""
    return f"ret_{secrets.token_hex(4)}_{''.join(id.removeprefix(_PREFIX)[:_DIGITS] for id in lesson_ids)}"


def is_retrieval(id: str) -> bool:
    return bool(_RETRIEVAL.fullmatch(id))


def handed_out(shelf: Shelf, retrieval: str, scopes: Scopes) -> list[KnowledgeEntry]:
    named = match[1] if (match := _RETRIEVAL.fullmatch(retrieval)) else ""
    starts = dict.fromkeys(_PREFIX + named[at : at + _DIGITS] for at in range(0, len(named), _DIGITS))
    found = shelf.take(entry for start in starts for entry in knowledge.with_id_starting(shelf.tx, start))
    return [one for one in found if one.status != "candidate" and one.scope in scopes]


def credit_retrieval(shelf: Shelf, retrieval: str, helpful: bool | None, scopes: Scopes, config: Config) -> bool:
    """A retrieval is judged once, whether by feedback or by a trace. False if it had been."""
    mark = digest("credited", retrieval)
    if tombstones.among(shelf.tx, [mark]):
        return False
    lessons = handed_out(shelf, retrieval, scopes)
    tombstones.add(shelf.tx, [mark] if lessons else [])
    for lesson in lessons:
        credit(shelf, lesson, helpful, config)
    return True


def credit(shelf: Shelf, lesson: KnowledgeEntry, helpful: bool | None, config: Config) -> None:
    """None is for a run that neither succeeded nor failed."""
    (lesson,) = shelf.take([lesson])
    if helpful is None:
        lesson.body = lesson.body | {"neutral": lesson.body.get("neutral", 0) + 1}
        return
    using.credit(shelf, lesson, helpful, config.retention)
    weigh(lesson)
    judged = lesson.helpful + lesson.harmful
    is_useless = judged >= _JUDGED_BEFORE_RETIRING and 2 * lesson.helpful < judged
    if is_useless and not helpful and "ReMe" in (config.task_memory.retrieval_algo, config.task_memory.summary_algo):
        retire(shelf, lesson, f"It helped {lesson.helpful} of the {judged} times that it was judged.", "ReMe")


def retire(shelf: Shelf, lesson: KnowledgeEntry, reason: str, actor: str) -> None:
    """As a retraction, so that it can be restored."""
    if lesson.stands and not lesson.pinned:
        lesson.retracted, lesson.status = (shelf.now, shelf.tx.state.last_position), "retracted"
        shelf.note(lesson, "retire", reason, actor)
