"""Forecasting a run's next tool from the features of the most similar moments in past runs."""

import json
import re
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from erstwhile.text.terms import STOP_WORDS, index_terms

HASH_BITS = 16
MAX_STEPS = 200
_MAX_HASHES = 32
_MAX_GOAL_HASHES = 96
_MAX_NODES = 200
_MAX_JSON_LENGTH = 200_000
_MAX_TEXT_LENGTH = 2_000
_MAX_VALUE_LENGTH = 48

_IDENTIFIER = re.compile(r"[\d@/]")
_CODE = re.compile(r"-?\d{1,3}|0\.0")  # an exit code, an HTTP status or a small count
_SERIAL = re.compile(r"\d{4}|@")
_WORD = re.compile(r"\w(?:[\w@./-]*\w)?")


class Step(NamedTuple):
    """One call. `args` and `result` are None where they are not known."""

    tool: str
    args: Any
    result: Any
    failed: bool


def run_features(goal: str, steps: Sequence[Step]) -> dict[str, Any]:
    """The first `MOST_STEPS` calls of a run as plain JSON, with no text but the names of their tools.

    Each step has hashed features of its result (`saw`) and of the values passed between calls (`flow`).
    No feature depends on a later step, so a run in progress looks like the start of a finished run.
    """
    goal = goal[:_MAX_TEXT_LENGTH]
    flow = _DataFlow(goal)
    hashed_steps = []
    for step in steps[:MAX_STEPS]:
        result = _leaves(step.result)
        result_features = (feature for path, value in result for feature in _value_features(path, value))
        hashed_steps.append(
            {
                "tool": step.tool,
                "failed": bool(step.failed),
                "saw": _hashes(step.tool, result_features, _MAX_HASHES),
                "flow": _hashes(step.tool, flow.follow(step, result), _MAX_HASHES),
            }
        )
    goal_features = [*map(_shape, _identifiers(goal)), *_terms(goal)]
    return {"version": 1, "goal": _hashes("", goal_features, _MAX_GOAL_HASHES), "steps": hashed_steps}


def feature_hash(text: str) -> int:
    """A hash so short that many texts share it, so the text can't be recovered from it."""
    return zlib.crc32(text.encode(errors="replace")) % (1 << HASH_BITS)


class _DataFlow:
    """Tracks the ids that appeared in the goal and in results, and which of them calls have used."""

    def __init__(self, goal: str) -> None:
        self._goal_words = set(_WORD.findall(goal.casefold())) - STOP_WORDS
        self._used: set[str] = set()
        self._available = {"goal": set(_identifiers(goal))}

    def follow(self, step: Step, result: list[tuple[str, str]]) -> list[str]:
        passed = {word for _, value in _leaves(step.args) for word in _identifiers(value)}
        features = [f"again {passed <= self._used}"] if passed else []
        self._used |= passed
        for source, ids in self._available.items():
            if ids & passed:
                # An agent that works through a list repeats its call until none is left.
                left = len(ids - self._used)
                features += [f"took {source} {min(left, 2)}", f"left {left > 0} {len(ids) > 1}"]
        ids_by_source: dict[str, set[str]] = {}
        for path, value in result:
            ids = set(_identifiers(value))
            ids_by_source.setdefault(f"{step.tool} {path}", set()).update(ids)
            if (ids - passed) & self._used:
                features.append(f"echo {path}")
            if self._goal_words.intersection(value.casefold().split()):
                features.append(f"asked {path}")
        if len(self._available) < _MAX_NODES:
            self._available |= {source: ids for source, ids in ids_by_source.items() if ids - self._used}
        return features


def _leaves(data: Any) -> list[tuple[str, str]]:
    """The path and text of each scalar or empty container, shallowest first."""
    if data is None:
        return []
    if isinstance(data, str) and len(data) <= _MAX_JSON_LENGTH:
        with suppress(ValueError, RecursionError):
            data = json.loads(data)
    leaves = []
    queue = deque([("", data)])
    nodes_left, text_left = _MAX_NODES, 2 * _MAX_TEXT_LENGTH
    while queue and text_left > 0:
        path, node = queue.popleft()
        if isinstance(node, Mapping) and node:
            children = [(f"{path}.{_field(key)}", value) for key, value in islice(node.items(), nodes_left)]
        elif isinstance(node, list | tuple) and node:
            children = [(f"{path}[]", item) for item in node[:nodes_left]]
        else:
            children = []
            leaves.append((path, text := _text(node)))
            text_left -= len(text)
        nodes_left -= len(children)
        queue += children
    return leaves


def _field(key: object) -> str:
    """A key as a path segment. A mapping keyed by ids is treated as a list."""
    name = _text(key)[:_MAX_VALUE_LENGTH]
    return "*" if _IDENTIFIER.search(name) else name


def _text(value: object) -> str:
    if isinstance(value, str):
        return value[:_MAX_TEXT_LENGTH]
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 256):
        return str(value)
    # The text of any other object may be huge, or contain an address that differs between processes.
    return "" if isinstance(value, Mapping | list | tuple) else type(value).__name__


def _value_features(path: str, value: str) -> list[str]:
    """Features that can recur in another run: the words of prose, the shape of an id or amount, a flag's value."""
    if len(value) > _MAX_VALUE_LENGTH or (not path and " " in value):
        return [path, *_terms(value)[: _MAX_HASHES // 4 if path else None]]
    if _IDENTIFIER.search(value) and not _CODE.fullmatch(value):
        return [f"{path} {_shape(value)}"]
    return [f"{path}={value.casefold()}"]


def _identifiers(text: str) -> list[str]:
    return [word for word in _WORD.findall(text.casefold()) if _IDENTIFIER.search(word)]


def _shape(word: str) -> str:
    return re.sub(r"[^\W\d_]+", "a", re.sub(r"\d+", "0", word))


def _terms(text: str) -> list[str]:
    return [term for term in index_terms(text) if term not in STOP_WORDS and not _SERIAL.search(term)]


def _hashes(scope: str, features: Iterable[str], limit: int) -> list[int]:
    hashes: set[int] = set()
    for feature in features:
        hashes.add(feature_hash(f"{scope} {feature}"))
        if len(hashes) == limit:
            break
    return sorted(hashes)


OUTCOME_WEIGHTS = {"success": 1.0, "unknown": 0.8, "partial": 0.6, "failure": 0.35}
# The weight of each feature group in the similarity of two states, in the order that `_states` yields them.
_GROUP_WEIGHTS = {"goal": 2.0, "last": 1.0, "path": 1.0, "used": 1.0, "saw": 1.0, "flow": 1.0, "seen": 1.0}
_RECENT_RESULTS = 4
_NEIGHBOURS = 128
_NOISE = 0.3
# A least-squares fit is underconfident, so its scores are sharpened before they become probabilities.
_SHARPNESS = 1.3
_VOTE_SHARE = 0.1
_MAX_STATES = 30_000

# A run's state before one call: the hashed features of each group.
_State = tuple[Sequence[int], ...]


class Forecaster:
    """Kernel ridge regression, fitted for each forecast to the nearest past states only.

    Unlike a vote among neighbours, the fit learns which of their differences determined the next tool.
    """

    def __init__(self, runs: Sequence[tuple[dict[str, Any], str]]) -> None:
        """`runs` contains the features and the outcome of each past run."""
        self._tools = sorted({step["tool"] for past, _ in runs for step in past["steps"]})
        numbers = {tool: number for number, tool in enumerate(self._tools)}
        sample = list(_sample(runs))
        self._chosen = np.array([numbers[step["tool"]] for past, _ in sample for step in past["steps"]], np.intp)
        self._weights = np.array([weight for past, weight in sample for _ in past["steps"]])
        rows = [_flatten(list(_states(past))[:-1]) for past, _ in sample] or [_flatten([])]
        self._features = np.concatenate([features for features, _ in rows])
        sizes = np.concatenate([sizes for _, sizes in rows])
        counts = np.bincount(self._features, minlength=len(_GROUP_WEIGHTS) << HASH_BITS)
        self._idf = np.log1p(len(self._chosen) / np.maximum(counts, 1), dtype=np.float32) * (counts > 0)
        self._values = self._weigh(self._features, sizes)
        self._bounds = np.concatenate([[0], sizes.reshape(-1, len(_GROUP_WEIGHTS)).sum(axis=1).cumsum()])

    def next_tools(self, goal: str, steps: Sequence[Step]) -> list[tuple[str, float]]:
        """Every known tool with the probability that it is called next, best first."""
        if not self._tools:
            return []
        *_, state = _states(run_features(goal, steps[-MAX_STEPS:]))
        features, sizes = _flatten([state])
        query = np.zeros(len(self._idf), np.float32)
        query[features] = self._weigh(features, sizes)
        # Feature groups that the current run lacks, such as results, must not separate its neighbours either.
        groups = np.unique(features[query[features] > 0] >> HASH_BITS)
        query_norm = float(query @ query) or 1.0
        similarity = np.add.reduceat(query[self._features] * self._values, self._bounds[:-1]) / query_norm
        near = np.argsort(-similarity, kind="stable")[:_NEIGHBOURS]
        weight, closeness = self._weights[near], _kernel(similarity[near])
        # The weight scales both the precision and the target, so that even a close match to a failed run stays weak.
        coefficients = np.linalg.solve(
            _kernel(self._overlaps(near, groups) / query_norm) + np.diag(_NOISE / weight), closeness
        )
        fitted = np.bincount(self._chosen[near], coefficients * weight, len(self._tools)).clip(0) ** _SHARPNESS
        # A plain vote ranks the tools that the fit rules out. One extra vote is shared, so that no probability is 0.
        votes = np.bincount(self._chosen[near], closeness * weight**2, len(self._tools)) + 1 / len(self._tools)
        scores = fitted + _VOTE_SHARE * votes / votes.sum()
        shares = scores / scores.sum()
        return [(self._tools[i], float(shares[i])) for i in np.argsort(-shares, kind="stable")]

    def _weigh(self, features: NDArray[np.int32], sizes: NDArray[np.intp]) -> NDArray[np.float32]:
        """Feature values scaled so that the dot product of two states is the weighted sum of their groups' cosines."""
        values = self._idf[features]
        norms = np.ones(len(sizes), np.float32)
        norms[sizes > 0] = np.add.reduceat(values**2, (sizes.cumsum() - sizes)[sizes > 0])
        scales = np.sqrt(np.resize(list(_GROUP_WEIGHTS.values()), len(sizes)) / norms.clip(1e-9), dtype=np.float32)
        values *= np.repeat(scales, sizes)
        return values

    def _overlaps(self, near: NDArray[np.intp], groups: NDArray[np.int32]) -> NDArray[np.float32]:
        """The dot products between some past states, over some of their feature groups."""
        cells = np.concatenate([np.arange(self._bounds[row], self._bounds[row + 1]) for row in near])
        rows = np.repeat(np.arange(len(near)), self._bounds[near + 1] - self._bounds[near])
        in_groups = np.isin(self._features[cells] >> HASH_BITS, groups)
        cells, rows = cells[in_groups], rows[in_groups]
        distinct, columns = np.unique(self._features[cells], return_inverse=True)
        dense = np.zeros((len(near), len(distinct)), np.float32)
        dense[rows, columns] = self._values[cells]
        return dense @ dense.T


def _kernel(similarity: NDArray[np.floating[Any]]) -> NDArray[np.float64]:
    """A quadratic kernel, which captures pairs of features such as this goal after that tool."""
    return similarity.astype(np.float64) ** 2


def _sample(runs: Sequence[tuple[dict[str, Any], str]]) -> Iterator[tuple[dict[str, Any], float]]:
    """Runs with their weights, in a deterministic order. Over the size limit, repeated paths are dropped first."""
    repeats: Counter[tuple[str, ...]] = Counter()
    ranked = []
    for past, outcome in sorted(runs, key=lambda run: sha256(json.dumps(run, sort_keys=True).encode()).digest()):
        path = (outcome, *(step["tool"] for step in past["steps"]))
        repeats[path] += 1
        ranked.append((repeats[path], past, OUTCOME_WEIGHTS[outcome]))
    remaining = _MAX_STATES
    for _, past, weight in sorted(ranked, key=lambda run: run[0]):
        if remaining > 0:
            remaining -= len(past["steps"])
            yield past, weight


def _states(past: dict[str, Any]) -> Iterator[_State]:
    """The state of a run before each of its calls, and after the last."""
    steps = past["steps"]
    names = ["", "", ""]
    calls: Counter[str] = Counter()
    used = {feature_hash("")}
    streak = 0
    yield past["goal"], [feature_hash("")], [feature_hash("")], [feature_hash("")], (), (), ()
    for done, step in enumerate(steps, 1):
        name = f"{step['tool']} {step['failed']}"
        streak = streak + 1 if name == names[-1] else 1
        names.append(name)
        calls[name] += 1
        used.add(feature_hash(f"{name} {min(calls[name], 2)}"))
        path = {feature_hash(" ".join(part)) for part in (names[-2:], names[-3:], names, [name, str(streak)])}
        seen = set().union(*(earlier["saw"] for earlier in steps[max(0, done - _RECENT_RESULTS) : done]))
        last = {feature_hash(name), feature_hash(step["tool"])} | (
            {feature_hash("failed")} if step["failed"] else set()
        )
        yield past["goal"], sorted(last), sorted(path), sorted(used), step["saw"], step["flow"], sorted(seen)


def _flatten(states: list[_State]) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """The states' features concatenated, with a separate index range for each group, and the size of each group."""
    groups = list(chain.from_iterable(states))
    sizes = np.fromiter(map(len, groups), np.intp)
    offsets = np.arange(len(groups), dtype=np.int32) % len(_GROUP_WEIGHTS) << HASH_BITS
    return np.fromiter(chain.from_iterable(groups), np.int32) + np.repeat(offsets, sizes), sizes
