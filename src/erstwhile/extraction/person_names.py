"""The parts of a person's name, and whether one name can be short for another."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from erstwhile.extraction.lexicon import NAMES, NOUNS, ORDINARY_WORDS, sections
from erstwhile.text.terms import fold

_LISTS = sections("people")
# Each spelling of a title, with its usual spelling.
_TITLES = {title: title for title in NOUNS["titles"]} | {
    spelling: entry.partition("=")[0]
    for section in ("male", "female", "neutral")
    for entry in _LISTS[section]
    for spelling in entry.split("=")
}
_GENDERS = {title: gender for gender in ("male", "female") for title in _LISTS[gender]}
_ROLES = frozenset(_LISTS["roles"])

_MAX_CHARACTERS = 100
_MAX_WORDS = 6
# With a shorter surname, too many first names would read as an initial and a surname.
_MIN_SURNAME_IN_HANDLE = 4
_REMARK = re.compile(r" ?(?:\([^()]*\)|<[^<>]*>)$")
_WORD = re.compile(r"[^\W\d_]+(?:['-][^\W\d_]+)*")


@dataclass(frozen=True, order=True)
class PersonName:
    """A name in lower case and without accents. A single word is taken as `first`, though it may be a surname."""

    first: str = ""
    middle: tuple[str, ...] = ()
    last: str = ""
    title: str = ""
    generation: str = ""
    is_handle: bool = field(default=False, compare=False)

    @property
    def gender(self) -> str | None:
        return _GENDERS.get(self.title)

    @property
    def is_full(self) -> bool:
        return len(self.first) > 1 and bool(self.last)

    @property
    def specificity(self) -> tuple[int, ...]:
        """A name is never short for a less specific one."""
        parts = (self.is_full, bool(self.last), bool(self.first), len("".join(self.middle)), len(self.middle))
        return (*parts, bool(self.gender), bool(self.title))

    @property
    def index_words(self) -> set[str]:
        """The words under which the name is indexed."""
        return {word for word in (self.first, self.last) if len(word) > 1}

    @property
    def lookup_words(self) -> set[str]:
        """Every name that this one can be short for, or that can be short for it, is indexed under one of these."""
        if self.is_full:
            return {self.first, self.last, self.first[0] + self.last}
        return self.index_words | ({self.first[1:]} if self.is_handle and not self.last else set())

    def can_be_short_for(self, other: "PersonName") -> bool:
        """Titles are not compared, because the same person is "Dr." and "Ms."."""
        if not self.last:
            return self.first == other.first or self._is_surname_or_handle_of(other)
        if self.last != other.last or (self.first and self.generation != other.generation):
            return False
        if self.middle and len(self.middle) != len(other.middle):
            return False
        pairs = [(self.first, other.first), *zip(self.middle, other.middle, strict=False)]
        return all(short in ("", long, long[:1]) for short, long in pairs)

    def _is_surname_or_handle_of(self, other: "PersonName") -> bool:
        if self.title or _is_first_name(self.first):
            return False
        has_handle = other.is_full and len(other.last) >= _MIN_SURNAME_IN_HANDLE
        return self.first == other.last or (self.is_handle and has_handle and self.first == other.first[0] + other.last)


def _is_first_name(word: str) -> bool:
    return word in NAMES and NAMES[word].kind == "person"


@lru_cache(maxsize=10_000)
def parse_name(spelling: str) -> PersonName | None:
    """Reads "Imogen K. Varga", "Varga, Imogen", "Dr. Varga" or "imogen.varga". Returns None for "agent-7"."""
    if len(spelling) > _MAX_CHARACTERS:
        return None
    text = _REMARK.sub("", " ".join(spelling.replace("’", "'").split())).removeprefix("@").removesuffix("'s")
    if " " not in text:
        text = text.partition("@")[0]
    is_handle = " " not in text and (text.islower() or "_" in text)
    words = _words(fold(text), is_handle)
    if not 0 < len(words) <= _MAX_WORDS or words[-1] in _ROLES or not all(map(_WORD.fullmatch, words)):
        return None
    title = generation = ""
    while len(words) > 1 and words[0] in _TITLES:
        title = max(title, _TITLES[words.pop(0)], key=lambda title: (title in _GENDERS, title))
    if len(words) > 2 and words[-1] in _LISTS["generations"]:
        generation = words.pop()
    # The surname starts at the first particle, as in "Anna van der Berg".
    starts = (at for at, word in enumerate(words) if word in _LISTS["particles"] and (at or title))
    start = next(starts, len(words) - 1)
    given, last = words[:start], " ".join(words[start:])
    if not given and (not title or title in _LISTS["before_first_name"]):
        return PersonName(first=last, title=title, is_handle=is_handle) if len(last) > 1 else None
    if is_handle and not _is_first_name(words[0]) and not ORDINARY_WORDS.isdisjoint(words):
        return None
    return PersonName("".join(given[:1]), tuple(given[1:]), last, title, generation, is_handle)


def _words(text: str, is_handle: bool) -> list[str]:
    before, _, after = text.partition(",")
    if after.strip(" .") not in (*_LISTS["generations"], *_LISTS["degrees"]):
        before, after = after, before
    words = f"{before} {after}".replace(".", " ").replace("_", " ").split()
    if is_handle and len(words) == 1:
        words = words[0].split("-")
    return words[:1] + [word for word in words[1:] if word not in _LISTS["degrees"]]
