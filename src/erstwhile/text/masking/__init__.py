"""Finding credentials in text and JSON, and replacing them with a marker. It takes linear time."""

import re
from collections.abc import Callable
from typing import Any

from erstwhile.text.masking import assignments, protocols, tokens
from erstwhile.text.masking.values import MASK, Secret

__all__ = [
    "MASK",
    "Secret",
    "count_masked",
    "find_secrets",
    "map_strings",
    "mask",
    "mask_excerpt",
    "mask_json",
    "mask_start",
    "replace",
]

_SHORTEST = 6
# Masking a value can reveal the syntax around another. Real text settles in one pass.
_PASSES = 4
_LOOKAHEAD = 4000
_ESCAPE = re.compile(r"(?:\x1b|\\u001b)\[[\d;]{0,20}m|\\(?<!\\\\)\\*+[nrt]")
_PAIR_NAMES = ("name", "key", "Name", "Key", "ParameterKey", "predicate")
_PAIR_VALUES = frozenset({"value", "Value", "ParameterValue", "object"})


def mask(text: str, name: str = "") -> str:
    """The text with its credentials replaced, and all else kept. `name` is the field that holds the text, if any."""
    for _ in range(_PASSES):
        if not (secrets := find_secrets(text, name)):
            break
        text = replace(text, secrets)
    return text


def mask_excerpt(text: str) -> str:
    """As `mask`, for a passage that may begin in the middle of a private key."""
    return mask(replace(text, tokens.leading_key_lines(text)))


def mask_start(text: str, most: int) -> str:
    """The first characters of the masked text, at a cost that doesn't grow with the rest."""
    return mask(text[: most + _LOOKAHEAD])[:most]


def mask_json(value: Any) -> Any:
    """`mask` for every string in a JSON value, each under the name of its field."""
    return map_strings(value, mask)


def count_masked(before: Any, after: Any) -> int:
    """How many secrets were replaced between a text or JSON value and its masked form."""
    return max(0, _markers(after) - _markers(before))


def find_secrets(text: str, name: str = "") -> list[Secret]:
    """The credentials in a text, in order and without overlaps."""
    is_secret_field = assignments.field_kind(name, text) if name else None
    if is_secret_field:
        return [Secret(0, len(text), is_secret_field)]
    if len(text) < _SHORTEST:
        return []
    view = _unescaped(text)
    lowered = view.lower()
    if len(lowered) != len(view):
        lowered = view.encode("ascii", "replace").decode().lower()
    found = [*tokens.find(view), *protocols.find(text, view, lowered), *assignments.find(text, view, lowered)]
    return _merged([*found, *protocols.find_in_markdown(view, lowered)])


def replace(text: str, secrets: list[Secret]) -> str:
    parts, end = [], 0
    for secret in _merged(secrets):
        parts += [text[end : secret.start], secret.quote, MASK, secret.quote]
        end = secret.end
    return "".join([*parts, text[end:]])


def map_strings(value: Any, change: Callable[[str, str], str], name: str = "") -> Any:
    """A JSON value with `change(text, name of its field)` applied to every string and key."""
    if isinstance(value, str):
        return change(value, name)
    if isinstance(value, list):
        return [map_strings(item, change, name) for item in value]
    if isinstance(value, dict):
        paired = next((value[field] for field in _PAIR_NAMES if isinstance(value.get(field), str)), "")
        result: dict[Any, Any] = {}
        for key, item in value.items():
            new_key = change(key, "") if isinstance(key, str) else key
            # Two keys that are masked alike must both keep their values.
            while new_key != key and (new_key in result or new_key in value):
                new_key = f"{new_key} {len(result)}"
            result[new_key] = map_strings(item, change, paired if key in _PAIR_VALUES else str(key))
        return result
    if name and type(value) is int and assignments.field_kind(name, str(value)):
        return MASK if change(str(value), name) == MASK else value
    return value


def _unescaped(text: str) -> str:
    """The text with escaped line breaks, tabs and colour codes as white space of the same length."""
    if "\\" not in text and "\x1b" not in text:
        return text
    return _ESCAPE.sub(lambda match: {"n": "\n", "r": "\r"}.get(match[0][-1], " ").rjust(len(match[0])), text)


def _merged(secrets: list[Secret]) -> list[Secret]:
    merged: list[Secret] = []
    for secret in sorted(secrets, key=lambda secret: (secret.start, secret.kind == "API key")):
        if not merged or secret.start >= merged[-1].end:
            merged.append(secret)
        elif secret.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=secret.end)
    return merged


def _markers(value: Any) -> int:
    if isinstance(value, str):
        return value.count(MASK)
    if isinstance(value, dict):
        return sum(_markers(key) + _markers(item) for key, item in value.items())
    return sum(map(_markers, value)) if isinstance(value, list | tuple) else 0
