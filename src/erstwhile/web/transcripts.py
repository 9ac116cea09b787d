"""A model's messages and contexts on the run page. Every field is shown: as text where it is text, and else as JSON."""

import re
from dataclasses import dataclass
from typing import Any

from erstwhile.context.assembly import MEMORY_KINDS
from erstwhile.context.brief import OPENING
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import Assembled, Part

_CODEMAP_PREFIX = "In the project: "
_PLACES = re.compile(r"[0-9]{1,9}(-[0-9]{1,9})?")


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


def part_texts(context: Assembled, request: Any) -> dict[tuple[str, str], str]:
    """By kind and id, the words of the task, the rules and each line of memory, as the model got them."""
    texts = (
        {("task", "task"): task} if isinstance(request, dict) and isinstance(task := request.get("task"), str) else {}
    )
    contents = [
        (message.get("role"), text)
        for message in context.messages[:2]
        if isinstance(text := message.get("content"), str)
    ]
    system = next((text for role, text in contents if role == "system"), "")
    brief = next((text for _, text in contents if text.startswith(OPENING)), "")
    # Both messages have a line for each part, in their order, unless a rule has several lines.
    rules = [line for line in system.split("\n") if not line.startswith(_CODEMAP_PREFIX)]
    for kinds, lines in ((("rule",), rules), ((*MEMORY_KINDS, "file"), brief.removeprefix(OPENING).split("\n")[1:-1])):
        parts = [part for part in context.included if part.kind in kinds]
        if len(lines := ["\n".join(lines)] if len(parts) == 1 else lines) == len(parts):
            texts |= {
                (part.kind, part.id): line for part, line in zip(parts, lines, strict=True) if part.kind != "file"
            }
    return texts


def part_name(part: Part) -> str:
    """What to call a part whose words aren't at hand. People count from 1."""
    places = [str(int(place) + 1) for place in part.id.split("-")] if _PLACES.fullmatch(part.id) else []
    if part.kind == "history" and places:
        return f"{'Messages' if len(places) > 1 else 'Message'} {' to '.join(places)}"
    if part.kind == "rule" and places:
        return f"Rule {places[0]}"
    return "The task" if part.kind == "task" else part.id
