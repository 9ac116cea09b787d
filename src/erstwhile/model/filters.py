"""Which episodes a read or a forget is about."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from erstwhile.model.episodes import EpisodeType, Key, KnowledgeKind
from erstwhile.model.fields import JsonObject, Name, OneOrMany, Tags, Time, Until
from erstwhile.model.scopes import ALL_SCOPES, ScopeArguments, Scopes


class Filters(ScopeArguments):
    """The filters that list, recall and forget share. All that are given must hold."""

    type: Annotated[list[EpisodeType], OneOrMany] | None = Field(None, description="Any of these types.")
    stream: Name | None = Field(None, description="The id of a stream or a swarm.")
    source: Name | None = None
    author: Name | None = None
    channel: Name | None = None
    key: Key | None = None
    tags: Tags | None = Field(None, description="Has all of these tags.")
    metadata: JsonObject | None = Field(None, description="Has each of these keys with an equal value.")
    since: Time | None = Field(None, description="Happened at or after this time (ISO 8601).")
    until: Until | None = Field(None, description="Happened at or before this time or day (ISO 8601).")


@dataclass(frozen=True, slots=True)
class Selection:
    """Filters as the store applies them, with streams resolved."""

    types: list[EpisodeType] | None = None
    stream: str | None = None
    hidden_streams: list[str] = field(default_factory=list)
    source: str | None = None
    author: str | None = None
    channel: str | None = None
    key: str | None = None
    event_type: str | None = None
    team_id: str | None = None
    tags: list[str] | None = None
    any_tag: bool = False
    metadata: dict[str, Any] | None = None
    since: datetime | None = None
    until: datetime | None = None
    scopes: Scopes = ALL_SCOPES
    with_traces: bool = True
    # Selects knowledge of these kinds, and no episodes.
    kinds: list[KnowledgeKind] | None = None
