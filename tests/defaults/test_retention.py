"""What people said and what was imported stay. Live traces are pruned, and an import restores them."""

import json

import pytest

from erstwhile.importers import Importer, claude_code
from erstwhile.types.transfer import Imported
from tests.support import contents, record_refunds

MESSAGE = "Remember this for good: the gate code is 8841."


def transcript(folder):
    """A Claude Code session of one turn, with a call that fails and one that succeeds."""

    def use(id, command):
        return {"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}}

    turns = [
        ("user", MESSAGE),
        ("assistant", [use("1", "pytest")]),
        ("user", [{"type": "tool_result", "tool_use_id": "1", "content": "Error: No module", "is_error": True}]),
        ("assistant", [use("2", "python -m pytest")]),
        ("user", [{"type": "tool_result", "tool_use_id": "2", "content": "3 passed"}]),
        ("assistant", [{"type": "text", "text": "Noted."}]),
    ]
    lines = [
        {"type": role, "uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None, "sessionId": "s"}
        | {"timestamp": f"2026-03-01T09:00:0{n}Z", "message": {"role": role, "content": content}}
        for n, (role, content) in enumerate(turns)
    ]
    (path := folder / "session.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return path


@pytest.fixture
def session(tmp_path):
    return transcript(tmp_path)


def capture(memory, session):
    """Stores the session as the hook does."""

    def send(records):
        captured = [record | {"origin": "captured"} for record in records]
        return Imported.model_validate(memory.call("memory_import", {"records": captured}))

    Importer(send, memory.config.limits).store(claude_code.last_turn(session, memory.config.limits, since=0))
    return memory.list(type="event").episodes[0].id


def years_pass(memory, clock):
    clock.advance(days=3 * 365)
    return memory.consolidate().pruned


def test_captured_messages_fade_but_stay_and_their_trace_is_pruned(memory, clock, session):
    capture(memory, session)
    record_refunds(memory, [1])
    assert years_pass(memory, clock) == 2
    assert contents(memory.list().episodes) == [MESSAGE, "Noted."]
    message = memory.get(memory.recall("gate code", type="message")[0].id)
    assert (message.content, message.origin, message.pruned_at) == (MESSAGE, "captured", None)
    assert message.salience < 0.1


def test_retention_can_still_prune_messages(open_memory, clock, session):
    memory = open_memory(config={"retention": {"message": "7d"}})
    memory.import_path(session)
    assert years_pass(memory, clock) == 2
    assert memory.import_path(session).added == {"message": 2}


def test_a_process_with_default_settings_keeps_what_another_was_told_to(open_memory, memory, clock):
    keeper = open_memory(config={"retention": {"trace": "keep", "message": "1d"}})
    record_refunds(keeper, [1])
    keeper.remember(MESSAGE)
    assert years_pass(memory, clock) == 0
    assert years_pass(open_memory(config={"retention": {"trace": "7d"}}), clock) == 1
    assert contents(memory.list().episodes) == [MESSAGE]


@pytest.mark.parametrize("was_captured", [False, True])
def test_an_imported_trace_is_kept(memory, clock, session, was_captured):
    if was_captured:
        capture(memory, session)
    memory.import_path(session)
    assert years_pass(memory, clock) == 0
    assert memory.status().types == {"event": 1, "message": 2}
    assert memory.check().problems == []


def test_importing_again_restores_a_pruned_trace_without_counting_it_twice(memory, clock, session):
    trace = capture(memory, session)
    years_pass(memory, clock)
    (before,) = memory.lessons()
    assert before.pruned_sources == [trace]
    assert memory.import_path(session, dry_run=True).added == memory.import_path(session).added == {"event": 1}
    assert years_pass(memory, clock) == 0
    (after,) = memory.lessons()
    assert (after.support, after.sources, after.pruned_sources) == (1, [trace], [])
    assert (memory.import_path(session).added, memory.check().problems) == ({}, [])


@pytest.mark.parametrize("when", ["before pruning", "after pruning", "after restoring"])
def test_importing_again_does_not_restore_what_was_forgotten(memory, clock, session, when):
    trace = capture(memory, session)
    if when != "before pruning":
        years_pass(memory, clock)
    if when == "after restoring":
        memory.import_path(session)
    memory.forget(trace)
    report = memory.import_path(session)
    assert (report.added, report.forgotten, memory.lessons()) == ({}, 1, [])


def test_what_was_pruned_from_a_forgotten_scope_is_not_restored(open_memory, clock, session):
    memory = open_memory(config={"retention": {"imported": "7d"}})
    memory.import_path(session, scope="a")
    assert years_pass(memory, clock) == 3
    memory.forget(scope="a", confirm=True)
    assert memory.import_path(session, scope="a").forgotten == 3


def test_an_export_keeps_pruned_apart_from_forgotten(memory, open_memory, clock, session, tmp_path):
    trace = capture(memory, session)
    years_pass(memory, clock)
    (tmp_path / "backup.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in memory.export()))
    restored = open_memory(workspace="restored")
    restored.import_path(tmp_path / "backup.jsonl")
    restored.import_path(session)
    assert restored.get(trace).origin == "imported"
