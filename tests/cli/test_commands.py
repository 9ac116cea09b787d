import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from erstwhile.cli.app import PANEL_OF, app
from tests.support import ERSTWHILE, eventually, run, sqlite_only

pytestmark = pytest.mark.usefixtures("shell")


def reply(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


@sqlite_only
def test_remember_recall_get_list_and_forget():
    options = ["--type", "decision", "--tag", "a", "-m", "n=3", "-m", "version=1.10", "--scope", "s"]
    id = run("remember", "Chose the electric kiln.", *options).stdout.strip()
    run("remember", "-", input="A gas kiln, from a pipe.\n")
    (hit,) = reply("recall", "which", "kiln", "--type", "decision", "-m", "n=3", "--scope", "s")["hits"]
    assert (hit["id"], hit["metadata"], hit["tags"]) == (id, {"n": 3, "version": "1.10"}, ["a"])
    assert "Chose the electric kiln." in run("recall", "electric", "--all-scopes").stdout
    assert "Chose the electric kiln." in run("get", id).stdout
    assert "1 episode" in run("forget", "--scope", "s", code=2).stderr
    assert reply("forget", "--scope", "s", "--confirm")["forgotten"] == 1
    assert [episode["content"] for episode in reply("list")["episodes"]] == ["A gas kiln, from a pipe."]
    assert "1 events" in run("streams").stdout


@sqlite_only
def test_recall_prints_the_whole_matching_passage_and_the_speakers_time():
    steps = "".join(f"Step {number} of the glaze firing.\n" for number in range(8))
    text = f"{steps}Cool the glaze at 80 degrees.\n\n" + "Sweep the studio floor every evening. " * 60
    run("remember", "-", "--timestamp", "2026-04-10T07:00+10:00", input=text)
    shown = run("recall", "glaze degrees").stdout
    assert "80 degrees" in shown
    assert "2026-04-10 07:00+10:00" in shown


@sqlite_only
def test_a_command_says_when_it_replaced_private_text():
    assert "note: The text inside <private>" in run("remember", "Gate <private>4471</private> opens.").stderr
    assert "warning: A <private> tag was never closed" in run("remember", "Gate <private> 4471").stderr


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["remember", "x", "--type", "decison"], 2, 'did you mean "decision"'),
        (["remember", "x", "-m", "oops"], 2, "KEY=VALUE"),
        (["get", "ep_none"], 1, "no record"),
        (["import", "nowhere"], 2, "does not exist"),
        (["call", "memory_recall", "{oops"], 2, "not valid JSON"),
        (["call", "memory_get", '{"id": "x"}'], 1, "not_found"),
        (["mcp", "--tools", "episodc"], 2, 'did you mean "episodic"'),
        (["status", "--config", "none.yaml"], 2, "none.yaml"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
@sqlite_only
def test_a_mistake_gets_a_message_and_an_exit_code(arguments, code, words):
    result = run(*arguments, code=code, input="")
    assert words in result.stderr + result.stdout


@sqlite_only
def test_an_error_is_json_too_when_json_was_asked_for():
    assert reply("get", "ep_none", code=1)["error"]["code"] == "not_found"


@sqlite_only
def test_help_lists_every_command_and_starts_with_setup():
    assert typer.main.get_command(app).commands.keys() == PANEL_OF.keys()
    text = run("--help").stdout
    headings = [text.index(f"─ {panel} ─") for panel in ("Setup", "Remember and recall", "Agents", "Maintenance")]
    assert headings == sorted(headings)


@sqlite_only
def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "erstwhile", "--help"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "recall" in result.stdout
    assert "typer" in loaded
    assert not loaded & {"sqlalchemy", "numpy", "onnxruntime", "mcp", "alembic", "httpx2", "erstwhile.memory"}


@pytest.mark.parametrize(
    "env", [{"PYTHONIOENCODING": "cp1252"}, {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}], ids=str
)
@sqlite_only
def test_any_text_survives_any_locale(env):
    text = "Łódź Đà Nẵng 🐝"
    run("remember", text, "--author", text, env=env)
    run("remember", "-", input=text, env=env)
    assert run("recall", "lodz", env=env).stdout.count(text) == 3


@sqlite_only
def test_stored_text_cannot_control_the_terminal(keywords_only):
    text = "kiln \x1b[2J\x9b1m [bold]x[/bold]"
    keywords_only.remember(text)
    shown = run("recall", "kiln").stdout
    assert "[bold]x[/bold]" in shown
    assert not {"\x1b", "\x9b"} & set(shown)
    assert reply("recall", "kiln")["hits"][0]["content"] == text


def test_the_store_is_the_same_from_any_folder_and_status_names_it(tmp_path):
    path = tmp_path / "new dir" / "m.db"
    run("--store", path, "--workspace", "w", "remember", "The kiln is in shed 4")
    status = reply("status", cwd=path.parent, env={"ERSTWHILE_STORE": str(path), "ERSTWHILE_WORKSPACE": "w"})
    assert (status["store"], status["episodes"]) == (str(path.resolve()), 1)
    shown = run("status", "--store", path).stdout
    assert str(path.resolve()) in shown and "llm        none" in shown


@sqlite_only
def test_export_pipes_into_import(keywords_only):
    id = keywords_only.remember("kiln \u2028 \x85")
    assert "Added 1 episode" in run("import", "-", "-w", "copy", input=run("export").stdout).stdout
    assert reply("get", id, "-w", "copy")["content"] == "kiln \u2028 \x85"


@sqlite_only
def test_an_import_with_bad_lines_says_so_and_fails():
    Path("in.jsonl").write_text('{"content": "fine"}\n{oops\n')
    assert "in.jsonl:2: not valid JSON" in run("import", "in.jsonl", code=1).stdout


def test_tail_shows_recent_events_and_then_new_ones(keywords_only):
    def append(payload):
        keywords_only.append(swarm_id="s", event_type="e", emitting_agent_id="a", payload=payload)

    append("too old"), append("recent")
    command = [*ERSTWHILE, "tail", "--swarm", "s", "-n", "1", "--json", "--idle-timeout", "100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as tail:
        try:
            assert json.loads(tail.stdout.readline())["payload"] == "recent"
            append("new")
            assert json.loads(tail.stdout.readline())["payload"] == "new"
        finally:
            tail.terminate()


def test_the_worker_drains_every_workspace_and_stops_cleanly(open_memory):
    memories = [open_memory(workspace=name, embedder=None) for name in ("a", "b")]
    for memory in memories:
        memory.remember("kiln")
    with subprocess.Popen([*ERSTWHILE, "worker", "--config", "empty.yaml"]) as worker:
        try:
            eventually(lambda: all(memory.status().pending == 0 for memory in memories), 200)
        finally:
            worker.terminate()
    assert worker.returncode == 0


def test_reindex_switches_to_the_configured_model(memory):
    memory.remember("The puppy chewed my slippers.")
    memory.flush()
    real = ["--config", "empty.yaml"]
    assert "erstwhile reindex" in run("recall", "dog", *real).stderr
    assert reply("reindex", *real)["pending"] == 0
    assert "puppy" in run("recall", "dog", *real).stdout


@sqlite_only
def test_the_demo_answers_its_questions_and_leaves_no_store():
    output = run("demo", env={"ERSTWHILE_STORE": "mine.db"}).stdout
    answers = {part.splitlines()[0]: part for part in output.split("\n? ")}
    assert "billed people twice" in answers["what caused the duplicate charges?"]
    assert "Thursdays" in answers["which day do we deploy?"]
    assert "billed people twice" in answers["why did we stop using cron?"]
    assert "in_progress > blocked" in answers["what is blocked?"]
    assert "12 h before, sharing billing/tax_rules.py" in output
    assert "No matches" in answers["German"]
    assert not Path("mine.db").exists()


@sqlite_only
def test_recall_enriches_what_an_earlier_command_left_pending():
    run("remember", "The puppy chewed my slippers.")
    assert "puppy" in run("recall", "dog", "--config", "empty.yaml").stdout
    assert "is empty. Its other workspaces: default." in run("recall", "dog", "-w", "defualt").stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@sqlite_only
def test_a_full_disk_ends_an_export_with_a_message(keywords_only):
    keywords_only.remember("kiln")
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*ERSTWHILE, "export"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (1, "error: [Errno 28] No space left on device\n")
