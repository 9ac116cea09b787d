"""Erasing episodes."""

from collections import Counter
from collections.abc import Sequence

from erstwhile.log import indexing
from erstwhile.model import conventions
from erstwhile.model.filters import Selection
from erstwhile.store import Transaction, episodes, passages, streams, tasks, tombstones
from erstwhile.store.base import batches
from erstwhile.text import markers
from erstwhile.text.hashing import digest


def marks(episode_id: str | None, identity: str | None) -> list[str]:
    """The tombstones that stand for an episode: one against restoring it, one against importing its source again."""
    return [digest(kind, value) for kind, value in (("id", episode_id), ("identity", identity)) if value]


def forget(tx: Transaction, positions: Sequence[int]) -> int:
    """Erases these episodes, their older versions and what rested on them alone. The caller then scrubs the store."""
    count = 0
    while positions:
        doomed = episodes.with_older_versions(tx, positions)
        ids = [id for some in batches(doomed, 200) for id in _erase(tx, some)]
        count += len(doomed)
        positions = _left_without_sources(tx, ids)
    return count


def _erase(tx: Transaction, positions: Sequence[int]) -> list[str]:
    entries = episodes.at(tx, positions).values()
    tombstones.add(tx, [mark for entry in entries for mark in marks(entry.id, entry.identity)])
    for stream, count in Counter(entry.stream for entry in entries).items():
        streams.count_events(tx, stream, -count, None)
    indexing.unindex(tx, positions)
    tasks.remove(tx, positions)
    episodes.remove(tx, positions)
    return [entry.id for entry in entries]


def _left_without_sources(tx: Transaction, erased: Sequence[str]) -> list[int]:
    """The observations that were based on these episodes, and whose every source is now forgotten."""
    found: set[int] = set()
    for some in batches(erased, 200):
        if held := tx.store.frequencies(tx, [markers.based_on(id) for id in some]):
            ids = tx.store.matching(tx, dict.fromkeys(held, 1.0), Selection(), sum(held.values()))
            for entry in episodes.at(tx, [passage.position for passage, _ in passages.with_vectors(tx, ids)]).values():
                wanted = {mark for source in conventions.sources(entry) for mark in marks(source, None)}
                if tombstones.among(tx, wanted) == wanted:
                    found.add(entry.position)
    return sorted(found)
