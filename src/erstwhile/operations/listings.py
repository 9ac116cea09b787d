"""Paged listings of knowledge and of its sources."""

from typing import Annotated

from pydantic import Field

from erstwhile.log.reader import parse_cursor
from erstwhile.operations import rendering
from erstwhile.operations.base import operation
from erstwhile.operations.session import Session
from erstwhile.records import registry, views
from erstwhile.store import knowledge
from erstwhile.types.base import Count, Cursor, Name, OneOrMany
from erstwhile.types.consolidation import KnowledgePage
from erstwhile.types.episodes import KNOWLEDGE_KINDS, KnowledgeKind
from erstwhile.types.filters import ScopeArguments
from erstwhile.types.knowledge import Knowledge, KnowledgeStatus, SourcePage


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


@operation(
    "memory_knowledge", "read", rendering.knowledge_page, match_fields=tuple(kind.plural for kind in registry.kinds())
)
def list_knowledge(session: Session, args: ListKnowledge) -> KnowledgePage:
    """List facts, competences, plans and lessons, in the order in which they first had support."""
    session.refresh_lessons()
    statuses = args.status or ["active", "contested"]
    with session.read() as tx:
        position, kinds = parse_cursor(args.cursor)[0], args.type
        entries = (
            knowledge.newest(tx, position, args.limit + 1, kinds=kinds or KNOWLEDGE_KINDS, statuses=statuses)
            if args.newest
            else knowledge.page(tx, position, args.limit + 1, kinds=kinds, statuses=statuses)
        )
        viewer, page = session.viewer(tx), entries[: args.limit]
        lists = {
            kind.plural: [viewer.view(entry, Knowledge) for entry in page if entry.kind == kind.name]
            for kind in registry.kinds()
        }
    next_cursor = str(page[-1].position) if len(entries) > args.limit else None
    return KnowledgePage.model_validate({**lists, "next_cursor": next_cursor})


@operation("memory_sources", "read", rendering.sources)
def list_sources(session: Session, args: ListSources) -> SourcePage:
    """List the episodes that support a knowledge record, newest first, and say which have been pruned."""
    offset = parse_cursor(args.cursor)[0]
    with session.read() as tx:
        sources = views.sources(tx, views.get(tx, views.find_record(tx, args.id).id), offset, args.limit + 1)
    return SourcePage(
        sources=sources[: args.limit], next_cursor=str(offset + args.limit) if len(sources) > args.limit else None
    )
