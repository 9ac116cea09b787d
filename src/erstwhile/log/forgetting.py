"""Erasing episodes."""

from collections import Counter
from collections.abc import Sequence

from erstwhile.log import indexing
from erstwhile.store import Transaction, episodes, streams, tasks, tombstones
from erstwhile.store.base import batches
from erstwhile.text.hashing import digest


def marks(episode_id: str | None, identity: str | None) -> list[str]:
    """The tombstones that stand for an episode: one against restoring it, one against importing its source again."""
    return [digest(kind, value) for kind, value in (("id", episode_id), ("identity", identity)) if value]


def forget(tx: Transaction, positions: Sequence[int]) -> int:
    """Erases these episodes and their older versions. The caller scrubs the store once this is committed."""
    doomed = episodes.with_older_versions(tx, positions)
    for some in batches(doomed, 200):
        entries = episodes.at(tx, some).values()
        tombstones.add(tx, [mark for entry in entries for mark in marks(entry.id, entry.identity)])
        for stream, count in Counter(entry.stream for entry in entries).items():
            streams.count_events(tx, stream, -count, None)
        indexing.unindex(tx, some)
        tasks.remove(tx, some)
        episodes.remove(tx, some)
    return len(doomed)
