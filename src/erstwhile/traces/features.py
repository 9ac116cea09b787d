"""What a run leaves behind for forecasting: its tools in order, and short hashes of what surrounded each call."""

import json
import re
import zlib
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from erstwhile.text.terms import STOP_WORDS, index_terms

MARK_BITS = 16
MOST_STEPS = 200
_MOST_MARKS = 32
_MOST_GOAL_MARKS = 96
_MOST_NODES = 200
_LONGEST_JSON = 200_000
_LONGEST_TEXT = 2_000
_LONGEST_VALUE = 48

_IDENTIFIER = re.compile(r"[\d@/]")
_CODE = re.compile(r"-?\d{1,3}|0\.0")  # an exit code, an HTTP status or a small count
_SERIAL = re.compile(r"\d{4}|@")
_WORD = re.compile(r"\w(?:[\w@./-]*\w)?")


class Move(NamedTuple):
    """One call. `args` and `result` are None where they are not known."""

    tool: str
    args: Any
    result: Any
    failed: bool


def footprint(goal: str, steps: Sequence[Move]) -> dict[str, Any]:
    """The first `MOST_STEPS` calls of a run as plain JSON, with no text but the names of their tools.

    Each step has marks for what it `saw` in its result and for the `flow` of values between calls.
    They depend on no later step, so a run in progress looks like the start of a finished one.
    """
    goal = goal[:_LONGEST_TEXT]
    flow = _Flow(goal)
    marked = []
    for step in steps[:MOST_STEPS]:
        result = _leaves(step.result)
        saw = (trait for path, value in result for trait in _traits(path, value))
        marked.append(
            {
                "tool": step.tool,
                "failed": bool(step.failed),
                "saw": _marks(step.tool, saw, _MOST_MARKS),
                "flow": _marks(step.tool, flow.follow(step, result), _MOST_MARKS),
            }
        )
    asked = [*map(_shape, _identifiers(goal)), *_terms(goal)]
    return {"version": 1, "goal": _marks("", asked, _MOST_GOAL_MARKS), "steps": marked}


def mark(text: str) -> int:
    """A hash so short that many texts share it: it can support a guess, but it spells nothing."""
    return zlib.crc32(text.encode(errors="replace")) % (1 << MARK_BITS)


class _Flow:
    """The ids that the goal and the results have offered, and which of them a call has used."""

    def __init__(self, goal: str) -> None:
        self._asked = set(_WORD.findall(goal.casefold())) - STOP_WORDS
        self._used: set[str] = set()
        self._offered = {"goal": set(_identifiers(goal))}

    def follow(self, step: Move, result: list[tuple[str, str]]) -> list[str]:
        passed = {word for _, value in _leaves(step.args) for word in _identifiers(value)}
        traits = [f"again {passed <= self._used}"] if passed else []
        self._used |= passed
        for source, ids in self._offered.items():
            if ids & passed:
                # An agent that works through a list repeats its call until none is left.
                left = len(ids - self._used)
                traits += [f"took {source} {min(left, 2)}", f"left {left > 0} {len(ids) > 1}"]
        found: dict[str, set[str]] = {}
        for path, value in result:
            ids = set(_identifiers(value))
            found.setdefault(f"{step.tool} {path}", set()).update(ids)
            if (ids - passed) & self._used:
                traits.append(f"echo {path}")
            if self._asked.intersection(value.casefold().split()):
                traits.append(f"asked {path}")
        if len(self._offered) < _MOST_NODES:
            self._offered |= {source: ids for source, ids in found.items() if ids - self._used}
        return traits


def _leaves(data: Any) -> list[tuple[str, str]]:
    """The path and text of each scalar or empty container, shallowest first."""
    if data is None:
        return []
    if isinstance(data, str) and len(data) <= _LONGEST_JSON:
        with suppress(ValueError, RecursionError):
            data = json.loads(data)
    leaves = []
    queue = deque([("", data)])
    nodes_left, text_left = _MOST_NODES, 2 * _LONGEST_TEXT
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
    """A mapping keyed by ids is a list in all but name."""
    name = _text(key)[:_LONGEST_VALUE]
    return "*" if _IDENTIFIER.search(name) else name


def _text(value: object) -> str:
    if isinstance(value, str):
        return value[:_LONGEST_TEXT]
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 256):
        return str(value)
    # The text of any other object may be huge, or hold an address that differs from one process to the next.
    return "" if isinstance(value, Mapping | list | tuple) else type(value).__name__


def _traits(path: str, value: str) -> list[str]:
    """What may recur in another run: the words of prose, the shape of an id or amount, the value of a flag."""
    if len(value) > _LONGEST_VALUE or (not path and " " in value):
        return [path, *_terms(value)[: _MOST_MARKS // 4 if path else None]]
    if _IDENTIFIER.search(value) and not _CODE.fullmatch(value):
        return [f"{path} {_shape(value)}"]
    return [f"{path}={value.casefold()}"]


def _identifiers(text: str) -> list[str]:
    return [word for word in _WORD.findall(text.casefold()) if _IDENTIFIER.search(word)]


def _shape(word: str) -> str:
    return re.sub(r"[^\W\d_]+", "a", re.sub(r"\d+", "0", word))


def _terms(text: str) -> list[str]:
    return [term for term in index_terms(text) if term not in STOP_WORDS and not _SERIAL.search(term)]


def _marks(scope: str, traits: Iterable[str], most: int) -> list[int]:
    marks: set[int] = set()
    for trait in traits:
        marks.add(mark(f"{scope} {trait}"))
        if len(marks) == most:
            break
    return sorted(marks)
