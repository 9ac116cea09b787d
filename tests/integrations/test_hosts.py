"""Each host's events in Claude Code's shape, and context in each host's shape."""

import json

import pytest

from erstwhile.integrations.hooks import hosts

MISSING = "bash: pytest: command not found"
FAILURE = {
    "hook_event_name": "PostToolUseFailure",
    "session_id": "s",
    "cwd": "c:/shop",
    "tool_name": "Bash",
    "tool_input": {"command": "pytest"},
    "error": f"Exit code 127\n{MISSING}",
}


def finished_command(host, exit_code, tmp_path):
    common = {"session_id": "s", "cwd": "c:/shop", "tool_input": {"command": "pytest"}}
    if host == "gemini":
        status = f"Exit Code: {exit_code}\n" * bool(exit_code)
        report = f"<untrusted_context>\nOutput: {MISSING}\n{status}Process Group PGID: 9\n</untrusted_context>"
        call = {"tool_name": "run_shell_command", "tool_response": {"llmContent": report}}
        return common | call | {"hook_event_name": "AfterTool"}
    items = [{"type": "CommandExecution", "id": id, "exit_code": code} for id, code in (("a", exit_code), ("ab", 1))]
    (path := tmp_path / "rollout.jsonl").write_text(
        "\n".join(json.dumps({"payload": {"item": item}}) for item in items)
    )
    call = {"tool_name": "Bash", "tool_use_id": "a", "tool_response": MISSING, "transcript_path": str(path)}
    return common | call | {"hook_event_name": "PostToolUse"}


@pytest.mark.parametrize("host", ["codex", "gemini"])
def test_only_a_command_that_exits_with_an_error_is_a_failure(host, tmp_path):
    assert hosts.to_event(host, finished_command(host, 127, tmp_path)).items() >= FAILURE.items()
    assert hosts.to_event(host, finished_command(host, 0, tmp_path))["hook_event_name"] == "PostToolUse"


def test_a_cursor_event_gets_its_conversation_and_the_open_folder():
    raw = {"hook_event_name": "postToolUseFailure", "conversation_id": "s", "workspace_roots": ["/c:/shop"]}
    raw |= {"tool_name": "Shell", "tool_input": {"command": "pytest"}, "error_message": FAILURE["error"]}
    assert hosts.to_event("cursor", raw).items() >= FAILURE.items()


def test_a_gemini_prompt_is_without_what_an_earlier_hook_added():
    raw = {"hook_event_name": "BeforeAgent", "prompt": "<hook_context>Use make.</hook_context>\n\nRun the tests."}
    assert hosts.to_event("gemini", raw) == {"hook_event_name": "UserPromptSubmit", "prompt": "Run the tests."}


@pytest.mark.parametrize(
    ("host", "event", "reply"),
    [
        (
            "codex",
            "PostToolUseFailure",
            {"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": "x"}},
        ),
        (
            "gemini",
            "UserPromptSubmit",
            {"hookSpecificOutput": {"hookEventName": "BeforeAgent", "additionalContext": "x"}},
        ),
        ("cursor", "SessionStart", {"additional_context": "x"}),
        ("cursor", "UserPromptSubmit", None),
        ("claude-code", "Stop", None),
    ],
)
def test_context_is_sent_only_where_the_host_takes_it(host, event, reply):
    assert (hosts.to_reply(host, event, "x"), hosts.to_reply(host, event, "")) == (reply, None)
