"""What a model may do with the operations, over MCP, a `Toolkit` or `ctx`: never all scopes, and no bulk erasure."""

from typing import Any

from erstwhile.errors import DeniedError
from erstwhile.operations.base import Operation
from erstwhile.operations.maintenance import export
from erstwhile.operations.memory import forget
from erstwhile.operations.session import AuthoredWrite
from erstwhile.text.json_schemas import portable
from erstwhile.text.masking import mask_json
from erstwhile.types.base import JsonObject
from erstwhile.types.filters import Filters

_BULK_ERASURE = Filters.model_fields.keys() - {"scope", "all_scopes"}


def input_schema(operation: Operation[Any, Any]) -> JsonObject:
    """The operation's schema in a form that every provider accepts, without the arguments that are for operators."""
    schema = portable(operation.input_schema())
    hidden = {"all_scopes", "by_model", "utc_offset", *([*_BULK_ERASURE, "confirm"] if operation is forget else [])}
    schema["properties"] = {name: field for name, field in schema["properties"].items() if name not in hidden}
    if operation is forget:
        schema["properties"]["id"] = {"type": "string", "description": "The record to erase."}
        schema["required"] = ["id"]
    return schema


def checked(operation: Operation[Any, Any], arguments: Any) -> Any:
    """The arguments to run a model's call with. Raises if the model uses an argument that is for operators.

    Malformed arguments are left to validation.
    """
    if not isinstance(arguments, dict):
        return arguments
    if arguments.get("all_scopes") not in (None, False):
        raise DeniedError("all_scopes is for operators, and a model may not use it")
    if arguments.get("by_run") is not None:
        raise DeniedError("by_run is set by the agent runtime, and a model may not use it")
    if operation is forget and (
        arguments.get("id") is None or any(arguments.get(name) is not None for name in _BULK_ERASURE)
    ):
        raise DeniedError(
            "a model may erase by id only; find each record with memory_recall or memory_list, and forget its id. "
            "A person can erase by scope or filters with `erstwhile forget`"
        )
    return arguments | {"by_model": True} if issubclass(operation.input, AuthoredWrite) else arguments


def masked(operation: Operation[Any, Any], reply: JsonObject) -> JsonObject:
    """Masks a reply's fields, which some clients show to the model. An export must stay exact to be a backup."""
    result: JsonObject = reply if operation is export else mask_json(reply)
    return result
