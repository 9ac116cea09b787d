"""A small table of English word vectors, with which sentences are compared inside a write and with any embedder.

`benchmarks.train_reconciliation` makes it from the default embedding model.
"""

from functools import cache, lru_cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from erstwhile.extraction.assertions.terms import stem

Vector = NDArray[np.float32]


@cache
def _table() -> tuple[dict[str, int], NDArray[np.int8]]:
    with files(__package__).joinpath("weights", "word_vectors.npz").open("rb") as file, np.load(file) as stored:
        return {word: row for row, word in enumerate(str(stored["stems"]).split())}, stored["vectors"]


def unit(vector: Vector) -> Vector:
    return vector / np.float32(np.linalg.norm(vector) or 1)


@lru_cache(maxsize=20_000)
def vector_of(phrase: str) -> Vector:
    """Of unit length, or zero if the table has none of its words."""
    rows, vectors = _table()
    found = [rows[key] for key in map(stem, phrase.split()) if key in rows]
    return unit(vectors[found].sum(axis=0, dtype=np.float32))


def rarity(phrase: str) -> float:
    """From 0 for the most common word to 1 for one that the table lacks."""
    rows, _ = _table()
    return float(
        np.log1p(max(rows.get(stem(word), len(rows)) for word in phrase.split() or [""])) / np.log1p(len(rows))
    )
