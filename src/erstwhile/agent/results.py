"""The types of what `ctx` returns.

A result is the dict that the run's record holds, so its times are ISO 8601 strings. Its keys can also be read as
attributes, and the annotations here let a type checker catch a misspelt one.
"""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin, get_type_hints

from erstwhile.agent.values import status_of
from erstwhile.types.base import JsonObject
from erstwhile.types.profile import StatementKind
from erstwhile.types.runs import PartKind, RunStatus
from erstwhile.types.state import BeatKind


class Result(dict[str, Any]):
    """A dict whose keys can also be read as attributes."""

    # Hidden from type checkers, which would otherwise accept any attribute.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in self:
                return self[name]
            if status_of(self) != "ok":
                raise AttributeError(f"the reply has no {name!r}, because the call failed: {self['reason']}")
            raise AttributeError(f"the reply has no {name!r}; its keys are {', '.join(self)}")


class Reply(Result):
    """A result whose keys the agent defines, such as its input or a tool's result."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Failure(Result):
    """A call that a guardrail denied, or that failed. A denial has `rule`, and any other failure has `error`."""

    status: Literal["denied", "error", "conflict"]
    reason: str
    rule: str
    error: dict[str, str]


class Workspace(Result):
    name: str
    path: str | None
    scope: str | None
    metadata: JsonObject


# Models and tools


class Usage(Result):
    requests: int
    input_tokens: int
    output_tokens: int


class FunctionCall(Result):
    name: str
    arguments: str


class ToolCall(Result):
    id: str
    type: str
    function: FunctionCall


class ChatResult(Result):
    content: str
    tool_calls: list[ToolCall]
    finish_reason: str | None
    usage: Usage
    reasoning: str
    refusal: str | None
    message: JsonObject


class ToolMessage(Result):
    role: str
    tool_call_id: str | None
    content: str


class FunctionSchema(Result):
    name: str
    description: str
    parameters: JsonObject


class ToolSchema(Result):
    type: str
    function: FunctionSchema


class Part(Result):
    kind: PartKind
    id: str
    tokens: int
    reason: str | None


class Assembled(Result):
    messages: list[JsonObject]
    tools: list[JsonObject]
    tokens: int
    budget: int
    included: list[Part]
    dropped: list[Part]
    retrieval_id: str | None
    notices: list[str]


class Rule(Result):
    """A rule has only the keys that agent.yaml gives it."""

    name: str
    text: str
    when: dict[str, list[str]]
    then: dict[str, list[str]]


class Child(Result):
    run_id: str
    agent: str
    status: RunStatus


# Files


class Written(Result):
    """A write that succeeded has `path` and `bytes`. Any other has `reason`, and a denial also has `rule`."""

    status: Literal["ok", "denied", "conflict"]
    path: str
    bytes: int
    reason: str
    rule: str


class Line(Result):
    path: str
    line: int
    text: str


class Lines(Result):
    matches: list[Line]
    truncated: bool


class Symbol(Result):
    """Only a nested symbol has `parent`."""

    name: str
    kind: str
    line: int
    parent: str
    signature: str


class SourceFile(Result):
    path: str
    language: str
    symbols: list[Symbol]


class Codemap(Result):
    files: list[SourceFile]
    truncated: bool
    notices: list[str]


class ChangedFile(Result):
    path: str
    status: str
    staged: bool


class GitStatus(Result):
    branch: str | None
    clean: bool
    files: list[ChangedFile]


class Checkpoint(Result):
    id: str
    label: str | None
    created_at: str


class Restored(Result):
    restored: list[str]
    removed: list[str]
    skipped: list[str]
    conflicts: list[str]
    inferred: list[str]
    replaced: str


# Memory. A test compares these with the replies of their operations.


class Event(Result):
    id: str
    event_type: str
    emitting_agent_id: str | None
    team_id: str | None
    tags: list[str]
    payload: Any
    timestamp: str
    memoryId: str
    cursor: str


class _Record(Result):
    id: str
    type: str
    content: str
    scope: str | None
    author: str | None
    tags: list[str]
    metadata: JsonObject


class _Logged(_Record):
    timestamp: str
    utc_offset: int | None
    stream: str
    source: str | None
    channel: str | None


class Hit(_Logged):
    score: float
    why: dict[str, float]
    excerpt: bool
    passage: str | None
    heading: str | None
    status: str | None
    synthetic: bool
    confidence: float | None
    supersedes: list[str]
    superseded_by: list[str]
    fact: str | None
    fact_text: str | None
    sources: list[str]
    support: int


class _Triple(Result):
    subject: str
    predicate: str
    object: str


class Claim(_Triple):
    exclusive: bool | None


class Episode(_Logged):
    recorded_at: str
    origin: str
    key: str | None
    claims: list[Claim]
    pinned: bool
    replaced_by: str | None
    record_kind: str | None
    event_type: str | None
    team_id: str | None
    payload: Any


class Entity(Result):
    name: str
    kind: str
    first: str | None
    last: str | None


class EpisodeDetail(Episode):
    salience: float
    pruned_at: str | None
    entities: list[Entity]
    relationships: list[Claim]
    sentiment: str | None
    intent: str | None
    sources: list[str]
    synthetic: bool
    confidence: float | None
    superseded_by: list[str]


class Statement(Result):
    id: str
    text: str
    kind: StatementKind
    valid_from: str
    sources: list[str]
    scope: str | None
    reported: bool


class BriefItem(Result):
    id: str
    type: str
    why: str


class Brief(Result):
    text: str
    retrieval_id: str | None
    notices: list[str]

    @property
    def included(self) -> list[BriefItem]:
        """The value of the key `items`, which as an attribute is the dict's own method."""
        return [BriefItem(item) for item in self["items"]]


class EntitySummary(Result):
    name: str
    kind: str
    spellings: list[str]
    mentions: int


class Mention(Result):
    id: str
    type: str
    content: str
    timestamp: str
    author: str | None


class RelatedEntity(Entity):
    episodes: int


class Relationship(_Triple):
    sources: list[str]


class EntityView(Entity, EntitySummary):
    scope: str | None
    timeline: list[Mention]
    neighbours: list[RelatedEntity]
    relationships: list[Relationship]
    candidates: list[EntitySummary]


class Revision(Result):
    status: str
    supersedes: str | None
    superseded_by: str | None
    contested_by: list[str]


class AuditEntry(Result):
    action: str
    actor: str
    timestamp: str
    rationale: str


class _Knowledge(_Record):
    confidence: float
    salience: float
    pinned: bool
    support: int
    sources: list[str]
    pruned_sources: list[str]
    helpful: int
    harmful: int
    revision: Revision
    created_at: str
    updated_at: str
    audit_log: list[AuditEntry]


class Period(Result):
    valid_from: str
    valid_to: str | None
    supersedes: str | None
    superseded_by: str | None


class Fact(_Knowledge, _Triple):
    kind: StatementKind | None
    exclusive: bool
    valid_from: str
    valid_to: str | None
    periods: list[Period]


class Lesson(_Knowledge):
    section: str
    title: str
    description: str | None
    when_to_use: str
    query: str | None
    tasks: list[str]
    label: str | None
    tools_used: list[Any]
    tool: str | None
    error: str | None
    fix: str | None
    added_at: str
    algorithm: str
    written_by: str
    form: str | None
    neutral: int
    extra: JsonObject
    corrects: list[str] | None
    corrected_by: str | None
    score: float | None
    newer_lesson: str | None


class Trigger(Result):
    signal: str
    share: float


class RecipeStep(Result):
    step: str
    tool: str
    args_schema: dict[str, str]
    optional: bool
    repeats: bool
    command: str | None


class Performance(Result):
    success_count: int
    failure_count: int
    success_rate: float
    avg_latency_ms: float | None
    last_used_at: str | None


class Competence(_Knowledge):
    skill_name: str
    triggers: list[Trigger]
    recipe: list[RecipeStep]
    required_tools: list[str]
    failure_modes: list[str]
    performance: Performance


class PlanNode(Result):
    id: str
    op: str
    params: JsonObject
    repeats: bool
    command: str | None


class PlanMetrics(Result):
    execution_count: int
    failure_rate: float
    avg_latency_ms: float | None
    node_latency_ms: dict[str, float]
    last_executed_at: str | None


class Plan(_Knowledge):
    intent: str
    nodes: list[PlanNode]
    # An edge has the key `from`, which can't be an attribute.
    edges: list[dict[str, str | None]]
    inputs_schema: dict[str, str]
    constraints: JsonObject
    metrics: PlanMetrics
    mermaid: str


class NextTool(Result):
    tool: str
    probability: float
    command: str | None


class Fix(Result):
    description: str
    changed_args: list[str]
    called_first: list[str]
    instead: str | None
    count: int


class Pitfall(Result):
    tool: str
    error: str
    count: int
    rate: float
    fixes: list[Fix]
    sources: list[str]


class Suggestion(Result):
    next: list[NextTool]
    competences: list[Competence]
    plans: list[Plan]
    pitfalls: list[Pitfall]
    notices: list[str]


class Match(Result):
    id: str
    content: str
    metadata: JsonObject
    score: float


class Link(_Triple):
    fact: str | None


class Neighbour(Link):
    name: str


class Beat(Result):
    id: str
    kind: BeatKind
    text: str
    timestamp: str
    author: str | None
    episodes: list[str]
    caused_by: list[str]


class Document(Result):
    id: str
    document: JsonObject
    version: int
    scope: str | None
    run_id: str | None
    run_agent: str | None


@cache
def _field_types(kind: type[Result]) -> Mapping[str, Any]:
    return get_type_hints(kind)


def typed(annotation: Any, reply: Any) -> Any:
    """A JSON reply as the annotated type. A denial or a failure keeps its own type, and any other object is a Reply."""
    if isinstance(reply, dict) and status_of(reply) != "ok" and annotation is not Written:
        return Failure(reply)
    if isinstance(reply, list) and annotation is object:
        return [Reply(item) if isinstance(item, dict) else item for item in reply]
    converted = _converted(annotation, reply)
    return Reply(converted) if type(converted) is dict else converted


def _converted(annotation: Any, value: Any) -> Any:
    if isinstance(value, list) and get_origin(annotation) is list:
        return [_converted(get_args(annotation)[0], item) for item in value]
    if isinstance(value, dict) and isinstance(annotation, type) and issubclass(annotation, Result):
        fields = _field_types(annotation)
        return annotation({name: _converted(fields.get(name), item) for name, item in value.items()})
    return value
