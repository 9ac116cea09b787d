"""What a trace credits, and which of its calls are learned."""

import pytest

from erstwhile import operations
from erstwhile.traces.memory_calls import is_memory_tool
from tests.support import sqlite_only

FAILED = {"tool": "refund", "error": "the customer is not verified"}


def counts(memory):
    return [(lesson.helpful, lesson.harmful) for lesson in memory.lessons() if lesson.form != "command"]


@sqlite_only
def test_memory_calls_are_not_learned(memory):
    calls = ["experience_retrieve", "find_order", "mcp__erstwhile__kv_get", "refund", "mcp__notes__memory_remember"]
    for _ in range(2):
        memory.record(goal="Refund the order", tool_graph=calls, outcome="success")
        memory.record(goal="Recall it", tool_graph=[{"tool": "memory_recall", "error": "no k"}], outcome="success")
    memory.consolidate()
    suggestion = memory.suggest("Refund the order", ["experience_retrieve"])
    assert ([tool.tool for tool in suggestion.next], suggestion.notices) == (["find_order", "refund"], [])
    assert [[node.op for node in plan.nodes] for plan in memory.plans()] == [["find_order", "refund"]]
    assert [competence.required_tools for competence in memory.competences()] == [["find_order", "refund"]]


def test_every_tool_that_a_model_is_offered_is_known_as_ours():
    assert all(is_memory_tool(tool.name) for tool in operations.select(operations.AGENT_GROUPS))
    assert not any(map(is_memory_tool, ["vector_search", "memory_usage"]))


@sqlite_only
def test_a_lesson_that_runs_ignore_earns_no_credit(memory):
    def record(calls, outcome="success"):
        retrieval = memory.retrieve("refund a customer who is not verified").retrieval_id
        memory.record(goal="Refund", tool_graph=calls, outcome=outcome, retrieval_ids=[retrieval])

    memory.record(goal="Refund", tool_graph=[FAILED, "verify_identity", "refund"], outcome="success")
    for calls in [["send_voucher"], ["refund"], ["refund", "verify_identity"]] * 4:
        record(calls)
    record([FAILED], "failure")
    assert counts(memory) == [(0, 0)]
    record(["verify_identity", "refund"])
    assert counts(memory) == [(1, 0)]


def shell(command):
    return {"tool": "Bash", "args": {"command": command}}


@sqlite_only
@pytest.mark.parametrize(
    ("text", "ignoring", "following"),
    [
        ("Always call check_stock before place_order.", ["place_order", "check_stock"], ["check_stock", "place_order"]),
        ("Call validate when a form is long.", ["submit"], ["validate", "submit"]),
        ("Use search_docs instead of web_search.", ["search_docs", "web_search"], ["search_docs"]),
        ("Never call drop_table here.", ["drop_table"], ["archive_table"]),
        ("Run `make check` to test.", [shell("pytest")], [shell("cd app && make check")]),
        ("Never call refund before verify_identity.", ["refund", "verify_identity"], ["verify_identity", "refund"]),
        ("Don't call refund without calling verify_identity.", ["refund"], ["verify_identity", "refund"]),
        ("Keep replies short, and use the customer's name.", None, ["reply"]),
    ],
)
def test_a_written_lesson_about_a_call_is_credited_only_if_followed(memory, text, ignoring, following):
    memory.learn(text)
    for calls in filter(None, [ignoring, following]):
        retrieval = memory.retrieve(text).retrieval_id
        memory.record(goal="Work", tool_graph=calls, outcome="success", retrieval_ids=[retrieval])
        assert counts(memory) == [(int(calls is following), 0)]


def test_credit_moves_with_a_traces_outcome_but_not_away_from_feedback(memory):
    memory.learn("Keep replies short.")
    rated, unrated = (memory.retrieve("short replies").retrieval_id for _ in range(2))
    memory.feedback(rated, True)
    run = {"goal": "Reply", "tool_graph": ["reply"], "retrieval_ids": [rated, unrated], "key": "chat-1"}
    memory.record(outcome="success", **run)
    id = memory.record(outcome="failure", **run)
    assert counts(memory) == [(1, 1)]
    memory.set_outcome(id, "success")
    assert counts(memory) == [(2, 0)]


@sqlite_only
def test_a_lesson_that_a_wrong_outcome_retired_is_restored(open_memory):
    memory = open_memory(config={"task_memory": {"retrieval_algo": "ReMe"}})
    memory.learn("Keep replies short.")
    for outcome in ("success", "success", "failure", "failure", "failure"):
        retrieval = memory.retrieve("short replies").retrieval_id
        id = memory.record(goal="Reply", tool_graph=["reply"], outcome=outcome, retrieval_ids=[retrieval])
    assert memory.retrieve("short replies").retrieved_memory == []
    memory.set_outcome(id, "success")
    assert [lesson.helpful for lesson in memory.retrieve("short replies").retrieved_memory] == [3]
