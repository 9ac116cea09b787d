"""Scoring texts that are not in the index, with the same signals and weights as recall."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from erstwhile.providers.embedding import Vectors
from erstwhile.search import ranking
from erstwhile.search.languages import inflections_of
from erstwhile.search.query import ParsedQuery
from erstwhile.store.base import Passage
from erstwhile.store.columns import Vector
from erstwhile.text.hashing import digest
from erstwhile.text.languages import languages_of
from erstwhile.text.stems import stem_terms
from erstwhile.text.terms import STOP_WORDS, idf, index_terms, query_terms
from erstwhile.types.search import Traits

_MAX_CACHED_VECTORS = 20_000
_MAX_QUERY_CHARACTERS = 8000
# Recall's other signals need an author, a date or a conversation.
_WEIGHTS = {
    name: weight
    for name, weight in ranking.WEIGHTS.items()
    if name.startswith(("keywords.", "meaning.", "context.")) and not name.startswith("context.answers")
}


@dataclass(frozen=True)
class Embeddings:
    query: Vector
    texts: Mapping[str, Vector]


class Encoder(Protocol):
    """A model that gives unit vectors, such as an `EmbeddingModel`."""

    @property
    def name(self) -> str: ...

    def documents(self, texts: Sequence[str]) -> Vectors: ...

    def queries(self, texts: Sequence[str]) -> Vectors: ...


class CachedEmbedder:
    """An embedding model with a least-recently-used cache of the texts' vectors."""

    def __init__(self, model: Encoder) -> None:
        self._model = model
        self._lock = threading.Lock()
        self._cache: OrderedDict[str, Vector] = OrderedDict()

    def embed(self, query: str, texts: Sequence[str]) -> Embeddings:
        query_vector = self._model.queries([query])[0]
        # The name is read after the query, because a server's model can change between calls.
        model_name = self._model.name
        keys = {text: digest(model_name, text) for text in texts}
        with self._lock:
            vectors = {text: self._cache[key] for text, key in keys.items() if key in self._cache}
        if missing := [text for text in texts if text not in vectors]:
            vectors |= zip(missing, self._model.documents(missing), strict=True)
        with self._lock:
            for text, vector in vectors.items():
                self._cache[keys[text]] = vector
                self._cache.move_to_end(keys[text])
            while len(self._cache) > _MAX_CACHED_VECTORS:
                self._cache.popitem(last=False)
        return Embeddings(query_vector, vectors)


@dataclass(frozen=True)
class Match:
    # About 1 for a text that equals the query, and 0 for an unrelated text.
    relevance: float
    # 0 without embeddings.
    cosine: float
    matched_terms: int


def content_terms(query: str) -> list[str]:
    return [term for term in query_terms(query[:_MAX_QUERY_CHARACTERS]) if term not in STOP_WORDS]


def match(query: str, texts: Sequence[str], embeddings: Embeddings | None) -> dict[str, Match]:
    """How well each of the distinct `texts` matches the query. Term weights come from these texts alone."""
    if not texts:
        return {}
    languages = [languages_of(text) for text in texts]
    passages = [_passage(number, text, own) for number, (text, own) in enumerate(zip(texts, languages, strict=True), 1)]
    question = _parse_query(query, passages, {language for own in languages for language in own})
    passages = [question.inflections.with_query_terms(passage) for passage in passages]
    vectors = [embeddings.texts[text] if embeddings else None for text in texts]
    signals = ranking.compute_features(
        list(zip(passages, vectors, strict=True)),
        question,
        embeddings.query if embeddings else None,
        max(sum(passage.length for passage in passages) / len(passages), 1),
    )
    weighted = [weight * signals.features[name] for name, weight in _WEIGHTS.items() if name in signals.features]
    relevance = np.sum(weighted, axis=0) / sum(_WEIGHTS.values())
    cosines, matched_terms = signals.cosine * signals.has_vector, signals.has_term.sum(axis=1)
    return {
        text: Match(float(relevance[row]), float(cosines[row]), int(matched_terms[row]))
        for row, text in enumerate(texts)
    }


def _passage(number: int, text: str, languages: Collection[str]) -> Passage:
    terms = index_terms(text)
    length = sum(term not in STOP_WORDS for term in terms)
    traits = Traits(type="text", day=0, body=len(terms))
    return Passage(number, number, 0, len(text), length, "", terms + stem_terms(text, languages), traits)


def _parse_query(query: str, passages: Sequence[Passage], languages: Collection[str]) -> ParsedQuery:
    frequencies = Counter(term for passage in passages for term in set(passage.terms))
    terms = content_terms(query)

    def of_stems(stems: list[str]) -> dict[str, int]:
        return {stem: frequencies[stem] for stem in stems if stem in frequencies}

    inflections = inflections_of(query[:_MAX_QUERY_CHARACTERS], terms, frequencies, languages, of_stems)
    counts, factors = inflections.counts, inflections.factors
    return ParsedQuery(
        text=query,
        topic=query,
        weights={term: idf(counts.get(term, 1), len(passages)) * factors.get(term, 1) for term in terms},
        subject=frozenset(terms),
        known=[term for term in terms if term in counts],
        exact={},
        authors=[],
        dates=[],
        asks_time=False,
        asks_name=False,
        asks_why=False,
        inflections=inflections,
    )
