"""JSON values as compact JSON or as plain text."""

import json
from collections.abc import Iterator

_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Each scalar in a JSON value, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, path)
    else:
        yield path, value


def compact_json(value: object) -> str:
    # Most stored lists and objects are empty, and the encoder is slow to start.
    return "[]" if value == [] else "{}" if value == {} else _COMPACT.encode(value)


def as_text(value: object) -> str:
    """A string as it is; anything else as `key: value` lines."""
    if isinstance(value, str):
        return value
    # Only the end of a path is repeated on each line, or a long key over a long list would multiply the size.
    lines = (
        f"{path[-60:]}{': ' if path else ''}{item if isinstance(item, str) else compact_json(item)}"
        for path, item in leaves(value)
    )
    return "\n".join(lines) or compact_json(value)


def labels(**values: object) -> str:
    """The values that are set, as ` name=JSON` pairs."""
    return "".join(f" {name}={compact_json(value)}" for name, value in values.items() if value)
