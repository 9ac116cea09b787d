"""The adjustments that follow scoring: rules for each type of record, and collapsing duplicates."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.resources import files

from erstwhile.search.candidates import Matches, Pool, records_at
from erstwhile.search.decision_links import decisions_by_marker
from erstwhile.search.query import ParsedQuery
from erstwhile.search.ranking import SCORE_MIDPOINT, SCORE_SCALE, ScoredEpisode, best_first
from erstwhile.store import Transaction
from erstwhile.store.base import Passage
from erstwhile.text.terms import STOP_WORDS, fold, index_terms
from erstwhile.types.episodes import KNOWLEDGE_KINDS

_MARGIN = 0.5
# An exact name, or a record that meets a question's conditions, is always relevant, and must score above `min_score`.
_CERTAIN_TOTAL = 12.0
_DECISION_POINTS = 0.5
_POINTS_PER_LOG_PASSAGE = -0.7
_FACT_POINTS = 0.5
_FADED_POINTS = -0.5
_RETIRED_POINTS = -0.5
_FUTURE_POINTS = -3.0
_QUESTION_POINTS = -10.0
_CONFIDENCE_POINTS = 3.0
_DEFAULT_CONFIDENCE = 0.7
# A decision is on the query's subject if its relevance reaches this value, and this share of the best statement's.
_MIN_RELEVANCE = 0.25
_MIN_SHARE_OF_BEST = 0.75
_MIN_TERM_COVERAGE = 0.66
_MAX_ADDED_WORDS = 3
_CLOSER_COSINE = 0.05
_CAUSE_TERMS = frozenset(index_terms("because since after when due cause"))
_ADJUSTED_TYPES = frozenset({"decision", "task", "observation", "fact"})


def apply_salience(ranked: Sequence[ScoredEpisode], saliences: Mapping[int, float]) -> None:
    """A small penalty for low salience: it breaks near-ties, but doesn't bury a good answer."""
    for hit in ranked:
        hit.add("fading", _FADED_POINTS * (1 - saliences.get(hit.passage.position, 1)))


def lower_future_claims(ranked: Sequence[ScoredEpisode], rivals: Mapping[int, set[int]]) -> None:
    """A query without a date is about the present, so the current fact outranks a claim about the future."""
    for future in (hit for hit in ranked if hit.passage.position in rivals):
        for fact in (hit for hit in ranked if hit.passage.position in rivals[future.passage.position]):
            fact.add("time", max(future.total - fact.total, 0))
        future.add("time", _FUTURE_POINTS)


def boostable(question: ParsedQuery, pool: Pool) -> set[int]:
    """The positions of the candidates that `apply` can boost or needs to compare with."""
    if pool.matches or (question.asks_why and any(passage.traits["type"] == "decision" for passage in pool)):
        return {passage.position for passage in pool}
    exact = question.exact.keys()
    return {
        passage.position
        for passage in pool
        if passage.traits["type"] in _ADJUSTED_TYPES or (exact and not exact.isdisjoint(passage.terms))
    }


def apply(ranked: list[ScoredEpisode], question: ParsedQuery, pool: Pool) -> list[ScoredEpisode]:
    sizes = Counter(passage.position for passage in pool if passage.traits["type"] == "decision")
    for hit in ranked:
        traits = hit.passage.traits
        if traits["type"] == "decision":
            # Corrects for length: the best of many passages scores well by chance more often than the best of few.
            hit.add("context", _POINTS_PER_LOG_PASSAGE * math.log(sizes[hit.passage.position]))
            hit.add("type", _RETIRED_POINTS if traits["retired"] else _DECISION_POINTS)
        elif traits["type"] == "fact":
            hit.add("type", _FACT_POINTS)
        elif traits["type"] == "observation":
            hit.add("type", _CONFIDENCE_POINTS * (traits.get("confidence", _DEFAULT_CONFIDENCE) - _DEFAULT_CONFIDENCE))
    if question.exact:
        _boost([hit for hit in ranked if _has_exact_name(hit, question)], ranked, "exact", _CERTAIN_TOTAL)
    if question.asks_why and (decisions := _decisions_on_subject(ranked, question)):
        # When the answer is recorded, messages that ask the same question are of little use.
        for hit in ranked:
            if _is_question(hit, question):
                hit.add("type", _QUESTION_POINTS)
        _boost(decisions, ranked, "type")
        _boost(_explanations(ranked, decisions, question), ranked, "type")
    if any(hit.passage.traits["type"] in ("decision", "task") for hit in ranked):
        _put_successors_first(ranked, pool)
    return best_first(ranked)


def put_matches_first(ranked: list[ScoredEpisode], matches: Matches) -> list[ScoredEpisode]:
    """Applies the conditions of a question with structure, as a filter or as a boost, and then its order."""
    ranks = {position: rank for rank, position in enumerate(matches.positions)}
    chosen = [hit for hit in ranked if hit.passage.position in ranks]
    ranked = chosen if matches.is_exclusive else ranked
    if matches.is_ordered or not matches.is_exclusive:
        _boost(chosen, ranked, "conditions", _CERTAIN_TOTAL)
    if matches.is_ordered:
        totals = sorted((hit.total for hit in chosen), reverse=True)
        chosen.sort(key=lambda hit: ranks[hit.passage.position])
        for rank, (hit, total) in enumerate(zip(chosen, totals, strict=True)):
            hit.add("conditions", total - hit.total - rank * _TIE_BREAK)
    return best_first(ranked)


def _boost(chosen: Sequence[ScoredEpisode], ranked: Sequence[ScoredEpisode], signal: str, floor: float = 0) -> None:
    """Raises the chosen hits, keeping their order, until all of them are above the other hits and the floor."""
    if not chosen:
        return
    positions = {hit.passage.position for hit in chosen}
    rest = max((hit.total for hit in ranked if hit.passage.position not in positions), default=0)
    needed = max(rest, floor) + _MARGIN - min(hit.total for hit in chosen)
    for hit in chosen:
        hit.add(signal, max(needed, 0) + _MARGIN)


def _has_exact_name(hit: ScoredEpisode, question: ParsedQuery) -> bool:
    # A name that may be a brand counts only in code episodes, or when it is the whole query.
    is_code = hit.passage.traits["type"] == "code" or len(question.text.split()) == 1
    matched = (
        term for term, is_match in zip(question.known, hit.has_term, strict=True) if is_match and term in question.exact
    )
    return any(question.exact[term] or is_code for term in matched)


def _coverage(question: ParsedQuery, hit: ScoredEpisode) -> float:
    matched = (term for term, is_match in zip(question.known, hit.has_term, strict=True) if is_match)
    return sum(map(question.weights.__getitem__, matched)) / (sum(question.weights.values()) or 1)


def _relevance(question: ParsedQuery, hit: ScoredEpisode) -> float:
    return 0.6 * hit.cosine + 0.4 * _coverage(question, hit)


def _explanations(
    ranked: Sequence[ScoredEpisode], decisions: Sequence[ScoredEpisode], question: ParsedQuery
) -> list[ScoredEpisode]:
    """Why something happened is no choice. A record that gives a cause, and is closer to the question, comes first."""
    if question.asks_choice or len(question.subject) < _MIN_SUBJECT_TERMS:
        return []
    cosine, relevance = max(hit.cosine for hit in decisions), max(_relevance(question, hit) for hit in decisions)
    return [
        hit
        for hit in ranked
        if hit.cosine > cosine + _CLOSER_COSINE
        and _relevance(question, hit) > relevance
        and not _CAUSE_TERMS.isdisjoint(hit.passage.terms)
        and not _is_question(hit, question)
    ]


def _decisions_on_subject(ranked: Sequence[ScoredEpisode], question: ParsedQuery) -> list[ScoredEpisode]:
    relevance = partial(_relevance, question)

    def covers_most_terms(hit: ScoredEpisode) -> bool:
        # By count as well as by weight, because sharing one rare word doesn't make the subject the same.
        matched = {term for term, is_match in zip(question.known, hit.has_term, strict=True) if is_match}
        has_enough = len(matched & question.subject) >= _MIN_TERM_COVERAGE * len(question.subject)
        return has_enough and _coverage(question, hit) >= _MIN_TERM_COVERAGE

    best = max((relevance(hit) for hit in ranked if not _is_question(hit, question)), default=0)
    return [
        hit
        for hit in ranked
        if hit.passage.traits["type"] == "decision"
        and relevance(hit) >= _MIN_RELEVANCE
        and (relevance(hit) >= _MIN_SHARE_OF_BEST * best or covers_most_terms(hit))
    ]


def _is_question(hit: ScoredEpisode, question: ParsedQuery) -> bool:
    """Whether a message is a question: it is marked as one, or is a "why" that adds few words to the query."""
    passage = hit.passage
    if passage.traits["type"] != "message":
        return False
    added = passage.words - STOP_WORDS - question.weights.keys()
    is_marked = passage.traits.get("question", 0) > 0.5 or "ends_with_why" in passage.traits
    return is_marked or ("why" in passage.terms and len(added) <= _MAX_ADDED_WORDS)


def _put_successors_first(ranked: Sequence[ScoredEpisode], pool: Pool) -> None:
    """A superseding decision, or a ticket's latest episode, takes the rank of the earlier episode."""
    by_position = {hit.passage.position: hit for hit in ranked}
    by_marker = decisions_by_marker(pool)
    pairs = []
    for old in ranked:
        traits = old.passage.traits
        later = {position for marker in traits.get("successors", ()) for position in by_marker.get(marker, ())}
        if state := pool.tickets.get(traits.get("ticket", "")):
            later.add(state.latest.position)
        pairs += [(old, by_position[position]) for position in later & by_position.keys() - {old.passage.position}]
    # Each pass fixes one more link of a chain. The bound ends the loop if there is a cycle.
    for _ in range(min(len(pairs), 20)):
        if not (misordered := [(old, new) for old, new in pairs if new.total <= old.total]):
            break
        for old, new in misordered:
            new.add("type", max(old.total - new.total, 0))
            old.add("type", -_MARGIN / 10)


_NEGATIONS = frozenset(index_terms(files(__package__).joinpath("negations.txt").read_text("utf-8")))
# Words that a negation replaces.
_AFFIRMATIONS = frozenset(index_terms("always still now"))
_NOT_OF_SUBJECT = STOP_WORDS | _NEGATIONS | _AFFIRMATIONS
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
        self._wordings: dict[int, frozenset[str]] = {}

    def put_newest_first(self, ranked: Sequence[ScoredEpisode]) -> None:
        """Among hits that differ only in a number or a negation and match the query equally, the newest ranks first."""
        groups: defaultdict[tuple[object, ...], list[ScoredEpisode]] = defaultdict(list)
        for hit in ranked:
            subject = self._wording(hit.passage) - _NOT_OF_SUBJECT
            if len(subject) >= _MIN_SUBJECT_TERMS:
                # A query that names the date or the author of one hit is asking for that hit.
                named = round(10 * hit.points.get("time", 0)), round(10 * hit.points.get("author", 0))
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
            wording = self._wording(hit.passage)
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
            records = {passage.position for passage in self._pool if _are_similar(wording, self._wording(passage))}
            self._penalise(group, is_flood=len(records) > max(k, _FLOOD_SIZE))
        return best_first(ranked)[:k]

    def _wording(self, passage: Passage) -> frozenset[str]:
        """Empty for tickets and knowledge, which are never duplicates however similar their text is."""
        if passage.id not in self._wordings:
            is_distinct = "ticket" in passage.traits or passage.traits["type"] in KNOWLEDGE_KINDS
            self._wordings[passage.id] = frozenset() if is_distinct else passage.words
        return self._wordings[passage.id]

    def _read_texts(self, passages: Sequence[Passage]) -> None:
        unread = [passage for passage in passages if passage.id not in self._texts]
        entries = records_at(self._tx, {passage.position for passage in unread}) if unread else {}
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


def _are_similar(first: frozenset[str], second: frozenset[str]) -> bool:
    return bool(first) and (shared := len(first & second)) >= _TEMPLATE_SIMILARITY * (len(first) + len(second) - shared)
