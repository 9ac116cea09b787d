"""Matching a new lesson with the earlier ones that it repeats or corrects."""

from erstwhile.knowledge.lessons import reconciliation
from erstwhile.knowledge.lessons.keys import lesson_id, topic
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import knowledge, passages
from erstwhile.text.terms import query_terms
from erstwhile.types.filters import Scopes, Selection
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.lessons import Draft

_MAX_COMPARED = 20
_MAX_QUERY_CHARACTERS = 300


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
    tx, weights = uow.tx, dict.fromkeys(query_terms(text[:_MAX_QUERY_CHARACTERS]), 1.0)
    selection = Selection(kinds=["lesson"], scopes=Scopes(scope, with_shared=False))
    found = passages.with_vectors(tx, tx.store.matching(tx, weights, selection, _MAX_COMPARED)) if weights else []
    lessons = uow.track(knowledge.at(tx, {passage.position for passage, _ in found}).values())
    written = (lesson for lesson in lessons if lesson.topic == topic(scope, True) and lesson.is_in_effect)
    return sorted(written, key=lambda lesson: (-lesson.support, lesson.position))


def supersede_corrected(uow: UnitOfWork, lesson: KnowledgeEntry, draft: Draft) -> None:
    """A model's lesson supersedes only another model's."""
    for old in _similar(uow, lesson.scope, draft.content):
        may_close = draft.form == "stated" or (old.body["written_by"] == "model" and not old.pinned)
        if old is not lesson and may_close and reconciliation.relate(old.text, draft.content) == "closes":
            old.body, old.status = old.body | {"corrected_by": lesson.id}, "superseded"
            lesson.body = lesson.body | {"corrects": sorted({*lesson.body.get("corrects", ()), old.id})}
