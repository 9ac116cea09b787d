"""Calendar arithmetic: the days that a week, month, season or year covers."""

from calendar import monthrange
from datetime import date, timedelta

# The first and the last day, both included.
Period = tuple[date, date]

# The months in which the northern hemisphere's meteorological seasons begin.
SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12}


def months(year: int, first: int, count: int = 1) -> Period:
    """A run of whole months. `first` may lie outside 1 to 12, and then moves the year."""
    start_year, start = divmod(year * 12 + first - 1, 12)
    end_year, end = divmod(year * 12 + first + count - 2, 12)
    return date(start_year, start + 1, 1), date(end_year, end + 1, monthrange(end_year, end + 1)[1])


def shifted(day: date, unit: str, steps: int) -> Period:
    """The calendar unit that lies `steps` units from the one that holds `day`. Weeks begin on Monday."""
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


def moved(day: date, unit: str, steps: int) -> date:
    """The same day of the week, month or year, `steps` units away."""
    if unit in ("day", "night", "week", "weekend"):
        return day + timedelta(steps * (7 if unit.startswith("week") else 1))
    _, last = months(day.year, day.month + steps * {"month": 1, "quarter": 3, "year": 12}[unit])
    return last.replace(day=min(day.day, last.day))


def yearly(day: date, first: int, count: int, which: str) -> Period:
    """The "last", "next", "this" or "latest" (to have begun) occurrence of a month or season."""
    around = [months(year, first, count) for year in range(day.year - 2, day.year + 2)]
    if which == "last":
        return max(period for period in around if period[1] < day)
    if which == "next":
        return min(period for period in around if period[0] > day)
    latest = max(period for period in around if period[0] <= day)
    return latest if which == "latest" or day <= latest[1] else around[2]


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
