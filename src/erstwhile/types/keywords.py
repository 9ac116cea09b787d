"""The keyword arguments that the Python methods share, for type checkers and editors."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, TypedDict

from erstwhile.types.episodes import Claim, EpisodeType, KnowledgeKind


class _WriteKeywords(TypedDict, total=False):
    key: str | None
    """Names something that changes. A later write with the same key replaces this one."""
    author: str | None
    """Who said or wrote it."""
    tags: Sequence[str] | None
    """Labels to filter by."""
    metadata: Mapping[str, Any] | None
    """Any other fields, as JSON values."""
    scope: str | None
    """Whom the record is about, such as an end user's id. Default: shared."""
    request_id: str | None
    """Any unique string. Repeating a request with the same id writes nothing twice."""


class _AppendKeywords(_WriteKeywords, total=False):
    timestamp: datetime | str | None
    """When it happened. Default: now."""
    pinned: bool
    """Exempts the record from fading."""
    stream: str | None
    """The id of the stream to write to. Default: the workspace's default stream."""


class EpisodeKeywords(_AppendKeywords, total=False):
    """The fields of a new episode."""

    type: EpisodeType
    """The kind of content. Default: message."""
    source: str | None
    """Where it came from, such as slack or github."""
    channel: str | None
    """The channel or conversation within the source."""
    claims: Sequence[Claim | Mapping[str, Any]] | None
    """Statements that the content makes, each with a subject, predicate and object."""


class TraceKeywords(_AppendKeywords, total=False):
    """The fields of a new trace."""

    tool_graph: Sequence[str | Mapping[str, Any]] | None
    """The tool calls, as names or objects. Default: the calls in the messages."""
    goal: str | None
    """What the run was for. Default: the user's first message."""
    environment: Mapping[str, Any] | None
    """Where the run took place, such as os, tool_versions and working_directory."""
    duration_ms: float | None
    """How long the run took. Default: computed from the times of the calls."""
    retrieval_ids: Sequence[str] | None
    """The retrievals that the run used, which are credited with its outcome."""


class LessonKeywords(_WriteKeywords, total=False):
    """The fields of a lesson submission."""

    section: str | None
    """A category. Default: general."""
    when_to_use: str | None
    """The situation in which the lesson applies."""
    title: str | None
    """A short name for the lesson."""
    description: str | None
    """A summary of the lesson."""
    query: str | None
    """The task on which it was learned."""
    label: str | None
    """ReasoningBank's label for that task, such as its outcome."""
    tools_used: Sequence[str | Mapping[str, Any]] | None
    """The tools that were called, in order, as names or as objects with tool, status and error."""


class ScopeKeywords(TypedDict, total=False):
    """The scopes that a call covers."""

    scope: str | None
    """A read sees this scope and the shared records. Default: the shared records only."""
    all_scopes: bool
    """Covers every scope. For operators."""


class StreamKeywords(ScopeKeywords, total=False):
    """Which stream a call is about, besides its `memory_id`."""

    swarm_id: str | None
    """Names the stream by its swarm."""


class _CommonFilters(ScopeKeywords, total=False):
    tags: Sequence[str] | None
    """Only records with these tags."""
    since: datetime | str | None
    """Only records from this time on."""
    until: datetime | str | None
    """Only records up to and including this time or day."""


class _FieldFilters(_CommonFilters, total=False):
    stream: str | None
    """The id of a stream or a swarm."""
    source: str | None
    """Only records from this source."""
    author: str | None
    """Only records by this author."""
    channel: str | None
    """Only records from this channel."""
    key: str | None
    """Only versions of this key."""
    metadata: Mapping[str, Any] | None
    """Only records that have each of these fields with an equal value."""


class FilterKeywords(_FieldFilters, total=False):
    """Filters on episodes. All that are given must hold."""

    type: EpisodeType | Sequence[EpisodeType] | None
    """Any of these episode types."""


class RecallKeywords(_FieldFilters, total=False):
    """Filters on episodes and knowledge. All that are given must hold."""

    type: EpisodeType | KnowledgeKind | Sequence[EpisodeType | KnowledgeKind] | None
    """Any of these episode types or kinds of knowledge."""


class EventKeywords(_CommonFilters, total=False):
    """Filters on a stream's events."""

    swarm_id: str | None
    """Names the stream by its swarm."""
    event_type: str | None
    """Only events of this type."""
    emitting_agent_id: str | None
    """Only events from this agent."""
    team_id: str | None
    """Only events from this team."""
    tag_mode: Literal["all", "any"]
    """Whether an event needs all of the tags or any of them."""
    last_minutes: float | None
    """Only events from the last so many minutes."""
    last_count: int | None
    """Only the last so many matching events."""
    cursor: str | None
    """Continues after a cursor from an earlier page or event."""
