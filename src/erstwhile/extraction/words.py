"""A text as a list of words, each with what the rules ask about its surroundings."""

import re
from typing import NamedTuple

from erstwhile.model.extraction import EntityKind
from erstwhile.text.terms import fold


class Named(NamedTuple):
    start: int
    end: int
    kind: EntityKind


class Word(NamedTuple):
    """`text` and `end` leave out a final "'s"."""

    text: str
    folded: str
    start: int
    end: int
    # Only a space lies between this word and the one before.
    joined: bool
    # It stands where any word would have a capital.
    opens: bool

    @property
    def capitalised(self) -> bool:
        return self.text[0].isupper() and not self.text.isupper()


_WORD = re.compile(r"((?:(?<!\S)\.(?=NET\b))?\w+(?:(?:[-.&]|'(?!s\b))\w+)*(?:\+\+\d*|#\d*|\+)?)(?:'s\b)?")
_INSIDE_SENTENCE = re.compile(r"\x00*[,;]? (?:\x00+,? )*[(&]? ?|/")


def split_words(text: str) -> list[Word]:
    words: list[Word] = []
    position = 0
    for match in _WORD.finditer(text):
        between = text[position : match.start()]
        joined = between == " " and bool(words) and words[-1].end == position
        opens = not words or not (joined or _INSIDE_SENTENCE.fullmatch(between))
        words.append(Word(match[1], fold(match[1]), *match.span(1), joined, opens))
        position = match.end()
    return words
