"""Statements that users make about themselves, and the brief that puts memory in front of a model."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from erstwhile.types.base import MAX_NAME_LENGTH, Record

StatementKind = Literal["attribute", "preference", "constraint", "instruction", "goal"]

# A statement's text is the object of its fact.
MAX_STATEMENT_LENGTH = MAX_NAME_LENGTH


class Statement(Record):
    """Something durable that a user said about themselves, or about how they want to be served."""

    id: str
    text: str
    kind: StatementKind
    valid_from: datetime
    sources: list[str] = Field(description="The episodes in which the user said it.")
    scope: str | None = None
    reported: bool = Field(False, description="Only a model's tool call says that the user said it.")


class Profile(Record):
    """The statements of one user: constraints first, and within each kind the newest first."""

    statements: list[Statement]
    omitted: int = Field(0, description="How many statements were left out to fit `max_tokens`.")
    notices: list[str] = Field(default_factory=list)


class BriefItem(Record):
    """The record behind one line of a brief."""

    id: str
    type: str = Field(description="The type of the episode, or the kind of knowledge. A statement is a fact.")
    why: str = Field(description="Why it is in the brief.")


class Brief(Record):
    """The text to put in front of a model now, and the records that it came from."""

    text: str = Field(description="Empty if nothing qualifies.")
    items: list[BriefItem]
    retrieval_id: str | None = Field(description="Pass it to experience_record to credit the items.")
    notices: list[str] = Field(default_factory=list)
