"""Advice for a run in progress: its likely next tool, and how earlier runs got past its error."""

import json
import math
import threading
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from erstwhile.store import Store, evidence
from erstwhile.traces.error_recovery import Remedy
from erstwhile.traces.features import MARK_BITS, MOST_STEPS, Move, footprint, mark
from erstwhile.traces.results import cues, error_kind, kind_key, name_parts, stem
from erstwhile.traces.sketches import Sketch, steps
from erstwhile.types.consolidation import Fix, NextTool, Pitfall
from erstwhile.types.filters import Scopes
from erstwhile.types.knowledge import Evidence
from erstwhile.types.traces import Call

_TRUST = {"success": 1.0, "unknown": 0.8, "partial": 0.6, "failure": 0.35}
# The share of each view of a moment in its likeness to another, in the order that `_moments` gives them.
_VIEWS = {"goal": 2.0, "last": 1.0, "path": 1.0, "used": 1.0, "saw": 1.0, "flow": 1.0, "seen": 1.0}
_RECENT_RESULTS = 4
_FORECAST_NEIGHBOURS = 128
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
        near = np.argsort(-likeness, kind="stable")[:_FORECAST_NEIGHBOURS]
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


RUNS_USED = 2000

_ADVISERS_KEPT = 16
_NEIGHBOURS = 25
_PITFALLS = 5
_FIXES = 3
_SOURCES = 5
_OF_THE_BEST = 0.05


@dataclass
class _Errors:
    """One kind of error of one tool."""

    wordings: Counter[str] = field(default_factory=Counter)
    remedies: Counter[Remedy] = field(default_factory=Counter)
    sources: dict[str, None] = field(default_factory=dict)


@dataclass(frozen=True)
class Advice:
    next: list[NextTool]
    # Ids, best first.
    competences: list[str]
    plans: list[str]
    pitfalls: list[Pitfall]


class Adviser:
    def __init__(self, runs: Sequence[Evidence]) -> None:
        """`runs` are the evidence of competences, newest first."""
        self.is_empty = not runs
        self._runs = [(run.record, Sketch.model_validate(run.detail)) for run in runs]
        self._forecaster = Forecaster([(sketch.footprint, sketch.outcome) for _, sketch in self._runs])
        # A request often names what the tools that serve it do.
        self._terms = [
            {stem(word) for word in [*sketch.cues, *(part for tool in sketch.tools for part in name_parts(tool))]}
            for _, sketch in self._runs
        ]
        self._holders = Counter(term for terms in self._terms for term in terms)
        self._lengths = [math.sqrt(sum(self._rarity(term) ** 2 for term in terms)) or 1 for terms in self._terms]
        self._uses = Counter(sketch.plan for _, sketch in self._runs)
        self._calls: Counter[str] = Counter()
        self._errors: defaultdict[tuple[str, str], _Errors] = defaultdict(_Errors)
        for run, (_, sketch) in zip(runs, self._runs, strict=True):
            self._calls.update({tool: use.calls for tool, use in sketch.tools.items()})
            for slip in sketch.slips:
                errors = self._errors[slip.tool, kind_key(slip.kind)]
                errors.wordings[slip.kind] += 1
                errors.remedies.update([slip.remedy] if slip.remedy else [])
                errors.sources[run.source] = None

    def _rarity(self, term: str) -> float:
        return math.log(1 + len(self._runs) / self._holders[term])

    def advise(self, goal: str, calls: Sequence[Call]) -> Advice:
        likely = dict(self._forecaster.next_tools(goal, steps(calls)))
        competences, plans, ahead = self._like(goal, {call.tool for call in calls})
        tools = [NextTool(tool=tool, probability=round(probability, 4)) for tool, probability in likely.items()]
        return Advice(tools, competences, plans, self._pitfalls(likely, ahead, calls))

    def plans_for(self, goal: str) -> list[str]:
        return self._like(goal, set())[1]

    def _like(self, goal: str, used: set[str]) -> tuple[list[str], list[str], dict[str, float]]:
        """The competences and plans of the runs most like this one, and the share of them that used each tool."""
        neighbours = self._neighbours(goal, used)
        competences: defaultdict[str, float] = defaultdict(float)
        plans: defaultdict[str, float] = defaultdict(float)
        ahead: defaultdict[str, float] = defaultdict(float)
        for (competence, sketch), weight in neighbours:
            credit = weight if sketch.outcome == "success" else weight / 4
            competences[competence] += credit
            if sketch.plan:
                plans[sketch.plan] += credit
            for tool in sketch.tools:
                ahead[tool] += weight
        return _best(competences), _best({id: score * math.log1p(self._uses[id]) for id, score in plans.items()}), ahead

    def _neighbours(self, goal: str, used: set[str]) -> list[tuple[tuple[str, Sketch], float]]:
        """The runs most like this one, by their goals and by having used its tools. The weights add up to 1."""
        asked = {term: self._rarity(term) for term in map(stem, cues(goal)) if term in self._holders}
        length = math.sqrt(sum(weight**2 for weight in asked.values())) or 1
        scores = []
        for (_, sketch), terms, own_length in zip(self._runs, self._terms, self._lengths, strict=True):
            alike = sum(weight**2 for term, weight in asked.items() if term in terms) / length / own_length
            shared = len(used & sketch.tools.keys()) / len(used) if used else 0
            scores.append((alike + 0.1 * shared) ** 2 * (0.1 + shared**3))
        top = [
            index
            for index in sorted(range(len(scores)), key=lambda index: -scores[index])[:_NEIGHBOURS]
            if scores[index]
        ]
        total = sum(scores[index] for index in top)
        return [(self._runs[index], scores[index] / total) for index in top]

    def _pitfalls(self, likely: dict[str, float], ahead: dict[str, float], calls: Sequence[Call]) -> list[Pitfall]:
        """The error just met, then those most likely to be met next, or later in a run like this one."""
        last = calls[-1] if calls else None
        just_met = (last.tool, kind_key(error_kind(last.error, last.args))) if last and last.error else None
        used = {call.tool for call in calls}
        risks = {}
        for (tool, key), errors in self._errors.items():
            chance = likely.get(tool, 0) + 0.2 * ahead.get(tool, 0) + 0.02 * (tool in used)
            if chance >= 0.02:
                risks[tool, key] = chance * errors.wordings.total() / (self._calls[tool] + 1) + (
                    (tool, key) == just_met
                )
        return [self._pitfall(*key) for key in sorted(risks, key=lambda key: (-risks[key], key))[:_PITFALLS]]

    def _pitfall(self, tool: str, key: str) -> Pitfall:
        errors = self._errors[tool, key]
        count = errors.wordings.total()
        return Pitfall(
            tool=tool,
            error=errors.wordings.most_common(1)[0][0],
            count=count,
            rate=round(count / max(self._calls[tool], count), 3),
            fixes=[
                Fix(description=remedy.description(tool), count=times, **remedy.model_dump())
                for remedy, times in errors.remedies.most_common(_FIXES)
            ],
            sources=list(errors.sources)[:_SOURCES],
        )


def _best(scores: dict[str, float]) -> list[str]:
    """Best first. Which of them stand as knowledge is for the caller to find out."""
    top = max(scores.values(), default=0)
    return sorted((id for id in scores if scores[id] >= _OF_THE_BEST * top), key=lambda id: (-scores[id], id))


class Advisers:
    """A process's advisers, each kept until the sketches of its workspace change."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._kept: OrderedDict[tuple[str, Scopes], tuple[int, Adviser]] = OrderedDict()

    def of(self, workspace: str, scopes: Scopes) -> Adviser:
        with self._store.read(workspace, scopes) as tx:
            version = tx.state.last_sketch
            kept = self._kept.get((workspace, scopes))
            if kept and kept[0] == version:
                return kept[1]
            runs = evidence.latest_of_kind(tx, "competence", RUNS_USED)
        adviser = Adviser(runs)
        with self._lock:
            self._kept[workspace, scopes] = (version, adviser)
            self._kept.move_to_end((workspace, scopes))
            if len(self._kept) > _ADVISERS_KEPT:
                self._kept.popitem(last=False)
        return adviser
