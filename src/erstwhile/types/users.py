"""What the web page shows of a user, and of a coding project."""

from datetime import date, datetime
from typing import Literal

from pydantic import Field

from erstwhile.types.base import Record
from erstwhile.types.knowledge import RecordedKind, Source
from erstwhile.types.profile import BriefItem
from erstwhile.types.search import RecordPreview

# The namespace of values in which hooks note the items that a prompt was given, under the prompt's identity.
GIVEN_NAMESPACE = "erstwhile.given"

Ending = Literal["replaced", "corrected", "withdrawn", "retracted", "ended"]


class User(Record):
    scope: str
    episodes: int = Field(description="Counted up to the page's `max_count`.")
    latest: RecordPreview | None = Field(description="The episode that was stored last.")


class UserPage(Record):
    users: list[User]
    max_count: int
    is_exact: bool = Field(description="Whether the name matched exactly, so that no others were read.")
    next_cursor: str | None = Field(alias="nextCursor")


class UserState(Record):
    exists: bool
    is_behind: bool


class Holdings(Record):
    """What a scope owns, which is what erasing it removes."""

    episodes: int
    knowledge: int
    values: int
    runs: int
    streams: int
    keys: int = Field(description="The keys that are confined to it, which a caller with a fixed scope leaves alone.")
    latest: list[RecordPreview]


class Successor(Record):
    id: str
    content: str


class StatementPeriod(Record):
    """A statement, in one period in which it held."""

    id: str
    content: str
    kind: RecordedKind
    valid_from: datetime
    valid_to: datetime | None
    ending: Ending | None = Field(description="Why it no longer holds.")
    successor: Successor | None
    is_scheduled: bool
    is_contested: bool
    is_reported: bool
    pinned: bool
    support: int
    sources: list[Source] = Field(description="The latest few.")


class StatementPage(Record):
    statements: list[StatementPeriod]
    total: int
    is_behind: bool = Field(description="Whether some of the scope's messages have not been read yet.")
    next_cursor: str | None = Field(alias="nextCursor")


class Conversation(Record):
    """The messages with one conversation id or, if they have none, those of one day in one stream."""

    stream: str
    name: str | None
    day: date | None
    opening: RecordPreview
    last_at: datetime


class ConversationPage(Record):
    conversations: list[Conversation]
    next_cursor: str | None = Field(alias="nextCursor")


class Transcript(Record):
    messages: list[RecordPreview] = Field(description="Oldest first. A long one is cut.")
    next_cursor: str | None = Field(alias="nextCursor")


class ProjectItem(Record):
    """A record as a brief words it."""

    id: str
    label: str
    content: str
    timestamp: datetime


class GivenItem(BriefItem):
    content: str | None = Field(description="The start of the record's text now. None if there is no such record.")


class GivenPrompt(Record):
    prompt: RecordPreview
    items: list[GivenItem] | None = Field(description="None if no hook noted them, as for an imported prompt.")


class Project(Record):
    commands: list[ProjectItem]
    fixes: list[ProjectItem]
    rules: list[StatementPeriod]
    rule_count: int
    handoff: list[ProjectItem]
    is_handoff_given: bool = Field(description="Whether it is recent enough for a new session to get it unasked.")
    prompts: list[GivenPrompt]
