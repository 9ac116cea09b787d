"""The records of an export and of an import."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from erstwhile.types.base import Arguments, JsonObject, Name, OffsetMinutes, Record, Tags, Time
from erstwhile.types.episodes import Claim, EpisodeType, Key, KnowledgeKind, NewEpisode, Origin, RecordKind
from erstwhile.types.knowledge import AuditEntry, KnowledgeStatus
from erstwhile.types.runs import Run, Step
from erstwhile.types.state import NoteKind

EXPORT_FORMAT = 4


class StreamRecord(Arguments):
    record: Literal["stream"]
    id: Name
    title: Name
    swarm_id: Name | None = None
    scope: Name | None = None
    created_at: Time
    updated_at: Time
    archived: bool = False


class EpisodeRecord(Arguments):
    """An episode exactly as a store held it."""

    record: Literal["episode"]
    id: Name
    position: int = Field(0, ge=0, lt=2**40)
    type: EpisodeType
    content: str
    timestamp: Time
    utc_offset: OffsetMinutes | None = None
    recorded_at: Time
    stream: Name
    origin: Origin = "stated"
    scope: Name | None = None
    source: Name | None = None
    author: Name | None = None
    channel: Name | None = None
    metadata: JsonObject = Field(default_factory=dict)
    tags: Tags = Field(default_factory=list)
    key: Key | None = None
    claims: list[Claim] = Field(default_factory=list)
    pinned: bool = False
    replaced_by: Name | None = None
    event_type: Name | None = None
    team_id: Name | None = None
    payload: Any = None
    record_kind: RecordKind | None = None
    identity: Name | None = None
    by_model: bool = False
    # Whether the export's statements already include those of this message.
    profiled: bool = False
    # What its salience comes from, where that differs from a new episode's.
    reinforced_at: Time | None = None
    level: float = Field(1, gt=0, le=1)
    compressed: bool = False
    consolidated: bool = False

    @model_validator(mode="after")
    def _upgrade_from_format_2(self) -> Self:
        """Exports of formats 1 and 2 have no `record_kind`. This is the rule of the store's migration to format 4."""
        if self.record_kind is None and self.event_type == "trace" and self.origin != "stated" and self.source != "run":
            return self.model_copy(update={"record_kind": "trace"})
        if self.record_kind is None and self.event_type == "learn" and self.source == "task_memory":
            return self.model_copy(update={"record_kind": "lesson_submission"})
        return self


_Position = Annotated[int, Field(ge=0, lt=2**40)]
_Counter = Annotated[int, Field(ge=0, lt=2**31)]


class EvidenceRecord(Arguments):
    record: Literal["evidence"]
    supports: Name
    source: Name
    kind: KnowledgeKind
    witness: Name
    at: Time
    turn: _Position = 0
    stated: bool = False
    detail: JsonObject = Field(default_factory=dict)


class KnowledgeRecord(Arguments):
    """Knowledge, or a candidate for it, exactly as a store held it."""

    record: Literal["knowledge"]
    id: Name
    position: _Position = 0
    kind: KnowledgeKind
    status: KnowledgeStatus | Literal["candidate"] = "candidate"
    scope: Name | None = None
    topic: Name
    subject: Name | None = None
    predicate: Name | None = None
    object: Name | None = None
    exclusive: bool = False
    created_at: Time
    updated_at: Time
    reinforced_at: Time | None = None
    pinned: bool = False
    author: Name | None = None
    support: _Counter = 0
    confidence: float = Field(0, ge=0, le=1)
    helpful: _Counter = 0
    harmful: _Counter = 0
    tags: Tags = Field(default_factory=list)
    metadata: JsonObject = Field(default_factory=dict)
    content: str = ""
    wording: str | None = None
    retracted: tuple[Time, _Position] | None = None
    contested: tuple[Time, _Position] | None = None
    body: JsonObject = Field(default_factory=dict)
    audit: list[AuditEntry] = Field(default_factory=list)


class NoteRecord(Arguments):
    record: Literal["note"]
    kind: NoteKind
    scope: Name | None = None
    space: Name
    key: Name
    value: Any = None
    version: _Position = 1
    updated_at: Time
    expires_at: Time | None = None
    run_id: Name | None = None
    run_agent: Name | None = None

    @model_validator(mode="after")
    def _check_entity_choice(self) -> Self:
        is_choice = re.fullmatch(r"[0-9]{1,19} [0-9]{1,19}", self.key) and self.value in ("merge", "split")
        if self.kind == "entity" and not is_choice:
            raise ValueError('an entity note has two numbers as its key, and "merge" or "split" as its value')
        return self


class _StoredRun(Run):
    id: Name
    parent_run_id: Name | None = None
    scope: Name | None = None
    started_at: Time
    ended_at: Time | None = None


class RunRecord(Arguments):
    record: Literal["run"]
    run: _StoredRun


class StepRecord(Arguments):
    record: Literal["step"]
    run: Name
    step: Step


class TombstoneRecord(Arguments):
    record: Literal["tombstone"]
    digest: Name
    # The id and scope of an episode that was pruned, not forgotten.
    pruned: Name | None = None
    scope: Name | None = None


class ItemRecord(NewEpisode):
    """Something that an importer found in a user's files."""

    record: Literal["item"]
    identity: Name = Field(description="The same for this item whenever and wherever it is read.")
    event_type: Name | None = Field(None, description="With payload, for a trace or a lesson submission.")
    payload: Any = None
    snapshot: bool = Field(False, description="The source shows a current state, which may return to an earlier one.")
    dated: bool = Field(False, description="Left out if its key's version has a later metadata.updated_at.")
    alias: Name | None = Field(None, description="Another identity under which it may be held.")
    shared_identity: Name | None = Field(None, description="The identity that it would have without its scope.")
    unshare: bool = Field(False, description="It is added even if its alias is held by a shared copy.")
    moved_from: Key | None = Field(None, description="The key that it had before. Its own key updates its metadata.")
    distinct: bool = Field(False, description="Not a copy, even if another key holds the same identity.")
    origin: Literal["imported", "captured"] = Field("imported", description="A captured trace or event is pruned.")
    amends: bool = Field(False, description="If its text is stored, it corrects that episode's other fields.")
    without_history: bool = Field(False, description="Its time is an upper bound, and its author may be unknown.")


class ChangeRecord(Arguments):
    """A change to the current version of an imported key. Changes are applied before the items that come with them."""

    record: Literal["change"]
    key: Key
    scope: Name | None = None
    metadata: JsonObject = Field(default_factory=dict, description="The fields to set.")
    retire: bool = Field(False, description="Its source is gone. Importing the source again brings it back.")


ExportRecord = (
    StreamRecord
    | EpisodeRecord
    | EvidenceRecord
    | KnowledgeRecord
    | NoteRecord
    | RunRecord
    | StepRecord
    | TombstoneRecord
)
TransferRecord = Annotated[ExportRecord | ItemRecord | ChangeRecord, Field(discriminator="record")]


class ExportPage(Record):
    records: list[JsonObject]
    next_cursor: str | None = Field(alias="nextCursor")
    notices: list[str] = Field(default_factory=list, description="What a salvage had to leave out.")


class Imported(Record):
    added: dict[str, int] = Field(description="New episodes by type.")
    shared: int = Field(0, description="Of the new episodes, those that every user can recall.")
    scopes: dict[str, int] = Field(default_factory=dict, description="The other new episodes, by scope.")
    shared_copies: list[str] = Field(
        default_factory=list, description="The ids of the shared episodes that repeat records read with a scope."
    )
    knowledge: int = Field(0, description="New pieces of knowledge.")
    unchanged: int = Field(description="Episodes that the workspace already held.")
    forgotten: int = Field(description="Episodes left out because they were forgotten here.")
    corrected: int = Field(
        0, description="Of the unchanged, the documents whose date, author or other fields were set."
    )
    restored: int = Field(0, description="Retired documents whose files are back.")
    retired: list[str] = Field(default_factory=list, description="The documents that were taken out of recall.")


class Skipped(Record):
    place: str
    reason: str
    malformed: bool = Field(True, description="False for an unsupported file, such as an image in a folder.")


class ImportReport(Imported):
    """What an import added, left unchanged and skipped."""

    masked: int = Field(0, description="Secrets masked in what was read, whether or not it was new.")
    ignored: int = Field(0, description="Files and folders left out by ignore rules or exclude; skipped lists them.")
    skipped: list[Skipped]
    notices: list[str] = Field(
        default_factory=list, description="What was guessed or could not be read, and the option that settles it."
    )
    samples: list[JsonObject] = Field(
        default_factory=list,
        description="A few records as they are read for storing, with long content cut short.",
    )
    ignored_fields: dict[str, list[str]] = Field(
        default_factory=dict,
        description="The fields of each format that have values but are not imported.",
    )
