"""A model's messages as the run page shows them. Every field is shown: as text where it is text, and else as JSON."""

from dataclasses import dataclass
from typing import Any

from erstwhile.context.brief import OPENING
from erstwhile.types.base import JsonObject


@dataclass(frozen=True)
class Turn:
    role: str
    # Texts, and blocks of any other kind.
    content: list[Any]
    # Each tool call's name, arguments and id.
    calls: list[tuple[Any, Any, Any]]
    other_fields: JsonObject

    @property
    def has_brief(self) -> bool:
        return any(isinstance(block, str) and OPENING in block for block in self.content)


def turn_of(message: Any) -> Turn:
    """A client may have recorded any JSON as a message."""
    fields = dict(message) if isinstance(message, dict) else {"content": message}
    role, content = str(fields.pop("role", "message")), fields.pop("content", None)
    blocks = content if isinstance(content, list) else [content] if content else []
    calls = fields.get("tool_calls")
    is_openai = isinstance(calls, list) and all(
        isinstance(call, dict) and isinstance(call.get("function"), dict) for call in calls
    )
    return Turn(
        role,
        [block["text"] if _is_text(block) else block for block in blocks],
        [
            (call["function"].get("name"), call["function"].get("arguments"), call.get("id"))
            for call in (fields.pop("tool_calls") if is_openai else ())
        ],
        fields,
    )


def _is_text(block: Any) -> bool:
    return isinstance(block, dict) and block.keys() == {"type", "text"} and isinstance(block["text"], str)
