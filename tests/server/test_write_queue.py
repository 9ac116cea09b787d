"""A server's writers: they wait for their own workspace only, in a bounded queue, and appends commit in groups."""

import json
import os
import random
import re
import select
import signal
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

import httpx2
import pytest
from websockets.sync.client import connect

from benchmarks import round_trips
from erstwhile import auth, operations
from erstwhile.agent.client import AGENT_PATH
from erstwhile.context import sources
from erstwhile.store import jobs, open_store
from tests import templates
from tests.serving import bearer, command, in_thread, url_of
from tests.support import eventually, postgres_only, sample_arguments, sqlite_only

APPEND = "episodic_append_event"


def event(payload, **more):
    return {"swarmId": "crew", "event_type": "e", "emitting_agent_id": "a", "payload": payload, **more}


def send(stack, server, key, tool, arguments):
    """Sends a request without waiting for its reply."""
    connection = stack.enter_context(closing(HTTPConnection(server.url.removeprefix("http://"), timeout=60)))
    connection.request("POST", f"/v1/tools/{tool}", json.dumps(arguments), bearer(key))
    return connection


def first_answered(connections):
    (answered,), _, _ = select.select([connection.sock for connection in connections], [], [], 60)
    return next(index for index, connection in enumerate(connections) if connection.sock is answered)


def test_waiting_writers_hold_up_no_reader_and_a_full_queue_says_so(address):
    with in_thread(address, {"serving": {"write_queue": 140}}) as server, ExitStack() as stack:
        busy, quiet = server.key("busy"), server.key("quiet")
        with closing(open_store(address)) as other_process, other_process.write("busy"):
            waiting = [send(stack, server, busy, "memory_remember", {"content": f"pot {n}"}) for n in range(141)]
            rejected = waiting.pop(first_answered(waiting)).getresponse()
            assert (rejected.status, rejected.getheader("Retry-After")) == (503, "1")
            call = {"name": "memory_remember", "arguments": {"content": "pot"}}
            request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
            headers = bearer(busy) | {"Accept": "application/json, text/event-stream"}
            assert "too many writes" in server.http.post("/mcp", json=request, headers=headers).text
            with connect(f"ws{server.url.removeprefix('http')}{AGENT_PATH}") as socket:
                socket.send(json.dumps({"id": 1, "method": "run.start", "params": {"key": busy, "agent": "potter"}}))
                assert "too many writes" in socket.recv(30)
            assert server.http.get("/readyz").status_code == 200
            for key in (quiet, busy):
                assert server.post("memory_recall", {"query": "pot"}, key).json()["hits"] == []
            if "://" in address:
                assert server.post(APPEND, event("mine"), quiet).status_code == 200
        assert {connection.getresponse().status for connection in waiting} == {200}
        assert server.post("memory_status", {}, busy).json()["episodes"] == 140


@pytest.mark.parametrize("is_leased", [False, True])
def test_every_read_is_answered_while_a_writer_keeps_the_lock(server, address, is_leased, monkeypatch):
    monkeypatch.setitem(sources._CATCH_UP_SECONDS, "profile", 1000)
    key = server.key()
    with server.memory(key) as memory:
        stream = memory.create_stream("Pots").id
        samples = sample_arguments(stream, memory.remember("The kiln is hot.", stream=stream))
        # The reads find enrichment that they would finish first.
        memory.add_messages([("user", "I am allergic to cobalt.")])
        with server.local.store.write("team") as tx:
            leased = sorted(jobs.positions(tx, "profile")) * is_leased
            jobs.lease(tx, "profile", leased, "another process", None)
        with closing(open_store(address)) as other_process, other_process.write("team") as tx:
            assert "not been read yet" in memory.brief().notices[0]
            for name, arguments in samples.items():
                if operations.find(name).permission == "read":
                    assert server.post(name, arguments, key).status_code in (200, 404), name
            jobs.release(tx, "profile", leased, "another process")
        eventually(lambda: "cobalt" in memory.brief().text)


@sqlite_only
def test_the_forms_of_the_web_page_wait_in_the_queue(address):
    with in_thread(address, {"serving": {"write_queue": 1}}) as server, ExitStack() as stack:
        server.http.post("/ui/sign-in", data={"key": (key := server.key())})
        csrf = re.search(r'name="csrf" value="(\w+)"', server.http.get("/").text)[1]
        server.post("memory_remember", {"content": "pot"}, key)
        with closing(open_store(address)) as other_process, other_process.write("team"):
            flushes = [send(stack, server, key, "memory_flush", {}) for _ in range(2)]
            assert flushes.pop(first_answered(flushes)).getresponse().status == 503
            reply = server.http.post("/ui/do/retry", data={"csrf": csrf})
            assert (reply.status_code, "oo many writes" in reply.text) == (503, True)
            assert server.http.get("/").status_code == 200
        assert flushes[0].getresponse().status == 200


def test_waiting_appends_commit_together_and_a_bad_one_fails_alone(address):
    # Together these names are too long for one of PostgreSQL's indexes, however it compresses them.
    wide = "".join(map(chr, random.Random(1).choices(range(0x20000, 0x2A000), k=500)))
    calls = [(event(n, request_id=f"r{n}"), 200) for n in range(40)]
    calls[10:10] = [
        (event(3, request_id="r3"), 200),
        (event("other", request_id="earlier"), 409),
        (event("lost", memoryId="unknown", swarmId=None), 404),
        (event(None), 400),
        (event("wide", emitting_agent_id=wide, memoryId=wide, swarmId=None), 503 if "://" in address else 200),
    ]
    with in_thread(address, {"serving": {"write_queue": len(calls)}}) as server, ExitStack() as stack:
        key, commits = server.key(), []
        stream = {"record": "stream", "id": wide, "title": "t", "created_at": "2026-01-01", "updated_at": "2026-01-01"}
        assert server.post("memory_import", {"records": [stream]}, key).status_code == 200
        server.post(APPEND, event("first", request_id="earlier"), key)
        with closing(open_store(address)) as other_process, other_process.write("team"):
            server.local.store.subscribe(commits.append)
            # The first group is this one alone. Of the rest, one finds the queue full, which shows that all have come.
            sent = [send(stack, server, key, APPEND, event("first", request_id="earlier"))]
            server.post("memory_list", {}, key)
            sent += [send(stack, server, key, APPEND, arguments) for arguments, _ in calls]
            full = first_answered(sent)
        responses = [connection.getresponse() for connection in sent]
        replies = [(response.status, json.load(response)) for response in responses][1:]
        again = server.post(APPEND, calls[full - 1][0], key)
        replies[full - 1] = again.status_code, again.json()

        assert [status for status, _ in replies] == [status for _, status in calls]
        assert len(commits) < len(calls) / 2
        assert replies[10][1] == replies[3][1]
        stored = server.post("episodic_query_events", {"swarmId": "crew"}, key).json()["events"][1:]
        acknowledged = {reply["cursor"]: reply["id"] for _, reply in replies if isinstance(reply.get("payload"), int)}
        assert [item["id"] for item in stored] == [acknowledged[at] for at in sorted(acknowledged, key=int)]
        assert sorted(item["payload"] for item in stored) == list(range(40))
        assert server.post("memory_check", {}, key).json()["problems"] == []


@sqlite_only
def test_each_append_of_a_group_keeps_to_its_own_keys_scope(server, address):
    ann, bob = server.key(scope="ann"), server.key(scope="bob")
    server.post(APPEND, event("hers"), ann)
    with ExitStack() as stack:
        with closing(open_store(address)) as other_process, other_process.write("team"):
            sent = [send(stack, server, key, APPEND, event("more")) for key in (ann, ann, bob, ann, bob)]
            server.post("memory_list", {}, ann)
        assert [connection.getresponse().status for connection in sent] == [200, 200, 403, 200, 403]


@postgres_only
def test_an_append_takes_five_round_trips(address):
    templates.initialize(address)
    with round_trips.counting(address) as proxy, in_thread(proxy.url) as server:
        key = server.key()
        server.post(APPEND, event(0), key)
        before = proxy.count
        assert server.post(APPEND, event(1, request_id="r", tags=["a", "b"]), key).status_code == 200
        assert proxy.count - before == 5


@sqlite_only
@pytest.mark.parametrize("field", ["tool_graph", "messages"])
def test_too_many_calls_are_rejected_before_any_is_read(server, field):
    # Reading any one of these would give another error.
    calls = [float("nan")] * 10_001
    trace = {"outcome": "success", field: calls if field == "tool_graph" else [{"tool_calls": calls}]}
    reply = server.post("experience_record", trace, server.key())
    assert (reply.status_code, "limits.batch" in reply.text) == (413, True)


@pytest.mark.slow
@sqlite_only
@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds the processes through /proc")
def test_workers_share_the_port_and_the_metrics_and_end_with_their_parent(address):
    with closing(open_store(address)) as store:
        key = auth.create_key(store, "team", "write")[0]
    Path("quiet.yaml").write_text("background: false")
    with command("serve", "--port", "0", "--workers", "2", "--store", address, "--config", "quiet.yaml") as parent:
        url = url_of(parent)

        def workers():
            children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split()
            return [int(pid) for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]

        def append(number):
            return httpx2.post(f"{url}/v1/tools/{APPEND}", json=event(number), headers=bearer(key), timeout=100).json()

        first, second = workers()
        # A stopped process accepts nothing, so each of the two answers one request.
        for number, stopped in enumerate((first, second), 1):
            os.kill(stopped, signal.SIGSTOP)
            try:
                assert append(number)["cursor"] == str(number)
            finally:
                os.kill(stopped, signal.SIGCONT)
        eventually(lambda: f'status="200",tool="{APPEND}"}} 2.0' in httpx2.get(f"{url}/metrics").text)
        os.kill(first, signal.SIGKILL)
        eventually(lambda: len(set(workers()) - {first}) == 2)
        left = workers()
        parent.terminate()
        assert parent.wait(100) == 0
        assert not any(Path(f"/proc/{pid}").exists() for pid in left)
        assert [
            line for line in parent.log().splitlines() if '"info"' not in line and "process ended" not in line
        ] == []
