"""Agent state: values, JSON documents, notebooks and narratives."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from erstwhile.types.base import JsonObject, Record

# An "entity" note is a user's merge or split of two names.
NoteKind = Literal["kv", "json", "entity"]
BeatKind = Literal["beat", "turning_point"]


class Note(Record):
    """A value or a document, as the store holds it. `space` is its namespace or collection."""

    kind: NoteKind
    scope: str | None = None
    space: str
    key: str
    value: Any = None
    version: int = 1
    updated_at: datetime
    expires_at: datetime | None = None
    run_id: str | None = None
    run_agent: str | None = None

    def is_live(self, now: datetime) -> bool:
        return self.expires_at is None or now < self.expires_at


class Item(Record):
    key: str
    value: Any
    version: int = Field(description="Rises with each write; 0 if there is no value.")
    expires_at: datetime | None = None
    scope: str | None = None
    run_id: str | None = Field(None, description="The run that last wrote it.")
    run_agent: str | None = None


class Items(Record):
    items: list[Item]
    next_cursor: str | None = Field(alias="nextCursor")


class Stored(Record):
    stored: bool = Field(description="False if the condition didn't hold, and nothing changed.")
    version: int


class Deleted(Record):
    deleted: bool


class Document(Record):
    id: str
    document: JsonObject | None
    version: int
    scope: str | None = None
    run_id: str | None = Field(None, description="The run that last wrote it.")
    run_agent: str | None = None


class Documents(Record):
    documents: list[Document]
    total: int = Field(description="How many match, before offset and limit.")


class Saved(Record):
    id: str


class Notebook(Record):
    name: str
    text: str | None = Field(description="None if there is no such notebook or section.")
    sections: list[str]


class Names(Record):
    names: list[str]


class Beat(Record):
    id: str
    kind: BeatKind
    text: str
    timestamp: datetime
    author: str | None
    episodes: list[str] = Field(description="What it tells of.")
    caused_by: list[str]


class Thread(Record):
    thread: str
    beats: list[Beat]
    next_cursor: str | None = Field(alias="nextCursor")


class Link(Record):
    subject: str
    predicate: str
    object: str
    fact: str | None = Field(description="None for two names that episodes only mention together.")


class Adjacent(Link):
    name: str = Field(description="The end of the link that was not asked about.")


class Neighbours(Record):
    neighbours: list[Adjacent]
    truncated: bool


class Paths(Record):
    paths: list[list[Link]]
    truncated: bool


class Match(Record):
    id: str
    content: str
    metadata: JsonObject
    score: float = Field(description="The cosine with the query.")


class Matches(Record):
    matches: list[Match]
    notices: list[str] = Field(default_factory=list)


class Embeddings(Record):
    model: str
    vectors: list[list[float]]
