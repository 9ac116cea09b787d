"""The date that a document states, in its text or its name."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

from erstwhile.errors import quoted
from erstwhile.filesystem.git_history import Commit
from erstwhile.importers.base import DATE_ORDERS, Source
from erstwhile.importers.suffixes import TEXT_SUFFIXES
from erstwhile.text.dates import find_dates
from erstwhile.text.times import DateOrder, infer_date_order, is_ambiguous, read_time

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"(?:19[7-9]\d|20\d\d)"
_DATE_IN_NAME = re.compile(
    rf"(?i)(?<![^\W_])(?:(?P<year>{_YEAR})(?P<mark>[-_. /])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)"
    rf"|(?P<numeric>\d\d?(?P<dot>[-.])\d\d?(?P=dot){_YEAR})"
    rf"|(?P<worded>(?:{_DAY}[-_ ]{_MONTH}|{_MONTH}[-_ ]{_DAY}),?[-_ ]{_YEAR}))(?!\d)"
)
# After a word, eight digits are as likely an order number.
_COMPACT_DATE = re.compile(rf"(?P<year>{_YEAR})(?P<month>\d\d)(?P<day>\d\d)(?:\d{{4}}|\d{{6}})?(?!\d)")
_DATED_FOLDERS = re.compile(rf"(?:^|/)({_YEAR}[-/]\d\d/\d\d|{_YEAR}[-/]\d\d[-/]\d\d[^/]*(?=/index$))(?:/index)?$")
# Someone may write tomorrow's note, but a name with a more distant date is about that day.
_MAX_AHEAD = timedelta(days=2)
# The two readings of an ambiguous date are at least 27 days apart.
_NEAR_COMMIT = timedelta(days=10)
_DATE_FIELD = re.compile(r"(?i)\b(?:date|created|updated|modified|published)\b[\W_]{1,20}(\d.{0,30})")
_NUMERIC_DATE = re.compile(r"\d\d?([/.-]) ?\d\d?\1 ?(?:\d{4}|\d\d)")
_HEADER_LENGTH = 3000
_MAX_SIBLINGS = 1000
_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy")


def stated_time(
    values: Iterable[str | None], source: Source, commits: Sequence[Commit], folder_orders: dict[Path, DateOrder | None]
) -> datetime | None:
    """The first of these values that is a date. Each guess, and each value that can't be used, gets a notice."""
    for value in filter(None, values):
        order = source.date_order
        if order is None and is_ambiguous(value) and not (order := _settle(value, source, commits, folder_orders)):
            continue
        if time := _read(value, order):
            return time
        source.notify(
            f"the date {quoted(value)} was not used, as it can't be read; write it as 2026-03-15, or check --date-order"
        )
    return None


def _read(value: str, order: DateOrder | None) -> datetime | None:
    with suppress(ValueError):
        return read_time(value.strip("[]*_`"), order)
    # The date may have other words around it.
    if numeric := _NUMERIC_DATE.search(value) if not re.search(r"\d{4}[/.-]", value) else None:
        with suppress(ValueError):
            return read_time(numeric[0], order)
    for found in find_dates(value, datetime.now(UTC))[:1]:
        if found.has_year and not found.relative:
            return datetime.combine(found.first, datetime.min.time(), UTC)
    return None


def _settle(
    value: str, source: Source, commits: Sequence[Commit], folder_orders: dict[Path, DateOrder | None]
) -> DateOrder | None:
    """The order of an ambiguous date, if the other documents in its folder or its own commits show it."""
    if (folder := source.path.parent) not in folder_orders:
        orders = set(filter(None, map(infer_date_order, _sibling_dates(source))))
        folder_orders[folder] = orders.pop() if len(orders) == 1 else None
    order = folder_orders[folder] or _order_by_commits(value, commits)
    if order:
        reason = "like the others in its folder" if folder_orders[folder] else "to fit its commits"
        source.notify(f"an ambiguous date was read {DATE_ORDERS[order]}, {reason}; to change that, give --date-order")
    else:
        source.notify(f"the date {quoted(value)} was not used, as it is ambiguous; give --date-order dmy or mdy")
    return order


def _sibling_dates(source: Source) -> Iterator[str | None]:
    paths = (path for path in source.path.parent.iterdir() if path.suffix.lower() in TEXT_SUFFIXES and path.is_file())
    with suppress(OSError):
        for path in islice(paths, _MAX_SIBLINGS):
            yield date_in_name(path)
            with suppress(OSError, ValueError):
                yield from _DATE_FIELD.findall(replace(source, path=path).text(_HEADER_LENGTH))


def _order_by_commits(value: str, commits: Sequence[Commit]) -> DateOrder | None:
    """The one reading that is close to a commit, or else the one that isn't later than every commit."""
    times = [commit.time for commit in commits if not commit.is_cut_off]
    readings = {order: time for order in _ORDERS if times and (time := _read(value, order))}
    near = [order for order, time in readings.items() if any(abs(time - other) <= _NEAR_COMMIT for other in times)]
    fitting = near or [order for order, time in readings.items() if time <= max(times)]
    return fitting[0] if len(fitting) == 1 else None


def date_in_name(path: Path) -> str | None:
    """The date in a name such as `2025-06-14.md`, `Standup 14 June 2025.md` or `2025/06/14.md`."""
    in_folders = _DATED_FOLDERS.search(path.with_suffix("").as_posix())
    name = in_folders[1].replace("/", "-") if in_folders else path.name
    match = _DATE_IN_NAME.search(name) or _COMPACT_DATE.match(name)
    if match is None:
        return None
    if match["year"]:
        text = f"{match['year']}-{int(match['month']):02}-{int(match['day']):02}"
    else:
        text = match["numeric"] or re.sub("[-_]", " ", match["worded"])
    with suppress(ValueError):
        return text if read_time(text) <= datetime.now(UTC) + _MAX_AHEAD else None
    return None
