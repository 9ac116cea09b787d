"""Episodes over time, as stacked bars."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import get_args

from erstwhile.model.browsing import Day
from erstwhile.model.episodes import EpisodeType

_MOST_BARS = 90
_TICKS = 4


@dataclass(frozen=True)
class Bar:
    label: str
    left: float
    width: float
    # Each type, with its count, its top and its height.
    parts: list[tuple[str, int, float, float]]


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    ceiling: int
    ticks: list[str]
    days_a_bar: int
    totals: dict[str, int]


def chart(days: Sequence[Day], first: int, last: int) -> Chart:
    """Of the days between two ordinals."""
    size = math.ceil((last - first + 1) / _MOST_BARS)
    slots = math.ceil((last - first + 1) / size)
    counts = [Counter[str]() for _ in range(slots)]
    for one in days:
        if first <= one.day.toordinal() <= last:
            counts[(one.day.toordinal() - first) // size].update(one.types)
    ceiling, bars = _round_up(max(own.total() for own in counts)), []
    for slot, own in enumerate(counts):
        top, parts = 1.0, []
        for type in filter(own.get, get_args(EpisodeType)):
            # A single episode stays in sight beside a day of thousands.
            height = min(max(own[type] / ceiling, 0.008), top)
            top -= height
            parts.append((type, own[type], top, height))
        if parts:
            bars.append(Bar(_label(first + slot * size, "%d %b %Y"), (slot + 0.14) / slots, 0.72 / slots, parts))
    pattern = "%b %Y" if last - first > 200 else "%d %b"
    ticks = [_label(first + round((last - first) * step / _TICKS), pattern) for step in range(_TICKS + 1)]
    totals = sum(counts, Counter[str]())
    return Chart(bars, ceiling, ticks, size, {type: totals[type] for type in get_args(EpisodeType) if totals[type]})


def _label(ordinal: int, pattern: str) -> str:
    return date.fromordinal(ordinal).strftime(pattern).removeprefix("0")


def _round_up(count: int) -> int:
    """To a round number with a whole half."""
    unit: int = 10 ** (len(str(count)) - 1)
    return next(step * unit for step in (2, 4, 6, 8, 10) if step * unit >= count)
