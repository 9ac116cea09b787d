"""Ranking a changed amount or date above the value that it replaces, where no fact records the change.

A question tends to repeat the words with which a value was first given, so the first message matches it best. The
update is a later message by the same author that has another value of the same kind beside the question's words.
"""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import compress
from operator import itemgetter

from erstwhile.search.candidates import records_at
from erstwhile.search.query import ParsedQuery
from erstwhile.search.ranking import SCORE_MIDPOINT, ScoredEpisode, best_first
from erstwhile.store import Transaction
from erstwhile.text.terms import STOP_WORDS, index_terms

# How many of the best hits are searched for an update.
DEPTH = 20

_CHANGE_TERMS = frozenset(index_terms(files(__package__).joinpath("value_changes.txt").read_text("utf-8")))

_MAX_UPDATES = 2
# The first value must score within this many points of the best hit. An update need only be on a related subject.
_CLOSE_POINTS, _MIN_UPDATE_TOTAL = 1.5, SCORE_MIDPOINT - 1
_TIE_BREAK = 1e-3
# A value's context is this many content words on each side, within its sentence.
_CONTEXT_WORDS, _CONTEXT_CHARACTERS = 4, 100
_MIN_SHARED_TERMS = 2
_MAX_TERSE_TERMS = 12
_MIN_CONTEXT_SHARE = 0.5
_SAME_SUBJECT_OVERLAP = 0.75
# An update's strength is the share of the query's terms that it has in common with the first message, plus that share
# for the two values' contexts. A word of change adds to it. Without one, it is less if the old value has one.
_MIN_STRENGTH, _CHANGE_STRENGTH, _DOUBT = 1.2, 0.75, 0.4

_AMENDS = re.compile(r"(?i)(?:\w+,? )?make (?:that|it)\b")
_ASKS_FOR_VALUE = re.compile(r"(?i)^\W*(?:\w+,? )?(?:what|when|which|how (?:many|much|long|often|far|old|big|high))\b")
_ASKS_FOR_OTHER = re.compile(
    r"(?i)\b(?:was|were|had|originally|initially|first|used to|before|between|when did|in total|altogether"
    r"|would|could|can|recommend|suggest)\b"
)
_EXPECTED_KINDS = [
    (re.compile(r"(?i)^\W*when\b|\b(?:what|which) (?:day|date|time)\b|\bdeadline\b"), {"date", "time"}),
    (re.compile(r"(?i)\bpercent"), {"percent"}),
    (re.compile(r"(?i)\bhow (?:many|long|often|far|old)\b"), {"count"}),
    (
        re.compile(
            r"(?i)\b(?:how (?:much|big|high)|budget|price|cost|salary|number|amount|rate|limit|target|size|score)\b"
        ),
        {"money", "percent", "count"},
    ),
]
_NUMBER = r"\d+(?:[.,]\d+)*"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_NUMBER_WORD = "two|three|four|five|six|seven|eight|nine|ten"
_WEEKDAY = "(?:mon|tues|wednes|thurs|fri|satur|sun)day"
# What a passage's terms have if its text may have a value.
_VALUE_TERM = re.compile(rf"\d|\b(?:{_NUMBER_WORD}|{_WEEKDAY})\b")
_VALUE = re.compile(
    rf"(?P<money>[$€£¥₹] ?{_NUMBER}|\b{_NUMBER} ?(?:€|(?i:dollars|euros|usd|eur|gbp)\b))"
    rf"|(?P<percent>\b{_NUMBER} ?(?:%|percent\b))"
    r"|(?P<time>\b\d\d?(?::\d\d)? ?(?i:[ap]m)\b|\b\d\d?:\d\d\b)"
    rf"|(?P<date>\b(?:{_MONTH}\.? {_DAY}|{_DAY} (?:of )?{_MONTH}|\d{{4}}-\d\d-\d\d"
    rf"|(?i:{_WEEKDAY}))\b)(?:,? \d{{4}}\b)?"
    rf"|(?<![\w.-])(?!(?:19|20)\d\d\b)(?P<count>{_NUMBER}|(?i:{_NUMBER_WORD})\b)"
)
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n")


@dataclass(frozen=True)
class _Value:
    kind: str
    text: str
    # For a count, the content word that follows it.
    unit: str | None
    # The query's terms around it.
    context: frozenset[str]
    is_changed: bool

    def may_replace(self, old: "_Value") -> bool:
        is_alike = self.kind == old.kind and (self.unit == old.unit or not (self.unit and old.unit))
        # A later date is that of another event, unless a change is stated.
        return is_alike and bool(self.context) and (self.is_changed or self.kind not in ("date", "time"))


def asks_for_current_value(question: ParsedQuery) -> bool:
    text = question.text
    if not _ASKS_FOR_VALUE.match(text) or _ASKS_FOR_OTHER.search(text):
        return False
    return all(text[phrase.start : phrase.end].lower().startswith("this ") for phrase in question.dates)


def put_updates_first(
    tx: Transaction, ranked: Sequence[ScoredEpisode], question: ParsedQuery, excluded: Collection[int]
) -> None:
    """The episodes at the `excluded` positions are taken neither for the first value nor for an update."""
    best = best_first(ranked)[:DEPTH]
    hits = [hit for hit in best if hit.passage.traits["type"] == "message" and hit.passage.position not in excluded]
    floor = max(best[0].total - _CLOSE_POINTS, SCORE_MIDPOINT) if best else 0
    first = next((hit for hit in hits if hit.total >= floor and _has_value(hit)), None)
    later = [
        hit for hit in hits if first and _moment(hit) > _moment(first) and _is_on_same_subject(first, hit, question)
    ]
    if not (first and later):
        return
    entries = records_at(tx, [hit.passage.position for hit in (first, *later)])
    original = entries[first.passage.position]

    def values(hit: ScoredEpisode) -> list[_Value]:
        entry = entries[hit.passage.position]
        is_same_author = (entry.author, entry.scope) == (original.author, original.scope)
        return list(_values(entry.content[hit.passage.start : hit.passage.stop], question)) if is_same_author else []

    kinds = next((kinds for pattern, kinds in _EXPECTED_KINDS if pattern.search(question.text)), None)
    stated, terms = values(first), _terms(first, question)
    answers, known = _answers(stated, kinds, question), {value.text for value in stated}
    updates: list[tuple[float, bool, ScoredEpisode]] = []
    for hit in later if answers else ():
        overlap = _weight(terms & _terms(hit, question), question) / _weight(terms, question)
        changes = [
            (_strength(old, new, question), new.is_changed)
            for new in values(hit)
            if new.text not in known
            for old in answers
            if new.may_replace(old)
        ]
        # The change must be stated if the subject may be another, or the question may not be about a value at all.
        is_certain = kinds is not None and overlap >= _SAME_SUBJECT_OVERLAP
        strength, is_changed = max((pair for pair in changes if is_certain or pair[1]), default=(-math.inf, False))
        if overlap + strength >= _MIN_STRENGTH:
            updates.append((overlap + strength, is_changed, hit))
    strongest = sorted(updates, key=itemgetter(0), reverse=True)[:_MAX_UPDATES]
    top = best[0].total
    for rank, (_, _, hit) in enumerate(sorted(strongest, key=lambda update: (update[1], _moment(update[2]))), 1):
        hit.add("time", top - hit.total + rank * _TIE_BREAK)


def _has_value(hit: ScoredEpisode) -> bool:
    return bool(_VALUE_TERM.search(" ".join(hit.passage.terms[: hit.passage.traits["body"]])))


def _moment(hit: ScoredEpisode) -> tuple[int, int, int]:
    return hit.passage.traits["day"], hit.passage.traits.get("at", 0), hit.passage.position


def _terms(hit: ScoredEpisode, question: ParsedQuery) -> set[str]:
    return set(compress(question.known, hit.has_term))


def _is_on_same_subject(first: ScoredEpisode, other: ScoredEpisode, question: ParsedQuery) -> bool:
    if other.total < _MIN_UPDATE_TOTAL or not _has_value(other):
        return False
    shared = _terms(first, question) & _terms(other, question)
    missing = _terms(first, question) - shared
    slots = {slot for term, slot in _qualifiers(first.passage.terms, shared) if term in missing}
    if not shared or (
        missing and len(shared) < _MIN_SHARED_TERMS and (slots or len(missing) > 1 or not _is_terse_change(other))
    ):
        return False
    # "Room 12" is not "room 14".
    if not all(map(str.isalpha, missing)):
        return False
    # "The staging database" and "the production database" are two subjects.
    known = {*first.passage.terms, *question.weights, *_CHANGE_TERMS}
    return not any(slot in slots and term not in known for term, slot in _qualifiers(other.passage.terms, shared))


def _is_terse_change(hit: ScoredEpisode) -> bool:
    """Such a message may name its subject in one word."""
    terms = hit.passage.terms[: hit.passage.traits["body"]]
    return len(terms) <= _MAX_TERSE_TERMS and bool(_CHANGE_TERMS.intersection(terms) or _AMENDS.match(" ".join(terms)))


def _qualifiers(terms: Sequence[str], heads: Collection[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each word that qualifies one of the heads, as in "word head" or "head of word", with where it stands."""
    for index, head in enumerate(terms):
        if head in heads:
            if index and _is_word(terms[index - 1]):
                yield terms[index - 1], (head,)
            link, *rest = [term for term in terms[index + 1 : index + 5] if term not in ("the", "my", "our")] or [""]
            if link in ("of", "for", "in", "on", "at", "with") and rest and _is_word(rest[0]):
                yield rest[0], (head, link)


def _is_word(term: str) -> bool:
    return term.isalpha() and term not in STOP_WORDS


def _values(text: str, question: ParsedQuery) -> Iterator[_Value]:
    for sentence in _SENTENCE_BREAK.split(text):
        for match in _VALUE.finditer(sentence):
            kind = match.lastgroup or "date"
            after = index_terms(sentence[match.end() : match.end() + _CONTEXT_CHARACTERS])
            before = index_terms(sentence[max(match.start() - _CONTEXT_CHARACTERS, 0) : match.start()])
            near = {*[*filter(_is_word, before)][-_CONTEXT_WORDS:], *[*filter(_is_word, after)][:_CONTEXT_WORDS]}
            has_unit = kind == "count" and after and _is_word(after[0]) and sentence[match.end()] not in ",;:"
            yield _Value(
                kind,
                match[kind].lower(),
                after[0] if has_unit else None,
                frozenset(near.intersection(question.weights)),
                not _CHANGE_TERMS.isdisjoint(near - question.weights.keys()) or bool(_AMENDS.match(sentence)),
            )


def _weight(terms: Collection[str], question: ParsedQuery) -> float:
    return sum(question.weights[term] for term in terms)


def _answers(values: Sequence[_Value], kinds: set[str] | None, question: ParsedQuery) -> list[_Value]:
    """The values that may be what the question asks for."""
    values = [value for value in values if value.context and (kinds is None or value.kind in kinds)]
    floor = _MIN_CONTEXT_SHARE * max((_weight(value.context, question) for value in values), default=0)
    return [value for value in values if _weight(value.context, question) >= floor]


def _strength(old: _Value, new: _Value, question: ParsedQuery) -> float:
    """How strongly the words around two values suggest that one replaces the other."""
    share = max(_weight(new.context & old.context, question) / _weight(old.context, question), new.unit in old.context)
    return share + (_CHANGE_STRENGTH if new.is_changed else -_DOUBT * old.is_changed)
