"""What use does to a record: feedback, and pins."""

from erstwhile.knowledge.shelf import Shelf
from erstwhile.model.episodes import LogEntry
from erstwhile.model.knowledge import KnowledgeEntry
from erstwhile.model.salience import Retention, earlier, profile_of
from erstwhile.store import episodes, strengths


def credit(shelf: Shelf, record: LogEntry | KnowledgeEntry, helpful: bool, retention: Retention) -> None:
    """Help makes a record as present as a new one. Harm ages it by one half-life."""
    if isinstance(record, KnowledgeEntry):
        (entry,) = shelf.take([record])
        entry.helpful, entry.harmful = entry.helpful + helpful, entry.harmful + (not helpful)
    strength = strengths.at(shelf.tx, [record.position])[record.position]
    if helpful:
        strengths.change(shelf.tx, [record.position], since=strength.frozen_at or shelf.now, level=1.0)
    else:
        half_life = profile_of(strength.category, retention).half_life
        strengths.change(shelf.tx, [record.position], since=earlier(strength.since, half_life))


def pin(shelf: Shelf, record: LogEntry | KnowledgeEntry, pinned: bool) -> None:
    if record.pinned == pinned:
        return
    if isinstance(record, KnowledgeEntry):
        shelf.take([record])[0].pinned = pinned
    else:
        episodes.pin(shelf.tx, record.position, pinned)
    strengths.pin(shelf.tx, record.position, pinned)
    if not pinned:
        # Otherwise what was pinned for long would be pruned the moment that it was let go.
        frozen_at = strengths.at(shelf.tx, [record.position])[record.position].frozen_at
        strengths.change(shelf.tx, [record.position], since=frozen_at or shelf.now)
