"""Episodes as their fields are typed: in JSON, JSON Lines or CSV."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.importers.base import Found, Item, Records, Source, Times, each
from erstwhile.importers.tables import Row, column
from erstwhile.text.hashing import digest
from erstwhile.text.times import parse_time
from erstwhile.types.episodes import NewEpisode

_TIME_COLUMNS = ("timestamp", "createdat", "created", "datetime", "date")
# A column called "time" may also hold a duration, so its cells decide.
_DAY = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}")
_CLOCK = re.compile(r"(?i)(?:[01]?\d|2[0-3])(?::[0-5]\d){1,2}(?: ?[ap]m)?")


def matches(value: object) -> bool:
    return isinstance(value, dict) and any(name.strip().lower() == "content" for name in value)


def fits(columns: set[str]) -> bool:
    return "content" in columns


class Identities:
    """Two equal lines are two episodes; the same file read twice is not."""

    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()

    def of(self, fields: dict[str, Any]) -> tuple[object, ...]:
        same = digest(fields)
        # A file can have millions of lines, and a number takes less room than its text.
        short = int(same[:15], 16)
        self._seen[short] += 1
        return "line", same, self._seen[short]


def read(source: Source, records: Callable[[], Records]) -> Found:
    identities = Identities()
    times = Times(source.date_order, lambda: (fields_of(one).get("timestamp") for _, one in records() if matches(one)))

    def episode(place: str, value: object) -> Iterator[Item]:
        fields = fields_of(value)
        try:
            # Stores know a line by its fields as written, so a time that needs no help is left alone.
            if "timestamp" in fields:
                parse_time(fields["timestamp"])
        except ValueError:
            fields["timestamp"] = times.read(fields["timestamp"], place)
        yield Item(place, fields, identities.of(fields))

    return each(records(), episode)


def read_table(source: Source, rows: Callable[[], Records]) -> Found:
    identities = Identities()
    times = Times(source.date_order, lambda: (_cells(row).get("timestamp") for _, row in rows() if type(row) is list))

    def episode(place: str, row: Row) -> Iterator[Item]:
        cells = _cells(row)
        if "metadata" in cells:
            cells["metadata"] = _json(cells["metadata"])
        if "tags" in cells and not cells["tags"].startswith("["):
            cells["tags"] = [tag.strip() for tag in cells["tags"].replace(";", ",").split(",") if tag.strip()]
        if "timestamp" in cells:
            cells["timestamp"] = times.read(cells["timestamp"], place)
        fields = fields_of(cells)
        yield Item(place, fields, identities.of(fields))

    return each(rows(), episode)


def _cells(row: Row) -> dict[str, Any]:
    """The cells that hold something, by titles in snake_case, as metadata such as `ticket_id` is spelt."""
    columns = [column(title) for title, _ in row]
    time = next((name for name in _TIME_COLUMNS if name in columns), None)
    cells: dict[str, Any] = {}
    for number, (name, (title, cell)) in enumerate(zip(columns, row, strict=True), 1):
        spelt = "_".join(title.lower().split()).removeprefix("metadata.") or f"column_{number}"
        own = "timestamp" if name == time else name if name in NewEpisode.model_fields else spelt
        if cell:
            cells[f"{own}_{number}" if own in cells else own] = cell
    day, clock = cells.get("timestamp"), cells.get("time", "")
    if day is None and _DAY.match(clock):
        cells["timestamp"] = cells.pop("time")
    elif day and _DAY.fullmatch(day) and _CLOCK.fullmatch(clock):
        cells["timestamp"] = f"{day} {cells.pop('time')}"
    return cells


def _json(cell: str) -> Any:
    try:
        return json.loads(cell)
    except ValueError:
        raise InvalidError("metadata must be a JSON object") from None


def fields_of(value: object) -> dict[str, Any]:
    """An episode's own fields in any letter case. The rest join its metadata, so that nothing is lost."""
    if not isinstance(value, dict):
        raise InvalidError("not a JSON object")
    fields: dict[str, Any] = {}
    others: dict[str, Any] = {}
    for name, item in value.items():
        own = name.strip().lower()
        if own not in NewEpisode.model_fields or own in fields:
            others[name] = item
        elif item not in (None, ""):
            fields[own] = item.strip().lower() if own == "type" and isinstance(item, str) else item
    if others and isinstance(metadata := fields.get("metadata", {}), dict):
        fields["metadata"] = others | metadata
    return fields
