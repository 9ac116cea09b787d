"""A run's stored features for forecasting: its tools in order, and short hashes of each call's context."""

import json
import re
import zlib
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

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
