"""The local embedder."""

import numpy as np
from numpy.typing import NDArray

from erstwhile.config import EmbedderConfig
from erstwhile.providers.onnx_model import OnnxModel


class OnnxEmbedder:
    def __init__(self, config: EmbedderConfig) -> None:
        self._config = config
        self._model = OnnxModel(config.model, config.file, config.threads)
        self.dimensions: int | None = None

    @property
    def name(self) -> str:
        return self._model.name + ("" if self._config.pooling == "mean" else f" ({self._config.pooling})")

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        """A text longer than the window is embedded in pieces and averaged, so that no part of it is ignored."""
        from tokenizers import Truncation

        tokenizer, window = self._model.tokenizer, self._config.window
        starts: list[int] = []
        pieces: list[str] = []
        encodings = tokenizer.encode_batch(texts)
        for text, whole in zip(texts, encodings, strict=True):
            starts.append(len(pieces))
            pieces += self._pieces(text, len(whole))
        if any(len(whole) > window for whole in encodings):
            encodings = tokenizer.encode_batch(pieces, truncation=Truncation(window))
        if not pieces:
            return np.zeros((0, self.dimensions or 0), np.float32)
        pooled = self._model.run(encodings, self._pool)
        self.dimensions = pooled.shape[1]
        sums: NDArray[np.float32] = np.add.reduceat(pooled, starts)
        return sums

    def _pool(self, output: NDArray[np.float32], mask: NDArray[np.int64]) -> NDArray[np.float32]:
        if output.ndim < 3:
            return output
        return (mask[:, None].astype(np.float32) @ output if self._config.pooling == "mean" else output)[:, 0]

    def _pieces(self, text: str, tokens: int) -> list[str]:
        if tokens <= self._config.window or len(text) < 2:
            return [text]
        middle = text.rfind(" ", len(text) // 4, len(text) // 2) + 1 or len(text) // 2
        halves = (text[:middle], text[middle:])
        return [piece for half in halves for piece in self._pieces(half, len(self._model.tokenizer.encode(half)))]
