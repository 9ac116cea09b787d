"""A scoped key gets the same replies whether or not other scopes exist, and changes nothing of theirs."""

import json
import re
from itertools import count, islice

import pytest
from websockets.sync.client import connect

from erstwhile import UnauthenticatedError, auth, operations
from erstwhile.operations import fixed_scope
from erstwhile.web.pages import all_pages
from tests.defaults.test_scopes import OWNER, PRIVATE, call, fill, reads
from tests.server.test_routes import frames, over_mcp
from tests.serving import bearer, in_thread
from tests.support import invoke, sample_arguments, sqlite_only

MINE = "caller"
EVENT = {"event_type": "note", "emitting_agent_id": "a"}
# Random ids, positions in the log, and scores, which depend on how common a term is in the workspace.
VARYING = re.compile(
    r"(?:ep|mem|run|ret|doc|json)_[0-9a-z_]{9,}|\"why\":\{.*?\}"
    r"|(?i:cursor|through|position|turn|score)\\?\"?[:= ]+\\?\"?[\w.:-]+"
)


@pytest.fixture
def server(address, clock, tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files" / "report.txt").write_text(PRIVATE)
    config = {"serving": {"mcp_tools": "all", "rate_limit": 0, "folders": {"team": str(tmp_path / "files")}}}
    with in_thread(address, config, clock) as served:
        yield served


@pytest.fixture
def theirs(server, open_memory):
    """The ids of another scope's records."""
    memory = open_memory(workspace="team")
    ids = fill(memory, OWNER, PRIVATE)
    memory.archive(archived := memory.create_stream(PRIVATE, scope=OWNER).id, scope=OWNER)
    running = call(memory, "runs_start", agent=PRIVATE, scope=OWNER)["id"]
    memory.remember(f"More {PRIVATE}, not yet enriched or consolidated.", scope=OWNER)
    return ids | {"archived": archived, "running": running}


def exported(server, scope):
    with server.memory(server.key(scope=scope)) as memory:
        return list(memory.export())


def attempts(name, samples, theirs):
    """Arguments for an operation that aim at another scope's records in each way that it can, then ordinary ones."""
    fields, sample = operations.declared().by_name[name].input.model_fields, samples[name]
    bare = {field: value for field, value in sample.items() if field != "memoryId"}
    aims = {
        "id": [theirs[kind] for kind in ("episode", "fact", "running")],
        "memory_id": [theirs["stream"], theirs["archived"]],
        "swarm_id": [f"{PRIVATE}-swarm"] * (name != "episodic_append_event"),
        "stream": [theirs["stream"], f"{PRIVATE}-swarm"],
        "parent_run_id": [theirs["running"]],
        "key": ["medicine"],
    }
    if name == "runs_start":
        # A caller chooses a run's id, and so has to be told if it is taken. The same goes for a swarm's.
        bare, aims["id"] = {"agent": "a"}, []
    yield from (bare | {field: value} for field, values in aims.items() if field in fields for value in values)
    if aimed := reads(theirs).get(name):
        yield aimed
    yield sample | ({"request_id": f"{PRIVATE}-1"} if name == "memory_remember" else {})


def test_every_operation_replies_as_if_no_other_scope_existed(server, theirs):
    assert server.post("memory_status", {}, server.key(scope=MINE)).json()["pending"] == 0
    server.post("memory_flush", {}, server.key())
    with server.memory(server.key("solo")) as solo:
        # The default stream and the schedule belong to the workspace.
        solo.forget(solo.remember("Creates the default stream."))
        solo.consolidate()
    before, transcripts = exported(server, OWNER), []
    for workspace in ("team", "solo"):
        key = server.key(workspace, scope=MINE)
        with server.memory(key) as memory:
            samples = sample_arguments(memory.create_stream("Kiln").id, memory.remember("Marit uses Redis."))
            memory.append(swarm_id="mine", payload="kiln", **EVENT)
        assert samples.keys() == operations.declared().by_name.keys()
        samples["runs_finish"] |= {"trace_id": theirs["episode"]}
        samples["memory_remember"] |= {"type": "observation", "metadata": {"based_on_episodes": [theirs["episode"]]}}
        calls = [(name, arguments) for name in samples for arguments in attempts(name, samples, theirs)]
        calls.append(("memory_forget", {"id": samples["runs_start"]["id"]}))
        calls.append(("memory_forget", {"scope": MINE, "confirm": True}))
        replies = []
        for name, arguments in calls:
            response = server.post(name, arguments, key)
            assert response.status_code < 500
            assert (response.status_code == 403) != fixed_scope.allows(operations.find(name)), response.text
            text = VARYING.sub("…", response.text).replace(workspace, "").replace("team", "")
            replies.append((name, VARYING.sub("…", json.dumps(arguments)), text))
        transcripts.append(replies)
    for among_others, alone in zip(*transcripts, strict=True):
        assert among_others == alone
    assert exported(server, OWNER) == before


@sqlite_only
def test_every_operation_denies_another_scope_and_all_scopes(server):
    key, samples = server.key(scope=MINE), sample_arguments("mem_1", "ep_1")
    for name, arguments in samples.items():
        assert server.post(name, arguments | {"all_scopes": True}, key).status_code == 403, name
        if "scope" in operations.find(name).input.model_fields:
            assert server.post(name, arguments | {"scope": OWNER}, key).status_code == 403, name
    for batch in ([{"content": "x", "scope": OWNER}], json.dumps([{"content": "x", "scope": OWNER}])):
        assert server.post("memory_remember", {"episodes": batch}, key).status_code == 403
    assert server.post("memory_list", {"all_scopes": "true"}, key).status_code == 403
    assert server.post("memory_export", {"salvage": True}, key).status_code == 403
    # Leaving everything out is still no request to erase the scope.
    assert server.post("memory_forget", {"confirm": True}, key).status_code == 400
    listed = {tool["name"] for tool in server.http.get("/v1/tools", headers=bearer(key)).json()["tools"]}
    whole = {"memory_consolidate", "memory_import", "memory_reindex", "memory_check", "memory_scan"}
    assert operations.declared().public.keys() - listed == whole


def test_it_reads_shared_records_and_changes_only_its_own(server):
    with server.memory() as operator, server.memory(server.key(scope=MINE)) as memory:
        shared = operator.remember("The shop opens at nine.")
        taken = operator.append(swarm_id="taken", payload=PRIVATE, scope=OWNER, **EVENT).memory_id
        own = memory.remember(["I go to the shop.", {"content": "I like the shop.", "scope": MINE}])
        assert {hit.id for hit in memory.recall("shop")} == {shared, *own}
        assert (memory.status().episodes, operator.get(own[0]).scope) == (3, MINE)
        assert memory.call("memory_forget", {"id": shared})["error"]["code"] == "not_found"
        joining = memory.call("episodic_append_event", EVENT | {"swarmId": "taken", "payload": 1})
        assert (joining["error"]["code"], operator.stream(taken).scope) == ("denied", OWNER)


def test_its_export_restores_its_own_records_and_no_others(server, theirs, open_memory, tmp_path):
    fill(open_memory(workspace="team"), MINE, "lactase")
    (path := tmp_path / "mine.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in exported(server, MINE)))
    assert [text for text in (OWNER, PRIVATE, *theirs.values()) if text in path.read_text()] == []
    original, restored = open_memory(workspace="team"), open_memory(workspace="restored")
    restored.import_path(path)
    assert restored.list(scope=MINE).episodes == original.list(scope=MINE).episodes
    assert [fact.id for fact in restored.facts(scope=MINE)] == [fact.id for fact in original.facts(scope=MINE)] != []
    assert restored.check().problems == []


def test_erasing_a_scope_removes_its_keys_unless_one_of_them_asked(server):
    with server.memory() as operator, server.memory(server.key(scope=MINE)) as memory:
        other = server.key(scope=OWNER)
        memory.remember("kiln")
        assert memory.forget(scope=MINE, confirm=True).forgotten == 1
        assert memory.list().episodes == []
        operator.forget(scope=MINE, confirm=True)
        with pytest.raises(UnauthenticatedError):
            memory.list()
    assert server.post("memory_list", {}, other).status_code == 200
    assert [key.scope for key in auth.list_keys(server.local.store, None)] == [None, OWNER]


def test_checking_a_key_takes_one_statement(server, statements_keep_to_the_rules_of_citus):
    key = server.key(scope=MINE)
    statements_keep_to_the_rules_of_citus.clear()
    assert auth.authenticate(server.local.store, key).scope == MINE
    assert len(statements_keep_to_the_rules_of_citus) == (server.local.store.engine.dialect.name == "postgresql")


@sqlite_only
def test_the_command_creates_and_lists_a_scoped_key(shell):
    assert json.loads(invoke("keys", "create", "--scope", MINE, "--json").stdout)["scope"] == MINE
    assert f'scope "{MINE}"' in invoke("keys", "list").stdout
    assert "empty" in invoke("keys", "create", "--scope", "", code=2).output


@sqlite_only
def test_the_other_interfaces_keep_to_the_scope(server, theirs):
    key = server.key(scope=MINE)
    mine = server.post("episodic_append_event", EVENT | {"swarmId": "clinic", "payload": "lactase"}, key)
    assert mine.status_code == 403
    server.post("episodic_append_event", EVENT | {"swarmId": "mine", "payload": "lactase"}, key)
    for check in (check_events, check_mcp, check_websocket, check_pages):
        check(server, key, theirs)


def check_events(server, key, theirs):
    with server.http.stream("GET", "/v1/events?cursor=0", headers=bearer(key)) as response:
        for payload, scope in [(PRIVATE, OWNER), ("later", MINE)]:
            server.post(
                "episodic_append_event", EVENT | {"swarmId": "both", "payload": payload, "scope": scope}, server.key()
            )
        assert [json.loads(frame["data"])["payload"] for frame in islice(frames(response), 1, 3)] == [
            "lactase",
            "later",
        ]
    for query, status in [("all_scopes=true", 403), (f"scope={OWNER}", 403), (f"memoryId={theirs['stream']}", 404)]:
        assert server.http.get(f"/v1/events?{query}", headers=bearer(key)).status_code == status


def aimed_reads(theirs):
    return {name: arguments for name, arguments in reads(theirs).items() if PRIVATE not in json.dumps(arguments)}


def check_mcp(server, key, theirs):
    async def scenario(client):
        listed = {tool.name for tool in (await client.list_tools()).tools}
        assert listed == {name for name, tool in operations.declared().public.items() if fixed_scope.allows(tool)}
        aimed = sample_arguments(theirs["stream"], theirs["episode"]) | aimed_reads(theirs)
        for name in operations.declared().public:
            assert PRIVATE not in (await client.call_tool(name, aimed[name])).model_dump_json(), name
        assert (await client.call_tool("memory_list", {"scope": OWNER})).structured_content["error"]["code"] == "denied"

    over_mcp(server, key, scenario)


def check_websocket(server, key, theirs):
    ids = count()

    def send(socket, method, **params):
        socket.send(json.dumps({"id": next(ids), "method": method, "params": params}))
        return socket.recv(30)

    with connect(f"ws{server.url[4:]}/v1/agent", proxy=None) as socket:
        assert '"denied"' in send(socket, "run.start", key=key, agent="a", scope=OWNER)
    with connect(f"ws{server.url[4:]}/v1/agent", proxy=None) as socket:
        assert f'"scope": "{MINE}"' in send(socket, "run.start", key=key, agent="a")
        assert "lactase" in send(socket, "memory.call", tool="memory_recall", args={"query": "lactase"})
        aimed = aimed_reads(theirs) | {"memory_export": {}, "memory_status": {}}
        for name, arguments in aimed.items():
            assert PRIVATE not in send(socket, "memory.call", tool=name, args=arguments), name
        assert PRIVATE not in send(socket, "files.read", path="report.txt")
        assert json.loads(send(socket, "run.finish"))["result"]["scope"] == MINE


def check_pages(server, key, theirs):
    server.http.post("/ui/sign-in", data={"key": key})
    csrf = re.search(r'name="csrf" value="(\w+)"', server.http.get("/").text)[1]
    before = exported(server, OWNER)
    for path in (page.path for page in all_pages() if page.method == "GET" and not page.public):
        if "{" in path:
            for id in theirs.values():
                response = server.http.get(re.sub(r"\{.*\}", id, path), follow_redirects=True)
                assert (response.status_code, PRIVATE in response.text) == (404, False), path
        else:
            for query in ("", "?q=takes&name=Marit&archived=1"):
                response = server.http.get(path + query, follow_redirects=True)
                assert (response.status_code in (200, 404), PRIVATE in response.text) == (True, False), path
    assert "lactase" in server.http.get("/ui/search").text
    assert server.http.get(f"/ui/search?scope={OWNER}").status_code == 403
    for action in ("pin", "helpful", "retract", "forget", "rename", "archive", "unarchive", "consolidate"):
        for id in (theirs["fact"], theirs["stream"]):
            form = {"csrf": csrf, "id": id, "title": "x"}
            assert server.http.post(f"/ui/do/{action}", data=form).status_code in (403, 404), action
    assert exported(server, OWNER) == before
