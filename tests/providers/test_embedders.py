import shutil
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from erstwhile.config import DEFAULT_MODEL, EmbedderConfig
from erstwhile.enrichment.jobs import Embedding
from erstwhile.providers.embedding import embedding_model
from tests.support import WordEmbedder, contents, endpoint, sqlite_only


@pytest.fixture
def model_folder(tmp_path):
    folder = tmp_path / "my model"
    folder.mkdir()
    shutil.copy(hf_hub_download(DEFAULT_MODEL, "tokenizer.json"), folder)
    shutil.copy(hf_hub_download(DEFAULT_MODEL, "onnx/model_quantized.onnx"), folder / "model.onnx")
    return folder


def test_a_model_in_a_folder_works_and_may_move(open_memory, model_folder):
    memory = open_memory(config={"embedder": {"model": str(model_folder)}})
    memory.remember(["The puppy chewed my slippers.", "Invoices are due monthly."])
    memory.flush()
    moved = open_memory(config={"embedder": {"model": model_folder.rename(model_folder.with_name("moved"))}})
    hits = moved.recall("dog", k=1)
    assert (contents(hits), hits.notices) == (["The puppy chewed my slippers."], [])


@pytest.mark.parametrize("damage", ["missing", "corrupt"])
def test_without_its_model_recall_uses_keywords_says_so_and_catches_up(open_memory, model_folder, damage):
    config = {"embedder": {"model": str(model_folder)}}
    weights = (model_folder / "model.onnx").read_bytes()
    (model_folder / "model.onnx").unlink()
    if damage == "corrupt":
        (model_folder / "model.onnx").write_bytes(weights[:1000])
    memory = open_memory(config=config)
    memory.remember("The puppy chewed my slippers.")
    left, hits = memory.flush(), memory.recall("slippers")
    assert (left.pending, len(hits)) == (1, 1)
    assert "my model" in left.notices[0]
    assert "keywords alone" in hits.notices[0]

    (model_folder / "model.onnx").write_bytes(weights)
    assert open_memory(config=config).flush().pending == 0


def test_a_flush_of_several_batches_reports_a_broken_model_and_then_catches_up(open_memory, model_folder, monkeypatch):
    # The failure then comes before the flush's last slice, as it does on a busy machine.
    monkeypatch.setattr("erstwhile.memory._FLUSH_SLICE_SECONDS", 0.01)
    config = {"embedder": {"model": str(model_folder)}}
    weights = (model_folder / "model.onnx").read_bytes()
    (model_folder / "model.onnx").write_bytes(weights[:1000])
    memory = open_memory(config=config)
    memory.remember([f"Kiln {number}" for number in range(Embedding.batch_size + 1)])
    left = memory.flush()
    assert left.pending == Embedding.batch_size + 1
    assert "my model" in left.notices[0]

    (model_folder / "model.onnx").write_bytes(weights)
    memory = open_memory(config=config)
    assert memory.flush().pending == 0
    assert memory.check().problems == []


def test_the_end_of_a_text_longer_than_the_window_counts():
    model = embedding_model(EmbedderConfig(window=32))
    start = "The committee met and discussed the annual budget at length. " * 4
    plain, with_dog, dog = model.documents([start, start + "A puppy barked at the dogs. " * 4, "dog"])
    assert with_dog @ dog > plain @ dog + 0.1
    assert np.linalg.norm(with_dog) == pytest.approx(1, abs=1e-4)


@sqlite_only
def test_nothing_touches_the_network_once_the_model_is_cached(real, tmp_path):
    real.remember("fetches the model")
    real.flush()
    script = """
import socket, sys
attempts = []
def refuse(*arguments, **_):
    attempts.append(arguments)
    raise OSError("no network")
socket.socket.__init__ = socket.getaddrinfo = refuse
from erstwhile import Memory
with Memory(sys.argv[1]) as memory:
    memory.remember("The puppy chewed my slippers.")
    assert memory.flush().pending == 0
    assert memory.recall("dog")
assert not attempts, attempts
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "offline.db"], check=True, timeout=100)


def openai(url, **more):
    return {"embedder": {"provider": "openai", "base_url": f"{url}/v1/", "model": "m", "api_key": "k-123", **more}}


def embeddings(body):
    rows = enumerate(WordEmbedder(dimensions=16).embed(body["input"]).tolist())
    return 200, {"data": [{"index": index, "embedding": row} for index, row in rows][::-1]}


def test_an_openai_compatible_endpoint_embeds_after_a_429(open_memory):
    requests = []

    def answer(path, body, headers):
        requests.append((path, headers["authorization"], body))
        return (429, {}, {"Retry-After": 0}) if len(requests) == 1 else embeddings(body)

    with endpoint(answer) as url:
        memory = open_memory(config=openai(url, query_prefix="query: "))
        memory.remember(["the", "plain words"])
        assert memory.flush().pending == 0
        assert memory.recall("the the the unseen")[0].content == "the"
    assert requests[0] == ("/v1/embeddings", "Bearer k-123", {"model": "m", "input": ["the", "plain words"]})
    assert requests[-1][2]["input"] == ["query: the the the unseen"]
    assert memory.status().dimensions == 16


@pytest.mark.parametrize("reply", [(401, {"error": "bad key k-123"}), (200, b"<html>"), (200, {"data": None})], ids=str)
def test_a_failing_endpoint_is_reported_without_its_key(open_memory, reply):
    with endpoint(lambda *_: reply) as url:
        memory = open_memory(config=openai(url))
        memory.remember("kiln")
        assert memory.flush().failed == 1
        assert len(memory.recall("kiln")) == 1
    assert "k-123" not in memory.status().model_dump_json()


def test_a_text_that_the_endpoint_refuses_fails_alone(open_memory):
    with endpoint(lambda _, body, __: (400, {}) if "bad" in body["input"] else embeddings(body)) as url:
        memory = open_memory(config=openai(url))
        memory.remember(["good", "bad", "fine"])
        assert memory.flush().pending == 1
