"""The evidence that a passage answers a question, as named features.

None is scaled by the other candidates, so a value means the same in every query.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from erstwhile.model.traits import TURN_BITS
from erstwhile.recall.candidates import DAYS_AFTER, day_spans
from erstwhile.recall.question import Author, Question
from erstwhile.store.base import Passage
from erstwhile.store.columns import Vector
from erstwhile.text.scoring import LENGTH_EFFECT, SATURATION

Values = NDArray[np.float64]

# The credit for a query's term that is found this many turns before or after.
_CREDIT = {-2: 0.6, -1: 0.8, 0: 1.0, 1: 0.6, 2: 0.4}
# In a channel that never falls silent, a sitting is a stretch of this many turns.
_SITTING_TURNS = 50
_LONG_TURN = 60
_SHORT_TEXT = 60
_WHOLE_LENGTH_EFFECT = 0.75
# What stands alone has no turns to be compared with, so it gets the values of a typical informative turn.
_USUAL_FRESHNESS = 0.8
_USUAL_LENGTH = 0.75


@dataclass(frozen=True)
class Evidence:
    """One value for each passage. A feature's name is its signal, a dot, and its own name."""

    passages: list[Passage]
    features: dict[str, Values]
    has_vector: NDArray[np.bool_]
    # How far the passage itself, not its surroundings, is about the query.
    cosine: Values
    holds: Values


def weigh(
    found: Sequence[tuple[Passage, Vector | None]], question: Question, query: Vector | None, usual_length: float
) -> Evidence:
    found = sorted(found, key=lambda item: (item[0].slot or item[0].position << TURN_BITS, item[0].id))
    passages = [passage for passage, _ in found]
    traits = [passage.traits for passage in passages]
    terms = question.known
    shares = np.array([question.weights[term] for term in terms]) / (sum(question.weights.values()) or 1)

    def table(lists: Sequence[Sequence[str]]) -> Values:
        return np.array([[own.count(term) for term in terms] for own in lists], float).reshape(len(lists), len(terms))

    counts = table([passage.terms for passage in passages])
    holds = np.minimum(counts, 1)
    lengths = np.array([passage.length for passage in passages], float)
    damping = SATURATION * (1 - LENGTH_EFFECT + LENGTH_EFFECT * lengths / max(usual_length, 1))
    has_vector = np.array([query is not None and vector is not None for _, vector in found])
    cosine = np.array(
        [0 if query is None or vector is None else max(float(vector @ query), 0) for _, vector in found], float
    )
    # A passage without a vector is given the cosine that its keywords suggest, so that it can compete.
    cosine = np.where(has_vector, cosine, 0.65 * np.sqrt(holds @ shares))

    around = _Surroundings(passages)
    is_turn = np.array([passage.slot is not None for passage in passages])
    question_share = np.array([one.get("question", 0) for one in traits], float)
    replies = np.array([one.get("reply", False) for one in traits])
    asked = table([one.get("asked", ()) for one in traits]) @ shares
    days = np.array([one["day"] for one in traits])
    spans = day_spans(question, set(days.tolist()))
    window = np.max([around.at(holds, step) * credit for step, credit in _CREDIT.items()], 0) @ shares
    # A decision has one subject and is judged whole. In any other long text, one passage may be all that matters.
    is_decision = np.array([one["type"] == "decision" for one in traits])
    whole = _whole_episode(passages, counts) @ shares
    features = {
        "keywords.bm25": (counts * (SATURATION + 1) / (counts + damping[:, None])) @ shares,
        "keywords.window": np.where(is_decision, whole, window),
        "meaning.cosine": cosine,
        "context.window_cosine": np.max([around.at(cosine, step) for step in _CREDIT], 0),
        "context.sitting_cosine": around.best_of_sitting(cosine),
        "context.sitting_terms": np.where(is_decision, whole, around.best_of_sitting(holds) @ shares),
        "context.answers_cosine": around.at(np.maximum(cosine - 0.25, 0) * (question_share > 0), -1) * replies,
        "context.answers_terms": around.at(asked, -1) * replies,
        "author.named": np.array([_author_credit(passage, question.authors) for passage in passages]),
        "time.near": np.max([days * 0.0, *(_nearness(days, first, last) for first, last in spans)], 0),
        "time.refers": np.array(
            [any(a <= last and first <= b for a, b in one.get("days", ()) for first, last in spans) for one in traits],
            float,
        ),
        "answer.time": np.array([question.asks_time and "tells_time" in one for one in traits], float),
        "answer.name": np.array([question.asks_name and "tells_name" in one for one in traits], float),
        "substance.length": np.where(
            is_turn, np.log1p(np.minimum(lengths, _LONG_TURN)) / math.log1p(_LONG_TURN), _USUAL_LENGTH
        ),
        "substance.statement": 1 - question_share,
        "substance.fresh": np.array([one.get("fresh", _USUAL_FRESHNESS) for one in traits]),
        "keywords.subject": table([one.get("subject", ()) for one in traits]) @ shares,
    }
    return Evidence(passages, features, has_vector, cosine, holds)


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
        is_first = np.diff(sittings, prepend=-1) != 0
        self._starts, self._sitting = np.flatnonzero(is_first), np.cumsum(is_first) - 1

    def at(self, values: Values, step: int) -> Values:
        """The values of the passages `step` places on, or 0 where the pool has none."""
        if step == 0:
            return values
        rows = np.minimum(np.searchsorted(self._slots, self._slots + step), len(self._slots) - 1)
        shifted: Values = (values[rows].T * (self._slots[rows] == self._slots + step)).T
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
        if is_about or not author.markers.isdisjoint(passage.terms):
            return 0.5 if index else 1.0
    return 0.0


def _nearness(days: NDArray[np.int64], first: int, last: int) -> Values:
    # Things are told after they happen far more often than before.
    away = np.maximum(0, np.maximum(3 * (first - days), days - last))
    near: Values = np.exp(-away / DAYS_AFTER)
    return near
