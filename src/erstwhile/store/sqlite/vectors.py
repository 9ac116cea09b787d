"""A workspace's vectors in memory, quantised to bytes and binary codes.

The directions are random, so whatever the model, two vectors at an angle differ in about `angle / pi` of their bits.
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

WORDS = 6
_BITS = 64 * WORDS
# Small enough that the intermediate arrays stay in the processor's cache.
_CODE_BLOCK = 32_768
# A vector's bits differ by more than this many standard deviations from the expected in 1 case of 25.
_DEVIATIONS = 1.75


@lru_cache(maxsize=8)
def _directions(dimensions: int) -> Vector:
    drawn = np.random.default_rng(0).standard_normal((max(dimensions, _BITS), min(dimensions, _BITS)), np.float32)
    # At right angles, no two of them tell the same.
    square: Vector = np.linalg.qr(drawn)[0]
    return square if dimensions >= _BITS else square.T


def binary_codes(vectors: Vector) -> NDArray[np.uint64]:
    """A column for each vector, so that a scan reads long runs of one word."""
    return np.packbits(vectors @ _directions(vectors.shape[1]) > 0, axis=1).view(np.uint64).T


def hamming_distances(signs: NDArray[np.uint64], query: Vector) -> NDArray[np.uint16]:
    """The number of bits in which each column differs from the query's."""
    own = binary_codes(query[None])[:, 0]
    total = np.empty(signs.shape[1], np.uint16)
    for start in range(0, len(total), _CODE_BLOCK):
        counts = [
            np.bitwise_count(word[start : start + _CODE_BLOCK] ^ bits) for word, bits in zip(signs, own, strict=True)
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
    """The difference within which nearly all vectors lie that have this cosine with the query, or a higher one."""
    share = math.acos(min(max(cosine, -1), 1)) / math.pi
    return math.ceil(_BITS * share + _DEVIATIONS * math.sqrt(_BITS * share * (1 - share)))


# Up to this many vectors, comparing with each is about as quick as sifting them by their signs.
EXACT_UP_TO = 5000

_ADDED = select(vectors.c.passage, type_coerce(vectors.c.embedding, LargeBinary)).where(
    vectors.c.workspace == WORKSPACE, vectors.c.change > bindparam("since", type_=BigInteger)
)
# Small enough that a block stays in the processor's cache while it is widened and multiplied.
_BLOCK = 256
_FIRST_LOOK = 500
_SAMPLED = 4000


@dataclass(frozen=True)
class _Rows:
    """Row by row: a passage's id, or 0 once it is removed, and its vector as `codes` times a scale."""

    ids: Ids
    scales: Vector
    codes: NDArray[np.int8]
    signs: NDArray[np.uint64]

    @classmethod
    def empty(cls, capacity: int, dimensions: int) -> "_Rows":
        codes, bits = np.empty((capacity, dimensions), np.int8), np.empty((WORDS, capacity), np.uint64)
        return cls(np.empty(capacity, np.int64), np.empty(capacity, np.float32), codes, bits)

    def __getitem__(self, rows: slice) -> "_Rows":
        return _Rows(self.ids[rows], self.scales[rows], self.codes[rows], self.signs[:, rows])

    def copy_to(self, target: "_Rows", rows: Ids) -> None:
        for start in range(0, len(rows), 4096):
            some = rows[start : start + 4096]
            part = target[start : start + len(some)]
            part.ids[:], part.scales[:] = self.ids[some], self.scales[some]
            part.codes[:], part.signs[:] = self.codes[some], self.signs[:, some]


class Nearness:
    """The vectors ranked by their cosines with a query. These are approximate; the ranker rescores from disk."""

    def __init__(self, rows: _Rows, query: Vector) -> None:
        self._rows = rows
        self._query = query

    @cached_property
    def _differences(self) -> NDArray[np.uint16]:
        return hamming_distances(self._rows.signs, self._query)

    def best(self, limit: int, among: Ids | None = None) -> list[int]:
        rows = None if among is None else rows_among(self._rows.ids, among)
        size = len(self._rows.ids if rows is None else rows)
        if size > max(EXACT_UP_TO, 16 * limit):
            return self._sifted(rows, limit).best(limit)
        return self._scored(np.arange(size) if rows is None else rows).best(limit)

    def _sifted(self, rows: Ids | None, limit: int) -> Scored:
        """Scores those whose signs are nearest, then any others that could well beat the best quarter of the list."""
        differences = self._differences if rows is None else self._differences.take(rows)

        def scored(chosen: NDArray[np.bool_]) -> Scored:
            return self._scored(np.flatnonzero(chosen) if rows is None else rows[chosen])

        sample = differences[:: max(len(differences) // _SAMPLED, 1)]
        place = min(max(_FIRST_LOOK, 8 * limit) * len(sample) // len(differences), len(sample) - 1)
        near = np.partition(sample, place)[place]
        first, rank = scored(differences <= near), (limit + 3) // 4
        far = max_hamming_distance(float(np.partition(first.scores, -rank)[-rank]) if len(first.ids) >= limit else -1)
        if far <= near:
            return first
        second = scored((differences > near) & (differences <= far))
        return Scored(np.concatenate([first.ids, second.ids]), np.concatenate([first.scores, second.scores]))

    def _scored(self, rows: Ids) -> Scored:
        ids = self._rows.ids.take(rows)
        if not ids.all():
            rows, ids = rows[ids > 0], ids[ids > 0]
        products = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), _BLOCK):
            codes = self._rows.codes.take(rows[start : start + _BLOCK], axis=0)
            np.matmul(codes.astype(np.float32), self._query, out=products[start : start + _BLOCK])
        return Scored(ids, products * self._rows.scales.take(rows))


class VectorCache:
    """Follows the store by its change counter."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reset(generation=-1, dimensions=0)

    def _reset(self, generation: int, dimensions: int) -> None:
        self._generation = generation
        self._change = self._size = self._signed = 0
        self._rows = _Rows.empty(0, dimensions)

    def nearness(self, tx: Transaction, query: Vector) -> Nearness:
        with self._lock:
            self._refresh(tx)
            return Nearness(self._rows[: self._size], query)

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
        while self._size > max(self._signed, EXACT_UP_TO):
            some = self._rows[self._signed : min(self._signed + 1024, self._size)]
            some.signs[:] = binary_codes(some.codes.astype(np.float32))
            self._signed += len(some.ids)

    def _remove(self, gone: Ids) -> None:
        if len(gone):
            ids = self._rows.ids[: self._size]
            ids[rows_among(ids, gone)] = 0
            kept = np.flatnonzero(ids)
            if len(kept) < self._size * 3 // 4:
                self._move(kept, len(kept))
                self._size, self._signed = len(kept), int(np.searchsorted(kept, self._signed))

    def _move(self, kept: Ids, size: int) -> None:
        # To new arrays, because another thread may be scanning the old ones.
        moved = _Rows.empty(size * 5 // 4, self._rows.codes.shape[1])
        self._rows.copy_to(moved, kept)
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
