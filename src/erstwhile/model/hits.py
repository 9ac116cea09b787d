"""What recall returns."""

from collections.abc import Iterable
from datetime import datetime

from pydantic import Field

from erstwhile.model.fields import JsonObject, Record


class Hit(Record):
    id: str
    type: str
    content: str
    timestamp: datetime
    metadata: JsonObject
    score: float = Field(description="Relevance from 0 to 1, on the same scale in every query.")
    why: dict[str, float] = Field(description="Each signal's share of the score.")
    excerpt: bool = Field(description="True when `content` is the best passage of a longer episode.")
    heading: str | None = Field(description="The headings above that passage.")
    status: str | None = Field(description="The status of a decision, of knowledge, or of a task's ticket.")
    synthetic: bool = Field(description="True for an observation or knowledge: a conclusion, not what happened.")
    confidence: float | None
    sources: list[str] = Field(default_factory=list, description="The latest episodes that knowledge rests on.")
    support: int = Field(0, description="How many it rests on in all.")
    source: str | None
    author: str | None
    channel: str | None
    tags: list[str]
    scope: str | None
    stream: str


class Recalled(Record):
    hits: list[Hit]
    omitted: int = Field(0, description="How many hits were left out to fit `max_tokens`.")
    notices: list[str] = Field(description="Anything that kept this recall from being complete.")


class Hits(list[Hit]):
    """Hits, best first, with the `omitted` count and the `notices` of the recall that found them."""

    def __init__(self, hits: Iterable[Hit] = (), omitted: int = 0, notices: Iterable[str] = ()) -> None:
        super().__init__(hits)
        self.omitted = omitted
        self.notices = list(notices)
