"""What a person sees who looks through a memory: bounded views, newest first."""

from datetime import date, datetime

from pydantic import Field

from erstwhile.model.fields import Record
from erstwhile.model.graph import Glimpse
from erstwhile.model.streams import Stream
from erstwhile.model.tasks import Task


class Day(Record):
    day: date
    types: dict[str, int]


class Activity(Record):
    days: list[Day] = Field(description="The days, in UTC, on which anything happened, oldest first.")


class Brief(Glimpse):
    event_type: str | None
    team_id: str | None
    tags: list[str]
    stream: str
    source: str | None
    scope: str | None


class BriefPage(Record):
    episodes: list[Brief]
    next_cursor: str | None = Field(alias="nextCursor")


class StreamPage(Record):
    streams: list[Stream]
    next_cursor: str | None = Field(alias="nextCursor")


class Column(Record):
    status: str | None
    total: int
    tasks: list[Task]
    next_cursor: str | None = Field(alias="nextCursor", description="Pass it with this status for more.")


class Board(Record):
    columns: list[Column]


class Point(Record):
    at: datetime
    salience: float


class Curve(Record):
    points: list[Point] = Field(description="From when it was last reinforced, supposing that it isn't again.")
    half_life_days: float
    floor: float
    held: bool = Field(description="True while a pin, an archived stream or a retraction keeps it level.")
    pruned_at: datetime | None


class Loss(Record):
    """What forgetting a record would do. Each list holds the first 50 of its count."""

    episode_count: int
    episodes: list[Glimpse]
    knowledge_count: int
    knowledge: list[Glimpse]
    weakened_count: int
    weakened: list[Glimpse] = Field(description="Knowledge that would stay, with less support.")
    runs: int
    steps: int = Field(description="Recorded calls of other runs that hold a copy, and would be emptied.")
