"""The local models, an embedder and a cross-encoder: ONNX transformers that load on first use."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from erstwhile.config import EmbedderConfig, RerankerConfig
from erstwhile.errors import UnavailableError
from erstwhile.fork_safety import ForkGuard
from erstwhile.providers import model_files
from erstwhile.providers.batch_threads import run_in_threads
from erstwhile.text.halves import halves
from erstwhile.text.languages import is_foreign

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer, Encoding

_RELOAD_DELAY = 60
# Small enough that a layer's values stay in the processor's cache.
_TOKENS_PER_BATCH = 256
_RERANKER_WINDOW = 320
# English models have 30,000 to 50,000 tokens, and multilingual ones over 100,000.
_MAX_ENGLISH_VOCABULARY = 60_000
_ENGLISH_WORDS = "the several children although yesterday"
_INPUTS = ("input_ids", "token_type_ids", "attention_mask", "position_ids")
_INPUT_TYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(float)": np.float32}
# sentence-transformers exports its finished vector under this name, after the vectors of the tokens.
_SENTENCE_OUTPUT = "sentence_embedding"
_MIN_AGREEMENT = 0.999

Reduce = Callable[[NDArray[np.float32], NDArray[np.int64]], NDArray[np.float32]]

_is_core_needed: ContextVar[Callable[[], bool]] = ContextVar("is_core_needed", default=bool)


@contextmanager
def sparing_a_core(is_needed: Callable[[], bool]) -> Iterator[None]:
    """A model that this thread starts while `is_needed()` leaves a core to other work."""
    token = _is_core_needed.set(is_needed)
    try:
        yield
    finally:
        _is_core_needed.reset(token)


class OnnxModel:
    def __init__(self, model: str, file: str | None, threads: int | None) -> None:
        self._model = model
        self._file = file
        self._threads = threads or min(os.cpu_count() or 1, 4)
        folder = Path(model).expanduser()
        self._folder = folder.resolve() if folder.is_dir() or folder.is_absolute() or model[0] == "." else None
        self._lock = threading.Lock()
        self._loaded: tuple[Any, CompiledTokenizer] | None = None
        self._failure = ("", 0.0)

    @cached_property
    def name(self) -> str:
        """A hub model's name, or else a hash of the weights, so that a local model can move but not change."""
        if self._folder is None:
            return f"{self._model}/{self._file}" if self._file else self._model
        try:
            digests = []
            for path in (self.files.weights, *self.files.external_data()):
                with path.open("rb") as file:
                    digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        except (OSError, ValueError) as error:
            raise self.unusable(error) from None
        digest = digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
        return f"onnx:{digest[:16]}"

    @cached_property
    def files(self) -> model_files.ModelFiles:
        if self._folder is None:
            return model_files.on_hub(self._model, self._file)
        return model_files.in_folder(self._folder, self._file)

    @property
    def outputs(self) -> dict[str, int]:
        """The number of dimensions of each output, in order."""
        return {entry.name: len(entry.shape) for entry in self._load()[0].get_outputs()}

    def unusable(self, reason: object) -> UnavailableError:
        return UnavailableError(f"the model {self._model} can't be loaded: {' '.join(str(reason).split())[:300]}")

    @property
    def tokenizer(self) -> "CompiledTokenizer":
        return self._load()[1]

    @cached_property
    def is_english_only(self) -> bool:
        """Whether its vocabulary is of one language, and has a token for each of some English words."""
        tokenizer = self.tokenizer
        tokens = len(tokenizer.encode(_ENGLISH_WORDS)) - len(tokenizer.encode(""))
        return tokenizer.get_vocab_size() <= _MAX_ENGLISH_VOCABULARY and tokens == len(_ENGLISH_WORDS.split())

    def run(self, encodings: Sequence["Encoding"], reduce: Reduce, output: str | None = None) -> NDArray[np.float32]:
        """Returns a row for each encoding: `reduce` applied to the output (by default the first) and attention mask."""
        session = self._load()[0]
        input_types = {entry.name: _INPUT_TYPES[entry.type] for entry in session.get_inputs()}
        outputs = [output or session.get_outputs()[0].name]
        rows: dict[int, NDArray[np.float32]] = {}

        def run_batch(batch: list[int]) -> None:
            ids, types, mask = np.zeros((3, len(batch), len(encodings[batch[0]])), np.int64)
            for row, index in enumerate(batch):
                length = len(encodings[index])
                ids[row, :length], types[row, :length] = encodings[index].ids, encodings[index].type_ids
                mask[row, :length] = 1
            inputs = dict(zip(_INPUTS, (ids, types, mask, mask.cumsum(axis=1) - 1), strict=True))
            (values,) = session.run(
                outputs, {name: np.asarray(inputs[name], kind) for name, kind in input_types.items()}
            )
            rows.update(zip(batch, reduce(values, mask), strict=True))

        threads = min(self._threads, (os.cpu_count() or 1) - 1) if _is_core_needed.get()() else self._threads
        # Without a mask, a model would read the padding of a batch as text.
        batch_tokens = _TOKENS_PER_BATCH if "attention_mask" in input_types else 0
        run_in_threads(run_batch, list(_batches([len(encoding) for encoding in encodings], batch_tokens)), threads)
        return np.array([rows[index] for index in range(len(encodings))], np.float32)

    def _load(self) -> tuple[Any, "CompiledTokenizer"]:
        with self._lock:
            if self._loaded is None:
                reason, retry_at = self._failure
                if time.monotonic() < retry_at:
                    raise UnavailableError(reason)
                try:
                    # A child that is forked during an import can never import that module.
                    with ForkGuard():
                        self._loaded = self._open()
                # The hub, the runtime and the tokenizer share no base class narrower than this.
                except Exception as error:
                    reason = str(self.unusable(error))
                    self._failure = (reason, time.monotonic() + _RELOAD_DELAY)
                    raise UnavailableError(reason) from error
            return self._loaded

    def _open(self) -> tuple[Any, "CompiledTokenizer"]:
        # The library reads this once, when it is imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        if find_spec("onnxruntime") is None:
            raise ImportError("onnxruntime is not installed; on an Intel Mac, it needs Python 3.13 or earlier")
        import onnxruntime
        from tokenizers import Tokenizer

        if not self.files.tokenizer.is_file():
            raise FileNotFoundError("it has no tokenizer.json")
        tokenizer = Tokenizer.from_file(self.files.tokenizer)
        # Tokenizer files often set their own padding and truncation.
        tokenizer.padding = tokenizer.truncation = None
        options = onnxruntime.SessionOptions()
        # One thread per batch. On a small batch, synchronising several threads costs more than it saves.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(str(self.files.weights), options, ["CPUExecutionProvider"])
        for entry in session.get_inputs():
            if entry.name not in _INPUTS or entry.type not in _INPUT_TYPES:
                raise ValueError(f"its input {entry.name} is unsupported; the supported ones are {', '.join(_INPUTS)}")
            if any(isinstance(size, int) for size in entry.shape):
                raise ValueError(f"its input {entry.name} has a fixed size; export the model with dynamic axes")
        return session, tokenizer.compile()


def _batches(lengths: Sequence[int], tokens: int) -> Iterator[list[int]]:
    """The indexes in batches of similar length, the longest first in each."""
    order, start = sorted(range(len(lengths)), key=lambda index: -lengths[index]), 0
    while start < len(order):
        size = max(1, tokens // max(lengths[order[start]], 1))
        yield order[start : start + size]
        start += size


class OnnxEmbedder:
    def __init__(self, config: EmbedderConfig) -> None:
        self._config = config
        self._model = OnnxModel(config.model, config.file, config.threads)
        self.dimensions: int | None = None

    @property
    def name(self) -> str:
        return self._model.name + ("" if self._config.pooling == "mean" else f" ({self._config.pooling})")

    @property
    def is_english_only(self) -> bool:
        return self._model.is_english_only

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        """A text longer than the window is embedded in pieces and averaged, so that no part of it is ignored."""
        from tokenizers import Truncation

        tokenizer, window = self._model.tokenizer, self._config.window
        output = self._output
        starts: list[int] = []
        pieces: list[str] = []
        encodings = tokenizer.encode_batch(texts)
        for text, encoding in zip(texts, encodings, strict=True):
            starts.append(len(pieces))
            pieces += self._pieces(text, len(encoding))
        if any(len(encoding) > window for encoding in encodings):
            encodings = tokenizer.encode_batch(pieces, truncation=Truncation(window))
        if not pieces:
            return np.zeros((0, self.dimensions or 0), np.float32)
        pooled = self._model.run(encodings, self._pool, output)
        self.dimensions = pooled.shape[1]
        sums: NDArray[np.float32] = np.add.reduceat(pooled, starts)
        return sums

    @cached_property
    def _output(self) -> str:
        """The output to pool. Raises if the settings would give other vectors than the model was trained to give.

        The pooling is checked and not chosen, because it is part of `name`, which must be known before any download.
        """
        outputs, pooling = self._model.outputs, self._config.pooling
        first = next(iter(outputs))
        if pooling == "model" and _SENTENCE_OUTPUT in outputs:
            return _SENTENCE_OUTPUT
        if first in ("logits", "pooler_output"):
            raise self._model.unusable(f"its output is {first}; export it for feature extraction")
        if outputs[first] == 2:
            return first
        if pooling == "model":
            raise self._model.unusable(f"it has no {_SENTENCE_OUTPUT} output, so embedder.pooling can't be model")
        if "pooling" not in self._config.model_fields_set and (problem := self._why_not_mean()):
            raise self._model.unusable(problem)
        return first

    def _why_not_mean(self) -> str | None:
        remedy = "set embedder.pooling to {}, and run `erstwhile reindex` if the workspace has vectors"
        if _SENTENCE_OUTPUT in self._model.outputs:
            sample = [self._model.tokenizer.encode(_ENGLISH_WORDS)]
            ours, its = (self._model.run(sample, self._pool, name)[0] for name in (None, _SENTENCE_OUTPUT))
            agrees = ours.shape == its.shape and ours @ its > _MIN_AGREEMENT * np.linalg.norm(ours) * np.linalg.norm(
                its
            )
            return None if agrees else f"it pools by itself; {remedy.format('model')}"
        try:
            declared, extra = self._model.files.declared_pooling(), self._model.files.extra_modules()
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return "its pooling settings can't be read; set embedder.pooling"
        if not extra and declared in (["cls"], ["max"], ["last"]):
            return f"it uses {declared[0]} pooling; {remedy.format(declared[0])}"
        # Scaling the mean doesn't change a vector's direction.
        if extra or declared not in ([], ["mean"], ["mean_sqrt_len_tokens"]):
            needs = f"a {extra[0]} layer" if extra else f"{' and '.join(declared)} pooling"
            return f"it needs {needs}, which is unsupported; export it with a {_SENTENCE_OUTPUT} output"
        return None

    def _pool(self, output: NDArray[np.float32], mask: NDArray[np.int64]) -> NDArray[np.float32]:
        if output.ndim < 3:
            return output
        match self._config.pooling:
            case "cls":
                return output[:, 0]
            case "last":
                return np.asarray(output[np.arange(len(output)), mask.sum(axis=1) - 1])
            case "max":
                return np.asarray(np.where(mask[:, :, None], output, -np.inf).max(axis=1))
            case _:
                return (mask[:, None].astype(np.float32) @ output)[:, 0]

    def _pieces(self, text: str, tokens: int) -> list[str]:
        if tokens <= self._config.window or len(text) < 2:
            return [text]
        return [piece for half in halves(text) for piece in self._pieces(half, len(self._model.tokenizer.encode(half)))]


class Reranker:
    def __init__(self, config: RerankerConfig) -> None:
        self._model = OnnxModel(config.model, config.file, config.threads)
        self.candidates = config.candidates

    def can_read(self, text: str) -> bool:
        return not (is_foreign(text) and self._model.is_english_only)

    def scores(self, query: str, texts: Sequence[str]) -> list[float]:
        """The model's logit for each text: positive if the text is relevant."""
        from tokenizers import Truncation

        pairs = self._model.tokenizer.encode_batch(
            [(query, text) for text in texts], truncation=Truncation(_RERANKER_WINDOW)
        )
        scores: list[float] = self._model.run(pairs, self._relevance).tolist()
        return scores

    def _relevance(self, logits: NDArray[np.float32], mask: NDArray[np.int64]) -> NDArray[np.float32]:
        logits = logits.reshape(len(logits), -1)
        if logits.shape[1] > 2:
            raise self._model.unusable("it is not a cross-encoder with one or two labels")
        return logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]
