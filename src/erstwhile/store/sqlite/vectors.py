"""A workspace's vectors in memory: the binary code of each, and as bytes those that a search has needed."""

import json
import threading
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select

from erstwhile.store.base import Transaction
from erstwhile.store.columns import Vector, to_float32
from erstwhile.store.schema import vectors
from erstwhile.store.sqlite.binary_codes import (
    CODES,
    EMBEDDING,
    IS_USABLE,
    WORDS,
    hamming_distances,
    max_hamming_distance,
)
from erstwhile.store.sqlite.shortlists import LISTED_ID, Ids, Scored, removed_since, rows_among

# Up to this many vectors, comparing with each is about as quick as prefiltering by binary code.
EXACT_UP_TO = 5000
# Up to this many unread vectors take a tenth of a second, so the first search that needs one reads them all.
_READ_ALL_UP_TO = 25_000
_LISTED = select(LISTED_ID, select(EMBEDDING).where(*IS_USABLE, vectors.c.passage == LISTED_ID).scalar_subquery())
# Small enough that a block stays in the processor's cache while it is widened and multiplied.
_VECTOR_BLOCK = 256
_FIRST_PASS_SIZE = 500
_SAMPLE_SIZE = 4000
_UNREAD = -1


class _Rows:
    """Parallel arrays: passage id (0 once removed), binary code, and the slot of the vector once it has been read.

    A vector is `quantised[slot]` times `scales[slot]`. Slots fill in order, so those that are free take no memory.
    """

    def __init__(self, capacity: int, dimensions: int) -> None:
        self.ids: Ids = np.empty(capacity, np.int64)
        self.codes = np.empty((WORDS, capacity), np.uint64)
        self.slots = np.full(capacity, _UNREAD, np.int32)
        self.scales: Vector = np.empty(capacity, np.float32)
        self.quantised = np.empty((capacity, dimensions), np.int8)
        self._filled = 0
        self._lock = threading.Lock()

    def copy(self, rows: Ids, size: int) -> "_Rows":
        """These rows, with room for `size` and more. Their vectors are read again, so two copies never fill memory."""
        copied = _Rows(size * 5 // 4, self.quantised.shape[1])
        copied.ids[: len(rows)], copied.codes[:, : len(rows)] = self.ids.take(rows), self.codes.take(rows, axis=1)
        return copied

    def read(self, tx: Transaction, rows: Ids, size: int) -> None:
        """Reads the vectors of these rows, except any that are not in the transaction's snapshot."""
        with self._lock:
            rows = np.arange(size) if size - self._filled <= _READ_ALL_UP_TO else rows
            rows = rows[(self.slots.take(rows) == _UNREAD) & (self.ids.take(rows) > 0)]
            for start in range(0, len(rows), 512):
                self._read(tx, rows[start : start + 512])

    def _read(self, tx: Transaction, rows: Ids) -> None:
        ids, dimensions = self.ids.take(rows).tolist(), self.quantised.shape[1]
        by_id = {row[0]: row[1] for row in tx.fetch(_LISTED, ids=json.dumps(ids), size=2 * dimensions)}
        found = [by_id[id] for id in ids]
        rows = rows[[halves is not None for halves in found]]
        added = to_float32(np.frombuffer(b"".join(filter(None, found)), "<f2")).reshape(-1, dimensions)
        start, self._filled = self._filled, self._filled + len(rows)
        scales = self.scales[start : self._filled] = np.maximum(np.abs(added).max(axis=1), 1e-9) / 127
        self.quantised[start : self._filled] = np.rint(added / scales[:, None])
        # Last, because other threads read the slots without the lock.
        self.slots[rows] = np.arange(start, self._filled)


class VectorRanking:
    """The vectors ranked by their cosines with a query. These are approximate; the ranker rescores from disk."""

    def __init__(self, tx: Transaction, rows: _Rows, size: int, query: Vector) -> None:
        self._tx = tx
        self._rows = rows
        self._size = size
        self._query = query

    @cached_property
    def _distances(self) -> NDArray[np.uint16]:
        return hamming_distances(self._rows.codes[:, : self._size], self._query)

    def best(self, limit: int, among: Ids | None = None) -> list[int]:
        rows = None if among is None else rows_among(self._rows.ids[: self._size], among)
        size = self._size if rows is None else len(rows)
        if size > max(EXACT_UP_TO, 16 * limit):
            return self._prefiltered(rows, limit).best(limit)
        return self._scored(np.arange(size) if rows is None else rows).best(limit)

    def _prefiltered(self, rows: Ids | None, limit: int) -> Scored:
        """Scores the rows with the nearest codes, then any others that could beat the best quarter of the results."""
        distances = self._distances if rows is None else self._distances.take(rows)

        def scored(chosen: NDArray[np.bool_]) -> Scored:
            return self._scored(np.flatnonzero(chosen) if rows is None else rows[chosen])

        sample = distances[:: max(len(distances) // _SAMPLE_SIZE, 1)]
        index = min(max(_FIRST_PASS_SIZE, 8 * limit) * len(sample) // len(distances), len(sample) - 1)
        near = np.partition(sample, index)[index]
        first, rank = scored(distances <= near), (limit + 3) // 4
        far = max_hamming_distance(float(np.partition(first.scores, -rank)[-rank]) if len(first.ids) >= limit else -1)
        if far <= near:
            return first
        second = scored((distances > near) & (distances <= far))
        return Scored(np.concatenate([first.ids, second.ids]), np.concatenate([first.scores, second.scores]))

    def _scored(self, rows: Ids) -> Scored:
        ids, slots = self._rows.ids.take(rows), self._rows.slots.take(rows)
        if not ids.all() or slots.min(initial=0) == _UNREAD:
            if (slots[ids > 0] == _UNREAD).any():
                self._rows.read(self._tx, rows, self._size)
                slots = self._rows.slots.take(rows)
            is_present = (ids > 0) & (slots != _UNREAD)
            ids, slots = ids[is_present], slots[is_present]
        products = np.empty(len(slots), np.float32)
        for start in range(0, len(slots), _VECTOR_BLOCK):
            block = self._rows.quantised.take(slots[start : start + _VECTOR_BLOCK], axis=0)
            np.matmul(block.astype(np.float32), self._query, out=products[start : start + _VECTOR_BLOCK])
        return Scored(ids, products * self._rows.scales.take(slots))


class VectorCache:
    """Caches a workspace's vectors. The workspace's change counter tells when it is stale."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reset(generation=-1, dimensions=0)

    def _reset(self, generation: int, dimensions: int) -> None:
        self._generation = generation
        self._change = self._size = 0
        self._rows = _Rows(0, dimensions)

    def ranking(self, tx: Transaction, query: Vector) -> VectorRanking:
        with self._lock:
            self._refresh(tx)
            return VectorRanking(tx, self._rows, self._size, query)

    def _refresh(self, tx: Transaction) -> None:
        state = tx.state
        if state.generation != self._generation:
            self._reset(state.generation, state.dimensions or 0)
        if state.last_change <= self._change:
            return
        if self._size:
            self._remove(removed_since(tx, self._change))
        # Rows are written past the end, and count only once all have been read.
        size = self._size
        for records in CODES.read(tx, self._change):
            start, size = size, size + len(records)
            if size > len(self._rows.ids):
                # To new arrays, because another thread may be scanning the old ones.
                self._rows = self._rows.copy(np.arange(start), max(size, state.passages))
            self._rows.ids[start:size], self._rows.codes[:, start:size] = records["id"], records["code"].T
        self._size, self._change = size, state.last_change

    def _remove(self, removed: Ids) -> None:
        if len(removed):
            ids = self._rows.ids[: self._size]
            ids[rows_among(ids, removed)] = 0
            remaining = np.flatnonzero(ids)
            if len(remaining) < self._size * 3 // 4:
                self._rows, self._size = self._rows.copy(remaining, len(remaining)), len(remaining)
