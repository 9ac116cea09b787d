from datetime import UTC, datetime

import pytest

from erstwhile import InvalidError
from tests.importers.files import conversation, current, dump, stored_messages, write


def slack(folder, *messages):
    dump("export/users.json", [{"id": "U1", "real_name": "Ada"}, {"id": "U2", "profile": {"display_name": "Bo"}}])
    dump("export/channels.json", [{"id": "C1", "name": "kiln"}])
    dump("export/dms.json", [{"id": "D1", "members": ["U1", "U2"]}])
    listed = [{"type": "message", "ts": f"17000000{n:02}.000100"} | message for n, message in enumerate(messages)]
    return dump(f"export/{folder}/2023-11-14.json", listed).parents[1]


def test_slack_keeps_people_channels_and_threads(memory):
    thread = {"thread_ts": "1700000000.000100"}
    text = "<@U2> see <#C1|> &amp; <https://example.com/a|the log> <!here>"
    slack("kiln", {"user": "U1", "text": text} | thread, {"user": "U2", "text": "TOKEN=abc123"} | thread)
    memory.import_path(slack("D1", {"user": "U2", "text": "hello"}))
    direct, asked, answer = current(memory)
    assert asked.content == "@Bo see #kiln & the log (https://example.com/a) @here"
    assert (asked.author, asked.channel, asked.timestamp.year) == ("Ada", "kiln", 2023)
    assert (answer.content, answer.metadata) == ("TOKEN=[masked]", thread)
    assert (direct.author, direct.channel) == ("Bo", "DM: Ada, Bo")


def test_slack_bot_text_is_read_from_attachments_and_blocks(memory):
    section = {"type": "section", "text": {"type": "mrkdwn", "text": "Kiln is hot"}}
    export = slack(
        "kiln",
        {"username": "ci", "text": "", "attachments": [{"title": "Build 7", "text": "passed"}]},
        {"bot_profile": {"name": "probe"}, "blocks": [section]},
        {"user": "U1", "files": [{"name": "plan.pdf"}]},
        {"subtype": "tombstone", "text": "This message was deleted."},
    )
    assert [entry.reason for entry in memory.import_path(export).skipped if "record 4" in entry.place] == [
        "a deleted message"
    ]
    assert stored_messages(memory) == [("ci", "Build 7\npassed"), ("probe", "Kiln is hot"), ("Ada", "[file: plan.pdf]")]


@pytest.mark.parametrize("order", [1, -1], ids=["older first", "newer first"])
def test_an_edited_slack_message_wins_whichever_export_comes_first(memory, order):
    for message in [{"text": "cone 5"}, {"text": "cone 6", "edited": {"ts": "1700000500.000000"}}][::order]:
        memory.import_path(slack("kiln", {"user": "U1"} | message))
    assert stored_messages(memory) == [("Ada", "cone 6")]


def test_a_days_file_outside_its_export_is_not_duplicated(memory):
    export = slack("kiln", {"user": "U1", "text": "cone 6"})
    day = (export / "kiln" / "2023-11-14.json").read_text()
    report = memory.import_path(write("a/day.json", day), write("b/copy.json", day), export)
    assert (report.added, report.unchanged) == ({"message": 1}, 2)


def test_two_conversations_import_with_speakers_and_times_and_an_unknown_shape_is_an_error(memory):
    both = [conversation("a", ("user", "Which glaze?"), ("assistant", "Celadon.")), conversation("b", ("user", "Hi"))]
    assert memory.import_path(dump("any.json", both)).added == {"message": 3}
    assert stored_messages(memory) == [("user", "Which glaze?"), ("assistant", "Celadon."), ("user", "Hi")]
    assert current(memory)[1].timestamp == datetime(2023, 11, 14, 22, 13, 21, tzinfo=UTC)
    for name in ("odd.json", "odd"):
        with pytest.raises(InvalidError, match="unknown shape"):
            memory.import_path(dump(name, {"foo": 1}))
    assert memory.status().episodes == 3


def test_chatgpt_gives_what_was_shown_on_the_kept_branch(memory):
    speech = [{"content_type": "image_asset_pointer"}, {"content_type": "audio_transcription", "text": "What is it?"}]
    chat = conversation(
        "a",
        ("system", "Be brief."),
        ("user", {"content_type": "user_editable_context", "user_instructions": "Be terse."}),
        ("user", {"content_type": "multimodal_text", "parts": speech}),
        ("assistant", {"content_type": "thoughts", "thoughts": [{"content": "Hmm."}]}),
        ("assistant", "search(pots)", {"recipient": "web"}),
        ("tool", "Ten results"),
        ("assistant", "A jug. \ue200cite\ue202turn0search1\ue201"),
    )
    chat["mapping"]["other"] = conversation("", ("assistant", "A vase."))["mapping"]["n0"] | {"parent": "n2"}
    report = memory.import_path(dump("conversations.json", [chat]))
    assert stored_messages(memory) == [("user", "[image]\nWhat is it?"), ("assistant", "A jug.")]
    assert current(memory)[1].metadata == {"role": "assistant", "conversation_id": "a"}
    assert report.skipped[0].place.endswith("message other")


def test_a_renamed_and_grown_export_adds_only_new_messages(memory):
    memory.import_path(dump("a.json", [conversation("a", ("user", "One"))]))
    report = memory.import_path(dump("b.txt", [conversation("a", ("user", "One"), ("assistant", "Two"))]))
    assert (report.added, report.unchanged) == ({"message": 1}, 1)


def test_an_export_that_is_stored_as_a_document_is_not_duplicated(memory):
    memory.import_path(dump("a.txt", [conversation("a", ("user", "One"))]), format="text")
    assert memory.import_path("a.txt").added == {}


def test_mem0_memories_keep_their_user_and_follow_updates(memory):
    first = {"id": "m1", "memory": "Likes tea", "user_id": "ada", "created_at": "2025-01-01T00:00:00-08:00"}
    memory.import_path(dump("all.json", {"results": [first | {"metadata": None}], "relations": []}))
    memory.import_path(dump("all.json", [first | {"memory": "Likes coffee", "updated_at": "2025-02-01T00:00:00Z"}]))
    assert [(episode.type, episode.scope, episode.content) for episode in current(memory)] == [
        ("observation", "ada", "Likes coffee")
    ]
