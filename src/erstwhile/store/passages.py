"""The passages of episodes and knowledge, and their vectors."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any

from sqlalchemy import Select, Subquery, and_, bindparam, delete, exists, func, select

from erstwhile.store.base import IN_LIST, WORKSPACE, Passage, Transaction, batches
from erstwhile.store.columns import Vector
from erstwhile.store.filters import EVERYTHING, conditions, fetch_selected
from erstwhile.store.schema import episodes, passages, vectors
from erstwhile.types.filters import Selection

Row = tuple[Passage, Vector | None]

_KEPT = "kept passages"

_col = passages.c
_NAMES = [field.name for field in fields(Passage)]
_VALUES = attrgetter(*_NAMES)
_ALL = select(*(_col[name] for name in _NAMES)).where(_col.workspace == WORKSPACE)
_VECTOR_JOIN = passages.outerjoin(vectors, and_(vectors.c.workspace == _col.workspace, vectors.c.passage == _col.id))
_OF_EPISODES = _ALL.where(_col.position.in_(IN_LIST))
_WITH_VECTORS = _ALL.add_columns(vectors.c.embedding).select_from(_VECTOR_JOIN)
_WITH_IDS = _WITH_VECTORS.where(_col.id.in_(IN_LIST))
_OF_EPISODES_WITH_VECTORS = _WITH_VECTORS.where(_col.position.in_(IN_LIST))
_IN_SLOTS = _WITH_VECTORS.where(_col.slot.is_not(None), _col.slot.in_(IN_LIST))
_TURNS = (
    _ALL.where(_col.conversation == bindparam("conversation_id"), _col.position < bindparam("before"))
    .order_by(_col.position.desc(), _col.id.desc())
    .limit(bindparam("max_rows"))
)
_NEXT_TURN = (
    select(_col.position)
    .where(_col.workspace == WORKSPACE, _col.conversation == bindparam("conversation_id"))
    .where(_col.position > bindparam("after"))
    .order_by(_col.position)
    .limit(1)
)
_EXTENTS = (
    select(_col.position, func.min(_col.slot), func.max(_col.stop))
    .where(_col.workspace == WORKSPACE, _col.position.in_(IN_LIST))
    .group_by(_col.position)
)
_UNEMBEDDED = _OF_EPISODES.select_from(_VECTOR_JOIN).where(vectors.c.passage.is_(None))


def add(tx: Transaction, added: Sequence[Passage]) -> None:
    tx.insert(passages, [dict(zip(_NAMES, _VALUES(passage), strict=True)) for passage in added])
    tx.store.index(tx, added)
    tx.state.passages += len(added)
    tx.state.passage_length += sum(passage.length for passage in added)


def remove(tx: Transaction, positions: Sequence[int]) -> None:
    """Removes the passages and vectors of these episodes."""
    for batch in batches(positions):
        removed = [Passage(*row) for row in tx.run(_OF_EPISODES, in_list=batch)]
        tx.state.last_change += 1
        tx.store.unindex(tx, removed)
        tx.delete_among(vectors.c.passage, [passage.id for passage in removed])
        tx.delete_among(_col.position, batch)
        tx.state.passages -= len(removed)
        tx.state.passage_length -= sum(passage.length for passage in removed)


def _load(tx: Transaction, statement: Select[*tuple[Any, ...]], values: Sequence[int]) -> list[Row]:
    return [(Passage(*row[:-1]), row[-1]) for row in tx.fetch_among(statement, values)]


def with_vectors(tx: Transaction, ids: Sequence[int]) -> list[Row]:
    kept: dict[int, Row] = tx.cached(_KEPT, dict)
    return [kept[id] for id in ids if id in kept] + _load(tx, _WITH_IDS, [id for id in ids if id not in kept])


def with_rows(best: Subquery) -> Select[*tuple[Any, ...]]:
    """A search's ids and scores, each followed by its passage, so that no other statement has to load them."""
    return _WITH_VECTORS.with_only_columns(*best.c, *_WITH_VECTORS.selected_columns).where(_col.id == best.c[0])


def keep(tx: Transaction, rows: Iterable[Sequence[Any]]) -> None:
    """Keeps the passages among the results of `with_rows`, for `with_vectors`."""
    tx.cached(_KEPT, dict).update({row[0]: (Passage(*row[2:-1]), row[-1]) for row in rows})


def of_episodes(tx: Transaction, positions: Sequence[int]) -> list[Row]:
    return _load(tx, _OF_EPISODES_WITH_VECTORS, positions)


def in_batches(tx: Transaction) -> Iterator[list[Passage]]:
    """Yields all of the workspace's passages, a thousand at a time."""
    after = 0
    while batch := [Passage(*row) for row in tx.run(_ALL.where(_col.id > after).order_by(_col.id).limit(1000))]:
        yield batch
        after = batch[-1].id


def in_slots(tx: Transaction, slots: Sequence[int], selection: Selection) -> list[Row]:
    if selection == EVERYTHING:
        return _load(tx, _IN_SLOTS, slots)
    rows = [row for batch in batches(slots) for row in fetch_selected(tx, selection, _selected_in_slots, in_list=batch)]
    return [(Passage(*row[:-1]), row[-1]) for row in rows]


def _selected_in_slots(selection: Selection) -> Select[*tuple[Any, ...]]:
    same_episode = (episodes.c.workspace == _col.workspace, episodes.c.position == _col.position)
    return _IN_SLOTS.where(exists().where(*same_episode, *conditions(selection)))


def extents(tx: Transaction, positions: Iterable[int]) -> dict[int, tuple[int | None, int]]:
    """For each of these episodes, its first slot and the length of its text."""
    return {position: (slot, stop) for position, slot, stop in tx.fetch_among(_EXTENTS, positions)}


def turns_before(tx: Transaction, conversation: int, position: int, count: int) -> list[Passage]:
    """The last turns of a conversation before a position, in order."""
    rows = tx.fetch(_TURNS, conversation_id=conversation, before=position, max_rows=count)
    return [Passage(*row) for row in reversed(rows)]


def turns_around(tx: Transaction, conversation: int, position: int, count: int) -> list[int]:
    """The positions of up to `count` messages of a conversation on each side of a position."""
    found, first, last = [], position, position
    # One at a time, because a message may have any number of passages.
    for _ in range(count):
        if before := turns_before(tx, conversation, first, 1):
            found.append(first := before[0].position)
        if after := tx.fetch(_NEXT_TURN, conversation_id=conversation, after=last):
            found.append(last := after[0][0])
    return found


def unembedded_ids(tx: Transaction, positions: Sequence[int]) -> dict[int, int]:
    """The position of each passage of these episodes that lacks a vector."""
    return tx.pairs(_UNEMBEDDED.with_only_columns(_col.id, _col.position), in_list=positions)


def add_vectors(tx: Transaction, embeddings: Mapping[int, Vector]) -> None:
    """Stores vectors under the workspace's model."""
    state = tx.state
    state.last_change += 1
    shared = {"model": state.model, "dimensions": state.dimensions, "change": state.last_change}
    tx.insert(vectors, [{"passage": id, "embedding": vector, **shared} for id, vector in embeddings.items()])
    tx.store.index_vectors(tx)


def switch_model(tx: Transaction, model: str | None, dimensions: int | None) -> None:
    """Sets the workspace's embedding model, and deletes the old model's vectors so that the two are never mixed."""
    tx.run(delete(vectors).where(vectors.c.workspace == WORKSPACE))
    tx.store.unindex_vectors(tx)
    tx.state.model, tx.state.dimensions = model, dimensions
    tx.state.generation += 1
