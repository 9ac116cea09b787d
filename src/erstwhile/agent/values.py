"""The JSON values that pass between a handler and its runtime, and the schemas of an agent's input and output."""

import json
from difflib import get_close_matches
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from erstwhile.errors import InvalidError, quoted, suggestion
from erstwhile.text.masking import mask_json
from erstwhile.text.private import without_private_json
from erstwhile.types.base import JsonObject


def redacted(value: Any) -> Any:
    """Private text is removed here and not only by the store, because cutting a value could separate its tags."""
    return mask_json(without_private_json(value))


def as_json(value: Any, label: str, *, or_repr: bool = False) -> Any:
    """Returns a copy made of JSON types. Dates, paths, sets, dataclasses and pydantic models are converted."""
    try:
        return json.loads(to_json(value, inf_nan_mode="null", fallback=repr if or_repr else None))
    except (PydanticSerializationError, ValueError, RecursionError) as error:
        if or_repr:
            return ascii(value)
        raise InvalidError(f"{label} can't be expressed in JSON: {error}") from None


def failure(code: str, message: str) -> dict[str, Any]:
    """The result of a failed tool call. It is returned, not raised, so that a model can read it."""
    return {
        "status": "conflict" if code == "conflict" else "error",
        "reason": message,
        "error": {"code": code, "message": message},
    }


def status_of(reply: Any) -> str:
    is_failure = (
        isinstance(reply, dict) and "reason" in reply and reply.get("status") in ("denied", "error", "conflict")
    )
    return str(reply["status"]) if is_failure else "ok"


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".rstrip(": ").encode(errors="replace").decode()[:4000]


_COMMON_KEYWORDS = ("type", "required", "default", "description", "items", "enum", "properties")
_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")


def parse_fields(fields: object) -> JsonObject:
    """Returns each field's schema. A type name is short for a schema with only that type."""
    if not isinstance(fields, dict):
        raise ValueError("must map each field's name to its type")
    if fields.get("type") == "object" and isinstance(fields.get("properties"), dict):
        # A complete JSON Schema lists its required fields itself.
        required = fields.get("required") or []
        fields = {
            name: _json_schema(field) | {"required": name in required} if isinstance(field, dict | str) else field
            for name, field in fields["properties"].items()
        }
    return {name: _parse_field(name, field) for name, field in fields.items()}


def _parse_field(name: object, declaration: object) -> JsonObject:
    from jsonschema import Draft202012Validator, SchemaError

    field = {"type": declaration} if isinstance(declaration, str) else declaration or {}
    if not isinstance(field, dict) or not isinstance(name, str):
        raise ValueError(f"{quoted(name)} must have a type, as in {{type: string}}")
    if isinstance(type := field.get("type"), str) and type not in _TYPES:
        raise ValueError(f"{name}.type {quoted(type)} is unknown; {suggestion(type, _TYPES)}")
    for key in field:
        is_known = key in _COMMON_KEYWORDS or key in Draft202012Validator.VALIDATORS
        if not is_known and get_close_matches(str(key), _COMMON_KEYWORDS, 1, 0.8):
            raise ValueError(f"{name}.{key} is unknown; {suggestion(key, _COMMON_KEYWORDS)}")
    try:
        Draft202012Validator.check_schema(_json_schema(field))
    except SchemaError as error:
        raise ValueError(f"{name} is not a valid schema: {error.message}") from None
    return field


def _json_schema(field: Any) -> Any:
    """Converts a field to standard JSON Schema: `required: true` becomes a name in the parent's `required` list."""
    if isinstance(field, str):
        return {"type": field}
    if not isinstance(field, dict):
        return field
    schema = {key: value for key, value in field.items() if key != "required" or not isinstance(value, bool)}
    if isinstance(children := schema.get("properties"), dict):
        schema["properties"] = {name: _json_schema(child) for name, child in children.items()}
        required = [
            name for name, child in children.items() if isinstance(child, dict) and child.get("required") is True
        ]
        if required:
            schema["required"] = required
    if "items" in schema:
        schema["items"] = _json_schema(schema["items"])
    return schema


def object_schema(fields: JsonObject | None, *, required_by_default: bool = False) -> JsonObject:
    def is_required(field: JsonObject) -> bool:
        if "default" in field:
            return False
        if required_by_default:
            return field.get("required", True) not in (False, None)
        return field.get("required") is True

    fields = fields or {}
    return {
        "type": "object",
        "properties": {name: _json_schema(field) for name, field in fields.items()},
        "required": [name for name, field in fields.items() if is_required(field)],
    }


def _validate(value: Any, schema: JsonObject, label: str) -> None:
    """Raises an error that names the first invalid field."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    if not isinstance(value, dict):
        fields = f" with {', '.join(schema['properties'])}" if schema.get("properties") else ""
        raise InvalidError(f"{label} must be an object{fields}, not {type(value).__name__}")
    if missing := [name for name in schema.get("required", ()) if name not in value]:
        raise InvalidError(f"{label}.{missing[0]} is required; it has {', '.join(list(value)[:20]) or 'no fields'}")
    try:
        # With an empty registry, a reference is never fetched.
        error = best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(value))
    except Unresolvable as problem:
        raise InvalidError(f"the schema of {label} has a reference that can't be resolved: {problem}") from None
    if error is None:
        return
    path = label + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error.absolute_path)
    if error.validator == "type":
        actual = quoted(repr(error.instance))[1:-1]
        raise InvalidError(f"{path} must be of the type {error.validator_value}, not {actual}")
    raise InvalidError(f"{path} is wrong: {error.message[:300]}")


def validate_input(input: Any, fields: JsonObject | None) -> JsonObject:
    """Returns the input with its defaults filled in."""
    defaults = {name: field["default"] for name, field in (fields or {}).items() if "default" in field}
    if isinstance(input, dict):
        if fields is not None and (unknown := [name for name in input if name not in fields]):
            raise InvalidError(f"input {quoted(unknown[0])} is unknown; {suggestion(unknown[0], fields)}")
        # A default of null need not match the field's type.
        input = {name: value for name, value in defaults.items() if value is not None} | input
    _validate(input, object_schema(fields), "input")
    return defaults | dict(input)


def validate_output(output: Any, fields: JsonObject | None) -> None:
    """Output fields are required by default, so that a misspelt name is caught."""
    if fields:
        _validate(output, object_schema(fields, required_by_default=True), "output")
