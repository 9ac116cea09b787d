"""The files of an ONNX model, in a folder or in the Hugging Face cache. Only a missing model uses the network."""

import json
import mmap
import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from erstwhile.config import DEFAULT_MODEL

# Stores record the default model without a revision. Other weights would need another name, and a reindex.
DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_USUAL_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
# How protobuf encodes the key of a tensor's external file. The name's length and the name follow.
_EXTERNAL_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_POOLING_FILE = "1_Pooling/config.json"
_POOLING_NAMES = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max", "lasttoken": "last"}


@dataclass(frozen=True)
class ModelFiles:
    root: Path
    weights: Path

    @property
    def tokenizer(self) -> Path:
        beside = self.weights.with_name("tokenizer.json")
        return beside if beside.is_file() and not (self.root / beside.name).is_file() else self.root / beside.name

    def external_data(self) -> list[Path]:
        """The files that hold the tensors of a large model. The `onnx` package is too heavy to install for this."""
        names = set()
        with self.weights.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as graph:
            for match in _EXTERNAL_LOCATION.finditer(graph):
                length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[1]))
                names.add(PurePosixPath(graph[match.end() : match.end() + length].decode()))
        if any(name.is_absolute() or ".." in name.parts for name in names):
            raise ValueError(f"{self.weights.name} refers to data outside its folder")
        return [self.weights.parent / name for name in sorted(names)]

    def declared_pooling(self) -> list[str]:
        """The poolings that sentence-transformers would concatenate, if the files or the original model's say."""
        settings = _read_json(self.root / _pooling_file(self.root))
        if settings is None and (original := _original_model(self.root)) and (snapshot := _snapshot(original)):
            settings = _read_json(snapshot / _POOLING_FILE)
        settings = settings or {}
        modes = settings.get("pooling_mode") or [
            key.removeprefix("pooling_mode_") for key in settings if key.startswith("pooling_mode_") and settings[key]
        ]
        return [_POOLING_NAMES.get(mode, mode) for mode in ([modes] if isinstance(modes, str) else modes)]

    def extra_modules(self) -> list[str]:
        """The layers that follow pooling, such as Dense. Normalisation is left out, because every vector gets it."""
        kinds = [module["type"].rpartition(".")[2] for module in _read_json(self.root / "modules.json") or []]
        return [kind for kind in kinds[1:] if kind not in ("Pooling", "Normalize")]


def in_folder(root: Path, file: str | None) -> ModelFiles:
    names = [path.relative_to(root).as_posix() for pattern in ("*.onnx", "*/*.onnx") for path in root.glob(pattern)]
    return ModelFiles(root, root / (file if file and (root / file).is_file() else _choose_weights(names, file)))


def on_hub(model: str, file: str | None) -> ModelFiles:
    is_default = model == DEFAULT_MODEL
    file = file or (_USUAL_WEIGHTS[0] if is_default else None)
    if snapshot := _snapshot(model):
        with suppress(FileNotFoundError):
            files = in_folder(snapshot, file)
            has_data = is_default or all(path.is_file() for path in files.external_data())
            if has_data and files.tokenizer.is_file():
                return files
    return _download(model, file, DEFAULT_REVISION if is_default else None)


def _choose_weights(names: Collection[str], file: str | None) -> str:
    if file:
        if file not in names:
            raise FileNotFoundError(f"it has no {file}")
        return file
    if usual := next((name for name in _USUAL_WEIGHTS if name in names), None):
        return usual
    models = sorted(name for name in names if name.endswith(".onnx"))
    if len(models) > 1:
        raise FileNotFoundError(f"it has several ONNX files; set `file` to one of {', '.join(models)}")
    if not models:
        raise FileNotFoundError("it has no ONNX file; export the model to ONNX, or name a converted copy")
    return models[0]


def _snapshot(model: str) -> Path | None:
    """Follows the cache's documented layout, because importing the hub's lookup takes a fifth of a first recall."""
    # The library reads this once, when it is imported.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants

    home = Path(constants.HF_HUB_CACHE, f"models--{model.replace('/', '--')}")
    try:
        return home / "snapshots" / (DEFAULT_REVISION if model == DEFAULT_MODEL else (home / "refs/main").read_text())
    except (OSError, ValueError):
        return None


def _download(model: str, file: str | None, revision: str | None) -> ModelFiles:
    """Fetches the weights after the settings, so that an interrupted download never looks complete."""
    from huggingface_hub import hf_hub_download, list_repo_files
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

    def fetch(name: str) -> Path:
        try:
            return Path(hf_hub_download(model, name, revision=revision))
        except FileNotFoundError:
            raise FileNotFoundError(f"{name} is not in the cache, and could not be downloaded") from None

    if revision and file:
        return ModelFiles(fetch("tokenizer.json").parent, fetch(file))
    try:
        names = set(list_repo_files(model))
    except Exception as error:
        raise FileNotFoundError(f"it is not in the cache, and could not be downloaded: {error}") from error
    weights = PurePosixPath(_choose_weights(names, file))
    root = _fetch_tokenizer(names, weights, fetch)
    for name in names & {"config.json", "modules.json"}:
        fetch(name)
    if (pooling := _pooling_file(root)) in names:
        fetch(pooling)
    elif original := _original_model(root):
        # Conversions such as Xenova's leave out the pooling settings. The original may be private, or have none.
        with suppress(EntryNotFoundError, HfHubHTTPError):
            hf_hub_download(original, _POOLING_FILE)
    files = ModelFiles(root, fetch(str(weights)))
    for path in files.external_data():
        fetch(str(weights.parent / path.relative_to(files.weights.parent).as_posix()))
    return files


def _fetch_tokenizer(names: Collection[str], weights: PurePosixPath, fetch: Callable[[str], Path]) -> Path:
    """Returns the snapshot's folder."""
    for name in (PurePosixPath("tokenizer.json"), weights.with_name("tokenizer.json")):
        if str(name) in names:
            return fetch(str(name)).parents[len(name.parts) - 1]
    raise FileNotFoundError("it has no tokenizer.json")


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else None


def _pooling_file(root: Path) -> str:
    folders = [
        module["path"] for module in _read_json(root / "modules.json") or [] if module["type"].endswith("Pooling")
    ]
    return f"{folders[0]}/config.json" if folders else _POOLING_FILE


def _original_model(root: Path) -> str | None:
    name = (_read_json(root / "config.json") or {}).get("_name_or_path")
    return name if isinstance(name, str) and _REPOSITORY.fullmatch(name) else None
