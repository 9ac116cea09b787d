"""Digests of deleted records. A forgotten record's digest blocks importing it again; a pruned record's doesn't."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, select, update

from erstwhile.store.base import IN_LIST, WORKSPACE, Transaction, batches
from erstwhile.store.schema import tombstones

_col = tombstones.c
_IN_WORKSPACE = _col.workspace == WORKSPACE
_ALL = select(_col.digest, _col.pruned, _col.scope).where(_IN_WORKSPACE)
_WITH_DIGESTS = _ALL.where(_col.digest.in_(IN_LIST))


class Tombstone(NamedTuple):
    digest: str
    # The id and scope of an episode that was pruned. An import restores it under this id.
    pruned: str | None = None
    scope: str | None = None


def find(tx: Transaction, digests: Collection[str]) -> dict[str, Tombstone]:
    return {row[0]: Tombstone(*row) for row in tx.fetch_among(_WITH_DIGESTS, digests)}


def among(tx: Transaction, digests: Collection[str]) -> set[str]:
    """Returns those of the digests that belong to forgotten records."""
    return {digest for digest, tombstone in find(tx, digests).items() if not tombstone.pruned}


def add(tx: Transaction, digests: Collection[str]) -> None:
    put(tx, [Tombstone(digest) for digest in digests])


def put(tx: Transaction, added: Sequence[Tombstone]) -> None:
    """Adds tombstones. A pruned record can become forgotten, but a forgotten record never becomes pruned."""
    existing = find(tx, {tombstone.digest for tombstone in added})
    new = {tombstone.digest: tombstone for tombstone in added if tombstone.digest not in existing}
    tx.insert(tombstones, [tombstone._asdict() for tombstone in new.values()])
    was_pruned = {digest for digest, tombstone in existing.items() if tombstone.pruned}
    for batch in batches([digest for digest, pruned, _ in added if digest in was_pruned and not pruned]):
        _forget(tx, _col.digest.in_(batch))


def of_pruned(tx: Transaction, episode_id: str) -> Tombstone | None:
    row = tx.run(_ALL.where(_col.pruned == episode_id)).first()
    return Tombstone(*row) if row else None


def pruned_in_scope(tx: Transaction, scope: str, limit: int) -> list[str]:
    """The ids of a scope's pruned episodes."""
    return tx.scalars(select(_col.pruned).where(_IN_WORKSPACE, _col.scope == scope).limit(limit))


def forget_pruned(tx: Transaction, episode_ids: Sequence[str]) -> None:
    for batch in batches(episode_ids):
        _forget(tx, _col.pruned.in_(batch))


def _forget(tx: Transaction, where: ColumnElement[bool]) -> None:
    tx.run(update(tombstones).where(_IN_WORKSPACE, where).values(pruned=None, scope=None))


def page(tx: Transaction, after: str, limit: int) -> list[Tombstone]:
    return [Tombstone(*row) for row in tx.run(_ALL.where(_col.digest > after).order_by(_col.digest).limit(limit))]


def remove(tx: Transaction, digest: str) -> None:
    tx.run(delete(tombstones).where(_IN_WORKSPACE, _col.digest == digest))
