"""Episodes given field by field, in JSON, JSON Lines or CSV."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, time
from typing import Any, get_args

from erstwhile.errors import InvalidError, quoted
from erstwhile.importers import owners
from erstwhile.importers.base import Item, Items, Records, Source, TimeParser, is_empty, read_each
from erstwhile.importers.json_values import LIST_FIELDS
from erstwhile.importers.notices import field_name
from erstwhile.importers.tables import Row
from erstwhile.text.hashing import digest
from erstwhile.text.times import parse_time, read_time
from erstwhile.types.episodes import EpisodeType, NewEpisode

# Fields that are not an episode's go into its metadata.
FIELDS = "*"

_TIME_COLUMNS = ("timestamp", "createdat", "created", "datetime", "date")
# What other programs call an episode's fields, the likeliest first.
_OTHER_NAMES = {
    "content": ("text", "message", "body", "note", "notes", "comment", "messagetext", "msg", "memory"),
    "timestamp": (
        *_TIME_COLUMNS,
        "time",
        "ts",
        "sentat",
        "postedat",
        "createtime",
        "createdon",
        "createddate",
        "updatedat",
    ),
    "author": ("sender", "from", "speaker", "authorname", "username", "user", "createdby"),
}
# A column called "time" may also hold a duration, so its cells decide.
_DAY = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}")
_CLOCK = re.compile(r"(?i)(?:[01]?\d|2[0-3])(?::[0-5]\d){1,2}(?: ?[ap]m)?")
# Other ways to write a time of day: 09.15, 9h15, 9 pm, 09:15:30.5 +01:00, 9.15 Uhr.
_ANY_CLOCK = re.compile(
    r"(?i)([01]?\d|2[0-3])(?:[:.h]([0-5]\d)(?:[:.]([0-5]\d)(?:[.,]\d+)?)?|(?= ?(?:[ap]\.?m|h|uhr)))"
    r" ?(?:h|uhr)?([ap]\.?m\.?)?( ?(?:[a-z]{1,4})?(?:[+-]\d\d(?::?\d\d)?)?)"
)
# 20260105 or 20260105093000, which as a Unix time would be in no likely year.
_COMPACT_TIME = re.compile(r"((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)([0-2]\d(?:[0-5]\d){1,2})?")
_NAME_FIELDS = ("name", "displayname", "realname", "fullname", "username", "login", "email", "id")
_NUMBER = re.compile(r"[\d.,\s]+")
_DATE = re.compile(
    r"(?i)\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ]\w{1,9}[-/. ]\d{4}|\d\d?/\d\d?/\d\d\b|[a-z]{3,9} \d\d?, \d{4}"
)


def matches(value: object) -> bool:
    return isinstance(value, dict) and any(name.strip().lower() == "content" for name in value)


def has_text(value: object) -> bool:
    """Whether a record has its content under another name. The `message` of a page of results is not content."""
    if not isinstance(value, dict) or any(isinstance(value.get(name), list | dict) for name in LIST_FIELDS):
        return False
    return any(field_name(name) in _OTHER_NAMES["content"] and isinstance(item, str) for name, item in value.items())


def has_time_or_author(names: Iterable[str]) -> bool:
    return not {"author", *_OTHER_NAMES["timestamp"], *_OTHER_NAMES["author"]}.isdisjoint(map(field_name, names))


def content_names(source: Source) -> Collection[str]:
    if "content" in source.columns:
        return {field_name(source.columns["content"]) or "content"}
    return {"content", *_OTHER_NAMES["content"]}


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
    reader = _Reader(source, lambda: (record for _, record in records() if isinstance(record, dict)))

    def episode(place: str, record: Any) -> Iterator[Item]:
        if source.columns.get("metadata") == "" and isinstance(record, dict) and "metadata" in record:
            record = record | {"metadata": {"metadata": record["metadata"]}}
        fields = fields_of(record)
        yield reader.item(place, record, fields, is_time_kept=_is_iso_time(fields.get("timestamp")))

    return read_each(records(), episode)


def read_table(source: Source, rows: Callable[[], Records]) -> Items:
    reader = _Reader(source, lambda: (dict(row) for _, row in rows() if type(row) is list))

    def episode(place: str, row: Row) -> Iterator[Item]:
        cells = _cells(row, source.columns.get("timestamp"))
        if "metadata" in cells and source.columns.get("metadata") == "":
            cells["metadata"] = {"metadata": cells["metadata"]}
        elif "metadata" in cells:
            cells["metadata"] = _parse_metadata(cells["metadata"])
        if "tags" in cells:
            cells["tags"] = _split_tags(cells["tags"])
        yield reader.item(place, dict(reversed(row)), fields_of(cells), is_time_kept=False)

    return read_each(rows(), episode)


class _Reader:
    """Completes the records of one file from the columns that the user gave, or that have a likely name.

    An identity comes from the fields as they are written, so that a better reading of a line adds no copy of it.
    """

    def __init__(self, source: Source, all_records: Callable[[], Iterable[dict[str, Any]]]) -> None:
        self._source = source
        self._identities = Identities()
        owners.check_contacts(source, all_records())
        given = source.columns.get("timestamp")
        names = (field_name(given),) if given else _OTHER_NAMES["timestamp"]
        self._times = TimeParser(
            source,
            lambda: (item for record in all_records() for name, item in record.items() if field_name(name) in names),
        )

    def item(self, place: str, record: dict[str, Any], fields: dict[str, Any], is_time_kept: bool) -> Item:
        titles = {field_name(name): name for name in reversed(record)}
        fields = self._with_field("content", fields, record, titles)
        identity = self._identities.assign(fields if is_time_kept else self._with_utc_time(fields, place))
        scope = owners.owner(self._source, record | {"metadata": fields.get("metadata")})
        for field, title in self._source.columns.items():
            if not title and field in fields and field != "metadata":
                fields = _moved_to_metadata(fields, field)
        for field in dict.fromkeys(["author", *self._source.columns]).keys() - {"content", "timestamp", "scope"}:
            fields = self._with_field(field, fields, record, titles)
        if isinstance(fields.get("author"), dict) and (author := _name(fields["author"])):
            fields = fields | _displaced(fields, "author") | {"author": author}
        fields = self._with_time(place, self._with_known_type(fields), record, titles)
        if scope and fields.get("scope", scope) != scope:
            fields = _moved_to_metadata(fields, "scope")
        return owners.in_scope(Item(place, fields, identity), scope)

    def _with_utc_time(self, fields: dict[str, Any], place: str) -> dict[str, Any]:
        """An item keeps its time's offset, and is identified by that time in UTC."""
        if "timestamp" in fields:
            # A time that can't be read is reported later, unless it is ignored.
            with suppress(ValueError):
                return fields | {"timestamp": self._times.read(fields["timestamp"], place)}
        return fields

    def _with_known_type(self, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("type", "message") in get_args(EpisodeType):
            return fields
        self._source.notify(
            "records whose type is not an episode's were read as messages, with that type in metadata.type; "
            "to change that, give --column type=NAME, or --column type= to read them all so"
        )
        return _moved_to_metadata(fields, "type")

    def _title(self, field: str, titles: dict[str, str]) -> str | None:
        """The title of the column that holds a field, if that is not the field's own name."""
        if (given := self._source.columns.get(field)) is None:
            return (
                None
                if field in titles
                else next((titles[name] for name in _OTHER_NAMES[field] if name in titles), None)
            )
        if given and field_name(given) not in titles:
            self._source.notify(f"some records have no {quoted(given)}, which --column gives for the {field}")
        return titles.get(field_name(given)) if given else None

    def _note_guess(self, field: str, title: str) -> None:
        if field not in self._source.columns:
            self._source.notify(f"{quoted(title)} was read as the {field}; to change that, give --column {field}=NAME")

    def _with_field(
        self, field: str, fields: dict[str, Any], record: dict[str, Any], titles: dict[str, str]
    ) -> dict[str, Any]:
        title = self._title(field, titles)
        if title is None or field_name(title) == field or is_empty(value := record[title]):
            return fields
        if field == "author" and not (value := _name(value)):
            self._source.notify(
                f"some records have no name in {quoted(title)}; for an author, give --column author=NAME"
            )
            return fields
        if field not in self._source.columns and not isinstance(value, str):
            return fields
        self._note_guess(field, title)
        fields = (
            fields | fields_of({field: _split_tags(value) if field == "tags" else value}) | _displaced(fields, field)
        )
        # Programs may filter by the metadata in which the other fields have always been stored.
        if field == "content" and isinstance(metadata := fields.get("metadata"), dict):
            kept = {name: item for name, item in metadata.items() if field_name(name) != field_name(title)}
            return (
                fields | {"metadata": kept} if kept else {name: fields[name] for name in fields if name != "metadata"}
            )
        return fields

    def _with_time(
        self, place: str, fields: dict[str, Any], record: dict[str, Any], titles: dict[str, str]
    ) -> dict[str, Any]:
        title, is_given = self._title("timestamp", titles), "timestamp" in self._source.columns
        value, moment = fields.get("timestamp"), None
        if title and not (value and not is_given) and not is_empty(record[title]):
            # A table's given column is already among its fields, with the time of day.
            is_joined = isinstance(value, str) and value.startswith(f"{record[title]} ")
            value = value if is_joined else record[title]
            moment = self._read_time(value, place, is_given)
        elif value is not None:
            moment = self._read_time(value, place, is_given=True)
        if moment is None:
            if not is_given:
                self._note_missing_time(record, title or titles.get("timestamp"), fields.get("content"))
            return fields
        if title:
            self._note_guess("timestamp", title)
        clock = titles.get("time")
        if clock and clock != title and moment.time() == time.min and ":" not in str(value):
            moment = self._with_clock(moment, clock, record[clock])
        return fields | {"timestamp": moment.isoformat()}

    def _with_clock(self, day: datetime, title: str, value: object) -> datetime:
        if is_empty(value):
            return day
        if isinstance(value, str) and (clock := _ANY_CLOCK.fullmatch(value.strip())):
            hour, minute, second, half, zone = clock.groups("")
            with suppress(ValueError):
                moment = read_time(f"{day.date()} {hour}:{minute or '00'}:{second or '00'} {half} {zone}")
                if ":" not in value:
                    self._source.notify(f"{quoted(title)} was read as the time of day")
                return moment
        self._source.notify(
            f"some values in {quoted(title)} are no time of day such as 09:15, so only the date was used"
        )
        return day

    def _read_time(self, value: object, place: str, is_given: bool) -> datetime | None:
        if compact := _COMPACT_TIME.fullmatch(str(value)):
            value = "T".join(filter(None, compact.groups()))
        if is_given:
            return self._times.local_time(value, place)
        # A small number is more likely a duration than a spreadsheet's day.
        if _is_iso_time(value) or (isinstance(value, str) and (_DAY.fullmatch(value) or not _NUMBER.fullmatch(value))):
            with suppress(ValueError):
                return self._times.local_time(value, place)
        return None

    def _note_missing_time(self, record: dict[str, Any], title: str | None, content: object) -> None:
        dates = (
            name for name, item in record.items() if isinstance(item, str) and item != content and _DATE.match(item)
        )
        if unused := next(dates, None):
            problem = f"the dates in {quoted(unused)} were not used"
        elif title:
            problem = f"some records have no readable time in {quoted(title)}"
        else:
            return
        self._source.notify(f"{problem}, so those records are dated now; to change that, give --column timestamp=NAME")


def _displaced(fields: dict[str, Any], field: str) -> dict[str, Any]:
    """The metadata with the value that another column is replacing, so that nothing is lost."""
    metadata = fields.get("metadata", {})
    return {"metadata": {field: fields[field]} | metadata} if field in fields and isinstance(metadata, dict) else {}


def _moved_to_metadata(fields: dict[str, Any], field: str) -> dict[str, Any]:
    return {name: item for name, item in fields.items() if name != field} | _displaced(fields, field)


def _name(person: object) -> str | None:
    """A person's name, from a text, an id or an object such as `{"id": 4, "name": "Lee"}`."""
    if isinstance(person, dict):
        fields = {field_name(name): item for name, item in person.items()}
        return next(filter(None, (_name(fields.get(name)) for name in _NAME_FIELDS)), None)
    return str(person) if type(person) in (str, int) else None


def _is_iso_time(value: object) -> bool:
    try:
        parse_time(value)
    except ValueError:
        return False
    return True


def _split_tags(cell: object) -> object:
    if not isinstance(cell, str) or cell.startswith("["):
        return cell
    return [tag.strip() for tag in cell.replace(";", ",").split(",") if tag.strip()]


def _cells(row: Row, time_title: str | None) -> dict[str, Any]:
    """The non-empty cells, by column title in snake_case, which is how metadata such as `ticket_id` is named."""
    columns = [field_name(title) for title, _ in row]
    time_names = _TIME_COLUMNS if not time_title else [field_name(time_title)]
    time_name = next((name for name in time_names if name in columns), None)
    cells: dict[str, Any] = {}
    for number, (name, (title, cell)) in enumerate(zip(columns, row, strict=True), 1):
        snake_case = "_".join(title.lower().split()).removeprefix("metadata.") or f"column_{number}"
        field = "timestamp" if name == time_name else name if name in NewEpisode.model_fields else snake_case
        if cell:
            is_taken = field in cells or (name == "timestamp" and time_name not in (None, name))
            cells[f"{field}_{number}" if is_taken else field] = cell
    day, clock = cells.get("timestamp"), cells.get("time", "")
    if day is None and not time_title and _DAY.match(clock):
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
        elif not is_empty(item):
            fields[field] = item.strip().lower() if field == "type" and isinstance(item, str) else item
    if extra and isinstance(metadata := fields.get("metadata", {}), dict):
        fields["metadata"] = extra | metadata
    return fields
