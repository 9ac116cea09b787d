"""What a reader is given and what it returns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from erstwhile.errors import InvalidError, TooLargeError, quoted
from erstwhile.importers.stored_runs import StoredRuns
from erstwhile.text.hashing import digest
from erstwhile.text.times import short_time
from erstwhile.text.written_times import DateOrder, infer_date_order, is_ambiguous, read_time
from erstwhile.types.base import LONE_SURROGATE, Limits
from erstwhile.types.transfer import Skipped


@dataclass(frozen=True)
class Source:
    """A file or folder to read. That of an archive's member is a temporary copy."""

    path: Path
    # What reports call it.
    place: str
    # Where it lasts, as an absolute path.
    home: str
    limits: Limits
    date_order: DateOrder | None = None
    # Its path from the folder that the user named.
    shown: str | None = None
    stored_runs: StoredRuns | None = None


@dataclass(frozen=True)
class Item:
    """A would-be episode, not yet checked or masked. The payload of a trace or a learn is both already."""

    place: str
    fields: dict[str, Any]
    # JSON values that are the same whenever this item is read, and differ for any other.
    identity: tuple[object, ...]
    snapshot: bool = False
    # Its `metadata.updated_at` decides between it and the stored version of its key.
    dated: bool = False
    # The identity that an earlier import gave it, if that read it as a plain episode or away from its export.
    alias: tuple[object, ...] | None = None
    # How many secrets its reader masked in the payload.
    masked: int = 0
    # For a document, the file that it was read from.
    file: Source | None = None


@dataclass(frozen=True)
class Restored:
    """A record of an export, to be stored exactly."""

    record: dict[str, Any]
    size: int


class UnknownShapeError(InvalidError):
    """A file is in none of our formats."""


class NotDataError(InvalidError):
    """A record is in order, but of no use."""


class AmbiguousDateError(InvalidError):
    """Stops a whole file, because half of its dates could be wrong."""


Found = Iterator[Item | Restored | Skipped]
# Places, each with its JSON value, its row, or the error that reading it gave.
Records = Iterable[tuple[str, Any]]


def each(records: Records, read: Callable[[str, Any], Iterable[Item | Skipped]]) -> Iterator[Item | Skipped]:
    """What `read` makes of each record. A bad record is skipped whole, and costs no other."""
    for place, value in records:
        try:
            if isinstance(value, InvalidError):
                raise value
            found = list(read(place, value))
        except AmbiguousDateError:
            raise
        except NotDataError as error:
            found = [passed_over(place, str(error))]
        except (InvalidError, TooLargeError, ValueError) as error:
            found = [Skipped(place=place, reason=valid_unicode(str(error)))]
        except KeyError as error:
            found = [Skipped(place=place, reason=valid_unicode(f"it has no {error}"))]
        except (TypeError, AttributeError, IndexError, OverflowError, RecursionError):
            found = [Skipped(place=place, reason="it doesn't have the shape that this format gives it")]
        yield from found


def passed_over(place: str, reason: str) -> Skipped:
    return Skipped(place=valid_unicode(place), reason=reason, malformed=False)


def present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def version(place: str, key: str, fields: dict[str, Any]) -> Item:
    """The state of something that changes at its source, such as a ticket."""
    return Item(place, fields | {"key": key}, identity=(key, digest(fields)), dated=True)


def valid_unicode(value: Any) -> Any:
    """Half an emoji in a file, or an undecodable byte in its name, is no reason to lose the rest."""
    if isinstance(value, str):
        return value if value.isascii() else LONE_SURROGATE.sub("\ufffd", value)
    if isinstance(value, list):
        return [valid_unicode(item) for item in value]
    if isinstance(value, dict):
        return {valid_unicode(name): valid_unicode(item) for name, item in value.items()}
    return value


def iso(value: object) -> str | None:
    """A time that a program wrote, in the one spelling that compares as text."""
    return short_time(read_time(value)) if value else None


class Times:
    def __init__(self, order: DateOrder | None, all_times: Callable[[], Iterable[object]]) -> None:
        """`all_times` reads the file once more, which only an ambiguous date calls for."""
        self._order = order
        self._all_times = all_times
        self._shown: set[DateOrder] | None = None

    def read(self, value: object, place: str) -> str:
        order = self._order or (self._only_order(value, place) if is_ambiguous(value) else None)
        return read_time(value, order).isoformat().replace("+00:00", "Z")

    def _only_order(self, value: object, place: str) -> DateOrder:
        if self._shown is None:
            self._shown = set(filter(None, map(infer_date_order, self._all_times())))
        if len(self._shown) != 1:
            raise AmbiguousDateError(
                f"{place}: the date {quoted(value)} is ambiguous, as its day and month could be either way round; "
                "give --date-order dmy or --date-order mdy (date_order in Python)"
            )
        return next(iter(self._shown))
