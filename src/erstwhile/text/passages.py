"""JSON values as plain text, and splitting long text into passages along its structure."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from semantic_text_splitter import TextSplitter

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


# About 200 tokens of English: inside the window of the smallest embedding models.
PASSAGE_CHARACTERS = 900
_LONGEST_HEADING = 200

_STRUCTURE = re.compile(
    r"^ {0,3}(?P<fence>```|~~~)"
    r"|^ {0,3}(?P<marks>#{1,6})[ \t\xa0]+(?P<title>\S[^\n]*)"
    r"|^(?P<underlined>\w[^\n]{0,200})\n(?P<line>={3,}|-{3,})[ \t\r]*$",
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of a text, and the headings above it, outermost first."""

    start: int
    end: int
    heading: str = ""


@dataclass(frozen=True, slots=True)
class Heading:
    start: int
    end: int
    level: int
    title: str


def headings(text: str) -> list[Heading]:
    """The Markdown headings of a text, leaving out what only looks like one in a code block."""
    found: list[Heading] = []
    fence = ""
    for match in _STRUCTURE.finditer(text):
        if match["fence"]:
            fence = "" if fence == match["fence"] else fence or match["fence"]
        elif not fence:
            level = len(match["marks"]) if match["marks"] else 1 + match["line"].startswith("-")
            title = (match["title"] or match["underlined"]).strip().removesuffix(f" {match['marks']}")
            found.append(Heading(match.start(), match.end(), level, title[:_LONGEST_HEADING]))
    return found


def split_passages(text: str) -> list[Span]:
    """Passages that cover all of a text's words. None crosses from one section into the next."""
    if len(text) <= _capacity(text[: PASSAGE_CHARACTERS + 1]):
        return [Span(0, len(text))]
    spans: list[Span] = []
    for section in _sections(text):
        body = text[section.start : section.end]
        for offset, chunk in TextSplitter(_capacity(body)).chunk_indices(body):
            spans.append(Span(section.start + offset, section.start + offset + len(chunk), section.heading))
    return spans


def _capacity(text: str) -> int:
    # Scripts that take more bytes a character also take more tokens.
    width = len(text.encode()) / max(len(text), 1)
    return int(PASSAGE_CHARACTERS / max(width, 1))


def _sections(text: str) -> list[Span]:
    sections: list[Span] = []
    above: list[Heading] = []
    start = body = 0
    for heading in [*headings(text), Heading(len(text), len(text), 0, "")]:
        # A heading with no text of its own joins the section that follows.
        if text[body : heading.start].strip() or heading.level == 0:
            sections.append(Span(start, heading.start, " > ".join(h.title for h in above)))
            start = heading.start
        above = [*above[: bisect_right([h.level for h in above], heading.level - 1)], heading]
        body = heading.end
    return sections
