"""Other products' files. docs/reference/formats.md names the sources of their layouts."""

import json
import os

import pytest

from tests.importers.files import conversation, current, dump, lines, stored_messages, write, zipped
from tests.support import contents, sqlite_only

pytestmark = sqlite_only

ROOT = "00000000-0000-4000-8000-000000000000"


@pytest.fixture
def memory(keywords_only):
    return keywords_only


def claude_message(id, sender, text, **more):
    time = f"2026-03-15T10:0{id}:00.123456Z"
    blocks = [{"type": "text", "text": text, "citations": []}]
    return {"uuid": id, "sender": sender, "text": text, "content": blocks, "created_at": time, "files": []} | more


def claude_chat(*messages):
    return {"uuid": "c1", "name": "Glazes", "summary": "", "account": {"uuid": "a1"}, "chat_messages": list(messages)}


def test_a_claude_export_gives_messages_attachments_projects_and_memory(memory):
    pasted = {"file_name": "", "file_size": 9, "file_type": "txt", "extracted_content": "I am a welder."}
    blocks = [
        {"type": "thinking", "thinking": "Hmm."},
        {"type": "tool_use", "name": "web_search", "input": {"query": "celadon"}},
        {"type": "tool_result", "name": "web_search", "content": [{"type": "text", "text": "Ten results"}]},
        {"type": "text", "text": "Celadon."},
    ]
    chat = claude_chat(
        claude_message("1", "human", "Which glaze?", attachments=[pasted]),
        claude_message("2", "assistant", "Hmm. Celadon.", content=blocks),
        claude_message("3", "human", "Thanks.", content=[]),
    )
    notes = {"uuid": "d1", "filename": "cones.md", "content": "Cone 6.", "created_at": "2026-01-02T00:00:00Z"}
    dump("data/conversations.json", [chat]), dump("data/users.json", [{"uuid": "a1", "full_name": "Ada"}])
    dump("data/projects/p1.json", {"uuid": "p1", "name": "Kiln", "prompt_template": "Use metric.", "docs": [notes]})
    dump(
        "data/memories.json",
        [{"account_uuid": "a1", "conversations_memory": "Ada is a potter.", "project_memories": {}}],
    )
    assert not any(entry.malformed for entry in memory.import_path(zipped("data")).skipped)
    assert stored_messages(memory) == [
        ("user", "Which glaze?\n[file: pasted text]"),
        ("assistant", "Celadon."),
        ("user", "Thanks."),
    ]
    first = current(memory)[0]
    assert (first.channel, first.timestamp.minute, first.metadata) == (
        "Glazes",
        1,
        {"conversation_id": "c1", "role": "user"},
    )
    assert contents(current(memory, type="document")) == ["I am a welder.", "Use metric.", "Cone 6."]
    assert contents(current(memory, type="observation")) == ["Ada is a potter."]
    assert memory.import_path("data", format="claude-ai").added == {}


@pytest.mark.parametrize(("leaf", "answer"), [(None, "Tenmoku."), ("2", "Celadon.")])
def test_a_claude_conversation_gives_its_current_branch(memory, leaf, answer):
    chat = claude_chat(
        claude_message("1", "human", "Which glaze?", parent_message_uuid=ROOT),
        claude_message("2", "assistant", "Celadon.", parent_message_uuid="1"),
        claude_message("3", "assistant", "Tenmoku.", parent_message_uuid="1"),
    )
    report = memory.import_path(dump("a.json", [chat | {"current_leaf_message_uuid": leaf}]))
    assert stored_messages(memory) == [("user", "Which glaze?"), ("assistant", answer)]
    assert [entry.reason for entry in report.skipped] == ["on a branch that was not kept"]


def test_the_mcp_memory_servers_graph_gives_observations_and_facts(memory):
    ada = {"name": "Ada_Byron", "entityType": "person", "observations": ["Fires on Fridays", "Prefers celadon"]}
    entities = [ada, {"name": "kiln_api", "entityType": "service", "observations": []}]
    relations = [{"from": "Ada_Byron", "to": "kiln_api", "relationType": "works_on"}]
    graph = [*({"type": "entity"} | entity for entity in entities), {"type": "relation"} | relations[0]]
    os.utime(write("memory.json", lines(*graph).rstrip()), (1_700_000_000, 1_700_000_000))
    assert "no times" in memory.import_path("memory.json").notices[0]
    assert current(memory)[0].timestamp.year == 2023
    assert contents(current(memory, type="observation")) == [
        "Ada Byron (person): Fires on Fridays",
        "Ada Byron (person): Prefers celadon",
        "kiln_api (service)",
        "Ada Byron works on kiln_api",
    ]
    memory.consolidate()
    assert ("Ada Byron", "kiln_api") in [(fact.subject, fact.object) for fact in memory.facts()]
    ada["observations"].append("Moved to Leeds")
    assert memory.import_path(dump("graph.json", {"entities": entities, "relations": relations})).added == {
        "observation": 1
    }


def test_a_split_chatgpt_export_gives_only_what_was_said(memory):
    widget = {"metadata": {"model_dil_v2": {"fallbackMarkdown": "Cone 6."}}}
    first = conversation(
        "a",
        ("user", "How hot?"),
        ("assistant", {"content_type": "model_editable_context", "model_set_context": "Ada is a potter."}),
        ("assistant", "I'll look that up.", {"metadata": {"is_thinking_preamble_message": True}}),
        ("assistant", {"content_type": "code", "text": "print(6)"}, {"recipient": "python"}),
        ("tool", {"content_type": "execution_output", "text": "6"}),
        ("assistant", {"content_type": "reasoning_recap", "content": "Thought for 3s"}),
        ("assistant", "<Card value={6}/>", widget),
    )
    (
        dump("export/conversations-000.json", [first]),
        dump("export/conversations-001.json", [conversation("b", ("user", "Hi"))]),
    )
    dump("export/message_feedback.json", [{"conversation_id": "a", "rating": "thumbs_up", "content": "{}"}])
    write("export/chat.html", "<p>How hot?"), dump("export/export_manifest.json", {"version": 1})
    assert not any(entry.malformed for entry in memory.import_path(zipped("export")).skipped)
    assert contents(current(memory)) == ["How hot?", "Cone 6.", "Hi"]


def test_a_slack_threads_edits_and_broadcasts_leave_one_current_copy_of_each_message(memory):
    parent = {"user": "U1", "text": "cone 5", "ts": "1700000000.000100", "thread_ts": "1700000000.000100"}
    reply = parent | {"subtype": "thread_broadcast", "text": "agreed", "ts": "1700000001.000100", "root": parent}
    changed = {"subtype": "message_changed", "ts": "1700000002.000100"}
    messages = [
        parent | {"reply_count": 2},
        reply,
        {"subtype": "bot_message", "bot_id": "B1", "username": "ci", "text": "fired", "ts": "1700000003.000100"},
        changed | {"message": parent | {"text": "cone 6"}, "previous_message": parent},
        changed | {"message": {"subtype": "tombstone", "text": "This message was deleted.", "ts": "1600000000.000100"}},
    ]
    memory.import_path(dump("kiln/2023-11-14.json", [{"type": "message"} | message for message in messages]))
    assert stored_messages(memory) == [("U1", "agreed"), ("ci", "fired"), ("U1", "cone 6")]
    assert [episode.metadata.get("thread_ts") for episode in current(memory)] == [parent["ts"], None, parent["ts"]]


def test_mem0_memories_that_expired_or_were_deleted_stay_out(memory):
    tea = {
        "id": "m1",
        "memory": "Likes tea",
        "hash": "9a",
        "updated_at": None,
        "user_id": "ada",
        "attributed_to": "user",
    }
    dump("all.json", {"results": [tea, tea | {"id": "m2", "memory": "Is in Rome", "expiration_date": "2020-01-01"}]})
    row = {
        "id": "m3",
        "user_id": "7f",
        "content": "Has a kiln",
        "state": "active",
        "deleted_at": None,
        "category_ids": [],
    }
    dump("memories.json", {"user": {"id": "7f"}, "memories": [row, row | {"id": "m4", "state": "deleted"}]})
    assert [entry.malformed for entry in memory.import_path("all.json", "memories.json").skipped] == [False, False]
    assert [(episode.type, episode.scope, episode.content) for episode in current(memory)] == [
        ("observation", "ada", "Likes tea"),
        ("observation", None, "Has a kiln"),
    ]
    assert current(memory)[0].metadata["attributed_to"] == "user"


def otlp(*spans):
    listed = [
        {
            "traceId": "t1",
            "spanId": f"s{n}",
            "name": "span",
            "startTimeUnixNano": str((1_700_000_000 + n) * 10**9),
            "endTimeUnixNano": str((1_700_000_001 + n) * 10**9),
            "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
        }
        for n, attributes in enumerate(spans)
    ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": listed}]}]})


def sdk_spans(*spans, as_table=False):
    for n, attributes in enumerate(spans):
        span = {"name": "span", "start_time": f"2023-11-14T22:13:2{n}Z", "end_time": f"2023-11-14T22:13:2{n + 1}Z"}
        if as_table:
            span |= {"context.trace_id": "t1", "context.span_id": f"s{n}"}
            yield span | {f"attributes.{name}": value for name, value in attributes.items()}
        else:
            yield span | {"context": {"trace_id": "0xt1", "span_id": f"0xs{n}"}, "attributes": attributes}


def calls(memory):
    (trace,) = current(memory, type="event")
    return [(call["tool"], call["args"], call.get("result")) for call in trace.payload["tool_graph"]]


ASKED = {
    "openinference.span.kind": "LLM",
    "llm.model_name": "m-1",
    "llm.input_messages.0.message.role": "system",
    "llm.input_messages.0.message.content": "Be brief.",
    "llm.input_messages.1.message.role": "user",
    "llm.input_messages.1.message.content": "How hot is kiln 2?",
}
CALL = "llm.output_messages.0.message.tool_calls.0.tool_call"
OPENINFERENCE = [
    {"openinference.span.kind": "AGENT", "input.value": "How hot is kiln 2?", "session.id": "chat-7"},
    ASKED | {f"{CALL}.id": "c1", f"{CALL}.function.name": "probe", f"{CALL}.function.arguments": '{"kiln": 2}'},
    {"openinference.span.kind": "TOOL", "tool.name": "probe", "input.value": '{"kiln": 2}', "output.value": "900 C"},
    ASKED
    | {
        "llm.output_messages": [
            {
                "message.role": "assistant",
                "message.contents": [
                    {"message_content.type": "reasoning", "message_content.text": "Hmm."},
                    {"message_content.type": "text", "message_content.text": "900 degrees."},
                ],
            }
        ]
    },
]


@pytest.mark.parametrize(
    "text",
    [
        otlp(*OPENINFERENCE),
        "\n".join(json.dumps(span, indent=4) for span in sdk_spans(*OPENINFERENCE)),
        lines(*sdk_spans(*OPENINFERENCE, as_table=True)),
    ],
    ids=["otlp", "console", "table"],
)
def test_an_openinference_trace_gives_messages_and_calls(memory, text):
    assert memory.import_path(write("a.json", text)).skipped == []
    assert stored_messages(memory) == [("user", "How hot is kiln 2?"), ("assistant", "900 degrees.")]
    assert calls(memory) == [("probe", {"kiln": 2}, "900 C")]
    assert current(memory)[1].metadata == {
        "conversation_id": "chat-7",
        "trace_id": "t1",
        "model": "m-1",
        "role": "assistant",
    }
    assert memory.import_path(write("b.json", otlp(*OPENINFERENCE)), format="openinference").added == {}


def test_an_openinference_chain_without_model_calls_gives_its_own_input_and_output(memory):
    chain = {"openinference.span.kind": "CHAIN", "input.value": "Which glaze?", "output.value": "Celadon."}
    memory.import_path(write("a.json", otlp(chain, {"openinference.span.kind": "EMBEDDING", "input.value": "glaze"})))
    assert stored_messages(memory) == [("user", "Which glaze?"), ("assistant", "Celadon.")]


@pytest.mark.parametrize("id", ["ws1", None])
def test_a_tool_that_the_provider_ran_is_a_call(memory, id):
    parts = [
        {
            "type": "server_tool_call",
            "id": id,
            "name": "web_search",
            "server_tool_call": {"type": "web_search", "query": "cone 6"},
        },
        {"type": "server_tool_call_response", "id": id, "server_tool_call_response": {"type": "web_search", "hits": 3}},
        {"type": "text", "content": "1222 degrees."},
    ]
    memory.import_path(
        write("a.json", otlp({"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}])}))
    )
    assert calls(memory) == [("web_search", {"query": "cone 6"}, {"hits": 3})]
    assert stored_messages(memory) == [("assistant", "1222 degrees.")]


def test_a_role_is_read_in_any_case_and_an_unknown_one_is_reported(memory):
    dump("in/a.json", [claude_chat(claude_message("1", " Human", "One"), claude_message("2", "robot", "Two"))])
    dump("in/b.json", [conversation("a", ("USER", "Three"), ("robot", "Four"))])
    assert [entry.reason for entry in memory.import_path("in").skipped].count('its role "robot" is unknown') == 2
    assert stored_messages(memory) == [("user", "One"), ("user", "Three")]
