import json
import os
import re
import time
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters

from erstwhile import (
    ArchivedError,
    AsyncMemory,
    InvalidError,
    Memory,
    NotFoundError,
    RateLimitedError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)
from tests.postgres import free_port
from tests.promises.everything import fill
from tests.serving import in_thread
from tests.support import ERSTWHILE, endpoint, run, sample_arguments, sqlite_only


@sqlite_only
def test_a_server_answers_as_the_library_does(server, open_memory, new_address):
    def transcript(memory):
        fill(memory)
        samples = sample_arguments(memory.create_stream("Kiln").id, memory.remember("kiln"))
        # A context's count of tokens depends on its random ids.
        varying = ("memory_status", "context_assemble")
        replies = {name: memory.call(name, arguments) for name, arguments in samples.items() if name not in varying}
        # Only a server says whether it will continue the run.
        del replies["runs_decide"]["notices"], replies["runs_decide"]["llmContent"]
        replies = list(replies.values())
        replies += [
            memory.call("memory_remember", bad) for bad in ({}, {"content": "x", "type": "y"}, {"content": "\ud800"})
        ]
        # Evidence is exported in the order of ids, which are random.
        exported = [record for record in memory.export() if record["record"] != "evidence"]
        return re.sub(r"(ep|mem|comp|ret)_\w+|\b[0-9a-f]{32}\b", "id", json.dumps([replies, exported]))

    with server.memory() as remote:
        assert transcript(remote) == transcript(open_memory(new_address(), workspace="team"))
        assert remote.status().store == server.url


@sqlite_only
def test_errors_keep_their_types(address):
    with in_thread(address, {"limits": {"request_bytes": 5000}}) as server, server.memory() as memory:
        archived = memory.archive(memory.create_stream("Old").id).id
        for action, error in [
            (lambda: memory.get("none"), NotFoundError),
            (lambda: memory.remember(" "), InvalidError),
            (lambda: memory.events(archived), ArchivedError),
            (lambda: memory.remember("x" * 20_000_000), TooLargeError),
            (lambda: Memory(server.url).list(), UnauthenticatedError),
            (lambda: Memory(server.url, clock=time.time), InvalidError),
            (lambda: Memory("http://user:secret@127.0.0.1"), InvalidError),
        ]:
            with pytest.raises(error):
                action()


@pytest.mark.parametrize("failure", ["lost", "late"])
def test_a_write_whose_answer_goes_missing_is_not_doubled(server, failure):
    key, attempts = server.key(), []

    def proxy(path, body, headers):
        response = server.post(path.rpartition("/")[2], body, key)
        attempts.append(response.json())
        if len(attempts) == 1:
            time.sleep(3 if failure == "late" else 0)
            return 502, b"Bad Gateway"
        return response.status_code, response.content

    with endpoint(proxy) as url, Memory(url, api_key=key, config={"remote_timeout": 2}) as memory:
        event = memory.append(swarm_id="s", event_type="e", emitting_agent_id="a", payload="once")
        assert attempts[0] == attempts[1]
        assert memory.events(swarm_id="s").events == [event]


def test_the_client_waits_as_told_and_gives_up_with_the_cause():
    waits = iter([0, 0, 3600])
    slow_down = RateLimitedError("slow down").reply()
    with endpoint(lambda *_: (429, slow_down, {"Retry-After": next(waits)})) as url, pytest.raises(RateLimitedError):
        Memory(url).list()
    assert next(waits, None) is None
    with (
        endpoint(lambda *_: (200, b"<html>")) as url,
        pytest.raises(UnavailableError, match="an Erstwhile reply"),
    ):
        Memory(url).list()
    with pytest.raises(UnavailableError, match="did not answer"):
        Memory(f"http://127.0.0.1:{free_port()}", config={"remote_retries": 1}).list()


def test_async_memory_follows_a_server(server):
    async def scenario():
        async with AsyncMemory(server.url, api_key=server.key()) as memory:
            following = memory.follow(idle_timeout=0)
            await memory.remember("kiln")
            return [event.payload async for event in following]

    assert anyio.run(scenario) == ["kiln"]


@sqlite_only
def test_the_commands_and_the_mcp_server_work_against_a_server(server, monkeypatch):
    monkeypatch.setenv("ERSTWHILE_STORE", server.url)
    monkeypatch.setenv("ERSTWHILE_API_KEY", server.key())
    Path("kiln.md").write_text("The kiln is in shed 4")
    run("import", "kiln.md")
    assert "shed 4" in run("export").stdout
    assert "shed 4" in run("tail", "--idle-timeout", "0").stdout
    assert "Everything is indexed" in run("reindex").stdout
    assert "not through a server" in run("keys", "list", code=2).stderr

    async def scenario():
        stdio = StdioServerParameters(command=ERSTWHILE[0], args=[*ERSTWHILE[1:], "mcp"], env=dict(os.environ))
        async with Client(stdio) as client:
            return await client.call_tool("memory_recall", {"query": "kiln"})

    assert "shed 4" in anyio.run(scenario).content[0].text
