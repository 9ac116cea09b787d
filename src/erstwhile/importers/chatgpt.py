"""A ChatGPT export: the visible messages on each conversation's current branch."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from erstwhile.importers.base import Item, Items, Records, Source, ignored_entry, label, non_empty, read_each
from erstwhile.importers.runs import role_of, unknown_role
from erstwhile.types.transfer import Skipped

FIELDS = (
    "id conversation_id title create_time current_node mapping.*.id mapping.*.parent mapping.*.children "
    "mapping.*.message.id mapping.*.message.author mapping.*.message.content mapping.*.message.create_time "
    "mapping.*.message.recipient mapping.*.message.metadata.model_slug mapping.*.message.metadata.attachments "
    "mapping.*.message.metadata.is_visually_hidden_from_conversation "
    "mapping.*.message.metadata.is_thinking_preamble_message mapping.*.message.metadata.model_dil_v2"
)

# The other files of an export, which hold no conversations.
COMPANIONS = ("message_feedback.json", "model_comparisons.json", "shared_conversations.json", "user_settings.json")

_ENTITY = re.compile('\ue200entity\ue202\\["[^"]*", ?"([^"]*)"[^\ue201]{0,500}\ue201')
_CITATION = re.compile(" ?\ue200[^\ue200\ue201]*\ue201|[\ue200-\ue206]|【\\d[^【】]{0,80}†[^【】]{0,200}】")
_TEXT_TYPES = ("", "text", "multimodal_text", "code")


def matches(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("mapping"), dict) and _is_tree(value["mapping"])


def _is_tree(mapping: dict[str, Any]) -> bool:
    return any(isinstance(node, dict) and "message" in node for node in mapping.values())


def read(source: Source, records: Callable[[], Records]) -> Items:
    return read_each(records(), _read_conversation)


def _read_conversation(place: str, conversation: dict[str, Any]) -> Iterator[Item | Skipped]:
    nodes, title, timestamp = conversation["mapping"], conversation.get("title"), conversation.get("create_time")
    id = conversation.get("conversation_id") or conversation.get("id") or f"{title} {timestamp}"
    branch = _current_branch(nodes, conversation.get("current_node"))
    for node_id, node in nodes.items():
        if node_id not in branch and _text(node.get("message")):
            yield ignored_entry(f"{place}, message {node_id}", "on a branch that was not kept")
    hidden_count = 0
    for node_id, message in branch.items():
        if not (text := _text(message)):
            hidden_count += bool(message)
            yield from unknown_role(f"{place}, message {node_id}", _role(message)) if message else ()
            continue
        role, timestamp = _role(message), message.get("create_time") or timestamp
        model = (message.get("metadata") or {}).get("model_slug")
        fields = non_empty(
            type="message",
            content=text,
            source="chatgpt",
            author=role,
            channel=title and title.strip()[:200],
            timestamp=timestamp,
            key=f"chatgpt:{id}:{node_id}",
            metadata=non_empty(role=role, conversation_id=id, model=model),
        )
        yield Item(f"{place}, message {node_id}", fields, identity=("chatgpt", id, node_id, text))
    if hidden_count:
        yield ignored_entry(f"{place} ({hidden_count} of its messages)", "system prompts, reasoning and tool use")


def _current_branch(nodes: dict[str, Any], last: str | None) -> dict[str, Any]:
    """The messages from the root to the last node, by node id."""
    if last not in nodes:
        parents = {node.get("parent") for node in nodes.values()}
        leaves = [name for name in reversed(nodes) if name not in parents]
        last = max(leaves, key=lambda name: (nodes[name].get("message") or {}).get("create_time") or 0, default=None)
    branch: dict[str, Any] = {}
    while last is not None and last in nodes and last not in branch:
        branch[last] = nodes[last].get("message")
        last = nodes[last].get("parent")
    return dict(reversed(branch.items()))


def _role(message: dict[str, Any]) -> str:
    return role_of(message["author"]["role"])


def _text(message: dict[str, Any] | None) -> str:
    """The text of a visible user or assistant message, or an empty string."""
    if not message or _role(message) not in ("user", "assistant"):
        return ""
    content, metadata = message.get("content") or {}, message.get("metadata") or {}
    is_hidden = metadata.get("is_visually_hidden_from_conversation") or label(message, "recipient") not in ("", "all")
    if is_hidden or metadata.get("is_thinking_preamble_message") or label(content, "content_type") not in _TEXT_TYPES:
        return ""
    # The parts of an interactive reply are a widget's markup.
    as_markdown = (metadata.get("model_dil_v2") or {}).get("fallbackMarkdown")
    parts = [as_markdown] if as_markdown else [_part(part) for part in content.get("parts") or [content.get("text")]]
    parts += [f"[file: {file['name']}]" for file in metadata.get("attachments") or () if file.get("name")]
    return _CITATION.sub("", _ENTITY.sub(r"\1", "\n".join(filter(None, parts)))).strip()


def _part(part: object) -> str:
    if isinstance(part, dict):
        # Speech comes with its transcription as text.
        return part.get("text") or ("[image]" if label(part, "content_type") == "image_asset_pointer" else "")
    return part if isinstance(part, str) else ""
