"""Hashes of what was forgotten, which keep an import from bringing it back."""

from collections.abc import Collection

from sqlalchemy import select

from erstwhile.store.base import WORKSPACE, Transaction, batches
from erstwhile.store.schema import tombstones

_ALL = select(tombstones.c.digest).where(tombstones.c.workspace == WORKSPACE)


def among(tx: Transaction, digests: Collection[str]) -> set[str]:
    found = (tx.run(_ALL.where(tombstones.c.digest.in_(some))).scalars() for some in batches(list(digests)))
    return {digest for some in found for digest in some}


def add(tx: Transaction, digests: Collection[str]) -> None:
    tx.insert(tombstones, [{"digest": digest} for digest in set(digests) - among(tx, digests)])


def page(tx: Transaction, after: str, limit: int) -> list[str]:
    return list(tx.run(_ALL.where(tombstones.c.digest > after).order_by(tombstones.c.digest).limit(limit)).scalars())
