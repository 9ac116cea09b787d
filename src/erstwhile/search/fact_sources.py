"""Keeping recall in step with facts: a fact and its sources take one hit, and outdated sources follow current ones."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from erstwhile.extraction.assertions.frames import clauses, frame_of
from erstwhile.extraction.lexicon import sections
from erstwhile.extraction.phrases import has, plain
from erstwhile.search.candidates import Pool
from erstwhile.search.query import ParsedQuery
from erstwhile.search.ranking import ScoredEpisode
from erstwhile.store import Transaction, episodes, evidence, knowledge, passages
from erstwhile.store.batching import prefetch
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.types.knowledge import Evidence, KnowledgeEntry, LogTime
from erstwhile.types.search import Hit

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n+")
_OUTDATED_POINTS = -1.0
_CLOSE_POINTS = 1.5
_TIE_BREAK = 1e-3
# A source with more words than this, beyond its claim's, says something else too.
_MAX_OTHER_WORDS = 6
_MAX_UPDATE_WORDS = 30
_CHANGE_TERMS = frozenset(
    term
    for section in ("changes", "endings", "change_words")
    for entry in sections("assertion_words")[section]
    if " " not in entry
    for term in index_terms(entry)
)


@dataclass
class FactSources:
    """What the candidates of one recall have to do with facts. Candidates are named by their positions."""

    # The wrong values or sentences that an episode holds.
    corrected: dict[int, list[str]] = field(default_factory=dict)
    # For an episode whose claim no longer holds, the candidates that replaced it.
    superseded: dict[int, set[int]] = field(default_factory=dict)
    # For each dispute, its candidates and when each side was last stated.
    disputes: list[dict[int, LogTime]] = field(default_factory=list)
    # The fact that an episode is returned for.
    facts: dict[int, KnowledgeEntry] = field(default_factory=dict)
    # For a fact, and each of its sources that says nothing else, the fact's id.
    copies: dict[int, str] = field(default_factory=dict)
    # For a current statement of the profile, and each message that makes one, the kinds of those statements.
    statements: dict[int, set[str]] = field(default_factory=dict)

    @property
    def involved(self) -> set[int]:
        return {*self.facts, *self.superseded}.union(*self.disputes)

    def put_current_first(self, tx: Transaction, ranked: Sequence[ScoredEpisode]) -> None:
        """Puts each outdated source below its replacement, and the newer side of a dispute above the older."""
        by_position = {hit.passage.position: hit for hit in ranked}
        for position, later in self.superseded.items():
            if hit := by_position.get(position):
                if newer := max((by_position[at] for at in later & by_position.keys()), key=_total, default=None):
                    newer.add("time", max(hit.total - newer.total, 0))
                hit.add("time", _OUTDATED_POINTS)
        self._raise_possible_updates(tx, ranked)
        for sides in self.disputes:
            hits = [by_position[position] for position in sides.keys() & by_position.keys()]
            best = max(map(_total, hits), default=0)
            for rank, moment in enumerate(sorted({sides[hit.passage.position] for hit in hits}, reverse=True)):
                side = [hit for hit in hits if sides[hit.passage.position] == moment]
                gain = best - max(map(_total, side)) - rank * _TIE_BREAK
                for hit in side:
                    hit.add("time", gain)

    def _raise_possible_updates(self, tx: Transaction, ranked: Sequence[ScoredEpisode]) -> None:
        """A change that was worded too loosely to close the best fact may still be the current word on it."""
        best = max(ranked, key=_total, default=None)
        id = self.copies.get(best.passage.position) if best else None
        if best and (fact := next((fact for fact in self.facts.values() if fact.id == id), None)):
            last_day = datetime.fromisoformat(fact.body["last"][0]).toordinal()
            later = [hit for hit in ranked if hit.passage.traits["day"] > last_day and _may_update(hit, best)]
            # Another established fact is known not to conflict with it.
            later = [hit for hit in later if hit.passage.position not in self.facts]
            texts = episodes.at(tx, [hit.passage.position for hit in later])
            later = [hit for hit in later if not _is_aside(texts[hit.passage.position].content, fact.text)]
            if newer := max(later, key=_total, default=None):
                newer.add("time", best.total - newer.total + _TIE_BREAK)

    def collapse(self, ranked: Sequence[ScoredEpisode]) -> list[ScoredEpisode]:
        """Keeps the best source of each fact, with the best score among the fact and its sources."""
        groups: defaultdict[str, list[ScoredEpisode]] = defaultdict(list)
        for hit in ranked:
            if fact := self.copies.get(hit.passage.position):
                groups[fact].append(hit)
        dropped = set()
        for id, group in groups.items():
            sources = [hit for hit in group if hit.passage.traits["type"] != "fact"]
            # A longer source keeps its own hit, and stands for the fact only if it matches about as well.
            floor = max(map(_total, group)) + _OUTDATED_POINTS
            longer = (hit for hit in ranked if self._fact_id(hit) == id and hit.total >= floor)
            if best := max(sources or longer, key=_total, default=None):
                best.add("type", max(max(map(_total, group)) - best.total, 0))
                dropped |= {hit.passage.position for hit in group if hit is not best}
        return [hit for hit in ranked if hit.passage.position not in dropped]

    def _fact_id(self, hit: ScoredEpisode) -> str | None:
        fact = self.facts.get(hit.passage.position)
        return fact.id if fact else None

    def label(self, position: int, hit: Hit) -> Hit:
        if position in self.corrected:
            wrong = self.corrected[position]
            passage = (hit.passage and without(hit.passage, wrong)) or None
            return hit.model_copy(update={"content": without(hit.content, wrong), "passage": passage, "excerpt": True})
        is_disputed = any(position in sides for sides in self.disputes)
        status = "superseded" if position in self.superseded else "contested" if is_disputed else hit.status
        if (fact := self.facts.get(position)) is None:
            return hit if status == hit.status else hit.model_copy(update={"status": status})
        # A claim that was given with an episode may be nowhere in its text.
        claimed = set(index_terms(f"{fact.body['subject']} {fact.body['object']}")) - STOP_WORDS
        is_unstated = hit.type != "decision" and 3 * len(claimed - set(index_terms(hit.content))) > len(claimed)
        text = fact.text if is_unstated and position in self.copies else None
        return hit.model_copy(update={"status": status, "fact": fact.id, "fact_text": text})


def _may_update(newer: ScoredEpisode, older: ScoredEpisode) -> bool:
    """Whether a short message is on the same subject, and tells of a change or answers about as well."""
    words = newer.passage.words
    if (
        newer.passage.traits["type"] != "message"
        or len(words) > _MAX_UPDATE_WORDS
        or "question" in newer.passage.traits
    ):
        return False
    both = sum(one and other for one, other in zip(newer.has_term, older.has_term, strict=True))
    is_on_subject = 3 * both >= 2 * sum(older.has_term) and len(words & older.passage.words - STOP_WORDS) >= 2
    return is_on_subject and (not words.isdisjoint(_CHANGE_TERMS) or older.total - newer.total < _CLOSE_POINTS)


def _is_aside(text: str, fact: str) -> bool:
    """Whether a message is about one moment, one person, or a narrower subject than the fact."""
    if has("aside_remark", plain(text)):
        return True
    old, new = frame_of(fact), frame_of(text)
    is_plain = new is not None and new.agent is None and len(clauses(text)) == 1
    pairs = pairwise(new.subject if new and is_plain else ())
    known = {term.key for term in old.subject} if old else set()
    return bool(old and any(one.is_content and one.key not in old.keys and other.key in known for one, other in pairs))


def _total(hit: ScoredEpisode) -> float:
    return hit.total


def without(text: str, claims: Sequence[str]) -> str:
    """The text without the sentences that make one of these claims."""
    wordings = [set(index_terms(claim)) - STOP_WORDS for claim in claims]

    def is_claimed(sentence: str) -> bool:
        terms = set(index_terms(sentence))
        return any(sentence in claim for claim in claims) or any(wording and wording <= terms for wording in wordings)

    sentences = _SENTENCE_BREAK.split(text)
    kept = [sentence for sentence in sentences if not is_claimed(sentence)]
    return text if len(kept) == len(sentences) else " ".join(kept)


def claim_text(row: Evidence) -> str:
    """The words by which a claim is found in its source."""
    text: str = row.detail.get("sentence") or row.detail["object"]
    return text


def reconcile_pool(tx: Transaction, pool: Pool, question: ParsedQuery, now: datetime, *, may_add: bool) -> FactSources:
    """Drops the candidates that no longer hold. With `may_add`, it adds the facts that replaced a candidate's claim."""
    if not knowledge.any_stored(tx):
        return FactSources()
    facts = {passage.position for passage in pool if passage.traits["type"] == "fact"}
    others_at = {passage.position for passage in pool} - facts
    read_facts, read_rows = partial(knowledge.at, tx, facts), partial(evidence.of_episodes_at, tx, others_at)
    read_supported = partial(knowledge.facts_supported_at, tx, others_at)
    prefetch(tx, read_facts, read_rows, read_supported)
    pooled, rows = read_facts(), read_rows()
    by_id = {fact.id: fact for fact in [*(read_supported() if rows else ()), *pooled.values()]}
    claims = [_Claim(position, row, by_id[row.record]) for position, row in rows if row.record in by_id]
    result = FactSources()
    # A fact's period can begin or end between two consolidations, so its index entry may be out of date.
    dropped = {position for position, fact in pooled.items() if fact.status_at(now) in ("scheduled", "superseded")}
    for position, row, fact in claims:
        if fact.is_corrected or fact.is_withheld:
            result.corrected.setdefault(position, []).append(claim_text(row))
        elif (fact.statement_kind or "decision" in row.detail) and not fact.wording:
            dropped.add(fact.position)
    withheld = {claim.position for claim in claims if claim.fact.is_withheld}
    for position, entry in episodes.at(tx, result.corrected).items():
        rest = without(entry.content, result.corrected[position])
        # If the claim can't be found in the text, any part of the text may be the wrong one.
        if not rest.strip() or (position in withheld and rest == entry.content):
            dropped.add(position)
    for passage in pool:
        if passage.position in dropped:
            del pool.passages[passage.id]
    _mark_closed_statements(result, claims, now)
    for position, fact in [*pooled.items(), *((claim.position, claim.fact) for claim in claims)]:
        if fact.statement_kind and fact.period_at(now):
            result.statements.setdefault(position, set()).add(fact.statement_kind)
    others = [claim for claim in claims if not (claim.fact.statement_kind or claim.position in result.corrected)]
    if others or pooled:
        relevant = _note_facts(result, pool, others, question, now)
        result.copies |= {at: fact.id for at, fact in pooled.items() if not (fact.wording or fact.statement_kind)}
        _mark_conflicts(tx, result, pool, relevant, now, may_add=may_add)
    return result


class _Claim(NamedTuple):
    position: int
    row: Evidence
    fact: KnowledgeEntry


def _mark_closed_statements(result: FactSources, claims: Sequence[_Claim], now: datetime) -> None:
    """A user's message is outdated once all of its statements are."""
    stated: defaultdict[int, list[KnowledgeEntry]] = defaultdict(list)
    for position, _, fact in claims:
        if fact.statement_kind not in (None, "denial"):
            stated[position].append(fact)
    for position, facts in stated.items():
        if all(fact.status_at(now) == "superseded" for fact in facts):
            successors = {fact.periods[-1].superseded_by for fact in facts}
            result.superseded[position] = {claim.position for claim in claims if claim.fact.id in successors}


def _note_facts(
    result: FactSources, pool: Pool, claims: Sequence[_Claim], question: ParsedQuery, now: datetime
) -> list[_Claim]:
    """Returns the claims that their episodes would be returned for, and not merely along with."""
    words: defaultdict[int, list[frozenset[str]]] = defaultdict(list)
    for passage in pool:
        words[passage.position].append(passage.words)
    counts = Counter(claim.position for claim in claims)
    relevant, asked = [], question.weights.keys() - STOP_WORDS
    for claim in claims:
        position, row, fact = claim
        triple = " ".join(row.detail[part] for part in ("subject", "predicate", "object"))
        claimed = set(index_terms(f"{row.detail.get('sentence', '')} {triple}"))
        is_alone = counts[position] == 1 and len(words[position]) == 1
        is_whole = is_alone and len(words[position][0] - claimed - STOP_WORDS) <= _MAX_OTHER_WORDS
        is_decision = "decision" in row.detail
        if is_whole or is_decision or 2 * len(asked & claimed) > len(asked):
            # A decision that is linked to its successor has rules of its own.
            relevant += [] if is_decision and not fact.exclusive else [claim]
            if fact.status_at(now) in ("active", "contested", "superseded"):
                result.facts.setdefault(position, fact)
                result.copies |= {position: fact.id} if is_whole and not is_decision else {}
    return relevant


def _mark_conflicts(
    tx: Transaction, result: FactSources, pool: Pool, claims: Sequence[_Claim], now: datetime, *, may_add: bool
) -> None:
    topics = {claim.fact.topic for claim in claims if claim.fact.exclusive}
    current = {fact.topic: fact for fact in knowledge.of_topics(tx, topics) if fact.period_at(now)}
    closers = {claim.fact.periods[-1].superseded_by for claim in claims if claim.fact.status_at(now) == "superseded"}
    successors = knowledge.with_ids(tx, filter(None, closers))
    disputes: defaultdict[str, list[_Claim]] = defaultdict(list)
    for claim in claims:
        position, row, fact = claim
        holding = current.get(fact.topic) if fact.exclusive else None
        period, status = holding.period_at(now) if holding else None, fact.status_at(now)
        is_restated = holding is not None and row.source in holding.body["contested_by"]
        is_earlier = status == "candidate" and period is not None and row.at <= period.valid_from
        if (status == "superseded" or is_earlier) and not is_restated:
            successor = holding or successors.get(fact.periods[-1].superseded_by or "")
            later = {other.position for other in claims if successor and other.fact.id == successor.id}
            if successor and may_add and not later and successor.status_at(now) in ("active", "contested"):
                pool.add(passages.of_episodes(tx, [successor.position]))
            result.superseded[position] = (later | {successor.position} if successor else later) - {position}
        elif fact.exclusive and row.at <= now and status != "retracted":
            is_settled = holding is not None and not holding.body["contested_by"]
            disputes[fact.topic] += [] if is_settled else [claim]
    for sides in disputes.values():
        latest: dict[str, LogTime] = {}
        for _, row, fact in sides:
            latest[fact.id] = max(latest.get(fact.id, (row.at, row.turn)), (row.at, row.turn))
        if len(latest) > 1 or any(claim.fact.topic in current for claim in sides):
            by_fact = {claim.fact.position: latest[claim.fact.id] for claim in sides}
            result.disputes.append(by_fact | {claim.position: latest[claim.fact.id] for claim in sides})
