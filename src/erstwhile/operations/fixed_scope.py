"""Confining a call to one scope, for a scoped key or any other caller that serves one end user.

This only fixes the call's arguments. Its transactions then carry the scope, as every call's do.
"""

from typing import Any

from erstwhile.errors import DeniedError, quoted
from erstwhile.operations.base import In, Operation
from erstwhile.text.hashing import digest
from erstwhile.types.base import Arguments, JsonObject, parse


def allows(operation: Operation[Any, Any]) -> bool:
    """An operation that takes no scope covers the whole workspace, unless it is declared to keep to a fixed one."""
    return operation.keeps_fixed_scope or "scope" in operation.input.model_fields


def parsed(operation: Operation[In, Any], given: JsonObject, scope: str) -> In:
    """Parses a call's arguments. One that names no scope gets this one, and one that names another is denied."""
    if not allows(operation):
        raise DeniedError(f"{operation.name} covers the whole workspace, and this caller is limited to one scope")
    _deny_all_scopes(given)
    # As given, so that the added scope can't make an erasure of everything out of a call that names nothing.
    arguments = parse(operation.input, given)
    _check(arguments, scope)
    changes = {"scope": scope} if "scope" in operation.input.model_fields else {}
    if request_id := vars(arguments).get("request_id"):
        # Each scope has its own request ids, so that one can neither find nor block another's.
        changes["request_id"] = f"{request_id} in {digest(scope)[:16]}"
    return arguments.model_copy(update=changes)


def for_server(operation: Operation[Any, Any], given: JsonObject, scope: str) -> JsonObject:
    """The arguments that confine a call to the scope on a server whose key doesn't fix it."""
    if "scope" not in operation.input.model_fields:
        raise DeniedError(f"{operation.name} covers the whole workspace, and this caller is limited to one scope")
    fixed = vars(parsed(operation, given, scope))
    return given | {name: fixed[name] for name in ("scope", "request_id") if fixed.get(name)}


def _check(value: object, scope: str) -> None:
    if isinstance(value, list):
        for item in value:
            _check(item, scope)
    elif isinstance(value, Arguments):
        fields = vars(value)
        _deny_all_scopes(fields)
        if "scope" in value.model_fields_set and fields["scope"] != scope:
            raise DeniedError(f"this caller is limited to the scope {quoted(scope)}")
        _check(list(fields.values()), scope)


def _deny_all_scopes(fields: JsonObject) -> None:
    if fields.get("all_scopes") is True:
        raise DeniedError("all_scopes is for operators, and this caller is limited to one scope")
