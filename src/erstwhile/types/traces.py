"""Traces: what an agent set out to do, the calls that it made, and how that ended."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, ValidationError, model_validator

from erstwhile.types.base import Arguments, JsonObject, Name, OneOrMany, Record, Time
from erstwhile.types.episodes import EVENT_TYPES, Episode

TRACE_EVENT = EVENT_TYPES["trace"]

Outcome = Literal["success", "failure", "partial", "unknown"]
Milliseconds = Annotated[float, Field(ge=0, le=1e12)]
_DURATION = AliasChoices("duration_ms", "latency_ms")


def _name_as_call(value: object) -> object:
    return {"tool": value} if isinstance(value, str) else value


class NewCall(Arguments):
    """A tool call as a caller describes it."""

    tool: Name
    args: Any = None
    result: Any = None
    status: Name | None = Field(None, description="success or error. Default: judged from the result.")
    error: str | None = None
    id: Name | None = None
    depends_on: Annotated[list[Name], OneOrMany] | None = Field(
        None, description="The ids of the calls that it waited for. If no call has this, each follows the one before."
    )
    timestamp: Time | None = None
    duration_ms: Milliseconds | None = Field(None, validation_alias=_DURATION)


NewCalls = Annotated[list[Annotated[NewCall, BeforeValidator(_name_as_call)]], OneOrMany]


class NewTrace(Arguments):
    messages: list[JsonObject] | None = Field(None, description="The conversation, in OpenAI's or Anthropic's format.")
    tool_graph: NewCalls | None = Field(None, description="The calls, instead of those in messages.")
    outcome: Outcome
    goal: str | None = Field(None, description="What the run was for. Default: the first message of the user.")
    environment: JsonObject = Field(default_factory=dict, description="Such as os, tool_versions, working_directory.")
    duration_ms: Milliseconds | None = Field(None, description="Default: from the times of the calls.")
    retrieval_ids: Annotated[list[Name], OneOrMany] = Field(
        default_factory=list, description="What memory gave this run, to be credited with its outcome."
    )

    @model_validator(mode="after")
    def _require_calls(self) -> Self:
        if not (self.messages or self.tool_graph or (self.tool_graph is not None and self.goal)):
            raise ValueError("messages or tool_graph is required, and must not be empty")
        return self


class Call(Record):
    id: str
    tool: str
    args: Any = None
    result: Any = None
    failed: bool = False
    error: str | None = None
    depends_on: list[str] = Field(default_factory=list)
    timestamp: datetime | None = None
    duration_ms: float | None = None


class Edge(Record):
    source: str = Field(alias="from")
    target: str = Field(alias="to")
    kind: Literal["control", "data"]
    argument: str | None = Field(None, description="For a data edge, the argument that takes the value.")
    field: str | None = Field(None, description="For a data edge, where in the result the value was.")


class Turn(Record):
    role: str
    text: str
    after: int = Field(description="How many calls were made before it.")


class Trace(Record):
    """The payload of a trace's episode. A call never comes before one that it depends on."""

    goal: str
    outcome: Outcome
    tool_graph: list[Call]
    edges: list[Edge]
    # Whether the caller gave the dependencies, rather than only an order.
    stated_graph: bool = False
    environment: JsonObject = Field(default_factory=dict)
    duration_ms: float | None = None
    dialogue: list[Turn] = Field(default_factory=list)
    retrieval_ids: list[str] = Field(default_factory=list)


def trace_of(episode: Episode) -> Trace | None:
    """None for any other episode, and for a trace that was corrupted in an export."""
    try:
        return Trace.model_validate(episode.payload) if episode.record_kind == "trace" else None
    except ValidationError:
        return None
