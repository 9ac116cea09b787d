"""Queries and patches on JSON documents."""

import operator
from collections.abc import Callable
from typing import Any

from erstwhile.errors import InvalidError, quoted, suggestion
from erstwhile.types.base import JsonObject

_MISSING = object()


def _sort_of(value: Any) -> int:
    """Python holds True and 1 to be equal; JSON doesn't."""
    return 1 if isinstance(value, bool) else 2 if isinstance(value, int | float) else 3 if isinstance(value, str) else 0


def same(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[name], other[name]) for name in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return _sort_of(one) == _sort_of(other) and bool(one == other)


def _ordered(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    return lambda value, wanted: _sort_of(value) == _sort_of(wanted) > 1 and compare(value, wanted)


def _contains(value: Any, wanted: Any) -> bool:
    if isinstance(value, str):
        return isinstance(wanted, str) and wanted in value
    return isinstance(value, list) and any(same(item, wanted) for item in value)


_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "$eq": same,
    "$ne": lambda value, wanted: not same(value, wanted),
    "$gt": _ordered(operator.gt),
    "$gte": _ordered(operator.ge),
    "$lt": _ordered(operator.lt),
    "$lte": _ordered(operator.le),
    "$in": lambda value, wanted: _contains(wanted, value),
    "$contains": _contains,
    "$exists": lambda value, wanted: (value is not _MISSING) == bool(wanted),
}


def _at(document: Any, path: str) -> Any:
    if isinstance(document, dict) and path in document:
        return document[path]
    for part in path.split("."):
        document = document.get(part, _MISSING) if isinstance(document, dict) else _MISSING
    return document


def matcher(where: JsonObject) -> Callable[[JsonObject], bool]:
    tests = []
    for path, wanted in where.items():
        is_operators = isinstance(wanted, dict) and any(name.startswith("$") for name in wanted)
        if path.startswith("$"):
            raise InvalidError(f"where takes paths, and {quoted(path)} is none; put an operator under a path")
        for name, value in (wanted if is_operators else {"$eq": wanted}).items():
            if name not in _OPERATORS:
                raise InvalidError(f"the operator {quoted(name)} is unknown; {suggestion(name, _OPERATORS)}")
            if name == "$in" and not isinstance(value, list):
                raise InvalidError(f"$in of {quoted(path)} needs a list")
            tests.append((path, _OPERATORS[name], value))
    return lambda document: all(test(_at(document, path), value) for path, test, value in tests)


def sort_key(document: JsonObject, path: str) -> tuple[int, Any]:
    """What is missing or has no order comes first, then booleans, numbers and strings."""
    value = _at(document, path)
    return _sort_of(value), value if _sort_of(value) else 0


def patched(document: Any, patch: Any) -> Any:
    """A JSON Merge Patch (RFC 7386): objects merge, null removes, and anything else replaces."""
    if not isinstance(patch, dict):
        return patch
    own = document if isinstance(document, dict) else {}
    merged = own | {name: patched(own.get(name), value) for name, value in patch.items()}
    return {name: value for name, value in merged.items() if name not in patch or patch[name] is not None}
