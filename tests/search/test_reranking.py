import os
import shutil

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer

from erstwhile.config import DEFAULT_MODEL


@pytest.fixture
def otter_reranker(tmp_path):
    """A cross-encoder's inputs and outputs, around a model that only counts the word "otter"."""
    folder = tmp_path / "reranker"
    folder.mkdir()
    tokenizer = Tokenizer.from_file(shutil.copy(hf_hub_download(DEFAULT_MODEL, "tokenizer.json"), folder)).compile()
    logits = np.zeros(tokenizer.get_vocab_size(), np.float32)
    logits[tokenizer.token_to_id("otter")] = 30
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "input_ids"], ["each"]),
            helper.make_node("ReduceSum", ["each", "axes"], ["logits"]),
        ],
        "reranker",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1])],
        [numpy_helper.from_array(logits, "table"), numpy_helper.from_array(np.array([1]), "axes")],
    )
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx"
    )
    return folder


def test_a_reranker_changes_the_order_and_recall_works_without_it(open_memory, otter_reranker, tmp_path):
    plain = open_memory()
    best, otter = plain.remember(["the team mascot", "a mascot that is an otter"])
    assert plain.recall("team mascot")[0].id == best

    first = open_memory(config={"reranker": {"model": otter_reranker}}).recall("team mascot")[0]
    assert (first.id, first.why["reranker"] > 0) == (otter, True)

    hits = open_memory(config={"reranker": {"model": tmp_path / "missing"}}).recall("team mascot")
    assert hits[0].id == best
    assert "without the reranker" in hits.notices[-1]


@pytest.mark.skipif(
    not os.environ.get("ERSTWHILE_TEST_RERANKER"),
    reason="needs a reranker; set ERSTWHILE_TEST_RERANKER to a cross-encoder",
)
def test_a_real_cross_encoder_prefers_the_answer(open_memory):
    memory = open_memory(config={"reranker": {"model": os.environ["ERSTWHILE_TEST_RERANKER"]}})
    answer, _ = memory.remember(["Lima is the capital of Peru.", "Peru raised capital for new roads."])
    first = memory.recall("What is the capital of Peru?")[0]
    assert (first.id, first.why["reranker"] > 0) == (answer, True)
