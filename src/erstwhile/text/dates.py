"""Finding the English phrases that name a day or a period, and the days that they cover."""

import re
import string
from calendar import monthrange
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

# The first and the last day, both included.
Period = tuple[date, date]

# The months in which the northern hemisphere's meteorological seasons begin.
SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12}


def months(year: int, first: int, count: int = 1) -> Period:
    """A run of whole months. `first` may lie outside 1 to 12, and then moves the year."""
    start_year, start = divmod(year * 12 + first - 1, 12)
    end_year, end = divmod(year * 12 + first + count - 2, 12)
    return date(start_year, start + 1, 1), date(end_year, end + 1, monthrange(end_year, end + 1)[1])


def day_bounds(day: date, zone: tzinfo | None) -> tuple[datetime, datetime]:
    """A day's first and last moment, in UTC. The calendar's first and last days have no room for an offset."""
    zone = zone if zone and date.min < day < date.max else UTC
    return datetime.combine(day, time.min, zone).astimezone(UTC), datetime.combine(day, time.max, zone).astimezone(UTC)


def calendar_period(day: date, unit: str, steps: int) -> Period:
    """The calendar unit that is `steps` units away from the one containing `day`. Weeks begin on Monday."""
    if unit in ("day", "night"):
        return day + timedelta(steps), day + timedelta(steps)
    if unit in ("week", "weekend"):
        monday = day + timedelta(7 * steps - day.weekday())
        return monday + timedelta(5 if unit == "weekend" else 0), monday + timedelta(6)
    if unit == "month":
        return months(day.year, day.month + steps)
    if unit == "quarter":
        return months(day.year, day.month - (day.month - 1) % 3 + 3 * steps, 3)
    return months(day.year + steps, 1, 12)


def add_units(day: date, unit: str, steps: int) -> date:
    """The same day of the week, month or year, `steps` units away."""
    if unit in ("day", "night", "week", "weekend"):
        return day + timedelta(steps * (7 if unit.startswith("week") else 1))
    _, last = months(day.year, day.month + steps * {"month": 1, "quarter": 3, "year": 12}[unit])
    return last.replace(day=min(day.day, last.day))


def yearly(day: date, first: int, count: int, which: str) -> Period:
    """The "last", "next", "this" or "latest" (to have begun) occurrence of a month or season."""
    periods = [months(year, first, count) for year in range(day.year - 2, day.year + 2)]
    if which == "last":
        return max(period for period in periods if period[1] < day)
    if which == "next":
        return min(period for period in periods if period[0] > day)
    latest = max(period for period in periods if period[0] <= day)
    return latest if which == "latest" or day <= latest[1] else periods[2]


def part_of(period: Period, part: str) -> Period:
    """A third of a period ("early", "end of"), or one of its weeks or weekends ("second week of")."""
    first, last = period
    words = part.split()
    if len(words) == 3:
        index = {"fi": 0, "1s": 0, "se": 1, "2n": 1, "th": 2, "3r": 2, "fo": 3, "4t": 3}.get(words[0][:2])
        start = last - timedelta(6) if index is None else first + timedelta(7 * index)
        if words[1] == "week":
            return start, start + timedelta(6)
        saturday = start + timedelta((5 - start.weekday()) % 7)
        return saturday, saturday + timedelta(1)
    third = timedelta(((last - first).days + 1) // 3)
    if words[0] in ("early", "start", "beginning"):
        return first, max(first, first + third - timedelta(1))
    return (first + third, last - third) if words[0].startswith("mid") else (min(last, first + 2 * third), last)


@dataclass(frozen=True)
class DatePhrase:
    """A phrase at `text[start:end]`, and the days from `first` to `last` inclusive."""

    text: str
    start: int
    end: int
    first: date
    last: date
    # True for "yesterday" or "Thursday", which count from the time of writing.
    relative: bool
    # False for "May 3" or "in June", whose year is a guess.
    has_year: bool
    # The UTC offset in which its days begin and end.
    zone: tzinfo | None


_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    "|nov(?:ember)?|dec(?:ember)?"
)
_MONTHS = [name[:3] for name in _MONTH.split("|") if name[:1] != "t"]
_WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_WEEKDAY = "(?:mon|tues|wednes|thurs|fri|satur|sun)day"
_NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
_VAGUE = {"few": (2, 5), "couple": (2, 3), "several": (3, 7)}
_DAYS_AWAY = {"the day before yesterday": -2, "yesterday": -1, "last night": -1, "the day after tomorrow": 2}
_STEPS = {"last": -1, "past": -1, "previous": -1, "this past": -1, "this": 0, "next": 1, "coming": 1}

_M = rf"(?P<month>{_MONTH})"
_D = r"(?P<day>[0-3]?[0-9])(?P<nth>st|nd|rd|th)?"
_Y = r"(?P<year>(?:19|20)[0-9]{2})"
_ON = rf"(?:(?:{_WEEKDAY}|{'|'.join(_WEEKDAYS)}),? )?"
_SEASON = rf"(?P<season>{'|'.join(SEASONS)})"
_UNIT = r"(?P<unit>day|night|weekend|week|month|quarter|year)s?"
_COUNT = rf"(?P<count>[0-9]{{1,4}}|(?:a )?(?:few|couple(?: of)?)|several|an?|{'|'.join(_NUMBERS)})"
_WHICH = r"(?P<which>this past|this coming|last|next|this)"
_PART = (
    r"(?:(?P<part>early|late|mid|(?:start|beginning|middle|end) of"
    r"|(?:first|second|third|fourth|last|1st|2nd|3rd|4th) week(?:end)? (?:of|in))[ -])?"
)

_HINT = re.compile(
    rf"day|night|week|month|year|tomorrow|[0-9]{{4}}|\b(?:{_MONTH}|last|next|this|{'|'.join(SEASONS)})\b"
)
_CUE = re.compile(r"\b(?:in|since|during|of|by|until|till|from|before|prior to|after|around|through|for|between) $")
_DAY_CUE = re.compile(r"\b(?:on|by|since|until|till|from|before|prior to|after|due|for) (?:the )?$")
_HABIT = re.compile(r"\b(?:every|each|per) (?:other )?$")
_DETERMINER = re.compile(r"\b(?:the|my|our|his|her|their|your|its|a) $")
_QUANTITY = re.compile(r" ?%| (?:ms|[kmg]i?b|px|(?!was\b|this\b|[a-z]*[siu]s\b|has\b|does\b|its\b)[a-z]{3,}s|people)\b")
_PAST = re.compile(
    r"\b(?:was|were|did|had|(?:was|were|did)n['’]?t|went|got|saw|met|took|made|came|said|told|ran|broke|left|sent|wrote"
    r"|bought|found|gave|ate|won|lost|spoke|began|chose|spent|felt|built|paid|since|been"
    r"|(?!(?:schedul|plann|book|expect|postpon|suppos|excit)ed)[a-z]{1,20}[a-df-z]ed)\b"
)
_FUTURE = re.compile(r"\b(?:will|shall|going to|gonna|let['’]?s|due|planning|upcoming)\b|['’]ll\b")
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
# Unlike str.lower, this keeps every offset.
_LOWER = str.maketrans(string.ascii_uppercase + "\xa0", string.ascii_lowercase + " ")
_CONTEXT_CHARACTERS = 120


@dataclass(frozen=True)
class _DateMatch:
    """A match of one rule, with the text around it."""

    regex_match: re.Match[str]
    original: str
    today: date

    def __getitem__(self, group: str) -> str:
        return (self.regex_match[group] or "") if group in self.regex_match.re.groupindex else ""

    def follows(self, cue: re.Pattern[str]) -> bool:
        start = self.regex_match.start()
        return bool(cue.search(self.regex_match.string, max(0, start - 16), start))

    def tense(self) -> int:
        """-1 in a sentence about the past, 1 in one about the future, and otherwise 0."""
        text, (start, end) = self.regex_match.string, self.regex_match.span()
        before = _SENTENCE_END.split(text[max(0, start - _CONTEXT_CHARACTERS) : start])[-1]
        after = _SENTENCE_END.split(text[end : end + _CONTEXT_CHARACTERS])[0]
        for words in (before, after):
            if _FUTURE.search(words):
                return 1
            if _PAST.search(words):
                return -1
        return 0

    def month(self) -> int:
        return int(self["month"]) if self["month"].isdigit() else _MONTHS.index(self["month"][:3]) + 1

    def may_be_a_verb(self) -> bool:
        return (
            self["month"] in ("may", "march", "mar", "dec") and self.original[self.regex_match.start("month")].islower()
        )

    def counts(self) -> tuple[int, int]:
        word = self["count"].removeprefix("a ").removesuffix(" of")
        count = int(word) if word.isdigit() else _NUMBERS.index(word) + 1 if word in _NUMBERS else 1
        return _VAGUE.get(word, (count, count))


def _calendar_day(match: _DateMatch) -> Period | None:
    month, day, today = match.month(), int(match["day"]), match.today
    if match["year"]:
        return calendar_period(date(int(match["year"]), month, day), "day", 0)
    if match.may_be_a_verb() and not match["nth"] and not match.follows(_DAY_CUE):
        return None
    # 29 February may be four years away.
    periods = [months(year, month) for year in range(today.year - 4, today.year + 5)]
    days = [last.replace(day=day) for _, last in periods if day <= last.day]
    tense = match.tense()
    nearest = min(
        (candidate for candidate in days if (candidate - today).days * tense >= 0),
        key=lambda candidate: abs(candidate - today),
    )
    return nearest, nearest


def _month_or_season(match: _DateMatch) -> Period | None:
    first, count = (SEASONS[match["season"]], 3) if match["season"] else (match.month(), 1)
    if match["year"]:
        return months(int(match["year"]), first, count)
    if match["of_year"]:
        return months(match.today.year + _STEPS[match["of_year"]], first, count)
    if match["which"]:
        if match["which"] == "this" and match.may_be_a_verb():
            return None
        which = {"this past": "last", "this coming": "next"}.get(match["which"], match["which"])
        return yearly(match.today, first, count, which)
    if not match["part"] and (match["season"] or not match.follows(_CUE)):
        return None
    if not match["part"] and match.may_be_a_verb() and not match.follows(re.compile(r"\b(?:in|since|until) $")):
        return None
    coming = match.tense() > 0 and first != match.today.month
    return yearly(match.today, first, count, "next" if coming else "latest")


def _year(match: _DateMatch) -> Period | None:
    if match["quarter"]:
        return months(int(match["year"]), 3 * int(match["quarter"]) - 2, 3)
    counts_things = _QUANTITY.match(match.regex_match.string, match.regex_match.end())
    return months(int(match["year"]), 1, 12) if (match["part"] or match.follows(_CUE)) and not counts_things else None


def _named_day(match: _DateMatch) -> Period:
    name = match["name"]
    return calendar_period(match.today, "day", _DAYS_AWAY.get(name, 1 if name == "tomorrow" else 0))


def _weekday(match: _DateMatch) -> Period | None:
    if match.follows(_HABIT):
        return None
    ahead = _WEEKDAYS.index(match["weekday"][:3]) - match.today.weekday()
    if match["of_week"]:
        days = ahead + 7 * _STEPS[match["of_week"]]
    elif match["which"] in ("last", "this past"):
        days = ahead % 7 - 7
    elif match["which"] == "next":
        days = ahead % 7 or 7
    else:
        days = -(-ahead % 7) if match.tense() < 0 else ahead % 7
    return calendar_period(match.today, "day", days)


def _adjacent_unit(match: _DateMatch) -> Period | None:
    # "The last week of term" and "my last year" are not relative to today.
    if match.follows(_DETERMINER):
        return None
    steps = _STEPS.get(match["which"], 1 if match["unit"] != "weekend" else 0)
    if (match["which"], match["unit"]) == ("this", "weekend") and match.today.weekday() < 5 and match.tense() < 0:
        steps = -1
    return calendar_period(match.today, match["unit"], steps)


def _distance(match: _DateMatch) -> Period | None:
    sign = -1 if match["ago"] else 1
    # "Built it in two days" is a duration, not a date.
    if match["within"] and match.tense() < 0:
        return None
    periods = [calendar_period(match.today, match["unit"], sign * count) for count in match.counts()]
    return min(periods)[0], max(periods)[1]


def _rolling_period(match: _DateMatch) -> Period:
    step = _STEPS[match["which"]]
    other = add_units(match.today, match["unit"], step * match.counts()[1])
    return min(match.today, other), max(match.today, other)


_Resolver = Callable[[_DateMatch], Period | None]
_NAMES = (*_MONTHS, *SEASONS)
_UNITS = ("day", "night", "week", "month", "quarter", "year")
_LAST_OR_NEXT = ("last ", "next ")
# Each rule has a pattern, a resolver, whether the phrase is relative, and substrings of which every match contains one.
# Checking the substrings first avoids most regex searches. A phrase is never part of an id, path or version.
_RULES: list[tuple[re.Pattern[str], _Resolver, bool, set[str]]] = [
    (re.compile(rf"(?<![\w/#@$=.-]){pattern}(?![\w@]|[-./:,][0-9]|[./][a-z]{{1,4}}\b)"), resolve, relative, {*cues})
    for pattern, resolve, relative, cues in (
        (r"(?P<year>[0-9]{4})([-/])(?P<month>[01][0-9])\2(?P<day>[0-3][0-9])(?:t[0-9:.+-]{4,30}(?<=[0-9])z?)?",
         _calendar_day, False, ("-0", "-1", "/0", "/1")),
        (rf"{_ON}{_D}(?: of |[ -]){_M}(?:\.?(?:, ?|[ -]){_Y})?", _calendar_day, False, _MONTHS),
        (rf"{_ON}{_M}\.? (?:the )?{_D}(?:(?:, ?| ){_Y})?", _calendar_day, False, _MONTHS),
        (rf"{_PART}(?:{_M}|{_SEASON})(?:,? (?:of )?(?:{_Y}|(?P<of_year>last|this|next) year))?",
         _month_or_season, False, _NAMES),
        (rf"{_PART}{_WHICH} (?:{_M}|{_SEASON})", _month_or_season, True, _NAMES),
        (rf"{_PART}(?:q(?P<quarter>[1-4]) )?{_Y}", _year, False, ("19", "20")),
        (r"(?P<name>the day (?:before yesterday|after tomorrow)|yesterday|tomorrow|today|tonight|last night"
         r"|this (?:morning|afternoon|evening))", _named_day, True,
         ("yesterday", "tomorrow", "today", "night", "morning", "afternoon", "evening")),
        (rf"(?:{_WHICH} )?(?P<weekday>{_WEEKDAY})(?: (?:of )?(?P<of_week>last|this|next) week)?", _weekday, True,
         ("nday", "sday", "iday", "urday")),
        (rf"(?P<which>last|next) (?P<weekday>{'|'.join(_WEEKDAYS)}|tues|weds|thurs?)", _weekday, True, _LAST_OR_NEXT),
        (rf"{_PART}{_WHICH} (?P<unit>weekend|week|month|quarter|year)", _adjacent_unit, True, _UNITS[2:]),
        (rf"{_COUNT} {_UNIT} (?:(?P<ago>ago|back)|from now)", _distance, True, (" ago", " back", " from now")),
        (rf"(?P<within>in) {_COUNT} {_UNIT}", _distance, True, _UNITS),
        (rf"(?:the )?(?P<which>past|last|previous|next|coming) {_COUNT} {_UNIT}(?! of\b)", _rolling_period, True,
         (*_LAST_OR_NEXT, "past ", "previous ", "coming ")),
        (r"the (?P<which>past|last|coming) (?P<unit>week|month|quarter|year)(?! of\b)", _rolling_period, True,
         ("the past", "the last", "the coming")),
    )
]  # fmt: skip
_CUES = frozenset().union(*(cues for *_, cues in _RULES))


def find_dates(text: str, at: datetime) -> list[DatePhrase]:
    """The date phrases of a text written at `at`, in order and without overlaps. Days are in the offset of `at`."""
    lowered = text.lower() if text.isascii() else text.translate(_LOWER)
    present_cues = [cue for cue in _CUES if cue in lowered]
    if not present_cues or not _HINT.search(lowered):
        return []
    matches = [
        (regex_match, resolve, relative)
        for rule, resolve, relative, cues in _RULES
        if not cues.isdisjoint(present_cues)
        for regex_match in rule.finditer(lowered)
    ]
    phrases: list[DatePhrase] = []
    for regex_match, resolve, relative in sorted(matches, key=lambda item: (item[0].start(), -item[0].end())):
        start, end = regex_match.span()
        if phrases and start < phrases[-1].end:
            continue
        date_match = _DateMatch(regex_match, text, at.date())
        try:
            if period := resolve(date_match):
                first, last = part_of(period, date_match["part"]) if date_match["part"] else period
                is_relative = relative or bool(date_match["of_year"])
                has_year = is_relative or bool(date_match["year"])
                phrases.append(DatePhrase(text[start:end], start, end, first, last, is_relative, has_year, at.tzinfo))
        except (ValueError, OverflowError):
            continue  # The calendar has no such day.
    return phrases
