"""BM25, the score of a passage's terms against a query's."""

import math
from collections.abc import Mapping, Sequence

SATURATION = 1.2
LENGTH_EFFECT = 0.5


def rarity(holders: int, total: int) -> float:
    """The weight of a term that `holders` of `total` passages hold."""
    return math.log(1 + (total - holders + 0.5) / (holders + 0.5))


def bm25(terms: Sequence[str], relative_length: float, weights: Mapping[str, float]) -> float:
    damping = SATURATION * (1 - LENGTH_EFFECT + LENGTH_EFFECT * relative_length)
    counts = ((weight, terms.count(term)) for term, weight in weights.items())
    return sum(weight * count * (SATURATION + 1) / (count + damping) for weight, count in counts)
