import json

import pytest

from erstwhile import InvalidError
from erstwhile.text.private import without_private
from tests import tables
from tests.support import claim, sqlite_only

SECRET = "zebulon"
TEXT = f"I always take the train to <private>{SECRET} street</private> on Fridays."
KEPT = "I always take the train to [private] on Fridays."


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("a <private>b <private> c </private> d</private> e <PRIVATE >\nf\n</PRIVATE>", "a [private] e [private]"),
        ("PIN<private>4471</private>, <Private>my doctor</Private>", "PIN[private], [private]"),
        ("```\nkey: <private>4471</private>\n```", "```\nkey: [private]\n```"),
        ("my PIN is <private>4471. Now fix the bug.", "my PIN is [private]"),
        ("door code <private> 4471 and alarm <private> 9920", "door code [private]"),
        ("door code <private>: 4471", "door code [private]"),
        ("door code <private>\n4471", "door code [private]"),
        ("ask for the <private> ZX-12 key", "ask for the [private]"),
        ("PIN<private>4471", "PIN[private]"),
        ("pin=<private> 4471", "pin=[private]"),
        ("Notes\n<private>\nthe rest", "Notes\n[private]"),
        ("List<Private> holds <private>4471</private> now", "List<Private> holds [private] now"),
        ('["PIN <private>4471", "next"]', '["PIN [private]", "next"]'),
        ("my <private> 4471 in a List<Private> too</private> now", "my [private] now"),
        (r'{"to": "\u003cprivate\u003eAnn\u003c\/private\u003e"}', '{"to": "[private]"}'),
    ],
)
def test_a_private_span_is_replaced(text, kept):
    assert without_private(text) == kept


@pytest.mark.parametrize(
    "text",
    [
        "Map<String, List<Private>> byName; Key<Private>.load()",
        "<repo><private>true</private><name>shop</name></repo>",
        '<private type="boolean">1</private> and <private/> and <private-key>x</private-key>',
        "<Private>\n  <Dashboard />\n</Private>",
        "Put it between `<private>` and `</private>`, as in <private>...</private>.",
        "A stray </private> does nothing, and the <private> tag hides text.",
        "nsurlsessiond: Task <private> failed for <private>, url=<private>",
        "Mar  3 09:12:44 mini trustd[412]: cert <private> is not valid",
        "Are <private> tags case-sensitive? Put a <private> before it. I typed <private>.",
    ],
)
def test_code_and_prose_that_only_contain_the_tag_are_kept(text):
    assert without_private(text) == text


def test_no_write_stores_private_text(memory, address):
    id = memory.remember(
        TEXT, author="user", tags=[TEXT], metadata={TEXT: [TEXT]}, claims=[claim("Ann", "is at", TEXT)]
    )
    assert memory.get(id).content == KEPT
    memory.correct(id, f"{TEXT} Or the bus.")
    call = {"id": "1", "function": {"name": "book", "arguments": json.dumps({"to": TEXT})}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": TEXT}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": f"Error: {TEXT}"},
        {"role": "user", "content": f"<private>{SECRET}</private>"},
    ]
    for name, arguments in [
        ("memory_remember", {"episodes": [{"content": TEXT}], "request_id": "once"}),
        ("memory_add_messages", {"messages": messages, "scope": "ann"}),
        ("experience_record", {"messages": json.dumps(messages), "outcome": "success"}),
        ("experience_learn", {"params": {"content": TEXT, "tools_used": [{"tool": "book", "error": TEXT}]}}),
        ("episodic_append_event", {"swarmId": "s", "event_type": "e", "emitting_agent_id": "a", "payload": [TEXT]}),
        ("episodic_create_memory", {"title": TEXT}),
        ("kv_set", {"key": "k", "value": TEXT}),
        ("json_save", {"document": {"note": TEXT}}),
        ("markdown_write", {"text": TEXT}),
        ("narrative_add", {"thread": "t", "text": TEXT}),
        ("vector_add", {"text": TEXT}),
        ("kg_add", claim("Bo", "is at", TEXT)),
        ("memory_import", {"records": [{"record": "item", "identity": "a" * 32, "content": TEXT}]}),
    ]:
        assert "error" not in memory.call(name, arguments), name
    memory.revise(memory.lessons()[0].id, "reword", content=f"Note: {TEXT}", rationale=TEXT)
    memory.flush(), memory.consolidate()
    assert tables.holding(address, [SECRET]) == {}
    assert [statement.text for statement in memory.profile("ann").statements] == [KEPT]


@sqlite_only
def test_no_import_stores_private_text(keywords_only, address, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    (notes / "trip.md").write_text(f"<private>\n# {SECRET}\n[[{SECRET}]]\n</private>\n# Trip\nBook early.")
    (notes / "diary.md").write_text(f"<private>{SECRET}</private>")
    (notes / "chat.jsonl").write_text(json.dumps({"content": TEXT}))
    (notes / "task-data.json").write_text(json.dumps({"entries": [{"content": TEXT}]}))
    report = keywords_only.import_path(notes)
    assert [(skipped.reason, skipped.malformed) for skipped in report.skipped] == [
        ("it is all inside <private> tags", False)
    ]
    assert any("trip.md: its <private> text was replaced" in notice for notice in report.notices)
    assert keywords_only.list(type="document").episodes[0].metadata["title"] == "Trip"
    assert keywords_only.import_path(notes).added == {}
    assert sum(report.added.values()) == 3
    assert tables.holding(address, [SECRET]) == {}


@sqlite_only
def test_the_caller_is_told_what_was_left_out(keywords_only):
    assert "replaced by [private]" in keywords_only.call("memory_remember", {"content": TEXT})["llmContent"]
    assert keywords_only.call("memory_remember", {"content": "A List<Private> is fine."})["notices"] == []
    with pytest.raises(InvalidError, match="content is all inside <private> tags, so nothing was stored"):
        keywords_only.learn(f"<private>{SECRET}</private>")
    batch = {"episodes": [{"content": "Fine."}, {"content": f"<private>{SECRET}"}]}
    assert "episodes[1].content is all inside" in keywords_only.call("memory_remember", batch)["error"]["message"]
    with pytest.raises(InvalidError, match="scope is stored as it is given"):
        keywords_only.remember("Likes tea.", scope=f"<private>{SECRET}</private>")
    assert len(keywords_only.list(all_scopes=True).episodes) == 2


@sqlite_only
def test_an_unclosed_tag_is_logged_as_a_warning(keywords_only, caplog):
    keywords_only.remember(TEXT)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    id = keywords_only.remember(f"The safe opens with <private> {SECRET}")
    assert keywords_only.get(id).content == "The safe opens with [private]"
    assert (caplog.records[-1].levelname, "never closed" in caplog.text, SECRET in caplog.text) == (
        "WARNING",
        True,
        False,
    )
