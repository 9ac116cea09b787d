import json

import pytest

from tests.support import refund


def tool_calls(*calls, **more):
    listed = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for id, name, args in calls
    ]
    return {"role": "assistant", "content": None, "tool_calls": listed, **more}


def tool_result(id, content, **more):
    return {"role": "tool", "tool_call_id": id, "content": content, **more}


def trace(memory, *messages, **fields):
    return memory.get(memory.record(list(messages) or None, **{"outcome": "success"} | fields)).payload


def edges(trace, kind):
    return {(edge["from"], edge["to"]) for edge in trace["edges"] if edge["kind"] == kind}


OPENAI = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Where are my parcels?"},
    tool_calls(("a", "find_user", {"email": "x@example.com"})),
    tool_result("a", '{"user": "u_17", "email": "x@example.com", "parcels": ["P-1", "P-2"]}'),
    tool_calls(("b", "track", {"parcel": "P-1"}), ("c", "track", {"parcel": "P-2"})),
    tool_result("b", "Error: parcel P-1 is lost"),
    tool_result("c", "at depot D-9"),
    tool_calls(("d", "notify", {"to": "x@example.com", "depot": "D-9"})),
    tool_result("d", "sent"),
]


def as_anthropic(message):
    if message["role"] == "tool":
        content = [{"type": "text", "text": message["content"]}]
        return {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}],
        }
    uses = [
        {
            "type": "tool_use",
            "id": call["id"],
            "name": call["function"]["name"],
            "input": json.loads(call["function"]["arguments"]),
        }
        for call in message.get("tool_calls", ())
    ]
    return {"role": message["role"], "content": uses or [{"type": "text", "text": message["content"]}]}


def test_order_gives_control_edges_and_values_give_data_edges(memory):
    recorded = trace(memory, *OPENAI)
    assert recorded["goal"] == "Where are my parcels?"
    assert edges(recorded, "control") == {("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")}
    # The address was an argument before any result held it.
    assert edges(recorded, "data") == {("a", "b"), ("a", "c"), ("c", "d")}
    assert [call.get("error") for call in recorded["tool_graph"]] == [None, "parcel P-1 is lost", None, None]
    assert "Be brief" not in json.dumps(recorded)


def test_both_chat_formats_give_the_same_trace(memory):
    assert trace(memory, *map(as_anthropic, OPENAI)) == trace(memory, *OPENAI)


def test_a_result_belongs_to_the_nearest_call_with_its_id(memory):
    recorded = trace(
        memory,
        tool_calls(("0", "lost", {})),
        {"role": "user", "content": "Well?"},
        tool_calls(("0", "b", {})),
        tool_result("0", "B"),
    )
    assert [(call["tool"], call.get("result")) for call in recorded["tool_graph"]] == [("lost", None), ("b", "B")]


def test_timings_come_from_messages_or_from_the_slowest_chain(memory):
    chat = trace(
        memory,
        tool_calls(("a", "x", {}), timestamp="2026-01-01T00:00:00Z"),
        tool_result("a", "", timestamp="2026-01-01T00:00:02Z"),
    )
    assert (chat["duration_ms"], chat["tool_graph"][0]["duration_ms"]) == (2000, 2000)
    graph = [
        {"id": "join", "tool": "z", "depends_on": ["slow", "quick"], "duration_ms": 1},
        {"id": "slow", "tool": "x", "duration_ms": 50},
        {"id": "quick", "tool": "y", "duration_ms": 5},
    ]
    stated = trace(memory, tool_graph=graph)
    assert (stated["duration_ms"], [call["id"] for call in stated["tool_graph"]]) == (51, ["slow", "quick", "join"])


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ({"result": "Errors: 0, warnings: 2"}, None),
        ({"result": {"status": "failed", "job": 3}}, None),
        ({"result": "Error: odd", "status": "success"}, None),
        ({"result": '{"ok": false, "error": {"message": "no quota"}}'}, "no quota"),
        ({"result": "Traceback (most recent call last):\n  File x\nKeyError: 'a'"}, "KeyError: 'a'"),
        ({"status": "failed", "result": "Exit code 1\nbuilding\nfatal: no remote\ndone"}, "no remote"),
        ({"status": "timeout"}, "timeout"),
    ],
)
def test_errors_are_detected_in_results(memory, call, error):
    assert trace(memory, tool_graph=[{"tool": "t"} | call])["tool_graph"][0].get("error") == error


def test_credentials_are_masked_everywhere(memory):
    secret = "DB_PASSWORD=made-up-value-123"
    messages = [
        {"role": "user", "content": secret},
        tool_calls(("a", "sh", {"cmd": secret})),
        tool_result("a", f"Error: {secret} HOST=db"),
    ]
    memory.record(messages, outcome="failure", environment={"api_key": "made-up-value-123"}, metadata={"note": secret})
    memory.consolidate()
    stored = json.dumps(list(memory.export()))
    assert "made-up-value" not in stored
    assert "HOST=db" in stored


def test_a_key_keeps_one_version_of_a_run(memory):
    def record(calls, key):
        return memory.record(tool_graph=calls, goal="Refund", outcome="success", key=key)

    assert record(refund(1)[:2], "run") == record(refund(1)[:2], "run")
    record(refund(2), "other")
    memory.consolidate()
    record(refund(1), "run")
    memory.consolidate()
    assert [entry.support for entry in [*memory.competences(), *memory.plans()]] == [2, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "messages or tool_graph is required"),
        ({"messages": [{"role": "robot"}]}, 'messages[0]: role "robot"'),
        ({"messages": [{"role": "assistant", "tool_calls": [{"function": {}}]}]}, "needs a name"),
        ({"tool_graph": [{"id": "a", "tool": "x", "depends_on": ["b"]}]}, 'names "b"'),
        ({"tool_graph": [{"id": "a", "tool": "x", "depends_on": ["a"]}]}, "dependency cycle"),
        ({"tool_graph": [{"id": "a", "tool": "x"}] * 2}, "two calls"),
        ({"tool_graph": [{"tool": "x", "status": "sucess"}]}, 'tool_graph[0].status "sucess"'),
        ({"tool_graph": ["x"], "outcome": "won"}, "outcome"),
        ({"tool_graph": [{"tool": "x", "result": "y" * 2000}]}, "limits.document_bytes"),
    ],
)
def test_a_bad_trace_is_rejected_and_nothing_is_stored(open_memory, arguments, message):
    memory = open_memory(config={"limits": {"document_bytes": 1000}})
    assert message in memory.call("experience_record", {"outcome": "success"} | arguments)["error"]["message"]
    assert memory.status().episodes == 0
