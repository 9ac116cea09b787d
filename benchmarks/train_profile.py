"""Fits the two classifiers of the profile on model-written examples, and writes their weights."""

import json
import random
import re
from collections import Counter
from importlib.resources import files
from pathlib import Path

import numpy as np

from erstwhile.config import EmbedderConfig
from erstwhile.extraction import statements
from erstwhile.extraction.classifier import BIAS, Features
from erstwhile.extraction.own_words import split_sentences
from erstwhile.extraction.readings import read
from erstwhile.knowledge.reconciliation import statements as reconciliation
from erstwhile.providers.embedding import embedding_model

DATA = Path(__file__).with_name("data")
WEIGHTS = Path(str(files("erstwhile.extraction").joinpath("weights")))
SPAN = re.compile(r"\[\[(.+?)\]\]")
MIN_EXAMPLES_PER_FEATURE = 3
MIN_WEIGHT = 0.03
L2_PENALTY = 0.5

Example = tuple[Features, bool]


def message_examples() -> list[Example]:
    """Each message whole, and the sentences of those with several."""
    labelled: dict[str, bool] = {}
    for line in (DATA / "profile_training_messages.txt").read_text("utf-8").splitlines():
        label, message = line.split("|", 1)
        labelled[SPAN.sub(r"\1", message)] = label == "Y"
        if label == "Y":
            labelled |= dict.fromkeys(SPAN.findall(message), True)
        else:
            labelled |= dict.fromkeys(split_sentences(message), False)
    return [(statements.features(text), is_statement) for text, is_statement in labelled.items()]


def pair_examples() -> list[Example]:
    """The written pairs, and some changes beside a random statement, which they don't close."""
    rows = [line.split("|") for line in (DATA / "profile_training_pairs.txt").read_text("utf-8").splitlines()]
    pairs = [(old, new, label != "C") for label, old, new in rows]
    chance = random.Random(0)
    pairs += [(chance.choice(rows)[1], new, False) for label, _, new in rows[::3] if label != "C"]
    model = embedding_model(EmbedderConfig())
    assert model
    old_vectors = model.documents([old for old, _, _ in pairs])
    new_vectors = model.documents([new for _, new, _ in pairs])
    similarities = np.maximum((old_vectors * new_vectors).sum(axis=1) - model.baseline(), 0) / (1 - model.baseline())
    return [
        (reconciliation.features(read(old), read(new), float(similarity)), closes)
        for (old, new, closes), similarity in zip(pairs, similarities, strict=True)
    ]


def fit(examples: list[Example], penalty: float = L2_PENALTY) -> dict[str, float]:
    """Logistic regression with an L2 penalty, by AdaGrad on the whole set."""
    counts = Counter(name for features, _ in examples for name in features)
    names = [BIAS, *sorted(name for name, count in counts.items() if count >= MIN_EXAMPLES_PER_FEATURE)]
    column_of = {name: column for column, name in enumerate(names)}
    cells = [
        (row, column_of[name], value)
        for row, (features, _) in enumerate(examples)
        for name, value in (features | {BIAS: 1.0}).items()
        if name in column_of
    ]
    rows, columns, values = (np.array(part) for part in zip(*cells, strict=True))
    labels = np.array([label for _, label in examples], float)
    weights, squares = np.zeros(len(names)), np.full(len(names), 1e-8)
    for _ in range(2000):
        errors = 1 / (1 + np.exp(-np.bincount(rows, values * weights[columns], len(labels)))) - labels
        gradient = np.bincount(columns, values * errors[rows], len(names)) + penalty * weights
        squares += gradient**2
        weights -= 0.5 * gradient / np.sqrt(squares)
    fitted = zip(names, weights.tolist(), strict=True)
    return {name: round(weight, 2) for name, weight in fitted if abs(weight) >= MIN_WEIGHT or name == BIAS}


if __name__ == "__main__":
    for name, examples in (("statement", message_examples()), ("closing", pair_examples())):
        weights = fit(examples)
        (WEIGHTS / f"{name}.json").write_text(json.dumps(weights, indent=0) + "\n", "utf-8")
        print(f"{name}: {len(examples):,} examples, {len(weights):,} weights")
