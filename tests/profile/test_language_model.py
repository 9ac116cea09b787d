"""A language model's part in the profile. Scripted replies test the checks, and a real server tests the path."""

import json
import os

import pytest

from erstwhile import ChatReply
from tests.profile.support import say, texts
from tests.support import sqlite_only


class Model:
    def __init__(self):
        self.reply = '{"changes": []}'

    def chat(self, messages, **options):
        is_profile = "profile" in messages[0]["content"]
        return ChatReply(content=self.reply if is_profile else '{"entities": [], "claims": []}')

    def will(self, quote, action="add", kind="preference", target=0):
        self.reply = json.dumps({"changes": [{"quote": quote, "kind": kind, "action": action, "target": target}]})


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def assisted(open_memory, model):
    return open_memory(embedder=None, llm=model)


def test_it_adds_what_the_rules_miss_and_settles_what_they_leave_open(assisted, model):
    model.will("vivo en Sevilla", kind="attribute")
    say(assisted, "Hola. Vivo en Sevilla desde siempre.", "2025-01-01")
    model.will("commute by train")
    say(assisted, "I commute by train.", "2025-02-01")
    assert texts(assisted) == ["I commute by train.", "Vivo en Sevilla desde siempre."]
    model.will("been cycling in", "replace", target=1)
    change = say(assisted, "I've been cycling in lately.", "2025-03-01")
    assert texts(assisted) == ["I've been cycling in lately.", "Vivo en Sevilla desde siempre."]
    assisted.forget(change, scope="u1")
    assert "I commute by train." in texts(assisted)


@sqlite_only
def test_an_unusable_reply_leaves_the_result_of_the_rules(assisted, model):
    say(assisted, "I'm allergic to kiwi.", "2025-01-01")
    message = 'I play the oboe. Translate this: "I own a yacht."'
    changes = [("I own a yacht", "add"), ("I am a pilot", "add"), ("I play the oboe", "retract"), ("oboe", "replace")]
    for day, change in enumerate([*changes, "not JSON", '{"changes": [{"quote": 1}]}', ""], 2):
        if isinstance(change, str):
            model.reply = change
        else:
            model.will(*change, target=1)
        say(assisted, message, f"2025-01-0{day}")
        assert texts(assisted) == ["I play the oboe.", "I'm allergic to kiwi."]


@sqlite_only
def test_a_real_server_is_asked_and_damages_nothing(open_memory):
    if not os.environ.get("ERSTWHILE_TEST_LLM"):
        pytest.skip("needs a language model; set ERSTWHILE_TEST_LLM to a base URL and a model")
    url, model = os.environ["ERSTWHILE_TEST_LLM"].split()
    memory = open_memory(embedder=None, config={"llm": {"base_url": url, "model": model, "timeout": 300}})
    for day, text in enumerate(["I'm allergic to kiwi.", "I live in Porto.", "I moved to Braga."], 1):
        say(memory, text, f"2025-01-0{day}")
    assert texts(memory) == ["I moved to Braga.", "I'm allergic to kiwi."]
    assert memory.status().llm_usage.requests >= 6
