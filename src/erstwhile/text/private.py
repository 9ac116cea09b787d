"""Removing the text that a user has put inside `<private>` tags."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from erstwhile.text.masking import map_strings

PLACEHOLDER = "[private]"

# A tool call's arguments are often JSON text, in which some encoders escape these characters.
_TAG = re.compile(r"(?:<|\\u003c)(\\?/)?private\s{0,20}(?:>|\\u003e)", re.IGNORECASE)
_FIRST_LETTER = re.compile("(?<=[</])p(?=rivate)", re.IGNORECASE)
_QUOTES = "`'\""
# What an XML flag or an example in a manual holds.
_HARMLESS = re.compile(r"\s*(?:true|false|\.\.\.|…)?\s*", re.IGNORECASE)
_MARKUP = re.compile(r"\s*[<{]")
_SHORT = 200


def without_private(text: str) -> str:
    """Replaces each private span by a placeholder. JSON text stays valid, since no span leaves its string."""
    if text.startswith(("{", "[")) and has_tag(text):
        with suppress(ValueError, RecursionError):
            cleaned = without_private_json(value := json.loads(text))
            return text if cleaned == value else json.dumps(cleaned, ensure_ascii=text.isascii())
    parts, end = [], 0
    for start, stop in _spans(text):
        parts += [text[end:start], PLACEHOLDER]
        end = stop
    return "".join([*parts, text[end:]]) if parts else text


def without_private_json(value: Any) -> Any:
    """`without_private` for every string and key. A value that has no tag is returned itself."""
    return map_strings(value, lambda text, _: without_private(text)) if has_tag(value) else value


def escape_tags(json_text: str) -> str:
    """Equivalent JSON in which no tag is recognised, for text that is already clean and is stored in pieces."""
    return _FIRST_LETTER.sub(lambda letter: f"\\u{ord(letter[0]):04x}", json_text)


def has_tag(value: Any) -> bool:
    """A quick test, since every write makes it. A tag need not open a private span."""
    if isinstance(value, str):
        return ("<" in value or "\\u" in value) and bool(_TAG.search(value))
    if isinstance(value, dict):
        return any(map(has_tag, value)) or any(map(has_tag, value.values()))
    return isinstance(value, list) and any(map(has_tag, value))


def is_all_private(text: str) -> bool:
    """Whether `without_private` left nothing but placeholders."""
    return PLACEHOLDER in text and not text.replace(PLACEHOLDER, "").strip()


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """In order and without overlaps. Tags may nest, and one that is never closed can hide the rest of the text."""
    opened: list[re.Match[str]] = []
    spans: list[tuple[int, int]] = []
    for tag in _TAG.finditer(text):
        if not tag[1]:
            # A type argument inside a private span must not take its closing tag.
            opened += [] if opened and tag[0] == "<Private>" and _follows_word(tag) else [tag]
        elif opened:
            opening = opened.pop()
            if not _is_ordinary_element(opening, tag):
                spans.append((opening.start(), tag.end()))
    spans += [(tag.start(), len(text)) for tag in opened if not _is_in_passing(tag)][:1]
    end = 0
    for start, stop in sorted(spans):
        if start >= end:
            yield start, stop
            end = stop


def _follows_word(tag: re.Match[str]) -> bool:
    before = tag.string[max(tag.start() - 2, 0) : tag.start()]
    return before[-1:].isascii() and before[-1:].isalnum() and before != "\\n"


def _is_quoted(tag: re.Match[str]) -> bool:
    before, after = tag.string[tag.start() - 1 : tag.start()], tag.string[tag.end() : tag.end() + 1]
    return bool(before) and before == after and before in _QUOTES


def _is_ordinary_element(opening: re.Match[str], closing: re.Match[str]) -> bool:
    """Whether a pair of tags is only mentioned, holds a flag, or is a JSX component around other markup."""
    text, start, stop = opening.string, opening.end(), closing.start()
    is_component = opening[0] == "<Private>" and bool(_MARKUP.match(text, start, min(stop, start + _SHORT)))
    is_harmless = stop - start <= _SHORT and bool(_HARMLESS.fullmatch(text, start, stop))
    return is_component or is_harmless or (_is_quoted(opening) and _is_quoted(closing))


def _is_in_passing(tag: re.Match[str]) -> bool:
    """Whether a tag reads as a type argument (`List<Private>`) or as a word ("the <private> tag", a macOS log)."""
    text, start, end = tag.string, tag.start(), tag.end()
    before, after = text[max(start - _SHORT, 0) : start], text[end : end + 1]
    starts_line = not before.rpartition("\n")[2].strip()
    is_word = not starts_line and (after.isspace() or after in ".,;:)]}'\"`")
    return not after or is_word or _follows_word(tag) or _is_quoted(tag)
