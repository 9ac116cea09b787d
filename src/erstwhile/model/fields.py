"""The base classes and field types of arguments and results."""

import json
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from erstwhile.text.times import parse_end, parse_time

# Names are indexed, and PostgreSQL's index rows hold about 2,700 bytes.
LONGEST_NAME = 500
LARGEST_PAGE = 10_000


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
    def _drop_nulls(cls, given: Any) -> Any:
        return cls.without_nulls(given) if isinstance(given, dict) else given

    @classmethod
    def without_nulls(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in given.items() if value is not None}


class Nothing(Arguments):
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


Text = Annotated[str, Field(min_length=1), AfterValidator(_not_blank)]
Name = Annotated[
    str, Field(min_length=1, max_length=LONGEST_NAME), AfterValidator(_not_blank), BeforeValidator(_number_as_text)
]
Time = Annotated[datetime, BeforeValidator(parse_time)]
Until = Annotated[datetime, BeforeValidator(parse_end)]
Count = Annotated[int, Field(ge=1, le=LARGEST_PAGE), BeforeValidator(_not_boolean)]
OneOrMany = BeforeValidator(_as_list)
Tags = Annotated[list[Name], OneOrMany, AfterValidator(_distinct)]
JsonObject = dict[str, Any]
Scope = Annotated[
    Name | None,
    Field(description="Whom this is about, such as an end user's id. A read sees that scope and the shared records."),
]
RequestId = Annotated[
    Name | None, Field(description="Any unique string. Repeating a request with the same one writes nothing twice.")
]
Cursor = Annotated[Name | None, Field(description="nextCursor from an earlier reply.")]
