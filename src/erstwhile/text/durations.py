"""Reading spans of time such as `6h` or `1h30m`."""

import re
from datetime import timedelta

from erstwhile.errors import quoted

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
