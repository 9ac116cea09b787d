"""The local models, an embedder and a cross-encoder: ONNX transformers that load on first use."""

import hashlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from erstwhile.config import EmbedderConfig, RerankerConfig
from erstwhile.errors import UnavailableError
from erstwhile.fork_safety import ForkGuard
from erstwhile.text.languages import is_foreign

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer, Encoding

_DEFAULT_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_RELOAD_DELAY = 60
# Small enough that a layer's values stay in the processor's cache.
_TOKENS_PER_BATCH = 256
_RERANKER_WINDOW = 320
# English models have 30,000 to 50,000 tokens, and multilingual ones over 100,000.
_MAX_ENGLISH_VOCABULARY = 60_000
_ENGLISH_WORDS = "the several children although yesterday"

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
            with self._find(self._weights).open("rb") as weights:
                return f"onnx:{hashlib.file_digest(weights, 'sha256').hexdigest()[:16]}"
        except OSError:
            raise UnavailableError(f"the folder {self._folder} holds none of {', '.join(self._weights)}") from None

    @property
    def _weights(self) -> Sequence[str]:
        return [self._file] if self._file else _DEFAULT_FILES

    @property
    def tokenizer(self) -> "CompiledTokenizer":
        return self._load()[1]

    @cached_property
    def is_english_only(self) -> bool:
        """Whether its vocabulary is of one language, and has a token for each of some English words."""
        tokenizer = self.tokenizer
        tokens = len(tokenizer.encode(_ENGLISH_WORDS)) - len(tokenizer.encode(""))
        return tokenizer.get_vocab_size() <= _MAX_ENGLISH_VOCABULARY and tokens == len(_ENGLISH_WORDS.split())

    def run(self, encodings: Sequence["Encoding"], reduce: Reduce) -> NDArray[np.float32]:
        """Returns a row for each encoding: `reduce` applied to the model's first output and the attention mask."""
        session = self._load()[0]
        input_names = {entry.name for entry in session.get_inputs()}
        rows: dict[int, NDArray[np.float32]] = {}

        def run_batch(batch: list[int]) -> None:
            ids, types, mask = np.zeros((3, len(batch), len(encodings[batch[0]])), np.int64)
            for row, index in enumerate(batch):
                length = len(encodings[index])
                ids[row, :length], types[row, :length] = encodings[index].ids, encodings[index].type_ids
                mask[row, :length] = 1
            inputs = {"input_ids": ids, "token_type_ids": types, "attention_mask": mask}
            output = session.run(None, {name: inputs[name] for name in input_names})[0]
            rows.update(zip(batch, reduce(output, mask), strict=True))

        threads = min(self._threads, (os.cpu_count() or 1) - 1) if _is_core_needed.get()() else self._threads
        _run_in_threads(run_batch, list(_batches([len(encoding) for encoding in encodings])), threads)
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
                    reason = f"the model {self._model} can't be loaded: {' '.join(str(error).split())[:300]}"
                    self._failure = (reason, time.monotonic() + _RELOAD_DELAY)
                    raise UnavailableError(reason) from error
            return self._loaded

    def _open(self) -> tuple[Any, "CompiledTokenizer"]:
        # Both libraries read these once, when they are imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(self._find(["tokenizer.json"]))
        # Tokenizer files often set their own padding and truncation.
        tokenizer.padding = tokenizer.truncation = None
        options = onnxruntime.SessionOptions()
        # One thread per batch. On a small batch, synchronising several threads costs more than it saves.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(str(self._find(self._weights)), options, ["CPUExecutionProvider"])
        return session, tokenizer.compile()

    def _find(self, names: Sequence[str]) -> Path:
        """The first of the files that exists. The network is used only when none is in the cache."""
        if self._folder is not None:
            for name in names:
                if (self._folder / name).is_file():
                    return self._folder / name
            raise FileNotFoundError(f"{self._folder} has no {names[0]}")
        if (path := _cached_path(self._model, names[0])) is not None:
            return path
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

        for name in names:
            cached = try_to_load_from_cache(self._model, name)
            if isinstance(cached, str):
                return Path(cached)
            # Anything but None records that the hub has no such file.
            if cached is None:
                try:
                    return Path(hf_hub_download(self._model, name))
                except RemoteEntryNotFoundError:
                    continue
                except LocalEntryNotFoundError:
                    raise FileNotFoundError(f"{name} is not in the cache, and could not be downloaded") from None
        raise FileNotFoundError(f"it has none of {', '.join(names)}")


def _batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """The indexes in batches of similar length, the longest first in each."""
    order, start = sorted(range(len(lengths)), key=lambda index: -lengths[index]), 0
    while start < len(order):
        size = max(1, _TOKENS_PER_BATCH // max(lengths[order[start]], 1))
        yield order[start : start + size]
        start += size


def _run_in_threads(work: Callable[[list[int]], None], batches: list[list[int]], threads: int) -> None:
    """Uses this thread and extra workers. An executor would reject work at interpreter exit, failing the job."""
    pending, errors = deque(batches), []

    def drain() -> None:
        while True:
            try:
                batch = pending.popleft()
            except IndexError:
                return
            try:
                work(batch)
            except Exception as error:  # noqa: BLE001 - raised below, in the caller's thread
                errors.append(error)
                pending.clear()

    workers = [threading.Thread(target=drain, daemon=True) for _ in range(min(threads, len(batches)) - 1)]
    started = []
    try:
        # Python starts no thread once it has begun to exit.
        with suppress(RuntimeError):
            for worker in workers:
                worker.start()
                started.append(worker)
        drain()
    finally:
        pending.clear()
        for worker in started:
            worker.join()
    if errors:
        raise errors[0]


def _cached_path(model: str, name: str) -> Path | None:
    """Follows the cache's documented layout, because importing the hub's lookup takes a fifth of a first recall."""
    from huggingface_hub.constants import HF_HUB_CACHE

    home = Path(HF_HUB_CACHE, f"models--{model.replace('/', '--')}")
    try:
        path = home / "snapshots" / (home / "refs" / "main").read_text() / name
        return path if path.is_file() else None
    except (OSError, ValueError):
        return None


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
        scores: list[float] = self._model.run(pairs, lambda logits, _: logits.reshape(len(logits), -1)[:, -1]).tolist()
        return scores
