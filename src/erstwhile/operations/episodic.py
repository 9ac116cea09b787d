"""The episodic tools: streams of events that agents and swarms append to and query."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Literal

from pydantic import Field

from erstwhile.log import index, reader, streams, writer
from erstwhile.operations import rendering
from erstwhile.operations.base import operation
from erstwhile.operations.session import PendingWrite, Session, Write
from erstwhile.store import Transaction, episodes
from erstwhile.store import filters as scopes
from erstwhile.store import streams as stream_rows
from erstwhile.text.hashing import new_id
from erstwhile.text.json_text import as_text, compact_json
from erstwhile.types.base import (
    MEGABYTE,
    Arguments,
    Count,
    Cursor,
    Name,
    Record,
    Scope,
    Tags,
    Time,
    Until,
    byte_size,
)
from erstwhile.types.episodes import Event, EventPage, LogEntry, Stream
from erstwhile.types.filters import ScopeArguments, Selection

_DEFAULT_PAGE_SIZE = 100
_PAGE_BYTES = 32 * MEGABYTE


class StreamReference(Arguments):
    memory_id: Name | None = Field(None, alias="memoryId", description="The memory's id. Give this or swarmId.")
    swarm_id: Name | None = Field(None, alias="swarmId", description="A swarm's id; its agents share one memory.")


class ScopedStream(StreamReference, ScopeArguments):
    pass


class CreateMemory(Write):
    title: Name
    scope: Name | None = Field(None, description="Its owner, and the default scope of its events.")


class ListMemories(ScopeArguments):
    include_archived: bool = Field(False, alias="includeArchived")
    cursor: Cursor = None
    limit: Count = 1000


class AppendEvent(Write, StreamReference):
    event_type: Name = Field(description="A category of your choosing, such as task_assigned.")
    emitting_agent_id: Name
    payload: Any = Field(description="A string or any JSON. Stored exactly, except for <private> text.")
    team_id: Name | None = None
    tags: Tags = Field(default_factory=list)
    scope: Scope = None

    def only_adds(self) -> bool:
        return True


class QueryEvents(ScopedStream):
    last_minutes: float | None = Field(None, alias="lastMinutes", gt=0)
    last_count: Count | None = Field(
        None, alias="lastCount", description="Only the last N that pass the other filters."
    )
    tags: Tags | None = None
    tag_mode: Literal["all", "any"] = Field("all", alias="tagMode")
    event_type: Name | None = None
    emitting_agent_id: Name | None = None
    team_id: Name | None = None
    since: Time | None = Field(None, description="At or after this time (ISO 8601).")
    until: Until | None = Field(None, description="At or before this time or day (ISO 8601).")
    cursor: Name | None = Field(None, description="nextCursor or resumeCursor from an earlier reply.")
    limit: Count | None = Field(None, description=f"Page size. Default: lastCount, else {_DEFAULT_PAGE_SIZE}.")


class ArchiveMemory(Write, ScopedStream):
    pass


class UnarchiveMemory(Write, ScopedStream):
    pass


class UpdateTitle(Write, ScopedStream):
    title: Name


class Memories(Record):
    memories: list[Stream]
    next_cursor: str | None = None
    notices: list[str] = Field(default_factory=list)


class EventTypes(Record):
    event_types: list[str]


class TagList(Record):
    tags: list[str]


class Agents(Record):
    agents: list[str]


def _render_memories(result: Memories) -> str:
    lines = [*map(rendering.stream, result.memories), *rendering.next_page(result.next_cursor)]
    return rendering.listing(lines, "No memories.", result.notices)


@operation("episodic_create_memory", "write", rendering.stream)
def create_memory(session: Session, args: CreateMemory) -> Stream:
    """Start a new episodic memory: a titled, ordered log of events for one project, session or task. Returns its id.
    A swarm needs no such step: its first event creates its memory."""
    return _write_stream(session, args, lambda tx, now: streams.create(tx, args.title, now, args.scope))


@operation("episodic_list_memories", "read", _render_memories, match_fields=("memories",))
def list_memories(session: Session, args: ListMemories) -> Memories:
    """List the episodic memories with their ids, titles and event counts. Archived ones appear only if asked for."""
    with session.read() as tx:
        after = reader.parse_cursor(args.cursor)[0]
        memories, last = stream_rows.page(tx, after, args.limit, with_archived=args.include_archived)
        return Memories(memories=stream_rows.with_visible_counts(tx, memories), next_cursor=str(last) if last else None)


@operation("episodic_get_memory", "read", rendering.stream, by_id=True)
def get_memory(session: Session, args: ScopedStream) -> Stream:
    """Get one episodic memory's title, event count and state. For its events, use episodic_query_events."""
    with session.read() as tx:
        return stream_rows.with_visible_counts(tx, [streams.get(tx, args.memory_id, args.swarm_id)])[0]


@operation("episodic_append_event", "write", rendering.event)
def append_event(session: Session, args: AppendEvent) -> Event:
    """Record something that happened in an episodic memory, for you and other agents to read. Events never change,
    and memory_recall finds them too."""
    return append_events([(session, args)])[0]


def append_events(calls: Sequence[tuple[Session, AppendEvent]]) -> list[Event]:
    """Stores the events of several calls to one workspace in one transaction, in order. If one fails, all do."""
    appender = writer.Appender()
    writes, texts = [], []
    for session, args in calls:
        payload = args.payload
        session.check_size("payload", byte_size(payload if isinstance(payload, str) else compact_json(payload)))
        content = as_text(payload)[: 2 * session.config.limits.content_bytes]
        texts.append(index.Text(content))
        writes.append(PendingWrite(session.scopes, args, partial(_append, appender, args, content), session.scoped_key))
    stored = calls[0][0].write_together(writes, texts, appender.save)
    return [
        Event.model_validate(_event_fields(args) | {"emitting_agent_id": args.emitting_agent_id} | receipt)
        for (_, args), receipt in zip(calls, stored, strict=True)
    ]


def _event_fields(args: AppendEvent) -> dict[str, Any]:
    return {"event_type": args.event_type, "team_id": args.team_id, "tags": args.tags, "payload": args.payload}


def _append(
    appender: writer.Appender, args: AppendEvent, content: str, tx: Transaction, now: datetime
) -> dict[str, str]:
    stream, scope = appender.place(tx, args.memory_id, args.swarm_id, args.scope, now)
    entry = LogEntry(
        id=new_id("ep"),
        type="event",
        content=content,
        timestamp=now,
        recorded_at=now,
        stream=stream,
        scope=scope,
        author=args.emitting_agent_id,
        position=tx.state.last_position + 1,
        **_event_fields(args),
    )
    appender.add(tx, entry)
    return {"id": entry.id, "timestamp": now.isoformat(), "memory_id": stream, "cursor": str(entry.position)}


@operation("episodic_query_events", "read", rendering.events, match_fields=("events",))
def query_events(session: Session, args: QueryEvents) -> EventPage:
    """Read an episodic memory's events, oldest first. All the filters given must hold. Use lastCount for the latest
    events. To search by meaning or keyword, use memory_recall instead."""
    with session.read() as tx:
        stream = streams.find(tx, args.memory_id, args.swarm_id)
        return events_page(tx, args, session.now(), stream and streams.active(stream), _PAGE_BYTES, everywhere=False)


def events_page(
    tx: Transaction, args: QueryEvents, now: datetime, stream: Stream | None, max_bytes: int, *, everywhere: bool
) -> EventPage:
    """The events of a stream, or of all that are active."""
    filters = (args.event_type, args.emitting_agent_id, args.team_id, args.tags, args.scope)
    filtered = any((*filters, args.since, args.until, args.last_minutes, args.last_count))
    if stream is None and not everywhere:
        start = str(reader.parse_cursor(args.cursor)[0])
        return EventPage(events=[], total=0, filtered=filtered, next_cursor=None, resume_cursor=start)
    selection = Selection(
        stream=stream.id if stream else None,
        hides_archived=stream is None,
        event_type=args.event_type,
        author=args.emitting_agent_id,
        team_id=args.team_id,
        tags=args.tags,
        any_tag=args.tag_mode == "any",
        since=max(filter(None, [args.since, _minutes_before(now, args.last_minutes)]), default=None),
        until=args.until,
        scopes=scopes.effective(tx),
    )
    limit = args.limit or args.last_count or _DEFAULT_PAGE_SIZE
    page = reader.page(tx, selection, args.cursor, limit, args.last_count, max_bytes)
    return EventPage(
        events=[Event.of(entry) for entry in page.entries],
        total=_total(tx, stream),
        filtered=filtered,
        next_cursor=page.next_cursor,
        resume_cursor=page.resume_cursor,
    )


def _total(tx: Transaction, stream: Stream | None) -> int:
    return stream_rows.with_visible_counts(tx, [stream])[0].event_count if stream else stream_rows.active_events(tx)


def _minutes_before(now: datetime, minutes: float | None) -> datetime | None:
    try:
        return None if minutes is None else now - timedelta(minutes=minutes)
    except OverflowError:
        return datetime.min.replace(tzinfo=UTC)


@operation("episodic_get_event_types", "read", rendering.as_json)
def get_event_types(session: Session, args: ScopedStream) -> EventTypes:
    """List the distinct event types in an episodic memory, to learn what episodic_query_events can filter by."""
    return EventTypes(event_types=_distinct(session, args, episodes.event_types))


@operation("episodic_get_tags", "read", rendering.as_json)
def get_tags(session: Session, args: ScopedStream) -> TagList:
    """List the distinct tags in an episodic memory, to learn what episodic_query_events can filter by."""
    return TagList(tags=_distinct(session, args, episodes.tags))


@operation("episodic_get_agents", "read", rendering.as_json)
def get_agents(session: Session, args: ScopedStream) -> Agents:
    """List the ids of the agents that have written to an episodic memory."""
    return Agents(agents=_distinct(session, args, episodes.authors))


@operation("episodic_archive_memory", "write", rendering.stream)
def archive_memory(session: Session, args: ArchiveMemory) -> Stream:
    """Archive an episodic memory. Nothing is deleted, but it is hidden from listings and recall, and rejects appends
    and queries until episodic_unarchive_memory."""
    return _change(session, args, archived=True)


@operation("episodic_unarchive_memory", "write", rendering.stream)
def unarchive_memory(session: Session, args: UnarchiveMemory) -> Stream:
    """Make an archived episodic memory active again, with all its events."""
    return _change(session, args, archived=False)


@operation("episodic_update_title", "write", rendering.stream)
def update_title(session: Session, args: UpdateTitle) -> Stream:
    """Rename an episodic memory. Its id and events stay as they are."""
    return _change(session, args, title=args.title)


def _distinct(session: Session, args: ScopedStream, read: Callable[[Transaction, Selection], list[str]]) -> list[str]:
    with session.read() as tx:
        stream = streams.find(tx, args.memory_id, args.swarm_id)
        return read(tx, Selection(stream=streams.active(stream).id, scopes=scopes.effective(tx))) if stream else []


def _change(session: Session, args: ArchiveMemory | UnarchiveMemory | UpdateTitle, **values: object) -> Stream:
    def change(tx: Transaction, now: datetime) -> Stream:
        stream = streams.change(tx, streams.get_owned(tx, args.memory_id, args.swarm_id), now, **values)
        return stream_rows.with_visible_counts(tx, [stream])[0]

    return _write_stream(session, args, change)


def _write_stream(session: Session, args: Write, action: Callable[[Transaction, datetime], Stream]) -> Stream:
    return Stream.model_validate(session.write(args, lambda tx, now: action(tx, now).model_dump(mode="json")))
