"""Gathering the hundred or so passages that are worth ranking."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time

import numpy as np
from numpy.typing import NDArray

from erstwhile.search.query import Question
from erstwhile.store import Transaction, passages, tasks
from erstwhile.store.base import Passage
from erstwhile.store.columns import Vector, widened
from erstwhile.text.terms import index_terms
from erstwhile.types.filters import Selection
from erstwhile.types.search import TicketState

WINDOW = 2
# What happened on a day is often told in the week after it.
DAYS_AFTER = 7
# How many passages the keywords and the vector each bring.
FIRST_SEEDS = 26

_SEEDS = 40
# How many turns are read with their surroundings: of all, and of each search for a name, a decision or a date.
_SURROUNDED, _SURROUNDED_EXTRA = 14, 5
_COSINE_OVER_TERMS = 1.5
_MOST_SEEDS = 50_000
_TERMS_USED = 48
_DATE_SPANS = 3
_TASKS = 200


@dataclass
class Pool:
    passages: dict[int, tuple[Passage, Vector | None]] = field(default_factory=dict)
    tickets: dict[str, TicketState] = field(default_factory=dict)
    # For a question about the state of work: the positions of the latest episodes of the tickets in that state.
    in_state: set[int] = field(default_factory=set)

    def add(self, found: list[tuple[Passage, Vector | None]]) -> None:
        self.passages.update((passage.id, (passage, vector)) for passage, vector in found)

    def fetch(self, tx: Transaction, ids: list[int]) -> None:
        self.add(passages.with_vectors(tx, [id for id in dict.fromkeys(ids) if id not in self.passages]))

    def __iter__(self) -> Iterator[Passage]:
        return iter([passage for passage, _ in self.passages.values()])


def cosines(vectors: Sequence[Vector | None], query: Vector | None) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Which vectors can be compared with the query, and their cosines with it, none under 0."""
    has_vector = np.array([query is not None and vector is not None for vector in vectors], np.bool_)
    found = np.zeros(len(vectors))
    if query is not None and (held := [vector for vector in vectors if vector is not None]):
        found[has_vector] = np.maximum(widened(np.concatenate(held)).reshape(len(held), -1) @ query, 0)
    return has_vector, found


def _weights(question: Question) -> dict[str, float]:
    weights = {term: question.weights[term] for term in question.known[:_TERMS_USED]}
    return weights | {term: 1.0 for author in question.authors[:1] for term in author.terms}


def add_knowledge(
    tx: Transaction, pool: Pool, question: Question, vector: Vector | None, selection: Selection, k: int
) -> None:
    """Searched apart, or the many episodes behind a fact would crowd it out."""
    found = _search(tx, _weights(question), vector, selection, max(_SEEDS // 2, 2 * k))
    pool.fetch(tx, [id for ids in found for id in ids])


def gather(tx: Transaction, question: Question, vector: Vector | None, selection: Selection, k: int) -> Pool:
    pool, weights = Pool(), _weights(question)
    limit = max(FIRST_SEEDS, 2 * k)
    while True:
        found = _search(tx, weights, vector, selection, limit)
        pool.fetch(tx, [id for ids in found for id in ids])
        # The passages of a few long documents, or copies of one text, can fill the lists.
        if (
            _holds_distinct(pool, k)
            or max(map(len, found)) < limit
            or limit >= (_MOST_SEEDS if _episodes(pool) < k else 1000)
        ):
            break
        limit *= 4
    extra = [tx.store.matching(tx, dict.fromkeys(question.exact, 1.0), selection, _SEEDS)] if question.exact else []
    if question.asks_why and selection.types is None:
        extra += _search(tx, weights, vector, replace(selection, types=["decision"]), _SEEDS)
    for first, last in day_spans(question, {passage.traits["day"] for passage in pool})[:_DATE_SPANS]:
        extra += _search(tx, weights, vector, _within(selection, first, last + DAYS_AFTER), _SEEDS // 2)
    pool.fetch(tx, [id for ids in extra for id in ids])
    # A decision is judged as a whole, and its reasons are often in another section than its subject.
    decisions = {passage.position for passage in pool if passage.traits["type"] == "decision" and question.asks_why}
    pool.add(passages.of_episodes(tx, sorted(decisions)))
    promising = _most_promising(pool, question, vector, max(_SURROUNDED, 7 * k // 5))
    _add_neighbours(tx, pool, selection, [*promising, *(id for ids in extra for id in ids[:_SURROUNDED_EXTRA])])
    _add_successors(tx, pool, selection)
    _add_tasks(tx, pool, question, selection)
    return pool


def _search(
    tx: Transaction, weights: dict[str, float], vector: Vector | None, selection: Selection, limit: int
) -> list[list[int]]:
    return [
        tx.store.matching(tx, weights, selection, limit) if weights else [],
        tx.store.nearest(tx, vector, selection, limit) if vector is not None else [],
    ]


def _episodes(pool: Pool) -> int:
    return len({passage.position for passage in pool})


def _holds_distinct(pool: Pool, k: int) -> bool:
    wordings: set[frozenset[str]] = set()
    for passage in pool:
        wordings.add(passage.wording)
        if len(wordings) >= k:
            return _episodes(pool) >= k
    return False


def day_spans(question: Question, days: set[int]) -> list[tuple[int, int]]:
    """The days that the query names. A date without a year stands for it in each year of `days`, latest first."""
    if not question.dates:
        return []
    years = sorted({date.fromordinal(day).year for day in days}, reverse=True)
    spans = []
    for phrase in question.dates:
        for shift in [0] if phrase.has_year else [round((year - phrase.first.year) * 365.25) for year in years]:
            spans.append((phrase.first.toordinal() + shift, phrase.last.toordinal() + shift))
    return spans


def _within(selection: Selection, first: int, last: int) -> Selection:
    first, last = (min(max(day, 1), date.max.toordinal()) for day in (first, last))
    since = datetime.combine(date.fromordinal(first), time.min, UTC)
    until = datetime.combine(date.fromordinal(last), time.max, UTC)
    return replace(selection, since=max(since, selection.since or since), until=min(until, selection.until or until))


def _most_promising(pool: Pool, question: Question, vector: Vector | None, most: int) -> list[int]:
    """The turns whose surroundings are worth reading: reading those of every one costs double, and finds no more."""
    turns = [found for found in pool.passages.values() if found[0].slot]
    whole = sum(question.weights.values()) or 1
    shares = [(term, question.weights[term] / whole) for term in question.known]
    covered = [sum([share for term, share in shares if term in turn.terms]) for turn, _ in turns]
    promise = _COSINE_OVER_TERMS * cosines([own for _, own in turns], vector)[1] + covered
    return [turns[row][0].id for row in np.argsort(-promise, kind="stable")[:most]]


def _add_neighbours(tx: Transaction, pool: Pool, selection: Selection, ids: Iterable[int]) -> None:
    slots = {pool.passages[id][0].slot for id in ids if id in pool.passages}
    around = {slot + step for slot in slots if slot for step in range(-WINDOW, WINDOW + 1)}
    pool.add(passages.in_slots(tx, sorted(around - {passage.slot for passage in pool}), selection))


def _add_successors(tx: Transaction, pool: Pool, selection: Selection) -> None:
    seen: set[str] = set()
    while wanted := {marker for passage in pool for marker in passage.traits.get("successors", ())} - seen:
        seen |= wanted
        held = tx.store.frequencies(tx, sorted(wanted)[:1000])
        if held:
            pool.fetch(tx, tx.store.matching(tx, dict.fromkeys(held, 1.0), selection, _MOST_SEEDS))


def _add_tasks(tx: Transaction, pool: Pool, question: Question, selection: Selection) -> None:
    seen = {ticket for passage in pool if (ticket := passage.traits.get("ticket"))}
    if not (seen or question.states):
        return
    pool.tickets = tasks.states(tx, selection, None if question.states else seen)
    in_state = [state for state in pool.tickets.values() if state.now.status in question.states]
    newest = sorted(in_state, key=lambda state: state.latest.timestamp, reverse=True)[:_TASKS]
    wanted = [
        state.latest.position for state in [*newest, *(pool.tickets[ticket] for ticket in seen & pool.tickets.keys())]
    ]
    latest = passages.of_episodes(tx, wanted)
    pool.add([found for found in latest if found[0].traits["ticket"] in seen])
    terms: dict[str, set[str]] = {}
    for passage in [*pool, *(passage for passage, _ in latest)]:
        terms.setdefault(passage.traits.get("ticket", ""), set()).update(passage.terms)
    for state in in_state:
        held = terms.get(state.latest.ticket, set()).union(index_terms(state.now.assignee or ""))
        if 2 * sum(term in held for term in question.narrowing) >= len(question.narrowing):
            pool.in_state.add(state.latest.position)
    pool.add([found for found in latest if found[0].position in pool.in_state])
