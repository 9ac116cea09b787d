"""Forgetting episodes together with what was learned from them."""

from collections.abc import Sequence

from erstwhile.knowledge import derivation
from erstwhile.knowledge.facts import claims
from erstwhile.log import removal
from erstwhile.log.removal import Erased
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import episodes, evidence, knowledge, tombstones
from erstwhile.store.episodes import key_hash
from erstwhile.types.knowledge import Evidence, KnowledgeEntry


def forget_episodes(shelf: UnitOfWork, positions: Sequence[int]) -> list[Erased]:
    erased = removal.forget(shelf.tx, positions)
    shelf.forgotten += [one.id for one in erased]
    keys = {key_hash(one.scope, one.key) for one in erased if one.key}
    _withdraw(shelf, evidence.from_sources(shelf.tx, [one.id for one in erased]), keys)
    return erased


def forget_pruned(shelf: UnitOfWork, id: str) -> bool:
    """Erases what a pruned episode left behind. False if it left nothing that the call owns."""
    tx = shelf.tx
    left, tombstone = evidence.from_sources(tx, [id]), tombstones.of_pruned(tx, id)
    scopes = [entry.scope for entry in shelf.with_ids(row.record for row in left).values()]
    scopes += [tombstone.scope] if tombstone else []
    if not (left or tombstone) or any(scope not in tx.scopes.owned for scope in scopes):
        return False
    removal.forget_pruned(tx, [id])
    _withdraw(shelf, left, {row.witness for row in left})
    return True


def _withdraw(shelf: UnitOfWork, direct: list[Evidence], witnesses: set[str]) -> None:
    # Older versions that were pruned are known only by their witness.
    versions = evidence.from_witnesses(shelf.tx, witnesses)
    held = episodes.existing(shelf.tx, [one.source for one in versions])
    gone = {(one.record, one.source): one for one in [*direct, *versions] if one.source not in held}
    removal.forget_pruned(shelf.tx, [source for _, source in gone])
    derivation.withdraw(shelf, list(gone.values()))
    shelf.save()


def forget_knowledge(shelf: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
    """Its episodes stay. A value that a forgotten fact had superseded holds again."""
    shelf.erase(shelf.take(entries), for_good=True)
    derivation.refresh(shelf, shelf.with_ids(claims.replaced(entries)).values())
    derivation.refresh(
        shelf, shelf.take(knowledge.of_topics(shelf.tx, {entry.topic for entry in entries if entry.exclusive}))
    )
    shelf.save()
