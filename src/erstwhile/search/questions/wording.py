"""The role of each word of a question. The words that have none are its topic."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import get_args

from erstwhile.extraction.lexicon import sections
from erstwhile.search.questions.periods import Period, find_period
from erstwhile.text.dates import DatePhrase
from erstwhile.text.terms import STOP_WORDS, fold, query_terms
from erstwhile.types.search import Order

# A longer text is a task or a passage, in which a name or a date is not a condition on the answer.
_MAX_CHARACTERS, _MAX_WORDS = 400, 24
_MAX_PHRASE_WORDS = 5
_PUNCTUATION = "\"'`“”‘’()[]<>,;:?!*"
_TOKEN = re.compile(r"\S+")
_CLITIC = re.compile(r"(?i)(?:['’](?:s|d|m|re|ve|ll)|(?<=s)['’])$")
_NEGATION = re.compile(r"(?i)n['’]t$|^(?:cannot|cant|isnt|arent|hasnt|havent|didnt)$")
_COUNTS = frozenset({"two", "three", "four", "five", "ten", "few", "couple"})
_FILLER = dict.fromkeys(STOP_WORDS, frozenset(["filler"]))
_RECORD_NOUNS = ("commit", "change", "ticket", "decision", "message", "document", "speech")


@dataclass(frozen=True)
class Word:
    text: str
    # Folded, and without a possessive or a contracted verb.
    key: str
    start: int
    is_possessive: bool
    roles: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Wording:
    text: str
    words: Sequence[Word]
    period: Period | None

    def has(self, *roles: str) -> bool:
        return any(not word.roles.isdisjoint(roles) for word in self.words)

    def at(self, index: int) -> Word:
        return self.words[index] if 0 <= index < len(self.words) else _BOUNDARY

    def with_role(self, indexes: Collection[int], role: str) -> "Wording":
        """Gives these words one role in place of those they had."""
        roles = frozenset([role])
        words = [replace(word, roles=roles) if index in indexes else word for index, word in enumerate(self.words)]
        has_period = any("date" in word.roles for word in words)
        return Wording(self.text, words, self.period if has_period else None)

    @property
    def unexplained(self) -> list[int]:
        return [index for index, word in enumerate(self.words) if not word.roles]

    @property
    def topic(self) -> list[str]:
        """The search terms of the words that have no role."""
        return query_terms(" ".join(self.words[index].text for index in self.unexplained))

    @property
    def names_topic(self) -> bool:
        """Whether an unexplained word stands where a topic would. Any other may be a way of asking."""
        before = ("introduces_topic", "determiner", "change", "activity", "person")
        return any(not self.at(index - 1).roles.isdisjoint(before) for index in self.unexplained)

    @property
    def order(self) -> Order | None:
        orders: set[Order] = {order for order in get_args(Order) if self.has(order)}
        return orders.pop() if len(orders) == 1 else None

    @property
    def is_instruction(self) -> bool:
        """Whether it starts as "revert the last commit" and "update setup.py" do."""
        first, second = self.at(0), self.at(1)
        is_verb = not first.roles or not first.roles.isdisjoint(("commit", "change", "activity", "creation"))
        has_object = not second.roles.isdisjoint(("determiner", "latest", "first", "file", "date"))
        is_inflected = first.key.endswith(("s", "ed", "ing", "history", "log", "activity"))
        return is_verb and has_object and not (is_inflected or first.is_possessive or first.key == "do")


_BOUNDARY = Word("", "", 0, False, frozenset(["boundary"]))


@cache
def _phrases() -> dict[str, frozenset[str]]:
    roles: defaultdict[str, set[str]] = defaultdict(set)
    for role, entries in sections("questions").items():
        for entry in entries:
            roles[entry].add(role)
    return {phrase: frozenset(names) for phrase, names in roles.items()}


def read(text: str, dates: Sequence[DatePhrase], now: datetime) -> Wording | None:
    """None for a text that is too long to be one question."""
    if len(text) > _MAX_CHARACTERS or not 0 < len(words := list(_words(text))) <= _MAX_WORDS:
        return None
    period = find_period(text, dates, now) if dates else None
    wording = Wording(text, _with_listed_roles(words), period)
    if period:
        dated = [index for index, word in enumerate(words) if period.start <= word.start < period.end]
        wording = wording.with_role(dated, "date")
    elif dates:
        wording = wording.with_role(
            [index for index, word in enumerate(words) if word.start == dates[0].start], "uncertain"
        )
    return _in_context(wording)


def _words(text: str) -> Iterator[Word]:
    for token in _TOKEN.finditer(text):
        bare = token[0].lstrip(_PUNCTUATION)
        start = token.end() - len(bare)
        is_plural_possessive = bare.endswith(("s'", "s’")) and start == token.start()
        bare = bare.rstrip(_PUNCTUATION + ".")
        word = _CLITIC.sub("", bare)
        if any(map(str.isalnum, word)):
            key = "not" if _NEGATION.search(word) else fold(word)
            yield Word(word, key, start, is_plural_possessive or bare[len(word) + 1 :].lower() == "s")


def phrase_spans(
    keys: Sequence[str], phrases: Mapping[str, frozenset[str]]
) -> Iterator[tuple[int, int, frozenset[str]]]:
    """Divides words into the longest listed phrases and single words, each with its start, stop and roles."""
    start = 0
    while start < len(keys):
        stops = range(min(start + _MAX_PHRASE_WORDS, len(keys)), start, -1)
        stop = next((stop for stop in stops if " ".join(keys[start:stop]) in phrases), start + 1)
        yield start, stop, phrases.get(" ".join(keys[start:stop]), frozenset())
        start = stop


def _with_listed_roles(words: Sequence[Word]) -> list[Word]:
    return [
        Word(word.text, word.key, word.start, word.is_possessive, roles or _FILLER.get(word.key, roles))
        for start, stop, roles in phrase_spans([word.key for word in words], _phrases())
        for word in words[start:stop]
    ]


def _in_context(wording: Wording) -> Wording:
    """Corrects the roles that depend on the neighbouring words."""
    for index, word in enumerate(wording.words):
        before, after = wording.at(index - 1), wording.at(index + 1)
        if (word.key.isdigit() or word.key in _COUNTS) and not before.roles.isdisjoint(("latest", "first")):
            wording = wording.with_role([index], "filler")
        elif word.key[0].isdigit() and not word.roles and "date" in wording.at(index + 2).roles | after.roles:
            # Part of a date that wasn't recognised, as in "3 to 7 March".
            wording = wording.with_role([index], "uncertain")
        elif word.key == "do" and after.key in ("i", "we", "you", "they"):
            wording = wording.with_role([index], "filler")
    return wording


def without_adjectives(wording: Wording) -> Wording:
    """In "the first run" the order belongs to the topic, but in "the first parser commit" it doesn't."""
    for index, word in enumerate(wording.words):
        if word.roles.isdisjoint(("latest", "first")) or wording.at(index + 1).roles:
            continue
        noun = next((later for later in wording.words[index + 1 :] if later.roles), _BOUNDARY)
        if noun.roles.isdisjoint(_RECORD_NOUNS) and "file" not in noun.roles:
            wording = wording.with_role([index], "uncertain")
    return wording
