"""A bit a direction for each vector, which tells roughly how near it is to another.

The directions are random, so whatever the model, two vectors at an angle differ in about `angle / pi` of their bits.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from erstwhile.store.columns import Vector

WORDS = 6
_BITS = 64 * WORDS
# Small enough that the intermediate arrays stay in the processor's cache.
_BLOCK = 32_768
# A vector's bits differ by more than this many standard deviations from the expected in 1 case of 25.
_DEVIATIONS = 1.75


@lru_cache(maxsize=8)
def _directions(dimensions: int) -> Vector:
    drawn = np.random.default_rng(0).standard_normal((max(dimensions, _BITS), min(dimensions, _BITS)), np.float32)
    # At right angles, no two of them tell the same.
    square: Vector = np.linalg.qr(drawn)[0]
    return square if dimensions >= _BITS else square.T


def of(vectors: Vector) -> NDArray[np.uint64]:
    """A column for each vector, so that a scan reads long runs of one word."""
    return np.packbits(vectors @ _directions(vectors.shape[1]) > 0, axis=1).view(np.uint64).T


def differences(signs: NDArray[np.uint64], query: Vector) -> NDArray[np.uint16]:
    """The number of bits in which each column differs from the query's."""
    own = of(query[None])[:, 0]
    total = np.empty(signs.shape[1], np.uint16)
    for start in range(0, len(total), _BLOCK):
        counts = [np.bitwise_count(word[start : start + _BLOCK] ^ bits) for word, bits in zip(signs, own, strict=True)]
        # Three counts fit in a byte.
        np.add(
            sum(counts[1:3], counts[0]), sum(counts[4:], counts[3]), out=total[start : start + _BLOCK], dtype=np.uint16
        )
    return total


def reach(cosine: float) -> int:
    """The difference within which nearly all vectors lie that have this cosine with the query, or a higher one."""
    share = math.acos(min(max(cosine, -1), 1)) / math.pi
    return math.ceil(_BITS * share + _DEVIATIONS * math.sqrt(_BITS * share * (1 - share)))
