"""The inputs and outputs of readers, and the helpers that they share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from erstwhile.errors import InvalidError, TooLargeError, quoted
from erstwhile.importers.stored_runs import StoredRuns
from erstwhile.text.hashing import digest
from erstwhile.text.times import DateOrder, infer_date_order, is_ambiguous, read_time, short_time
from erstwhile.types.base import LONE_SURROGATE, Limits
from erstwhile.types.transfer import Skipped

if TYPE_CHECKING:
    from erstwhile.importers.provenance import GitHistories


@dataclass(frozen=True)
class Source:
    """A file or folder to read. For an archive member, `path` is a temporary copy."""

    path: Path
    # The name used in reports.
    place: str
    # The permanent absolute path, such as `/data/docs.zip!/a.md` for an archive member.
    origin: str
    limits: Limits
    date_order: DateOrder | None = None
    # The path starting at the folder that the user named. None if the user named the file itself.
    relative_path: str | None = None
    stored_runs: StoredRuns | None = None
    histories: "GitHistories | None" = field(default=None, compare=False)


@dataclass(frozen=True)
class Item:
    """An episode before validation and masking. A trace's or lesson submission's payload has been through both."""

    place: str
    fields: dict[str, Any]
    # JSON values that are the same whenever this item is read, and differ for any other.
    identity: tuple[object, ...]
    snapshot: bool = False
    # Whether `metadata.updated_at` decides between this item and the stored version of its key.
    dated: bool = False
    # The identity it has if an earlier import read it as a plain episode, or outside its export.
    alias: tuple[object, ...] | None = None
    # How many secrets its reader masked in the payload.
    masked: int = 0
    # For a document, the file that it was read from.
    file: Source | None = None
    # Whether git could not say when a document was written and by whom.
    without_history: bool = False


@dataclass(frozen=True)
class Restored:
    """A record of an export, to be stored exactly."""

    record: dict[str, Any]
    size: int


class UnknownFormatError(InvalidError):
    """A file is in none of the supported formats."""


class NotDataError(InvalidError):
    """A record is well formed but contains nothing to import."""


class AmbiguousDateError(InvalidError):
    """Aborts the whole file, because half of its dates could be wrong."""


Items = Iterator[Item | Restored | Skipped]
# Pairs of a location and its JSON value, its row, or the error from reading it.
Records = Iterable[tuple[str, Any]]


def read_each(records: Records, read: Callable[[str, Any], Iterable[Item | Skipped]]) -> Iterator[Item | Skipped]:
    """Applies `read` to each record. A bad record is skipped entirely and does not affect the others."""
    for place, value in records:
        try:
            if isinstance(value, InvalidError):
                raise value
            items = list(read(place, value))
        except AmbiguousDateError:
            raise
        except NotDataError as error:
            items = [ignored_entry(place, str(error))]
        except (InvalidError, TooLargeError, ValueError) as error:
            items = [Skipped(place=place, reason=valid_unicode(str(error)))]
        except KeyError as error:
            items = [Skipped(place=place, reason=valid_unicode(f"it has no {error}"))]
        except (TypeError, AttributeError, IndexError, OverflowError, RecursionError):
            items = [Skipped(place=place, reason="its structure doesn't match this format")]
        yield from items


def ignored_entry(place: str, reason: str) -> Skipped:
    """A report entry for input that is well formed but is deliberately not imported."""
    return Skipped(place=valid_unicode(place), reason=reason, malformed=False)


def non_empty(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def versioned_item(place: str, key: str, fields: dict[str, Any]) -> Item:
    """The state of something that changes at its source, such as a ticket."""
    return Item(place, fields | {"key": key}, identity=(key, digest(fields)), dated=True)


def valid_unicode(value: Any) -> Any:
    """Replaces lone surrogates, so that a truncated emoji or an undecodable file name doesn't fail the item."""
    if isinstance(value, str):
        return value if value.isascii() else LONE_SURROGATE.sub("\ufffd", value)
    if isinstance(value, list):
        return [valid_unicode(item) for item in value]
    if isinstance(value, dict):
        return {valid_unicode(name): valid_unicode(item) for name, item in value.items()}
    return value


def iso_time(value: object) -> str | None:
    """A machine-written time in a canonical form that sorts as text."""
    return short_time(read_time(value)) if value else None


class TimeParser:
    """Parses a file's times, inferring the order of day and month from its unambiguous dates."""

    def __init__(self, order: DateOrder | None, all_times: Callable[[], Iterable[object]]) -> None:
        """`all_times` reads the file again, so it is called only when a date is ambiguous."""
        self._order = order
        self._all_times = all_times
        self._orders_seen: set[DateOrder] | None = None

    def read(self, value: object, place: str) -> str:
        """The time in UTC, as text."""
        return self.local_time(value, place).astimezone(UTC).isoformat().replace("+00:00", "Z")

    def local_time(self, value: object, place: str) -> datetime:
        order = self._order or (self._infer_order(value, place) if is_ambiguous(value) else None)
        return read_time(value, order)

    def _infer_order(self, value: object, place: str) -> DateOrder:
        if self._orders_seen is None:
            self._orders_seen = set(filter(None, map(infer_date_order, self._all_times())))
        if len(self._orders_seen) != 1:
            raise AmbiguousDateError(
                f"{place}: the date {quoted(value)} is ambiguous, as its day and month could be either way round; "
                "give --date-order dmy or --date-order mdy (date_order in Python)"
            )
        return next(iter(self._orders_seen))
