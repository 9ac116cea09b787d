"""The layout of charts, which templates turn into SVG. A share runs from 0 to 1.

Both are in pixels.

Templates turn these into SVG. A share runs from 0 to 1.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import get_args

from pydantic import ValidationError

from erstwhile.types.episodes import EpisodeType
from erstwhile.types.knowledge import PlanGraph, PlanNode
from erstwhile.types.runs import Assembled, Step
from erstwhile.types.search import Brief, Day, Neighbour

TICKS = 4
_LABELS = [
    (timedelta(seconds=5), "%H:%M:%S.%f"),
    (timedelta(minutes=10), "%H:%M:%S"),
    (timedelta(days=1), "%H:%M"),
    (timedelta(days=5), "%d %b %H:%M"),
    (timedelta(days=200), "%d %b"),
    (timedelta.max, "%b %Y"),
]


@dataclass(frozen=True)
class Axis:
    start: datetime
    end: datetime

    @classmethod
    def over(cls, moments: Iterable[datetime]) -> "Axis":
        ordered = sorted(moments)
        return cls(ordered[0], ordered[-1])

    def share(self, moment: datetime) -> float:
        return min(max((moment - self.start) / (self.end - self.start), 0), 1) if self.end > self.start else 0.5

    @property
    def ticks(self) -> list[str]:
        """Labels at even steps, from one end to the other."""
        span = self.end - self.start
        return [self.label(self.start + span // TICKS * step) for step in range(TICKS + 1 if span else 1)]

    def label(self, moment: datetime) -> str:
        span = self.end - self.start
        pattern = next(pattern for longest, pattern in _LABELS if span <= longest) if span else "%d %b %H:%M"
        return moment.strftime(pattern)[: -4 if "%f" in pattern else None]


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


def timeline(events: Sequence[Brief], by_time: bool) -> tuple[dict[str, float], list[str]]:
    """Each event's share by its id, and the labels. Agents work in bursts, which only even spacing pulls apart."""
    axis, last = Axis.over(event.timestamp for event in events), len(events) - 1
    if by_time or not last:
        return {event.id: axis.share(event.timestamp) for event in events}, axis.ticks
    steps = min(TICKS, last)
    labels = [axis.label(events[round(last * step / steps)].timestamp) for step in range(steps + 1)]
    return {event.id: index / last for index, event in enumerate(events)}, labels


_FAMILIES = {"llm": "model", "tools": "tool", "files": "tool", "git": "tool", "memory": "memory", "context": "memory"}
_SUBJECTS = ("tool", "agent", "path", "query", "event_type", "task", "message", "run_id")


@dataclass(frozen=True)
class Fall:
    step: Step
    family: str
    # What the call was about, and why it was refused or failed.
    subject: str
    reason: str
    left: float
    width: float
    context: Assembled | None


def waterfall(steps: Sequence[Step]) -> tuple[list[Fall], float, float]:
    """With the milliseconds at which the first began and the last ended."""
    start = min((step.started_ms for step in steps), default=0)
    end = max((step.started_ms + step.duration_ms for step in steps), default=0)
    span, falls = (end - start) or 1, []
    for step in sorted(steps, key=lambda one: (one.started_ms, one.number)):
        family, width = _FAMILIES.get(step.method.partition(".")[0], "other"), max(step.duration_ms / span, 0.006)
        reason = "" if step.status == "ok" else _first(step.reply, ("reason", "message"))
        left = min((step.started_ms - start) / span, 1 - width)
        falls.append(Fall(step, family, _first(step.request, _SUBJECTS), reason, left, width, _context(step)))
    return falls, start, end


def _first(value: object, names: Sequence[str]) -> str:
    return next((str(value[name]) for name in names if value.get(name)), "") if isinstance(value, dict) else ""


def _context(step: Step) -> Assembled | None:
    try:
        return Assembled.model_validate(step.reply) if step.method == "context.assemble" else None
    except ValidationError:
        return None


_WIDTH, _HEIGHT, _ACROSS, _DOWN = 270, 40, 24, 36
_FIRST_LANE, _LANE = 30, 16
_LABEL_ROOM = 245


@dataclass(frozen=True)
class Arrow:
    kind: str
    path: str
    title: str


@dataclass(frozen=True)
class Drawn:
    boxes: list[tuple[PlanNode, int, int]]
    arrows: list[Arrow]
    # What each step takes from earlier results, and where to write it.
    labels: list[tuple[str, int, int]]
    width: int
    height: int
    box: tuple[int, int] = (_WIDTH, _HEIGHT)


def plan(graph: PlanGraph) -> Drawn:
    """Steps go down in the order that they must run. Data runs in lanes at the right, one for each giver."""
    depth: dict[str, int] = {}
    for node in graph.nodes:
        earlier = (depth[edge.source] for edge in graph.edges if edge.target == node.id and edge.source in depth)
        depth[node.id] = max(earlier, default=-1) + 1
    used, place = Counter[int](), {}
    for id, row in depth.items():
        place[id] = (2 + used[row] * (_WIDTH + _ACROSS), 2 + row * (_HEIGHT + _DOWN))
        used[row] += 1
    right = max(used.values(), default=1) * (_WIDTH + _ACROSS) - _ACROSS
    edges = [edge for edge in graph.edges if edge.source in place and edge.target in place]
    givers = list(dict.fromkeys(edge.source for edge in edges if edge.kind == "data"))
    arrows, taken = [], dict[int, dict[str, None]]()
    for edge in edges:
        (x1, y1), (x2, y2) = place[edge.source], place[edge.target]
        if edge.kind == "control":
            x1, x2, y1, bend = x1 + _WIDTH // 2, x2 + _WIDTH // 2, y1 + _HEIGHT, _DOWN // 2
            arrows.append(Arrow("control", f"M{x1} {y1}C{x1} {y1 + bend} {x2} {y2 - bend} {x2} {y2 - 2}", "then"))
            continue
        lane, y1, y2 = right + _FIRST_LANE + givers.index(edge.source) * _LANE, y1 + 29, y2 + 13
        path = f"M{x1 + _WIDTH} {y1}H{lane - 10}q10 0 10 10V{y2 - 10}q0 10 -10 10H{x2 + _WIDTH + 2}"
        arrows.append(Arrow("data", path, f"{edge.field or 'its result'} → {edge.argument or 'an argument'}"))
        taken.setdefault(y2, {})[edge.argument or "data"] = None
    margin = right + _FIRST_LANE + len(givers) * _LANE
    return Drawn(
        [(node, *place[node.id]) for node in graph.nodes],
        arrows,
        [(", ".join(names), margin, y) for y, names in taken.items()],
        margin + _LABEL_ROOM if givers else right + 4,
        max(len(used), 1) * (_HEIGHT + _DOWN) - _DOWN + 4,
    )


@dataclass(frozen=True)
class Spoke:
    neighbour: Neighbour
    x: int
    y: int
    # Its count of shared episodes, as a share of the largest.
    weight: float


def orbit(neighbours: Sequence[Neighbour], across: int, down: int) -> list[Spoke]:
    """Around the origin, right and left by turns, at even heights so that no two names meet."""
    most, spokes = max((one.episodes for one in neighbours), default=1), []
    for side, own in ((1, neighbours[::2]), (-1, neighbours[1::2])):
        for row, one in enumerate(own):
            height = (2 * row + 1) / len(own) - 1
            x = side * across * math.sqrt(1 - 0.8 * height**2)
            spokes.append(Spoke(one, round(x), round(height * down), one.episodes / most))
    return spokes
