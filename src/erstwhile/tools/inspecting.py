"""Operations for looking through knowledge, and tracing it back to its episodes."""

from typing import Annotated

from pydantic import Field

from erstwhile.knowledge import views
from erstwhile.log.reading import parse_cursor
from erstwhile.model.episodes import KNOWLEDGE_KINDS, KnowledgeKind
from erstwhile.model.fields import Count, Cursor, Name, OneOrMany
from erstwhile.model.knowledge import KnowledgeStatus, SourcePage
from erstwhile.model.learning import KnowledgePage
from erstwhile.model.scopes import ScopeArguments
from erstwhile.store import knowledge
from erstwhile.tools import records, rendering_knowledge
from erstwhile.tools.operation import operation
from erstwhile.tools.session import Session


class _Paged(ScopeArguments):
    cursor: Cursor = None
    limit: Count = 100


class ListKnowledge(_Paged):
    type: Annotated[list[KnowledgeKind], OneOrMany] | None = Field(None, description="Any of these kinds.")
    status: Annotated[list[KnowledgeStatus], OneOrMany] | None = Field(
        None, description="Default: active or contested."
    )
    newest: bool = Field(False, description="Start from the newest instead of the oldest.")


class ListSources(_Paged):
    id: Name


@operation("memory_knowledge", "read", rendering_knowledge.page, finds=("facts", "competences", "plans", "lessons"))
def list_knowledge(session: Session, args: ListKnowledge) -> KnowledgePage:
    """List facts, competences, plans and lessons, in the order in which they first had support."""
    session.task_memory.keep_file(session.workspace)
    statuses = args.status or ["active", "contested"]
    with session.read() as tx:
        at, kinds = parse_cursor(args.cursor)[0], args.type
        found = (
            knowledge.newest(tx, at, args.limit + 1, kinds=kinds or KNOWLEDGE_KINDS, statuses=statuses)
            if args.newest
            else knowledge.page(tx, at, args.limit + 1, kinds=kinds, statuses=statuses)
        )
        viewer, shown = session.viewer(tx), found[: args.limit]
        return KnowledgePage(
            facts=[viewer.fact(entry) for entry in shown if entry.kind == "fact"],
            competences=[viewer.competence(entry) for entry in shown if entry.kind == "competence"],
            plans=[viewer.plan(entry) for entry in shown if entry.kind == "plan"],
            lessons=[viewer.lesson(entry) for entry in shown if entry.kind == "lesson"],
            next_cursor=str(shown[-1].position) if len(found) > args.limit else None,
        )


@operation("memory_sources", "read", rendering_knowledge.sources)
def list_sources(session: Session, args: ListSources) -> SourcePage:
    """List the episodes that a piece of knowledge rests on, newest first, and say which have been pruned."""
    skipped = parse_cursor(args.cursor)[0]
    with session.read() as tx:
        found = views.sources(tx, views.get(tx, records.find(tx, args.id).id), skipped, args.limit + 1)
    return SourcePage(
        sources=found[: args.limit], next_cursor=str(skipped + args.limit) if len(found) > args.limit else None
    )
