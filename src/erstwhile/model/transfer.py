"""The records of an export and of an import."""

from typing import Annotated, Any, Literal

from pydantic import Field

from erstwhile.model.episodes import Claim, EpisodeType, Key, NewEpisode, Origin
from erstwhile.model.fields import Arguments, JsonObject, Name, Record, Tags, Time

EXPORT_FORMAT = 1


class StreamRecord(Arguments):
    record: Literal["stream"]
    id: Name
    title: Name
    swarm_id: Name | None = None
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
    identity: Name | None = None


class TombstoneRecord(Arguments):
    record: Literal["tombstone"]
    digest: Name


class ItemRecord(NewEpisode):
    """Something that an importer found in a user's files."""

    record: Literal["item"]
    identity: Name = Field(description="The same for this item whenever and wherever it is read.")
    snapshot: bool = Field(False, description="The source shows a current state, which may return to an earlier one.")


TransferRecord = Annotated[StreamRecord | EpisodeRecord | TombstoneRecord | ItemRecord, Field(discriminator="record")]


class ExportPage(Record):
    records: list[JsonObject]
    next_cursor: str | None = Field(alias="nextCursor")


class Imported(Record):
    added: dict[str, int] = Field(description="New episodes by type.")
    unchanged: int = Field(description="Episodes that the workspace already held.")
    forgotten: int = Field(description="Episodes left out because they were forgotten here.")


class Skipped(Record):
    place: str
    reason: str
    malformed: bool = Field(True, description="False for what is merely of no use, such as an image in a folder.")


class ImportReport(Imported):
    skipped: list[Skipped]
