"""The searchable stretches of episodes, and their vectors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any

from sqlalchemy import Select, and_, bindparam, delete, exists, select

from erstwhile.store.base import WANTED, WORKSPACE, Passage, Transaction, batches
from erstwhile.store.columns import Vector
from erstwhile.store.filters import EVERYTHING, conditions
from erstwhile.store.schema import episodes, passages, vectors
from erstwhile.types.filters import Selection

_c = passages.c
_NAMES = [field.name for field in fields(Passage)]
_VALUES = attrgetter(*_NAMES)
_ALL = select(*(_c[name] for name in _NAMES)).where(_c.workspace == WORKSPACE)
_ITS_VECTOR = passages.outerjoin(vectors, and_(vectors.c.workspace == _c.workspace, vectors.c.passage == _c.id))
_OF_EPISODES = _ALL.where(_c.position.in_(WANTED))
_WITH_VECTORS = _ALL.add_columns(vectors.c.embedding).select_from(_ITS_VECTOR)
_WITH_IDS = _WITH_VECTORS.where(_c.id.in_(WANTED))
_OF_EPISODES_WITH_VECTORS = _WITH_VECTORS.where(_c.position.in_(WANTED))
_IN_SLOTS = _WITH_VECTORS.where(_c.slot.is_not(None), _c.slot.in_(WANTED))
_TURNS = (
    _ALL.where(_c.conversation == bindparam("talk"), _c.position < bindparam("before"))
    .order_by(_c.position.desc(), _c.id.desc())
    .limit(bindparam("most"))
)
_UNEMBEDDED = _OF_EPISODES.select_from(_ITS_VECTOR).where(vectors.c.passage.is_(None))


def add(tx: Transaction, added: Sequence[Passage]) -> None:
    tx.insert(passages, [dict(zip(_NAMES, _VALUES(passage), strict=True)) for passage in added])
    tx.store.index(tx, added)
    tx.state.passages += len(added)
    tx.state.passage_length += sum(passage.length for passage in added)


def remove(tx: Transaction, positions: Sequence[int]) -> None:
    """Removes the passages and vectors of these episodes."""
    for some in batches(positions):
        removed = [Passage(*row) for row in tx.run(_OF_EPISODES, wanted=some)]
        tx.state.last_change += 1
        tx.store.unindex(tx, removed)
        for ids in batches([passage.id for passage in removed]):
            tx.run(delete(vectors).where(vectors.c.workspace == WORKSPACE, vectors.c.passage.in_(ids)))
        tx.run(delete(passages).where(_c.workspace == WORKSPACE, _c.position.in_(some)))
        tx.state.passages -= len(removed)
        tx.state.passage_length -= sum(passage.length for passage in removed)


def _load(
    tx: Transaction, statement: Select[*tuple[Any, ...]], wanted: Sequence[int]
) -> list[tuple[Passage, Vector | None]]:
    return [(Passage(*row[:-1]), row[-1]) for row in tx.fetch_among(statement, wanted)]


def with_vectors(tx: Transaction, ids: Sequence[int]) -> list[tuple[Passage, Vector | None]]:
    return _load(tx, _WITH_IDS, ids)


def of_episodes(tx: Transaction, positions: Sequence[int]) -> list[tuple[Passage, Vector | None]]:
    return _load(tx, _OF_EPISODES_WITH_VECTORS, positions)


def in_batches(tx: Transaction) -> Iterator[list[Passage]]:
    """All of them, a thousand at a time."""
    after = 0
    while some := [Passage(*row) for row in tx.run(_ALL.where(_c.id > after).order_by(_c.id).limit(1000))]:
        yield some
        after = some[-1].id


def in_slots(tx: Transaction, slots: Sequence[int], selection: Selection) -> list[tuple[Passage, Vector | None]]:
    if selection == EVERYTHING:
        return _load(tx, _IN_SLOTS, slots)
    its_episode = (episodes.c.workspace == _c.workspace, episodes.c.position == _c.position)
    statement = _IN_SLOTS.where(exists().where(*its_episode, *conditions(selection)))
    return [(Passage(*row[:-1]), row[-1]) for some in batches(slots) for row in tx.run(statement, wanted=some)]


def turns_before(tx: Transaction, conversation: int, position: int, count: int) -> list[Passage]:
    """The last turns of a conversation before a position, in order."""
    return [Passage(*row) for row in tx.fetch(_TURNS, talk=conversation, before=position, most=count)][::-1]


def unembedded(tx: Transaction, positions: Sequence[int], limit: int) -> list[Passage]:
    statement = _UNEMBEDDED.order_by(_c.position, _c.id).limit(limit)
    return [Passage(*row) for row in tx.run(statement, wanted=positions)]


def unembedded_ids(tx: Transaction, positions: Sequence[int]) -> dict[int, int]:
    """The position of each passage of these episodes that lacks a vector."""
    return {row[0]: row[1] for row in tx.run(_UNEMBEDDED.with_only_columns(_c.id, _c.position), wanted=positions)}


def add_vectors(tx: Transaction, embeddings: Mapping[int, Vector]) -> None:
    """Stores vectors under the workspace's model."""
    state = tx.state
    state.last_change += 1
    shared = {"model": state.model, "dimensions": state.dimensions, "change": state.last_change}
    tx.insert(vectors, [{"passage": id, "embedding": vector, **shared} for id, vector in embeddings.items()])


def switch_model(tx: Transaction, model: str | None, dimensions: int | None) -> None:
    """Makes a model the workspace's own. Any vectors of the one before go in the same step, so none are mixed."""
    tx.run(delete(vectors).where(vectors.c.workspace == WORKSPACE))
    tx.state.model, tx.state.dimensions = model, dimensions
    tx.state.generation += 1
