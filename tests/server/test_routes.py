import json
import subprocess
import sys
from itertools import islice

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from erstwhile import auth, operations
from tests.serving import bearer, command, in_thread, url_of
from tests.support import eventually, run, sample_arguments, sqlite_only

EVENT = {"swarmId": "s", "event_type": "e", "emitting_agent_id": "a"}


def test_each_error_has_its_status(server):
    key = server.key()
    server.post("episodic_append_event", EVENT | {"payload": 1, "request_id": "r"}, key)
    server.post("episodic_archive_memory", {"swarmId": "s"}, key)
    for tool, arguments, status, code in [
        ("memory_remember", {"content": "\ud800"}, 400, "invalid"),
        ("memory_remember", [1], 400, "invalid"),
        ("memory_get", {"id": "\0"}, 404, "not_found"),
        ("memory_nothing", {}, 404, "not_found"),
        ("episodic_query_events", {"swarmId": "s"}, 409, "archived"),
        ("memory_remember", {"content": "x", "request_id": "r"}, 409, "conflict"),
        ("memory_remember", {"content": "x" * 2**21}, 413, "too_large"),
    ]:
        response = server.post(tool, arguments, key)
        assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    for body, status in [(b"{oops", 400), (b"\xff\xfe\xfd", 400), (b"[" * 100_000, 413), (b"", 200)]:
        assert server.http.post("/v1/tools/memory_list", content=body, headers=bearer(key)).status_code == status
    assert server.http.get("/v1/tools/memory_list", headers=bearer(key)).status_code == 405


def test_a_scope_holds_in_every_kind_of_search(server):
    with server.memory() as memory:
        memory.remember("Mascot is an otter", scope="red")
        memory.remember("Mascot is a heron", scope="blue")
        for _ in ("by keywords alone", "with vectors"):
            for query in ("heron", "Mascot is a heron", "is a"):
                assert "heron" not in json.dumps(memory.call("memory_recall", {"query": query, "scope": "red"}))
            assert [hit.content for hit in memory.recall("mascot", scope="red")] == ["Mascot is an otter"]
            memory.flush()
        for tool in ("memory_list", "memory_events"):
            assert "heron" not in json.dumps(memory.call(tool, {"scope": "red"}))


def frames(response):
    fields = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        else:
            yield fields
            fields = {}


def test_server_sent_events_resume_by_last_event_id(server):
    key = server.key()

    def append(*payloads):
        for payload in payloads:
            server.post("episodic_append_event", EVENT | {"payload": payload}, key)

    def read(count, query, last_id=None):
        headers = bearer(key) | ({"Last-Event-ID": last_id} if last_id else {})
        with server.http.stream("GET", f"/v1/events?swarmId=s{query}", headers=headers) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            opening, *events = islice(frames(response), 1 + count)
        return [json.loads(event["data"])["payload"] for event in events], [opening, *events][-1]["id"]

    append("before")
    _, last_id = read(0, "")
    append("one\n\ndata: forged\u2028", "two", "three")
    seen, last_id = read(1, "", last_id)
    assert seen == ["one\n\ndata: forged\u2028"]
    assert read(2, "&lastCount=1", last_id)[0] == ["two", "three"]
    assert read(1, "&lastCount=1")[0] == ["three"]
    assert server.http.get("/v1/events?memoryId=none", headers=bearer(key)).status_code == 404
    assert server.http.get("/v1/events?swarm=s", headers=bearer(key)).status_code == 400


def test_a_stream_of_events_keeps_to_its_workspace_and_ends_when_its_key_is_revoked(server):
    key = server.key("mine", "read")
    with server.http.stream("GET", "/v1/events?cursor=0", headers=bearer(key)) as response:
        server.post("episodic_append_event", EVENT | {"payload": "theirs"}, server.key("theirs"))
        server.post("episodic_append_event", EVENT | {"payload": "mine"}, server.key("mine"))
        received = frames(response)
        assert json.loads(next(islice(received, 1, None))["data"])["payload"] == "mine"
        auth.revoke_key(server.local.store, None, key)
        assert [frame["event"] for frame in received] == ["error"]


def over_mcp(server, key, scenario, **options):
    async def main():
        async with (
            httpx2.AsyncClient(headers=bearer(key), timeout=60) as http,
            Client(streamable_http_client(f"{server.url}/mcp", http_client=http), **options) as client,
        ):
            return await scenario(client)

    return anyio.run(main)


@pytest.mark.parametrize("options", [{}, {"mode": "legacy"}], ids=["newest", "legacy"])
@sqlite_only
def test_the_official_client_calls_every_tool_over_http(address, options):
    with in_thread(address, {"serving": {"mcp_tools": "all"}}) as server, server.memory(key := server.key()) as memory:
        samples = sample_arguments(memory.create_stream("Kiln").id, memory.remember("kiln"))
        memory.call("runs_start", samples["runs_start"])

        async def scenario(client):
            names = [tool.name for tool in (await client.list_tools()).tools]
            return names, [(await client.call_tool(name, samples[name])).is_error for name in samples if name in names]

        names, errors = over_mcp(server, key, scenario, **options)
        assert set(names) == operations.declared().public.keys()
        assert not any(errors)
        assert memory.streams()[0].title == "Renamed"


def test_a_read_key_cannot_write_over_mcp(server):
    async def scenario(client):
        return (await client.list_tools()).tools, await client.call_tool("memory_remember", {"content": "x"})

    listed, result = over_mcp(server, server.key(permission="read"), scenario)
    assert all(tool.annotations.read_only_hint for tool in listed)
    assert result.structured_content["error"]["code"] == "denied"


@sqlite_only
def test_an_internal_error_is_a_500_without_details(server, monkeypatch):
    monkeypatch.setattr(server.local, "run", lambda *_: {}["private"])
    response = server.post("memory_list", {}, server.key())
    assert response.status_code == 500
    assert "private" not in response.text


@sqlite_only
@pytest.mark.slow
def test_schemathesis_finds_no_server_error(address):
    """This checks the HTTP layer. test_arguments.py gives every tool arbitrary values on both engines."""
    with in_thread(address, {"serving": {"rate_limit": 0}}) as server:
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        arguments = ["run", f"{server.url}/openapi.json", "-H", f"Authorization: Bearer {server.key()}", "-c", checks]
        arguments += ["--exclude-path", "/v1/events", "--phases", "fuzzing", "--seed", "1", "-n", "6"]
        arguments += ["--suppress-health-check", "all", "--generation-database", "none"]
        done = subprocess.run([sys.executable, "-m", "schemathesis.cli", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        counted = server.http.get("/metrics").text
    assert all(f'tool="{name}"' in counted for name in operations.declared().public)
    assert 'status="5' not in counted


@sqlite_only
@pytest.mark.usefixtures("shell")
def test_the_command_serves_works_logs_without_content_and_stops_cleanly(address):
    key = run("keys", "create", "--workspace", "team", "--name", "laptop").stdout.strip()
    with command("serve", "--port", "0", "--config", "empty.yaml") as server:
        url = url_of(server)
        assert url.startswith("http://127.0.0.1:")
        client = {"ERSTWHILE_STORE": url, "ERSTWHILE_API_KEY": key}
        assert "No matches" in run("recall", "kiln", env=client).stdout
        run("remember", "The kiln is in shed 4", "--workspace", "team")
        assert "shed 4" in run("recall", "kiln", env=client).stdout
        with httpx2.Client(base_url=url, headers=bearer(key), timeout=60) as http:
            eventually(lambda: http.post("/v1/tools/memory_status").json()["model"])
            assert address not in http.post("/v1/tools/memory_status").text
            http.post("/v1/tools/kiln?kiln", json={"kiln": 1})
            http.post("/mcp", json={"kiln": 1})
            assert 'erstwhile_jobs{state="pending"} 0.0' in http.get("/metrics").text
            assert "can't listen" in run("serve", "--port", url.rpartition(":")[2], code=1).stderr
            with http.stream("GET", "/v1/events") as events:
                server.terminate()
                assert len(list(frames(events))) == 1
        assert server.wait(60) == 0
        log = server.log()
    lines = [json.loads(line) for line in log.splitlines()]
    assert {"tool": "memory_recall", "status": 200, "workspace": "team"}.items() <= lines[1].items()
    assert lines[-1]["event"] == "stopped"
    assert "kiln" not in log
    assert key.split(".")[2] not in log

    (listed,) = json.loads(run("keys", "list", "--json").stdout)["keys"]
    assert (listed["workspace"], listed["name"], listed["permission"]) == ("team", "laptop", "write")
    run("keys", "revoke", listed["id"])
    assert "revoked" in run("keys", "list", "--workspace", "team").stdout
