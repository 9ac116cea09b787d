"""Queries and patches on JSON documents."""

import operator
from collections.abc import Callable
from typing import Any

from erstwhile.errors import InvalidError, quoted, suggestion
from erstwhile.types.base import JsonObject

_MISSING = object()


def _type_rank(value: Any) -> int:
    """Distinguishes booleans, numbers and strings, because True equals 1 in Python but not in JSON."""
    return 1 if isinstance(value, bool) else 2 if isinstance(value, int | float) else 3 if isinstance(value, str) else 0


def json_equal(left: Any, right: Any) -> bool:
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(json_equal(left[name], right[name]) for name in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(json_equal, left, right))
    return _type_rank(left) == _type_rank(right) and bool(left == right)


def _ordered(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    return lambda value, operand: _type_rank(value) == _type_rank(operand) > 1 and compare(value, operand)


def _contains(value: Any, operand: Any) -> bool:
    if isinstance(value, str):
        return isinstance(operand, str) and operand in value
    return isinstance(value, list) and any(json_equal(item, operand) for item in value)


_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "$eq": json_equal,
    "$ne": lambda value, operand: not json_equal(value, operand),
    "$gt": _ordered(operator.gt),
    "$gte": _ordered(operator.ge),
    "$lt": _ordered(operator.lt),
    "$lte": _ordered(operator.le),
    "$in": lambda value, operand: _contains(operand, value),
    "$contains": _contains,
    "$exists": lambda value, operand: (value is not _MISSING) == bool(operand),
}


def _value_at(document: Any, path: str) -> Any:
    if isinstance(document, dict) and path in document:
        return document[path]
    for part in path.split("."):
        document = document.get(part, _MISSING) if isinstance(document, dict) else _MISSING
    return document


def compile_query(where: JsonObject) -> Callable[[JsonObject], bool]:
    checks = []
    for path, condition in where.items():
        is_operators = isinstance(condition, dict) and any(name.startswith("$") for name in condition)
        if path.startswith("$"):
            raise InvalidError(f"where takes paths, and {quoted(path)} is an operator; put it under a path")
        for name, value in (condition if is_operators else {"$eq": condition}).items():
            if name not in _OPERATORS:
                raise InvalidError(f"the operator {quoted(name)} is unknown; {suggestion(name, _OPERATORS)}")
            if name == "$in" and not isinstance(value, list):
                raise InvalidError(f"$in of {quoted(path)} needs a list")
            checks.append((path, _OPERATORS[name], value))
    return lambda document: all(test(_value_at(document, path), value) for path, test, value in checks)


def sort_key(document: JsonObject, path: str) -> tuple[int, Any]:
    """Missing and unordered values sort first, then booleans, numbers and strings."""
    value = _value_at(document, path)
    return _type_rank(value), value if _type_rank(value) else 0


def merge_patch(document: Any, patch: Any) -> Any:
    """A JSON Merge Patch (RFC 7386): objects merge, null removes, and anything else replaces."""
    if not isinstance(patch, dict):
        return patch
    target = document if isinstance(document, dict) else {}
    merged = target | {name: merge_patch(target.get(name), value) for name, value in patch.items()}
    return {name: value for name, value in merged.items() if name not in patch or patch[name] is not None}
