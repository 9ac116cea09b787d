"""The methods that remember, find and forget episodes."""

import builtins
from collections.abc import Mapping, Sequence
from typing import Any, Unpack, overload

from erstwhile.methods.base import Methods
from erstwhile.operations import memory, relations
from erstwhile.types.episodes import EpisodeDetail, EpisodePage, EpisodeType, Forgotten, NewEpisode
from erstwhile.types.keywords import EpisodeKeywords, FilterKeywords, RecallKeywords
from erstwhile.types.search import EntityView, Hits, Related, Task


class EpisodeMethods(Methods):
    @overload
    def remember(self, content: str, **fields: Unpack[EpisodeKeywords]) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def remember(
        self, content: Sequence[str | Mapping[str, Any] | NewEpisode], **fields: Unpack[EpisodeKeywords]
    ) -> builtins.list[str]: ...

    def remember(self, content: object, **fields: Unpack[EpisodeKeywords]) -> str | builtins.list[str]:
        """Stores an episode durably and returns its id.

        Given a list, stores all or none and returns their ids; the keyword arguments are then defaults for each.
        """
        if isinstance(content, list | tuple):
            batch = [{"content": item} if isinstance(item, str) else item for item in content]
            return self._run(memory.remember, episodes=batch, **fields).ids
        return self._run(memory.remember, content=content, **fields).ids[0]

    def recall(
        self,
        query: str,
        k: int = 10,
        *,
        max_tokens: int | None = None,
        min_score: float | None = None,
        **filters: Unpack[RecallKeywords],
    ) -> Hits:
        """The best `k` matches by keyword and meaning among the episodes and knowledge that pass the filters."""
        found = self._run(memory.recall, query=query, k=k, max_tokens=max_tokens, min_score=min_score, **filters)
        return Hits(found.hits, found.omitted, found.notices)

    def get(self, id: str, *, scope: str | None = None, all_scopes: bool = False) -> EpisodeDetail:
        return self._run(memory.get, id=id, scope=scope, all_scopes=all_scopes)

    def list(self, *, cursor: str | None = None, limit: int = 100, **filters: Unpack[FilterKeywords]) -> EpisodePage:
        """A page of episodes in the order they were stored."""
        return self._run(memory.list_episodes, cursor=cursor, limit=limit, **filters)

    def forget(
        self,
        id: str | None = None,
        *,
        confirm: bool = False,
        request_id: str | None = None,
        **filters: Unpack[FilterKeywords],
    ) -> Forgotten:
        """Erases one record, or with `confirm` all that pass the filters, and their older versions."""
        return self._run(memory.forget, id=id, confirm=confirm, request_id=request_id, **filters)

    def tasks(
        self,
        status: str | Sequence[str] | None = None,
        assignee: str | None = None,
        *,
        ticket_id: str | None = None,
        scope: str | None = None,
        all_scopes: bool = False,
    ) -> builtins.list[Task]:
        """Tickets with their current state and history, most recently changed first."""
        return self._run(
            relations.tasks, status=status, assignee=assignee, ticket_id=ticket_id, scope=scope, all_scopes=all_scopes
        ).tasks

    def entity(
        self, name: str, *, limit: int | None = None, scope: str | None = None, all_scopes: bool = False
    ) -> EntityView:
        """An entity's timeline, neighbours and relationships, under any of its spellings."""
        return self._run(relations.entity, name=name, limit=limit, scope=scope, all_scopes=all_scopes)

    def related(
        self,
        id: str,
        k: int | None = None,
        *,
        hours: float | None = None,
        type: EpisodeType | Sequence[EpisodeType] | None = None,
        scope: str | None = None,
        all_scopes: bool = False,
    ) -> builtins.list[Related]:
        """What happened near an episode and shares its entities, closest first."""
        return self._run(
            relations.related, id=id, k=k, hours=hours, type=type, scope=scope, all_scopes=all_scopes
        ).related
