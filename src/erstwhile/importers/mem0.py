"""What mem0's `get_all` returns: one episode per memory, in the scope of its user."""

from collections.abc import Callable, Iterator
from typing import Any, get_args

from erstwhile.importers.base import Item, Items, Records, Source, iso_time, non_empty, read_each, versioned_item
from erstwhile.types.episodes import EpisodeType


def matches(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("memory"), str) and "id" in value


def read(source: Source, records: Callable[[], Records]) -> Items:
    return read_each(records(), _memory)


def _memory(place: str, memory: dict[str, Any]) -> Iterator[Item]:
    metadata = memory.get("metadata") or {}
    created, updated = (
        iso_time(memory.get(f"{name}_at") or memory.get(f"{name}At")) for name in ("created", "updated")
    )
    ids = {
        f"{name}_id": memory.get(f"{name}_id") or memory.get(f"{name}Id") for name in ("user", "agent", "run", "app")
    }
    fields = non_empty(
        # A mem0 memory is a model's conclusion, not a message, so the default type is an observation.
        type=metadata["type"] if metadata.get("type") in get_args(EpisodeType) else "observation",
        content=memory["memory"],
        source="mem0",
        author=memory.get("actor_id"),
        scope=ids["user_id"],
        timestamp=updated or created,
        tags=memory.get("categories"),
        metadata=metadata
        | non_empty(role=memory.get("role"), created_at=created, updated_at=updated or created, **ids),
    )
    yield versioned_item(place, f"mem0:{memory['id']}", fields)
