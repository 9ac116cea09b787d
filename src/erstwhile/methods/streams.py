"""The methods for streams and their events."""

from collections.abc import Sequence
from typing import Any, Unpack

from erstwhile.methods.base import Methods
from erstwhile.operations import episodic
from erstwhile.types.episodes import Event, EventPage, Stream
from erstwhile.types.keywords import EventKeywords


class StreamMethods(Methods):
    def create_stream(self, title: str, *, scope: str | None = None, request_id: str | None = None) -> Stream:
        return self._run(episodic.create_memory, title=title, scope=scope, request_id=request_id)

    def streams(
        self, *, include_archived: bool = False, scope: str | None = None, all_scopes: bool = False
    ) -> list[Stream]:
        return self._run(
            episodic.list_memories, include_archived=include_archived, scope=scope, all_scopes=all_scopes
        ).memories

    def stream(
        self,
        memory_id: str | None = None,
        *,
        swarm_id: str | None = None,
        scope: str | None = None,
        all_scopes: bool = False,
    ) -> Stream:
        return self._run(
            episodic.get_memory, memory_id=memory_id, swarm_id=swarm_id, scope=scope, all_scopes=all_scopes
        )

    def rename(
        self,
        memory_id: str | None = None,
        *,
        title: str,
        swarm_id: str | None = None,
        scope: str | None = None,
        all_scopes: bool = False,
    ) -> Stream:
        return self._run(
            episodic.update_title,
            memory_id=memory_id,
            swarm_id=swarm_id,
            title=title,
            scope=scope,
            all_scopes=all_scopes,
        )

    def archive(
        self,
        memory_id: str | None = None,
        *,
        swarm_id: str | None = None,
        scope: str | None = None,
        all_scopes: bool = False,
    ) -> Stream:
        return self._run(
            episodic.archive_memory, memory_id=memory_id, swarm_id=swarm_id, scope=scope, all_scopes=all_scopes
        )

    def unarchive(
        self,
        memory_id: str | None = None,
        *,
        swarm_id: str | None = None,
        scope: str | None = None,
        all_scopes: bool = False,
    ) -> Stream:
        return self._run(
            episodic.unarchive_memory, memory_id=memory_id, swarm_id=swarm_id, scope=scope, all_scopes=all_scopes
        )

    def append(
        self,
        memory_id: str | None = None,
        *,
        event_type: str,
        emitting_agent_id: str,
        payload: Any,
        swarm_id: str | None = None,
        team_id: str | None = None,
        tags: Sequence[str] | None = None,
        scope: str | None = None,
        request_id: str | None = None,
    ) -> Event:
        """Adds an event to a stream. A swarm's first event creates its stream."""
        where = {"memory_id": memory_id, "swarm_id": swarm_id, "scope": scope, "request_id": request_id}
        event = {"event_type": event_type, "emitting_agent_id": emitting_agent_id, "team_id": team_id, "tags": tags}
        return self._run(episodic.append_event, payload=payload, **where, **event)

    def events(
        self, memory_id: str | None = None, *, limit: int | None = None, **query: Unpack[EventKeywords]
    ) -> EventPage:
        """A page of a stream's events, oldest first."""
        return self._run(episodic.query_events, memory_id=memory_id, limit=limit, **query)

    def event_types(
        self,
        memory_id: str | None = None,
        *,
        swarm_id: str | None = None,
        scope: str | None = None,
        all_scopes: bool = False,
    ) -> list[str]:
        return self._run(
            episodic.get_event_types, memory_id=memory_id, swarm_id=swarm_id, scope=scope, all_scopes=all_scopes
        ).event_types

    def tags(
        self,
        memory_id: str | None = None,
        *,
        swarm_id: str | None = None,
        scope: str | None = None,
        all_scopes: bool = False,
    ) -> list[str]:
        return self._run(
            episodic.get_tags, memory_id=memory_id, swarm_id=swarm_id, scope=scope, all_scopes=all_scopes
        ).tags

    def agents(
        self,
        memory_id: str | None = None,
        *,
        swarm_id: str | None = None,
        scope: str | None = None,
        all_scopes: bool = False,
    ) -> list[str]:
        return self._run(
            episodic.get_agents, memory_id=memory_id, swarm_id=swarm_id, scope=scope, all_scopes=all_scopes
        ).agents
