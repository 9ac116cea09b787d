"""A workspace's vectors in memory, a byte a number, for an engine with no vector index."""

import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import BigInteger, LargeBinary, bindparam, column, select, table, type_coerce

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.columns import Vector
from erstwhile.store.schema import vectors

removals = table("vector_removals", column("workspace"), column("change", BigInteger), column("passage", BigInteger))

_SINCE = bindparam("since", type_=BigInteger)
_ADDED = select(vectors.c.passage, type_coerce(vectors.c.embedding, LargeBinary)).where(
    vectors.c.workspace == WORKSPACE, vectors.c.change > _SINCE
)
_REMOVED = select(removals.c.passage).where(removals.c.workspace == WORKSPACE, removals.c.change > _SINCE)
# Small enough that a block stays in the processor's cache while it is widened and multiplied.
_BLOCK = 512


class VectorCache:
    """Follows the store by its change counter. Scores are approximate; the ranker rescores from disk."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reset(generation=-1, dimensions=0)

    def _reset(self, generation: int, dimensions: int) -> None:
        self._generation = generation
        self._change = self._size = 0
        self._ids = np.empty(0, np.int64)
        self._scales = np.empty(0, np.float32)
        self._codes = np.empty((0, dimensions), np.int8)

    def scores(self, tx: Transaction, query: Vector) -> tuple[NDArray[np.int64], Vector]:
        """Every passage's id, and its cosine with the query."""
        with self._lock:
            self._refresh(tx)
            ids, scales, codes = self._ids[: self._size], self._scales[: self._size], self._codes[: self._size]
        products = np.empty(len(ids), np.float32)
        for start in range(0, len(ids), _BLOCK):
            products[start : start + _BLOCK] = codes[start : start + _BLOCK].astype(np.float32) @ query
        return ids, products * scales

    def _refresh(self, tx: Transaction) -> None:
        state = tx.state
        if state.generation != self._generation:
            self._reset(state.generation, state.dimensions or 0)
        if state.last_change <= self._change:
            return
        if self._size and (gone := list(tx.run(_REMOVED, since=self._change).scalars())):
            self._keep(~np.isin(self._ids[: self._size], gone))
        size = self._size
        try:
            for rows in tx.run(_ADDED, since=self._change).partitions(4096):
                self._append([row[0] for row in rows], b"".join(row[1] for row in rows), state.passages)
        except BaseException:
            self._size = size
            raise
        self._change = state.last_change

    def _keep(self, kept: NDArray[np.bool_]) -> None:
        # New arrays, because another thread may be scanning the old ones.
        if not kept.all():
            rows = np.flatnonzero(kept)
            self._ids, self._scales, self._codes = self._ids[rows], self._scales[rows], self._codes[rows]
            self._size = len(rows)

    def _append(self, ids: Sequence[int], halves: bytes, expected: int) -> None:
        start, stop = self._size, self._size + len(ids)
        if stop > len(self._ids):
            self._grow(max(stop, expected) * 5 // 4)
        added = np.frombuffer(halves, "<f2").reshape(len(ids), -1).astype(np.float32)
        scales = np.maximum(np.abs(added).max(axis=1), 1e-9) / 127
        self._ids[start:stop], self._scales[start:stop] = ids, scales
        self._codes[start:stop] = np.rint(added / scales[:, None])
        self._size = stop

    def _grow(self, capacity: int) -> None:
        ids, scales, codes = self._ids[: self._size], self._scales[: self._size], self._codes[: self._size]
        self._ids, self._scales = np.empty(capacity, np.int64), np.empty(capacity, np.float32)
        self._codes = np.empty((capacity, codes.shape[1]), np.int8)
        self._ids[: self._size], self._scales[: self._size], self._codes[: self._size] = ids, scales, codes


def best(ids: NDArray[np.int64], scores: Vector, limit: int) -> list[int]:
    """The ids with the highest scores, best first."""
    top = np.argpartition(-scores, limit)[:limit] if len(ids) > limit else np.arange(len(ids))
    ranked: list[int] = ids[top[np.argsort(-scores[top], kind="stable")]].tolist()
    return ranked
