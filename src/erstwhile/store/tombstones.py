"""Hashes of what was forgotten, which keep an import from bringing it back, and of what was pruned, which don't."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, select, update

from erstwhile.store.base import WANTED, WORKSPACE, Transaction, batches
from erstwhile.store.schema import tombstones

_c = tombstones.c
_OWN = _c.workspace == WORKSPACE
_ALL = select(_c.digest, _c.pruned, _c.scope).where(_OWN)
_WITH_DIGESTS = _ALL.where(_c.digest.in_(WANTED))


class Tombstone(NamedTuple):
    digest: str
    # The id and scope of an episode that was pruned. An import restores it under this id.
    pruned: str | None = None
    scope: str | None = None


def find(tx: Transaction, digests: Collection[str]) -> dict[str, Tombstone]:
    return {row[0]: Tombstone(*row) for row in tx.fetch_among(_WITH_DIGESTS, digests)}


def among(tx: Transaction, digests: Collection[str]) -> set[str]:
    """Those of the digests that stand for something forgotten."""
    return {digest for digest, tombstone in find(tx, digests).items() if not tombstone.pruned}


def add(tx: Transaction, digests: Collection[str]) -> None:
    put(tx, [Tombstone(digest) for digest in digests])


def put(tx: Transaction, added: Sequence[Tombstone]) -> None:
    """What is forgotten stays so, and what was only pruned can become forgotten."""
    held = find(tx, {tombstone.digest for tombstone in added})
    new = {tombstone.digest: tombstone for tombstone in added if tombstone.digest not in held}
    tx.insert(tombstones, [tombstone._asdict() for tombstone in new.values()])
    was_pruned = {digest for digest, tombstone in held.items() if tombstone.pruned}
    for some in batches([digest for digest, pruned, _ in added if digest in was_pruned and not pruned]):
        _forget(tx, _c.digest.in_(some))


def of_pruned(tx: Transaction, episode_id: str) -> Tombstone | None:
    row = tx.run(_ALL.where(_c.pruned == episode_id)).first()
    return Tombstone(*row) if row else None


def pruned_in_scope(tx: Transaction, scope: str) -> list[str]:
    """The ids of a scope's pruned episodes."""
    return list(tx.run(select(_c.pruned).where(_OWN, _c.scope == scope)).scalars())


def forget_pruned(tx: Transaction, episode_ids: Sequence[str]) -> None:
    for some in batches(episode_ids):
        _forget(tx, _c.pruned.in_(some))


def _forget(tx: Transaction, where: ColumnElement[bool]) -> None:
    tx.run(update(tombstones).where(_OWN, where).values(pruned=None, scope=None))


def page(tx: Transaction, after: str, limit: int) -> list[Tombstone]:
    return [Tombstone(*row) for row in tx.run(_ALL.where(_c.digest > after).order_by(_c.digest).limit(limit))]
