"""Forecasting a run's next tool from the most similar moments of past runs."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from erstwhile.experience.footprints import MARK_BITS, MOST_STEPS, Move, footprint, mark

_TRUST = {"success": 1.0, "unknown": 0.8, "partial": 0.6, "failure": 0.35}
# The share of each view of a moment in its likeness to another, in the order that `_moments` gives them.
_VIEWS = {"goal": 2.0, "last": 1.0, "path": 1.0, "used": 1.0, "saw": 1.0, "flow": 1.0, "seen": 1.0}
_RECENT_RESULTS = 4
_NEIGHBOURS = 128
_NOISE = 0.3
# A least-squares fit hedges, so its scores are sharpened into probabilities.
_SHARPNESS = 1.3
_VOTE_SHARE = 0.1
_MOST_MOMENTS = 30_000

_Moment = tuple[Sequence[int], ...]


class Forecaster:
    """Kernel ridge regression, fitted for each forecast to the nearest past moments alone.

    Unlike a vote among neighbours, the fit finds which of their differences decided the next tool.
    """

    def __init__(self, runs: Sequence[tuple[dict[str, Any], str]]) -> None:
        """`runs` holds the footprint and the outcome of each past run."""
        self._tools = sorted({step["tool"] for past, _ in runs for step in past["steps"]})
        numbers = {tool: number for number, tool in enumerate(self._tools)}
        kept = list(_sample(runs))
        self._chosen = np.array([numbers[step["tool"]] for past, _ in kept for step in past["steps"]], np.intp)
        self._trust = np.array([trust for past, trust in kept for _ in past["steps"]])
        rows = [_flatten(list(_moments(past))[:-1]) for past, _ in kept] or [_flatten([])]
        self._features = np.concatenate([features for features, _ in rows])
        sizes = np.concatenate([sizes for _, sizes in rows])
        counts = np.bincount(self._features, minlength=len(_VIEWS) << MARK_BITS)
        self._rarity = np.log1p(len(self._chosen) / np.maximum(counts, 1), dtype=np.float32) * (counts > 0)
        self._values = self._weigh(self._features, sizes)
        self._bounds = np.concatenate([[0], sizes.reshape(-1, len(_VIEWS)).sum(axis=1).cumsum()])

    def next_tools(self, goal: str, steps: Sequence[Move]) -> list[tuple[str, float]]:
        """Every known tool with the probability that it is called next, best first."""
        if not self._tools:
            return []
        *_, moment = _moments(footprint(goal, steps[-MOST_STEPS:]))
        features, sizes = _flatten([moment])
        query = np.zeros(len(self._rarity), np.float32)
        query[features] = self._weigh(features, sizes)
        # Views that the run at hand lacks, such as results, must not set its neighbours apart either.
        views = np.unique(features[query[features] > 0] >> MARK_BITS)
        whole = float(query @ query) or 1.0
        likeness = np.add.reduceat(query[self._features] * self._values, self._bounds[:-1]) / whole
        near = np.argsort(-likeness, kind="stable")[:_NEIGHBOURS]
        trust, closeness = self._trust[near], _kernel(likeness[near])
        # Trust counts twice, as precision and as payoff, so that even a close match to a failed run stays weak.
        pull = np.linalg.solve(_kernel(self._overlaps(near, views) / whole) + np.diag(_NOISE / trust), closeness)
        fitted = np.bincount(self._chosen[near], pull * trust, len(self._tools)).clip(0) ** _SHARPNESS
        # A plain vote ranks the tools that the fit rules out, and one more vote is shared so that none is impossible.
        votes = np.bincount(self._chosen[near], closeness * trust**2, len(self._tools)) + 1 / len(self._tools)
        scores = fitted + _VOTE_SHARE * votes / votes.sum()
        shares = scores / scores.sum()
        return [(self._tools[i], float(shares[i])) for i in np.argsort(-shares, kind="stable")]

    def _weigh(self, features: NDArray[np.int32], sizes: NDArray[np.intp]) -> NDArray[np.float32]:
        """Values under which the dot product of two moments is the weighted sum of their views' cosines."""
        values = self._rarity[features]
        norms = np.ones(len(sizes), np.float32)
        norms[sizes > 0] = np.add.reduceat(values**2, (sizes.cumsum() - sizes)[sizes > 0])
        scales = np.sqrt(np.resize(list(_VIEWS.values()), len(sizes)) / norms.clip(1e-9), dtype=np.float32)
        values *= np.repeat(scales, sizes)
        return values

    def _overlaps(self, near: NDArray[np.intp], views: NDArray[np.int32]) -> NDArray[np.float32]:
        """The dot products among some past moments, over some of their views."""
        cells = np.concatenate([np.arange(self._bounds[row], self._bounds[row + 1]) for row in near])
        rows = np.repeat(np.arange(len(near)), self._bounds[near + 1] - self._bounds[near])
        wanted = np.isin(self._features[cells] >> MARK_BITS, views)
        cells, rows = cells[wanted], rows[wanted]
        distinct, columns = np.unique(self._features[cells], return_inverse=True)
        dense = np.zeros((len(near), len(distinct)), np.float32)
        dense[rows, columns] = self._values[cells]
        return dense @ dense.T


def _kernel(likeness: NDArray[np.floating[Any]]) -> NDArray[np.float64]:
    """Squaring lets views count in pairs: this goal after that tool."""
    return likeness.astype(np.float64) ** 2


def _sample(runs: Sequence[tuple[dict[str, Any], str]]) -> Iterator[tuple[dict[str, Any], float]]:
    """Runs with their trust, in an order of their own. Where not all fit, repeats of a path are left out first."""
    repeats: Counter[tuple[str, ...]] = Counter()
    ranked = []
    for past, outcome in sorted(runs, key=lambda run: sha256(json.dumps(run, sort_keys=True).encode()).digest()):
        path = (outcome, *(step["tool"] for step in past["steps"]))
        repeats[path] += 1
        ranked.append((repeats[path], past, _TRUST[outcome]))
    room = _MOST_MOMENTS
    for _, past, trust in sorted(ranked, key=lambda run: run[0]):
        if room > 0:
            room -= len(past["steps"])
            yield past, trust


def _moments(past: dict[str, Any]) -> Iterator[_Moment]:
    """The views of a run before each of its calls, and after the last."""
    steps = past["steps"]
    names = ["", "", ""]
    calls: Counter[str] = Counter()
    used = {mark("")}
    streak = 0
    yield past["goal"], [mark("")], [mark("")], [mark("")], (), (), ()
    for done, step in enumerate(steps, 1):
        name = f"{step['tool']} {step['failed']}"
        streak = streak + 1 if name == names[-1] else 1
        names.append(name)
        calls[name] += 1
        used.add(mark(f"{name} {min(calls[name], 2)}"))
        path = {mark(" ".join(part)) for part in (names[-2:], names[-3:], names, [name, str(streak)])}
        seen = set().union(*(earlier["saw"] for earlier in steps[max(0, done - _RECENT_RESULTS) : done]))
        last = {mark(name), mark(step["tool"])} | ({mark("failed")} if step["failed"] else set())
        yield past["goal"], sorted(last), sorted(path), sorted(used), step["saw"], step["flow"], sorted(seen)


def _flatten(moments: list[_Moment]) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """The features of moments end to end, each view in a range of its own, and how many each view has."""
    views = list(chain.from_iterable(moments))
    sizes = np.fromiter(map(len, views), np.intp)
    offsets = np.arange(len(views), dtype=np.int32) % len(_VIEWS) << MARK_BITS
    return np.fromiter(chain.from_iterable(views), np.int32) + np.repeat(offsets, sizes), sizes
