"""The knowledge graph of the reference MCP memory server: an episode for each observation and relation."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.importers.base import Item, Items, Records, Source, non_empty, read_each

FIELDS = "type name entityType observations from to relationType entities relations"

_JOINED_NAME = re.compile(r"[A-Z][a-z]+(?:_[A-Z][a-z]+)+")


def matches(value: object) -> bool:
    return isinstance(value, dict) and any(_is_entity(part) or _is_relation(part) for part in _parts(value)[:1])


def _parts(record: dict[str, Any]) -> list[Any]:
    """The file has a line for each entity and relation, whereas the `read_graph` tool returns two lists."""
    entities, relations = record.get("entities"), record.get("relations")
    return [*entities, *relations] if isinstance(entities, list) and isinstance(relations, list) else [record]


def _is_entity(part: object) -> bool:
    return isinstance(part, dict) and {"name", "entityType", "observations"} <= part.keys()


def _is_relation(part: object) -> bool:
    return isinstance(part, dict) and {"from", "to", "relationType"} <= part.keys()


def read(source: Source, records: Callable[[], Records]) -> Items:
    source.notify("this format has no times, so its records are dated by the file's last change")
    modified = datetime.fromtimestamp(source.path.stat().st_mtime, UTC)
    common = {"type": "observation", "source": "mcp-memory", "timestamp": modified}
    parts = ((place, part) for place, record in records() for part in (_parts(record) if matches(record) else [record]))
    return read_each(parts, partial(_read_part, common))


def _read_part(common: dict[str, Any], place: str, part: dict[str, Any]) -> Iterator[Item]:
    if _is_relation(part):
        claim = {
            "subject": _name(part["from"]),
            "predicate": part["relationType"].replace("_", " ").strip(),
            "object": _name(part["to"]),
        }
        # The graph holds all of its relations at once, so none replaces another.
        fields: dict[str, Any] = {"content": " ".join(claim.values()), "claims": [claim | {"exclusive": False}]}
        yield Item(place, common | fields, ("mcp-memory", part["from"], part["relationType"], part["to"]))
        return
    if not (_is_entity(part) and isinstance(part["observations"], list)):
        raise InvalidError("it is neither an entity with a list of observations nor a relation")
    name, kind = _name(part["name"]), part["entityType"]
    label = f"{name} ({kind})" if kind else name
    for observation in list(filter(None, map(str.strip, part["observations"]))) or [""]:
        content = f"{label}: {observation}" if observation else label
        fields = {"content": content, "metadata": non_empty(entity=name, entity_type=kind)}
        yield Item(place, common | fields, ("mcp-memory", part["name"], observation))


def _name(name: str) -> str:
    """Models write "Ada_Byron" for a person. A name such as `user_service` is left as it is."""
    return name.replace("_", " ") if _JOINED_NAME.fullmatch(name) else name.strip()
