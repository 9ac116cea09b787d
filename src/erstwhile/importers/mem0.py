"""What mem0's `get_all` returns, and OpenMemory's backup: one episode per memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from typing import Any, get_args

from erstwhile.importers import episodes, owners
from erstwhile.importers.base import (
    Item,
    Items,
    NotDataError,
    Records,
    Source,
    iso_time,
    label,
    non_empty,
    read_each,
    versioned_item,
)
from erstwhile.text.times import parse_end
from erstwhile.types.episodes import EpisodeType
from erstwhile.types.transfer import Skipped

FIELDS = (
    "id memory content state metadata categories created_at updated_at expiration_date "
    "user_id agent_id run_id app_id actor_id role attributed_to"
)


def matches(value: object) -> bool:
    if not isinstance(value, dict) or "id" not in value:
        return False
    return _is_backup(value) or (isinstance(value.get("memory"), str) and not episodes.matches(value))


def _is_backup(memory: dict[str, Any]) -> bool:
    return {"content", "state", "category_ids", "deleted_at"} <= memory.keys()


def read(source: Source, records: Callable[[], Records]) -> Items:
    line_identities = episodes.Identities()

    @cache
    def has_users() -> bool:
        return any(isinstance(memory, dict) and _id(memory, "user") for _, memory in records())

    def read_memory(place: str, memory: dict[str, Any]) -> Iterator[Item | Skipped]:
        if _is_backup(memory):
            yield _from_backup(source, line_identities, place, memory)
        elif (user := _id(memory, "user")) and "scope" not in source.columns:
            yield replace(_item(place, memory, str(user)), shared_identity=_item(place, memory).identity)
        else:
            fields = {name: value for name, value in memory.items() if value is not None}
            owner = owners.user_of(source, fields)
            # mem0 returns these to no user's search, and a run is someone's conversation.
            if owner is None and (_id(memory, "run") or has_users()):
                owner = owners.nobody(source, "it belongs to a run or an agent, and names no user")
            yield owners.for_user(_item(place, memory), owner)

    return read_each(records(), read_memory)


def _id(memory: dict[str, Any], of: str) -> Any:
    return memory.get(f"{of}_id") or memory.get(f"{of}Id")


def _from_backup(source: Source, line_identities: episodes.Identities, place: str, memory: dict[str, Any]) -> Item:
    if label(memory, "state") != "active":
        raise NotDataError("a memory that was deleted, archived or paused")
    if not source.scope:
        source.notify("a backup is one user's, but was imported as shared; to keep it to that user, give --scope")
    # Its `user_id` is a row's id that no application knows.
    item = _item(place, memory | {"memory": memory["content"], "user_id": None, "app_id": None})
    return replace(item, alias=line_identities.assign(episodes.fields_of(memory)))


def _item(place: str, memory: dict[str, Any], scope: str | None = None) -> Item:
    metadata = memory.get("metadata") or {}
    expires = memory.get("expiration_date") or metadata.get("expiration_date")
    if expires and parse_end(expires) < datetime.now(UTC):
        raise NotDataError("a memory that has expired")
    created, updated = (
        iso_time(memory.get(f"{name}_at") or memory.get(f"{name}At")) for name in ("created", "updated")
    )
    ids = {f"{name}_id": _id(memory, name) for name in ("user", "agent", "run", "app")}
    kind = label(metadata)
    fields = non_empty(
        # A mem0 memory is a model's conclusion, not a message, so the default type is an observation.
        type=kind if kind in get_args(EpisodeType) else "observation",
        content=memory["memory"],
        source="mem0",
        author=memory.get("actor_id"),
        scope=scope,
        timestamp=updated or created,
        tags=memory.get("categories"),
        metadata=metadata
        | non_empty(role=memory.get("role"), created_at=created, updated_at=updated or created, **ids),
    )
    item = versioned_item(place, f"mem0:{memory['id']}", fields)
    # These stay out of the identity, which would otherwise differ from that of a memory that is already stored.
    more = non_empty(attributed_to=memory.get("attributed_to") or memory.get("attributedTo"), expiration_date=expires)
    return replace(item, fields=item.fields | {"metadata": fields.get("metadata", {}) | more})
