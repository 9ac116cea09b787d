"""The default embedding model for the peers, whose environments don't hold Erstwhile."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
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
        options.intra_op_num_threads = 1
        self._threads = ThreadPoolExecutor(threads)
        self._session = onnxruntime.InferenceSession(str(folder / "onnx" / "model_quantized.onnx"), options)

    def __call__(self, texts: Sequence[str]) -> list[list[float]]:
        tokens = [encoding.ids for encoding in self._tokenizer.encode_batch(list(texts))]
        order, batches = sorted(range(len(texts)), key=lambda index: -len(tokens[index])), []
        while order:
            size = max(1, 256 // len(tokens[order[0]]))
            batches.append(order[:size])
            del order[:size]
        vectors = np.empty((len(texts), DIMENSIONS), np.float32)

        def run(batch: list[int]) -> None:
            ids, types, mask = np.zeros((3, len(batch), len(tokens[batch[0]])), np.int64)
            for row, index in enumerate(batch):
                ids[row, : len(tokens[index])], mask[row, : len(tokens[index])] = tokens[index], 1
            output = self._session.run(None, {"input_ids": ids, "token_type_ids": types, "attention_mask": mask})[0]
            vectors[batch] = (mask[:, None].astype(np.float32) @ output)[:, 0]

        list(self._threads.map(run, batches) if len(batches) > 1 else map(run, batches))
        unit: list[list[float]] = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).tolist()
        return unit
