"""Query parsing: the subject, and any author, date, exact name or expected kind of answer."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from erstwhile.search.languages import Inflections, inflections_of
from erstwhile.store import Transaction
from erstwhile.text.dates import DatePhrase, find_dates
from erstwhile.text.terms import (
    ASKS_WHY,
    STOP_WORDS,
    author_marker,
    exact_terms,
    fold,
    idf,
    index_terms,
    name_part_marker,
    query_terms,
)

_MAX_CHARACTERS = 4000
_MAX_TERMS = 200
_MAX_NAME_WORDS = 40

_WORD = re.compile(r"(?P<at>@)?(?P<name>\w[\w.@-]*\w|\w)(?P<possessive>['’]s?\b)?")
_ASKS_TIME = re.compile(r"(?i)^\W*when\b|\bhow long\b|\b(?:what|which) (?:year|month|day|date|time)\b")
_ASKS_NAME = re.compile(r"(?i)\b(?:where|who|which|name)\b")
_WHY_OPENING = re.compile(r"(?i)^(?:why|how come)(?: (?:do|did|does|is|are|was|were))?(?: we)? (?=\w)")
_WE = re.compile(r"(?i)\bwe\b")
# Every decision chooses or moves to something, so these words don't identify the subject of a "why" question.
_DECISION_TERMS = frozenset(
    index_terms("choose decide decision pick move switch go adopt use opt reason rationale instead")
)
_DECISION_TERM_WEIGHT = 0.25


@dataclass(frozen=True)
class Author:
    """An author named in the query: the markers on their episodes, and the terms and words of the name."""

    markers: frozenset[str]
    terms: frozenset[str]
    words: frozenset[str]


@dataclass(frozen=True)
class ParsedQuery:
    text: str
    # The query without the first author's name, which selects whose text to search and is not part of that text.
    topic: str
    weights: dict[str, float]
    # The terms that identify the subject.
    subject: frozenset[str]
    # The terms that occur in the workspace, rarest first.
    known: list[str]
    # The terms of exact names, each with whether it is certainly a code name.
    exact: dict[str, bool]
    authors: list[Author]
    dates: list[DatePhrase]
    asks_time: bool
    asks_name: bool
    asks_why: bool
    # Whether it asks for the reason of a choice, as opposed to the cause of an event.
    asks_choice: bool = False
    inflections: Inflections = field(default_factory=Inflections)


def parse_query(tx: Transaction, query: str, now: datetime) -> ParsedQuery:
    query = query[:_MAX_CHARACTERS]
    terms = query_terms(query)[:_MAX_TERMS]
    words = [word for word in _WORD.finditer(query) if _may_be_a_name(word)][:_MAX_NAME_WORDS]
    lookup_terms = {*terms, *(author_marker(word["name"]) for word in words)}
    lookup_terms |= {name_part_marker(word["name"]) for word in words if _is_marked(word)}
    counts = tx.store.frequencies(tx, sorted(lookup_terms)) if lookup_terms else {}
    named = _authors(words, counts)
    topic = query
    if named and set(query_terms(rest := query[: named[0][0]] + query[named[0][1] :])) - STOP_WORDS:
        topic, terms = rest, query_terms(rest)[:_MAX_TERMS]
    inflections = inflections_of(query, terms, counts, tx.state.languages.split(), partial(tx.store.frequencies, tx))
    counts |= inflections.counts
    asks_why = bool(ASKS_WHY.search(query))
    weights = {
        # An unknown term counts as rare, so that every passage covers a smaller share of the query.
        term: idf(counts.get(term, 1), max(tx.state.passages, 1))
        * (_DECISION_TERM_WEIGHT if asks_why and term in _DECISION_TERMS else 1)
        * inflections.factors.get(term, 1)
        for term in terms
    }
    # "Why did we" doesn't occur in answers, so it would only add noise to the embedding.
    topic = _WHY_OPENING.sub("", topic)
    return ParsedQuery(
        text=query,
        topic=topic,
        weights=weights,
        subject=frozenset(terms) - _DECISION_TERMS,
        known=sorted((term for term in terms if term in counts), key=counts.__getitem__),
        exact={term: is_sure for term, is_sure in exact_terms(topic).items() if term in counts},
        authors=[author for _, _, author in named],
        dates=find_dates(query, now),
        asks_time=bool(_ASKS_TIME.search(query)),
        asks_name=bool(_ASKS_NAME.search(query)),
        asks_why=asks_why,
        asks_choice=asks_why and (bool(_WE.search(query)) or not _DECISION_TERMS.isdisjoint(terms)),
        inflections=inflections,
    )


def _may_be_a_name(word: re.Match[str]) -> bool:
    return fold(word["name"]) not in STOP_WORDS or (word["name"].istitle() and word.start() > 0)


def _is_marked(word: re.Match[str]) -> bool:
    return bool(word["name"][0].isupper() or word["at"] or word["possessive"])


def _authors(words: list[re.Match[str]], counts: dict[str, int]) -> list[tuple[int, int, Author]]:
    """Each author that the query names, with where the name starts and ends."""
    authors: list[tuple[int, int, Author]] = []
    for word in words:
        name, is_marked = word["name"], _is_marked(word)
        if not (is_marked or author_marker(name) in counts):
            continue
        whole, part, terms = author_marker(name), name_part_marker(name), frozenset(index_terms(name))
        # An agent may be called "deploy". A lower-case name that mostly occurs as an ordinary word is not an author.
        is_whole = whole in counts and (is_marked or min(counts.get(term, 0) for term in terms) <= 3 * counts[whole])
        markers = frozenset([whole] * bool(is_whole) + [part] * bool(part in counts and is_marked))
        if not markers:
            continue
        author = Author(markers, terms, frozenset([fold(name)]))
        if authors and part in markers and word.start() == authors[-1][1] + 1:
            # A surname narrows a first name.
            start, _, before = authors.pop()
            authors.append((start, word.end(), Author(markers, before.terms | terms, before.words | author.words)))
        else:
            authors.append((word.start(), word.end(), author))
    return authors
