"""Keeping the text inside `<private>` tags out of every write, before its handler sees the arguments."""

import logging
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.operations.base import Operation, Out
from erstwhile.text.private import PLACEHOLDER, has_tag, has_unclosed_tag, is_all_private, without_private_json
from erstwhile.types.base import JsonObject

logger = logging.getLogger("erstwhile.private")

NOTICE = f"Text after a <private> tag was replaced by {PLACEHOLDER}, up to </private> or else to the end."

# Two of these that differ only in their private text would become one, and a scope could then read another's records.
_IDENTIFIERS = frozenset(
    {"scope", "key", "id", "stream", "conversation", "namespace", "collection", "name", "thread", "request_id"}
    | {"memory_id", "memoryId", "swarm_id", "swarmId"}
)
_MAIN_TEXTS = ("content", "text")
# The fields that hold further records' arguments.
_NESTED = ("episodes", "records", "params")
_IMPORT = "memory_import"
# The other records are those of an export, which is restored exactly.
_IMPORTED_RECORDS = ("item", "change")


def removed(operation: Operation[Any, Any], arguments: JsonObject) -> JsonObject:
    """The arguments of a call that stores text, without their private text. Otherwise the same object."""
    if operation.permission == "read" or operation.destructive or not has_tag(arguments):
        return arguments
    if operation.name == _IMPORT and isinstance(records := arguments.get("records"), list):
        cleaned = arguments | {"records": [_imported(record) for record in records]}
    else:
        cleaned = without_private_json(arguments)
    if cleaned == arguments:
        return arguments
    _check(arguments, cleaned, "")
    return cleaned


def log_replacement(operation: Operation[Any, Any], arguments: JsonObject) -> None:
    """For callers that get no notices. An unclosed tag is a warning, since it may hide more than was meant."""
    if removed(operation, arguments) is arguments:
        return
    if has_unclosed_tag(arguments):
        logger.warning("A <private> tag was never closed, so all the text after it was replaced by %s.", PLACEHOLDER)
    else:
        logger.info("The text inside <private> tags was replaced by %s.", PLACEHOLDER)


def with_notice(result: Out) -> Out:
    has_notices = "notices" in type(result).model_fields
    return result.model_copy(update={"notices": [*vars(result)["notices"], NOTICE]}) if has_notices else result


def _imported(record: Any) -> Any:
    is_new = isinstance(record, dict) and record.get("record") in _IMPORTED_RECORDS
    return without_private_json(record) if is_new else record


def _check(before: Any, after: Any, place: str) -> None:
    if isinstance(before, list):
        for index, pair in enumerate(zip(before, after, strict=True)):
            _check(*pair, f"{place.removesuffix('.')}[{index}].")
    elif isinstance(before, dict):
        for name in (name for name in before if name in after and before[name] != after[name]):
            if name in _IDENTIFIERS:
                raise InvalidError(f"{place}{name} is stored as it is given, so it must not hold <private> text")
            if name in _MAIN_TEXTS and isinstance(after[name], str) and is_all_private(after[name]):
                raise InvalidError(f"{place}{name} is all inside <private> tags, so nothing was stored")
            if name in _NESTED and not place:
                _check(before[name], after[name], f"{name}.")
