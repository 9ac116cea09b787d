import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from platformdirs import user_config_path

from erstwhile import Memory
from tests.support import NO_MODEL, contents, record_refunds, run, sqlite_only

FILE = Path("workspace/agent/task-data.json")
WITH_FILE = {"task_memory": {"enabled": True}}
OLD = {
    "content": "Café exports need UTF-8.",
    "section": "data",
    "memory_id": "ace_main_data-1a2b3c4d",
    "added_at": "2025-05-01T10:00:00+00:00",
    "tools_used": ["export", {"tool": "open", "status": "meh"}],
    "reviewer": {"team": "data"},
}


def write(document, encoding="utf-8"):
    FILE.parent.mkdir(parents=True, exist_ok=True)
    FILE.write_bytes(json.dumps(document, ensure_ascii=False, indent=2).replace("\n", "\r\n").encode(encoding))


def entries():
    return json.loads(FILE.read_text("utf-8"))["entries"]


def test_without_the_block_there_is_no_file(memory):
    memory.learn("x")
    assert not Path("workspace").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_entries_are_imported_once_and_unknown_fields_kept(open_memory, encoding):
    write({"entries": [OLD, {"section": "no content"}], "owner": "ops"}, encoding)
    memory = open_memory(config=WITH_FILE)
    result = memory.retrieve("exports")
    assert (contents(result.retrieved_memory), "Entry 2" in result.notices[0]) == ([OLD["content"]], True)
    memory.learn("Herons eat the koi.")
    open_memory(config=WITH_FILE).retrieve("exports")
    broken, old, new = entries()
    assert (broken, old | OLD, new["content"]) == ({"section": "no content"}, old, "Herons eat the koi.")
    assert json.loads(FILE.read_text("utf-8"))["owner"] == "ops"
    assert [lesson.support for lesson in memory.lessons()] == [1, 1]
    assert set(FILE.parent.iterdir()) - {FILE.with_name(".task-data.lock")} == {FILE}


def test_the_file_follows_every_change_and_the_store_is_authoritative(open_memory):
    memory = open_memory(config=WITH_FILE)
    first, second = memory.learn("Wombats jam the printer."), memory.learn("Herons eat the koi.")
    record_refunds(memory, [1], trips=True)
    stale = FILE.read_bytes()
    memory.forget(first.episode_id)
    memory.feedback(second.memory_id, True)
    assert [(entry["content"][:6], entry["helpful"]) for entry in entries()] == [("Herons", 1), ("If ref", 0)]
    FILE.unlink()
    memory.retrieve("koi")
    assert len(entries()) == 2
    memory.clear_lessons(confirm=True)
    assert entries() == []
    FILE.write_bytes(stale)
    assert (memory.retrieve("koi printer").retrieved_memory, entries()) == ([], [])


def test_a_new_store_recovers_the_lessons_of_a_lost_one(open_memory, new_address):
    open_memory(config=WITH_FILE).learn("Herons eat the koi.", scope="pond")
    assert [
        (lesson.content, lesson.scope) for lesson in open_memory(new_address(), config=WITH_FILE).lessons(scope="pond")
    ] == [("Herons eat the koi.", "pond")]
    assert len(entries()) == 1


def test_two_workspaces_share_a_file_and_nothing_else(open_memory):
    red, blue = (open_memory(workspace=name, config=WITH_FILE) for name in ("red", "blue"))
    red.learn("The mascot is an otter.")
    blue.learn("The mascot is a heron.")
    assert (contents(red.lessons()), len(entries())) == (["The mascot is an otter."], 2)
    red.clear_lessons(confirm=True)
    assert [entry["content"] for entry in entries()] == ["The mascot is a heron."]


@pytest.mark.parametrize("damage", [b'{"entries": [{"content": "cut', b"[1]", b'{"entries": {}}', b'{"other": 1}'])
def test_a_damaged_file_is_reported_and_left_untouched(open_memory, damage):
    write({})
    FILE.write_bytes(damage)
    memory = open_memory(config=WITH_FILE)
    for result in (
        memory.learn("Herons eat the koi."),
        memory.retrieve("koi"),
        memory.status(),
        memory.clear_lessons(),
    ):
        assert "task-data.json was left untouched" in result.notices[0]
    assert (FILE.read_bytes(), len(memory.lessons())) == (damage, 1)


@sqlite_only
def test_four_processes_keep_one_file(address):
    settings = NO_MODEL | WITH_FILE
    program = f"import erstwhile, sys\nwith erstwhile.Memory({address!r}, config={settings!r}) as m:\n"
    program += "    for n in range(10): m.learn(f'Rule {sys.argv[1]}-{n}.')"
    writers = [subprocess.Popen([sys.executable, "-c", program, str(number)]) for number in range(4)]
    while any(writer.poll() is None for writer in writers):
        assert not FILE.exists() or entries() is not None
        time.sleep(0.002)
    with Memory(address, config=settings) as memory:
        assert len(entries()) == len(memory.lessons()) == memory.status().episodes == 40


def test_a_host_config_works_as_written_and_gets_its_file_once_trusted(monkeypatch):
    monkeypatch.delenv("ERSTWHILE_CONFIG")
    (user_config_path("erstwhile", ensure_exists=True) / "config.yaml").write_text(json.dumps(NO_MODEL))
    write({"entries": [OLD]})
    Path("config").mkdir()
    Path("config/config.yaml").write_text(
        "channels: {web: 1}\n"
        "task_memory:\n  enabled: true\n  retrieval_algo: reme\n  summary_algo: RB\n"
        + "".join(
            f"  {key}: ${{TASK_MEMORY_{name}}}\n"
            for key, name in [
                ("llm_model", "LLM_MODEL"),
                ("embedding_model", "EMBED_MODEL"),
                ("api_key", "API_KEY"),
                ("api_base", "API_BASE"),
            ]
        )
    )
    assert "task-data.json is neither read nor written" in run("learn", "Herons eat the koi.").stderr
    with Memory() as memory:
        assert memory.config.task_memory.retrieval_algo == "ReMe"
        assert (contents(memory.lessons()), entries()) == (["Herons eat the koi."], [OLD])
    run("trust")
    assert OLD["content"] in run("lessons").stdout
    assert len(entries()) == 2


def test_import_reads_one(memory):
    write({"entries": [OLD, 7]}, "utf-16")
    report = memory.import_path(FILE)
    assert (report.added, [skipped.place[-7:] for skipped in report.skipped]) == ({"observation": 1}, ["entry 2"])
    assert memory.import_path(FILE).added == {}
    assert [(lesson.section, lesson.added_at.year, lesson.extra["reviewer"]) for lesson in memory.lessons()] == [
        ("data", 2025, {"team": "data"})
    ]


def test_an_edited_copy_of_an_entry_is_a_new_lesson_and_counts_carry_over(open_memory):
    write({"entries": [OLD | {"helpful": 7}]})
    memory = open_memory(config=WITH_FILE)
    memory.lessons()
    write({"entries": [*entries(), entries()[0] | {"content": "Use pnpm.", "helpful": 0}]})
    assert [(lesson.content, lesson.helpful, lesson.support) for lesson in memory.lessons()] == [
        (OLD["content"], 7, 1),
        ("Use pnpm.", 0, 1),
    ]
