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

        pairs = self._model.tokenizer.encode_batch([(query, text) for text in texts], truncation=Truncation(_WINDOW))
        scores: list[float] = self._model.run(pairs, lambda logits, _: logits.reshape(len(logits), -1)[:, -1]).tolist()
        return scores
