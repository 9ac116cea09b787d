"""Linking the decisions among a recall's hits to those that supersede them, wholly or in part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from erstwhile.search.candidates import Pool, records_at
from erstwhile.search.ranking import ScoredEpisode
from erstwhile.store import Transaction
from erstwhile.store.base import Passage
from erstwhile.text.terms import amends_marker
from erstwhile.types import conventions
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Selection
from erstwhile.types.search import Hit

_MAX_AMENDMENTS = 20
_TIE_BREAK = 1e-3
# An amendment comes first if it is within this many points. Otherwise the question is about another part.
_CLOSE_POINTS = 3.0


@dataclass
class DecisionLinks:
    """For each decision's position, the positions of later decisions."""

    superseded_by: dict[int, set[int]] = field(default_factory=dict)
    amended_by: dict[int, set[int]] = field(default_factory=dict)
    ids: dict[int, str] = field(default_factory=dict)

    def put_amendments_beside(self, ranked: Sequence[ScoredEpisode]) -> None:
        by_position = {hit.passage.position: hit for hit in ranked}
        for position, later in self.amended_by.items():
            if old := by_position.get(position):
                for new in (by_position[at] for at in later & by_position.keys()):
                    gap = old.total - new.total
                    new.add("type", 0 if gap < 0 else gap + (_TIE_BREAK if gap < _CLOSE_POINTS else -_TIE_BREAK))

    def label(self, position: int, hit: Hit) -> Hit:
        if hit.type != "decision":
            return hit
        links = [*self.superseded_by.items(), *self.amended_by.items()]
        newer = sorted({self.ids[at] for old, later in links if old == position for at in later})
        older = sorted({self.ids[old] for old, later in links if position in later})
        status = hit.status
        if position in self.superseded_by and "part" not in (status or ""):
            status = "superseded"
        elif position in self.amended_by and status not in ("superseded", "deprecated", "rejected"):
            status = "superseded in part"
        return hit.model_copy(update={"status": status, "supersedes": older, "superseded_by": newer})


def decisions_by_marker(pool: Pool) -> dict[str, set[int]]:
    """For each term after a decision's text, which includes its names and links, the decisions that have it."""
    by_marker: dict[str, set[int]] = {}
    for passage in pool:
        if passage.traits["type"] == "decision":
            for term in passage.terms[passage.traits["body"] :]:
                by_marker.setdefault(term, set()).add(passage.position)
    return by_marker


def link_decisions(tx: Transaction, pool: Pool, selection: Selection) -> DecisionLinks:
    """Adds to the pool the decisions that amend a candidate."""
    wanted = {passage.position: _amendment_markers(passage) for passage in _decisions(pool).values()}
    if not wanted:
        return DecisionLinks()
    if indexed := tx.store.frequencies(tx, sorted({marker for markers in wanted.values() for marker in markers})):
        pool.fetch(tx, tx.store.matching(tx, dict.fromkeys(indexed, 1.0), selection, _MAX_AMENDMENTS))
    by_marker = decisions_by_marker(pool)
    successors = {position: passage.traits["successors"] for position, passage in _decisions(pool).items()}
    superseded_by, amended_by = _linked(successors, by_marker), _linked(wanted, by_marker)
    links = [*superseded_by.items(), *amended_by.items()]
    entries = records_at(tx, {position for old, later in links for position in (old, *later)})
    # A proposal or a rejected record has amended nothing.
    in_force = {position for position, entry in entries.items() if _is_in_force(entry)}
    return DecisionLinks(
        superseded_by,
        {position: later & in_force for position, later in amended_by.items() if later & in_force},
        {position: entry.id for position, entry in entries.items()},
    )


def _decisions(pool: Pool) -> dict[int, Passage]:
    """One passage of each decision."""
    return {passage.position: passage for passage in pool if passage.traits["type"] == "decision"}


def _amendment_markers(passage: Passage) -> list[str]:
    """The markers of the decisions that supersede a part of this one. Either side may state that."""
    successors = passage.traits["successors"]
    return [*passage.traits.get("amended_by", ()), *set(map(amends_marker, successors)).difference(successors)]


def _is_in_force(entry: LogEntry) -> bool:
    status = (conventions.first_text(entry, "status") or "").lower()
    return not (conventions.is_retired(entry) or status.startswith(("propos", "draft")))


def _linked(markers: Mapping[int, Sequence[str]], by_marker: Mapping[str, set[int]]) -> dict[int, set[int]]:
    found = {
        position: {other for marker in wanted for other in by_marker.get(marker, ())} - {position}
        for position, wanted in markers.items()
    }
    return {position: later for position, later in found.items() if later}
