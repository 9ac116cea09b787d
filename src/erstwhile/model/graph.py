"""Entities, and the episodes that they tie together."""

from datetime import datetime

from pydantic import Field

from erstwhile.model.episodes import Entity
from erstwhile.model.fields import Record
from erstwhile.text.masking import mask_start

_PREVIEW_CHARACTERS = 500


def preview(text: str) -> str:
    return text if len(text) <= _PREVIEW_CHARACTERS else f"{mask_start(text, _PREVIEW_CHARACTERS)}…"


class Glimpse(Record):
    id: str
    type: str
    content: str = Field(description="The start of the episode's text.")
    timestamp: datetime
    author: str | None


class Neighbour(Entity):
    episodes: int = Field(description="How many episodes mention both.")


class Relationship(Record):
    subject: str
    predicate: str
    object: str
    sources: list[str]


class EntityView(Entity):
    scope: str | None
    spellings: list[str]
    mentions: int = Field(description="How many episodes mention it. The timeline holds the latest of them.")
    timeline: list[Glimpse]
    neighbours: list[Neighbour]
    relationships: list[Relationship]


class Related(Glimpse):
    shared: list[str] = Field(description="Its entities that tie it to the episode asked about.")
    seconds: float = Field(description="How long after that episode it happened; negative for before.")
    score: float
