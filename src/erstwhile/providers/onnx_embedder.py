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
        owners: list[int] = []
        pieces: list[str] = []
        encodings = tokenizer.encode_batch(texts)
        for owner, (text, whole) in enumerate(zip(texts, encodings, strict=True)):
            cut = self._pieces(text, len(whole))
            owners += [owner] * len(cut)
            pieces += cut
        if any(len(whole) > window for whole in encodings):
            encodings = tokenizer.encode_batch(pieces, truncation=Truncation(window))
        sums = None
        for batch, output, mask in self._model.run(encodings):
            if output.ndim == 3:
                is_mean = self._config.pooling == "mean"
                output = np.einsum("btd,bt->bd", output, mask.astype(np.float32)) if is_mean else output[:, 0]
            if sums is None:
                sums = np.zeros((len(texts), output.shape[1]), np.float32)
                self.dimensions = output.shape[1]
            np.add.at(sums, [owners[index] for index in batch], output)
        return np.zeros((0, self.dimensions or 0), np.float32) if sums is None else sums

    def _pieces(self, text: str, tokens: int) -> list[str]:
        if tokens <= self._config.window or len(text) < 2:
            return [text]
        middle = text.rfind(" ", len(text) // 4, len(text) // 2) + 1 or len(text) // 2
        halves = (text[:middle], text[middle:])
        return [piece for half in halves for piece in self._pieces(half, len(self._model.tokenizer.encode(half)))]
