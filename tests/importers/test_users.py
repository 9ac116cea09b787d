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


def test_a_traces_user_is_found_in_any_file_of_the_import(memory):
    whole = trace("A", on_request={"user.id": "a"})
    request, *others = whole["scopeSpans"][0]["spans"]
    write("in/1.jsonl", lines({"scopeSpans": [{"spans": others}]})), write("in/2.jsonl", lines(trace("Nobody's")))
    report = memory.import_path("in", write("later.jsonl", lines({"scopeSpans": [{"spans": [request]}]})))
    assert (scopes(memory), report.shared, report.scopes) == ({"A": "a"}, 0, {"a": 2})
    assert {entry.reason[:16] for entry in malformed(report)} == {"it names no user"}
    assert memory.import_path("in/2.jsonl", write("rows.csv", "content,user_id\nB,b")).shared == 0


def test_the_user_is_found_where_vendors_record_it(memory):
    attributes = [
        {"llm.invocation_parameters": json.dumps({"user": "0"})},
        {"llm.invocation_parameters": json.dumps({"safety_identifier": "1"})},
        {"llm.user": "2"},
        {"metadata.user_api_key_end_user_id": "3", "metadata.user_api_key_user_id": "staff"},
        {"langfuse.trace.metadata.langfuse_user_id": "4"},
        {"traceloop.association.properties.user_id": "5"},
        {"ai.telemetry.metadata.userId": "6"},
    ]
    memory.import_path(write("a.jsonl", lines(trace("unset", {"gen_ai.request.user": ""}))))
    memory.import_path(write("b.jsonl", lines(*(trace(str(n), named) for n, named in enumerate(attributes)))))
    path = write("c.jsonl", lines(trace("7", {"team": "7"}), trace("8", {"user.id": "8"})))
    memory.import_path(path, columns={"scope": "team"})
    assert scopes(memory) == {"unset": None} | {str(n): str(n) for n in range(9)}


def test_shared_copies_are_reported_and_can_be_erased(memory):
    write("a.csv", "content\nA"), write("b.csv", "content\nOf the team")
    assert memory.import_path("a.csv", "b.csv", dry_run=True).shared == 2
    memory.import_path("a.csv", "b.csv")
    report = memory.import_path("a.csv", scope="cy")
    assert (report.scopes, report.shared_copies) == ({"cy": 1}, [current(memory)[0].id])
    assert "--unshare" in report.notices[0]
    assert memory.import_path("a.csv", scope="cy", unshare=True, dry_run=True).shared_copies == report.shared_copies
    memory.forget(scope="cy", confirm=True)
    memory.import_path("a.csv", scope="cy", unshare=True)
    assert scopes(memory) == {"Of the team": None} and memory.import_path("a.csv", scope="cy").notices == []


def test_rows_that_were_shared_move_to_their_users_only_on_request(memory):
    path = write("a.csv", "content,user_id\nA,a\nForgotten,b")
    memory.import_path(path, columns={"scope": ""}), memory.forget(current(memory)[1].id)
    assert "shared 1 of" in memory.import_path(path).notices[-1] and scopes(memory) == {"A": None}
    memory.import_path(path, unshare=True)
    assert [(episode.content, episode.scope) for episode in current(memory)] == [("A", "a")]
    assert not any("--unshare" in notice for notice in memory.import_path(path).notices)


def test_a_table_of_users_in_a_text_file_is_not_a_shared_document(memory):
    memory.import_path(write("a.txt", "user_id\tnote\tmore\na\tA\nb\tB\tx\n", "utf-16", "\r\n"))
    assert scopes(memory) == {"A": "a", "B": "b"}
    path = write("b.txt", "Absender\tAnliegen\na@example.com\tC\nb@example.com\tD\n")
    with pytest.raises(InvalidError, match="--column content=NAME"):
        memory.import_path(path)
    assert memory.import_path(path, format="text").added == {"document": 1}
    assert memory.import_path(path).unchanged == 1


def test_a_column_of_several_peoples_addresses_is_refused_until_it_is_settled(memory):
    def table(*values):
        return write("a.csv", "Kontakt;text\n" + "".join(f"{value};Hi\n" for value in values))

    for values in (["a@example.com"] * 1500 + ["Bo <b@example.com>"], ["+49 30 901820", "(415) 555-0134"]):
        with pytest.raises(InvalidError, match="--column scope=Kontakt"):
            memory.import_path(table(*values))
    assert memory.import_path(table("0171 2345678", "0171 2345679"), columns={"scope": "Kontakt"}).shared == 0
    for values in (["a@example.com"] * 2, ["01.02.2026 09", "02.02.2026 10"], ["1767600000", "1767600001"]):
        assert memory.import_path(table(*values), dry_run=True).shared == 2


@pytest.mark.parametrize(
    "record",
    [
        {"id": "1", "memory": "A", "user_id": "a"},
        {"user_id": "a", "messages": [{"role": "user", "content": "A"}]},
        trace("A", {"user.id": "a"}),
    ],
)
def test_each_formats_shared_copies_are_replaced(memory, record):
    path = write("a.jsonl", lines(record))
    shared = memory.import_path(path, columns={"scope": ""}).shared
    memory.import_path(path, unshare=True)
    assert shared and [episode.scope for episode in current(memory)] == ["a"] * shared
