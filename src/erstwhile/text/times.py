"""Parsing and formatting times, which are always in UTC, and parsing durations."""

import re
from datetime import UTC, date, datetime, time, timedelta

from erstwhile.errors import quoted

# As seconds this is the year 5138 and as milliseconds 1973, so no realistic time is ambiguous.
_MILLISECONDS_FROM = 1e11
_SECONDS_FROM = 1e8


def parse_time(value: object) -> datetime:
    """A time from ISO 8601, a Unix time or a `datetime`. One without an offset is UTC."""
    try:
        moment = _to_datetime(value)
        return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment.astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise ValueError(f"{quoted(value)} is not an ISO 8601 time such as 2026-03-15T10:30:00Z") from None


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
    """A time to the second, for people and models to read."""
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


_UNITS = {
    0.001: "ms",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86_400: "d day days",
    604_800: "w week weeks",
    31_557_600: "y year years",
}
_SECONDS = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}
_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?([a-z]+) ?")
_LONGEST = timedelta(days=36_525)


def parse_duration(value: object) -> timedelta:
    """A positive span of up to a century. A number alone is refused, since its unit would be a guess."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    else:
        text = str(value).strip().lower()[:100]
        parts = _PART.findall(text)
        is_whole = not _PART.sub("", text) and all(unit in _SECONDS for _, unit in parts)
        seconds = sum(float(count) * _SECONDS[unit] for count, unit in parts) if is_whole else 0
    if not 0.001 <= seconds <= _LONGEST.total_seconds():
        raise ValueError(f"{quoted(value)} is not a span of time such as 90m, 6h or 30d")
    return timedelta(seconds=seconds)
