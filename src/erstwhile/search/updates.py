"""Ranking a changed amount or date above the value that it replaces, where no fact records the change.

A question tends to repeat the words with which a value was first given, so the first message matches it best. The
update is a later message by the same author that has another value of the same kind beside the question's words.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from erstwhile.extraction.lexicon import sections
from erstwhile.log.index import indexed_at
from erstwhile.search.chats import ASSISTANT_MARKERS, is_by
from erstwhile.search.query import ParsedQuery
from erstwhile.search.ranking import SCORE_MIDPOINT, ScoredEpisode, best_first
from erstwhile.store import Transaction
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.types.episodes import LogEntry

# How many of the best hits are searched for an update.
DEPTH = 20

CHANGE_TERMS = frozenset(
    term
    for section in ("changes", "endings", "change_words")
    for entry in sections("assertion_words")[section]
    if " " not in entry
    for term in index_terms(entry)
)
_VALUE_CHANGE_TERMS = CHANGE_TERMS | set(index_terms("adjust improve postpone correction actually"))

_MAX_UPDATES = 2
# The first value must score within this many points of the best hit, and an update within this many of the first value.
_CLOSE_POINTS, _MAX_POINTS_BELOW = 1.5, 6.0
_TIE_BREAK = 1e-3
# A value's context is this many content words on each side, within its sentence.
_CONTEXT_WORDS, _CONTEXT_CHARACTERS = 4, 100
_MIN_SHARED_TERMS = 2
_MIN_CONTEXT_SHARE = 0.5

_ASKS_FOR_VALUE = re.compile(r"(?i)^\W*(?:\w+,? )?(?:what|when|which|how (?:many|much|long|often|far|old|big|high))\b")
_ASKS_FOR_OTHER = re.compile(
    r"(?i)\b(?:was|were|had|originally|initially|first|used to|before|between|would|could|can|recommend|suggest)\b"
    r"|\bwhen did\b"
)
_EXPECTED_KINDS = [
    (re.compile(r"(?i)^\W*when\b|\b(?:what|which) (?:day|date|time)\b|\bdeadline\b"), {"date", "time"}),
    (re.compile(r"(?i)\bpercent"), {"percent"}),
    (re.compile(r"(?i)\bhow (?:many|long|often|far|old)\b"), {"count"}),
    (re.compile(r"(?i)\b(?:how much|budget|price|cost|salary)\b"), {"money", "percent", "count"}),
]
_NUMBER = r"\d+(?:[.,]\d+)*"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_VALUE = re.compile(
    rf"(?P<money>[$€£¥₹] ?{_NUMBER}|\b{_NUMBER} ?(?:€|(?i:dollars|euros|usd|eur|gbp)\b))"
    rf"|(?P<percent>\b{_NUMBER} ?(?:%|percent\b))"
    r"|(?P<time>\b\d\d?(?::\d\d)? ?(?i:[ap]m)\b|\b\d\d?:\d\d\b)"
    rf"|(?P<date>\b(?:{_MONTH}\.? {_DAY}|{_DAY} (?:of )?{_MONTH}|\d{{4}}-\d\d-\d\d"
    r"|(?i:(?:mon|tues|wednes|thurs|fri|satur|sun)day))\b)(?:,? \d{4}\b)?"
    rf"|(?<![\w.-])(?!(?:19|20)\d\d\b)(?P<count>{_NUMBER}|(?i:two|three|four|five|six|seven|eight|nine|ten|twelve)\b)"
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

    def is_like(self, other: "_Value") -> bool:
        return self.kind == other.kind and (self.unit == other.unit or not (self.unit and other.unit))


def asks_for_current_value(question: ParsedQuery) -> bool:
    return (
        not question.dates and bool(_ASKS_FOR_VALUE.match(question.text)) and not _ASKS_FOR_OTHER.search(question.text)
    )


def put_updates_first(
    tx: Transaction, ranked: Sequence[ScoredEpisode], question: ParsedQuery, settled: Collection[int]
) -> None:
    """`settled` are the positions of the sources of facts, whose changes are known."""
    best = best_first(ranked)[:DEPTH]
    hits = [hit for hit in best if _may_state_value(hit) and hit.passage.position not in settled]
    if len(hits) < 2 or hits[0].total < max(best[0].total - _CLOSE_POINTS, SCORE_MIDPOINT):
        return
    first = hits[0]
    later = [hit for hit in hits[1:] if _is_on_same_subject(first, hit, question)]
    entries = indexed_at(tx, [hit.passage.position for hit in (first, *later)]) if later else {}
    if not (
        later := [hit for hit in later if _follows(entries[hit.passage.position], entries[first.passage.position])]
    ):
        return

    def values(hit: ScoredEpisode) -> list[_Value]:
        text = entries[hit.passage.position].content[hit.passage.start : hit.passage.stop]
        return list(_values(text, question))

    stated = values(first)
    answers, known = _answers(stated, question), {value.text for value in stated}
    strengths = [
        max(
            (_strength(old, new, question) for new in values(hit) if new.text not in known for old in answers),
            default=0,
        )
        for hit in later
    ]
    updates = sorted((row for row, strength in enumerate(strengths) if strength), key=lambda row: -strengths[row])
    for rank, row in enumerate(updates[:_MAX_UPDATES]):
        later[row].add("time", first.total - later[row].total + (_MAX_UPDATES - rank) * _TIE_BREAK)


def _may_state_value(hit: ScoredEpisode) -> bool:
    return hit.passage.traits["type"] == "message" and not is_by(ASSISTANT_MARKERS, hit.passage)


def _follows(later: LogEntry, first: LogEntry) -> bool:
    is_same_author = (later.author, later.scope) == (first.author, first.scope)
    return is_same_author and (later.timestamp, later.position) > (first.timestamp, first.position)


def _is_on_same_subject(first: ScoredEpisode, other: ScoredEpisode, question: ParsedQuery) -> bool:
    if first.total - other.total > _MAX_POINTS_BELOW:
        return False
    matches = list(zip(question.known, first.has_term, other.has_term, strict=True))
    shared = {term for term, in_first, in_other in matches if in_first and in_other}
    missing = {term for term, in_first, in_other in matches if in_first and not in_other}
    if not shared or (missing and len(shared) < _MIN_SHARED_TERMS):
        return False
    # "The staging database" and "the production database" are two subjects.
    slots = {slot for term, slot in _qualifiers(first.passage.terms, shared) if term in missing}
    known = {*first.passage.terms, *question.weights, *_VALUE_CHANGE_TERMS}
    return not any(slot in slots and term not in known for term, slot in _qualifiers(other.passage.terms, shared))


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
                not _VALUE_CHANGE_TERMS.isdisjoint(near - question.weights.keys()),
            )


def _weight(terms: Collection[str], question: ParsedQuery) -> float:
    return sum(question.weights[term] for term in terms)


def _answers(values: Sequence[_Value], question: ParsedQuery) -> list[_Value]:
    """The values that may be what the question asks for."""
    kinds = next((kinds for pattern, kinds in _EXPECTED_KINDS if pattern.search(question.text)), None)
    values = [value for value in values if value.context and (kinds is None or value.kind in kinds)]
    floor = _MIN_CONTEXT_SHARE * max((_weight(value.context, question) for value in values), default=0)
    return [value for value in values if _weight(value.context, question) >= floor]


def _strength(old: _Value, new: _Value, question: ParsedQuery) -> float:
    """How strongly the wording suggests that one value replaces another, or 0."""
    if not (new.context and new.is_like(old)):
        return 0
    share = _weight(new.context & old.context, question) / _weight(old.context, question)
    is_same_thing = share >= _MIN_CONTEXT_SHARE or new.unit in old.context
    return share + new.is_changed if new.is_changed or is_same_thing else 0
