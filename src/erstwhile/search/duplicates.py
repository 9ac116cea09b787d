"""Near-duplicate hits: copies of one text, floods of similar alerts, and statements that correct each other."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files

from erstwhile.log.index import indexed_at
from erstwhile.search.candidates import Pool
from erstwhile.search.ranking import SCORE_MIDPOINT, SCORE_SCALE, ScoredEpisode, best_first
from erstwhile.store import Transaction
from erstwhile.store.base import Passage
from erstwhile.text.terms import STOP_WORDS, fold, index_terms
from erstwhile.types.episodes import KNOWLEDGE_KINDS

_NEGATIONS = frozenset(index_terms(files(__package__).joinpath("negations.txt").read_text("utf-8")))
# Words that a negation replaces.
_AFFIRMATIONS = frozenset(index_terms("always still now"))
# The index drops the ending of "can't" and the symbols around a number, so these are read from the text.
_CONTRACTED_NEGATION = re.compile(r"n['’]t\b")
_TOKEN = re.compile(r"\w+|[^\w\s.,;:!'’\"]")

# The Jaccard similarity of their words, ignoring numbers, from which two texts count as one template.
_TEMPLATE_SIMILARITY = 0.8
# A template is a flood if it has more records than this, and more than were requested.
_FLOOD_SIZE = 10
_MAX_PENALTIES = 4
# The total that scores just over 0.4, below which text is mostly unrelated.
_RELEVANCE_THRESHOLD = SCORE_MIDPOINT - 0.4 * SCORE_SCALE
_MIN_SUBJECT_TERMS = 2
_TIE_BREAK = 1e-4


class Duplicates:
    def __init__(self, tx: Transaction, pool: Pool) -> None:
        self._tx = tx
        self._pool = pool
        self._texts: dict[int, str] = {}

    def put_newest_first(self, ranked: Sequence[ScoredEpisode]) -> None:
        """Among hits that differ only in a number or a negation and match the query equally, the newest ranks first."""
        groups: defaultdict[tuple[object, ...], list[ScoredEpisode]] = defaultdict(list)
        for hit in ranked:
            subject = _wording(hit.passage) - STOP_WORDS - _NEGATIONS - _AFFIRMATIONS
            if len(subject) >= _MIN_SUBJECT_TERMS:
                # A query that names the date or the author of one hit is asking for that hit.
                named = (round(hit.points.get(signal, 0), 1) for signal in ("time", "author"))
                groups[subject, *hit.has_term, *named].append(hit)
        for group in (group for group in groups.values() if len(group) > 1):
            totals = sorted((hit.total for hit in group), reverse=True)
            group.sort(key=lambda hit: (hit.passage.traits["day"], hit.passage.position), reverse=True)
            for rank, (hit, total) in enumerate(zip(group, totals, strict=True)):
                hit.add("time", total - hit.total - rank * _TIE_BREAK)

    def diversify(self, ranked: Sequence[ScoredEpisode], k: int) -> list[ScoredEpisode]:
        """The best `k` hits, after penalising each repeat of a text and each further record of a flood."""
        templates: list[tuple[frozenset[str], list[ScoredEpisode]]] = []
        for hit in ranked:
            wording = _wording(hit.passage)
            if (
                group := next((group for template, group in templates if _are_similar(wording, template)), None)
            ) is not None:
                group.append(hit)
            elif len(templates) < k:
                templates.append((wording, [hit]))
            else:
                break
        repeated = [(wording, group) for wording, group in templates if len(group) > 1]
        self._read_texts([hit.passage for _, group in repeated for hit in group])
        for wording, group in repeated:
            records = {passage.position for passage in self._pool if _are_similar(wording, _wording(passage))}
            self._penalise(group, is_flood=len(records) > max(k, _FLOOD_SIZE))
        return best_first(ranked)[:k]

    def _read_texts(self, passages: Sequence[Passage]) -> None:
        unread = [passage for passage in passages if passage.id not in self._texts]
        entries = indexed_at(self._tx, {passage.position for passage in unread})
        for passage in unread:
            self._texts[passage.id] = fold(entries[passage.position].content[passage.start : passage.stop])

    def _penalise(self, group: Sequence[ScoredEpisode], *, is_flood: bool) -> None:
        copies: defaultdict[tuple[str, ...], int] = defaultdict(int)
        variants: defaultdict[tuple[object, ...], int] = defaultdict(int)
        for hit in group:
            text = self._texts[hit.passage.id]
            words = tuple(_TOKEN.findall(text))
            # A record that negates the flood's text is not part of the flood.
            polarity = (hit.passage.words & _NEGATIONS, len(_CONTRACTED_NEGATION.findall(text)))
            if copies[words]:
                hit.add("copies", -_penalty(max(copies[words], variants[polarity] * is_flood)))
            elif is_flood:
                # Events take the full penalty. Other templated records are never pushed below the relevance threshold.
                max_penalty = (
                    math.inf if hit.passage.traits["type"] == "event" else max(hit.total - _RELEVANCE_THRESHOLD, 0)
                )
                hit.add("copies", -min(_penalty(variants[polarity]), max_penalty))
            copies[words] += 1
            variants[polarity] += 1


def _penalty(earlier: int) -> float:
    return SCORE_SCALE * min(earlier, _MAX_PENALTIES)


def _wording(passage: Passage) -> frozenset[str]:
    """Empty for tickets and knowledge, which are never duplicates however similar their text is."""
    is_distinct = "ticket" in passage.traits or passage.traits["type"] in KNOWLEDGE_KINDS
    return frozenset() if is_distinct else passage.words


def _are_similar(first: frozenset[str], second: frozenset[str]) -> bool:
    return bool(first) and (shared := len(first & second)) >= _TEMPLATE_SIMILARITY * (len(first) + len(second) - shared)
