"""Matching a new lesson with the earlier ones that it repeats or corrects."""

from erstwhile.knowledge.lessons.composition import keeps_wordings, wordings
from erstwhile.knowledge.lessons.keys import lesson_id, topic
from erstwhile.knowledge.reconciliation import comparison
from erstwhile.knowledge.reconciliation.comparison import Relation
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import knowledge, passages
from erstwhile.text.terms import query_terms
from erstwhile.types.filters import Scopes, Selection
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.lessons import Draft

_MAX_COMPARED = 20
# The classifiers see only the closest lessons, since each pair is a chance of an error.
_MAX_CLASSIFIED = 6
_MAX_QUERY_CHARACTERS = 300


def target_id(uow: UnitOfWork, scope: str | None, key: object, draft: Draft) -> str:
    """The lesson that a draft belongs to: the one with its key, or else one that it rewords."""
    id = lesson_id(scope, key)
    if draft.form not in ("stated", "model") or uow.with_ids([id]):
        return id
    repeated = [
        lesson
        for rank, lesson in enumerate(_similar(uow, scope, draft.content))
        # Reports of two errors are two lessons, however alike their advice.
        if (lesson.body.get("tool") == draft.tool or not draft.tool)
        and _relates(lesson, draft, "repeats", is_classified=rank < _MAX_CLASSIFIED and _loses_no_text(lesson, draft))
    ]
    return min(repeated, key=lambda lesson: (-lesson.support, lesson.position)).id if repeated else id


def _loses_no_text(lesson: KnowledgeEntry, draft: Draft) -> bool:
    """Whether both wordings would be kept, so that a merge needs no certainty."""
    is_stated = lesson.body["written_by"] == "caller" and not lesson.body.get("tool")
    return is_stated and keeps_wordings(draft) and not lesson.wording


def _relates(lesson: KnowledgeEntry, draft: Draft, relation: Relation, *, is_classified: bool) -> bool:
    return any(
        comparison.relate(text, draft.content, "instruction", by_rules_only=not is_classified) == relation
        for text in wordings(lesson.text)
    )


def _similar(uow: UnitOfWork, scope: str | None, text: str) -> list[KnowledgeEntry]:
    """The written lessons of a scope that share most words with a text, in that order."""
    tx, weights = uow.tx, dict.fromkeys(query_terms(text[:_MAX_QUERY_CHARACTERS]), 1.0)
    selection = Selection(kinds=["lesson"], scopes=Scopes(scope, with_shared=False))
    found = passages.with_vectors(tx, tx.store.matching(tx, weights, selection, _MAX_COMPARED)) if weights else []
    lessons = uow.track(knowledge.at(tx, {passage.position for passage, _ in found}).values())
    written = (lesson for lesson in lessons if lesson.topic == topic(scope, True) and lesson.is_in_effect)
    return sorted(written, key=lambda lesson: (-len(weights.keys() & query_terms(lesson.text)), lesson.position))


def supersede_corrected(uow: UnitOfWork, lesson: KnowledgeEntry, draft: Draft) -> None:
    """A model's lesson supersedes only another model's."""
    for rank, old in enumerate(_similar(uow, lesson.scope, draft.content)):
        may_close = draft.form == "stated" or (old.body["written_by"] == "model" and not old.pinned)
        if old is not lesson and may_close and _relates(old, draft, "closes", is_classified=rank < _MAX_CLASSIFIED):
            old.body, old.status = old.body | {"corrected_by": lesson.id}, "superseded"
            lesson.body = lesson.body | {"corrects": sorted({*lesson.body.get("corrects", ()), old.id})}
