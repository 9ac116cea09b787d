"""The ranker: named signals, their weighted sum as a score from 0 to 1, and an optional cross-encoder.

None is scaled by the other candidates, so a value means the same in every query.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from erstwhile.log.index import embedded_text
from erstwhile.providers.onnx import Reranker
from erstwhile.search.candidates import DAYS_AFTER, Pool, cosines, day_spans
from erstwhile.search.query import Author, Question
from erstwhile.store.base import Passage
from erstwhile.store.columns import Vector
from erstwhile.text.terms import LENGTH_EFFECT, SATURATION
from erstwhile.types.episodes import LogEntry
from erstwhile.types.search import TURN_BITS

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


# Fitted on conversations by `benchmarks.ranking`.
WEIGHTS: dict[str, float] = json.loads(files(__package__).joinpath("weights.json").read_text("utf-8"))
# Conversations have no titles to fit this on.
SUBJECT_WEIGHT = 1.0

# The total that scores 0.5, and how many more points take that to 0.73.
MIDDLE = 10.0
SPREAD = 3.0


@dataclass
class Ranked:
    """An episode, by its best passage, with the points that each signal gave it."""

    passage: Passage
    points: dict[str, float]
    cosine: float
    # Which of the query's known terms any of its passages holds.
    holds: list[bool]
    total: float

    @property
    def score(self) -> float:
        return 1 / (1 + math.exp(min((MIDDLE - self.total) / SPREAD, 50)))

    def add(self, signal: str, points: float) -> None:
        self.points[signal] = self.points.get(signal, 0) + points
        self.total += points

    def shares(self) -> dict[str, float]:
        """The score, divided among the signals that raised it."""
        raised = {signal: points for signal, points in self.points.items() if points > 0}
        return {signal: self.score * points / sum(raised.values()) for signal, points in raised.items()}


class Standings:
    """The candidates' episodes, in the order that their evidence gives."""

    def __init__(self, weighed: Weighed) -> None:
        self._weighed = weighed
        weights = WEIGHTS | {"keywords.subject": SUBJECT_WEIGHT}
        signals: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(weighed.passages)))
        for name, values in weighed.features.items():
            signal = name.partition(".")[0]
            if signal == "meaning":
                signals["keywords"] += weights[name] * values * ~weighed.has_vector
                values = values * weighed.has_vector
            signals[signal] += weights[name] * values
        self._signals, self._points = list(signals), np.array(list(signals.values())).T
        self._totals = self._points.sum(axis=1)
        self._rows: dict[int, list[int]] = {}
        for row in np.argsort(-self._totals, kind="stable").tolist():
            self._rows.setdefault(weighed.passages[row].position, []).append(row)

    def leaders(self, most: int | None, may_rise: Callable[[Passage], bool]) -> tuple[list[Ranked], float]:
        """Those that a rule may raise and the best `most` of the others, and the best total of those left out."""
        chosen: list[Ranked] = []
        others, left_out = 0, -math.inf
        for rows in self._rows.values():
            if not any(may_rise(self._weighed.passages[row]) for row in rows):
                others += 1
                if most is not None and others > most:
                    left_out = max(left_out, self._totals[rows[0]])
                    continue
            chosen.append(self._ranked(rows))
        return in_order(chosen), left_out

    def _ranked(self, rows: list[int]) -> Ranked:
        weighed, best = self._weighed, rows[0]
        holds = weighed.holds[best] if len(rows) == 1 else weighed.holds[rows].max(axis=0)
        points = dict(zip(self._signals, self._points[best].tolist(), strict=True))
        cosine = max(float(weighed.cosine[row]) for row in rows)
        return Ranked(
            weighed.passages[best], points, cosine, [held > 0 for held in holds.tolist()], sum(points.values())
        )


def in_order(ranked: Sequence[Ranked]) -> list[Ranked]:
    """Best first; among equals, the newer."""
    return sorted(ranked, key=lambda one: (-round(one.total, 6), -one.passage.position))


POINTS_A_LOGIT = 0.3
# Candidates that the model hasn't read count as if it had given them this.
_LOWEST_LOGIT = -11.0


def passages_to_read(ranked: Sequence[Ranked], pool: Pool) -> list[list[Passage]]:
    """Each candidate, after the turn that it follows if there is one."""
    before = {passage.slot + 1: [passage] for passage in pool if passage.slot}
    return [[*before.get(one.passage.slot or 0, []), one.passage] for one in ranked]


def rerank(
    reranker: Reranker,
    query: str,
    ranked: Sequence[Ranked],
    reading: list[list[Passage]],
    entries: Mapping[int, LogEntry],
) -> None:
    texts = ["\n".join(_shown(entries[passage.position], passage) for passage in group) for group in reading]
    logits = reranker.scores(query, texts)
    for index, one in enumerate(ranked):
        one.add(
            "reranker", POINTS_A_LOGIT * (max(logits[index], _LOWEST_LOGIT) if index < len(logits) else _LOWEST_LOGIT)
        )


def _shown(entry: LogEntry, passage: Passage) -> str:
    return f"{entry.author}: {embedded_text(entry, passage)}" if passage.slot else embedded_text(entry, passage)
