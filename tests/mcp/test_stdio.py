import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest
from mcp import Client, MCPError, StdioServerParameters

from erstwhile import operations
from tests.support import ERSTWHILE, run, sample_arguments, sqlite_only

pytestmark = pytest.mark.usefixtures("shell")


def with_client(scenario, *options):
    async def main():
        server = StdioServerParameters(
            command=ERSTWHILE[0], args=[*ERSTWHILE[1:], "mcp", *options], env=dict(os.environ)
        )
        async with Client(server) as client:
            return await scenario(client)

    return anyio.run(main)


@sqlite_only
def test_a_stored_credential_is_in_no_part_of_a_reply(keywords_only):
    id = keywords_only.remember("The kiln's login is DB_PASS=made-up-value-123", metadata={"api_key": "made-up-456"})

    async def scenario(client):
        calls = {"memory_recall": {"query": "kiln"}, "memory_get": {"id": id}, "memory_list": {}}
        return [(await client.call_tool(name, arguments)).model_dump_json() for name, arguments in calls.items()]

    assert [("kiln's login" in reply, "made-up" in reply) for reply in with_client(scenario)] == [(True, False)] * 3
    assert "made-up-value-123" in keywords_only.get(id).content


@sqlite_only
def test_the_official_client_calls_every_tool(keywords_only):
    """This checks the protocol. test_arguments.py calls every tool on both engines."""
    keywords_only.call("runs_start", sample_arguments("", "")["runs_start"])

    async def scenario(client):
        listed = (await client.list_tools()).tools
        stream = (await client.call_tool("episodic_create_memory", {"title": "Kiln"})).structured_content["id"]
        episode = (await client.call_tool("memory_remember", {"content": "kiln"})).structured_content["ids"][0]
        # The client checks each result against the tool's output schema.
        samples = {
            name: args
            for name, args in sample_arguments(stream, episode).items()
            if name in operations.declared().public
        }
        return listed, {name: await client.call_tool(name, args) for name, args in samples.items()}

    listed, results = with_client(scenario, "--tools", "all")
    assert {tool.name for tool in listed} == results.keys()
    for name, result in results.items():
        # This process has no embedding model.
        assert result.is_error == (name == "vector_search")
        assert result.content[0].text == result.structured_content["llmContent"]
    assert all(tool.output_schema and len(tool.description) > 40 for tool in listed)
    hints = {tool.name: (tool.annotations.read_only_hint, tool.annotations.destructive_hint) for tool in listed}
    assert [hints[f"memory_{verb}"] for verb in ("recall", "remember", "forget")] == [
        (True, False),
        (False, False),
        (False, True),
    ]
    overwriting = ("kv_set", "json_save", "markdown_write", "memory_consolidate", "memory_revise", "experience_clear")
    assert {hints[name] for name in overwriting} == {(False, True)} and hints["memory_check"] == (True, False)


@sqlite_only
def test_only_the_chosen_tools_are_offered():
    async def scenario(client):
        with pytest.raises(MCPError, match="unknown"):
            await client.call_tool("memory_forget", {"id": "x"})
        return {tool.name for tool in (await client.list_tools()).tools}

    names = with_client(scenario, "--tools", "episodic,memory_recall")
    assert names == {operation.name for operation in operations.declared().groups["episodic"]} | {"memory_recall"}
    assert len(names) == 12


@sqlite_only
def test_invalid_input_is_a_tool_error_and_a_write_from_elsewhere_is_seen():
    async def scenario(client):
        invalid = await client.call_tool("memory_remember", {"content": "x", "type": "decison"})
        before = await client.call_tool("memory_recall", {"query": "kiln", "k": "3"})
        run("remember", "The kiln is in shed 4")
        return invalid, before, await client.call_tool("memory_recall", {"query": "kiln"})

    invalid, before, after = with_client(scenario)
    assert (invalid.is_error, invalid.structured_content["error"]["code"]) == (True, "invalid")
    assert before.structured_content["hits"] == []
    assert "shed 4" in after.content[0].text


@contextmanager
def raw_session(command, **env):
    """Speaks JSON-RPC by hand, so that any stray byte on stdout fails the test."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | env, **pipes) as server:

        def send(**message):
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode() + b"\n")
            server.stdin.flush()
            return json.loads(server.stdout.readline())["result"] if "id" in message else None

        def call(name, **arguments):
            return send(id=2, method="tools/call", params={"name": name, "arguments": arguments})["structuredContent"]

        try:
            hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
            assert send(id=1, method="initialize", params=hello)["serverInfo"]["name"] == "erstwhile"
            send(method="notifications/initialized")
            yield call
            server.stdin.close()
            assert server.wait(30) == 0
            assert server.stdout.read() == b""
        finally:
            server.kill()


def server_command(embed):
    script = f"""
import os, time
from erstwhile import Memory
from erstwhile.mcp import serve_stdio
from tests.support import WordEmbedder
class Stub(WordEmbedder):
    def embed(self, texts):
        {embed}
        return super().embed(texts)
serve_stdio(lambda: Memory(embedder=Stub()), ["all"])
"""
    return [sys.executable, "-c", script]


@sqlite_only
def test_a_noisy_embedder_never_reaches_stdout(keywords_only):
    keywords_only.remember("pending from the start")
    with raw_session(server_command("os.write(1, b'noise'); print('more noise')")) as call:
        call("memory_remember", content="kiln")
        call("memory_flush")
        assert call("memory_recall", query="kiln")["hits"][0]["why"]["meaning"] > 0


@sqlite_only
def test_a_model_that_hangs_delays_neither_the_handshake_nor_the_exit(keywords_only):
    keywords_only.remember("pending kiln")
    with raw_session(server_command("time.sleep(1000)")) as call:
        assert len(call("memory_recall", query="kiln")["hits"]) == 1


@sqlite_only
def test_text_survives_another_locale_and_the_server_leaves_nothing_behind(tmp_path):
    text = "Łódź Đà Nẵng 🐝"
    with raw_session([*ERSTWHILE, "mcp", "--store", "own.db"], PYTHONIOENCODING="cp1252") as call:
        assert call("memory_get", id=call("memory_remember", content=text)["ids"][0])["content"] == text
    assert [path.name for path in tmp_path.glob("own.db*")] == ["own.db"]


@sqlite_only
def test_the_open_folder_does_not_configure_the_server(monkeypatch, tmp_path):
    monkeypatch.delenv("ERSTWHILE_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    Path("erstwhile.yaml").write_text("workspace: hijacked")
    assert "erstwhile.yaml is not trusted" in run("status", code=2).stderr
    with raw_session([*ERSTWHILE, "mcp", "--tools", "maintenance"]) as call:
        assert call("memory_status")["workspace"] == "default"


@sqlite_only
def test_a_profile_is_learned_from_a_models_report_and_labelled_so(keywords_only):
    async def scenario(client):
        await client.call_tool("memory_add_messages", {"messages": [{"role": "user", "content": "I can't eat nuts."}]})
        return await client.call_tool("memory_brief", {})

    assert "reported: I can't eat nuts." in with_client(scenario).structured_content["text"]
