"""Storing chat histories."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, messages_to_dict

from erstwhile import InvalidError, Memory, TooLargeError
from tests import templates
from tests.support import NO_MODEL, contents, invoke, sqlite_only


def chat(*texts):
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]


def stored(memory, scope="u1"):
    return contents(memory.list(type="message", scope=scope, limit=1000).episodes)


def traces(memory):
    return [episode for episode in memory.list(type="event", scope="u1").episodes if not episode.replaced_by]


TEXTS = ["Book a table.", "For two?", "yes", "At eight?", "yes", "Done.", "yes", "Done."]


@pytest.mark.parametrize("conversation", [None, "c1"])
def test_a_history_that_is_sent_on_every_turn_stores_each_message_once(memory, conversation):
    ids = []
    for length in range(1, len(TEXTS) + 1):
        sent = memory.add_messages(chat(*TEXTS)[:length], "u1", conversation=conversation)
        assert sent[:-1] == ids
        ids = sent
    assert stored(memory) == TEXTS
    assert memory.add_messages(chat(*TEXTS)[:2], "u1", conversation=conversation) == ids[:2]


@pytest.mark.parametrize(("window", "step"), [(4, 2), (3, 1), (2, 2)])
def test_a_window_of_the_history_or_only_its_new_messages_lose_and_double_nothing(memory, window, step):
    texts = ["Book a table.", "For two?", "yes", "At eight?", "yes", "Booked.", "thanks", "A pleasure."]
    for end in range(step, len(texts) + 1, step):
        memory.add_messages(chat(*texts)[max(end - window, 0) : end], "u1", conversation="c1")
    assert stored(memory) == texts


def test_an_edited_or_summarised_history_adds_only_what_changed(memory):
    memory.add_messages(chat("a", "b", "c", "d", "e", "f"), "u1", conversation="c1")
    memory.add_messages(chat("a", "b", "c", "d", "e", "f again"), "u1", conversation="c1")
    for last in ([], chat("g")):
        memory.add_messages([*chat("So far: a to d."), *chat("e", "f again"), *last], "u1", conversation="c1")
    assert stored(memory) == ["a", "b", "c", "d", "e", "f", "f again", "So far: a to d.", "g"]


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["yes", "no", "more"]), min_size=1, max_size=10), st.sampled_from([None, "c"]))
def test_any_growing_history_is_stored_exactly(tmp_path_factory, texts, conversation):
    templates.initialize(address := str(tmp_path_factory.mktemp("store") / "memory.db"))
    with Memory(address, config={"background": False} | NO_MODEL) as memory:
        for length in [*range(1, len(texts) + 1), len(texts)]:
            ids = memory.add_messages(chat(*texts)[:length], "u1", conversation=conversation)
        assert stored(memory) == texts
        assert ids == [episode.id for episode in memory.list(scope="u1").episodes]


def test_conversations_and_scopes_keep_equal_messages_apart(memory):
    places = [("u1", "c1"), ("u1", "c2"), ("u2", "c1"), (None, "c1")]
    assert len({memory.add_messages(chat("hi"), scope, conversation=name)[0] for scope, name in places}) == 4
    dated = [memory.add_messages(chat("hi"), "u3", timestamp=f"2025-0{month}-01")[0] for month in (1, 2, 2, 1)]
    assert dated == [dated[0], dated[1], dated[1], dated[0]] != [dated[0]] * 4


LANGCHAIN = [
    SystemMessage("Be kind."),
    HumanMessage("Weather in Oslo?"),
    AIMessage("", tool_calls=[{"id": "t1", "name": "weather", "args": {"city": "Oslo"}}]),
    ToolMessage("Snow", tool_call_id="t1"),
    AIMessage("It snows."),
]
CALL = {"id": "t1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
USE = {"type": "tool_use", "id": "t1", "name": "weather", "input": {"city": "Oslo"}}
FORMATS = {
    "openai": [
        {"role": "developer", "content": "Be kind."},
        {"role": "user", "content": [{"type": "text", "text": "Weather in Oslo?"}, {"type": "image_url"}]},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "t1", "content": "Snow"},
        {"role": "assistant", "content": "It snows."},
    ],
    "responses": [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Weather in Oslo?"}]},
        {"type": "web_search_call", "id": "w1"},
        {"type": "function_call", "call_id": "t1", **CALL["function"]},
        {"type": "function_call_output", "call_id": "t1", "output": "Snow"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "It snows."}]},
    ],
    "anthropic": [
        {"role": "user", "content": "Weather in Oslo?"},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Look it up."}, USE]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "Snow"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "It snows."}]},
    ],
    "langchain objects": LANGCHAIN,
    "langchain dicts": messages_to_dict(LANGCHAIN),
    "langchain dumps": dumpd(LANGCHAIN),
    "langchain with blocks": [
        ("human", "Weather in Oslo?"),
        LANGCHAIN[2].model_copy(update={"content": [USE]}),
        *LANGCHAIN[3:],
    ],
}


@sqlite_only
@pytest.mark.parametrize("format", FORMATS)
def test_each_format_gives_the_same_messages_and_trace(memory, format):
    ids = memory.add_messages(FORMATS[format], "u1")
    said = [(episode.author, episode.content) for episode in map(memory.get, ids)]
    assert said == [("user", "Weather in Oslo?"), ("assistant", "It snows.")]
    (trace,) = traces(memory)
    assert [(call["tool"], call["args"], call["result"]) for call in trace.payload["tool_graph"]] == [
        ("weather", {"city": "Oslo"}, "Snow")
    ]


def test_a_trace_grows_with_its_request_and_is_erased_with_it(memory):
    history = FORMATS["openai"]
    for length in (3, 5, 3, 5):
        ids = memory.add_messages(history[:length], "u1", conversation="c1")
    assert [trace.payload["tool_graph"][0]["result"] for trace in traces(memory)] == ["Snow"]
    memory.forget(ids[0], scope="u1")
    reply = memory.call("memory_add_messages", {"messages": history, "scope": "u1", "conversation": "c1"})
    assert (reply["ids"], len(reply["notices"])) == (ids[1:], 1)
    assert contents(memory.list(scope="u1").episodes) == ["It snows."]


def test_a_brief_and_credentials_are_not_stored(memory):
    memory.add_messages(chat("I'm allergic to kiwi."), "u1", conversation="c1")
    brief = memory.brief("Lunch?", scope="u1").text
    memory.add_messages(chat(f"{brief}\nLog in with password=hunter2hunter2", brief), "u1", conversation="c2")
    assert "kiwi" in brief
    assert len(stored(memory)) == 2
    assert not any(word in stored(memory)[1] for word in ("kiwi", "hunter2"))


@sqlite_only
@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"content": "x"}, "role is required"),
        ({"role": "usr", "content": "x"}, 'did you mean "user"'),
        ({"role": ["user"], "content": "x"}, "role"),
        ({"role": "user"}, "content is required"),
        ({"role": "user", "content": 7}, "content must be"),
        ({"role": "user", "content": [{"type": "text"}]}, r"content\[0\]"),
        ({"role": "assistant", "tool_calls": "x"}, "tool_calls"),
        ({"role": "user", "content": "x", "timestamp": "soon"}, "timestamp"),
        ("just text", "object"),
        (None, "object"),
    ],
)
def test_a_malformed_message_is_named_and_nothing_is_stored(memory, message, cause):
    with pytest.raises(InvalidError, match=rf"^messages\[2\]: .*{cause}"):
        memory.add_messages([*chat("a", "b"), message], "u1")
    assert stored(memory) == []


@sqlite_only
def test_a_history_past_a_limit_is_refused(open_memory):
    memory = open_memory(config={"limits": {"content_bytes": 100, "batch": 3}})
    for history, cause in [(chat("a", "b " * 100), r"messages\[1\]"), (chat(*"abcd"), "4 items")]:
        with pytest.raises(TooLargeError, match=cause):
            memory.add_messages(history, "u1")
    assert stored(memory) == []


def test_the_commands_learn_show_and_correct_a_profile(tmp_path):
    file, where = tmp_path / "chat.json", ["--store", tmp_path / "memory.db", "--scope", "u1"]
    file.write_text(json.dumps({"messages": chat("I'm allergic to kiwi.", "Noted.")}), "utf-16")
    assert len(invoke("add-messages", file, *where).stdout.split()) == 2
    (statement,) = json.loads(invoke("profile", "--json", *where).stdout)["statements"]
    invoke("correct", statement["id"], "I'm allergic to mango.", *where)
    brief = invoke("brief", "a fruit salad", "--why", *where).stdout
    assert ("mango" in brief, "kiwi" in brief, "safety constraint" in brief) == (True, False, True)
