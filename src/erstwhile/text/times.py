"""Reading and writing times and durations, also as people and spreadsheets write them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from typing import Literal

from erstwhile.errors import quoted

# As seconds this is the year 5138 and as milliseconds 1973, so no realistic time is ambiguous.
_MILLISECONDS_FROM = 1e11
_SECONDS_FROM = 1e8

_SECONDS_PER_YEAR = 365.25 * 86_400
# pytimeparse has no unit for years. It accepts signs and clock times, but "1:30" could be hours or minutes.
_DURATION = re.compile(r"(?:(?P<years>\d{1,9}(?:\.\d{1,9})?) ?y(?:ears?)? ?)?(?P<rest>[0-9a-z. ]{0,100})")
_MINUTES_OR_MONTHS = re.compile(r"(?<![A-Za-z])M(?![A-Za-z])")
_MINUTE = timedelta(minutes=1)
MAX_OFFSET_MINUTES = 24 * 60 - 1
_OFFSET = re.compile(r"(?:UTC)?([+-])([01]?[0-9]|2[0-3])(?::?([0-5][0-9]))?")


def parse_time(value: object) -> datetime:
    """A time in UTC from ISO 8601, a Unix time or a `datetime`. One without an offset is UTC."""
    return parse_local_time(value).astimezone(UTC)


def parse_local_time(value: object) -> datetime:
    """As `parse_time`, but in the UTC offset that it was given in."""
    try:
        moment = _to_datetime(value)
        if moment.tzinfo is UTC and type(moment) is datetime:
            return moment
        if moment.utcoffset() is None:
            return moment.replace(tzinfo=UTC)
        return moment.astimezone(UTC).astimezone(zone(offset_of(moment)))
    except (ValueError, OverflowError, OSError):
        raise ValueError(f"{quoted(value)} is not an ISO 8601 time such as 2026-03-15T10:30:00Z") from None


def offset_of(moment: datetime) -> int | None:
    """A time's offset from UTC in whole minutes, or None for UTC."""
    offset = moment.utcoffset()
    return (int(offset / _MINUTE) or None) if offset else None


def zone(minutes: int | None) -> timezone:
    return timezone(minutes * _MINUTE) if minutes else UTC


def in_offset(moment: datetime, minutes: int | None) -> datetime:
    """The same time in a UTC offset, unless that would put it outside the calendar."""
    try:
        return moment.astimezone(zone(minutes))
    except OverflowError:
        return moment


def parse_offset(value: object) -> int:
    """The minutes of a UTC offset that is given as "+10:00", as "Z" or in minutes."""
    if type(value) is int and abs(value) <= MAX_OFFSET_MINUTES:
        return value
    text = value.strip().upper() if isinstance(value, str) else ""
    if text in ("Z", "UTC"):
        return 0
    if match := _OFFSET.fullmatch(text):
        return int(f"{match[1]}1") * (60 * int(match[2]) + int(match[3] or 0))
    raise ValueError(f"{quoted(value)} is not a UTC offset such as +10:00 or -03:30")


def parse_end(value: object) -> datetime:
    """The inclusive end of a range. A date without a time stands for the whole of that day."""
    moment = parse_time(value)
    return datetime.combine(moment, time.max, UTC) if is_bare_date(value) else moment


def is_bare_date(value: object) -> bool:
    if not isinstance(value, str):
        return isinstance(value, date) and not isinstance(value, datetime)
    try:
        date.fromisoformat(value.strip().upper().removesuffix(" UTC"))
    except ValueError:
        return False
    return True


def _to_datetime(value: object) -> datetime:
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day, tzinfo=UTC)
    if isinstance(value, str):
        text = value.strip().upper().removesuffix(" UTC")
        # Eight digits are a compact date; nine or more are a Unix time.
        if text.partition(".")[0].isdigit() and len(text.partition(".")[0]) > 8:
            return _to_datetime(float(text))
        return datetime.fromisoformat(text)
    # A small number is more likely a year or a count than a time in 1970.
    if isinstance(value, int | float) and value >= _SECONDS_FROM:
        return datetime.fromtimestamp(value / 1000 if value >= _MILLISECONDS_FROM else value, UTC)
    raise ValueError(value)


def short_time(moment: datetime) -> str:
    """A time in UTC to the second, for people and models to read."""
    return with_offset(moment.astimezone(UTC))


def with_offset(moment: datetime) -> str:
    """A time to the second, in its own offset."""
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def parse_duration(value: object) -> timedelta:
    """A positive duration of up to a century. Ambiguous input, such as a number without a unit, is rejected."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else _to_seconds(str(value).strip())
    if seconds is None or not 0.001 <= seconds <= 100 * _SECONDS_PER_YEAR:
        raise ValueError(
            f"{quoted(value)} is not a duration of up to 100 years; write it as 90m, 6h, 30d or 1d12h, "
            "with the units s, m (minutes), h, d, w and y"
        )
    return timedelta(seconds=seconds)


def _to_seconds(text: str) -> float | None:
    # Imported late, because every command imports this module and few parse a duration.
    from pytimeparse.timeparse import timeparse

    match = _DURATION.fullmatch(" ".join(text.lower().split()))
    if not match or _MINUTES_OR_MONTHS.search(text):
        return None
    seconds = timeparse(match["rest"]) if match["rest"] else 0
    return None if seconds is None else seconds + float(match["years"] or 0) * _SECONDS_PER_YEAR


DateOrder = Literal["dmy", "mdy", "ymd"]

_NUMERIC = re.compile(r"(?<![\w:./+-])(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_SERIAL = re.compile(r"[2-7]\d{4}(?:[.,]\d+)?")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
# Only names that mean one offset wherever they are used: IST and CST don't.
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_DEFAULTS = (datetime.fromisoformat("2001-01-01"), datetime.fromisoformat("2004-03-03"))


def is_ambiguous(value: object) -> bool:
    """Whether swapping the day and the month gives a different valid date."""
    match = _NUMERIC.search(value) if isinstance(value, str) else None
    return match is not None and int(match[1]) != int(match[3]) and max(int(match[1]), int(match[3])) <= 12


def infer_date_order(value: object) -> DateOrder | None:
    """The order of day and month, if a date such as 25/03/2026 allows only one."""
    match = _NUMERIC.search(value) if isinstance(value, str) else None
    if match is None or (int(match[1]) > 12) == (int(match[3]) > 12):
        return None
    return "dmy" if int(match[1]) > 12 else "mdy"


def read_time(value: object, order: DateOrder | None = None) -> datetime:
    """A time in its own offset. Raises ValueError unless it has a year, a month and a day."""
    with suppress(ValueError):
        return parse_local_time(value)
    from dateutil import parser

    text = " ".join(str(value).split()).lstrip("'")
    if _SERIAL.fullmatch(text):
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    order = order or infer_date_order(text)
    text = _NUMERIC.sub(lambda match: _year_first(match, order), text, count=1)
    # dateutil reads GMT+2 as POSIX does, with the sign reversed.
    text = re.sub(r"(?:GMT|UTC) ?(?=[+-]\d)| \([A-Za-z ]+\)$", "", text)
    with suppress(ValueError, ArithmeticError, KeyError):
        first, second = (parser.parse(text[:100], default=default, tzinfos=_offset) for default in _DEFAULTS)
        if first == second and not text.isdigit():
            return parse_local_time(first)
    raise ValueError(f"{quoted(value)} is not a date; write it as 2026-03-15T10:30:00Z")


def _year_first(match: re.Match[str], order: DateOrder | None) -> str:
    parts = dict(zip(order or "dmy", (match[1], match[3], match[4]), strict=True))
    year, month, day = (int(parts[name]) for name in "ymd")
    if month > 12:
        raise ValueError(f"{quoted(match[0])} is not a date in the order {order or 'dmy or mdy'}")
    return f"{year + (0 if year > 99 else 2000 if year < 70 else 1900)}-{month:02}-{day:02}"


def _offset(name: str | None, offset: int | None) -> int:
    return offset if offset is not None else _ZONES[name or "UTC"] * 3600
