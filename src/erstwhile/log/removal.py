"""Erasing episodes, on request or because they have faded."""

from collections.abc import Sequence
from typing import NamedTuple

from erstwhile.log import index
from erstwhile.store import Transaction, episodes, jobs, passages, streams, strengths, tasks, tombstones
from erstwhile.store.base import batches
from erstwhile.store.tombstones import Tombstone
from erstwhile.text import terms
from erstwhile.text.hashing import digest
from erstwhile.types import conventions
from erstwhile.types.episodes import LogEntry, RecordKind
from erstwhile.types.filters import Selection


def tombstone_digests(episode_id: str | None, identity: str | None) -> list[str]:
    """The tombstones that stand for an episode: one against restoring it, one against importing its source again."""
    return [digest(kind, value) for kind, value in (("id", episode_id), ("identity", identity)) if value]


class Erased(NamedTuple):
    id: str
    scope: str | None
    key: str | None
    stream: str
    record_kind: RecordKind | None


def forget(tx: Transaction, positions: Sequence[int]) -> list[Erased]:
    """Erases these episodes, their older versions and the observations that rested on them alone.

    The caller then withdraws their evidence and scrubs the store.
    """
    erased: list[Erased] = []
    while positions:
        start = len(erased)
        for some in batches(episodes.with_older_versions(tx, positions), 200):
            entries = _remove(tx, some)
            tombstones.add(tx, [mark for entry in entries for mark in tombstone_digests(entry.id, entry.identity)])
            erased += [Erased(entry.id, entry.scope, entry.key, entry.stream, entry.record_kind) for entry in entries]
        positions = _left_without_sources(tx, [one.id for one in erased[start:]])
    return erased


def prune(tx: Transaction, positions: Sequence[int]) -> list[str]:
    """Deletes faded episodes. Importing their source again restores them, unless they are forgotten meanwhile."""
    entries = _remove(tx, positions)
    pruned = [
        Tombstone(mark, entry.id, entry.scope) for entry in entries for mark in tombstone_digests(None, entry.identity)
    ]
    tombstones.put(tx, pruned)
    return [entry.id for entry in entries]


def forget_pruned(tx: Transaction, ids: Sequence[str]) -> None:
    """Keeps episodes that are gone already from being restored, from an export or from their source."""
    tombstones.forget_pruned(tx, ids)
    tombstones.add(tx, [mark for id in ids for mark in tombstone_digests(id, None)])


def _remove(tx: Transaction, positions: Sequence[int]) -> list[LogEntry]:
    entries = list(episodes.at(tx, positions).values())
    streams.count_removed(tx, entries)
    index.unindex(tx, positions)
    jobs.remove(tx, positions, ["reflect"])
    tasks.remove(tx, positions)
    strengths.remove(tx, positions)
    episodes.remove(tx, positions)
    return entries


def _left_without_sources(tx: Transaction, erased: Sequence[str]) -> list[int]:
    """The observations that were based on these episodes, and whose every source is now forgotten."""
    found: set[int] = set()
    for some in batches(erased, 200):
        if held := tx.store.frequencies(tx, [terms.source_marker(id) for id in some]):
            ids = tx.store.matching(tx, dict.fromkeys(held, 1.0), Selection(), sum(held.values()))
            for entry in episodes.at(tx, [passage.position for passage, _ in passages.with_vectors(tx, ids)]).values():
                wanted = {mark for source in conventions.sources(entry) for mark in tombstone_digests(source, None)}
                if tombstones.among(tx, wanted) == wanted:
                    found.add(entry.position)
    return sorted(found)
