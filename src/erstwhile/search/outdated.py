"""Keeping recall in step with facts: a statement and its source take one hit, and closed facts take their sources."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from erstwhile.search.candidates import Pool
from erstwhile.search.ranking import ScoredEpisode
from erstwhile.store import Transaction, episodes, evidence, knowledge
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.search import Hit

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n+")
_OUTDATED_POINTS = -1.0


@dataclass
class Outdated:
    """The candidates of one recall that support a fact that no longer holds."""

    # By an episode's position, the wrong values or sentences that it holds.
    corrected: dict[int, list[str]] = field(default_factory=dict)
    # By the position of an episode whose statements were all closed, the positions of what closed them.
    superseded: dict[int, set[int]] = field(default_factory=dict)

    def lower(self, ranked: Sequence[ScoredEpisode]) -> None:
        """Puts each outdated message below the message that replaced it."""
        totals = {hit.passage.position: hit.total for hit in ranked} if self.superseded else {}
        for hit in ranked:
            if (later := self.superseded.get(hit.passage.position)) is not None:
                best = max((totals[position] for position in later if position in totals), default=None)
                for newer in (other for other in ranked if other.passage.position in later and other.total == best):
                    newer.add("time", max(hit.total - newer.total, 0))
                hit.add("time", _OUTDATED_POINTS)

    def label(self, position: int, hit: Hit) -> Hit:
        if position in self.corrected:
            return hit.model_copy(update={"content": without(hit.content, self.corrected[position]), "excerpt": True})
        return hit.model_copy(update={"status": "superseded"}) if position in self.superseded else hit


def without(text: str, claims: Sequence[str]) -> str:
    """The text without the sentences that make one of these claims."""
    wordings = [set(index_terms(claim)) - STOP_WORDS for claim in claims]

    def is_claimed(sentence: str) -> bool:
        terms = set(index_terms(sentence))
        return any(sentence in claim for claim in claims) or any(wording and wording <= terms for wording in wordings)

    sentences = _SENTENCE_BREAK.split(text)
    kept = [sentence for sentence in sentences if not is_claimed(sentence)]
    return text if len(kept) == len(sentences) else " ".join(kept)


def reconcile_pool(tx: Transaction, pool: Pool, now: datetime) -> Outdated:
    """Drops the candidates that another stands for, and those that no longer hold."""
    facts = knowledge.at(tx, {passage.position for passage in pool if passage.traits["type"] == "fact"})
    # A fact's period can begin or end between two consolidations, so its index entry may be out of date.
    dropped = {position for position, fact in facts.items() if fact.status_at(now) in ("scheduled", "superseded")}
    outdated = Outdated()
    if any(fact.statement_kind for fact in facts.values()) or knowledge.any_superseded_fact(tx):
        rows = evidence.of_episodes_at(tx, {passage.position for passage in pool} - facts.keys())
        by_id = {fact.id: fact for fact in facts.values()}
        by_id |= knowledge.with_ids(tx, {row.record for _, row in rows} - by_id.keys())
        supported: dict[int, list[KnowledgeEntry]] = {}
        for position, row in rows:
            if fact := by_id.get(row.record):
                supported.setdefault(position, []).append(fact)
                if fact.is_corrected:
                    outdated.corrected.setdefault(position, []).append(row.detail["object"])
                elif fact.statement_kind and not fact.wording:
                    dropped.add(fact.position)
        for position, entry in episodes.at(tx, outdated.corrected).items():
            dropped.update([] if without(entry.content, outdated.corrected[position]).strip() else [position])
        for position, made in supported.items():
            stated = [fact for fact in made if fact.statement_kind not in (None, "denial")]
            if stated and all(fact.status_at(now) == "superseded" for fact in stated):
                successors = {fact.periods[-1].superseded_by for fact in stated}
                outdated.superseded[position] = {at for at, row in rows if row.record in successors}
    for passage in pool:
        if passage.position in dropped:
            del pool.passages[passage.id]
    return outdated
