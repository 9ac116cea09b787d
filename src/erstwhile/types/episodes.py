"""Episodes, the streams that hold them, and what an extractor finds in them."""

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import ConfigDict, Field

from erstwhile.text.json_text import compact_json
from erstwhile.text.times import in_offset
from erstwhile.types.base import Arguments, JsonObject, Limits, LocalTime, Name, Record, Scope, Tags, Text, byte_size

EpisodeType = Literal["message", "document", "code", "event", "decision", "task", "observation"]
KnowledgeKind = Literal["fact", "competence", "plan", "lesson"]
KNOWLEDGE_KINDS: tuple[KnowledgeKind, ...] = get_args(KnowledgeKind)
Origin = Literal["stated", "imported", "captured", "run"]
# The episodes whose payload is read by Erstwhile itself. An appended event has no kind, whatever its event type.
RecordKind = Literal["trace", "lesson_submission"]
# The event type under which each kind appears in its stream.
EVENT_TYPES: dict[RecordKind, str] = {"trace": "trace", "lesson_submission": "learn"}

DEFAULT_STREAM = "default"
# The `replaced_by` of a document whose file is gone.
RETIRED = "retired"
Key = Annotated[Text, Field(max_length=4096)]


class Claim(Arguments):
    """A statement that an episode makes."""

    subject: Name
    predicate: Name
    object: Name
    exclusive: bool | None = Field(None, description="True if the subject has one such value at a time.")


class EpisodeFields(Arguments):
    """The fields of a new episode other than its content."""

    type: EpisodeType = Field(
        "message",
        description="message: chat or anything else. document: long text. code: a change. event: a deployment or "
        "alert. decision: a choice and its reasons. task: a ticket's state. observation: your own conclusion.",
    )
    source: Name | None = Field(None, description="Where it came from, such as slack or github.")
    author: Name | None = Field(None, description="Who said or wrote it.")
    channel: Name | None = Field(None, description="The channel or conversation within the source.")
    timestamp: LocalTime | None = Field(None, description="When it happened (ISO 8601). Default: now.")
    metadata: JsonObject = Field(default_factory=dict, description="Any other fields. Searched and filterable.")
    tags: Tags = Field(default_factory=list)
    key: Key | None = Field(
        None, description="Names a thing that changes: its latest version replaces the others in recall."
    )
    claims: list[Claim] = Field(default_factory=list, description="Statements that the content makes.")
    pinned: bool = Field(False, description="Exempt from fading.")
    stream: Name | None = Field(None, description="The id of a stream. Default: the workspace's own.")
    scope: Scope = None


class NewEpisode(EpisodeFields):
    """An episode to be remembered."""

    content: Text

    def check_size(self, limits: Limits, place: str = "") -> None:
        limits.check("tags", len(self.tags), f"{place}tags, with {len(self.tags):,} items,")
        size = byte_size(self.content)
        limit = "document_bytes" if self.type == "document" else "content_bytes"
        limits.check(limit, size, f"{place}content, at {size:,} bytes,")
        if self.metadata:
            size = byte_size(compact_json(self.metadata))
            limits.check("content_bytes", size, f"{place}metadata, at {size:,} bytes,")


class Episode(Record):
    """One entry in the log. What it says never changes, unless a credential in it is masked."""

    id: str
    type: EpisodeType
    content: str
    timestamp: datetime
    recorded_at: datetime
    stream: str
    origin: Origin = "stated"
    scope: str | None = None
    source: str | None = None
    author: str | None = None
    channel: str | None = None
    metadata: JsonObject = Field(default_factory=dict)
    tags: list[str] = Field(default_factory=list)
    key: str | None = None
    claims: list[Claim] = Field(default_factory=list)
    pinned: bool = False
    replaced_by: str | None = None
    record_kind: RecordKind | None = None
    # These three are set on appended events, traces and lesson submissions only.
    event_type: str | None = None
    team_id: str | None = None
    payload: Any = None
    utc_offset: int | None = Field(None, description="The speaker's offset from UTC in minutes, if it was not UTC.")

    @property
    def local_time(self) -> datetime:
        """`timestamp` in the speaker's own offset."""
        return in_offset(self.timestamp, self.utc_offset)


class Provenance(Arguments):
    """The run that made a write. An episode holds these fields in its metadata."""

    run_id: Name
    run_agent: Name


def without_provenance(metadata: JsonObject) -> JsonObject:
    """The metadata as the writer gave it."""
    if "run_agent" not in metadata:
        return metadata
    return {name: value for name, value in metadata.items() if name not in Provenance.model_fields}


class LogEntry(Episode):
    """An episode with its bookkeeping, as the store and an export hold it."""

    position: int = 0
    # A hash by which an importer recognises an item that it has imported before.
    identity: str | None = None
    # Whether a model's tool call wrote it.
    by_model: bool = False


class Entity(Record):
    name: str
    kind: str
    first: date | None = Field(None, description="The first day that a temporal entity covers.")
    last: date | None = None


class EpisodeDetail(Episode):
    """An episode, with what is known about it. Knowledge comes in this shape, with its own fields."""

    model_config = ConfigDict(extra="allow")

    type: EpisodeType | KnowledgeKind  # type: ignore[assignment]
    origin: Origin | Literal["learned"] = "stated"  # type: ignore[assignment]
    salience: float
    pruned_at: datetime | None = Field(None, description="When it will have faded, unless it is used or pinned.")
    entities: list[Entity]
    relationships: list[Claim] = Field(description="The claims that were stated with it or extracted from it.")
    sentiment: str | None
    intent: str | None
    sources: list[str] = Field(description="The episodes that an observation or knowledge is based on.")
    synthetic: bool
    confidence: float | None
    superseded_by: list[str] = Field(description="The decisions that supersede this one.")


class EpisodePage(Record):
    """A page of episodes, and the cursor of the next page."""

    episodes: list[Episode]
    next_cursor: str | None = Field(alias="nextCursor")
    notices: list[str] = Field(default_factory=list)


class Forgotten(Record):
    """How many episodes and pieces of knowledge were erased."""

    forgotten: int
    knowledge: int = Field(0, description="Pieces of knowledge that were erased with them.")
    notices: list[str] = Field(default_factory=list)


EntityKind = Literal[
    "person",
    "organization",
    "place",
    "technology",
    "language",
    "feature",
    "event",
    "temporal",
    "ticket",
    "file",
    "identifier",
    "version",
    "other",
]
Sentiment = Literal["positive", "negative", "neutral"]
Intent = Literal["question", "request", "commitment", "social", "statement"]


@dataclass(frozen=True)
class Mention:
    """An entity as one episode names it. A temporal one has the days that it covers, both included."""

    name: str
    kind: EntityKind
    first: date | None = None
    last: date | None = None


@dataclass(frozen=True)
class Extraction:
    """What was extracted from an episode."""

    entities: list[Mention] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)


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
    """An entry in a stream, as the episodic tools return it."""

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
    """A page of a stream's events, and the cursors to continue from."""

    events: list[Event]
    total: int = Field(description="The number of events in the call's scopes, before filtering.")
    filtered: bool
    next_cursor: str | None = Field(alias="nextCursor", description="Set when more events match.")
    resume_cursor: str = Field(alias="resumeCursor", description="Pass as `cursor` later to get only newer events.")
    notices: list[str] = Field(default_factory=list)
