"""The tools that connect episodes by ticket, entity or time."""

from typing import Annotated

from pydantic import Field

from erstwhile.log import reader
from erstwhile.operations import rendering
from erstwhile.operations.base import operation
from erstwhile.operations.session import Session
from erstwhile.records import views
from erstwhile.search import entities
from erstwhile.store import evidence
from erstwhile.store import tasks as task_rows
from erstwhile.text.terms import fold
from erstwhile.types import conventions
from erstwhile.types.base import Name, OneOrMany, Record
from erstwhile.types.entities import EntityView
from erstwhile.types.episodes import EntityKind, EpisodeType
from erstwhile.types.filters import Filters, ScopeArguments
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.search import Related, Task


class ListTasks(ScopeArguments):
    status: Annotated[list[Name], OneOrMany] | None = Field(
        None, description="Any of todo, in_progress, in_review, blocked, done and cancelled, in any common spelling."
    )
    assignee: Name | None = None
    ticket_id: Name | None = None


class Tasks(Record):
    tasks: list[Task]
    notices: list[str] = Field(default_factory=list)


class GetEntity(ScopeArguments):
    name: Name = Field(description="A person, technology, feature, file, ticket or other name, in any spelling.")
    kind: EntityKind | None = Field(None, description="For a name with several meanings. Default: the most mentioned.")
    limit: int = Field(50, ge=1, le=1000, description="How many of the latest episodes the timeline holds.")
    sample: int = Field(1000, ge=1, le=1000, description="Neighbours come from at least this many episodes.")


class FindRelated(ScopeArguments):
    id: Name = Field(description="An episode, such as an incident or a deployment.")
    hours: float = Field(168, gt=0, description="How far before and after it to look.")
    k: int = Field(10, ge=1, le=1000)
    type: Annotated[list[EpisodeType], OneOrMany] | None = Field(None, description="Any of these types.")


class RelatedEpisodes(Record):
    related: list[Related]


def _render_tasks(result: Tasks) -> str:
    return rendering.listing(map(rendering.task, result.tasks), "No tasks.", result.notices)


@operation("memory_tasks", "read", _render_tasks, match_fields=("tasks",))
def tasks(session: Session, args: ListTasks) -> Tasks:
    """List tickets with their current status, assignee and history, most recently changed first. Use it for what is
    in progress, blocked or done. To change one, remember a task with its ticket_id and new status in metadata."""
    statuses = set(map(conventions.task_status, args.status or ()))
    with session.read() as tx:
        wanted = None if args.ticket_id is None else _bare(args.ticket_id)
        tickets = None if wanted is None else task_rows.with_ids(tx, {wanted, f"@{wanted}"})
        states = [
            state
            for state in task_rows.states(tx, reader.selection(tx, Filters()), tickets).values()
            if (not statuses or state.now.status in statuses)
            and is_named(state.now.assignee, args.assignee)
            and is_named(state.latest.ticket_id, args.ticket_id)
        ]
        states.sort(key=lambda state: (state.latest.timestamp, state.latest.position), reverse=True)
        return Tasks(tasks=task_rows.as_tasks(tx, states))


def is_named(value: str | None, expected: str | None) -> bool:
    return expected is None or fold(value or "").removeprefix("@") == _bare(expected)


def _bare(name: str) -> str:
    return fold(name).strip().removeprefix("@")


@operation("memory_entity", "read", rendering.entity)
def entity(session: Session, args: GetEntity) -> EntityView:
    """Get what is known about an entity: the episodes that mention it, in order, the entities it appears with, and
    the claims about it."""
    with session.read() as tx:
        return entities.entity(tx, args.name, reader.selection(tx, Filters()), args.limit, args.sample, args.kind)


@operation(
    "memory_related", "read", lambda result: "\n".join(map(rendering.related, result.related)) or "Nothing related."
)
def related(session: Session, args: FindRelated) -> RelatedEpisodes:
    """Find what happened near an episode and shares its entities, such as the change behind a deployment or the
    deployment before an incident. Closest first. Wiki links are followed at any distance in time."""
    with session.read() as tx:
        id = args.id
        if isinstance(views.find_record(tx, id), KnowledgeEntry):
            # A knowledge record has no single time, so its latest source is used.
            id = next(
                (source for source, is_stored in reversed(evidence.sources(tx, id, 100).items()) if is_stored), ""
            )
            if not id:
                return RelatedEpisodes(related=[])
        entry, selection = reader.get(tx, id), reader.selection(tx, Filters(type=args.type))
        return RelatedEpisodes(related=entities.related(tx, entry, selection, args.hours, args.k))
