import pytest

from tests.support import WordEmbedder, endpoint, sqlite_only

pytestmark = sqlite_only

TOO_LONG = {
    "llama.cpp": (500, "input (602 tokens) is too large to process. increase the physical batch size"),
    "llama.cpp's context": (400, "input (602 tokens) is larger than the max context size (512 tokens). skipping"),
    "Ollama": (400, "the input length exceeds the context length"),
    "older Ollama": (500, "input length exceeds maximum context length"),
    "OpenAI and vLLM": (400, "This model's maximum context length is 512 tokens. However, you requested 1451 tokens"),
    "a proxy": (413, "Request Entity Too Large"),
}


def embeddings(texts):
    rows = WordEmbedder(dimensions=256).embed(texts).tolist()
    return 200, {"data": [{"index": index, "embedding": row} for index, row in enumerate(rows)]}


def settings(url):
    return {"embedder": {"provider": "openai", "base_url": url, "model": "m"}}


@pytest.mark.parametrize("server", TOO_LONG)
def test_an_over_long_input_is_split_and_never_sent_twice(open_memory, server):
    (status, message), requests = TOO_LONG[server], []
    words = [f"word{number}" for number in range(80)]

    def answer(_, body, __):
        requests.append(texts := tuple(body["input"]))
        return (status, {"error": {"message": message}}) if max(map(len, texts)) > 200 else embeddings(texts)

    with endpoint(answer) as url:
        memory = open_memory(config=settings(url))
        memory.remember(["kiln", " ".join(words), "glaze"])
        assert memory.flush().pending == 0
    assert len(set(requests)) == len(requests)
    accepted = [text for texts in requests if max(map(len, texts)) <= 200 for text in texts]
    assert " ".join(accepted).split() == ["kiln", *words, "glaze"]


def test_a_server_that_finds_everything_too_long_fails_the_record_in_a_few_requests(open_memory):
    requests = []
    with endpoint(lambda *request: requests.append(request) or (500, {"error": TOO_LONG["llama.cpp"][1]})) as url:
        memory = open_memory(config=settings(url))
        memory.remember("kiln " * 150)
        assert memory.flush().pending == 1
    assert len(requests) < 20
    assert "too large to process" in memory.status().model_dump_json()


def test_the_query_of_a_base_url_follows_the_path_and_529_is_retried(open_memory):
    paths = []

    def answer(path, body, _):
        paths.append(path)
        return (529, {}, {"retry-after-ms": 1}) if len(paths) == 1 else embeddings(body["input"])

    with endpoint(answer) as url:
        memory = open_memory(config=settings(f"{url}/openai/deployments/d?api-version=2024-10-21"))
        memory.remember("kiln")
        assert memory.flush().pending == 0
    assert paths == ["/openai/deployments/d/embeddings?api-version=2024-10-21"] * 2
