"""A named-entity tagger on onnxruntime, to compare with the built-in extractor."""

import json
import re
from itertools import accumulate
from pathlib import Path

import numpy as np
from tokenizers import Truncation

from erstwhile.extraction.lexicon import entity_key
from erstwhile.providers.onnx import OnnxModel

KINDS = {"PER": "person", "ORG": "organization", "LOC": "place", "MISC": "other"}
WINDOW = 512
WORD = re.compile(r"[^\W_]+|\S")

Entity = dict[str, str]


class Tagger:
    """A model with CoNLL-2003's labels, as `benchmarks.export_reranker --tagger` writes it."""

    def __init__(self, weights: Path, threshold: float) -> None:
        self._model = OnnxModel(str(weights.resolve().parent), weights.name, threads=1)
        self._labels = json.loads(weights.with_name("config.json").read_text("utf-8"))["id2label"]
        self._threshold = threshold

    def entities(self, text: str) -> list[Entity]:
        tokenizer, matches = self._model.tokenizer, list(WORD.finditer(text))
        encoding = tokenizer.encode(" ".join(match[0] for match in matches), truncation=Truncation(WINDOW))
        (logits,) = self._model.run([encoding], lambda output, _: output)
        chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        # A word takes the label of its first piece.
        firsts = accumulate((len(tokenizer.encode(match[0], add_special_tokens=False)) for match in matches), initial=1)
        words = [
            (*match.span(), self._labels[str(chances[first].argmax())], float(chances[first].max()))
            for match, first in zip(matches, firsts, strict=False)
            if first < len(chances) - 1
        ]
        spans: list[tuple[int, int, str, float]] = []
        for index, (start, end, label, chance) in enumerate(words):
            if label.startswith("I-") and index and words[index - 1][2][2:] == label[2:]:
                spans[-1] = (spans[-1][0], end, label[2:], min(chance, spans[-1][3]))
            elif label != "O":
                spans.append((start, end, label[2:], chance))
        found = {
            entity_key(text[start:end]): {"name": text[start:end], "kind": KINDS[label]}
            for start, end, label, chance in spans
            if chance >= self._threshold
        }
        return list(found.values())


def combined(by_rules: list[Entity], tagged: list[Entity]) -> list[Entity]:
    """The tagger supplies the kinds that the rules don't know, and the names that overlap none of theirs."""
    kinds = {entity_key(entity["name"]): entity["kind"] for entity in tagged}
    names = [entity["name"] for entity in by_rules]
    return [
        *(
            entity | {"kind": kinds.get(entity_key(entity["name"]), "other")} if entity["kind"] == "other" else entity
            for entity in by_rules
        ),
        *(entity for entity in tagged if not any(entity["name"] in name or name in entity["name"] for name in names)),
    ]
