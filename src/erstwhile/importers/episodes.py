"""Episodes given field by field, in JSON, JSON Lines or CSV."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.importers.base import Item, Items, Records, Source, TimeParser, read_each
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


def matches_header(columns: set[str]) -> bool:
    return "content" in columns


class Identities:
    """Numbers equal lines, so that they stay separate episodes while a file that is read twice adds nothing."""

    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()

    def assign(self, fields: dict[str, Any]) -> tuple[object, ...]:
        fields_hash = digest(fields)
        # A file can have millions of lines, and an integer takes less memory than a digest.
        short_hash = int(fields_hash[:15], 16)
        self._seen[short_hash] += 1
        return "line", fields_hash, self._seen[short_hash]


def read(source: Source, records: Callable[[], Records]) -> Items:
    identities = Identities()
    times = TimeParser(
        source.date_order, lambda: (fields_of(record).get("timestamp") for _, record in records() if matches(record))
    )

    def episode(place: str, value: object) -> Iterator[Item]:
        fields = fields_of(value)
        try:
            # A line's identity is the hash of its fields as written, so a time that already parses is not rewritten.
            if "timestamp" in fields:
                parse_time(fields["timestamp"])
        except ValueError:
            yield _dated_item(place, fields, times, identities)
        else:
            yield Item(place, fields, identities.assign(fields))

    return read_each(records(), episode)


def read_table(source: Source, rows: Callable[[], Records]) -> Items:
    identities = Identities()
    times = TimeParser(
        source.date_order, lambda: (_cells(row).get("timestamp") for _, row in rows() if type(row) is list)
    )

    def episode(place: str, row: Row) -> Iterator[Item]:
        cells = _cells(row)
        if "metadata" in cells:
            cells["metadata"] = _parse_metadata(cells["metadata"])
        if "tags" in cells and not cells["tags"].startswith("["):
            cells["tags"] = [tag.strip() for tag in cells["tags"].replace(";", ",").split(",") if tag.strip()]
        fields = fields_of(cells)
        if "timestamp" in fields:
            yield _dated_item(place, fields, times, identities)
        else:
            yield Item(place, fields, identities.assign(fields))

    return read_each(rows(), episode)


def _dated_item(place: str, fields: dict[str, Any], times: TimeParser, identities: Identities) -> Item:
    """The item keeps its time's offset, and is identified by that time in UTC."""
    local_time = times.local_time(fields["timestamp"], place).isoformat()
    identity = identities.assign(fields | {"timestamp": times.read(local_time, place)})
    return Item(place, fields | {"timestamp": local_time}, identity)


def _cells(row: Row) -> dict[str, Any]:
    """The non-empty cells, by column title in snake_case, which is how metadata such as `ticket_id` is named."""
    columns = [column(title) for title, _ in row]
    time = next((name for name in _TIME_COLUMNS if name in columns), None)
    cells: dict[str, Any] = {}
    for number, (name, (title, cell)) in enumerate(zip(columns, row, strict=True), 1):
        snake_case = "_".join(title.lower().split()).removeprefix("metadata.") or f"column_{number}"
        field = "timestamp" if name == time else name if name in NewEpisode.model_fields else snake_case
        if cell:
            cells[f"{field}_{number}" if field in cells else field] = cell
    day, clock = cells.get("timestamp"), cells.get("time", "")
    if day is None and _DAY.match(clock):
        cells["timestamp"] = cells.pop("time")
    elif day and _DAY.fullmatch(day) and _CLOCK.fullmatch(clock):
        cells["timestamp"] = f"{day} {cells.pop('time')}"
    return cells


def _parse_metadata(cell: str) -> Any:
    try:
        return json.loads(cell)
    except ValueError:
        raise InvalidError("metadata must be a JSON object") from None


def fields_of(value: object) -> dict[str, Any]:
    """Picks out the episode fields, in any letter case. Other fields go into the metadata, so nothing is lost."""
    if not isinstance(value, dict):
        raise InvalidError("not a JSON object")
    fields: dict[str, Any] = {}
    extra: dict[str, Any] = {}
    for name, item in value.items():
        field = name.strip().lower()
        if field not in NewEpisode.model_fields or field in fields:
            extra[name] = item
        elif item not in (None, ""):
            fields[field] = item.strip().lower() if field == "type" and isinstance(item, str) else item
    if extra and isinstance(metadata := fields.get("metadata", {}), dict):
        fields["metadata"] = extra | metadata
    return fields
