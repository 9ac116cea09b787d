"""The base classes and field types of arguments and results, and their validation."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime
from functools import cache
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails

from erstwhile.errors import InvalidError, TooLargeError, quoted, suggestion
from erstwhile.text.times import MAX_OFFSET_MINUTES, parse_end, parse_local_time, parse_offset, parse_time

# Names are indexed, and PostgreSQL's index rows hold about 2,700 bytes.
MAX_NAME_LENGTH = 500
MAX_PAGE_SIZE = 10_000

Model = TypeVar("Model", bound=BaseModel)
MEGABYTE = 1024 * 1024
# The context in which a `LocalTime` is dumped in UTC.
IN_UTC = "in UTC"
LONE_SURROGATE = re.compile("[\ud800-\udfff]")
# The items of these lists are records, so the nesting limit counts from each item's own fields.
_BATCH_FIELDS = ("episodes", "records")
# These are counted before their items are read.
_CALL_FIELDS = ("tool_graph", "calls")
# These are limited to `content_bytes` once they are parsed. An imported item's payload may be a whole trace.
_SMALL_FIELDS = frozenset({"metadata", "payload", "value", "document"})
# These export records get the higher limits of `Limits.for_restoring`.
_EXPORTED_RECORDS = ("episode", "evidence", "knowledge", "note", "run", "step")


class Record(BaseModel):
    """A result. Fields that a newer server adds are ignored."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True, defer_build=True)


class Arguments(BaseModel):
    """What a caller sends. An unknown field is an error, and null means "not given"."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        return cls.without_nulls(data) if isinstance(data, dict) else data

    @classmethod
    def without_nulls(cls, data: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in data.items() if value is not None}


class NoArguments(Arguments):
    pass


def _not_blank(text: str) -> str:
    if not text or text.isspace():
        raise ValueError("must not be empty")
    return text


def _number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def from_json_text(value: object) -> object:
    """Models often send a list or an object as a string of JSON."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def _as_list(value: object) -> object:
    value = from_json_text(value)
    return [value] if isinstance(value, str) else value


def _distinct(items: list[str]) -> list[str]:
    return list(dict.fromkeys(items))


def _serialized_time(moment: datetime, info: SerializationInfo) -> datetime:
    return moment.astimezone(UTC) if info.context == IN_UTC else moment


Text = Annotated[str, Field(min_length=1), AfterValidator(_not_blank)]
Name = Annotated[
    str, Field(min_length=1, max_length=MAX_NAME_LENGTH), AfterValidator(_not_blank), BeforeValidator(_number_as_text)
]
Time = Annotated[datetime, BeforeValidator(parse_time)]
# A time that keeps its UTC offset, because "yesterday" counts from the speaker's own day.
LocalTime = Annotated[datetime, BeforeValidator(parse_local_time), PlainSerializer(_serialized_time)]
OffsetMinutes = Annotated[int, Field(ge=-MAX_OFFSET_MINUTES, le=MAX_OFFSET_MINUTES)]
UtcOffset = Annotated[
    Annotated[int, BeforeValidator(parse_offset), WithJsonSchema({"type": ["string", "integer"]})] | None,
    Field(description='The asker\'s UTC offset, for days such as "yesterday": +10:00, or a number of minutes.'),
]
Until = Annotated[datetime, BeforeValidator(parse_end)]
Count = Annotated[int, Field(ge=1, le=MAX_PAGE_SIZE), BeforeValidator(_not_boolean)]
OneOrMany = BeforeValidator(_as_list)
Tags = Annotated[list[Name], OneOrMany, AfterValidator(_distinct)]
JsonObject = dict[str, Any]
Clock = Callable[[], datetime]
Scope = Annotated[
    Name | None,
    Field(description="Whom this is about, such as an end user's id. A read sees that scope and the shared records."),
]
RequestId = Annotated[
    Name | None, Field(description="Any unique string. Repeating a request with the same one writes nothing twice.")
]
Cursor = Annotated[Name | None, Field(description="nextCursor from an earlier reply.")]


class Limits(Arguments):
    content_bytes: int = Field(MEGABYTE, ge=1)
    document_bytes: int = Field(32 * MEGABYTE, ge=1)
    json_depth: int = Field(64, ge=2, le=200)
    tags: int = Field(100, ge=1)
    batch: int = Field(10_000, ge=1)
    request_bytes: int = Field(64 * MEGABYTE, ge=1)

    def for_restoring(self) -> "Limits":
        """A stored trace wraps what a caller gave in a few more levels, and is a payload as large as a document."""
        return self.model_copy(update={"json_depth": self.json_depth + 40, "content_bytes": self.request_bytes})

    def check(self, limit: str, size: int, what: str) -> None:
        maximum = getattr(self, limit)
        if size > maximum:
            raise TooLargeError(f"{what} is past the limit of {maximum:,} (limits.{limit})")


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def parse_arguments(model: type[Model], data: object, limits: Limits) -> Model:
    """Arguments from a caller as a `model`, once they are known to be JSON within the limits."""
    return parse(model, plain_arguments(model, data, limits))


def plain_arguments(model: type[BaseModel], data: object, limits: Limits) -> dict[str, Any]:
    """Arguments from a caller as plain JSON values."""
    if not isinstance(data, Mapping):
        raise InvalidError(f"the arguments must be a JSON object, not {type(data).__name__}")
    structured = _structured_fields(model)
    fields = {name: from_json_text(value) if name in structured else value for name, value in data.items()}
    return _RequestChecker(limits).record(fields)


def parse(model: type[Model], data: object) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = [_describe(model, detail) for detail in error.errors(include_url=False)[:3]]
        raise InvalidError("; ".join(problems)) from None


@cache
def _structured_fields(model: type[BaseModel]) -> frozenset[str]:
    return frozenset(name for name, field in model.model_fields.items() if _is_collection(field.annotation))


def _is_collection(annotation: object) -> bool:
    return get_origin(annotation) in (list, dict) or any(map(_is_collection, get_args(annotation)))


def _count_calls(messages: Sequence[Any]) -> int:
    """The tool calls of a history in OpenAI's or Anthropic's format that has not been validated yet."""
    count = 0
    for message in messages:
        if isinstance(message, dict):
            if isinstance(calls := message.get("tool_calls"), list):
                count += len(calls)
            elif isinstance(blocks := message.get("content"), list):
                count += sum(isinstance(block, dict) and block.get("type") == "tool_use" for block in blocks)
    return count


class _RequestChecker:
    """One pass over a request that copies it as plain JSON values and stops at the first limit."""

    def __init__(self, limits: Limits, used: int = 0) -> None:
        self._limits = limits
        self._bytes = used
        self._ceiling = limits.request_bytes

    def record(self, fields: Mapping[Any, Any], place: str = "") -> dict[str, Any]:
        checked: dict[str, Any] = {}
        for name, value in fields.items():
            if type(name) is type(value) is str and name.isascii() and value.isascii():
                # The usual field, which needs no check but that of its size.
                self._count(len(name) + len(value) + 4, name)
                checked[name] = value
                continue
            if value is None and type(name) is str and name.isascii():
                self._count(len(name) + 4, name)
                checked[name] = None
                continue
            where = f"{place}{self._value(str(name), 'a field name', 0)[:80]}"
            if name == "tags" and isinstance(value, list | tuple | set):
                self._limits.check("tags", len(value), f"{where}, with {len(value):,} items,")
            if name in _CALL_FIELDS and not place and isinstance(value, list | tuple):
                self._limits.check("batch", len(value), f"{where}, with {len(value):,} calls,")
            if name == "messages" and not place and isinstance(value, list | tuple):
                self._limits.check("batch", _count_calls(value), f"the number of calls in {where}")
            if name in _BATCH_FIELDS and not place and isinstance(value, list | tuple):
                self._limits.check("batch", len(value), f"a batch of {len(value):,}")
                checked[name] = [self._item(item, f"{name}[{index}]") for index, item in enumerate(value)]
            elif name in _SMALL_FIELDS and not (place and name == "payload"):
                checked[name] = self._small_value(value, where)
            else:
                checked[name] = self._value(value, where, 0)
        return checked

    def _small_value(self, value: object, where: str) -> Any:
        """Limits a field to twice `content_bytes`, because the count is rough. The exact check follows parsing."""
        self._ceiling = min(self._bytes + 2 * self._limits.content_bytes + 2, self._limits.request_bytes)
        checked = self._value(value, where, 0)
        self._ceiling = self._limits.request_bytes
        return checked

    def _item(self, item: object, where: str) -> Any:
        if isinstance(item, BaseModel):
            item = item.model_dump(exclude_unset=True)
        if isinstance(item, Mapping) and item.get("record") in _EXPORTED_RECORDS:
            inner = _RequestChecker(self._limits.for_restoring(), self._bytes)
            checked, self._bytes = inner.record(item, f"{where}."), inner._bytes
            return checked
        return self.record(item, f"{where}.") if isinstance(item, Mapping) else self._value(item, where, 0)

    def _count(self, size: int, where: str) -> None:
        self._bytes += size
        if self._bytes > self._ceiling:
            self._limits.check("request_bytes", self._bytes, "the request")
            self._limits.check("content_bytes", self._bytes, where)

    def _value(self, value: object, where: str, depth: int) -> Any:
        self._count(byte_size(value) + 2 if isinstance(value, str) else 2, where)
        if value is None:
            return None
        if isinstance(value, str):
            if not value.isascii() and (match := LONE_SURROGATE.search(value)):
                raise InvalidError(f"{where} holds a lone surrogate (U+{ord(match[0]):X}), which is not valid Unicode")
            return value
        if isinstance(value, float) and not math.isfinite(value):
            raise InvalidError(f"{where} holds {value}, which JSON can't express")
        if isinstance(value, int) and value.bit_length() > 4096:
            raise InvalidError(f"{where} holds a number with too many digits")
        if isinstance(value, int | float):
            return value
        if isinstance(value, date):
            return value.isoformat()
        self._limits.check("json_depth", depth + 1, f"the nesting of {where}")
        if isinstance(value, BaseModel):
            # A LangChain message's role is the default value of its `type`.
            value = value.model_dump(include={"type"}) | value.model_dump(exclude_unset=True)
        if isinstance(value, list | tuple | set | frozenset):
            return [self._value(item, where, depth + 1) for item in value]
        if isinstance(value, Mapping):
            if not all(isinstance(key, str) for key in value):
                raise InvalidError(f"{where} has a key that is not a string")
            return {self._value(k, where, depth): self._value(v, where, depth + 1) for k, v in value.items()}
        raise InvalidError(f"{where} holds a {type(value).__name__}, which JSON can't express")


def _describe(model: type[BaseModel], detail: ErrorDetails) -> str:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in detail["loc"])
    place = place.lstrip(".").removesuffix(".[key]")
    match detail["type"]:
        case "missing":
            return f"{place} is required"
        case "extra_forbidden":
            known = _field_names(model, detail["loc"][:-1])
            return f"{quoted(place)} is unknown; {suggestion(detail['loc'][-1], known)}"
        case "literal_error":
            allowed = re.findall(r"'([^']*)'", detail["ctx"]["expected"])
            return f"{place} {quoted(detail['input'])} is unknown; {suggestion(detail['input'], allowed)}"
        case "string_too_short" | "too_short":
            return f"{place} must not be empty"
        case "too_long" | "string_too_long" if isinstance(detail["input"], str):
            return f"{place} has {len(detail['input']):,} characters, and may have {detail['ctx']['max_length']:,}"
        case "model_type":
            return f"{place or 'the input'} must be an object"
        case "value_error":
            return f"{place} {detail['ctx']['error']}".strip()
    return f"{place}: {detail['msg'][0].lower()}{detail['msg'][1:]}"


def _field_names(model: type[BaseModel], path: tuple[int | str, ...]) -> list[str]:
    for part in path:
        field = model.model_fields.get(str(part))
        model = (field and _model_in(field.annotation)) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
