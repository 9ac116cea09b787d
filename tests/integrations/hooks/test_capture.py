"""Which turns hooks store, what is learned from them, and how a user opts out."""

import json
from pathlib import Path

import pytest

from erstwhile.integrations.hooks.client import detachment
from tests.integrations.hooks.support import append, hook, last_failure, turn
from tests.support import ERSTWHILE, NO_MODEL, eventually, sqlite_only

pytestmark = [sqlite_only, pytest.mark.usefixtures("shell", "resident")]


@pytest.fixture
def session(tmp_path):
    """The fields of an event in a session that has started."""
    fields = {"session_id": "then", "transcript_path": tmp_path / "t.jsonl"}
    hook("SessionStart", source="startup", **fields)
    return fields


def messages(project):
    return [episode.content for episode in project.list(type="message").episodes]


def finish(session, project, number, prompt, answer="Noted."):
    append(session["transcript_path"], turn(number, prompt, answer))
    hook("Stop", last_assistant_message=answer, **session)
    eventually(lambda: prompt in messages(project))


def test_interrupted_turns_are_captured_by_the_next_hook(project, session):
    append(session["transcript_path"], turn(1, "First.")[:3] + turn(2, "Second.")[:2])
    hook(**session)
    assert eventually(lambda: messages(project)) == ["First.", "Second."]
    append(session["transcript_path"], turn(3, "Third.")[:1])
    hook("SessionEnd", **session)
    eventually(lambda: messages(project) == ["First.", "Second.", "Third."])


def test_an_answer_that_reaches_the_transcript_after_stop_is_captured(project, session):
    *start, answer = turn(1, "First.")
    append(session["transcript_path"], start)
    hook("Stop", last_assistant_message="Done with 1.", **session)
    eventually(lambda: messages(project))
    append(session["transcript_path"], [answer])
    eventually(lambda: messages(project) == ["First.", "Done with 1."])
    assert project.import_path(session["transcript_path"]).added == {}


def test_the_next_start_says_where_a_session_stopped_though_no_hook_saw_its_end(project, session, tmp_path):
    answer = "Migrated two of the three tables; `invoices` remains."
    append(session["transcript_path"], turn(1, "Migrate the billing tables to the new schema.", answer))
    context = hook("SessionStart", source="clear", session_id="next", transcript_path=tmp_path / "next.jsonl")
    assert "billing tables" in context and "invoices" in context


def test_a_stated_rule_is_learned_without_a_flush_and_given_at_later_starts(project, session):
    finish(session, project, 1, "Don't commit without asking me.")
    eventually(lambda: project.status().last_consolidation)
    assert "commit without asking" in hook("SessionStart", session_id="next", source="startup")


def test_compaction_makes_the_conversations_earlier_turns_available(project, session):
    question = {"prompt": "Which bucket do the nightly exports go to?"}
    finish(session, project, 1, "The nightly exports go to the bucket acme-exports-eu.")
    finish(session, project, 2, "Rename the helper in the parser module.")
    assert hook(**session, **question) == ""
    context = hook("SessionStart", source="compact", **session)
    assert "earlier in this session, " in context and "earlier session" not in context
    finish(session, project, 3, "The bucket of the nightly exports is slow on Mondays.")
    context += hook(**session, **question)
    assert "acme-exports-eu" in context and "Mondays" not in context


def test_private_text_is_neither_captured_nor_imported(project, open_memory, session, address):
    lines = [
        *turn(
            1,
            "Fix the login of <private>Zebulon <private>Q.</private> Quist</private> today.",
            "Fixed for <PRIVATE>Zebulon</PRIVATE>.",
            command="grep '<private>Zebulon</private>' users",
            output="found <private>Zebulon Quist",
        ),
        *turn(2, "<private>Zebulon is ill.</private>"),
    ]
    append(session["transcript_path"], lines)
    hook("SessionEnd", **session)
    expected = ["Fix the login of [private] today.", "Fixed for [private].", "Done with 2."]
    assert eventually(lambda: messages(project)) == expected
    (imported := open_memory(workspace="imported")).import_path(session["transcript_path"])
    assert messages(imported) == expected
    for memory in (project, imported):
        records = str([memory.get(episode.id) for episode in memory.list().episodes])
        assert "grep" in records and "Zebulon" not in records and "Quist" not in records


@pytest.mark.parametrize(
    ("file", "section"),
    [("erstwhile.yaml", {"enabled": False}), ("no-model.yaml", {"exclude": ["."]}), ("erstwhile.yaml", "off")],
    ids=["an untrusted file in the folder", "the user's list", "a mistake"],
)
def test_an_excluded_projects_turns_are_never_captured(project, session, file, section):
    Path(file).write_text(json.dumps(NO_MODEL | {"capture": section}))
    append(session["transcript_path"], turn(1, "Off the record."))
    hook("Stop", **session)
    assert section != "off" or "capture takes" in last_failure()
    Path(file).write_text(json.dumps(NO_MODEL))
    hook(**session)
    finish(session, project, 2, "On the record.")
    assert messages(project) == ["On the record.", "Noted."]


def test_another_hosts_transcript_is_captured_in_its_own_format(project, tmp_path):
    lines = [
        {"role": role, "message": {"content": [{"type": "text", "text": text}]}}
        for role, text in (("user", "<user_query>First.</user_query>"), ("assistant", "Done."))
    ]
    append(transcript := tmp_path / "then.jsonl", [json.dumps(line) + "\n" for line in lines])
    hook("stop", line=[*ERSTWHILE, "hook", "--host", "cursor"], conversation_id="then", transcript_path=transcript)
    assert eventually(lambda: messages(project)) == ["First.", "Done."]
    assert {(episode.source, episode.origin) for episode in project.list().episodes} == {("cursor", "captured")}


def test_another_hosts_turns_from_before_the_hooks_are_not_captured(project, tmp_path):
    def turn_lines(prompt, answer):
        texts = (("user", f"<user_query>{prompt}</user_query>"), ("assistant", answer))
        return [json.dumps({"role": role, "message": {"content": text}}) + "\n" for role, text in texts]

    transcript, line = tmp_path / "then.jsonl", [*ERSTWHILE, "hook", "--host", "cursor"]
    append(transcript, turn_lines("Off the record.", "Understood."))
    hook("sessionStart", line=line, conversation_id="then", transcript_path=transcript)
    append(transcript, turn_lines("On the record.", "Noted."))
    hook("stop", line=line, conversation_id="then", transcript_path=transcript)
    assert eventually(lambda: messages(project)) == ["On the record.", "Noted."]


def test_on_windows_a_detached_process_gets_no_console_window():
    create_no_window, detached_process = 0x08000000, 0x00000008
    assert detachment("win32")["creationflags"] & (create_no_window | detached_process) == create_no_window
