"""The declaration of an operation, and the replies and schemas that follow from it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_type_hints

from pydantic.json_schema import GenerateJsonSchema

from erstwhile.model.access import Permission
from erstwhile.model.fields import Arguments, JsonObject, Record
from erstwhile.tools.session import Session

In = TypeVar("In", bound=Arguments)
Out = TypeVar("Out", bound=Record)

REFUSAL_SCHEMA: JsonObject = {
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

    def reply(self, result: Out) -> JsonObject:
        return result.model_dump(mode="json") | {"llmContent": self.render(result)}

    def input_schema(self) -> JsonObject:
        return self.input.model_json_schema(schema_generator=_Lean)

    def output_schema(self) -> JsonObject:
        schema = self.output.model_json_schema(mode="serialization", schema_generator=_Lean)
        schema["properties"]["llmContent"] = {"type": "string", "description": "The same data as compact text."}
        schema["required"] = [*schema.get("required", []), "llmContent"]
        return schema


def operation(
    name: str, permission: Permission, render: Callable[[Any], str], *, destructive: bool = False, slow: bool = False
) -> Callable[[Callable[[Session, In], Out]], Operation[In, Out]]:
    """Declares a handler as an operation. Its docstring is what a model reads, and its annotations give the schemas."""

    def declare(handler: Callable[[Session, In], Out]) -> Operation[In, Out]:
        _, takes, gives = get_type_hints(handler).values()
        description = " ".join((inspect.getdoc(handler) or "").split())
        return Operation(name, description, takes, gives, permission, handler, render, destructive, slow)

    return declare


class _Lean(GenerateJsonSchema):
    """Leaves out the titles and null defaults that would only cost a model tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonObject:
        generated = super().default_schema(schema)
        if generated.get("default", ...) is None:
            del generated["default"]
        return generated
