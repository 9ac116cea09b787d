"""Embedders that are quick enough to fill a store with a million episodes."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from erstwhile import Embedder
from erstwhile.text.terms import query_terms


@lru_cache(maxsize=20_000)
def _direction(text: str) -> NDArray[np.float32]:
    return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(384, np.float32)


class Words:
    """The sum of a random vector for each word: texts that share words are near, as they are for a real model."""

    name, dimensions = "words", 384

    def embed(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        return [np.sum([_direction(term) for term in query_terms(text) or [text]], axis=0) for text in texts]


class Scatter:
    """A random vector for each text: no text has near neighbours, which is the hardest case for an index."""

    name, dimensions = "scatter", 384

    def embed(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        return [_direction.__wrapped__(text) for text in texts]


EMBEDDERS: dict[str, Embedder] = {"words": Words(), "scatter": Scatter()}
