"""An agent's declared inputs and outputs, as JSON Schema."""

from difflib import get_close_matches
from typing import Any

from erstwhile.errors import InvalidError, quoted, suggestion
from erstwhile.model.fields import JsonObject

_USUAL = ("type", "required", "default", "description", "items", "enum", "properties")
_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")


def declared(fields: object) -> JsonObject:
    """Each field's schema. A bare type stands for one."""
    from jsonschema import Draft202012Validator, SchemaError

    if not isinstance(fields, dict):
        raise ValueError("must map each field's name to its type")
    if fields.get("type") == "object" and isinstance(fields.get("properties"), dict):
        # A whole schema says by itself which fields are required.
        needed = fields.get("required") or []
        fields = {
            name: _plain(one) | {"required": name in needed} if isinstance(one, dict | str) else one
            for name, one in fields["properties"].items()
        }
    checked = {}
    for name, given in fields.items():
        field = {"type": given} if isinstance(given, str) else given or {}
        if not isinstance(field, dict) or not isinstance(name, str):
            raise ValueError(f"{quoted(name)} must have a type, as in {{type: string}}")
        if isinstance(type := field.get("type"), str) and type not in _TYPES:
            raise ValueError(f"{name}.type {quoted(type)} is unknown; {suggestion(type, _TYPES)}")
        if slips := [
            key
            for key in field
            if key not in _USUAL
            and get_close_matches(str(key), _USUAL, 1, 0.8)
            and key not in Draft202012Validator.VALIDATORS
        ]:
            raise ValueError(f"{name}.{slips[0]} is unknown; {suggestion(slips[0], _USUAL)}")
        try:
            Draft202012Validator.check_schema(_plain(field))
        except SchemaError as error:
            raise ValueError(f"{name} is no valid schema: {error.message}") from None
        checked[name] = field
    return checked


def _plain(field: Any) -> Any:
    """`required: true` on a field becomes its name in its parent's list."""
    if isinstance(field, str):
        return {"type": field}
    if not isinstance(field, dict):
        return field
    own = {key: value for key, value in field.items() if key != "required" or not isinstance(value, bool)}
    if isinstance(inner := own.get("properties"), dict):
        flagged = [name for name, one in inner.items() if isinstance(one, dict) and one.get("required") is True]
        own |= {"properties": {name: _plain(one) for name, one in inner.items()}} | (
            {"required": flagged} if flagged else {}
        )
    return own | ({"items": _plain(own["items"])} if "items" in own else {})


def schema(fields: JsonObject | None, *, required_by_default: bool = False) -> JsonObject:
    own = fields or {}
    required = [
        name
        for name, one in own.items()
        if one.get("required", required_by_default) not in (False, None)
        and "default" not in one
        and (required_by_default or one["required"] is True)
    ]
    return {"type": "object", "properties": {name: _plain(one) for name, one in own.items()}, "required": required}


def check(value: Any, against: JsonObject, what: str) -> None:
    """Raises, naming the first field that is wrong."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    if not isinstance(value, dict):
        fields = f" with {', '.join(against['properties'])}" if against.get("properties") else ""
        raise InvalidError(f"{what} must be an object{fields}, not {type(value).__name__}")
    if missing := [name for name in against.get("required", ()) if name not in value]:
        raise InvalidError(f"{what}.{missing[0]} is required; it has {', '.join(list(value)[:20]) or 'no fields'}")
    try:
        # With an empty registry, a reference is never fetched.
        error = best_match(Draft202012Validator(against, registry=Registry()).iter_errors(value))
    except Unresolvable as problem:
        raise InvalidError(f"the schema of {what} has a reference that leads nowhere: {problem}") from None
    if error:
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error.absolute_path)
        is_type = error.validator == "type"
        said = (
            f"must be of the type {error.validator_value}, not {quoted(repr(error.instance))[1:-1]}"
            if is_type
            else f"is wrong: {error.message[:300]}"
        )
        raise InvalidError(f"{what}{place} {said}")


def checked_input(given: Any, fields: JsonObject | None) -> JsonObject:
    """With its defaults filled in."""
    unknown = [name for name in given if name not in fields] if fields is not None and isinstance(given, dict) else []
    if unknown:
        raise InvalidError(f"input {quoted(unknown[0])} is unknown; {suggestion(unknown[0], fields or ())}")
    defaults = {name: one["default"] for name, one in (fields or {}).items() if "default" in one}
    check(
        {name: value for name, value in defaults.items() if value is not None} | given
        if isinstance(given, dict)
        else given,
        schema(fields),
        "input",
    )
    return defaults | dict(given)


def check_output(output: Any, fields: JsonObject | None) -> None:
    """An output is required unless it says otherwise, so that a misspelt one is caught."""
    if fields:
        check(output, schema(fields, required_by_default=True), "output")
