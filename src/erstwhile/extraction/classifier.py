"""Logistic regression over named features. `benchmarks.train_profile` fits the weights."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import pairwise

Features = dict[str, float]

BIAS = "#bias"
# Words count less than the patterns that generalise over them.
_WORD_VALUE = 0.35
_TOKEN = re.compile(r"[a-z']+|\d+|[?,.!]")


def tokens(plain_text: str) -> list[str]:
    return ["0" if token.isdigit() else token for token in _TOKEN.findall(plain_text)]


def word_features(words: Sequence[str]) -> Features:
    """Each word, and each pair of adjacent words."""
    return dict.fromkeys([*words, *map(" ".join, pairwise(["^", *words, "$"]))], _WORD_VALUE)


@cache
def _weights(model: str) -> Mapping[str, float]:
    weights: dict[str, float] = json.loads(files(__package__).joinpath("weights", f"{model}.json").read_text("utf-8"))
    return weights


def probability(model: str, features: Features) -> float:
    weights = _weights(model)
    logit = weights[BIAS] + sum(value * weights.get(name, 0) for name, value in features.items())
    return 1 / (1 + math.exp(-max(logit, -50)))
