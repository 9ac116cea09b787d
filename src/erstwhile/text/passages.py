"""Splitting long text into passages along its structure."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from semantic_text_splitter import TextSplitter

# About 200 tokens of English: inside the window of the smallest embedding models.
PASSAGE_CHARACTERS = 900
_MAX_HEADING_LENGTH = 200
_WINDOW_CHARACTERS = 20 * PASSAGE_CHARACTERS

_STRUCTURE = re.compile(
    r"^ {0,3}(?P<fence>```|~~~)"
    r"|^ {0,3}(?P<marks>#{1,6})[ \t\xa0]+(?P<title>\S[^\n]*)"
    r"|^(?P<underlined>\w[^\n]{0,200})\n(?P<line>={3,}|-{3,})[ \t\r]*$",
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Span:
    """A range of a text, and the headings above it, outermost first."""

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
    """The Markdown headings of a text. Lines inside code blocks are ignored."""
    result: list[Heading] = []
    fence = ""
    for match in _STRUCTURE.finditer(text):
        if match["fence"]:
            fence = "" if fence == match["fence"] else fence or match["fence"]
        elif not fence:
            level = len(match["marks"]) if match["marks"] else 1 + match["line"].startswith("-")
            title = (match["title"] or match["underlined"]).strip().removesuffix(f" {match['marks']}")
            result.append(Heading(match.start(), match.end(), level, title[:_MAX_HEADING_LENGTH]))
    return result


def split_passages(text: str) -> list[Span]:
    """Passages that cover all of a text's words. No passage crosses a section boundary."""
    if len(text) <= _capacity(text[: PASSAGE_CHARACTERS + 1]):
        return [Span(0, len(text))]
    spans: list[Span] = []
    for section in _sections(text):
        body = text[section.start : section.end]
        for offset, chunk in _chunks(body):
            spans.append(Span(section.start + offset, section.start + offset + len(chunk), section.heading))
    return spans


def _chunks(text: str) -> Iterator[tuple[int, str]]:
    """Splits a window at a time. For each chunk the splitter reads to the end of the line, however long that is."""
    splitter, start = TextSplitter(_capacity(text)), 0
    while start < len(text):
        end = start + _WINDOW_CHARACTERS
        chunks = [(start + offset, chunk) for offset, chunk in splitter.chunk_indices(text[start:end])]
        # The window's end may have cut the last chunk short, so the next window starts with it.
        start = chunks.pop()[0] if end < len(text) and chunks and chunks[-1][0] > start else end
        yield from chunks


def read_on(text: str, start: int, stop: int) -> str:
    """A passage, and the lines that follow if it is short. A short one often only introduces what comes next."""
    limit = start + PASSAGE_CHARACTERS
    if 2 * (stop - start) < PASSAGE_CHARACTERS:
        stop = len(text) if len(text) <= limit else max(stop, text.rfind("\n", stop, limit))
    return text[start:stop].rstrip()


def _capacity(text: str) -> int:
    # Scripts that use more bytes per character also use more tokens.
    width = len(text.encode()) / max(len(text), 1)
    return int(PASSAGE_CHARACTERS / max(width, 1))


def _sections(text: str) -> list[Span]:
    sections: list[Span] = []
    parents: list[Heading] = []
    start = body = 0
    for heading in [*headings(text), Heading(len(text), len(text), 0, "")]:
        # A heading with no text of its own joins the section that follows.
        if text[body : heading.start].strip() or heading.level == 0:
            sections.append(Span(start, heading.start, " > ".join(parent.title for parent in parents)))
            start = heading.start
        parents = [*parents[: bisect_right([parent.level for parent in parents], heading.level - 1)], heading]
        body = heading.end
    return sections
