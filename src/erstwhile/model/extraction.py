"""What an extractor finds in an episode."""

from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from erstwhile.model.episodes import Claim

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
    """Only a message has a sentiment and an intent."""

    entities: list[Mention] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    sentiment: Sentiment | None = None
    intent: Intent | None = None
