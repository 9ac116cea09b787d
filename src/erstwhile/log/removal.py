"""Erasing episodes, on request or because they have faded."""

from collections.abc import Collection, Container, Iterable, Sequence
from typing import NamedTuple

from erstwhile.log import index
from erstwhile.log.streams import erase_if_empty
from erstwhile.store import Transaction, episodes, jobs, streams, strengths, tasks, tombstones
from erstwhile.store.base import batches
from erstwhile.store.tombstones import Tombstone
from erstwhile.text.hashing import digest
from erstwhile.types import conventions
from erstwhile.types.episodes import LogEntry, RecordKind

# The start of the id of a narrative thread's stream.
THREAD_PREFIX = "thread_"


def tombstone_digests(episode_id: str | None, identity: str | None) -> list[str]:
    """Returns an episode's tombstone digests: one blocks restoring it, and one blocks importing its source again."""
    return [digest(kind, value) for kind, value in (("id", episode_id), ("identity", identity)) if value]


class Erased(NamedTuple):
    id: str
    scope: str | None
    key: str | None
    stream: str
    record_kind: RecordKind | None


def with_dependants(tx: Transaction, positions: Collection[int]) -> set[int]:
    """These episodes, their older versions, and the observations and traces that are based on them alone."""
    covered: set[int] = set()
    while added := set(episodes.with_older_versions(tx, sorted(positions))) - covered:
        covered |= added
        ids = [id for batch in batches(sorted(added)) for id in episodes.ids_at(tx, batch)]
        positions = left_unsupported(tx, index.based_on(tx, ids), covered) - covered
    return covered


def left_unsupported(tx: Transaction, derived: Iterable[LogEntry], erased: Container[int]) -> set[int]:
    """The positions of those derived episodes that lose their last source when these positions are erased."""
    positions = set()
    for entry in derived:
        sources = conventions.sources(entry)
        going = {id for id, source in episodes.with_ids(tx, sources).items() if source.position in erased}
        digests = {key for source in sources if source not in going for key in tombstone_digests(source, None)}
        if going and tombstones.among(tx, digests) == digests:
            positions.add(entry.position)
    return positions


def forget(tx: Transaction, positions: Sequence[int]) -> list[Erased]:
    """Erases exactly these episodes. The caller then withdraws their evidence."""
    erased: list[Erased] = []
    for batch in batches(positions, 200):
        entries = _remove(tx, batch)
        tombstones.add(tx, [key for entry in entries for key in tombstone_digests(entry.id, entry.identity)])
        erased += [Erased(entry.id, entry.scope, entry.key, entry.stream, entry.record_kind) for entry in entries]
        # A narrative thread exists only as its beats, and its stream's title is the thread's name.
        if threads := {entry.stream for entry in entries if entry.stream.startswith(THREAD_PREFIX)}:
            erase_if_empty(tx, sorted(threads))
    return erased


def prune(tx: Transaction, positions: Sequence[int]) -> list[str]:
    """Deletes faded episodes. Importing their source again restores them, unless they are forgotten meanwhile."""
    entries = _remove(tx, positions)
    pruned = [
        Tombstone(key, entry.id, entry.scope) for entry in entries for key in tombstone_digests(None, entry.identity)
    ]
    tombstones.put(tx, pruned)
    return [entry.id for entry in entries]


def forget_pruned(tx: Transaction, ids: Sequence[str]) -> None:
    """Keeps pruned episodes from being restored, whether from an export or from their source."""
    tombstones.forget_pruned(tx, ids)
    tombstones.add(tx, [key for id in ids for key in tombstone_digests(id, None)])


def _remove(tx: Transaction, positions: Sequence[int]) -> list[LogEntry]:
    entries = list(episodes.at(tx, positions).values())
    streams.count_removed(tx, entries)
    index.unindex(tx, positions)
    jobs.remove(tx, positions, [kind for kind in jobs.KINDS if kind not in jobs.INDEXING])
    tasks.remove(tx, positions)
    strengths.remove(tx, positions)
    episodes.remove(tx, positions)
    return entries
