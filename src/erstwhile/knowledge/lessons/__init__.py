"""Task memory: lessons, the three algorithms that create and find them, and their copies outside the store."""

from collections.abc import Sequence

from erstwhile.knowledge.lessons import merge
from erstwhile.records.registry import Kind, register
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.text.json_text import compact_json, labels
from erstwhile.types.base import JsonObject
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.lessons import Draft, Lesson, LessonBody


class LessonKind(Kind[Lesson]):
    """Lessons are learned in the transaction that stores their source, so consolidation adds none."""

    name = "lesson"
    plural = "lessons"
    id_prefix = merge.ID_PREFIX
    model = Lesson
    body_model = LessonBody
    evidence_model = Draft
    # A lesson submission holds the same text as its lesson.
    forgets_stated_sources = True

    def detail(self, record: Lesson) -> JsonObject:
        fields = super().detail(record)
        # In a reply, the field `error` means that the call failed.
        fields["tool_error"] = fields.pop("error")
        return fields

    def render(self, record: Lesson) -> str:
        adds_occasion = record.written_by != "rules" and record.when_to_use.rstrip("…") not in record.content
        about = labels(
            status=None if record.revision.status == "active" else record.revision.status,
            section=record.section,
            scope=record.scope,
            helpful=record.helpful,
            harmful=record.harmful,
            sources=record.support,
            when=record.when_to_use if adds_occasion else None,
            **{name.lower(): text for name, text in merge.reported_error(record).items()},
        )
        return f"{record.id} lesson{about}: {compact_json(record.content)}"

    def refresh(self, uow: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
        merge.refresh(uow, entries)


register(LessonKind())
