"""Task memory: lessons, the three algorithms that create and find them, and their copies outside the store."""

from collections.abc import Sequence
from datetime import datetime

from erstwhile.knowledge.lessons import composition, keys, merge
from erstwhile.records.registry import Kind, SourceEpisode, register
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, knowledge
from erstwhile.text.json_text import compact_json, labels
from erstwhile.types.base import JsonObject
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.lessons import Draft, Lesson, LessonBody


class LessonKind(Kind[Lesson]):
    """Lessons are learned in the transaction that stores their source, and again only after an upgrade."""

    name = "lesson"
    plural = "lessons"
    id_prefix = keys.ID_PREFIX
    model = Lesson
    body_model = LessonBody
    evidence_model = Draft
    # A lesson submission holds the same text as its lesson.
    forgets_stated_sources = True

    def view(self, entry: KnowledgeEntry, common: JsonObject, now: datetime) -> Lesson:
        links = {
            "superseded_by": entry.body.get("corrected_by"),
            "supersedes": entry.body.get("corrects", [None])[0],
        }
        return super().view(entry, common | {"revision": common["revision"].model_copy(update=links)}, now)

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
            **{name.lower(): text for name, text in composition.reported_error(record).items()},
        )
        return f"{record.id} lesson{about}: {compact_json(record.content)}"

    def learn(self, uow: UnitOfWork, sources: Sequence[SourceEpisode]) -> None:
        merge.add_command_lessons(uow, [(source.entry, source.trace) for source in sources if source.trace])

    def outdated(self, tx: Transaction, after: int, limit: int) -> list[KnowledgeEntry]:
        return knowledge.rule_lessons_without_form(tx, after, limit)

    def refresh(self, uow: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
        merge.refresh(uow, entries)

    def update_status(self, uow: UnitOfWork, entry: KnowledgeEntry) -> None:
        if entry.retracted:
            merge.reopen_corrected(uow, [entry])
        merge.reopen(entry)

    def after_forgetting(self, uow: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
        merge.reopen_corrected(uow, entries)


register(LessonKind())
