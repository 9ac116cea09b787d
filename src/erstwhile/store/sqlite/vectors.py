"""A workspace's vectors in memory, quantised to bytes and binary codes.

A code's bits are the signs of random projections. So with any model, two vectors at an angle differ in about `angle /
pi` of their bits.
"""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import BigInteger, LargeBinary, bindparam, select, type_coerce

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.columns import Vector, to_float32
from erstwhile.store.schema import vectors
from erstwhile.store.sqlite.shortlists import Ids, Scored, removed_since, rows_among

_WORDS = 6
_BITS = 64 * _WORDS
# Small enough that the intermediate arrays stay in the processor's cache.
_CODE_BLOCK = 32_768
# A Hamming distance exceeds its expected value by this many standard deviations in 1 case of 25.
_DEVIATIONS = 1.75

# Up to this many vectors, comparing with each is about as quick as prefiltering by binary code.
EXACT_UP_TO = 5000
_ADDED = select(vectors.c.passage, type_coerce(vectors.c.embedding, LargeBinary)).where(
    vectors.c.workspace == WORKSPACE, vectors.c.change > bindparam("since", type_=BigInteger)
)
# Small enough that a block stays in the processor's cache while it is widened and multiplied.
_VECTOR_BLOCK = 256
_FIRST_PASS_SIZE = 500
_SAMPLE_SIZE = 4000


@lru_cache(maxsize=8)
def _directions(dimensions: int) -> Vector:
    samples = np.random.default_rng(0).standard_normal((max(dimensions, _BITS), min(dimensions, _BITS)), np.float32)
    # Orthogonal directions give bits that are not redundant.
    square: Vector = np.linalg.qr(samples)[0]
    return square if dimensions >= _BITS else square.T


def binary_codes(vectors: Vector) -> NDArray[np.uint64]:
    """A column for each vector, so that a scan reads long runs of one word."""
    return np.packbits(vectors @ _directions(vectors.shape[1]) > 0, axis=1).view(np.uint64).T


def hamming_distances(signs: NDArray[np.uint64], query: Vector) -> NDArray[np.uint16]:
    """The number of bits in which each column differs from the query's."""
    query_code = binary_codes(query[None])[:, 0]
    total = np.empty(signs.shape[1], np.uint16)
    for start in range(0, len(total), _CODE_BLOCK):
        counts = [
            np.bitwise_count(word[start : start + _CODE_BLOCK] ^ bits)
            for word, bits in zip(signs, query_code, strict=True)
        ]
        # Three counts fit in a byte.
        np.add(
            sum(counts[1:3], counts[0]),
            sum(counts[4:], counts[3]),
            out=total[start : start + _CODE_BLOCK],
            dtype=np.uint16,
        )
    return total


def max_hamming_distance(cosine: float) -> int:
    """The distance that nearly all vectors with at least this cosine to the query are within."""
    share = math.acos(min(max(cosine, -1), 1)) / math.pi
    return math.ceil(_BITS * share + _DEVIATIONS * math.sqrt(_BITS * share * (1 - share)))


@dataclass(frozen=True)
class _Rows:
    """Parallel arrays: passage id (0 once removed), vector as `codes` times a scale, and binary code in `signs`."""

    ids: Ids
    scales: Vector
    codes: NDArray[np.int8]
    signs: NDArray[np.uint64]

    @classmethod
    def empty(cls, capacity: int, dimensions: int) -> "_Rows":
        codes, bits = np.empty((capacity, dimensions), np.int8), np.empty((_WORDS, capacity), np.uint64)
        return cls(np.empty(capacity, np.int64), np.empty(capacity, np.float32), codes, bits)

    def __getitem__(self, rows: slice) -> "_Rows":
        return _Rows(self.ids[rows], self.scales[rows], self.codes[rows], self.signs[:, rows])

    def copy_to(self, target: "_Rows", rows: Ids) -> None:
        for start in range(0, len(rows), 4096):
            block = rows[start : start + 4096]
            part = target[start : start + len(block)]
            part.ids[:], part.scales[:] = self.ids[block], self.scales[block]
            part.codes[:], part.signs[:] = self.codes[block], self.signs[:, block]


class VectorRanking:
    """The vectors ranked by their cosines with a query. These are approximate; the ranker rescores from disk."""

    def __init__(self, rows: _Rows, query: Vector) -> None:
        self._rows = rows
        self._query = query

    @cached_property
    def _distances(self) -> NDArray[np.uint16]:
        return hamming_distances(self._rows.signs, self._query)

    def best(self, limit: int, among: Ids | None = None) -> list[int]:
        rows = None if among is None else rows_among(self._rows.ids, among)
        size = len(self._rows.ids if rows is None else rows)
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
        ids = self._rows.ids.take(rows)
        if not ids.all():
            rows, ids = rows[ids > 0], ids[ids > 0]
        products = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), _VECTOR_BLOCK):
            codes = self._rows.codes.take(rows[start : start + _VECTOR_BLOCK], axis=0)
            np.matmul(codes.astype(np.float32), self._query, out=products[start : start + _VECTOR_BLOCK])
        return Scored(ids, products * self._rows.scales.take(rows))


class VectorCache:
    """Caches a workspace's vectors. The workspace's change counter tells when it is stale."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reset(generation=-1, dimensions=0)

    def _reset(self, generation: int, dimensions: int) -> None:
        self._generation = generation
        self._change = self._size = self._encoded = 0
        self._rows = _Rows.empty(0, dimensions)

    def ranking(self, tx: Transaction, query: Vector) -> VectorRanking:
        with self._lock:
            self._refresh(tx)
            return VectorRanking(self._rows[: self._size], query)

    def _refresh(self, tx: Transaction) -> None:
        state = tx.state
        if state.generation != self._generation:
            self._reset(state.generation, state.dimensions or 0)
        if state.last_change > self._change:
            if self._size:
                self._remove(removed_since(tx, self._change))
            added = 0
            for rows in tx.run(_ADDED, since=self._change).partitions(512):
                self._put(added, [row[0] for row in rows], b"".join([row[1] for row in rows]), state.passages)
                added += len(rows)
            self._size, self._change = self._size + added, state.last_change
        while self._size > max(self._encoded, EXACT_UP_TO):
            block = self._rows[self._encoded : min(self._encoded + 1024, self._size)]
            block.signs[:] = binary_codes(block.codes.astype(np.float32))
            self._encoded += len(block.ids)

    def _remove(self, removed: Ids) -> None:
        if len(removed):
            ids = self._rows.ids[: self._size]
            ids[rows_among(ids, removed)] = 0
            remaining = np.flatnonzero(ids)
            if len(remaining) < self._size * 3 // 4:
                self._move(remaining, len(remaining))
                self._size, self._encoded = len(remaining), int(np.searchsorted(remaining, self._encoded))

    def _move(self, remaining: Ids, size: int) -> None:
        # To new arrays, because another thread may be scanning the old ones.
        moved = _Rows.empty(size * 5 // 4, self._rows.codes.shape[1])
        self._rows.copy_to(moved, remaining)
        self._rows = moved

    def _put(self, after: int, ids: Sequence[int], halves: bytes, expected: int) -> None:
        """Writes rows past the end, which count only once all have been read."""
        start = self._size + after
        if start + len(ids) > len(self._rows.ids):
            self._move(np.arange(start), max(start + len(ids), expected))
        added = to_float32(np.frombuffer(halves, "<f2")).reshape(len(ids), -1)
        part = self._rows[start : start + len(ids)]
        part.ids[:], part.scales[:] = ids, np.maximum(np.abs(added).max(axis=1), 1e-9) / 127
        part.codes[:] = np.rint(added / part.scales[:, None])
