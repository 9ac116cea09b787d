"""What the scopes of a workspace know about their tools in common.

This is the only knowledge that crosses scopes. It is structure: the names of tools and arguments, and error signatures
without values. Each piece needs two scopes that showed it, so one scope's text never crosses, even where it passed for
a name. Nothing is stored: it is derived from the scopes' own evidence, and so is erased with that.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from erstwhile.store.evidence import ScopedDetail
from erstwhile.traces.commands import CODING_TOOLS, split_step
from erstwhile.traces.error_recovery import Remedy
from erstwhile.traces.forecaster import OUTCOME_WEIGHTS
from erstwhile.traces.memory_calls import is_memory_tool
from erstwhile.traces.results import keywords, name_parts, signature_key, stem
from erstwhile.types.traces import Call

_MIN_SCOPES = 2
_MAX_CONTEXT = 3
# How many scopes' worth of weight a shorter context has beside a longer one.
_BACKOFF_WEIGHT = 3.0
_GOAL_BOOST = 2.0

# The latest calls, each as its tool and whether it failed. An empty name marks the start of the run.
_Context = tuple[tuple[str, bool], ...]


class _Sighting(NamedTuple):
    scope: str
    at: datetime
    tool: str
    signature: str
    # The signature without the values that the run had met.
    structure: str
    remedy: Remedy | None


@dataclass(frozen=True)
class SharedError:
    tool: str
    # Equal to the `signature_key` of the error when it is met again. It is never shown.
    key: str
    wording: str
    count: int
    scopes: int
    last_seen: datetime
    # The most widely shown first, each with its number of scopes.
    remedies: list[tuple[Remedy, int]]


def _shared_errors(sightings: Iterable[_Sighting]) -> list[SharedError]:
    """The most widely met first."""
    groups: defaultdict[tuple[str, str], list[_Sighting]] = defaultdict(list)
    for sighting in sightings:
        # A shell's errors are about its commands, which are values.
        if not (split_step(sighting.tool)[1] or sighting.tool.lower() in CODING_TOOLS or is_memory_tool(sighting.tool)):
            groups[sighting.tool, sighting.signature].append(sighting)
    errors: dict[tuple[str, str], SharedError] = {}
    for (tool, signature), group in sorted(groups.items(), key=lambda pair: (len(pair[1]), pair[0])):
        wording, scopes = Counter(text for text, _ in sorted({(s.structure, s.scope) for s in group})).most_common(1)[0]
        if scopes >= _MIN_SCOPES:
            key, last_seen = signature_key(signature), max(sighting.at for sighting in group)
            errors[tool, key] = SharedError(tool, key, wording, len(group), scopes, last_seen, _shared_remedies(group))
    return sorted(errors.values(), key=lambda error: (-error.scopes, error.tool, error.key))


def _shared_remedies(sightings: Sequence[_Sighting]) -> list[tuple[Remedy, int]]:
    """Each remedy is cut down to the parts that another scope's has too, since the rest was incidental."""
    shown = {(sighting.scope, sighting.remedy) for sighting in sightings if sighting.remedy}
    args = _common((scope, name) for scope, remedy in shown for name in remedy.changed_args)
    tools = _common((scope, name) for scope, remedy in shown for name in remedy.called_first)
    reduced = set()
    for scope, remedy in shown:
        common = Remedy(
            changed_args=tuple(name for name in remedy.changed_args if name in args),
            called_first=tuple(name for name in remedy.called_first if name in tools),
            instead=remedy.instead,
        )
        if common.says_what_to_change:
            reduced.add((scope, common))
    counts = Counter(remedy for _, remedy in reduced)
    agreed = [(remedy, count) for remedy, count in counts.items() if count >= _MIN_SCOPES]
    return sorted(agreed, key=lambda pair: (-pair[1], pair[0].description("")))


def _common(shown: Iterable[tuple[str, str]]) -> set[str]:
    return {name for name, scopes in Counter(name for _, name in set(shown)).items() if scopes >= _MIN_SCOPES}


def shared_fixes(drafts: Sequence[ScopedDetail]) -> list[SharedError]:
    """The errors with a known fix, from the evidence of lessons, which needs no consolidation."""
    sightings = (
        _Sighting(
            scope,
            at,
            draft["tool"],
            draft["error"],
            str(draft.get("extra", {}).get("structure", draft["error"])),
            Remedy.described_by(draft.get("fix") or "", draft["tool"]),
        )
        for scope, at, draft in drafts
        if draft["form"] == "error" and draft.get("tool") and draft.get("error")
    )
    return [error for error in _shared_errors(sightings) if error.remedies]


class SharedRuns:
    """Which tool follows which, and their errors, from the runs' sketches.

    It leaves out the sketches' hashed goals and results, so not even a probability depends on another scope's values.
    """

    def __init__(self, sketches: Sequence[ScopedDetail]) -> None:
        self.errors = _shared_errors(
            _Sighting(
                scope,
                at,
                error["tool"],
                error["kind"],
                error.get("structure") or error["kind"],
                Remedy.model_validate(error["remedy"]) if error.get("remedy") else None,
            )
            for scope, at, sketch in sketches
            for error in sketch["slips"]
            if not (error.get("remedy") or {}).get("instruction")
        )
        self.calls: Counter[str] = Counter()
        weights: defaultdict[tuple[_Context, str], dict[str, float]] = defaultdict(dict)
        for scope, _, sketch in sketches:
            steps = [(split_step(step["tool"])[0], bool(step["failed"])) for step in sketch["footprint"]["steps"]]
            steps = [step for step in steps if not is_memory_tool(step[0])]
            self.calls.update(tool for tool, _ in steps)
            for index, (tool, _) in enumerate(steps):
                for context in _contexts(steps[max(index - _MAX_CONTEXT, 0) : index]):
                    # A scope counts once, so a busy one can't outvote the rest.
                    by_scope = weights[context, tool]
                    by_scope[scope] = max(by_scope.get(scope, 0), OUTCOME_WEIGHTS[sketch["outcome"]])
        self._next: dict[_Context, dict[str, float]] = {}
        for (context, tool), by_scope in weights.items():
            if len(by_scope) >= _MIN_SCOPES:
                self._next.setdefault(context, {})[tool] = sum(by_scope.values())
        self._terms = {tool: set(map(stem, name_parts(tool))) for tool in self._next.get((), ())}

    def next_tools(self, goal: str, calls: Sequence[Call]) -> dict[str, float]:
        """The probability of each known tool. Longer contexts are interpolated with shorter ones."""
        chances = dict.fromkeys(self._terms, 1 / max(len(self._terms), 1))
        for context in _contexts([(call.tool, call.failed) for call in calls[-_MAX_CONTEXT:]]):
            if weights := self._next.get(context):
                total = sum(weights.values()) + _BACKOFF_WEIGHT
                chances = {
                    tool: (weights.get(tool, 0) + _BACKOFF_WEIGHT * chance) / total for tool, chance in chances.items()
                }
        # Only the caller's own goal is read: it often contains words from the name of the tool that serves it.
        asked = set(map(stem, keywords(goal))) if chances else set()
        asked -= {term for call in calls for term in self._terms.get(call.tool, ())}
        chances = {tool: chance * (_GOAL_BOOST if asked & self._terms[tool] else 1) for tool, chance in chances.items()}
        total = sum(chances.values())
        return {tool: chance / total for tool, chance in chances.items()}


def _contexts(latest: Sequence[tuple[str, bool]]) -> Iterator[_Context]:
    """Shortest first."""
    padded = [("", False), *latest][-_MAX_CONTEXT:]
    return (tuple(padded[start:]) for start in range(len(padded), -1, -1))
