"""The OpenAPI document, generated from the operations."""

import json
from typing import Any

from erstwhile import __version__, operations
from erstwhile.errors import ERRORS
from erstwhile.operations import maintenance
from erstwhile.operations.base import ERROR_SCHEMA
from erstwhile.types.base import JsonObject


def document() -> JsonObject:
    schemas: JsonObject = {"Refusal": ERROR_SCHEMA}
    paths: JsonObject = {}
    for group, members in operations.declared().groups.items():
        for operation in members:
            name = operation.name.title().replace("_", "")
            request = _add_schema(schemas, f"{name}Request", operation.input_schema())
            reply = _add_schema(schemas, f"{name}Reply", operation.output_schema())
            paths[f"/v1/tools/{operation.name}"] = {
                "post": {
                    "operationId": operation.name,
                    "tags": [group],
                    "description": f"{operation.description} Needs {operation.permission} permission.",
                    "requestBody": {"content": {"application/json": {"schema": request}}},
                    "responses": {"200": _json_content("The result.", reply), **_error_responses()},
                }
            }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Erstwhile", "version": __version__},
        "security": [{"key": []}],
        "paths": paths | _other_paths(),
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _add_schema(schemas: JsonObject, name: str, schema: JsonObject) -> JsonObject:
    component = json.loads(json.dumps(schema | {"title": name}).replace("#/$defs/", "#/components/schemas/"))
    schemas |= component.pop("$defs", {}) | {name: component}
    return _reference(name)


def _reference(name: str) -> JsonObject:
    return {"$ref": f"#/components/schemas/{name}"}


def _json_content(description: str, schema: JsonObject) -> JsonObject:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _error_responses() -> JsonObject:
    reasons: dict[int, list[str]] = {}
    for error_class in ERRORS.values():
        reasons.setdefault(error_class.status, []).append(error_class.__doc__ or "")
    return {str(status): _json_content(" ".join(texts), _reference("Refusal")) for status, texts in reasons.items()}


def _other_paths() -> JsonObject:
    def get(name: str, description: str, media_type: str, **fields: Any) -> JsonObject:
        responses = {"200": {"description": description, "content": {media_type: {}}}, **_error_responses()}
        return {"get": {"operationId": name, "description": description, "responses": responses, **fields}}

    filters = maintenance.events.input_schema()["properties"]
    parameters = [{"name": name, "in": "query", "schema": schema} for name, schema in filters.items()]
    parameters.append({"name": "Last-Event-ID", "in": "header", "schema": {"type": "string"}})
    return {
        "/v1/tools": get("tools", "The tools that this key may call, with their schemas.", "application/json"),
        "/v1/events": get("events", "New events as they are written.", "text/event-stream", parameters=parameters),
        "/healthz": get("health", "The process is running.", "application/json", security=[]),
        "/readyz": get("readiness", "The store answers.", "application/json", security=[]),
        "/metrics": get("metrics", "Metrics for Prometheus.", "text/plain", security=[]),
    }
