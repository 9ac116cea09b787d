import json
import socket
from contextlib import closing

import pytest
from sqlalchemy import select

from erstwhile import DeniedError, Memory, UnauthenticatedError, auth, operations
from erstwhile.server.middleware import PUBLIC_PATHS
from erstwhile.server.service import RateLimit
from erstwhile.store.schema import api_keys, metadata
from tests.serving import bearer, in_thread
from tests.support import sample_arguments, sqlite_only


def rows_of(server, workspace):
    """Every row that the store holds for a workspace."""
    with server.local.store.connect(write=False) as connection:
        return {
            name: sorted(map(repr, connection.execute(select(table).where(table.c.workspace == workspace))))
            for name, table in metadata.tables.items()
        }


def seed_workspace(server, workspace):
    """Gives a workspace private records, and returns arguments for every operation that aim at them."""
    with server.memory(server.key(workspace)) as memory:
        event = memory.append(
            swarm_id="crew", event_type="heron", emitting_agent_id="heron", tags=["heron"], payload="kiln heron"
        )
        mascot = "The kiln mascot is a heron, says Redis."
        memory.remember(mascot, stream="crew", key="mascot", scope="s", request_id="r")
        episode = memory.remember(mascot, stream="crew")
        memory.rename(event.memory_id, title="heron")
        samples = sample_arguments(event.memory_id, episode)
        memory.call("memory_remember", samples["memory_remember"])
        memory.consolidate()
        memory.call("runs_start", samples["runs_start"])
        samples["runs_start"] = {"agent": "another"}
        memory.flush()
    assert samples.keys() == operations.declared().by_name.keys()
    return samples


def test_no_operation_reaches_another_workspace(server):
    samples, intruder = seed_workspace(server, "victim"), server.key("intruder")
    before = rows_of(server, "victim")
    for name, arguments in samples.items():
        fields = operations.declared().by_name[name].input_schema()["properties"].keys()
        without_ids = {key: value for key, value in arguments.items() if key not in ("memoryId", "stream")}
        by_name = {"swarmId": "crew", "key": "mascot", "scope": "s", "confirm": True, "request_id": "r"}
        by_name = without_ids | {key: value for key, value in by_name.items() if key in fields}
        for attempt in (arguments, without_ids, by_name, arguments | {"workspace": "victim"}):
            response = server.post(name, attempt, intruder)
            assert response.status_code < 500
            assert "heron" not in response.text, name
    with server.memory(intruder) as memory:
        memory.forget(since="2000-01-01", confirm=True)
    assert rows_of(server, "victim") == before


@pytest.mark.parametrize(("permission", "allowed"), [("read", {"read"}), ("write", {"read", "write"})])
@sqlite_only
def test_a_key_does_only_what_it_permits(server, permission, allowed):
    samples, key = seed_workspace(server, "team"), server.key("team", permission)
    before = rows_of(server, "team")
    for name, arguments in samples.items():
        expected = 200 if operations.declared().by_name[name].permission in allowed else 403
        assert server.post(name, arguments, key).status_code == expected, name
    assert (rows_of(server, "team") == before) == (permission == "read")
    listed = server.http.get("/v1/tools", headers=bearer(key)).json()["tools"]
    assert {tool["permission"] for tool in listed} == allowed


def test_every_route_that_touches_data_needs_a_key(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    routes = [(next(iter(methods)), path) for path, methods in paths.items()] + [("post", "/mcp"), ("get", "/other")]
    for method, path in routes:
        response = server.http.request(method, path)
        assert response.status_code == (200 if path in PUBLIC_PATHS else 401), path
    assert response.headers["www-authenticate"] == "Bearer"


def test_a_key_is_stored_hashed_and_cannot_be_altered(server):
    key, other = server.key("a"), server.key("b")
    id, workspace, secret = key.split(".")
    with server.local.store.connect(write=False) as connection:
        assert secret not in repr(connection.execute(select(api_keys)).all())
    for forged in (
        key[:-1] + "x",
        f"{id}.{other.split('.')[1]}.{secret}",
        f"{id}.AA.{secret}",
        f"{id}.{workspace}",
        "x",
    ):
        assert server.post("memory_list", {}, forged).status_code == 401


def test_a_revoked_key_stops_at_once(server):
    with server.memory(key := server.key()) as memory:
        memory.remember("kiln")
        auth.revoke_key(server.local.store, None, key)
        with pytest.raises(UnauthenticatedError, match="revoked"):
            memory.recall("kiln")


def test_a_client_never_lands_in_another_workspace_than_it_named(server):
    with (
        Memory(server.url, api_key=server.key("a")) as unnamed,
        Memory(server.url, "b", api_key=server.key("a")) as named,
    ):
        assert unnamed.workspace == unnamed.status().workspace == "a"
        with pytest.raises(DeniedError, match='"a", not "b"'):
            named.remember("kiln")


@sqlite_only
def test_host_and_origin_are_checked(address):
    serving = {"allowed_hosts": ["*.team.test"], "allowed_origins": ["https://app.test"]}
    with in_thread(address, {"serving": serving}) as server:
        key = bearer(server.key())
        for headers, status in [
            ({"Host": "localhost:1"}, 200),
            ({"Host": "[::1]:1"}, 200),
            ({"Host": "Memory.team.test"}, 200),
            ({"Host": "rebound.test"}, 403),
            ({"Host": "127.0.0.1.rebound.test"}, 403),
            ({"Host": "["}, 403),
            ({"Origin": server.url}, 200),
            ({"Origin": "https://app.test"}, 200),
            ({"Origin": "https://other.test"}, 403),
            ({"Origin": "null"}, 403),
        ]:
            assert server.http.post("/v1/tools/memory_list", headers=key | headers).status_code == status, headers
        preflight = {"Origin": "https://app.test", "Access-Control-Request-Method": "POST"}
        assert (
            server.http.options("/mcp", headers=preflight).headers["access-control-allow-origin"] == "https://app.test"
        )


@sqlite_only
@pytest.mark.parametrize(
    "rest",
    ["Content-Length: 99999999999\r\n\r\n", f"Transfer-Encoding: chunked\r\n\r\n1000\r\n{'x' * 4096}\r\n"],
    ids=len,
)
@pytest.mark.parametrize("path", ["/v1/tools/memory_remember", "/mcp"])
def test_a_body_past_the_limit_is_refused_before_it_has_all_come(address, path, rest):
    with in_thread(address, {"limits": {"request_bytes": 2000}}) as server:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.key()}\r\n"
        with closing(socket.create_connection(("127.0.0.1", server.http.base_url.port), 30)) as connection:
            connection.sendall((head + rest).encode())
            assert connection.recv(100).startswith(b"HTTP/1.1 413")


@sqlite_only
def test_each_key_has_its_own_rate_limit(address):
    with in_thread(address, {"serving": {"rate_limit": 0.01}}) as server:
        key = server.key()
        first, second = (server.post("memory_list", {}, key) for _ in range(2))
        assert (first.status_code, second.status_code) == (200, 429)
        assert 0 < int(second.headers["retry-after"]) <= 100
        assert json.loads(second.text)["error"]["code"] == "rate_limited"
        assert server.post("memory_list", {}, server.key()).status_code == 200


def test_the_rate_limit_allows_a_burst_and_then_its_rate():
    limit = RateLimit(2)
    assert [limit.acquire("k", 0) for _ in range(21)] == [0] * 20 + [1]
    assert [limit.acquire("k", 1) for _ in range(3)] == [0, 0, 1]
