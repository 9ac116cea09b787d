"""Rewriting a JSON schema with only the keywords that every model provider accepts."""

from typing import Any

Schema = dict[str, Any]

_FLAT_TYPES = ("object", "string", "number", "boolean", "null")


def portable(schema: Schema) -> Schema:
    """The schema with references inlined, a type for every value, and inclusive bounds. It must not be recursive."""
    return _rewritten(schema, schema.get("$defs", {}))


def _rewritten(original: Schema, definitions: Schema) -> Schema:
    referenced = definitions[original["$ref"].rpartition("/")[2]] if "$ref" in original else {}
    schema = {
        name: value for name, value in (referenced | original).items() if name not in ("$ref", "$defs", "discriminator")
    }
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "oneOf" in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if "prefixItems" in schema:
        schema["items"] = {"anyOf": schema.pop("prefixItems")}
    # For a real number this admits the bound itself, which validation still refuses.
    for exclusive, inclusive, step in (("exclusiveMinimum", "minimum", 1), ("exclusiveMaximum", "maximum", -1)):
        if exclusive in schema:
            schema[inclusive] = schema.pop(exclusive) + step * (schema.get("type") == "integer")
    if isinstance(schema.get("type"), list):
        schema["anyOf"] = [{"type": name} for name in schema.pop("type")]
    elif "type" not in schema and "anyOf" not in schema:
        schema["anyOf"] = [{"type": name} for name in (*_FLAT_TYPES, "array")]
    if schema.get("type") == "array" and not schema.get("items"):
        schema["items"] = {"anyOf": [{"type": name} for name in _FLAT_TYPES]}
    if "properties" in schema:
        schema["properties"] = {name: _rewritten(field, definitions) for name, field in schema["properties"].items()}
    if "anyOf" in schema:
        schema["anyOf"] = [_rewritten(choice, definitions) for choice in schema["anyOf"]]
    for name in ("items", "additionalProperties"):
        if isinstance(schema.get(name), dict):
            schema[name] = _rewritten(schema[name], definitions)
    return schema


def without_property(schema: Schema, name: str) -> Schema:
    """A portable schema without a property, at any depth."""
    result = dict(schema)
    if "properties" in schema:
        fields = schema["properties"].items()
        result["properties"] = {key: without_property(field, name) for key, field in fields if key != name}
    if "anyOf" in schema:
        result["anyOf"] = [without_property(choice, name) for choice in schema["anyOf"]]
    if "items" in schema:
        result["items"] = without_property(schema["items"], name)
    return result
