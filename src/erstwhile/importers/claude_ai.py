"""A Claude.ai export: each conversation's current branch, the projects' documents, and Claude's memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from erstwhile.extraction.speakers import ROLES
from erstwhile.importers import json_values, owners
from erstwhile.importers.base import (
    Item,
    Items,
    Records,
    Source,
    ignored_entry,
    iso_time,
    label,
    non_empty,
    read_each,
    versioned_item,
)
from erstwhile.importers.runs import left_out, message_fields, other_type, role_of, unknown_role
from erstwhile.types.transfer import Skipped

FIELDS = (
    "uuid name model created_at updated_at current_leaf_message_uuid chat_messages.uuid chat_messages.sender "
    "chat_messages.parent_message_uuid chat_messages.text chat_messages.created_at chat_messages.content.type "
    "chat_messages.content.text chat_messages.attachments chat_messages.files docs prompt_template is_starter_project "
    "account_uuid conversations_memory project_memories account creator is_private"
)

COMPANIONS = ("users.json", "login_history.json")

_SOURCE = "claude-ai"
# The parent of a conversation's first message.
_ROOT = "00000000-0000-4000-8000-000000000000"
_HIDDEN_BLOCKS = ("thinking", "tool_use", "tool_result", "token_budget")

Message = dict[str, Any]


def matches(value: object) -> bool:
    return isinstance(value, dict) and (
        isinstance(value.get("chat_messages"), list) or _is_project(value) or _is_memory(value)
    )


def _is_project(record: dict[str, Any]) -> bool:
    return {"uuid", "docs", "prompt_template"} <= record.keys()


def _is_memory(record: dict[str, Any]) -> bool:
    return "conversations_memory" in record or {"account_uuid", "project_memories"} <= record.keys()


def read(source: Source, records: Callable[[], Records]) -> Items:
    is_divided = source.columns.get("scope") != "" and _has_several_accounts(source, records)
    if is_divided:
        source.notify(
            "the export has several accounts, so each account's uuid was read as the scope of its records; "
            "to share them with every user, give --column scope="
        )

    def read_for_account(place: str, record: dict[str, Any]) -> Iterator[Item | Skipped]:
        user: owners.User = None
        if is_divided and record.get("is_private") is not False:
            user = _account(record) or owners.nobody(source, "it names no account")
        return (owners.for_user(item, user) for item in _read_record(source, place, record))

    return read_each(records(), read_for_account)


def _read_record(source: Source, place: str, record: dict[str, Any]) -> Iterator[Item | Skipped]:
    if _is_memory(record):
        source.notify("Claude's memory has no times, so it is dated now")
        return _read_memory(place, record)
    return _read_project(place, record) if _is_project(record) else _read_conversation(place, record)


def _account(record: object) -> str | None:
    if not isinstance(record, dict):
        return None
    person = record.get("account") or record.get("creator")
    id = person.get("uuid") if isinstance(person, dict) else record.get("account_uuid")
    return str(id) if id else None


def _has_several_accounts(source: Source, records: Callable[[], Records]) -> bool:
    """An organisation's export holds the private conversations of all its members, and lists them in `users.json`."""
    folder = source.path.resolve().parent
    # Newer exports have a file for each project, and one for each account's memory.
    if folder.name == "memories" and len(list(folder.glob("*.json"))) > 1:
        return True
    if (path := (folder.parent if folder.name in ("projects", "memories") else folder) / "users.json").is_file():
        listing = replace(source, path=path, place=path.name, origin="", relative_path=None)
        values = (value for _, value in json_values.values(listing))
        if sum(len(value) if isinstance(value, list) else 1 for value in values) > 1:
            return True
    accounts = filter(None, (_account(record) for _, record in records()))
    first = next(accounts, None)
    return any(account != first for account in accounts)


def _read_conversation(place: str, conversation: dict[str, Any]) -> Iterator[Item | Skipped]:
    id, messages, timestamp = conversation["uuid"], conversation["chat_messages"], conversation.get("created_at")
    branch = _current_branch(messages, conversation.get("current_leaf_message_uuid"))
    ignored: Counter[str] = Counter()
    for message in messages:
        where, key = f"{place}, message {message['uuid']}", f"{_SOURCE}:{id}:{message['uuid']}"
        if message["uuid"] not in branch:
            yield ignored_entry(where, "on a branch that was not kept")
            continue
        role, text = role_of(message["sender"]), _text(message)
        yield from unknown_role(where, role)
        timestamp = message.get("created_at") or timestamp
        common = non_empty(source=_SOURCE, channel=_channel(conversation), timestamp=timestamp)
        if text and role in ("user", "assistant"):
            metadata = non_empty(conversation_id=id, model=conversation.get("model") if role == "assistant" else None)
            yield Item(where, message_fields(role, text, metadata, key=key, **common), (key, text))
        elif role in ROLES:
            ignored["a message with no text" if role in ("user", "assistant") else "system prompts"] += 1
        # Pasted text is an attachment too. As a document, it is not taken for the user's own words.
        for number, attachment in enumerate(message.get("attachments") or ()):
            if content := (attachment.get("extracted_content") or "").strip():
                metadata = {"title": _file_name(attachment), "conversation_id": id}
                fields = {"type": "document", "content": content, "metadata": metadata}
                yield Item(where, common | fields, (key, "attachment", number))
        ignored.update(
            "reasoning, tool use and artifacts" if kind in _HIDDEN_BLOCKS else other_type(kind)
            for kind in map(label, message.get("content") or ())
            if kind != "text"
        )
    yield from left_out(place, ignored)
    if not messages:
        yield ignored_entry(place, "it holds no messages")


def _current_branch(messages: list[Message], last: str | None) -> set[str]:
    """Older exports name no parents, and then each message follows the one before it."""
    ids = [message["uuid"] for message in messages]
    known = {_ROOT, *ids}
    parents = {
        id: parent if (parent := message.get("parent_message_uuid")) in known else previous
        for id, previous, message in zip(ids, [_ROOT, *ids], messages, strict=False)
    }
    if last not in parents:
        answered = set(parents.values())
        leaves = [message for message in reversed(messages) if message["uuid"] not in answered]
        last = max(leaves, key=lambda leaf: iso_time(leaf.get("created_at")) or "")["uuid"] if leaves else None
    branch: set[str] = set()
    while last and last in parents and last not in branch:
        branch.add(last)
        last = parents[last]
    return branch


def _text(message: Message) -> str:
    # Where there are blocks, `text` may also hold the reasoning and a stand-in for each tool call.
    blocks = message.get("content") or [{"type": "text", "text": message.get("text")}]
    texts = [(block.get("text") or "").strip() for block in blocks if label(block) == "text"]
    files = [*(message.get("attachments") or ()), *(message.get("files") or ())]
    names = dict.fromkeys(f"[file: {_file_name(file)}]" for file in files)
    return "\n".join(filter(None, ["\n\n".join(filter(None, texts)), *names]))


def _file_name(file: dict[str, Any]) -> str:
    return file.get("file_name") or "pasted text"


def _channel(record: dict[str, Any]) -> str:
    return (record.get("name") or "").strip()[:200]


def _read_project(place: str, project: dict[str, Any]) -> Iterator[Item | Skipped]:
    if project.get("is_starter_project"):
        yield ignored_entry(place, "the example project that every account has")
        return
    instructions = {
        "uuid": "instructions",
        "filename": f"Instructions for {_channel(project) or 'a project'}",
        "content": project["prompt_template"],
        "created_at": project.get("updated_at"),
    }
    for document in [instructions, *(project["docs"] or ())]:
        if content := (document.get("content") or "").strip():
            time = iso_time(document.get("created_at") or project.get("created_at"))
            metadata = non_empty(title=document.get("filename"), updated_at=time)
            fields = non_empty(
                type="document",
                content=content,
                source=_SOURCE,
                channel=_channel(project),
                timestamp=time,
                metadata=metadata,
            )
            key = f"{_SOURCE}:project:{project['uuid']}:{document['uuid']}"
            yield Item(place, fields | {"key": key}, (key, content), dated=True)


def _read_memory(place: str, memory: dict[str, Any]) -> Iterator[Item]:
    """Each text is Claude's own summary, which a later export replaces."""
    texts = {memory.get("account_uuid"): memory.get("conversations_memory")} | (memory.get("project_memories") or {})
    for id, text in texts.items():
        if content := (text or "").strip():
            fields = {"type": "observation", "content": content, "source": _SOURCE}
            yield versioned_item(place, f"{_SOURCE}:memory:{id}", fields)
