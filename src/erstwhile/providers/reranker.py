"""A cross-encoder, which reads a query and a text together."""

from collections.abc import Sequence

from erstwhile.config import RerankerConfig
from erstwhile.providers.onnx_model import OnnxModel

_WINDOW = 320


class Reranker:
    def __init__(self, config: RerankerConfig) -> None:
        self._model = OnnxModel(config.model, config.file, config.threads)
        self.candidates = config.candidates

    def scores(self, query: str, texts: Sequence[str]) -> list[float]:
        """The model's logit for each text: over 0 when it finds the text relevant."""
        from tokenizers import Truncation

        pairs = [(query, text) for text in texts]
        scores = [0.0] * len(texts)
        for batch, logits, _ in self._model.run(
            self._model.tokenizer.encode_batch(pairs, truncation=Truncation(_WINDOW))
        ):
            for index, row in zip(batch, logits.reshape(len(batch), -1), strict=True):
                scores[index] = float(row[-1])
        return scores
