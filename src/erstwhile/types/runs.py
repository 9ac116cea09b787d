"""The runs of agents, their model calls, and the contexts that those calls were given."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, Protocol

from pydantic import Field

from erstwhile.types.base import Arguments, JsonObject, Name, Record
from erstwhile.types.traces import Outcome


class Usage(Record):
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in vars(self).items()})


class ToolCall(Record):
    """A model's request to call a tool."""

    id: str
    name: str
    arguments: JsonObject = Field(default_factory=dict)
    error: str | None = Field(None, description="Why the arguments can't be read. Return it to the model.")

    @classmethod
    def from_openai(cls, call: Mapping[str, Any]) -> "ToolCall":
        function = call.get("function") or {}
        id, name, arguments = call.get("id") or "", function.get("name") or "", function.get("arguments") or {}
        with suppress(ValueError, RecursionError):
            return cls(id=id, name=name, arguments=json.loads(arguments) if isinstance(arguments, str) else arguments)
        return cls(id=id, name=name, error="the arguments are not a JSON object")


class ChatReply(Record):
    """A language model's reply: its text, tool calls and token usage."""

    content: str = ""
    tool_calls: list[JsonObject] = Field(default_factory=list)
    finish_reason: str | None = None
    usage: Usage = Field(default_factory=lambda: Usage(requests=1))
    reasoning: str = Field("", description="The model's reasoning, if the server shows it.")
    refusal: str | None = Field(None, description="Set if the model or a content filter declined to answer.")
    message_fields: JsonObject = Field(
        default_factory=dict, description="What the server needs back with this message, such as signed reasoning."
    )

    @property
    def is_truncated(self) -> bool:
        """Whether the reply was cut off at a token limit."""
        return self.finish_reason == "length"

    @property
    def calls(self) -> list[ToolCall]:
        """The tool calls, with their arguments parsed."""
        return [ToolCall.from_openai(call) for call in self.tool_calls]

    @property
    def message(self) -> JsonObject:
        """The assistant's message to append to the history."""
        calls = {"tool_calls": self.tool_calls} if self.tool_calls else {}
        return {"role": "assistant", "content": self.content or self.refusal or "", **calls, **self.message_fields}


class ChatDelta(Record):
    """The next piece of a streamed reply."""

    content: str = ""
    reasoning: str = ""


class ChatModel(Protocol):
    """The interface of a language model that Erstwhile can call."""

    def chat(self, messages: Sequence[Mapping[str, Any]], /, **options: Any) -> ChatReply:
        """Messages and options are those of OpenAI's chat completions."""


PartKind = Literal[
    "task", "rule", "file", "tool", "codemap", "lesson", "plan", "fact", "episode", "approval", "history"
]


class Part(Record):
    kind: PartKind
    id: str = Field(description="A record's id, a tool's name, a path, or a place in the history or the rules.")
    tokens: int
    reason: str | None = Field(None, description="Why it was dropped or cut.")


class Assembled(Record):
    """Messages and tools that fit a token budget, with what was included and dropped."""

    messages: list[JsonObject]
    tools: list[JsonObject]
    tokens: int = Field(description="An estimate that errs high, of messages and tools together.")
    budget: int
    included: list[Part]
    dropped: list[Part]
    retrieval_id: str | None = Field(None, description="Credits the records that were included.")
    notices: list[str] = Field(default_factory=list)


RunStatus = Literal["running", "suspended", "completed", "failed", "killed", "cancelled"]

# A run's stream has the run's id.
RUN_ID = re.compile(r"run_[0-9a-f]{23}")
HEARTBEAT_SECONDS = 5.0


class RunUsage(Record):
    """What a run and its children have used."""

    tool_calls: int = 0
    model_calls: int = 0
    tokens: int = 0
    children: int = 0


CallResult = Literal["ok", "error", "unfinished"]


class Approval(Record):
    """A tool call that a person must approve, and their decision."""

    id: str
    tool: str
    args: JsonObject = Field(default_factory=dict)
    status: Literal["pending", "approved", "rejected", "cancelled"] = Field(
        "pending", description="cancelled: its run ended before anyone decided."
    )
    requested_at: datetime
    decided_at: datetime | None = None
    actor: str | None = None
    reason: str | None = None
    child_run_id: str | None = Field(None, description="The descendant that made the call, if the run itself didn't.")
    result: CallResult | None = Field(
        None,
        description="How the call ended. Set once the run has acted on the decision, and has ended or is suspended.",
    )


class Run(Record):
    """One execution of an agent."""

    id: str
    agent: str
    status: RunStatus = "running"
    parent_run_id: str | None = None
    scope: str | None = None
    started_at: datetime
    ended_at: datetime | None = None
    input: JsonObject = Field(default_factory=dict)
    output: Any = None
    # Sent as `reason`, because an `error` field marks a reply as a failed call.
    error: str | None = Field(None, alias="reason", description="Why it didn't complete.")
    usage: RunUsage = Field(default_factory=RunUsage)
    outcome: Outcome | None = Field(None, description="Whether it reached its goal. Null until it ends, unless set.")
    trace_id: str | None = None
    folder: str | None = Field(None, description="The agent's folder, for a replay.")
    setting: JsonObject = Field(default_factory=dict, description="The ctx.workspace and ctx.model that it was given.")
    approvals: list[Approval] = Field(default_factory=list, description="A top-level run also has its descendants'.")
    by_scoped_key: bool = Field(False, description="An end user's key recorded it, so no server continues it.")
    failed_steps: list[int] = Field(default_factory=list, description="The last 100 calls that failed or were denied.")

    @property
    def pending(self) -> list[Approval]:
        """The calls that wait for a decision."""
        return [approval for approval in self.approvals if approval.status == "pending"]


class DecidedRun(Run):
    """A run after a decision on one of its calls."""

    notices: list[str] = Field(default_factory=list, description="What will continue the run.")


class OutcomeSet(Record):
    """The outcome that a run or a trace has now."""

    id: str
    outcome: Outcome
    trace_id: str | None = Field(description="The trace's current version. Null if the run has no trace yet.")


class Step(Arguments):
    """One call through ctx, with credentials masked."""

    number: int = Field(ge=1, lt=2**31)
    method: Name
    started_ms: float = Field(0, ge=0, description="From the start of the run.")
    duration_ms: float = Field(0, ge=0)
    status: Literal["ok", "error", "denied", "conflict", "raised", "unfinished"] = "ok"
    digest: Name = Field(description="A hash of the whole request, by which a replay matches it.")
    request: Any = None
    reply: Any = None
    prompt: list[Any] | None = Field(
        None, description="All that a model call was sent, packed. Not in runs_get.", exclude_if=lambda value: not value
    )
    masked: bool = Field(False, description="Whether masking changed the reply.")
    lost: Literal["forgotten", "too_large"] | None = Field(None, description="Why the reply is not kept.")


class RunPage(Record):
    """A page of runs, newest first."""

    runs: list[Run]
    notices: list[str] = Field(default_factory=list)
    next_cursor: str | None = Field(alias="nextCursor")


class RunDetail(Run):
    """A run with its child runs and a page of its steps."""

    children: list[Run]
    steps: list[Step]
    next_cursor: str | None = Field(alias="nextCursor", description="Set when more steps follow.")


class Divergence(Record):
    step: int | None = Field(description="The recorded step at which it happened, if there is one.")
    reason: str
    recorded: Any = None
    replayed: Any = None
    masking: bool = Field(
        description="Whether the handler had been given a value that was masked when it was recorded."
    )


class Replay(Record):
    """The result of replaying a run against its recorded steps."""

    run_id: str
    matches: bool
    steps: int = Field(description="How many calls were answered from the record.")
    output: Any = None
    divergence: Divergence | None = None
