"""What a stretch of records calls for in the indexes, and where the indexes differ."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from erstwhile.enrichment.extracting import topics_of
from erstwhile.log.indexing import indexed_at
from erstwhile.model.lessons import is_learn
from erstwhile.model.salience import Strength, category_of
from erstwhile.store import Transaction, episodes, extractions, index_rows, jobs, knowledge, passages, strays, strengths
from erstwhile.store.base import Passage
from erstwhile.store.columns import Vector
from erstwhile.store.selecting import facets_of
from erstwhile.text.hashing import digest_number
from erstwhile.text.terms import index_terms

_RECORDS = 500
_CHARACTERS = 2_000_000


class Stretch:
    """The next records after a position: as many as fit in a little memory, and at least one."""

    def __init__(self, tx: Transaction, after: int) -> None:
        self._tx = tx
        following = index_rows.positions_after(tx, after, _RECORDS)
        self.positions = episodes.fitting(tx, following, _CHARACTERS)
        self.episodes = episodes.at(tx, self.positions)
        self.knowledge = knowledge.at(tx, self.positions)
        self.ids = {at: one.id for records in (self.episodes, self.knowledge) for at, one in records.items()}
        self._current = {at: one for at, one in self.episodes.items() if not (one.replaced_by or is_learn(one))}
        self._standing = {at: one for at, one in self.knowledge.items() if one.is_indexed}

    def faults(self) -> dict[str, list[int]]:
        """For each index, the positions at which it is wrong."""
        stored: defaultdict[int, list[tuple[Passage, Vector | None]]] = defaultdict(list)
        for passage, vector in passages.of_episodes(self._tx, self.positions):
            stored[passage.position].append((passage, vector))
        searched = self._current | indexed_at(self._tx, self._standing)
        queued = jobs.among(self._tx, "embed", self.positions)
        return {
            "passages": [at for at, one in searched.items() if not _cover(one.content, [p for p, _ in stored[at]])],
            "vectors": [at for at in searched if not all(self._will_do(v, at in queued) for _, v in stored[at])],
            "entities": self._wrong_entities(),
            "facets": list(self.wrong_facets()),
            "strengths": [one.position for one in self.wrong_strengths()],
            "tasks": index_rows.wrong_tasks(self._tx, list(self.episodes.values())),
            "evidence": self._unsupported(),
        }

    def _will_do(self, vector: Vector | None, is_queued: bool) -> bool:
        if vector is None:
            return is_queued
        # An embedder may give all zeros. Anything else was scaled to a length of one.
        length = float(np.linalg.norm(vector))
        return len(vector) == self._tx.state.dimensions and (length == 0 or abs(length - 1) < 0.01)

    def _wrong_entities(self) -> list[int]:
        found = extractions.at(self._tx, self.positions)
        queued = jobs.among(self._tx, "extract", self.positions)
        stored = index_rows.mentions_at(self._tx, self.positions)
        wanted = {at: {(digest_number(key),) for key in topics_of(one)} for at, one in found.items()}
        return [at for at in self._current if (stored[at] != wanted[at] if at in found else at not in queued)]

    def wrong_facets(self) -> dict[int, set[tuple[int, str]]]:
        """The right facets and stream of each record whose stored ones differ."""
        stored = index_rows.facets_at(self._tx, self.positions)
        wanted = {at: {(f, one.stream) for f in facets_of(one.tags, one.metadata)} for at, one in self.episodes.items()}
        wanted |= {at: {(f, "") for f in facets_of(one.tags, one.metadata)} for at, one in self._standing.items()}
        return {at: own for at, own in wanted.items() if own != stored[at]}

    def wrong_strengths(self) -> list[Strength]:
        """A new record's strength for each one that has none, or one of another category."""
        stored = strengths.at(self._tx, self.positions)
        wanted = [
            Strength(at, category_of(one), one.recorded_at, pinned=one.pinned) for at, one in self.episodes.items()
        ]
        wanted += [
            Strength(at, one.kind, one.updated_at, compressed=True, consolidated=True, pinned=one.pinned)
            for at, one in self.knowledge.items()
            if one.status != "candidate"
        ]
        return [one for one in wanted if one.position not in stored or stored[one.position].category != one.category]

    def _unsupported(self) -> list[int]:
        known = {at: one for at, one in self.knowledge.items() if one.status != "candidate"}
        counts = strays.evidence_counts(self._tx, [one.id for one in known.values()])
        return [at for at, one in known.items() if counts.get(one.id, 0) < max(one.support, 1)]


def _cover(text: str, stored: Sequence[Passage]) -> bool:
    """Whether these passages hold each of a text's words once, and are indexed under the terms of those words."""
    end = 0
    for passage in sorted(stored, key=lambda passage: passage.start):
        if not end <= passage.start <= passage.stop <= len(text) or text[end : passage.start].strip():
            return False
        if not set(passage.terms).issuperset(index_terms(text[passage.start : passage.stop])):
            return False
        end = passage.stop
    return not text[end:].strip()
