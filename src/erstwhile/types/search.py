"""The types of passage traits, search results, tickets and the web page's views."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from itertools import takewhile
from typing import Literal, NotRequired, TypedDict

from pydantic import Field

from erstwhile.text.masking import mask_start
from erstwhile.types.base import JsonObject, Record
from erstwhile.types.episodes import Entity, Stream
from erstwhile.types.runs import Run

# A slot is a session's number, then this many bits for the turn within it.
TURN_BITS = 20

_PREVIEW_CHARACTERS = 500


class Traits(TypedDict):
    """The features of a passage that ranking uses. They are computed once, when the passage is written."""

    type: str
    # The day on which it happened, as an ordinal.
    day: int
    # How many of the passage's terms are from its text; the rest are from the episode's fields.
    body: int
    # Whether it is mostly in another language than English.
    foreign: NotRequired[bool]
    # The terms of its title, ids and files.
    subject: NotRequired[list[str]]
    # The spans of days that the text points to, and whether it mentions any time or name.
    days: NotRequired[list[tuple[int, int]]]
    tells_time: NotRequired[bool]
    tells_name: NotRequired[bool]
    # The share of its characters that are in questions, and their terms.
    question: NotRequired[float]
    asked: NotRequired[list[str]]
    ends_with_why: NotRequired[bool]
    # A turn: its Unix time, whether it follows another author, its share of new terms, and whom it talks about.
    at: NotRequired[int]
    reply: NotRequired[bool]
    fresh: NotRequired[float]
    about: NotRequired[list[str]]
    confidence: NotRequired[float]
    # A decision: whether it is retired, and the markers of the decisions that would supersede it.
    retired: NotRequired[bool]
    successors: NotRequired[list[str]]
    # The markers of the decisions that, by its own account, supersede a part of it.
    amended_by: NotRequired[list[str]]
    # A task: its ticket, as the store groups them.
    ticket: NotRequired[str]


class Hit(Record):
    """One result of a recall, with its score and the signals behind that score."""

    id: str
    type: str
    content: str
    timestamp: datetime
    metadata: JsonObject
    score: float = Field(description="Relevance from 0 to 1, on the same scale in every query.")
    why: dict[str, float] = Field(description="Each signal's share of the score.")
    excerpt: bool = Field(description="True when `content` is the best passage of a longer episode.")
    passage: str | None = Field(None, description="The best passage, if `content` is the whole of a long episode.")
    heading: str | None = Field(description="The headings above the best passage.")
    status: str | None = Field(description="The status of a decision, of knowledge or its source, or of a ticket.")
    synthetic: bool = Field(description="True for an observation or knowledge: a conclusion, not what happened.")
    confidence: float | None
    supersedes: list[str] = Field(default_factory=list, description="The decisions that this one supersedes or amends.")
    superseded_by: list[str] = Field(default_factory=list, description="The decisions that supersede or amend it.")
    fact: str | None = Field(None, description="The fact that this episode is a source of, and stands for.")
    fact_text: str | None = Field(None, description="The fact's text, if `content` doesn't state it.")
    sources: list[str] = Field(default_factory=list, description="The latest episodes that support the knowledge.")
    support: int = Field(0, description="How many episodes support it in all.")
    source: str | None
    author: str | None
    channel: str | None
    tags: list[str]
    scope: str | None
    stream: str
    utc_offset: int | None = Field(None, description="The speaker's offset from UTC in minutes, if it was not UTC.")


Order = Literal["latest", "first"]


class Interpretation(Record):
    """The conditions that recall read from the question and applied."""

    type: str | None = Field(default=None, description="The type of record that was asked for.")
    people: list[str] = Field(default_factory=list, description="Any of these authors, or for tickets, assignees.")
    file: str | None = Field(default=None, description="A file or folder that the commits changed.")
    since: date | None = Field(default=None, description="The first day, in UTC.")
    until: date | None = Field(default=None, description="The last day, in UTC.")
    status: str | None = Field(default=None, description="A ticket status, or `open` or `unassigned`.")
    order: Order | None = None
    filtered: bool = Field(default=True, description="False if the matching records come first, and others follow.")
    has_more: bool = Field(default=False, description="True if more than `k` records meet the conditions.")


class Recalled(Record):
    hits: list[Hit]
    omitted: int = Field(0, description="How many hits were left out to fit `max_tokens`.")
    notices: list[str] = Field(description="Anything that kept this recall from being complete, or that none exists.")
    interpretation: Interpretation | None = Field(
        default=None,
        description="How the question was read. Absent if no condition in it was applied.",
        exclude_if=lambda value: value is None,
    )


class Hits(list[Hit]):
    """Hits, best first, with the `omitted` count, `notices` and `interpretation` of the recall that found them."""

    def __init__(
        self,
        hits: Iterable[Hit] = (),
        omitted: int = 0,
        notices: Iterable[str] = (),
        interpretation: Interpretation | None = None,
    ) -> None:
        super().__init__(hits)
        self.omitted = omitted
        self.notices = list(notices)
        self.interpretation = interpretation


def preview(text: str) -> str:
    return text if len(text) <= _PREVIEW_CHARACTERS else f"{mask_start(text, _PREVIEW_CHARACTERS)}…"


class RecordPreview(Record):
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


class Related(RecordPreview):
    """An episode that is related to another by shared entities or by time."""

    shared: list[str] = Field(description="Its entities that tie it to the episode asked about.")
    seconds: float = Field(description="How long after that episode it happened; negative for before.")
    score: float


@dataclass(frozen=True, slots=True)
class TaskUpdate:
    """What one episode says of a ticket. None leaves a value as it was, and an empty assignee clears it."""

    position: int
    ticket: str
    ticket_id: str
    status: str | None
    assignee: str | None
    id: str
    timestamp: datetime
    scope: str | None


class Transition(Record):
    id: str = Field(description="The episode that made this change.")
    status: str | None
    assignee: str | None
    timestamp: datetime


class Task(Record):
    """A ticket's current state and history."""

    ticket_id: str
    status: str | None
    assignee: str | None
    history: list[Transition]
    title: str = Field(description="The latest title in its metadata, or else the first line of its first episode.")
    id: str = Field(description="The ticket's latest episode.")
    content: str = Field(description="The start of that episode's text.")
    updated_at: datetime
    scope: str | None


@dataclass(frozen=True, slots=True)
class TicketState:
    first: TaskUpdate
    latest: TaskUpdate
    history: list[Transition]

    @property
    def now(self) -> Transition:
        return self.history[-1]

    @property
    def status_changed_at(self) -> datetime:
        """When the ticket got its current status."""
        *_, entered = takewhile(lambda step: step.status == self.now.status, reversed(self.history))
        return entered.timestamp

    def as_task(self, title: str, content: str) -> Task:
        now, latest = self.now, self.latest
        return Task(
            ticket_id=latest.ticket_id,
            status=now.status,
            assignee=now.assignee,
            history=self.history,
            id=latest.id,
            title=preview(title),
            content=preview(content),
            updated_at=latest.timestamp,
            scope=latest.scope,
        )


def ticket_states(updates: Iterable[TaskUpdate]) -> dict[str, TicketState]:
    """Replays updates by the time they happened, whatever order they were stored in."""
    states: dict[str, TicketState] = {}
    for update in sorted(updates, key=lambda update: (update.timestamp, update.position)):
        history = states[update.ticket].history if update.ticket in states else []
        before = (history[-1].status, history[-1].assignee) if history else (None, None)
        status, assignee = update.status or before[0], before[1] if update.assignee is None else update.assignee or None
        if not history or (status, assignee) != before:
            history.append(Transition(id=update.id, status=status, assignee=assignee, timestamp=update.timestamp))
        states[update.ticket] = TicketState(
            states[update.ticket].first if update.ticket in states else update, update, history
        )
    return states


class Day(Record):
    day: date
    types: dict[str, int]


class Activity(Record):
    days: list[Day] = Field(description="The days, in UTC, on which anything happened, oldest first.")


class EpisodeSummary(RecordPreview):
    event_type: str | None
    team_id: str | None
    tags: list[str]
    stream: str
    source: str | None
    scope: str | None


class EpisodeSummaryPage(Record):
    episodes: list[EpisodeSummary]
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
    assignees: list[str] = Field(description="Those to whom a ticket is assigned.")


class Point(Record):
    at: datetime
    salience: float


class Curve(Record):
    points: list[Point] = Field(description="From when it was last reinforced, supposing that it isn't again.")
    half_life_days: float
    floor: float
    held: bool = Field(description="True while a pin, an archived stream or a retraction keeps it level.")
    pruned_at: datetime | None


class ForgetPreview(Record):
    """What forgetting a record would do. Each list holds the first 50 of its count."""

    episode_count: int
    episodes: list[RecordPreview]
    knowledge_count: int
    knowledge: list[RecordPreview]
    weakened_count: int
    weakened: list[RecordPreview] = Field(description="Knowledge that would stay, with less support.")
    runs: int
    steps: int = Field(description="Recorded calls of other runs that hold a copy, and would be emptied.")
    cancelled_count: int
    cancelled: list[Run] = Field(description="Suspended runs that could no longer be resumed, and would end.")
