"""What goes to and comes from a language model."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from pydantic import Field

from erstwhile.model.fields import JsonObject, Record


class Usage(Record):
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in vars(self).items()})


class ChatReply(Record):
    content: str = ""
    tool_calls: list[JsonObject] = Field(default_factory=list)
    finish_reason: str | None = None
    usage: Usage = Field(default_factory=lambda: Usage(requests=1))


class ChatModel(Protocol):
    def chat(self, messages: Sequence[Mapping[str, Any]], /, **options: Any) -> ChatReply:
        """Messages and options are those of OpenAI's chat completions."""
