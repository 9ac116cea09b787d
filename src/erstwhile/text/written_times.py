"""Parsing times in the formats that people, spreadsheets and other programs write."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Literal

from erstwhile.errors import quoted
from erstwhile.text.times import parse_time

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
    """A time in UTC. Raises ValueError unless it has a year, a month and a day."""
    with suppress(ValueError):
        return parse_time(value)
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
            return parse_time(first)
    raise ValueError(f"{quoted(value)} is not a date; write it as 2026-03-15T10:30:00Z")


def _year_first(match: re.Match[str], order: DateOrder | None) -> str:
    parts = dict(zip(order or "dmy", (match[1], match[3], match[4]), strict=True))
    year, month, day = (int(parts[name]) for name in "ymd")
    if month > 12:
        raise ValueError(f"{quoted(match[0])} is not a date in the order {order or 'dmy or mdy'}")
    return f"{year + (0 if year > 99 else 2000 if year < 70 else 1900)}-{month:02}-{day:02}"


def _offset(name: str | None, offset: int | None) -> int:
    return offset if offset is not None else _ZONES[name or "UTC"] * 3600
