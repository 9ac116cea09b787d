"""Finding credentials in text and JSON, and replacing them with a marker, in linear time."""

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

_MIN_TEXT_LENGTH = 6
# Masking one value can reveal the syntax around another. Real text needs only one pass.
_MAX_PASSES = 4
_LOOKAHEAD = 4000
_ESCAPE = re.compile(r"(?:\x1b|\\u001b)\[[\d;]{0,20}m|\\(?<!\\\\)\\*+[nrt]")
_PAIR_NAMES = ("name", "key", "Name", "Key", "ParameterKey", "predicate")
_PAIR_VALUES = frozenset({"value", "Value", "ParameterValue", "object"})


def mask(text: str, name: str = "") -> str:
    """The text with its credentials replaced. `name` is the field that contains the text, if any."""
    for _ in range(_MAX_PASSES):
        if not (secrets := find_secrets(text, name)):
            break
        text = replace(text, secrets)
    return text


def mask_excerpt(text: str) -> str:
    """Like `mask`, for a passage that may begin in the middle of a private key."""
    return mask(replace(text, tokens.leading_key_lines(text)))


def mask_start(text: str, length: int) -> str:
    """The first characters of the masked text. The cost doesn't depend on the length of the rest."""
    return mask(text[: length + _LOOKAHEAD])[:length]


def mask_json(value: Any) -> Any:
    """`mask` for every string in a JSON value, each under the name of its field."""
    return map_strings(value, mask)


def count_masked(before: Any, after: Any) -> int:
    """How many secrets were replaced between a text or JSON value and its masked form."""
    return max(0, _count_markers(after) - _count_markers(before))


def find_secrets(text: str, name: str = "") -> list[Secret]:
    """The credentials in a text, in order and without overlaps."""
    field_kind = assignments.field_kind(name, text) if name else None
    if field_kind:
        return [Secret(0, len(text), field_kind)]
    if len(text) < _MIN_TEXT_LENGTH:
        return []
    view = _unescaped(text)
    lowered = view.lower()
    if len(lowered) != len(view):
        lowered = view.encode("ascii", "replace").decode().lower()
    secrets = [*tokens.find(view), *protocols.find(text, view, lowered), *assignments.find(text, view, lowered)]
    return _merge_overlaps([*secrets, *protocols.find_in_markdown(view, lowered)])


def replace(text: str, secrets: list[Secret]) -> str:
    parts, end = [], 0
    for secret in _merge_overlaps(secrets):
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
            # Two keys that become equal when masked must both keep their values.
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


def _merge_overlaps(secrets: list[Secret]) -> list[Secret]:
    merged: list[Secret] = []
    for secret in sorted(secrets, key=lambda secret: (secret.start, secret.kind == "API key")):
        if not merged or secret.start >= merged[-1].end:
            merged.append(secret)
        elif secret.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=secret.end)
    return merged


def _count_markers(value: Any) -> int:
    if isinstance(value, str):
        return value.count(MASK)
    if isinstance(value, dict):
        return sum(_count_markers(key) + _count_markers(item) for key, item in value.items())
    return sum(map(_count_markers, value)) if isinstance(value, list | tuple) else 0
