"""Advice for a run in progress: its likely next tool, and how earlier runs got past its error."""

import math
import threading
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

from erstwhile.store import Store, Transaction, evidence, knowledge
from erstwhile.traces.command_errors import CommandError, error_of
from erstwhile.traces.commands import by_step, split_step
from erstwhile.traces.error_recovery import Remedy
from erstwhile.traces.forecaster import Forecaster
from erstwhile.traces.likely_files import FileFinder
from erstwhile.traces.memory_calls import is_memory_tool
from erstwhile.traces.results import error_signature, keywords, name_parts, signature_key, stem
from erstwhile.traces.shared_tools import SharedError, SharedRuns, shared_fixes
from erstwhile.traces.sketches import Sketch, steps
from erstwhile.types.consolidation import Fix, NextTool, Pitfall
from erstwhile.types.filters import SHARED, Scopes
from erstwhile.types.knowledge import Evidence
from erstwhile.types.traces import Call

Cached = TypeVar("Cached")

_MAX_RUNS = 2000
_MAX_DRAFTS = 4000
# With this many runs of its own to go by, a scope weighs them and other scopes' structure equally.
_RUNS_TO_EQUAL_SHARED = 3
_CACHE_SIZE = 16
_NEIGHBOURS = 25
_MAX_PITFALLS = 5
_MAX_FIXES = 3
_MAX_SOURCES = 5
_MIN_SHARE_OF_BEST = 0.05


@dataclass
class _ErrorStats:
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
        # A request often contains words from the names of the tools that serve it.
        self._terms = [
            {stem(word) for word in [*sketch.cues, *(part for tool in sketch.tools for part in name_parts(tool))]}
            for _, sketch in self._runs
        ]
        self._frequencies = Counter(term for terms in self._terms for term in terms)
        self._lengths = [math.sqrt(sum(self._idf(term) ** 2 for term in terms)) or 1 for terms in self._terms]
        self._uses = Counter(sketch.plan for _, sketch in self._runs)
        self._calls: Counter[str] = Counter()
        self._errors: defaultdict[tuple[str, str], _ErrorStats] = defaultdict(_ErrorStats)
        for run, (_, sketch) in zip(runs, self._runs, strict=True):
            self._calls.update({tool: use.calls for tool, use in sketch.tools.items()})
            for error in (error for error in sketch.slips if not is_memory_tool(error.tool)):
                errors = self._errors[error.tool, signature_key(error.kind)]
                errors.wordings[error.kind] += 1
                errors.remedies.update([error.remedy] if error.remedy else [])
                errors.sources[run.source] = None

    @cached_property
    def files(self) -> FileFinder:
        return FileFinder([sketch.files for _, sketch in self._runs if sketch.files])

    @cached_property
    def _forecaster(self) -> Forecaster:
        return Forecaster([(sketch.footprint, sketch.outcome) for _, sketch in self._runs])

    def _idf(self, term: str) -> float:
        return math.log(1 + len(self._runs) / self._frequencies[term])

    def advise(self, goal: str, calls: Sequence[Call], shared: SharedRuns) -> Advice:
        failure = error_of(calls[-1]) if calls else None
        likely, calls = shared.next_tools(goal, calls), by_step(calls)
        # Sketches from earlier releases have calls to memory.
        own = [pair for pair in self._forecaster.next_tools(goal, steps(calls)) if not is_memory_tool(pair[0])]
        own_share = len(self._runs) / (len(self._runs) + _RUNS_TO_EQUAL_SHARED) if likely and own else bool(own)
        likely = {tool: (1 - own_share) * chance for tool, chance in sorted(likely.items())}
        for tool, chance in own:
            likely[tool] = likely.get(tool, 0) + own_share * chance
        competences, plans, tool_shares = self._from_similar_runs(goal, {call.tool for call in calls})
        tools = [
            NextTool(tool=split_step(step)[0], command=split_step(step)[1], probability=round(probability, 4))
            for step, probability in sorted(likely.items(), key=lambda pair: -pair[1])
        ]
        return Advice(tools, competences, plans, self._pitfalls(likely, tool_shares, calls, failure, shared))

    def plans_for(self, goal: str) -> list[str]:
        return self._from_similar_runs(goal, set())[1]

    def _from_similar_runs(self, goal: str, used: set[str]) -> tuple[list[str], list[str], dict[str, float]]:
        """The competences and plans of the most similar runs, and the share of those runs that used each tool."""
        neighbours = self._neighbours(goal, used)
        competences: defaultdict[str, float] = defaultdict(float)
        plans: defaultdict[str, float] = defaultdict(float)
        tool_shares: defaultdict[str, float] = defaultdict(float)
        for (competence, sketch), weight in neighbours:
            credit = weight if sketch.outcome == "success" else weight / 4
            competences[competence] += credit
            if sketch.plan:
                plans[sketch.plan] += credit
            for tool in sketch.tools:
                tool_shares[tool] += weight
        return (
            _best(competences),
            _best({id: score * math.log1p(self._uses[id]) for id, score in plans.items()}),
            tool_shares,
        )

    def _neighbours(self, goal: str, used: set[str]) -> list[tuple[tuple[str, Sketch], float]]:
        """The most similar runs, by goal and by tools used, with weights that add up to 1."""
        goal_weights = {term: self._idf(term) for term in map(stem, keywords(goal)) if term in self._frequencies}
        length = math.sqrt(sum(weight**2 for weight in goal_weights.values())) or 1
        scores = []
        for (_, sketch), terms, run_length in zip(self._runs, self._terms, self._lengths, strict=True):
            similarity = sum(weight**2 for term, weight in goal_weights.items() if term in terms) / length / run_length
            shared = len(used & sketch.tools.keys()) / len(used) if used else 0
            scores.append((similarity + 0.1 * shared) ** 2 * (0.1 + shared**3))
        top = [
            index
            for index in sorted(range(len(scores)), key=lambda index: -scores[index])[:_NEIGHBOURS]
            if scores[index]
        ]
        total = sum(scores[index] for index in top)
        return [(self._runs[index], scores[index] / total) for index in top]

    def _pitfalls(
        self,
        likely: dict[str, float],
        tool_shares: dict[str, float],
        calls: Sequence[Call],
        failure: CommandError | None,
        shared: SharedRuns,
    ) -> list[Pitfall]:
        """The last call's error first, then the errors most likely to occur next or later in a similar run."""
        last = calls[-1] if calls else None
        last_error = (last.tool, signature_key(error_signature(last.error, last.args))) if last and last.error else None
        last_error = (last.tool, signature_key(failure.signature)) if last and failure else last_error
        used = {call.tool for call in calls}
        known = {(error.tool, error.key): (_shared_stats(error), shared.calls[error.tool]) for error in shared.errors}
        for (tool, key), errors in self._errors.items():
            # A scope's own record of an error comes first, unless only other scopes got past it.
            if errors.remedies or (tool, key) not in known or not known[tool, key][0].remedies:
                known[tool, key] = errors, self._calls[tool]
        risks = {}
        for (tool, key), (errors, call_count) in known.items():
            chance = likely.get(tool, 0) + 0.2 * tool_shares.get(tool, 0) + 0.02 * (tool in used)
            if chance >= 0.02:
                risks[tool, key] = chance * errors.wordings.total() / (call_count + 1) + ((tool, key) == last_error)
        ranked = sorted(risks, key=lambda key: (-risks[key], key))[:_MAX_PITFALLS]
        return [_pitfall(tool, *known[tool, key]) for tool, key in ranked]


def _shared_stats(error: SharedError) -> _ErrorStats:
    """It has no sources, because they are other scopes' traces."""
    return _ErrorStats(Counter({error.wording: error.count}), Counter(dict(error.remedies)))


def _pitfall(tool: str, errors: _ErrorStats, call_count: int) -> Pitfall:
    count = errors.wordings.total()
    return Pitfall(
        tool=split_step(tool)[0],
        error=errors.wordings.most_common(1)[0][0],
        count=count,
        rate=round(count / max(call_count, count), 3),
        fixes=[
            Fix(description=remedy.description(tool), count=times, **remedy.model_dump(exclude={"instruction"}))
            for remedy, times in errors.remedies.most_common(_MAX_FIXES)
        ],
        sources=list(errors.sources)[:_MAX_SOURCES],
    )


def _best(scores: dict[str, float]) -> list[str]:
    """The ids with competitive scores, best first. The caller checks which of them are still active."""
    top = max(scores.values(), default=0)
    return sorted((id for id in scores if scores[id] >= _MIN_SHARE_OF_BEST * top), key=lambda id: (-scores[id], id))


class _VersionedCache(Generic[Cached]):
    """Keeps the most recently used values, each until its version changes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[int, Cached]] = OrderedDict()

    def get(self, key: Hashable, version: int, build: Callable[[], Cached]) -> Cached:
        with self._lock:
            entry = self._entries.get(key)
        if entry is None or entry[0] != version:
            entry = version, build()
        with self._lock:
            self._entries[key] = entry
            self._entries.move_to_end(key)
            if len(self._entries) > _CACHE_SIZE:
                self._entries.popitem(last=False)
        return entry[1]


class AdviserCache:
    """A per-process cache of what runs have shown. An entry is valid until its workspace's evidence changes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._advisers = _VersionedCache[Adviser]()
        self._shared_runs = _VersionedCache[SharedRuns]()
        self._shared_fixes = _VersionedCache[list[SharedError]]()

    def of(self, workspace: str, scopes: Scopes) -> Adviser:
        with self._store.read(workspace, scopes) as tx:
            return self.adviser(tx)

    def adviser(self, tx: Transaction) -> Adviser:
        # A scope with no runs sees the shared runs alone, as every new end user does.
        is_new = tx.scopes.name is not None and not knowledge.any_owned(tx, "competence")
        return self._advisers.get(
            (tx.workspace, SHARED if is_new else tx.scopes),
            tx.state.last_sketch,
            lambda: Adviser(evidence.latest_of_kind(tx, "competence", _MAX_RUNS)),
        )

    def shared_runs(self, tx: Transaction) -> SharedRuns:
        """Empty for a call with no scope, which sees the shared records only, or else everything."""
        if tx.scopes.name is None:
            return SharedRuns([])
        return self._shared_runs.get(
            tx.workspace, tx.state.last_sketch, lambda: SharedRuns(evidence.of_all_scopes(tx, "competence", _MAX_RUNS))
        )

    def shared_fixes(self, tx: Transaction) -> list[SharedError]:
        if tx.scopes.name is None:
            return []
        return self._shared_fixes.get(
            tx.workspace, tx.state.last_lesson, lambda: shared_fixes(evidence.of_all_scopes(tx, "lesson", _MAX_DRAFTS))
        )
