"""What hooks add to a conversation, and where they find it."""

import json
import os
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import anyio
import platformdirs
import pytest
from mcp import Client, StdioServerParameters

from tests.integrations.hooks.support import DECISION, LESSON, QUESTION, command, hook, last_failure, turn
from tests.support import ERSTWHILE, NO_MODEL, eventually, git, invoke, sqlite_only

pytestmark = pytest.mark.usefixtures("shell", "resident")


def test_a_start_gets_the_standing_items_and_a_prompt_only_what_is_relevant_and_shared(project):
    project.add_messages([{"role": "user", "content": "Always answer in French."}])
    project.remember(DECISION, type="decision")
    project.remember("Lunch is at noon.")
    project.remember("Theirs: chose the job queue over cron.", type="decision", scope="customer-17")
    project.remember("Just said: the job queue and not cron.", metadata={"conversation_id": "now"})
    project.learn(LESSON)
    assert "French" in hook("SessionStart")
    context = hook(session_id="now")
    assert DECISION in context and LESSON in context
    assert [word for word in ("French", "Lunch", "Theirs", "Just said") if word in context] == []
    assert context.startswith("<erstwhile-memory>\n") and context.endswith("\n</erstwhile-memory>")


@sqlite_only
def test_nothing_is_sent_twice_until_the_conversation_is_compacted_or_cleared(project):
    project.remember(DECISION, type="decision")
    assert DECISION in hook(session_id="one") and hook(session_id="one") == ""
    project.learn(LESSON)
    hook("SessionStart", session_id="one", source="resume")
    assert LESSON in (context := hook(session_id="one")) and DECISION not in context
    assert DECISION in hook(session_id="two")
    for source in ("compact", "clear"):
        context = hook("SessionStart", session_id="one", source=source) + hook(session_id="one")
        assert context.count(DECISION) == 1


@sqlite_only
def test_the_first_prompt_gets_the_standing_items_if_the_start_failed(project):
    project.add_messages([{"role": "user", "content": "Always answer in French."}])
    Path("broken.yaml").write_text("pool_size: many")
    assert hook("SessionStart", line=[*ERSTWHILE, "hook", "--config", "broken.yaml"], session_id="one") == ""
    assert "French" in hook(session_id="one")


@sqlite_only
def test_filler_gets_nothing(project):
    project.remember(["Yes, go ahead with the release.", "Thanks for the review."])
    assert [hook(prompt=prompt) for prompt in ("yes", "go ahead", "thanks", " ")] == [""] * 4


@sqlite_only
def test_a_long_note_gives_the_sentence_that_answers(project):
    filler = "Lunch is served at noon in the canteen. " * 22
    project.remember(f"{filler}Overlapping cron runs are why we have a job queue.", type="document")
    assert "Overlapping cron runs" in hook()


@sqlite_only
def test_a_failed_call_gets_its_known_fix_once_in_each_context(project):
    error = "Exit code 1\nModuleNotFoundError: No module named 'shop'"
    calls = [
        {"tool": "Bash", "args": {"command": "pytest"}, "error": error},
        {"tool": "Bash", "args": {"command": "python -m pytest"}, "result": "12 passed"},
    ]
    for goal in ("Run the tests", "Check the invoices"):
        project.record(tool_graph=calls, goal=goal, outcome="success")
    failure = {"session_id": "one", "tool_name": "Bash", "tool_input": {"command": "pytest"}, "error": error}
    assert hook("PostToolUseFailure", **failure, is_interrupt=True) == ""
    assert "python -m" in (context := hook("PostToolUseFailure", **failure))
    assert hook("PostToolUseFailure", **failure) == ""
    assert hook("PostToolUseFailure", **failure, agent_id="subagent") == context
    assert command("brief", "pytest", "--error", error, "--no-why", "-w", project.workspace) == context


@sqlite_only
def test_the_brief_command_shows_a_hooks_text_and_why(project):
    id = project.remember(DECISION, type="decision")
    assert command("brief", QUESTION, "-w", project.workspace) == f"{hook()}\n{id}  relevant decision"
    assert f"-w {project.workspace}" in invoke("brief", QUESTION).stderr


@sqlite_only
def test_another_hosts_event_gets_a_reply_in_that_hosts_shape(project):
    project.remember(DECISION, type="decision")
    assert DECISION in hook("BeforeAgent", line=[*ERSTWHILE, "hook", "--host", "gemini"])
    assert hook(line=[*ERSTWHILE, "hook", "--host=novel"]) == "" and "novel" in last_failure()


@sqlite_only
def test_a_locked_store_holds_up_no_hook_and_the_turn_is_captured_afterwards(project, address, tmp_path):
    project.remember(DECISION)
    project.flush()
    prompt = f"<erstwhile-memory>{DECISION}</erstwhile-memory>Run the tests with password=hunter2hunter2"
    (transcript := tmp_path / "t.jsonl").write_text("".join(turn(1, "An earlier turn.") + turn(2, prompt)))
    with closing(sqlite3.connect(address)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        assert DECISION in hook()
        assert hook("Stop", transcript_path=str(transcript)) == ""
    captured = eventually(lambda: project.list(source="claude-code").episodes)
    assert [(episode.type, episode.origin) for episode in captured] == [
        (type, "captured") for type in ("message", "message", "event")
    ]
    assert "hunter2" not in str(captured) and "cron" not in str(captured)
    report = project.import_path(transcript)
    assert (report.added, report.unchanged) == ({"message": 2, "event": 1}, 3)


@sqlite_only
def test_a_server_answers_and_stores_in_the_workspace_of_its_key(server, monkeypatch, tmp_path):
    monkeypatch.setenv("ERSTWHILE_STORE", server.url)
    monkeypatch.setenv("ERSTWHILE_API_KEY", key := server.key())
    with server.memory(key) as memory:
        memory.remember(DECISION, type="decision")
        memory.learn(LESSON)
        assert DECISION in (context := hook()) and LESSON in context
        (transcript := tmp_path / "t.jsonl").write_text("".join(turn(1, "Run the tests.")))
        hook("Stop", transcript_path=str(transcript))
        assert len(eventually(lambda: memory.list(source="claude-code").episodes)) == 3
    assert command("project") == "team"


@sqlite_only
def test_whatever_goes_wrong_the_host_sees_success(address, monkeypatch):
    assert hook() == "" and not Path(address).exists()
    for raw in (b"", b"[]", b"\xff{", b'{"hook_event_name": "Stop"}', b'{"hook_event_name": "Novel"}'):
        assert hook(raw=raw) == ""
    assert hook(line=[*ERSTWHILE, "hook", "--stor"]) == "" and "--stor" in last_failure()
    Path(address).write_text("no database" * 100)
    assert hook() == "" and "not a database" in last_failure()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("ERSTWHILE_STORE", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("ERSTWHILE_API_KEY", "key")
        monkeypatch.setenv("ERSTWHILE_HOOK_SECONDS", "0.3")
        monkeypatch.setenv("ERSTWHILE_HOOK_IDLE_SECONDS", "0")
        assert hook() == "" and "took over 0.3 s" in last_failure()


@pytest.fixture
def shops(tmp_path):
    folders = [tmp_path / name for name in ("shop", "shop-fix", "other/shop")]
    for folder in folders[::2]:
        (folder / "src").mkdir(parents=True)
        git(folder, "init")
    git(folders[0], "commit", "--allow-empty", "-m", "Begin")
    git(folders[0], "worktree", "add", str(folders[1]))
    return folders


@sqlite_only
def test_what_is_written_in_a_project_is_found_in_its_worktree_and_not_in_a_namesake(shops, home):
    shop, worktree, namesake = shops
    command("connect", "claude-code")
    entry = json.loads((home / ".claude.json").read_text())["mcpServers"]["erstwhile"]
    line = json.loads((home / ".claude/settings.json").read_text())["hooks"]["Stop"][0]["hooks"][0]["command"]

    async def write():
        server = StdioServerParameters(
            command=entry["command"], args=entry["args"], env=dict(os.environ), cwd=shop / "src"
        )
        async with Client(server) as client:
            await client.call_tool("memory_remember", {"content": DECISION})

    anyio.run(write)
    (worktree / "json.py").write_text("raise SystemExit(2)")
    assert DECISION in hook(line=line, folder=worktree)
    assert hook(line=line, folder=namesake) == ""
    command("project", namesake, "--set", command("project", shop))
    assert DECISION in hook(line=line, folder=namesake)
    assert command("project", namesake, "--unset") != command("project", worktree)


@sqlite_only
def test_the_users_own_settings_count_and_the_open_folders_do_not(project, address, monkeypatch):
    project.remember(DECISION)
    project.learn(LESSON)
    for name in ("ERSTWHILE_STORE", "ERSTWHILE_CONFIG"):
        monkeypatch.delenv(name)
    Path("erstwhile.yaml").write_text(f"store: {address}")
    assert hook() == ""
    config_folder = platformdirs.user_config_path("erstwhile", ensure_exists=True)
    settings = NO_MODEL | {"store": os.path.relpath(address, config_folder), "task_memory": {"enabled": False}}
    (config_folder / "config.yaml").write_text(json.dumps(settings))
    assert DECISION in (context := hook()) and LESSON not in context


@sqlite_only
def test_a_hook_follows_the_open_folders_settings_once_they_are_trusted(open_memory, monkeypatch):
    open_memory(workspace="team").remember(DECISION)
    monkeypatch.delenv("ERSTWHILE_CONFIG")
    Path("erstwhile.yaml").write_text("workspace: ${TENANT}\nembedder: {provider: none}")
    monkeypatch.setenv("TENANT", "team")
    assert hook() == ""
    command("trust")
    assert DECISION in hook()
    monkeypatch.delenv("TENANT")
    assert hook() == "" and "TENANT, which is unset" in last_failure()


@sqlite_only
def test_the_workspace_stays_with_the_project_when_the_agent_changes_folder(shops, open_memory, monkeypatch):
    open_memory(workspace=command("project", shops[0])).remember(DECISION)
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(shops[0]))
    assert DECISION in hook(folder=shops[2])
