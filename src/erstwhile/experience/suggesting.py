"""Advice for a run under way, from the sketches of earlier ones."""

import math
import threading
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from erstwhile.experience.forecasting import Forecaster
from erstwhile.experience.mishaps import Remedy
from erstwhile.experience.results import error_kind, kind_key
from erstwhile.experience.sketches import Sketch, steps
from erstwhile.experience.words import cues, name_parts, stem
from erstwhile.model.knowledge import Evidence
from erstwhile.model.learning import Fix, NextTool, Pitfall
from erstwhile.model.scopes import Scopes
from erstwhile.model.traces import Call
from erstwhile.store import Store, evidence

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
