"""The JSON values that a handler and its runtime exchange."""

import json
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from erstwhile.errors import InvalidError


class Reply(dict[str, Any]):
    """A dict whose keys can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the reply has no {name!r}; its keys are {', '.join(self)}") from None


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
