"""An embedder behind an OpenAI-compatible `/embeddings` endpoint."""

from erstwhile.config import EmbedderConfig
from erstwhile.errors import UnavailableError
from erstwhile.providers.endpoint import Endpoint
from erstwhile.text.masking import mask_excerpt

# The smallest batch limit among the common servers.
_TEXTS_A_REQUEST = 32


class RemoteEmbedder:
    def __init__(self, config: EmbedderConfig) -> None:
        self._endpoint = Endpoint(config.base_url or "", config.api_key, config.timeout)
        self._options = {"model": config.model} | ({"dimensions": config.dimensions} if config.dimensions else {})
        self.name = config.model
        self.dimensions = config.dimensions

    def embed(self, texts: list[str]) -> list[list[float]]:
        texts = [mask_excerpt(text) for text in texts]
        vectors: list[list[float]] = []
        for start in range(0, len(texts), _TEXTS_A_REQUEST):
            reply = self._endpoint.post(
                "embeddings", {**self._options, "input": texts[start : start + _TEXTS_A_REQUEST]}
            )
            try:
                vectors += [item["embedding"] for item in sorted(reply["data"], key=lambda item: item.get("index", 0))]
                self.dimensions = self.dimensions or len(vectors[0])
            except (LookupError, TypeError, AttributeError):
                raise UnavailableError(f"the endpoint of {self.name} answered without embeddings") from None
        return vectors
