"""Streams, and episodes seen as their events."""

from datetime import datetime
from typing import Any

from pydantic import Field

from erstwhile.model.episodes import LogEntry
from erstwhile.model.fields import Record


class Stream(Record):
    """An ordered sequence of episodes: the "memory" of the episodic tools."""

    id: str
    title: str
    created_at: datetime = Field(alias="createdAt")
    updated_at: datetime = Field(alias="updatedAt")
    archived: bool = False
    event_count: int = Field(0, alias="eventCount")
    swarm_id: str | None = Field(None, alias="swarmId")
    scope: str | None = None


class Event(Record):
    id: str
    event_type: str
    emitting_agent_id: str | None
    team_id: str | None
    tags: list[str]
    payload: Any
    timestamp: datetime
    memory_id: str = Field(alias="memoryId")
    cursor: str = Field(description="Pass as `cursor` to read what comes after this event.")

    @classmethod
    def of(cls, entry: LogEntry) -> "Event":
        """A remembered episode is an event too: its type, its author, and its content as the payload."""
        return cls(
            id=entry.id,
            event_type=entry.event_type or entry.type,
            emitting_agent_id=entry.author,
            team_id=entry.team_id,
            tags=entry.tags,
            payload=entry.payload if entry.event_type else entry.content,
            timestamp=entry.timestamp,
            memory_id=entry.stream,
            cursor=str(entry.position),
        )


class EventPage(Record):
    events: list[Event]
    total: int = Field(description="The number of events in the call's scopes, before filtering.")
    filtered: bool
    next_cursor: str | None = Field(alias="nextCursor", description="Set when more events match.")
    resume_cursor: str = Field(alias="resumeCursor", description="Pass as `cursor` later to get only newer events.")
    notices: list[str] = Field(default_factory=list)
