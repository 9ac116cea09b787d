"""The embedder's interface, the checks on its output, and the client for an `/embeddings` endpoint."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from erstwhile.config import EmbedderConfig
from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.providers.http import Endpoint, InputTooLongError
from erstwhile.providers.timeouts import CircuitBreaker
from erstwhile.text.halves import halves
from erstwhile.text.languages import is_foreign
from erstwhile.text.masking import mask_excerpt

# The smallest batch limit among the common servers.
_TEXTS_PER_REQUEST = 32
_TEXTS_PER_TIMEOUT = 16
# A text this short fits any model, so a server that rejects it has another fault.
_MIN_SPLIT_LENGTH = 32
_UNRELATED_SENTENCES = (
    "I repaired the fence.",
    "My accountant is on leave.",
    "We saw a comet in March.",
    "I never learned to whistle.",
    "The soup needs more pepper.",
    "How do glaciers move?",
)
_MAX_BASELINE = 0.9


Vectors = NDArray[np.float32]


class Embedder(Protocol):
    """Turns texts into vectors. `name` and `dimensions` together identify the model."""

    @property
    def name(self) -> str: ...

    @property
    def dimensions(self) -> int | None:
        """None, for a model that has not been loaded yet."""

    def embed(self, texts: list[str], /) -> Any:
        """One row of floats for each text."""


class RemoteEmbedder:
    """Posts directly, because importing the `openai` package would take longer than a command's whole recall."""

    def __init__(self, config: EmbedderConfig) -> None:
        self._endpoint = Endpoint(config.base_url or "", config.api_key, config.timeout)
        self._options = {"model": config.model} | ({"dimensions": config.dimensions} if config.dimensions else {})
        self.name = config.model
        self.dimensions = config.dimensions

    def embed(self, texts: list[str]) -> list[list[float]]:
        texts = [mask_excerpt(text) for text in texts]
        batches = (texts[start : start + _TEXTS_PER_REQUEST] for start in range(0, len(texts), _TEXTS_PER_REQUEST))
        return [vector for batch in batches for vector in self._embed_in_pieces(batch)]

    def _embed_in_pieces(self, texts: list[str]) -> list[list[float]]:
        """A text that is too long for the server gets the mean of its pieces, weighted by their lengths."""
        try:
            return self._request(texts)
        except InputTooLongError:
            if len(texts) == 1 and len(texts[0]) < _MIN_SPLIT_LENGTH:
                raise
        if len(texts) > 1:
            # The error doesn't say which text it means.
            middle = len(texts) // 2
            return self._embed_in_pieces(texts[:middle]) + self._embed_in_pieces(texts[middle:])
        pieces = [piece for piece in halves(texts[0]) if piece.strip()] or [" "]
        vectors = unit_vectors([vector for piece in pieces for vector in self._embed_in_pieces([piece])])
        return [np.average(vectors, axis=0, weights=[len(piece) for piece in pieces]).tolist()]

    def _request(self, texts: list[str]) -> list[list[float]]:
        reply = self._endpoint.post("embeddings", {**self._options, "input": texts})
        try:
            vectors = [item["embedding"] for item in sorted(reply["data"], key=lambda item: item.get("index", 0))]
            self.dimensions = self.dimensions or len(vectors[0])
        except (LookupError, TypeError, AttributeError):
            raise UnavailableError(f"the endpoint of {self.name} answered without embeddings") from None
        return vectors


class BoundedEmbedder:
    """A caller's embedder, with a timeout."""

    def __init__(self, embedder: Embedder, timeout: float) -> None:
        self._embedder = embedder
        self._breaker = CircuitBreaker("the embedder", timeout, "embedder.timeout")

    @property
    def name(self) -> str:
        return self._embedder.name

    @property
    def dimensions(self) -> int | None:
        return self._embedder.dimensions

    def embed(self, texts: list[str], /) -> Any:
        timeout_factor = max(math.ceil(len(texts) / _TEXTS_PER_TIMEOUT), 1)
        return self._breaker.call(lambda: self._embedder.embed(texts), timeout_factor)


def unit_vectors(rows: ArrayLike) -> Vectors:
    """Each row scaled to a length of one. A row of zeros stays as it is."""
    vectors = np.asarray(rows, np.float32)
    unit: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return unit


class EmbeddingModel:
    """Wraps an embedder: adds prefixes, validates the vectors and normalises them to unit length."""

    def __init__(
        self, embedder: Embedder, query_prefix: str = "", document_prefix: str = "", *, is_local: bool = False
    ) -> None:
        self._embedder = embedder
        self._is_local = is_local
        self._query_prefix = query_prefix
        self._document_prefix = document_prefix
        self._baselines: dict[str, float] = {}

    @property
    def name(self) -> str:
        # A prefix changes every stored vector, so it counts as a different model.
        prefix = f" (prefix {self._document_prefix!r})" if self._document_prefix else ""
        return f"{self._embedder.name}{prefix}"

    @property
    def dimensions(self) -> int | None:
        return self._embedder.dimensions

    @property
    def is_english_only(self) -> bool:
        """Known only of a local model, which this loads. A caller's or a remote model is trusted with any text."""
        return bool(getattr(self._embedder, "is_english_only", False))

    @property
    def is_loaded(self) -> bool:
        """Whether it is a local model that has run before, so that a query waits for no download and no network."""
        return self._is_local and self.dimensions is not None

    def can_read(self, text: str) -> bool:
        return not (is_foreign(text) and self.is_english_only)

    def documents(self, texts: Sequence[str]) -> Vectors:
        return self._embed([self._document_prefix + text for text in texts])

    def queries(self, texts: Sequence[str]) -> Vectors:
        return self._embed([self._query_prefix + text for text in texts])

    def baseline(self) -> float:
        """The cosine similarity of unrelated sentences, which is near 0 for some models and over 0.7 for others."""
        if self.name not in self._baselines:
            vectors = self.documents(_UNRELATED_SENTENCES)
            cosines = (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
            self._baselines[self.name] = float(np.clip(cosines.mean(), 0, _MAX_BASELINE))
        return self._baselines[self.name]

    def _embed(self, texts: list[str]) -> Vectors:
        vectors = np.asarray(self._embedder.embed(texts), np.float32)
        if vectors.shape != (len(texts), self.dimensions):
            raise ValueError(f"expected vectors of shape {(len(texts), self.dimensions)}, but got {vectors.shape}")
        if not np.isfinite(vectors).all():
            raise ValueError("a vector holds a value that is not a finite number")
        return unit_vectors(vectors)

    def incompatibility(self, model: str | None, dimensions: int | None) -> str | None:
        """Why this model can't be used with a workspace's vectors, if it can't."""
        try:
            name = self.name
        except UnavailableError as error:
            return f"This process uses keywords alone, because {error}."
        if model is None or (model == name and self.dimensions in (None, dimensions)):
            return None
        width = f" ({self.dimensions} wide)" if self.dimensions else ""
        return (
            f"This workspace's vectors are from the model {model} ({dimensions} wide), but this process has "
            f"{name}{width}, so it uses keywords alone. Run `erstwhile reindex` to switch models."
        )


def embedding_model(config: EmbedderConfig, custom: Embedder | None = None) -> EmbeddingModel | None:
    """The caller's embedder, else the configured one. Nothing is loaded or fetched until it is used."""
    if custom is not None:
        if not all(hasattr(custom, part) for part in ("name", "dimensions", "embed")):
            raise InvalidError("embedder must have name, dimensions and embed(texts)")
        return EmbeddingModel(BoundedEmbedder(custom, config.timeout))
    if config.provider == "none":
        return None
    from erstwhile.providers.onnx import OnnxEmbedder

    is_local = config.provider == "onnx"
    embedder = OnnxEmbedder(config) if is_local else RemoteEmbedder(config)
    return EmbeddingModel(embedder, config.query_prefix, config.document_prefix, is_local=is_local)
