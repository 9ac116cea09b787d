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
_ARTICLE = re.compile(r"(?i)\b(?:the|an?) \Z")
_PLAIN_WORD = re.compile(r" [a-z]+(?![\w@-]|[.:/]\w)")
_MARKUP_NOUN = re.compile(r"(?i)[ -](?:tag|marker|element|syntax|placeholder)s?\b")
_NOTHING = re.compile(r"[\s.,;:!?)\]}'\"`]{0,20}\Z")
# Apple's logs print the tag in place of a value. Such a line has a process id, a precise time or an empty field.
_LOG_LINE = re.compile(r"\w\[\d+(?::\w+)?\]|\d:\d\d:\d\d\.\d{3}|\[com\.apple\.|\w ?= ?<private>(?:[,;)\]}]|$| \w+=)")


def without_private(text: str) -> str:
    """Replaces each private span by a placeholder. JSON text stays valid, since no span leaves its string."""
    if text.startswith(("{", "[")) and has_tag(text):
        with suppress(ValueError, RecursionError):
            cleaned = without_private_json(value := json.loads(text))
            return text if cleaned == value else json.dumps(cleaned, ensure_ascii=text.isascii())
    parts, end = [], 0
    for start, stop, _ in _spans(text):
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
        return has_tag(" ".join(map(str, value))) or any(map(has_tag, filter(None, value.values())))
    return isinstance(value, list) and any(map(has_tag, value))


def has_unclosed_tag(value: Any) -> bool:
    """Whether a tag that is never closed hides the rest of one of the strings."""
    if isinstance(value, str):
        return has_tag(value) and any(not is_closed for *_, is_closed in _spans(value))
    parts = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
    return any(map(has_unclosed_tag, parts))


def is_all_private(text: str) -> bool:
    """Whether `without_private` left nothing but placeholders."""
    return PLACEHOLDER in text and not text.replace(PLACEHOLDER, "").strip()


def _spans(text: str) -> Iterator[tuple[int, int, bool]]:
    """In order and without overlaps, each with whether it is closed. Tags may nest, and an open one hides the rest."""
    opened: list[re.Match[str]] = []
    spans: list[tuple[int, int, bool]] = []
    for tag in _TAG.finditer(text):
        if not tag[1]:
            # A type argument inside a private span must not take its closing tag.
            opened += [] if opened and tag[0] == "<Private>" and _follows_word(tag) else [tag]
        elif opened:
            opening = opened.pop()
            if not _is_ordinary_element(opening, tag):
                spans.append((opening.start(), tag.end(), True))
    spans += [(tag.start(), len(text), False) for tag in opened if not _is_mention(tag)][:1]
    end = 0
    for start, stop, is_closed in sorted(spans):
        if start >= end:
            yield start, stop, is_closed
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


def _is_mention(tag: re.Match[str]) -> bool:
    """Whether something shows that an unclosed tag is a type argument, a word or a log's redaction marker."""
    text, start, end = tag.string, tag.start(), tag.end()
    before, after = text[max(start - _SHORT, 0) : start], text[end : end + _SHORT]
    line = before.rpartition("\n")[2] + tag[0] + after.partition("\n")[0]
    is_type = tag[0] == "<Private>" and _follows_word(tag) and not after[:1].isalnum()
    is_word = _MARKUP_NOUN.match(after) or (_ARTICLE.search(before) and _PLAIN_WORD.match(after))
    is_redaction = not after[:1].isalnum() and _LOG_LINE.search(line)
    return bool(_NOTHING.match(text, end) or is_type or is_word or is_redaction or _is_quoted(tag))
