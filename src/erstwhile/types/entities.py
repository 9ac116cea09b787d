"""Entities as they are resolved from their mentions."""

from pydantic import Field

from erstwhile.types.base import Record
from erstwhile.types.episodes import Entity
from erstwhile.types.search import Neighbour, RecordPreview, Relationship


class EntitySummary(Record):
    """An entity, the names that refer to it, and how often it is mentioned."""

    name: str
    kind: str
    spellings: list[str]
    mentions: int = Field(description="How many episodes mention it.")


class EntityView(Entity):
    """An entity with its timeline, neighbours and relationships."""

    scope: str | None
    spellings: list[str]
    mentions: int = Field(description="How many episodes mention it. The timeline holds the latest of them.")
    timeline: list[RecordPreview]
    neighbours: list[Neighbour]
    relationships: list[Relationship]
    candidates: list[EntitySummary] = Field(
        default_factory=list, description="Other entities that the name may mean, most mentioned first."
    )
