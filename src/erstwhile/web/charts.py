"""The layout of charts, which templates turn into SVG.

Plan diagrams and entity graphs are in pixels. All other positions are fractions from 0 to 1.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from typing import get_args

from erstwhile.state.prompts import MODEL_METHODS
from erstwhile.traces.run_steps import context_of, failure_of, was_rejected
from erstwhile.types.episodes import EpisodeType
from erstwhile.types.knowledge import Fact, PlanGraph, PlanNode
from erstwhile.types.runs import Assembled, Step
from erstwhile.types.search import Day, EpisodeSummary, Neighbour
from erstwhile.web.transcripts import turn_of

_TICKS = 4
_TIME_FORMATS = [
    (timedelta(seconds=5), "%H:%M:%S.%f"),
    (timedelta(minutes=10), "%H:%M:%S"),
    (timedelta(hours=23), "%H:%M"),
    (timedelta(days=5), "%d %b %H:%M"),
    (timedelta(days=200), "%d %b"),
    (timedelta.max, "%b %Y"),
]
_MAX_BARS = 90
_CATEGORIES = {"llm": "model", "tools": "tool", "files": "tool", "git": "tool", "memory": "memory", "context": "memory"}
_SUBJECT_FIELDS = ("tool", "agent", "path", "query", "event_type", "task", "message", "run_id")
# The dimensions of a plan diagram.
_WIDTH, _HEIGHT, _COLUMN_GAP, _ROW_GAP = 270, 40, 24, 36
_FIRST_LANE, _LANE, _LABEL_WIDTH = 30, 16, 245


@dataclass(frozen=True)
class Axis:
    start: datetime
    end: datetime

    @classmethod
    def over(cls, moments: Iterable[datetime]) -> "Axis":
        ordered = sorted(moments)
        return cls(ordered[0], ordered[-1])

    def fraction(self, moment: datetime) -> float:
        return min(max((moment - self.start) / (self.end - self.start), 0), 1) if self.end > self.start else 0.5

    @property
    def ticks(self) -> list[str]:
        """Labels at even steps, from one end to the other."""
        span = self.end - self.start
        return self.labels([self.start + span // _TICKS * step for step in range(_TICKS + 1)])

    def labels(self, moments: Sequence[datetime]) -> list[str]:
        """Repeated labels are left empty. If they are times of day, those at the ends have their dates."""
        span = self.end - self.start
        if not span:
            return [self.start.strftime("%d %b %Y, %H:%M").removeprefix("0")]
        pattern = next(pattern for max_span, pattern in _TIME_FORMATS if span <= max_span)
        labels = [moment.strftime(pattern)[: -3 if "%f" in pattern else None] for moment in moments]
        *others, last = labels
        labels = [*(label * (label not in (earlier, last)) for earlier, label in pairwise(["", *others])), last]
        if not pattern.startswith("%H"):
            return [label.removeprefix("0") for label in labels]
        first_day, last_day = (_label(moment.toordinal(), "%d %b") for moment in (self.start, self.end))
        return [f"{labels[0]}\n{first_day}", *labels[1:-1], f"{last}\n{last_day}"]


@dataclass(frozen=True)
class Bar:
    label: str
    left: float
    width: float
    # Each type, with its count, its top and its height.
    parts: list[tuple[str, int, float, float]]


@dataclass(frozen=True)
class ActivityChart:
    bars: list[Bar]
    ceiling: int
    ticks: list[str]
    days_per_bar: int
    totals: dict[str, int]


def activity_chart(days: Sequence[Day], first: int, last: int) -> ActivityChart:
    """Lays out the episode counts of the days between two date ordinals."""
    size = math.ceil((last - first + 1) / _MAX_BARS)
    slots = math.ceil((last - first + 1) / size)
    counts = [Counter[str]() for _ in range(slots)]
    for day in days:
        if first <= day.day.toordinal() <= last:
            counts[(day.day.toordinal() - first) // size].update(day.types)
    ceiling, bars = _round_up(max(counter.total() for counter in counts)), []
    for slot, counter in enumerate(counts):
        top, parts = 1.0, []
        for type in filter(counter.get, get_args(EpisodeType)):
            # A single episode stays visible next to a day with thousands.
            height = min(max(counter[type] / ceiling, 0.008), top)
            top -= height
            parts.append((type, counter[type], top, height))
        if parts:
            bars.append(Bar(_label(first + slot * size, "%d %b %Y"), (slot + 0.14) / slots, 0.72 / slots, parts))
    pattern = "%b %Y" if last - first > 200 else "%d %b"
    ticks = [_label(first + round((last - first) * step / _TICKS), pattern) for step in range(_TICKS + 1)]
    totals = sum(counts, Counter[str]())
    return ActivityChart(
        bars, ceiling, ticks, size, {type: totals[type] for type in get_args(EpisodeType) if totals[type]}
    )


def _label(ordinal: int, pattern: str) -> str:
    return date.fromordinal(ordinal).strftime(pattern).removeprefix("0")


def _round_up(count: int) -> int:
    """Rounds up to a round, even number, so that the middle of the scale is an integer."""
    unit: int = 10 ** (len(str(count)) - 1)
    return next(step * unit for step in (2, 4, 6, 8, 10) if step * unit >= count)


def timeline(events: Sequence[EpisodeSummary], by_time: bool) -> tuple[dict[str, float], list[str]]:
    """Returns each event's position by id, and the tick labels. Even spacing keeps a burst of events readable."""
    axis, last = Axis.over(event.timestamp for event in events), len(events) - 1
    if by_time or not last:
        return {event.id: axis.fraction(event.timestamp) for event in events}, axis.ticks
    steps = min(_TICKS, last)
    labels = axis.labels([events[round(last * step / steps)].timestamp for step in range(steps + 1)])
    return {event.id: index / last for index, event in enumerate(events)}, labels


@dataclass(frozen=True)
class WaterfallRow:
    step: Step
    category: str
    # What the call was about, and why it was denied or failed.
    subject: str
    failure: str | None
    left: float
    width: float
    context: Assembled | None

    @property
    def is_model_call(self) -> bool:
        return self.step.method in MODEL_METHODS

    @property
    def was_rejected(self) -> bool:
        return was_rejected(self.step)


def waterfall(steps: Sequence[Step]) -> tuple[list[WaterfallRow], float, float]:
    """Returns the rows, and the milliseconds at which the first step began and the last ended."""
    start = min((step.started_ms for step in steps), default=0)
    end = max((step.started_ms + step.duration_ms for step in steps), default=0)
    span, rows = (end - start) or 1, []
    for step in sorted(steps, key=lambda step: (step.started_ms, step.number)):
        category, width = _CATEGORIES.get(step.method.partition(".")[0], "other"), max(step.duration_ms / span, 0.006)
        left = min((step.started_ms - start) / span, 1 - width)
        subject = _first(step.request, _SUBJECT_FIELDS) or (_answer(step) if step.method in MODEL_METHODS else "")
        rows.append(WaterfallRow(step, category, subject, failure_of(step), left, width, context_of(step)))
    return rows, start, end


def _first(value: object, names: Sequence[str]) -> str:
    return next((str(value[name]) for name in names if value.get(name)), "") if isinstance(value, dict) else ""


def _answer(step: Step) -> str:
    """A model's reply in short: the tools that it called, or its text."""
    calls = turn_of(step.reply).calls
    return f"→ {', '.join(str(name) for name, _, _ in calls)}" if calls else _first(step.reply, ("content", "refusal"))


@dataclass(frozen=True)
class Arrow:
    kind: str
    path: str
    title: str


@dataclass(frozen=True)
class PlanDiagram:
    boxes: list[tuple[PlanNode, int, int]]
    arrows: list[Arrow]
    # The arguments that each step takes from earlier results, and the label's position.
    labels: list[tuple[str, int, int]]
    width: int
    height: int
    box: tuple[int, int] = (_WIDTH, _HEIGHT)


def plan_diagram(graph: PlanGraph) -> PlanDiagram:
    """Lays out steps from top to bottom in dependency order. Data edges run at the right, one lane per producer."""
    depth: dict[str, int] = {}
    for node in graph.nodes:
        earlier = (depth[edge.source] for edge in graph.edges if edge.target == node.id and edge.source in depth)
        depth[node.id] = max(earlier, default=-1) + 1
    used, positions = Counter[int](), {}
    for id, row in depth.items():
        positions[id] = (2 + used[row] * (_WIDTH + _COLUMN_GAP), 2 + row * (_HEIGHT + _ROW_GAP))
        used[row] += 1
    right = max(used.values(), default=1) * (_WIDTH + _COLUMN_GAP) - _COLUMN_GAP
    edges = [edge for edge in graph.edges if edge.source in positions and edge.target in positions]
    producers = list(dict.fromkeys(edge.source for edge in edges if edge.kind == "data"))
    arrows, inputs = [], dict[int, dict[str, None]]()
    for edge in edges:
        (x1, y1), (x2, y2) = positions[edge.source], positions[edge.target]
        if edge.kind == "control":
            x1, x2, y1, bend = x1 + _WIDTH // 2, x2 + _WIDTH // 2, y1 + _HEIGHT, _ROW_GAP // 2
            arrows.append(Arrow("control", f"M{x1} {y1}C{x1} {y1 + bend} {x2} {y2 - bend} {x2} {y2 - 2}", "then"))
            continue
        lane, y1, y2 = right + _FIRST_LANE + producers.index(edge.source) * _LANE, y1 + 29, y2 + 13
        path = f"M{x1 + _WIDTH} {y1}H{lane - 10}q10 0 10 10V{y2 - 10}q0 10 -10 10H{x2 + _WIDTH + 2}"
        arrows.append(Arrow("data", path, f"{edge.field or 'its result'} → {edge.argument or 'an argument'}"))
        inputs.setdefault(y2, {})[edge.argument or "data"] = None
    margin = right + _FIRST_LANE + len(producers) * _LANE
    return PlanDiagram(
        [(node, *positions[node.id]) for node in graph.nodes],
        arrows,
        [(", ".join(names), margin, y) for y, names in inputs.items()],
        margin + _LABEL_WIDTH if producers else right + 4,
        max(len(used), 1) * (_HEIGHT + _ROW_GAP) - _ROW_GAP + 4,
    )


@dataclass(frozen=True)
class Spoke:
    neighbour: Neighbour
    x: int
    y: int
    # The number of shared episodes, as a fraction of the largest such number.
    weight: float


def entity_graph(neighbours: Sequence[Neighbour], half_width: int, half_height: int) -> list[Spoke]:
    """Places neighbours alternately right and left of the origin, evenly spaced so that no names overlap."""
    max_episodes, spokes = max((neighbour.episodes for neighbour in neighbours), default=1), []
    for side, column in ((1, neighbours[::2]), (-1, neighbours[1::2])):
        for row, neighbour in enumerate(column):
            height = (2 * row + 1) / len(column) - 1
            x = side * half_width * math.sqrt(1 - 0.8 * height**2)
            spokes.append(Spoke(neighbour, round(x), round(height * half_height), neighbour.episodes / max_episodes))
    return spokes


def validity_axis(facts: Sequence[Fact], now: datetime) -> Axis:
    """From the first period's start until now, and at least a week."""
    ends = (end for fact in facts for period in fact.periods for end in (period.valid_from, period.valid_to) if end)
    axis = Axis.over([now - timedelta(days=8), now, *ends])
    # A period that starts at the very end would have no length.
    ahead = min((axis.end - axis.start) / 8, datetime.max.replace(tzinfo=UTC) - axis.end)
    return Axis(axis.start, axis.end + ahead) if axis.end > now else axis
