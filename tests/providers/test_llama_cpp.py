"""The clients against real llama.cpp servers, which these tests start on loopback."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import httpx2
import pytest
from pydantic import BaseModel

from erstwhile import InvalidError
from erstwhile.config import EmbedderConfig
from erstwhile.providers.embedding import embedding_model
from erstwhile.providers.structured import TruncatedReplyError
from tests.postgres import free_port
from tests.providers.servers import WEATHER, configured
from tests.support import sqlite_only

FOLDER = os.environ.get("ERSTWHILE_TEST_LLAMA_CPP")
pytestmark = pytest.mark.skipif(not FOLDER, reason="needs llama.cpp and two models; set ERSTWHILE_TEST_LLAMA_CPP")

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


class Capital(BaseModel):
    city: Literal["Paris", "Rome", "Oslo"]


@contextmanager
def llama_server(model, *options):
    port = free_port()
    command = ["llama-server", "--model", Path(FOLDER, model), "--host", "127.0.0.1", "--port", str(port), *options]
    with subprocess.Popen([*command, "--threads", "1", "--parallel", "1", "--log-disable"]) as server:
        try:
            while not is_ready(url := f"http://127.0.0.1:{port}"):
                assert server.poll() is None
                time.sleep(0.2)
            yield f"{url}/v1"
        finally:
            server.terminate()


def is_ready(url):
    try:
        return httpx2.get(f"{url}/health").is_success
    except httpx2.TransportError:
        return False


@pytest.fixture(scope="module")
def embedder():
    with llama_server("embed.gguf", "--embedding", "--ubatch-size", "128") as url:
        yield {"provider": "openai", "base_url": url, "model": "m"}


@pytest.fixture(scope="module")
def chat_url():
    template = Path(__file__).with_name("tools_template.jinja")
    with llama_server("chat.gguf", "--jinja", "--chat-template-file", template, "--ctx-size", "1024") as url:
        yield url


@pytest.fixture(params=["openai", "anthropic"])
def llm(request, chat_url):
    return configured(provider=request.param, base_url=chat_url, timeout=200)


def test_the_vectors_agree_with_the_local_models(embedder):
    texts = ["The puppy chewed my slippers.", "Invoices are due monthly."]
    remote, local = (embedding_model(EmbedderConfig(**settings)).documents(texts) for settings in (embedder, {}))
    assert (remote * local).sum(axis=1).min() > 0.98


@sqlite_only
def test_an_over_long_input_is_split(open_memory, embedder):
    long = "The committee discussed the annual budget at length. " * 8 + "A puppy barked at the dogs. " * 12
    assert httpx2.post(f"{embedder['base_url']}/embeddings", json={"input": [long]}).status_code == 500
    memory = open_memory(config={"embedder": embedder})
    ids = memory.remember(["Invoices are due monthly.", long, "The kiln is hot."])
    assert memory.flush().pending == 0
    assert memory.recall("canine")[0].id == ids[1]


def test_chat_and_streaming_give_the_same_reply(llm):
    whole = llm.chat(QUESTION, temperature=0, max_tokens=30)
    *deltas, streamed = llm.stream(QUESTION, temperature=0, max_tokens=30)
    assert "Paris" in whole.content
    assert len(deltas) > 1
    assert "".join(delta.content for delta in deltas) == streamed.content == whole.content
    assert streamed.usage == whole.usage


def test_structured_output(chat_url):
    llm = configured(base_url=chat_url, timeout=200)
    assert llm.structured(QUESTION, Capital, temperature=0, max_tokens=60).city == "Paris"


def test_a_reply_that_is_cut_off_is_reported(llm):
    with pytest.raises(TruncatedReplyError):
        llm.structured(QUESTION, Capital, temperature=0, max_tokens=2)


def test_a_prompt_that_exceeds_the_context_is_rejected_and_the_model_stays_up(llm):
    with pytest.raises(InvalidError, match="context size"):
        llm.chat([{"role": "user", "content": "kiln " * 3000}])
    assert not llm.is_down


def test_a_tool_call_and_its_result(llm):
    history = [{"role": "user", "content": "What is the weather in Oslo?"}]
    options = {"tools": [WEATHER], "temperature": 0, "max_tokens": 100}
    reply = llm.chat(history, tool_choice="required", parallel_tool_calls=False, **options)
    *_, streamed = llm.stream(history, tool_choice="required", parallel_tool_calls=False, **options)
    for call in (reply.calls[0], streamed.calls[0]):
        assert (call.name, list(call.arguments)) == ("weather", ["city"])
    result = {"role": "tool", "tool_call_id": reply.calls[0].id, "content": "Snow"}
    final = llm.chat([*history, reply.message, result], **options | {"max_tokens": 5})
    assert final.usage.input_tokens > reply.usage.input_tokens
