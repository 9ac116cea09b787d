"""The sessions of Codex, Gemini CLI and Cursor."""

import json

import pytest

from tests.importers.files import current, dump, lines, malformed, stored_messages, write
from tests.support import sqlite_only

pytestmark = sqlite_only

AT = "2026-05-23T08:15:00Z"
PROMPT = "Run the tests. <private>The PIN is 4471.</private>"
SAID = [("user", "Run the tests. [private]"), ("assistant", "They pass.")]
MISSING = "bash: pytest: command not found"
CALLS = [
    ("Bash", {"command": "pytest"}, f"Exit code 127\n{MISSING}", True),
    ("Bash", {"command": "make test"}, "3 passed [private]", False),
]
PASSED = "3 passed <private>4471</private>"
RECALLED = "<erstwhile-memory>The kiln is electric.</erstwhile-memory>"


def calls(memory):
    return [
        (call["tool"], call["args"], call.get("result"), call["failed"])
        for trace in current(memory, type="event")
        for call in trace.payload["tool_graph"]
    ]


def codex_item(type, line_type="response_item", **fields):
    return {"timestamp": AT, "type": line_type, "payload": {"type": type, **fields}}


def codex_message(role, text):
    return codex_item("message", role=role, content=[{"type": "input_text", "text": text}])


def codex_call(id, name, arguments, output):
    return [
        codex_item("function_call", call_id=id, name=name, arguments=json.dumps(arguments)),
        codex_item("function_call_output", call_id=id, output=output),
    ]


def codex(*tool_lines, **header):
    return [
        {"timestamp": AT, "type": "session_meta", "payload": {"id": "s", "cwd": "/work/shop", **header}},
        codex_message("user", "# AGENTS.md instructions for /work/shop\n\nBe brief."),
        codex_message("user", "<environment_context>\n<cwd>/work/shop</cwd>\n</environment_context>"),
        codex_message("developer", RECALLED),
        codex_message("user", f"# Context from my IDE setup:\n\n## My request for Codex:\n{PROMPT}"),
        codex_item("user_message", "event_msg", message=PROMPT),
        *tool_lines,
        codex_message("assistant", "They pass."),
    ]


def report(state, output):
    return f"Chunk ID: 7cd606\nWall time: 0.1 seconds\nProcess {state}\nOriginal token count: 9\nOutput:\n{output}"


def command_item(id, command, output, exit_code):
    item = {"type": "CommandExecution", "id": id, "command": ["/bin/bash", "-c", command], "exit_code": exit_code}
    return codex_item("item_completed", "event_msg", item=item | {"aggregated_output": output})


CODEX_CALLS = {
    "polled": [
        *codex_call("a", "exec_command", {"cmd": "pytest"}, report("exited with code 127", MISSING)),
        *codex_call("b", "exec_command", {"cmd": "make test"}, report("running with session ID 7", PASSED[:12])),
        *codex_call("c", "write_stdin", {"session_id": 7}, report("exited with code 0", PASSED[12:])),
    ],
    "older": [
        *codex_call(
            "a",
            "shell",
            {"command": ["bash", "-lc", "pytest"]},
            json.dumps({"output": MISSING, "metadata": {"exit_code": 127}}),
        ),
        *codex_call("b", "shell_command", {"command": "make test"}, f"Exit code: 0\nWall time: 1 s\nOutput:\n{PASSED}"),
    ],
    "scripted": [command_item("a", "pytest", MISSING, 127), command_item("b", "make test", PASSED, 0)],
}


def gemini_message(id, type, content, **fields):
    return {"id": id, "timestamp": AT, "type": type, "content": content, **fields}


def gemini_call(command, output):
    text = f"<untrusted_context>\nOutput: {output}\nProcess Group PGID: 9\n</untrusted_context>\n\n{HOOK_CONTEXT}"
    result = [{"functionResponse": {"name": "run_shell_command", "response": {"output": text}}}]
    return {"name": "run_shell_command", "args": {"command": command}, "status": "success", "result": result}


HOOK_CONTEXT = "<hook_context>&lt;erstwhile-memory&gt;The kiln is electric.</hook_context>"
GEMINI_HEADER = {"sessionId": "s", "projectHash": "d615"}
GEMINI_CALLS = [gemini_call("pytest", f"{MISSING}\nExit Code: 127"), gemini_call("make test", PASSED)]
GEMINI = [
    gemini_message("0", "user", "<session_context>\n- **Workspace Directories:**\n  - /work/shop\n</session_context>"),
    gemini_message("1", "user", [{"text": PROMPT}, {"text": HOOK_CONTEXT}]),
    gemini_message("2", "gemini", "", toolCalls=GEMINI_CALLS),
    gemini_message("3", "user", GEMINI_CALLS[1]["result"]),
    gemini_message("4", "gemini", "They pass.", thoughts=[{"subject": "Done"}]),
    gemini_message("5", "user", "/stats"),
]
GEMINI_LINES = [
    GEMINI_HEADER,
    *GEMINI[:2],
    gemini_message("2", "gemini", ""),
    {"$set": {"lastUpdated": AT}},
    *GEMINI[2:],
    gemini_message("6", "user", "Delete them."),
    {"$rewindTo": "6"},
    {"$set": {"messages": [gemini_message("7", "user", "A summary.")]}},
]


@pytest.mark.parametrize(
    ("client", "records"),
    [
        *(("codex", codex(*tool_lines)) for tool_lines in CODEX_CALLS.values()),
        ("gemini", GEMINI_LINES),
        ("gemini", GEMINI_HEADER | {"messages": GEMINI}),
    ],
)
def test_a_session_gives_its_messages_and_commands_without_private_or_injected_text(keywords_only, client, records):
    path = dump("session.json", records) if isinstance(records, dict) else write("session.jsonl", lines(*records))
    assert malformed(keywords_only.import_path(path)) == []
    assert (stored_messages(keywords_only), calls(keywords_only)) == (SAID, CALLS)
    episodes = current(keywords_only)
    assert {(episode.source, episode.channel, episode.metadata["conversation_id"]) for episode in episodes} == {
        (client, "shop", "s")
    }
    assert "4471" not in str(episodes) and "electric" not in str(episodes)
    assert keywords_only.import_path(path, format=client).added == {}


@pytest.mark.parametrize("records", [codex(*CODEX_CALLS["polled"]), GEMINI_LINES[:8]], ids=["codex", "gemini"])
def test_a_session_that_is_imported_as_it_grows_is_stored_once(keywords_only, records):
    for count in range(1, len(records) + 1):
        keywords_only.import_path(write("session.jsonl", lines(*records[:count]) + '{"timestamp": "20'))
    assert (stored_messages(keywords_only), calls(keywords_only)) == (SAID, CALLS)


def test_a_subagents_prompt_is_no_message_and_a_bad_line_is_reported(keywords_only):
    records = codex(*CODEX_CALLS["older"], codex_item("function_call"), source={"subagent": "review"})
    [skipped] = malformed(keywords_only.import_path(write("session.jsonl", lines(*records))))
    assert skipped.place.endswith(":11") and (stored_messages(keywords_only), calls(keywords_only)) == ([], CALLS)


def test_cursor_gives_messages_and_edits_but_no_command_because_it_records_no_results(keywords_only):
    def line(role, text, *uses):
        tools = [{"type": "tool_use", "name": name, "input": arguments} for name, arguments in uses]
        return {"role": role, "message": {"content": [{"type": "text", "text": text}, *tools]}}

    prompt = f"<timestamp>Saturday, May 23, 2026, 1:45 PM (UTC+5:30)</timestamp>\n<user_query>\n{PROMPT}\n</user_query>"
    records = [
        line("user", prompt),
        line("assistant", "[REDACTED]", ("Shell", {"command": "pytest"}), ("StrReplace", {"path": "/work/shop/a.py"})),
        line("assistant", "They pass.\n\n[REDACTED]"),
        {"type": "turn_ended", "status": "success"},
    ]
    path = write("projects/work-shop/agent-transcripts/s/s.jsonl", lines(*records))
    assert malformed(keywords_only.import_path(path)) == []
    assert stored_messages(keywords_only) == SAID
    assert calls(keywords_only) == [("Edit", {"file_path": "/work/shop/a.py"}, None, False)]
    assert {(episode.channel, f"{episode.timestamp:%FT%TZ}") for episode in current(keywords_only)} == {("shop", AT)}
    assert keywords_only.import_path(path).added == {}
