"""The ranker: named features, their weighted sum as a score from 0 to 1, and an optional cross-encoder.

No feature is normalised across the candidates, so a score means the same in every query.
"""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from erstwhile.log.index import embedded_text
from erstwhile.providers.onnx import Reranker
from erstwhile.search.candidates import DAYS_AFTER, Pool, cosines, day_spans
from erstwhile.search.chats import Chat, Roles, Values, relatedness
from erstwhile.search.query import Author, ParsedQuery
from erstwhile.store.base import Passage
from erstwhile.store.columns import Vector
from erstwhile.text.terms import BM25_B, BM25_K1
from erstwhile.types.episodes import LogEntry
from erstwhile.types.search import TURN_BITS

# The credit for a query term that occurs this many turns before or after the passage.
_OFFSETS, _CREDIT = np.array([-2, -1, 0, 1, 2]), np.array([0.6, 0.8, 1.0, 0.6, 0.4])
_PREVIOUS = _OFFSETS.tolist().index(-1)
# A conversation without pauses is divided into sessions of this many turns.
_SESSION_TURNS = 50
_LONG_TURN = 60
_SHORT_TEXT = 60
_EPISODE_BM25_B = 0.75
# A passage outside a conversation has no turns to compare with, so it gets the values of a typical informative turn.
DEFAULT_FRESHNESS = 0.8
DEFAULT_LENGTH = 0.75
# A user's question of up to this many content words says nothing itself. One of twice as many tells as much as it asks.
_BARE_QUESTION = 6
# Having the kind of answer that is asked for counts for much, so it takes a cosine that is higher by this much.
_ANSWER_MARGIN = 0.1
# How much the cosine counts, beside the share of the query's terms, in choosing the passage to show.
_EXCERPT_COSINE_WEIGHT = 1.5

# Fitted by `benchmarks.ranking`.
WEIGHTS: dict[str, float] = json.loads(files(__package__).joinpath("weights.json").read_text("utf-8"))
# Not fitted, because conversations have no titles.
_SUBJECT_WEIGHT = 1.0

# The total that scores 0.5, and the additional points that raise the score to 0.73.
SCORE_MIDPOINT = 10.0
SCORE_SCALE = 3.0

_POINTS_PER_LOGIT = 0.3
# Candidates that the cross-encoder didn't score get this logit.
_MIN_LOGIT = -11.0


@dataclass(frozen=True)
class CandidateFeatures:
    """One value per passage for each feature. A feature is named `signal.feature`, and may be left out if it is 0."""

    passages: list[Passage]
    features: dict[str, Values]
    has_vector: NDArray[np.bool_]
    # How well the passage itself, without its neighbours, matches the query.
    cosine: Values
    has_term: Values
    own_match: Values


def compute_features(
    candidates: Sequence[tuple[Passage, Vector | None]],
    question: ParsedQuery,
    query: Vector | None,
    mean_length: float,
    roles: Roles | None = None,
    statements: Mapping[int, set[str]] | None = None,
) -> CandidateFeatures:
    candidates = sorted(candidates, key=lambda item: (item[0].slot or item[0].position << TURN_BITS, item[0].id))
    passages = [passage for passage, _ in candidates]
    traits = [passage.traits for passage in passages]
    terms = question.known
    columns = {term: column for column, term in enumerate(terms)}
    shares = np.array([question.weights[term] for term in terms]) / (sum(question.weights.values()) or 1)

    def count_terms(lists: Iterable[Sequence[str]]) -> Values:
        cells, wanted = [0.0] * (len(passages) * len(terms)), frozenset(terms)
        for row, passage_terms in enumerate(lists):
            for term in wanted.intersection(passage_terms):
                cells[row * len(terms) + columns[term]] = passage_terms.count(term)
        return np.array(cells, float).reshape(len(passages), len(terms))

    counts = count_terms([passage.terms for passage in passages])
    has_term = np.minimum(counts, 1)
    lengths = np.array([passage.length for passage in passages], float)
    damping = BM25_K1 * (1 - BM25_B + BM25_B * lengths / mean_length)
    has_vector, cosine = cosines([vector for _, vector in candidates], query)
    # A passage without a vector gets a cosine estimated from its keywords, so that it can compete.
    covered = has_term @ shares
    cosine = np.where(has_vector, cosine, 0.65 * np.sqrt(covered))

    neighbours, chat = _Neighbours(passages), Chat(passages, roles or Roles(), statements or {})
    # What a user tells an assistant is scored like a note: its length and novelty say little about its worth.
    is_turn = np.array([passage.slot is not None for passage in passages]) & ~chat.is_user
    question_share = np.array([trait.get("question", 0) for trait in traits], float)
    is_reply = np.array([trait.get("reply", False) for trait in traits])
    share_of = dict(zip(terms, shares.tolist(), strict=True))
    asked = np.array(
        [sum(map(share_of.get, trait["asked"], repeat(0))) if "asked" in trait else 0 for trait in traits], float
    )
    days = np.array([trait["day"] for trait in traits])
    spans = day_spans(question, set(days.tolist()))
    # A long reply matches too much to say anything about its neighbours.
    lent = 1 - chat.long_reply
    nearby_terms = (neighbours.window(has_term * lent[:, None]) * _CREDIT[:, None, None]).max(axis=0)
    window = np.maximum(nearby_terms, has_term) @ shares
    window_cosine = np.maximum(neighbours.window(cosine * lent).max(axis=0), cosine)

    def answers(trait: str) -> Values:
        return relatedness(np.maximum(window_cosine - _ANSWER_MARGIN, window)) * [trait in own for own in traits]

    zeros = np.zeros(len(passages))
    # A decision has one subject and is scored as a whole. In other long texts, one passage may be all that matters.
    is_decision = np.array([trait["type"] == "decision" for trait in traits])
    # Repeats show what it is about. That finds the reason for a choice, but is no sign of an answer to anything else.
    most = math.inf if question.asks_why else 1
    whole = np.minimum(_whole_episode(passages, counts), most) @ shares if is_decision.any() else zeros
    subjects = [trait.get("subject", ()) for trait in traits]
    features = {
        "keywords.bm25": (counts * (BM25_K1 + 1) / (counts + damping[:, None])) @ shares,
        "keywords.window": np.where(is_decision, whole, window),
        "meaning.cosine": cosine,
        "context.window_cosine": window_cosine,
        "context.session_cosine": neighbours.session_max(cosine),
        "context.session_terms": np.where(is_decision, whole, neighbours.session_max(has_term) @ shares),
        "context.answers_cosine": neighbours.previous(np.maximum(cosine - 0.25, 0) * (question_share > 0)) * is_reply,
        "context.answers_terms": neighbours.previous(asked) * is_reply,
        "author.named": np.array([_author_credit(passage, question.authors) for passage in passages])
        if question.authors
        else zeros,
        "time.near": np.max([_proximity(days, first, last) for first, last in spans], 0) if spans else zeros,
        "time.refers": np.array([_overlaps(trait.get("days", ()), spans) for trait in traits], float)
        if spans
        else zeros,
        "answer.time": answers("tells_time") if question.asks_time else zeros,
        "answer.name": answers("tells_name") if question.asks_name else zeros,
        "substance.length": np.where(
            is_turn, np.log1p(np.minimum(lengths, _LONG_TURN)) / math.log1p(_LONG_TURN), DEFAULT_LENGTH
        ),
        "substance.statement": 1
        - question_share * np.where(chat.is_user, np.clip(2 - lengths / _BARE_QUESTION, 0, 1), 1),
        "substance.fresh": np.where(is_turn, [trait.get("fresh", 0) for trait in traits], DEFAULT_FRESHNESS),
        "substance.constant": zeros + 1,
        "keywords.subject": count_terms(subjects) @ shares if any(subjects) else zeros,
    }
    features = {name: values for name, values in features.items() if values is not zeros}
    features |= chat.features(question.text, cosine, has_term, shares)
    return CandidateFeatures(
        passages, features, has_vector, cosine, has_term, _EXCERPT_COSINE_WEIGHT * cosine + covered
    )


def _whole_episode(passages: Sequence[Passage], counts: Values) -> Values:
    """BM25 term frequency over each passage's whole episode: 1 for one mention in a short text, more for many."""
    is_first = np.diff([passage.position for passage in passages], prepend=0) != 0
    starts, episode = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    totals = np.add.reduceat(counts, starts)
    size = np.add.reduceat([passage.length for passage in passages], starts) / _SHORT_TEXT
    damping = BM25_K1 * (1 - _EPISODE_BM25_B + _EPISODE_BM25_B * np.maximum(size, 1))
    strength: Values = (totals * (BM25_K1 + 1) / (totals + damping[:, None]))[episode]
    return strength


class _Neighbours:
    """Looks up values of neighbouring passages: adjacent turns, or adjacent passages of a document."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        first_ids: dict[int, int] = {}
        slots = [
            passage.slot
            or (passage.position << TURN_BITS) + passage.id - first_ids.setdefault(passage.position, passage.id)
            for passage in passages
        ]
        self._slots = np.array(slots, np.int64)
        sessions = (self._slots >> TURN_BITS << TURN_BITS) + self._slots % 2**TURN_BITS // _SESSION_TURNS
        is_first = np.concatenate([[True], sessions[1:] != sessions[:-1]])
        targets = self._slots + _OFFSETS[:, None]
        self._rows = np.minimum(np.searchsorted(self._slots, targets), len(slots) - 1)
        self._exists = self._slots[self._rows] == targets
        self._starts, self._session = np.flatnonzero(is_first), np.cumsum(is_first) - 1

    def window(self, values: Values) -> Values:
        """For each offset, the values of the passages at that offset, or 0 where the pool has no passage."""
        shifted: Values = (values[self._rows].T * self._exists.T).T
        return shifted

    def previous(self, values: Values) -> Values:
        shifted: Values = values[self._rows[_PREVIOUS]] * self._exists[_PREVIOUS]
        return shifted

    def session_max(self, values: Values) -> Values:
        best: Values = np.maximum.reduceat(values, self._starts)[self._session]
        return best


def _author_credit(passage: Passage, authors: Sequence[Author]) -> float:
    """1 for text by or about the first author in the query, and 0.5 for any later author."""
    for index, author in enumerate(authors):
        is_about = (
            author.words.intersection(passage.traits.get("about", ()))
            if passage.slot
            else author.terms.issubset(passage.terms)
        )
        if is_about or not author.markers.isdisjoint(passage.terms[passage.traits["body"] :]):
            return 0.5 if index else 1.0
    return 0.0


def _overlaps(days: Iterable[tuple[int, int]], spans: Sequence[tuple[int, int]]) -> bool:
    return any(start <= last and first <= end for start, end in days for first, last in spans)


def _proximity(days: NDArray[np.int64], first: int, last: int) -> Values:
    # Events are mentioned after they happen far more often than before.
    away = np.maximum(0, np.maximum(3 * (first - days), days - last))
    near: Values = np.exp(-away / DAYS_AFTER)
    return near


@dataclass
class ScoredEpisode:
    """An episode, represented by its best passage, with the points from each signal."""

    passage: Passage
    points: dict[str, float]
    cosine: float
    # For each known query term, whether any of the episode's passages contains it.
    has_term: list[bool]
    total: float
    # The passage that matches best by its own text. The best passage may owe its points to its place instead.
    excerpt: Passage

    @property
    def score(self) -> float:
        return 1 / (1 + math.exp(min((SCORE_MIDPOINT - self.total) / SCORE_SCALE, 50)))

    def add(self, signal: str, points: float) -> None:
        self.points[signal] = self.points.get(signal, 0) + points
        self.total += points

    def shares(self) -> dict[str, float]:
        """The score, divided among the signals that raised it."""
        raised = {signal: points for signal, points in self.points.items() if points > 0}
        per_point = self.score / (sum(raised.values()) or 1)
        return {signal: per_point * points for signal, points in raised.items()}


class Scorer:
    """Scores the candidate passages by the weighted sum of their features, and groups them by episode."""

    def __init__(self, candidates: CandidateFeatures) -> None:
        self._weighed = candidates
        weights = WEIGHTS | {"keywords.subject": _SUBJECT_WEIGHT}
        signals: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(candidates.passages)))
        for name, values in candidates.features.items():
            signal = name.partition(".")[0]
            if signal == "meaning":
                signals["keywords"] += weights[name] * values * ~candidates.has_vector
                values = values * candidates.has_vector
            signals[signal] += weights[name] * values
        self._signals, self._points = list(signals), np.array(list(signals.values())).T
        self._totals = self._points.sum(axis=1)
        self._rows: dict[int, list[int]] = {}
        for row in np.argsort(-self._totals, kind="stable").tolist():
            self._rows.setdefault(candidates.passages[row].position, []).append(row)

    def top(self, limit: int | None, boostable: Collection[int]) -> tuple[list[ScoredEpisode], float]:
        """The episodes that a rule may boost plus the best `limit` others, and the best total among the excluded."""
        chosen: list[ScoredEpisode] = []
        others, best_excluded = 0, -math.inf
        for position, rows in self._rows.items():
            if position not in boostable:
                others += 1
                if limit is not None and others > limit:
                    best_excluded = self._totals[rows[0]] if others == limit + 1 else best_excluded
                    continue
            chosen.append(self._ranked(rows))
        return best_first(chosen), best_excluded

    def _ranked(self, rows: list[int]) -> ScoredEpisode:
        candidates, best = self._weighed, rows[0]
        has_term, cosine, excerpt = candidates.has_term[best], candidates.cosine[best], best
        if len(rows) > 1:
            has_term, cosine = candidates.has_term[rows].max(axis=0), candidates.cosine[rows].max()
            excerpt = rows[candidates.own_match[rows].argmax()]
        points, passages = dict(zip(self._signals, self._points[best].tolist(), strict=True)), candidates.passages
        matched = [count > 0 for count in has_term.tolist()]
        return ScoredEpisode(passages[best], points, float(cosine), matched, sum(points.values()), passages[excerpt])


def best_first(ranked: Sequence[ScoredEpisode]) -> list[ScoredEpisode]:
    """Best first. Ties go to the newer episode."""
    return sorted(ranked, key=lambda hit: (-round(hit.total * 1e6), -hit.passage.position))


def reranker_passages(ranked: Sequence[ScoredEpisode], pool: Pool) -> list[list[Passage]]:
    """Each candidate's passage, preceded by the previous turn if there is one."""
    previous = {passage.slot + 1: [passage] for passage in pool if passage.slot}
    return [[*previous.get(hit.passage.slot or 0, []), hit.passage] for hit in ranked]


def rerank(
    reranker: Reranker,
    query: str,
    ranked: Sequence[ScoredEpisode],
    groups: list[list[Passage]],
    entries: Mapping[int, LogEntry],
) -> None:
    texts = ["\n".join(_reranker_text(entries[passage.position], passage) for passage in group) for group in groups]
    logits = reranker.scores(query, texts)
    for index, hit in enumerate(ranked):
        hit.add("reranker", _POINTS_PER_LOGIT * (max(logits[index], _MIN_LOGIT) if index < len(logits) else _MIN_LOGIT))


def _reranker_text(entry: LogEntry, passage: Passage) -> str:
    return f"{entry.author}: {embedded_text(entry, passage)}" if passage.slot else embedded_text(entry, passage)
