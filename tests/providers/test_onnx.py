"""Real ONNX files in the layouts that repositories use, around a model small enough to compute by hand."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from erstwhile import UnavailableError
from erstwhile.config import DEFAULT_MODEL, EmbedderConfig, RerankerConfig
from erstwhile.providers.embedding import embedding_model
from erstwhile.providers.model_files import DEFAULT_REVISION
from erstwhile.providers.onnx import Reranker

WORDS = ["unknown", "kiln", "glaze", "clay", "the", "children"]
TEXTS = ["kiln glaze clay clay", "glaze", "clay kiln"]
TABLE, POSITIONS, DENSE = np.random.default_rng(0).normal(size=(3, 8, 8)).astype(np.float32)
POOLINGS = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "last": lambda tokens: tokens[-1],
    "model": lambda tokens: tokens[0] @ DENSE,
}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": {word: id for id, word in enumerate(WORDS)}, "unk_token": "unknown"},
}


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def write_model(
    folder,
    file="model.onnx",
    *,
    inputs=("input_ids", "attention_mask"),
    kind=TensorProto.INT64,
    length="length",
    output="last_hidden_state",
    pools=False,
    table=TABLE,
    **saving,
):
    """A token's vector is its row of the table, plus its position's if the model takes positions."""
    node, value = helper.make_node, helper.make_tensor_value_info
    nodes, constants = [node("Gather", ["table", "input_ids"], ["words"])], {"table": table}
    outputs = [value(output, TensorProto.FLOAT, ["batch", length, 8])]
    if "position_ids" in inputs:
        nodes += [node("Gather", ["positions", "position_ids"], ["places"]), node("Add", ["words", "places"], [output])]
        constants["positions"] = POSITIONS
    elif "attention_mask" in inputs:
        nodes += [node("Identity", ["words"], [output])]
    else:
        # Every token sees all the others, as under attention, so padding would change its vector.
        nodes += [node("ReduceMean", ["words"], ["all"], axes=[1]), node("Add", ["words", "all"], [output])]
    if pools:
        nodes += [
            node("Gather", [output, "zero"], ["cls"], axis=1),
            node("MatMul", ["cls", "dense"], ["sentence_embedding"]),
        ]
        constants |= {"zero": np.array(0), "dense": DENSE}
        outputs += [value("sentence_embedding", TensorProto.FLOAT, ["batch", 8])]
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "m", [value(name, kind, ["batch", length]) for name in inputs], outputs, tensors)
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / file, save_as_external_data=bool(saving), size_threshold=0, **saving)
    write_json(folder / "tokenizer.json", TOKENIZER)
    return folder


def embedder(model, **settings):
    return embedding_model(EmbedderConfig(model=str(model), **settings))


def assert_correct(model, pooling="mean", positions=False):
    for text, vector in zip(TEXTS, model.documents(TEXTS), strict=True):
        tokens = TABLE[[WORDS.index(word) for word in text.split()]]
        expected = POOLINGS[pooling](tokens + positions * POSITIONS[: len(tokens)])
        assert vector == pytest.approx(expected / np.linalg.norm(expected), abs=1e-5)


def assert_rejected(model, reason):
    with pytest.raises(UnavailableError, match=reason):
        model.documents(TEXTS)


@pytest.mark.parametrize(
    "layout",
    [
        {"file": "onnx/model_O3.onnx"},
        {"file": "encoder.onnx"},
        {"location": "model.onnx_data"},
        {"all_tensors_to_one_file": False},
        {"kind": TensorProto.INT32},
        {"inputs": ["input_ids"]},
        {"inputs": ["input_ids", "attention_mask", "position_ids"]},
    ],
    ids=str,
)
def test_each_layout_gives_the_reference_vectors(tmp_path, layout):
    assert_correct(embedder(write_model(tmp_path, **layout)), positions="position_ids" in layout.get("inputs", []))


@pytest.mark.parametrize(
    ("pooling", "declared"),
    [
        ("cls", {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}),
        ("max", {"pooling_mode_max_tokens": True}),
        ("last", {"pooling_mode_lasttoken": True}),
        ("last", {"pooling_mode": "lasttoken"}),
    ],
)
def test_another_pooling_is_never_replaced_by_the_mean_unless_asked(tmp_path, pooling, declared):
    write_json(write_model(tmp_path) / "1_Pooling/config.json", declared)
    assert_rejected(embedder(tmp_path), f"set embedder.pooling to {pooling}")
    assert_correct(embedder(tmp_path, pooling=pooling), pooling)
    assert_correct(embedder(tmp_path, pooling="mean"))
    assert embedder(tmp_path, pooling=pooling).name != embedder(tmp_path).name


def test_a_model_that_pools_by_itself_gives_its_own_vectors(tmp_path):
    assert_rejected(embedder(write_model(tmp_path, pools=True)), "set embedder.pooling to model")
    assert_correct(embedder(tmp_path, pooling="model"), "model")


MODULES = [
    {"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in ("Transformer", "Pooling", "Dense")
]


@pytest.mark.parametrize(
    ("layout", "files", "reason"),
    [
        ({}, {"modules.json": MODULES}, "a Dense layer, which is unsupported"),
        ({}, {"1_Pooling/config.json": {"pooling_mode_weightedmean_tokens": True}}, "weightedmean_tokens pooling"),
        ({}, {"1_Pooling/config.json": {"pooling_mode": ["cls", "mean"]}}, "cls and mean pooling"),
        ({}, {"1_Pooling/config.json": [1]}, "settings can't be read"),
        ({"output": "logits"}, {}, "its output is logits"),
        ({"inputs": ["input_ids", "task_id"]}, {}, "task_id is unsupported"),
        ({"length": 128}, {}, "fixed size"),
        ({"file": "a.onnx"}, {"b.onnx": {}}, "set `file` to one of a.onnx, b.onnx"),
    ],
)
def test_what_is_unsupported_is_named(tmp_path, layout, files, reason):
    write_model(tmp_path, **layout)
    for name, value in files.items():
        write_json(tmp_path / name, value)
    assert_rejected(embedder(tmp_path), reason)


def test_a_folders_name_is_the_hash_of_all_its_weights(tmp_path):
    inline = write_model(tmp_path / "inline")
    assert embedder(inline).name == f"onnx:{hashlib.sha256((inline / 'model.onnx').read_bytes()).hexdigest()[:16]}"
    first, second = (write_model(tmp_path / str(n), table=TABLE * n, location="data") for n in (1, 2))
    assert (first / "model.onnx").read_bytes() == (second / "model.onnx").read_bytes()
    assert embedder(first).name != embedder(second).name


def test_an_embedder_is_not_taken_for_a_reranker(tmp_path):
    with pytest.raises(UnavailableError, match="not a cross-encoder"):
        Reranker(RerankerConfig(model=str(write_model(tmp_path)))).scores("kiln", TEXTS)


@contextmanager
def serving_hub(root):
    """Serves each folder `root/OWNER/NAME/COMMIT`. The greatest commit is the main branch."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(path := unquote(urlsplit(self.path).path))
            is_listing = path.startswith("/api/")
            owner, name, _, revision, *file = path.removeprefix("/api/models").strip("/").split("/")
            commits = sorted((root / owner / name).glob("*" if revision == "main" else revision))
            target = commits[-1].joinpath(*file) if commits else root / "missing"
            if is_listing:
                names = [str(entry.relative_to(target)) for entry in target.rglob("*") if entry.is_file()]
                data = json.dumps([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names]).encode()
            else:
                data = target.read_bytes() if target.is_file() else b""
            self.send_response(200 if target.exists() else 404)
            self.send_header("X-Repo-Commit", commits[-1].name if commits else "")
            self.send_header("ETag", hashlib.sha256(data).hexdigest())
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


@pytest.fixture
def hub_requests(tmp_path, monkeypatch):
    """An empty cache, and a hub on loopback with the repositories in `tmp_path/hub`."""
    from huggingface_hub import constants, hf_api

    with serving_hub(tmp_path / "hub") as (url, requests):
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(hf_api.api, "endpoint", url)
        yield requests


def test_a_repositorys_external_data_is_downloaded_and_the_cache_then_suffices(tmp_path, hub_requests):
    folder = write_model(tmp_path / "hub/a/big" / ("1" * 40), "onnx/encoder.onnx", location="encoder.onnx_data")
    (folder / "tokenizer.json").rename(folder / "onnx/tokenizer.json")
    assert_correct(embedder("a/big"))
    hub_requests.clear()
    assert_correct(embedder("a/big"))
    assert hub_requests == []

    # As an interrupted download leaves it.
    next((tmp_path / "cache").rglob("encoder.onnx_data")).unlink()
    assert_correct(embedder("a/big"))


@pytest.mark.parametrize("model", ["a/original", "b/converted"])
def test_a_repositorys_pooling_is_checked_also_where_only_its_original_declares_it(tmp_path, hub_requests, model):
    write_json(write_model(tmp_path / "hub/a/original" / ("1" * 40)) / "1_Pooling/config.json", {"pooling_mode": "cls"})
    write_json(write_model(tmp_path / "hub/b/converted" / ("2" * 40)) / "config.json", {"_name_or_path": "a/original"})
    for _ in ("downloaded", "cached"):
        assert_rejected(embedder(model), "set embedder.pooling to cls")
    assert_correct(embedder(model, pooling="cls"), "cls")


def test_the_default_model_keeps_its_revision_and_its_name_when_its_repository_changes(tmp_path, hub_requests):
    file = "onnx/model_quantized.onnx"
    write_model(tmp_path / "hub" / DEFAULT_MODEL / DEFAULT_REVISION, file)
    write_model(tmp_path / "hub" / DEFAULT_MODEL / ("f" * 40), file, table=-TABLE)
    # Another program has cached the newer revision.
    from huggingface_hub import hf_hub_download

    for name in (file, "tokenizer.json"):
        hf_hub_download(DEFAULT_MODEL, name)
    # Naming the file bypasses the copy of the default model that the tests share.
    assert_correct(embedder(DEFAULT_MODEL, file=file))
    hub_requests.clear()
    assert_correct(embedder(DEFAULT_MODEL, file=file))
    assert (hub_requests, embedder(DEFAULT_MODEL).name) == ([], "Xenova/all-MiniLM-L6-v2")
