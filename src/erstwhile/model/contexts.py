"""The context of a model call."""

from typing import Literal

from pydantic import Field

from erstwhile.model.fields import JsonObject, Record

PartKind = Literal["task", "rule", "file", "tool", "codemap", "lesson", "plan", "fact", "episode", "history"]


class Part(Record):
    kind: PartKind
    id: str = Field(description="A record's id, a tool's name, a path, or a place in the history or the rules.")
    tokens: int
    reason: str | None = Field(None, description="Why it was dropped or cut.")


class Assembled(Record):
    messages: list[JsonObject]
    tools: list[JsonObject]
    tokens: int = Field(description="An estimate that errs high, of messages and tools together.")
    budget: int
    included: list[Part]
    dropped: list[Part]
    retrieval_id: str | None = Field(None, description="Credits the lessons that were included.")
    notices: list[str] = Field(default_factory=list)
