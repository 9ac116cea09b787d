"""The range of days that a question asks about: on, in, before, after, since, until or between dates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta, tzinfo

from erstwhile.text.dates import DatePhrase, add_units, find_dates

_DAY = timedelta(1)
_MAX_CUE_CHARACTERS = 30
_CUE = re.compile(
    r"(?i)\b(?:(?P<before>before|prior to|earlier than|older than)|(?P<after>after|later than|newer than)"
    r"|(?P<until>until|till|up until|through|by|as of|on or before)|(?P<since>since|starting|as from|on or after)"
    r"|(?P<between>between)|from|(?:in|during) the (?:month|year) of|on|in|during|over|throughout|within|for)"
    r" (?:the )?$"
)
_RANGE_LINK = re.compile(r"(?i) ?(?:and|to|until|till|through|[-–]) ")
_ONWARDS = re.compile(r"(?i) (?:onwards?|on|(?:to|until) (?:now|date))\b(?= *[?.!]*$)")


@dataclass(frozen=True)
class Period:
    """The days from `first` to `last`, both included and either one open, named at `text[start:end]`."""

    first: date | None
    last: date | None
    start: int
    end: int
    has_year: bool
    zone: tzinfo | None

    def not_after(self, day: date) -> "Period":
        """A period with no year is the latest one that had begun by this day."""
        if self.has_year or not (anchor := self.first or self.last) or anchor <= day:
            return self
        years = day.year - anchor.year - ((anchor.month, anchor.day) > (day.month, day.day))
        try:
            # A month ends on the day before the next begins, whether or not the year is a leap year.
            last = self.last and add_units(self.last + _DAY, "year", years) - _DAY
            return replace(self, first=self.first and add_units(self.first, "year", years), last=last)
        except (ValueError, OverflowError):
            return self

    def __str__(self) -> str:
        if self.first and self.last:
            return f"on {self.first}" if self.first == self.last else f"from {self.first} to {self.last}"
        return f"since {self.first}" if self.first else f"up to {self.last}"


def find_period(text: str, dates: Sequence[DatePhrase], now: datetime) -> Period | None:
    """The period that the dates name, or None if they name several."""
    phrase = dates[0]
    cue = _CUE.search(text, max(phrase.start - _MAX_CUE_CHARACTERS, 0), phrase.start)
    relation = cue.lastgroup if cue else None
    start = cue.start() if cue else phrase.start
    period = Period(phrase.first, phrase.last, start, phrase.end, phrase.has_year, phrase.zone)
    if relation in (None, "between") and (whole := _with_end(text, period, now)):
        return whole if all(other.end <= whole.end for other in dates) else None
    if len(dates) > 1 or relation == "between":
        return None
    if onwards := _ONWARDS.match(text, phrase.end):
        return replace(period, last=None, end=onwards.end())
    if relation == "before":
        return replace(period, first=None, last=phrase.first - _DAY) if phrase.first > date.min else None
    if relation == "after":
        return replace(period, first=phrase.last + _DAY, last=None) if phrase.last < date.max else None
    if relation == "until":
        return replace(period, first=None)
    return replace(period, last=None) if relation == "since" else period


def _with_end(text: str, opening: Period, now: datetime) -> Period | None:
    """The range that a second date closes, as in "between March and May 2025"."""
    if not (link := _RANGE_LINK.match(text, opening.end)):
        return None
    # A month or a year alone is a date only after a preposition.
    prefix = "in "
    closing = next(iter(find_dates(prefix + text[link.end() :], now)), None)
    if closing is None or closing.start != len(prefix):
        return None
    first = opening.not_after(closing.last).first
    if first is None or first > closing.last or (opening.has_year and not closing.has_year):
        return None
    return replace(
        opening, first=first, last=closing.last, end=link.end() + closing.end - len(prefix), has_year=closing.has_year
    )
