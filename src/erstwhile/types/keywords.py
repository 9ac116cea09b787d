"""The keyword arguments that the Python methods share, for type checkers and editors."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, TypedDict

from erstwhile.types.episodes import Claim, EpisodeType, KnowledgeKind


class EpisodeKeywords(TypedDict, total=False):
    type: EpisodeType
    source: str | None
    author: str | None
    channel: str | None
    timestamp: datetime | str | None
    metadata: Mapping[str, Any] | None
    tags: Sequence[str] | None
    key: str | None
    claims: Sequence[Claim | Mapping[str, Any]] | None
    pinned: bool
    stream: str | None
    scope: str | None
    request_id: str | None


class _Narrowing(TypedDict, total=False):
    tags: Sequence[str] | None
    since: datetime | str | None
    until: datetime | str | None
    scope: str | None
    all_scopes: bool


class _Placing(_Narrowing, total=False):
    stream: str | None
    source: str | None
    author: str | None
    channel: str | None
    key: str | None
    metadata: Mapping[str, Any] | None


class FilterKeywords(_Placing, total=False):
    type: EpisodeType | Sequence[EpisodeType] | None


class RecallKeywords(_Placing, total=False):
    type: EpisodeType | KnowledgeKind | Sequence[EpisodeType | KnowledgeKind] | None


class TraceKeywords(TypedDict, total=False):
    tool_graph: Sequence[str | Mapping[str, Any]] | None
    goal: str | None
    environment: Mapping[str, Any] | None
    duration_ms: float | None
    retrieval_ids: Sequence[str] | None
    key: str | None
    author: str | None
    timestamp: datetime | str | None
    tags: Sequence[str] | None
    metadata: Mapping[str, Any] | None
    pinned: bool
    stream: str | None
    scope: str | None
    request_id: str | None


class ScopeKeyword(TypedDict, total=False):
    scope: str
    all_scopes: bool


class LessonKeywords(TypedDict, total=False):
    section: str | None
    when_to_use: str | None
    title: str | None
    description: str | None
    query: str | None
    label: str | None
    tools_used: Sequence[str | Mapping[str, Any]] | None
    key: str | None
    author: str | None
    tags: Sequence[str] | None
    metadata: Mapping[str, Any] | None
    scope: str | None
    request_id: str | None


class EventKeywords(_Narrowing, total=False):
    swarm_id: str | None
    event_type: str | None
    emitting_agent_id: str | None
    team_id: str | None
    tag_mode: Literal["all", "any"]
    last_minutes: float | None
    last_count: int | None
    cursor: str | None
