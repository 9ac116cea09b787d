"""Candidate retrieval: collecting the hundred or so passages to rank."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, tzinfo
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from erstwhile.log.index import indexed_at
from erstwhile.search.chats import ASSISTANT_MARKERS, SHORT_REPLY, Reply, Roles
from erstwhile.search.query import ParsedQuery
from erstwhile.store import Transaction, passages, tasks
from erstwhile.store.base import Passage
from erstwhile.store.batching import prefetch
from erstwhile.store.columns import Vector, to_float32
from erstwhile.text.dates import day_bounds
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import ALL_SCOPES, Selection
from erstwhile.types.search import TicketState

WINDOW = 2
# An event is often mentioned in the week after it happened.
DAYS_AFTER = 7
# The number of passages fetched at first by keyword search, and again by vector search.
INITIAL_CANDIDATES = 26

_EXTRA_CANDIDATES = 40
# How many turns get their neighbours fetched: overall, and for each extra search by name, decision or date.
_EXPANDED_TURNS, _EXPANDED_TURNS_PER_SEARCH = 14, 5
_COSINE_WEIGHT = 1.5
# If an assistant wrote this share of the candidates, the search is repeated without its passages.
_CROWDING_SHARE = 0.25
_MAX_CANDIDATES = 50_000
_MAX_TERMS = 48
_PASSAGE = itemgetter(0)
_MAX_DATE_SPANS = 3


@dataclass(frozen=True)
class Matches:
    """The records that meet the conditions of a question with structure."""

    positions: list[int]
    # Whether they rank in the order given, and not by relevance.
    is_ordered: bool = False
    # Whether no other record may be a hit. Otherwise they only come first.
    is_exclusive: bool = False


@dataclass
class Pool:
    passages: dict[int, tuple[Passage, Vector | None]] = field(default_factory=dict)
    tickets: dict[str, TicketState] = field(default_factory=dict)
    matches: Matches | None = None
    roles: Roles = field(default_factory=Roles)

    def add(self, rows: list[tuple[Passage, Vector | None]]) -> None:
        self.passages.update({row[0].id: row for row in rows})
        self.roles.add(map(_PASSAGE, rows))

    def fetch(self, tx: Transaction, ids: list[int]) -> None:
        self.add(passages.with_vectors(tx, [id for id in dict.fromkeys(ids) if id not in self.passages]))

    def __iter__(self) -> Iterator[Passage]:
        return map(_PASSAGE, [*self.passages.values()])


def records_at(tx: Transaction, positions: Collection[int]) -> dict[int, LogEntry]:
    """The records behind candidates. A recall reads each once."""
    known: dict[int, LogEntry] = tx.cached("records of candidates", dict)
    known |= indexed_at(tx, [position for position in positions if position not in known])
    return {position: known[position] for position in positions if position in known}


def cosines(vectors: Sequence[Vector | None], query: Vector | None) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Which vectors can be compared with the query, and their cosine similarities, clipped at 0."""
    has_vector = np.array([query is not None and vector is not None for vector in vectors], np.bool_)
    similarities = np.zeros(len(vectors))
    if query is not None and (present := [vector for vector in vectors if vector is not None]):
        similarities[has_vector] = np.maximum(to_float32(np.concatenate(present)).reshape(len(present), -1) @ query, 0)
    return has_vector, similarities


def _weights(question: ParsedQuery) -> dict[str, float]:
    weights = {term: question.weights[term] for term in question.known[:_MAX_TERMS]}
    weights |= {stem: weights[term] for stem, term in question.inflections.stems.items() if term in weights}
    return weights | {term: 1.0 for author in question.authors[:1] for term in author.terms}


def first_search(
    tx: Transaction, question: ParsedQuery, vector: Vector | None, selection: Selection, k: int
) -> list[list[int]]:
    """The search with which `gather` or `add_knowledge` starts."""
    return _search(tx, _weights(question), vector, selection, _first_limit(selection, k))


def _first_limit(selection: Selection, k: int) -> int:
    return max(_EXTRA_CANDIDATES // 2 if selection.kinds else INITIAL_CANDIDATES, 2 * k)


def add_knowledge(
    tx: Transaction, pool: Pool, question: ParsedQuery, vector: Vector | None, selection: Selection, k: int
) -> None:
    """Knowledge is searched separately, because the many episodes that support a fact would crowd it out."""
    pool.fetch(tx, [id for ids in first_search(tx, question, vector, selection, k) for id in ids])


def gather(tx: Transaction, question: ParsedQuery, vector: Vector | None, selection: Selection, k: int) -> Pool:
    pool, weights, limit = Pool(), _weights(question), _first_limit(selection, k)
    while True:
        results = _search(tx, weights, vector, selection, limit)
        pool.fetch(tx, [id for ids in results for id in ids])
        # The passages of a few long documents, or duplicates of one text, can fill the result lists.
        if (
            _has_enough_distinct(pool, k)
            or max(map(len, results)) < limit
            or limit >= (_MAX_CANDIDATES if _count_episodes(pool) < k else 1000)
        ):
            break
        limit *= 4
    if max(map(len, results)) == limit and _is_crowded(pool):
        others = _search(tx, weights, vector, selection, _first_limit(selection, k), ASSISTANT_MARKERS)
        pool.fetch(tx, [id for ids in others for id in ids])
    extra = (
        [tx.store.matching(tx, dict.fromkeys(question.exact, 1.0), selection, _EXTRA_CANDIDATES)]
        if question.exact
        else []
    )
    if question.asks_why and selection.types is None:
        extra += _search(tx, weights, vector, replace(selection, types=["decision"]), _EXTRA_CANDIDATES)
    for first, last in day_spans(question, {passage.traits["day"] for passage in pool})[:_MAX_DATE_SPANS]:
        within = _within(selection, first, last + DAYS_AFTER, question.dates[0].zone)
        extra += _search(tx, weights, vector, within, _EXTRA_CANDIDATES // 2)
    pool.fetch(tx, [id for ids in extra for id in ids])
    # A decision is scored as a whole, because its rationale and its subject are often in different sections.
    decisions = {passage.position for passage in pool if passage.traits["type"] == "decision" and question.asks_why}
    pool.add(passages.of_episodes(tx, sorted(decisions)))
    to_expand = _turns_to_expand(pool, question, vector, max(_EXPANDED_TURNS, 7 * k // 5))
    around = _slots_around(pool, [*to_expand, *(id for ids in extra for id in ids[:_EXPANDED_TURNS_PER_SEARCH])])
    _add_slots(tx, pool, selection, around)
    _add_successors(tx, pool, selection)
    _add_tasks(tx, pool, selection)
    return pool


def add_matches(tx: Transaction, pool: Pool, matches: Matches, selection: Selection) -> None:
    """A match's status comes from the caller's selection, so it is current even if the question is about the past."""
    pool.matches = matches
    pool.add(passages.of_episodes(tx, sorted(set(matches.positions) - {passage.position for passage in pool})))
    _add_successors(tx, pool, selection)
    _add_tasks(tx, pool, selection)


def add_questions(tx: Transaction, pool: Pool, selection: Selection) -> None:
    """Notes the length of each of an assistant's messages, and adds the turn that it answers."""
    if pool.roles.assistant:
        extents = passages.extents(tx, pool.roles.assistant)
        pool.roles.replies = {at: Reply((slot or 0) - 1, characters) for at, (slot, characters) in extents.items()}
        _add_slots(tx, pool, selection, {reply.question_slot for reply in pool.roles.replies.values()})


def _search(
    tx: Transaction,
    weights: dict[str, float],
    vector: Vector | None,
    selection: Selection,
    limit: int,
    without: Collection[str] = (),
) -> list[list[int]]:
    def by_keyword() -> list[int]:
        return tx.store.matching(tx, weights, selection, limit, without) if weights else []

    def by_vector() -> list[int]:
        return tx.store.nearest(tx, vector, selection, limit, without) if vector is not None else []

    prefetch(tx, by_keyword, by_vector)
    return [by_keyword(), by_vector()]


def _is_crowded(pool: Pool) -> bool:
    replies = pool.roles.assistant
    return bool(replies) and sum(passage.position in replies for passage in pool) >= _CROWDING_SHARE * len(
        pool.passages
    )


def _count_episodes(pool: Pool) -> int:
    return len({passage.position for passage in pool})


def _has_enough_distinct(pool: Pool, k: int) -> bool:
    wordings: set[frozenset[str]] = set()
    for passage in pool:
        wordings.add(passage.words)
        if len(wordings) >= k:
            return _count_episodes(pool) >= k
    return False


def day_spans(question: ParsedQuery, days: set[int]) -> list[tuple[int, int]]:
    """The day ranges that the query names. A date without a year is repeated for each year in `days`, latest first."""
    if not question.dates:
        return []
    years = sorted({date.fromordinal(day).year for day in days}, reverse=True)
    spans = []
    for phrase in question.dates:
        for shift in [0] if phrase.has_year else [round((year - phrase.first.year) * 365.25) for year in years]:
            spans.append((phrase.first.toordinal() + shift, phrase.last.toordinal() + shift))
    return spans


def _within(selection: Selection, first: int, last: int, zone: tzinfo | None) -> Selection:
    first, last = (min(max(day, 1), date.max.toordinal()) for day in (first, last))
    since, until = day_bounds(date.fromordinal(first), zone)[0], day_bounds(date.fromordinal(last), zone)[1]
    return replace(selection, since=max(since, selection.since or since), until=min(until, selection.until or until))


def _turns_to_expand(pool: Pool, question: ParsedQuery, vector: Vector | None, limit: int) -> list[int]:
    """The best turns by a cheap score. Fetching every turn's neighbours doubles the cost and doesn't improve recall."""
    # The neighbours of a passage of a long reply are mostly the rest of that reply.
    turns = [
        row
        for row in pool.passages.values()
        if row[0].slot and not (row[0].position in pool.roles.assistant and row[0].stop > SHORT_REPLY)
    ]
    total_weight = sum(question.weights.values()) or 1
    shares = {term: question.weights[term] / total_weight for term in question.known}
    known = frozenset(shares)
    covered = [math.fsum(map(shares.__getitem__, known.intersection(turn.terms))) for turn, _ in turns]
    scores = _COSINE_WEIGHT * cosines([turn_vector for _, turn_vector in turns], vector)[1] + covered
    return [turns[row][0].id for row in (-scores).argsort(kind="stable")[:limit].tolist()]


def _slots_around(pool: Pool, ids: Iterable[int]) -> set[int]:
    slots = {pool.passages[id][0].slot for id in ids if id in pool.passages}
    return {slot + step for slot in slots if slot for step in range(-WINDOW, WINDOW + 1)}


def _add_slots(tx: Transaction, pool: Pool, selection: Selection, slots: set[int]) -> None:
    """Adds turns of the conversations that the pool already has turns of."""
    # The turns of a conversation have these in common, and most recalls then need no filter here.
    varying = replace(
        selection, types=None, stream=None, hides_archived=False, source=None, channel=None, scopes=ALL_SCOPES
    )
    pool.add(passages.in_slots(tx, sorted(slots - {passage.slot for passage in pool}), varying))


def _add_successors(tx: Transaction, pool: Pool, selection: Selection) -> None:
    seen: set[str] = set()
    while markers := {marker for passage in pool for marker in passage.traits.get("successors", ())} - seen:
        seen |= markers
        indexed = tx.store.frequencies(tx, sorted(markers)[:1000])
        if indexed:
            pool.fetch(tx, tx.store.matching(tx, dict.fromkeys(indexed, 1.0), selection, _MAX_CANDIDATES))


def _add_tasks(tx: Transaction, pool: Pool, selection: Selection) -> None:
    if seen := {ticket for passage in pool if (ticket := passage.traits.get("ticket"))}:
        pool.tickets = tasks.states(tx, selection, seen)
        pool.add(passages.of_episodes(tx, [state.latest.position for state in pool.tickets.values()]))
