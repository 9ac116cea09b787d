"""The default embedding model for the peers, whose environments don't hold Erstwhile."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

DIMENSIONS = 384


class MiniLm:
    """The same weights, runtime, threads and pooling as ours."""

    def __init__(self, folder: Path, threads: int) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(folder / "tokenizer.json")
        tokenizer.padding = tokenizer.truncation = None
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(str(folder / "onnx" / "model_quantized.onnx"), options)

    def __call__(self, texts: Sequence[str]) -> list[list[float]]:
        encodings = self._tokenizer.encode_batch(list(texts))
        order = sorted(range(len(texts)), key=lambda index: -len(encodings[index]))
        vectors = np.empty((len(texts), DIMENSIONS), np.float32)
        while order:
            width = len(encodings[order[0]])
            size = max(1, 1024 // width)
            batch, order = order[:size], order[size:]
            ids, types, mask = np.zeros((3, len(batch), width), np.int64)
            for row, index in enumerate(batch):
                ids[row, : len(encodings[index])], mask[row, : len(encodings[index])] = encodings[index].ids, 1
            output = self._session.run(None, {"input_ids": ids, "token_type_ids": types, "attention_mask": mask})[0]
            vectors[batch] = np.einsum("btd,bt->bd", output, mask.astype(np.float32))
        unit: list[list[float]] = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).tolist()
        return unit
