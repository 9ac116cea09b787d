"""What a query asks: its subject, and any author, date, exact name or kind of answer."""

import re
from dataclasses import dataclass
from datetime import datetime

from erstwhile.store import Transaction
from erstwhile.text import terms as markers
from erstwhile.text.dates import DatePhrase, find_dates
from erstwhile.text.terms import (
    ASKS_NAME,
    ASKS_TIME,
    ASKS_WHY,
    STOP_WORDS,
    exact_terms,
    fold,
    index_terms,
    query_terms,
    rarity,
)

_CHARACTERS_READ = 4000
_TERMS_READ = 200
_WORDS_READ = 40

_WORD = re.compile(r"(?P<at>@)?(?P<name>\w[\w.@-]*\w|\w)(?P<own>['’]s?\b)?")
_WHY_OPENING = re.compile(r"(?i)^(?:why|how come)(?: (?:do|did|does|is|are|was|were))?(?: we)? (?=\w)")
# Every decision chooses or moves to something, so in a "why" question these words don't tell its subject.
_DECIDING = frozenset(index_terms("choose decide decision pick move switch go adopt use opt reason rationale instead"))
_DECIDING_WEIGHT = 0.25
_STATES = [
    (re.compile(r"(?i)\b(?:blocked|blockers?|blocking|stuck|on hold|held up)\b"), ("blocked",)),
    (re.compile(r"(?i)\b(?:in|awaiting|under|needs?) review\b"), ("in_review",)),
    (re.compile(r"(?i)\b(?:working on|in[ _-](?:progress|flight)|under ?way|ongoing)\b"), ("in_progress", "in_review")),
    (re.compile(r"(?i)\b(?:backlog|to-?dos?|left to do|not started)\b"), ("todo",)),
    (
        re.compile(
            r"(?i)\b(?:(?:is|are|been) (?:done|finished|completed)|(?:done|finished|completed) t(?:ask|icket)s)\b"
        ),
        ("done",),
    ),
    (
        re.compile(
            r"(?i)\b(?:open t(?:ask|icket)s|not (?:yet )?(?:done|finished)|unfinished|(?:is|are) (?:still )?open)\b"
        ),
        ("todo", "in_progress", "in_review", "blocked"),
    ),
]
_ABOUT_TASKS = frozenset(
    index_terms(
        "team task ticket issue item work thing anything anyone everyone people currently right now today moment still "
        "exist list show tell progress"
    )
)


@dataclass(frozen=True)
class Author:
    """The markers that a named author's episodes hold, and the name's own terms and words."""

    markers: frozenset[str]
    terms: frozenset[str]
    words: frozenset[str]


@dataclass(frozen=True)
class Question:
    text: str
    # The query without the first author's name, which says whose words to search and not what they hold.
    topic: str
    weights: dict[str, float]
    # The terms that tell what it is about.
    subject: frozenset[str]
    # The terms that occur in the workspace, rarest first.
    known: list[str]
    # The terms of exact names, and for each whether it is surely one.
    exact: dict[str, bool]
    authors: list[Author]
    dates: list[DatePhrase]
    asks_time: bool
    asks_name: bool
    asks_why: bool
    # For a question about the state of work: the states, and the terms that narrow it.
    states: tuple[str, ...]
    narrowing: list[str]


def understand(tx: Transaction, query: str, now: datetime) -> Question:
    query = query[:_CHARACTERS_READ]
    terms = query_terms(query)[:_TERMS_READ]
    words = [word for word in _WORD.finditer(query) if _may_be_a_name(word)][:_WORDS_READ]
    wanted = {*terms, *(marker(word["name"]) for word in words for marker in (markers.by, markers.by_part))}
    counts = tx.store.frequencies(tx, sorted(wanted)) if wanted else {}
    named = _authors(words, counts)
    topic = query
    if named and set(query_terms(rest := query[: named[0][0]] + query[named[0][1] :])) - STOP_WORDS:
        topic, terms = rest, query_terms(rest)[:_TERMS_READ]
    asks_why = bool(ASKS_WHY.search(query))
    weights = {
        # A term that nothing holds counts as one that is rare, so a passage that lacks it covers less of the query.
        term: rarity(counts.get(term, 1), max(tx.state.passages, 1))
        * (_DECIDING_WEIGHT if asks_why and term in _DECIDING else 1)
        for term in terms
    }
    states, narrowing = _states(query)
    # An answer doesn't resemble the words that ask for it.
    topic = _WHY_OPENING.sub("", topic)
    return Question(
        text=query,
        topic=topic,
        weights=weights,
        subject=frozenset(terms) - _DECIDING,
        known=sorted((term for term in terms if term in counts), key=counts.__getitem__),
        exact={term: is_sure for term, is_sure in exact_terms(topic).items() if term in counts},
        authors=[author for _, _, author in named],
        dates=find_dates(query, now),
        asks_time=bool(ASKS_TIME.search(query)),
        asks_name=bool(ASKS_NAME.search(query)),
        asks_why=asks_why,
        states=() if asks_why else states,
        narrowing=narrowing,
    )


def _may_be_a_name(word: re.Match[str]) -> bool:
    return fold(word["name"]) not in STOP_WORDS or (word["name"].istitle() and word.start() > 0)


def _authors(words: list[re.Match[str]], counts: dict[str, int]) -> list[tuple[int, int, Author]]:
    """Each author that the query names, with where the name starts and ends."""
    found: list[tuple[int, int, Author]] = []
    for word in words:
        name = word["name"]
        whole, part, terms = markers.by(name), markers.by_part(name), frozenset(index_terms(name))
        is_marked = name[0].isupper() or word["at"] or word["own"]
        # An agent may be called "deploy". In lower case, a word that is mostly used as a word is taken for one.
        is_whole = whole in counts and (is_marked or min(counts.get(term, 0) for term in terms) <= 3 * counts[whole])
        held = frozenset([whole] * bool(is_whole) + [part] * bool(part in counts and is_marked))
        if not held:
            continue
        author = Author(held, terms, frozenset([fold(name)]))
        if found and part in held and word.start() == found[-1][1] + 1:
            # A surname narrows a first name.
            start, _, before = found.pop()
            found.append((start, word.end(), Author(held, before.terms | terms, before.words | author.words)))
        else:
            found.append((word.start(), word.end(), author))
    return found


def _states(query: str) -> tuple[tuple[str, ...], list[str]]:
    for pattern, states in _STATES:
        if pattern.search(query):
            rest = query_terms(pattern.sub(" ", query))
            return states, [term for term in rest if term not in STOP_WORDS and term not in _ABOUT_TASKS]
    return (), []
