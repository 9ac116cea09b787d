"""What mem0's `get_all` returns, and OpenMemory's backup: one episode per memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, get_args

from erstwhile.importers import episodes
from erstwhile.importers.base import (
    Item,
    Items,
    NotDataError,
    Records,
    Source,
    iso_time,
    non_empty,
    read_each,
    versioned_item,
)
from erstwhile.text.times import parse_end
from erstwhile.types.episodes import EpisodeType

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
    return read_each(records(), partial(_read_memory, episodes.Identities()))


def _read_memory(line_identities: episodes.Identities, place: str, memory: dict[str, Any]) -> Iterator[Item]:
    if not _is_backup(memory):
        yield _item(place, memory)
    elif memory["state"] == "active":
        # A backup is one user's, and its `user_id` is a row's id that no application knows.
        item = _item(place, memory | {"memory": memory["content"], "user_id": None, "app_id": None})
        yield replace(item, alias=line_identities.assign(episodes.fields_of(memory)))
    else:
        raise NotDataError("a memory that was deleted, archived or paused")


def _item(place: str, memory: dict[str, Any]) -> Item:
    metadata = memory.get("metadata") or {}
    expires = memory.get("expiration_date") or metadata.get("expiration_date")
    if expires and parse_end(expires) < datetime.now(UTC):
        raise NotDataError("a memory that has expired")
    created, updated = (
        iso_time(memory.get(f"{name}_at") or memory.get(f"{name}At")) for name in ("created", "updated")
    )
    ids = {
        f"{name}_id": memory.get(f"{name}_id") or memory.get(f"{name}Id") for name in ("user", "agent", "run", "app")
    }
    kind = str(metadata.get("type")).strip().lower()
    fields = non_empty(
        # A mem0 memory is a model's conclusion, not a message, so the default type is an observation.
        type=kind if kind in get_args(EpisodeType) else "observation",
        content=memory["memory"],
        source="mem0",
        author=memory.get("actor_id"),
        scope=ids["user_id"],
        timestamp=updated or created,
        tags=memory.get("categories"),
        metadata=metadata
        | non_empty(role=memory.get("role"), created_at=created, updated_at=updated or created, **ids),
    )
    item = versioned_item(place, f"mem0:{memory['id']}", fields)
    # These stay out of the identity, which would otherwise differ from that of a memory that is already stored.
    more = non_empty(attributed_to=memory.get("attributed_to") or memory.get("attributedTo"), expiration_date=expires)
    return replace(item, fields=item.fields | {"metadata": fields.get("metadata", {}) | more})
