"""Knowledge as the store holds it, and as callers see it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer

from erstwhile.types.base import JsonObject, Record
from erstwhile.types.episodes import Claim, KnowledgeKind
from erstwhile.types.profile import StatementKind
from erstwhile.types.traces import Edge

Action = Literal["supersede", "contest", "retract", "restore", "reword"]
KnowledgeStatus = Literal["active", "contested", "scheduled", "superseded", "retracted"]
# A scheduled fact is indexed too, so that recall finds it as soon as its period begins.
INDEXED_STATUSES = ("active", "contested", "scheduled")
# A time, and a log position that orders events with the same time.
LogTime = tuple[datetime, int]

# A denial says nothing itself. It is recorded for the statements that it closes.
RecordedKind = Literal[StatementKind, "denial"]

SOURCES_SHOWN = 100
_SEARCHABLE_FIELDS = ("title", "when_to_use", "description", "error")


class AuditEntry(Record):
    action: str
    actor: str
    timestamp: datetime
    rationale: str


class KnowledgeEntry(BaseModel):
    """A stored knowledge record. A candidate has too little support yet, and is hidden from callers."""

    model_config = ConfigDict(defer_build=True)

    id: str
    position: int = 0
    kind: KnowledgeKind
    status: KnowledgeStatus | Literal["candidate"] = "candidate"
    scope: str | None = None
    # Hashes for lookups. Records with the same topic may conflict with each other.
    topic: str
    subject: str | None = None
    predicate: str | None = None
    object: str | None = None
    exclusive: bool = False
    created_at: datetime
    updated_at: datetime
    pinned: bool = False
    author: str | None = None
    support: int = 0
    confidence: float = 0
    helpful: int = 0
    harmful: int = 0
    tags: list[str] = Field(default_factory=list)
    metadata: JsonObject = Field(default_factory=dict)
    content: str = ""
    # Callers' revisions: a text that replaces `content`, and when the record was retracted or contested.
    wording: str | None = None
    retracted: LogTime | None = None
    contested: LogTime | None = None
    body: JsonObject = Field(default_factory=dict)
    audit: list[AuditEntry] = Field(default_factory=list)

    @property
    def text(self) -> str:
        return self.wording or self.content

    @property
    def indexed_text(self) -> str:
        """The text, and whichever of the searchable fields the body has."""
        parts = [self.text, *map(self.body.get, _SEARCHABLE_FIELDS), *self.body.get("tasks", ())]
        return "\n".join(
            part for index, part in enumerate(parts) if part and (not index or part.rstrip("…") not in self.text)
        )

    @property
    def statement_kind(self) -> RecordedKind | None:
        """Set for a fact whose text is a user's own sentence."""
        return self.body.get("kind") if self.kind == "fact" else None

    @property
    def is_reported(self) -> bool:
        """Whether a statement rests only on a model's report of what the user said."""
        return bool(self.statement_kind and self.body["founder"][0])

    @property
    def is_corrected(self) -> bool:
        """Whether a correction closed the fact, which was then wrong and not just outdated."""
        by = self.body.get("corrected_by")
        return bool(by) and self.kind == "fact" and self.status == "superseded" and self.periods[-1].superseded_by == by

    @property
    def is_withheld(self) -> bool:
        """Whether recall leaves a retracted fact's claim out of its sources. Restoring the fact ends that."""
        actions = (line.action for line in reversed(self.audit) if line.action in ("retract", "restore", "withhold"))
        return self.status == "retracted" and next(actions, None) == "withhold"

    @property
    def revised_status(self) -> KnowledgeStatus:
        return "retracted" if self.retracted else "contested" if self.contested else "active"

    @property
    def is_in_effect(self) -> bool:
        return self.status in ("active", "contested")

    @property
    def is_indexed(self) -> bool:
        return self.status in INDEXED_STATUSES

    def status_at(self, now: datetime) -> KnowledgeStatus | Literal["candidate"]:
        """The stored status is as of the last change, and a period may have begun or ended since."""
        if "periods" not in self.body or not self.is_indexed:
            return self.status
        status = period_status(self.periods, now)
        return self.status if status == "active" and self.is_in_effect else status

    @property
    def periods(self) -> "list[Period]":
        """When the record held, if its kind has periods of validity."""
        return [Period.model_validate(period) for period in self.body.get("periods", ())]

    def period_at(self, moment: datetime) -> "Period | None":
        return next((period for period in self.periods if period.covers(moment)), None)


class Evidence(Record):
    """The link from a record to an episode that supports it. The link outlives the episode."""

    record: str
    source: str
    kind: KnowledgeKind
    # Identifies an independent source. The versions of one key or imported item share it, and so count once.
    witness: str
    at: datetime
    # Orders evidence with the same time: the source's log position, or 0 if the caller gave its timestamp.
    turn: int = 0
    stated: bool = False
    detail: JsonObject = Field(default_factory=dict)


class Revision(Record):
    status: KnowledgeStatus
    supersedes: str | None = None
    superseded_by: str | None = None
    contested_by: list[str] = Field(default_factory=list, description="The episodes that say otherwise.")


class Knowledge(Record):
    id: str
    type: KnowledgeKind
    content: str
    scope: str | None
    author: str | None
    tags: list[str]
    metadata: JsonObject
    confidence: float
    salience: float
    pinned: bool
    support: int = Field(description="How many distinct episodes support it.")
    sources: list[str] = Field(description=f"The latest {SOURCES_SHOWN} of them; memory_sources has all.")
    pruned_sources: list[str] = Field(description="Those of the sources that have faded and been pruned.")
    helpful: int
    harmful: int
    revision: Revision
    created_at: datetime
    updated_at: datetime
    audit_log: list[AuditEntry]


class Period(Record):
    valid_from: datetime
    valid_to: datetime | None = None
    supersedes: str | None = None
    superseded_by: str | None = None

    def covers(self, moment: datetime) -> bool:
        return self.valid_from <= moment and (self.valid_to is None or moment < self.valid_to)


def period_status(periods: Sequence[Period], now: datetime) -> KnowledgeStatus:
    if any(period.covers(now) for period in periods):
        return "active"
    return "scheduled" if any(period.valid_from > now for period in periods) else "superseded"


# The sort key of a fact's first claim: stated before extracted, then by time, spelling and episode.
FirstClaimKey = tuple[bool, datetime, int, list[str], str]


class DecisionLinks(Record):
    """Hashes of a decision's own names, and of the names of the decisions that it supersedes."""

    names: list[str]
    supersedes: list[str]


class FactEvidence(Claim):
    """What one episode says in support of a fact."""

    by_model: bool | None = None
    # The words that make the claim, which become the fact's text.
    sentence: str | None = None
    # Whether the wording ends a conflicting fact, so that no second source is needed.
    replaces: bool | None = None
    decision: DecisionLinks | None = None


class FactBody(Record):
    subject: str
    predicate: str
    object: str
    # The claim that sorts first, which gives the fact its spelling.
    founder: FirstClaimKey
    last: LogTime
    periods: list[Period] = Field(default_factory=list)
    contested_by: list[str] = Field(default_factory=list)
    # Revisions: when each ended a period and with which fact, and the fact that this one replaced.
    ends: list[tuple[LogTime, str]] = Field(default_factory=list)
    replaces: str | None = None
    corrected_by: str | None = None
    decision: DecisionLinks | None = None
    # A statement: its kind, the statements that it closed, and those that it may have changed or been changed by.
    kind: RecordedKind | None = None
    closes: list[str] = Field(default_factory=list)
    related: list[str] = Field(default_factory=list)

    @model_serializer(mode="wrap")
    def _omit_unused(self, serialize: SerializerFunctionWrapHandler) -> JsonObject:
        optional = ("corrected_by", "decision", *(() if self.kind else ("kind", "closes", "related")))
        unused = {name for name in optional if not getattr(self, name)}
        return {name: value for name, value in serialize(self).items() if name not in unused}


class Fact(Knowledge):
    """A subject, predicate and object, with the periods in which the statement held."""

    subject: str
    predicate: str
    object: str
    kind: RecordedKind | None = Field(None, description="Set for a user's statement, whose object is its text.")
    exclusive: bool
    valid_from: datetime = Field(description="The start of the period asked about, or else of the latest.")
    valid_to: datetime | None
    periods: list[Period]


class Trigger(Record):
    signal: str
    share: float = Field(description="The share of the successful runs whose goal or first request held it.")


class RecipeStep(Record):
    step: str
    tool: str
    args_schema: dict[str, str]
    optional: bool
    repeats: bool
    command: str | None = Field(None, description="For a shell, the program that it runs.")


class Performance(Record):
    success_count: int = 0
    failure_count: int = 0
    success_rate: float = 0
    avg_latency_ms: float | None = None
    last_used_at: datetime | None = None


class Skill(Record):
    skill_name: str
    triggers: list[Trigger]
    recipe: list[RecipeStep]
    required_tools: list[str]
    failure_modes: list[str]
    performance: Performance


class Competence(Skill, Knowledge):
    """A sequence of tools that has repeatedly succeeded at a kind of task."""


class PlanNode(Record):
    id: str
    op: str
    params: dict[str, Any] = Field(description='"{name}" is an input, and "{n1.field}" comes from a result.')
    repeats: bool
    command: str | None = Field(None, description="For a shell, the program that it runs.")


class PlanMetrics(Record):
    execution_count: int = 0
    failure_rate: float = 0
    avg_latency_ms: float | None = None
    node_latency_ms: dict[str, float] = Field(default_factory=dict)
    last_executed_at: datetime | None = None


class PlanGraph(Record):
    intent: str
    nodes: list[PlanNode]
    edges: list[Edge]
    inputs_schema: dict[str, str]
    constraints: JsonObject = Field(description="What the environments of its successful runs had in common.")
    metrics: PlanMetrics


class Plan(PlanGraph, Knowledge):
    """A reusable graph of tool calls, learned from successful runs."""

    mermaid: str


class FactPage(Record):
    facts: list[Fact]
    notices: list[str] = Field(default_factory=list)
    next_cursor: str | None = Field(alias="nextCursor")


class Source(Record):
    """An episode that supports a piece of knowledge."""

    id: str
    timestamp: datetime
    pruned: bool
    type: str | None
    author: str | None
    content: str | None = Field(description="The start of its text, unless it was pruned.")


class SourcePage(Record):
    sources: list[Source]
    next_cursor: str | None = Field(alias="nextCursor")
