"""The parameters of BM25, which the engines and the ranker share."""

import math

SATURATION = 1.2
LENGTH_EFFECT = 0.5


def rarity(holders: int, total: int) -> float:
    """The weight of a term that `holders` of `total` passages hold."""
    return math.log(1 + (total - holders + 0.5) / (holders + 0.5))
