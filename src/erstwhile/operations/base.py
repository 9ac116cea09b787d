"""The declaration of an operation, and the replies and schemas that follow from it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_type_hints

from pydantic.json_schema import GenerateJsonSchema

from erstwhile.operations.session import Session
from erstwhile.text.masking import mask
from erstwhile.types.administration import Permission
from erstwhile.types.base import Arguments, JsonObject, Record
from erstwhile.types.filters import ALL_SCOPES, Scopes

In = TypeVar("In", bound=Arguments)
Out = TypeVar("Out", bound=Record)

ERROR_SCHEMA: JsonObject = {
    "type": "object",
    "properties": {
        "error": {
            "type": "object",
            "properties": {"code": {"type": "string"}, "message": {"type": "string"}},
            "required": ["code", "message"],
        },
        "llmContent": {"type": "string"},
    },
    "required": ["error", "llmContent"],
}


@dataclass(frozen=True)
class Operation(Generic[In, Out]):
    name: str
    description: str
    input: type[In]
    output: type[Out]
    permission: Permission
    handler: Callable[[Session, In], Out]
    render: Callable[[Out], str]
    destructive: bool
    # Whether it may take far longer than a request usually does.
    slow: bool
    # The result's fields that hold the matches. If all are empty, a notice may suggest giving a scope.
    match_fields: tuple[str, ...]
    # Whether it gets one record by id, in which case a call without a scope covers the whole workspace.
    by_id: bool
    # Used by the web page or the agent runtime. It can be called by name, but is in no public list.
    internal: bool
    # Whether it takes no scope, but keeps to a caller's fixed one. Without this, such a caller is denied it.
    keeps_fixed_scope: bool

    def scopes(self, arguments: In) -> Scopes:
        """The scopes that a call may reach. An operation that takes no scope covers the whole workspace."""
        fields = vars(arguments)
        if "scope" not in fields or fields.get("all_scopes"):
            return ALL_SCOPES
        name: str | None = fields["scope"]
        return ALL_SCOPES if name is None and self.by_id else Scopes(name)

    def run(self, session: Session, arguments: In) -> Out:
        result = self.handler(session, arguments)
        is_empty = self.match_fields and not any(getattr(result, field) for field in self.match_fields)
        if is_empty and (notices := session.scope_notices()):
            return result.model_copy(update={"notices": [*vars(result)["notices"], *notices]})
        return result

    def reply(self, result: Out) -> JsonObject:
        return result.model_dump(mode="json") | {"llmContent": mask(self.render(result))}

    def input_schema(self) -> JsonObject:
        return self.input.model_json_schema(schema_generator=_CompactSchema)

    def output_schema(self) -> JsonObject:
        schema = self.output.model_json_schema(mode="serialization", schema_generator=_CompactSchema)
        schema["properties"]["llmContent"] = {"type": "string", "description": "The same data as compact text."}
        schema["required"] = [*schema.get("required", []), "llmContent"]
        return schema


def operation(
    name: str,
    permission: Permission,
    render: Callable[[Any], str],
    *,
    destructive: bool = False,
    slow: bool = False,
    match_fields: tuple[str, ...] = (),
    by_id: bool = False,
    internal: bool = False,
    keeps_fixed_scope: bool = False,
) -> Callable[[Callable[[Session, In], Out]], Operation[In, Out]]:
    """Declares a handler as an operation. Its docstring is what a model reads, and its annotations give the schemas."""

    def declare(handler: Callable[[Session, In], Out]) -> Operation[In, Out]:
        _, arguments, result = get_type_hints(handler).values()
        description = " ".join((inspect.getdoc(handler) or "").split())
        flags = destructive, slow, match_fields, by_id, internal, keeps_fixed_scope
        return Operation(name, description, arguments, result, permission, handler, render, *flags)

    return declare


class _CompactSchema(GenerateJsonSchema):
    """Leaves out the titles and null defaults that would only cost a model tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonObject:
        generated = super().default_schema(schema)
        if generated.get("default", ...) is None:
            del generated["default"]
        return generated
