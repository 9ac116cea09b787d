"""The evidence that a passage answers a question, as named features.

None is scaled by the other candidates, so a value means the same in every query.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from erstwhile.model.traits import TURN_BITS
from erstwhile.recall.candidates import DAYS_AFTER, cosines, day_spans
from erstwhile.recall.question import Author, Question
from erstwhile.store.base import Passage
from erstwhile.store.columns import Vector
from erstwhile.text.scoring import LENGTH_EFFECT, SATURATION

Values = NDArray[np.float64]

# The credit for a query's term that is found this many turns before or after.
_STEPS, _CREDIT = np.array([-2, -1, 0, 1, 2]), np.array([0.6, 0.8, 1.0, 0.6, 0.4])
# In a channel that never falls silent, a sitting is a stretch of this many turns.
_SITTING_TURNS = 50
_LONG_TURN = 60
_SHORT_TEXT = 60
_WHOLE_LENGTH_EFFECT = 0.75
# What stands alone has no turns to be compared with, so it gets the values of a typical informative turn.
_USUAL_FRESHNESS = 0.8
_USUAL_LENGTH = 0.75


@dataclass(frozen=True)
class Weighed:
    """One value for each passage. A feature's name is its signal, a dot, and its own name."""

    passages: list[Passage]
    features: dict[str, Values]
    has_vector: NDArray[np.bool_]
    # How far the passage itself, not its surroundings, is about the query.
    cosine: Values
    holds: Values


def weigh(
    found: Sequence[tuple[Passage, Vector | None]], question: Question, query: Vector | None, usual_length: float
) -> Weighed:
    found = sorted(found, key=lambda item: (item[0].slot or item[0].position << TURN_BITS, item[0].id))
    passages = [passage for passage, _ in found]
    traits = [passage.traits for passage in passages]
    terms = question.known
    shares = np.array([question.weights[term] for term in terms]) / (sum(question.weights.values()) or 1)

    def table(lists: Iterable[Sequence[str]]) -> Values:
        rows = [own.count(term) for own in lists for term in terms]
        return np.array(rows, float).reshape(len(passages), len(terms))

    counts = table([passage.terms for passage in passages])
    holds = np.minimum(counts, 1)
    lengths = np.array([passage.length for passage in passages], float)
    damping = SATURATION * (1 - LENGTH_EFFECT + LENGTH_EFFECT * lengths / usual_length)
    has_vector, cosine = cosines([vector for _, vector in found], query)
    # A passage without a vector is given the cosine that its keywords suggest, so that it can compete.
    cosine = np.where(has_vector, cosine, 0.65 * np.sqrt(holds @ shares))

    around = _Surroundings(passages)
    is_turn = np.array([passage.slot is not None for passage in passages])
    question_share = np.array([one.get("question", 0) for one in traits], float)
    replies = np.array([one.get("reply", False) for one in traits])
    share_of = dict(zip(terms, shares.tolist(), strict=True))
    asked = np.array(
        [sum([share_of.get(term, 0) for term in one["asked"]]) if "asked" in one else 0 for one in traits], float
    )
    days = np.array([one["day"] for one in traits])
    spans = day_spans(question, set(days.tolist()))
    window = (around.each(holds) * _CREDIT[:, None, None]).max(axis=0) @ shares
    nothing = np.zeros(len(passages))
    # A decision has one subject and is judged whole. In any other long text, one passage may be all that matters.
    is_decision = np.array([one["type"] == "decision" for one in traits])
    whole = _whole_episode(passages, counts) @ shares if is_decision.any() else nothing
    subjects = [one.get("subject", ()) for one in traits]
    features = {
        "keywords.bm25": (counts * (SATURATION + 1) / (counts + damping[:, None])) @ shares,
        "keywords.window": np.where(is_decision, whole, window),
        "meaning.cosine": cosine,
        "context.window_cosine": around.each(cosine).max(axis=0),
        "context.sitting_cosine": around.best_of_sitting(cosine),
        "context.sitting_terms": np.where(is_decision, whole, around.best_of_sitting(holds) @ shares),
        "context.answers_cosine": around.before(np.maximum(cosine - 0.25, 0) * (question_share > 0)) * replies,
        "context.answers_terms": around.before(asked) * replies,
        "author.named": np.array([_author_credit(passage, question.authors) for passage in passages])
        if question.authors
        else nothing,
        "time.near": np.max([_nearness(days, first, last) for first, last in spans], 0) if spans else nothing,
        "time.refers": np.array([_refers(one.get("days", ()), spans) for one in traits], float) if spans else nothing,
        "answer.time": np.array(["tells_time" in one for one in traits], float) if question.asks_time else nothing,
        "answer.name": np.array(["tells_name" in one for one in traits], float) if question.asks_name else nothing,
        "substance.length": np.where(
            is_turn, np.log1p(np.minimum(lengths, _LONG_TURN)) / math.log1p(_LONG_TURN), _USUAL_LENGTH
        ),
        "substance.statement": 1 - question_share,
        "substance.fresh": np.array([one.get("fresh", _USUAL_FRESHNESS) for one in traits]),
        "keywords.subject": table(subjects) @ shares if any(subjects) else nothing,
    }
    return Weighed(passages, features, has_vector, cosine, holds)


def _whole_episode(passages: Sequence[Passage], counts: Values) -> Values:
    """How strongly each passage's episode holds each term: 1 for one mention in a short text, more for many."""
    is_first = np.diff([passage.position for passage in passages], prepend=0) != 0
    starts, episode = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    totals = np.add.reduceat(counts, starts)
    size = np.add.reduceat([passage.length for passage in passages], starts) / _SHORT_TEXT
    damping = SATURATION * (1 - _WHOLE_LENGTH_EFFECT + _WHOLE_LENGTH_EFFECT * np.maximum(size, 1))
    strength: Values = (totals * (SATURATION + 1) / (totals + damping[:, None]))[episode]
    return strength


class _Surroundings:
    """A turn's neighbours are the turns beside it, and a document's passage has the passages beside it."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        first_ids: dict[int, int] = {}
        slots = [
            passage.slot
            or (passage.position << TURN_BITS) + passage.id - first_ids.setdefault(passage.position, passage.id)
            for passage in passages
        ]
        self._slots = np.array(slots, np.int64)
        sittings = (self._slots >> TURN_BITS << TURN_BITS) + self._slots % 2**TURN_BITS // _SITTING_TURNS
        is_first = np.concatenate([[True], sittings[1:] != sittings[:-1]])
        wanted = self._slots + _STEPS[:, None]
        self._rows = np.minimum(np.searchsorted(self._slots, wanted), len(slots) - 1)
        self._is_there = self._slots[self._rows] == wanted
        self._starts, self._sitting = np.flatnonzero(is_first), np.cumsum(is_first) - 1

    def each(self, values: Values) -> Values:
        """For each of the steps, the values of the passages that many places on, or 0 where the pool has none."""
        shifted: Values = (values[self._rows].T * self._is_there.T).T
        return shifted

    def before(self, values: Values) -> Values:
        shifted: Values = self.each(values)[_STEPS == -1][0]
        return shifted

    def best_of_sitting(self, values: Values) -> Values:
        best: Values = np.maximum.reduceat(values, self._starts)[self._sitting]
        return best


def _author_credit(passage: Passage, authors: Sequence[Author]) -> float:
    """1 for words by or about the first author named, and half for any later one."""
    for index, author in enumerate(authors):
        is_about = (
            author.words.intersection(passage.traits.get("about", ()))
            if passage.slot
            else author.terms.issubset(passage.terms)
        )
        if is_about or not author.markers.isdisjoint(passage.terms[passage.traits["body"] :]):
            return 0.5 if index else 1.0
    return 0.0


def _refers(days: Iterable[tuple[int, int]], spans: Sequence[tuple[int, int]]) -> bool:
    return any(start <= last and first <= end for start, end in days for first, last in spans)


def _nearness(days: NDArray[np.int64], first: int, last: int) -> Values:
    # Things are told after they happen far more often than before.
    away = np.maximum(0, np.maximum(3 * (first - days), days - last))
    near: Values = np.exp(-away / DAYS_AFTER)
    return near
