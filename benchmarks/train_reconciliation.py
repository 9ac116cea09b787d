"""Makes the word vectors, and fits the classifiers that compare two facts or two lessons, on model-written examples."""

import argparse
import json
import random
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.train_profile import DATA, WEIGHTS, Example, fit
from erstwhile.config import EmbedderConfig
from erstwhile.extraction.assertions.terms import stem, terms_of
from erstwhile.knowledge.reconciliation import comparison
from erstwhile.knowledge.reconciliation.features import parse
from erstwhile.providers.embedding import embedding_model

DIMENSIONS = 128
LEVELS = 15
L2_PENALTY = 4.0


class Pair(NamedTuple):
    form: comparison.Form
    # R for a repeat, X for a change, C for compatible sentences and N for small talk.
    label: str
    old: str
    new: str


def written_pairs() -> list[Pair]:
    return [
        Pair(form, *line.split("|"))
        for form in ("assertion", "instruction")
        for line in (DATA / f"{form}_training_pairs.txt").read_text("utf-8").splitlines()
    ]


def write_word_vectors(pairs: list[Pair]) -> None:
    """The embedder's whole words, most frequent first, and the words that recur in the examples."""
    config = EmbedderConfig()
    model = embedding_model(config)
    assert model
    ranks = json.loads(Path(hf_hub_download(config.model, "tokenizer.json")).read_text("utf-8"))["model"]["vocab"]
    terms = (term for pair in pairs for text in (pair.old, pair.new) for term in terms_of(text))
    counts = Counter(term.text for term in terms if term.kind != "value")
    listed = [*sorted(ranks, key=ranks.get), *(word for word, count in counts.most_common() if count > 1)]
    words = [word for word in dict.fromkeys(listed) if word.isascii() and word.isalpha() and len(word) > 1]
    inflections = defaultdict(list)
    for start in range(0, len(words), 512):
        for word, vector in zip(words[start : start + 512], model.documents(words[start : start + 512]), strict=True):
            inflections[stem(word)].append(vector)
    vectors = np.array([np.mean(found, axis=0) for found in inflections.values()])
    components, strengths, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    reduced = components[:, :DIMENSIONS] * np.sqrt(strengths[:DIMENSIONS])
    quantised = np.round(reduced / np.abs(reduced).max(axis=1, keepdims=True) * LEVELS).astype(np.int8)
    np.savez_compressed(WEIGHTS / "word_vectors.npz", stems=" ".join(inflections), vectors=quantised)


def chance_pairs(pairs: list[Pair]) -> list[Pair]:
    """Sentences of different examples that share a word, as most of those that are compared in a store do."""
    chance, found = random.Random(0), []
    with_word = defaultdict(list)
    for pair in pairs:
        for term in terms_of(pair.new):
            with_word[pair.form, term.key].append(pair)
    for pair in pairs[::4]:
        # Sentences that share most of their words may say the same by chance.
        keys = {term.key for term in terms_of(pair.old) if term.is_content}
        others = [other for key in sorted(keys) for other in with_word[pair.form, key] if other.old != pair.old]
        other = chance.choice(others or [pair])
        if 2 * len(keys & {term.key for term in terms_of(other.old)}) < len(keys):
            found.append(Pair(pair.form, "C", pair.old, other.new))
    return found


def examples(pairs: list[Pair]) -> dict[str, list[Example]]:
    labelled = []
    for form, label, *texts in pairs:
        old, new = map(parse, texts)
        if old and new:
            labelled.append((comparison.pair_features(old, new, form, comparison.by_rules(old, new, form)), label))
    return {
        "redundant": [(features, label in "RX") for features, label in labelled],
        "changed": [(features, label == "X") for features, label in labelled if label in "RX"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--word-vectors", action="store_true", help="Make the word vectors again first")
    written = written_pairs()
    if parser.parse_args().word_vectors:
        write_word_vectors(written)
    for name, training in examples([*written, *chance_pairs(written)]).items():
        weights = fit(training, L2_PENALTY)
        (WEIGHTS / f"{name}.json").write_text(json.dumps(weights, indent=0) + "\n", "utf-8")
        print(f"{name}: {len(training):,} examples, {len(weights):,} weights")
