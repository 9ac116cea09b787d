"""The inputs and outputs of readers, and the helpers that they share."""

import math
import shlex
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from erstwhile.errors import InvalidError, TooLargeError, quoted
from erstwhile.importers.embedded_files import without_embedded_files
from erstwhile.importers.notices import Notices
from erstwhile.importers.settled import Settled
from erstwhile.importers.stored_runs import StoredRuns
from erstwhile.importers.suffixes import HTML_SUFFIXES
from erstwhile.text.decoding import COMMON, DETECTION_BYTES, NOT_TEXT, UNICODE, detect_encoding, is_valid
from erstwhile.text.hashing import digest
from erstwhile.text.times import DateOrder, infer_date_order, is_ambiguous, read_time, short_time
from erstwhile.types.base import LONE_SURROGATE, Limits
from erstwhile.types.transfer import Skipped

if TYPE_CHECKING:
    from erstwhile.importers.provenance import GitHistories

GIVE_ENCODING = "give --encoding (encoding in Python)"
DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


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
    # The encoding that the user gave.
    encoding: str | None = None
    # The column that the user gave for a field of an episode. An empty name means that no column holds it.
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)
    notices: Notices = field(default_factory=Notices, compare=False)
    # The scope that the user gave.
    scope: str | None = None
    settled: Settled | None = field(default=None, compare=False)
    # Keeps a file's spans until every file of the import has been read.
    spool_spans: "Callable[[Source, Records], Items] | None" = field(default=None, compare=False)

    @cached_property
    def detected_codec(self) -> str | None:
        # A page declares its encoding, and chardet follows a declaration only if it is among the candidates.
        candidates = None if self.path.suffix.lower() in HTML_SUFFIXES else COMMON
        with self.path.open("rb") as file:
            start = file.read(DETECTION_BYTES + 1)
        codec = detect_encoding(start, candidates)
        # A guess from the file's start must hold for the rest, before any of it is stored.
        return None if codec and len(start) > DETECTION_BYTES and not is_valid(self.path, codec, True) else codec

    @cached_property
    def given_codec(self) -> str | None:
        """The encoding that the user gave for this file, now or in an earlier import."""
        if self.encoding and self.relative_path is None:
            return self.encoding
        # The encoding that is given for a folder is that of its older files. The others may well be Unicode.
        if self.detected_codec in UNICODE:
            return None
        if self.encoding and is_valid(self.path, self.encoding):
            return self.encoding
        # A folder's encoding that doesn't fit this file is used only if nothing else can read the file.
        earlier = self.settled.encoding(self.path) if self.settled else None
        return earlier or (None if self.detected_codec else self.encoding)

    @property
    def codec(self) -> str:
        """Raises ValueError if the file is not text."""
        if codec := self.given_codec or self.detected_codec:
            return codec
        remedy = f"run `erstwhile import {shlex.quote(self.place)} --encoding NAME`" if self._is_in_folder else None
        raise ValueError(
            f"this is {NOT_TEXT}; if it is text, {remedy or GIVE_ENCODING}, "
            "with a name such as cp1252, or utf-8 for damaged UTF-8"
        )

    @property
    def _is_in_folder(self) -> bool:
        """Whether it was found in a folder and, unlike an archive's member, can be named by itself."""
        return self.relative_path is not None and Path(self.origin).exists()

    @property
    def encoding_advice(self) -> str:
        return "import the file by itself with --encoding" if self._is_in_folder else GIVE_ENCODING

    def open_text(self) -> TextIO:
        """The file's text, with `\\n` line ends and no byte order mark."""
        return self.path.open(encoding="utf-8-sig" if self.codec == "utf-8" else self.codec, errors="replace")

    def text(self, max_length: int = -1) -> str:
        with self.open_text() as file:
            return file.read(max_length).removeprefix("\ufeff")

    def lines(self, max_length: int, limit: str = "request_bytes") -> Generator[str, None, None]:
        """Raises ValueError at a line of more than `max_length` characters."""
        with self.open_text() as file:
            while line := file.readline(max_length + 1):
                if len(line) > max_length:
                    raise ValueError(f"a line is past the limit of {max_length:,} (limits.{limit})")
                # Files that were joined together have a byte order mark at each joint.
                yield line.removeprefix("\ufeff")

    def notify(self, notice: str) -> None:
        self.notices.add(f"{self.place}: {notice}")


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
    # The words from which its status was inferred, if they are not simply that status.
    status_wording: str | None = None
    # Whether its scope comes from a user field. An earlier import may have stored it in the import's own scope.
    is_rescoped: bool = False
    # The identity that it has when it is imported as shared, if that differs.
    shared_identity: tuple[object, ...] | None = None
    # Whether it is its file's first item that shows if the guessed encoding is right.
    shows_encoding: bool = False


@dataclass(frozen=True)
class Restored:
    """A record of an export, to be stored exactly."""

    record: dict[str, Any]
    size: int


class UnknownFormatError(InvalidError):
    """A file is in none of the supported formats."""


class NotDataError(InvalidError):
    """A record is well formed but contains nothing to import."""


class AmbiguousFileError(InvalidError):
    """Aborts the whole file, because a wrong guess would affect many of its records."""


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
        except AmbiguousFileError:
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


def is_empty(value: object) -> bool:
    """pandas writes NaN for a missing value."""
    return value in (None, "") or (isinstance(value, float) and math.isnan(value))


def label(record: Mapping[str, Any], field: str = "type") -> str:
    """The value of a field such as a type or state, in lower case, or an empty string."""
    return str(record.get(field) or "").strip().lower()


def non_empty(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def versioned_item(place: str, key: str, fields: dict[str, Any]) -> Item:
    """The state of something that changes at its source, such as a ticket."""
    return Item(place, fields | {"key": key}, identity=(key, digest(fields)), dated=True)


def valid_unicode(text: str) -> str:
    """Replaces lone surrogates, so that a truncated emoji or an undecodable file name doesn't fail the item."""
    return text if text.isascii() else LONE_SURROGATE.sub("\ufffd", text)


def storable(value: Any) -> Any:
    """A JSON value with valid Unicode, null for NaN and infinity, and a placeholder for each embedded file."""
    if isinstance(value, str):
        return without_embedded_files(valid_unicode(value))
    if isinstance(value, list):
        return [storable(item) for item in value]
    if isinstance(value, dict):
        return {storable(name): storable(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def iso_time(value: object) -> str | None:
    """A machine-written time in a canonical form that sorts as text."""
    return short_time(read_time(value)) if value else None


class TimeParser:
    """Parses a file's times, inferring the order of day and month from its unambiguous dates."""

    def __init__(self, source: Source, all_times: Callable[[], Iterable[object]]) -> None:
        """`all_times` reads the file again, so it is called only when a date is ambiguous."""
        self._source = source
        self._all_times = all_times
        self._orders_seen: set[DateOrder] | None = None

    def read(self, value: object, place: str) -> str:
        """The time in UTC, as text."""
        return self.local_time(value, place).astimezone(UTC).isoformat().replace("+00:00", "Z")

    def local_time(self, value: object, place: str) -> datetime:
        order = self._source.date_order or (self._infer_order(value, place) if is_ambiguous(value) else None)
        return read_time(value, order)

    def _infer_order(self, value: object, place: str) -> DateOrder:
        if self._orders_seen is None:
            self._orders_seen = set(filter(None, map(infer_date_order, self._all_times())))
        if len(self._orders_seen) != 1:
            raise AmbiguousFileError(
                f"{place}: the date {quoted(value)} is ambiguous, as its day and month could be either way round; "
                "give --date-order dmy or --date-order mdy (date_order in Python)"
            )
        (order,) = self._orders_seen
        self._source.notify(
            f"ambiguous dates were read {DATE_ORDERS[order]}, like the others; to change that, give --date-order"
        )
        return order
