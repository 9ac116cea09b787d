"""Removing the text that a user has put inside `<private>` tags."""

import re
from typing import Any

from erstwhile.text.masking import map_strings

PLACEHOLDER = "[private]"
_TAG = re.compile(r"<(/?)private\s*>", re.IGNORECASE)


def without_private(text: str) -> str:
    """Replaces each private span by a placeholder. Tags may nest, and one that is never closed hides the rest."""
    parts, depth, start = [], 0, 0
    for tag in _TAG.finditer(text):
        if not tag[1]:
            parts += [] if depth else [text[start : tag.start()], PLACEHOLDER]
            depth += 1
        elif depth:
            depth, start = depth - 1, tag.end()
    return "".join(parts) + ("" if depth else text[start:])


def without_private_json(value: Any) -> Any:
    return map_strings(value, lambda text, _: without_private(text))
