"""The models: the embedder, the reranker and the language model."""
