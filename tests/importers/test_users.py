"""Traces and other products' exports that hold the records of several users."""

import json

import pytest

from erstwhile import InvalidError
from tests.importers.files import current, dump, lines, malformed, write
from tests.importers.test_products import claude_chat, claude_message
from tests.importers.test_runs import pairs
from tests.support import contents, sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def memory(keywords_only):
    return keywords_only


def scopes(memory):
    return {episode.content: episode.scope for episode in current(memory, type="message")}


def trace(text, on_request=None, on_model=None, on_resource=None):
    """A web request's span, a model call that asks `text`, and a tool call."""
    asked = {"llm.input_messages.0.message.content": text} | (on_model or {})
    spans = [
        {"traceId": text, "spanId": str(number), "name": "step", "attributes": pairs(attributes)}
        for number, attributes in enumerate([on_request or {}, asked, {"gen_ai.tool.name": "fire"}])
    ]
    return {"resource": {"attributes": pairs(on_resource or {})}, "scopeSpans": [{"spans": spans}]}


def test_a_trace_is_recalled_only_for_its_user(memory):
    traces = [
        trace("kiln a", on_request={"user.id": "a", "process.user.id": "root"}),
        trace("kiln b", on_model={"langfuse.user.id": "b"}),
        trace("kiln c", on_model={"metadata": json.dumps({"userId": "c"})}),
        trace("kiln d", on_resource={"enduser.id": "d"}),
        trace("kiln of nobody"),
        trace("kiln of two", on_request={"user.id": "a"}, on_model={"user.id": "b"}),
    ]
    report = memory.import_path(write("a.jsonl", lines(*traces)))
    assert scopes(memory) == {f"kiln {user}": user for user in "abcd"}
    assert [episode.scope for episode in current(memory, type="event")] == list("abcd")
    assert {entry.reason[:17] for entry in malformed(report)} == {"it names no user,", "its spans name se"}
    assert '"user.id" was read as the scope' in report.notices[0]
    assert {hit.scope for hit in memory.recall("kiln", scope="b")} == {"b"}
    assert memory.import_path("a.jsonl", scope="rest").added == {"message": 1, "event": 1}


def test_traces_that_name_no_user_are_shared(memory):
    memory.import_path(write("a.jsonl", lines(trace("A", {"db.user": "app", "user_agent.original": "curl"}))))
    assert scopes(memory) == {"A": None}


@pytest.mark.parametrize(("column", "scope"), [("user.email", "a@example.com"), ("team", "red"), ("", None)])
def test_an_attribute_that_may_be_a_user_is_refused_until_it_is_settled(memory, column, scope):
    path = write("a.jsonl", lines(trace("A", {"user.email": "a@example.com", "team": "red"})))
    with pytest.raises(InvalidError, match=r"--column scope=user\.email"):
        memory.import_path(path)
    with pytest.raises(InvalidError, match="no such column"):
        memory.import_path(path, columns={"scope": "missing"})
    assert memory.import_path(path, columns={"scope": column}).skipped == []
    assert scopes(memory) == {"A": scope}


def test_a_mem0_memory_without_a_user_is_not_shared_among_users(memory):
    owners = [{"user_id": 7}, {"metadata": {"user_id": "b"}}, {"user_id": None, "agent_id": "bot"}, {"run_id": "r"}]
    path = dump("a.json", [{"id": str(n), "memory": f"M{n}"} | owner for n, owner in enumerate(owners)])
    assert ["--scope" in entry.reason for entry in memory.import_path(path).skipped] == [True, True]
    assert [(episode.content, episode.scope) for episode in current(memory)] == [("M0", "7"), ("M1", "b")]
    memory.import_path(dump("b.json", [{"id": "9", "memory": "Of an agent", "agent_id": "bot"}]))
    assert contents(memory.list().episodes) == ["Of an agent"]


@pytest.mark.parametrize(
    ("accounts", "members", "expected"), [("aa", "a", [None] * 2), ("ab", "", [*"ab"]), ("aa", "ab", [*"aa"])]
)
def test_a_claude_export_of_an_organisation_is_divided_by_account(memory, accounts, members, expected):
    chats = [
        claude_chat(claude_message("1", "human", f"Chat {n}")) | {"uuid": str(n), "account": {"uuid": account}}
        for n, account in enumerate(accounts)
    ]
    dump("in/conversations.json", chats), dump("in/users.json", [{"uuid": member} for member in members])
    memory.import_path("in")
    assert list(scopes(memory).values()) == expected


def test_flattened_and_renamed_user_fields_are_the_scope(memory):
    write("in/a.csv", "content,metadata.user_id\nA,a")
    write("in/b.jsonl", lines({"safety_identifier": "b", "messages": [{"role": "user", "content": "B"}]}))
    memory.import_path("in")
    assert scopes(memory) == {"A": "a", "B": "b"}


def test_sharing_slacks_direct_messages_is_reported(memory):
    dump("in/dms.json", [{"id": "D1", "members": ["U1", "U2"]}])
    dump("in/D1/2026-01-05.json", [{"type": "message", "ts": "1767600000.1", "text": "Hi", "user": "U1"}])
    (notice,) = memory.import_path("in", dry_run=True).notices
    assert "imported as shared" in notice and memory.import_path("in", scope="me").notices == []
