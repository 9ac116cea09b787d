"""The one ranker: weighted evidence, then the rules of each type, as a score from 0 to 1."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from erstwhile.recall.signals import Weighed
from erstwhile.store.base import Passage

# Fitted on conversations by `benchmarks.ranking`.
WEIGHTS: dict[str, float] = json.loads(files(__package__).joinpath("weights.json").read_text("utf-8"))
# Conversations have no titles to fit this on.
SUBJECT_WEIGHT = 1.0

# The total that scores 0.5, and how many more points take that to 0.73.
MIDDLE = 10.0
SPREAD = 3.0


@dataclass
class Ranked:
    """An episode, by its best passage, with the points that each signal gave it."""

    passage: Passage
    points: dict[str, float]
    cosine: float
    # Which of the query's known terms any of its passages holds.
    holds: list[bool]
    total: float

    @property
    def score(self) -> float:
        return 1 / (1 + math.exp(min((MIDDLE - self.total) / SPREAD, 50)))

    def add(self, signal: str, points: float) -> None:
        self.points[signal] = self.points.get(signal, 0) + points
        self.total += points

    def shares(self) -> dict[str, float]:
        """The score, divided among the signals that raised it."""
        raised = {signal: points for signal, points in self.points.items() if points > 0}
        return {signal: self.score * points / sum(raised.values()) for signal, points in raised.items()}


class Standings:
    """The candidates' episodes, in the order that their evidence gives."""

    def __init__(self, weighed: Weighed) -> None:
        self._weighed = weighed
        weights = WEIGHTS | {"keywords.subject": SUBJECT_WEIGHT}
        signals: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(weighed.passages)))
        for name, values in weighed.features.items():
            signal = name.partition(".")[0]
            if signal == "meaning":
                signals["keywords"] += weights[name] * values * ~weighed.has_vector
                values = values * weighed.has_vector
            signals[signal] += weights[name] * values
        self._signals, self._points = list(signals), np.array(list(signals.values())).T
        self._totals = self._points.sum(axis=1)
        self._rows: dict[int, list[int]] = {}
        for row in np.argsort(-self._totals, kind="stable").tolist():
            self._rows.setdefault(weighed.passages[row].position, []).append(row)

    def leaders(self, most: int | None, may_rise: Callable[[Passage], bool]) -> tuple[list[Ranked], float]:
        """Those that a rule may raise and the best `most` of the others, and the best total of those left out."""
        chosen: list[Ranked] = []
        others, left_out = 0, -math.inf
        for rows in self._rows.values():
            if not any(may_rise(self._weighed.passages[row]) for row in rows):
                others += 1
                if most is not None and others > most:
                    left_out = max(left_out, self._totals[rows[0]])
                    continue
            chosen.append(self._ranked(rows))
        return in_order(chosen), left_out

    def _ranked(self, rows: list[int]) -> Ranked:
        weighed, best = self._weighed, rows[0]
        holds = weighed.holds[best] if len(rows) == 1 else weighed.holds[rows].max(axis=0)
        points = dict(zip(self._signals, self._points[best].tolist(), strict=True))
        cosine = max(float(weighed.cosine[row]) for row in rows)
        return Ranked(
            weighed.passages[best], points, cosine, [held > 0 for held in holds.tolist()], sum(points.values())
        )


def in_order(ranked: Sequence[Ranked]) -> list[Ranked]:
    """Best first; among equals, the newer."""
    return sorted(ranked, key=lambda one: (-round(one.total, 6), -one.passage.position))
