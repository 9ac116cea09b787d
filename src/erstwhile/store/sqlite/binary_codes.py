"""Binary codes of vectors, by which a search chooses the vectors to compare.

A code's bits are the signs of random projections. So with any model, two vectors at an angle differ in about `angle /
pi` of their bits.
"""

import hashlib
import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import BigInteger, LargeBinary, bindparam, func, select, type_coerce

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.columns import Vector, to_float32
from erstwhile.store.schema import vectors
from erstwhile.store.sqlite.blocks import Blocks, Records

WORDS = 6
_BITS = 64 * WORDS
# Small enough that the intermediate arrays stay in the processor's cache.
_CODE_BLOCK = 32_768
# A Hamming distance exceeds its expected value by this many standard deviations in 1 case of 25.
_DEVIATIONS = 1.75
_MIXING_ROUNDS = 3
# Another processor may round a projection that is nearly zero the other way.
_MAX_ROUNDED_BITS = 8

_RECORD = np.dtype([("id", "<i8"), ("code", np.uint64, WORDS)])
EMBEDDING = type_coerce(vectors.c.embedding, LargeBinary)
# A damaged vector is left out of searches. `check` reports it.
IS_USABLE = (vectors.c.workspace == WORKSPACE, func.length(vectors.c.embedding) == bindparam("size"))
_BETWEEN = select(vectors.c.passage, EMBEDDING).where(
    *IS_USABLE, vectors.c.change > bindparam("after", type_=BigInteger), vectors.c.change <= bindparam("last")
)


@lru_cache(maxsize=8)
def _directions(dimensions: int) -> Vector:
    """Orthogonal directions, which give bits that are not redundant: random signs, mixed by Hartley transforms.

    Codes are stored, so the signs come from a hash. NumPy's generators may change between its releases.
    """
    size = max(dimensions, _BITS)
    coins = np.frombuffer(hashlib.shake_128(b"directions").digest(_MIXING_ROUNDS * size), np.uint8) & 1
    rows = np.eye(_BITS, size)
    for signs in 1.0 - 2 * coins.reshape(-1, size):
        spectrum = np.fft.fft(rows, norm="ortho")
        rows = (spectrum.real - spectrum.imag) * signs
    return np.ascontiguousarray(rows[:, :dimensions].T, np.float32)


def encode(vectors: Vector) -> NDArray[np.uint64]:
    return np.packbits(vectors @ _directions(vectors.shape[1]) > 0, axis=1).view(np.uint64)


def hamming_distances(codes: NDArray[np.uint64], query: Vector) -> NDArray[np.uint16]:
    """The number of bits in which each code differs from the query's. Codes are columns, so a scan reads long runs."""
    query_code = encode(query[None])[0]
    total = np.empty(codes.shape[1], np.uint16)
    for start in range(0, len(total), _CODE_BLOCK):
        counts = [
            np.bitwise_count(word[start : start + _CODE_BLOCK] ^ bits)
            for word, bits in zip(codes, query_code, strict=True)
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


def _records(tx: Transaction, after: int, last: int) -> Iterator[Records]:
    for rows in tx.run(_BETWEEN, after=after, last=last, size=2 * (tx.state.dimensions or 0)).partitions(512):
        halves = np.frombuffer(b"".join([row[1] for row in rows]), "<f2").reshape(len(rows), -1)
        records = np.empty(len(rows), _RECORD)
        records["id"], records["code"] = [row[0] for row in rows], encode(to_float32(halves))
        yield records


def _are_equal(first: Records, second: Records) -> bool:
    return np.array_equal(first["id"], second["id"]) and bool(
        (np.bitwise_count(first["code"] ^ second["code"]).sum(axis=1) <= _MAX_ROUNDED_BITS).all()
    )


CODES = Blocks("codes", vectors.c.change, vectors.c.passage, _RECORD, _records, _are_equal)
