"""What `remember` stores stays exact, but no text for a model shows a credential."""

import json
import random

import pytest

from benchmarks.masking import made_up
from erstwhile.testing import ScriptedModel
from tests.support import endpoint

CHANCE = random.Random(4)
BODY = made_up("{a36}", CHANCE)
NOTE = f'The deploy bot signs in with\npassword = "{BODY}"'
KEY_LINES = [made_up("{b64}", CHANCE) for _ in range(50)]


def test_a_reply_is_exact_in_its_fields_and_masked_in_its_text(memory):
    id = memory.remember(NOTE, metadata={"api_key": BODY})
    for tool, arguments in [
        ("memory_get", {"id": id}),
        ("memory_list", {}),
        ("memory_recall", {"query": "deploy bot"}),
    ]:
        reply = memory.call(tool, arguments)
        text = reply.pop("llmContent")
        assert json.dumps(NOTE) in json.dumps(reply)
        assert BODY not in text and r"signs in with\npassword = \"[masked]\"" in text


@pytest.mark.parametrize("cut", [300, 500, 2000])
def test_a_cut_in_a_reply_shows_no_part_of_a_token(memory, cut):
    id = memory.remember(f"Redis {'a' * (cut - 25)} ghp_{BODY} and more", type="task")
    memory.flush()
    calls = [("memory_list", {}), ("memory_tasks", {}), ("experience_feedback", {"id": id, "helpful": True})]
    for tool, arguments in [*calls, ("memory_entity", {"name": "Redis"})]:
        text = memory.call(tool, arguments)["llmContent"]
        assert id in text and BODY[:6] not in text


def test_no_passage_of_a_private_key_is_shown(keywords_only):
    lines = ["-----BEGIN RSA PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----"]
    keywords_only.remember("\n".join(lines), type="document")
    for line in KEY_LINES[::7]:
        text = keywords_only.call("memory_recall", {"query": line})["llmContent"]
        assert "[masked]" in text and not any(line[:12] in text for line in KEY_LINES)


def test_an_assembled_context_is_masked_except_for_the_callers_own_words(keywords_only):
    keywords_only.remember(NOTE)
    task, message = f"How does the deploy bot sign in? token={BODY}", {"role": "user", "content": f"password={BODY}"}
    extras = {"files": {"app.ini": f"[db]\npassword = {BODY}\n"}, "codemap": [f"a.py: ghp_{BODY}"]}
    messages = keywords_only.call("context_assemble", {"task": task, "history": [message], **extras})["messages"]
    assert messages[-2:] == [message, {"role": "user", "content": task}]
    assert BODY not in json.dumps(messages[:-2]) and json.dumps(messages).count("[masked]") == 3


def test_a_lesson_that_was_reworded_with_a_credential_is_masked(keywords_only):
    id = keywords_only.learn("Sign the deploy bot in first.").memory[0].id
    keywords_only.revise(id, "reword", content=NOTE)
    text = keywords_only.retrieve("deploy bot").memory_string
    assert BODY not in text and "[masked]" in text


def test_a_language_model_is_sent_no_credential(open_memory):
    model = ScriptedModel([{"entities": [], "claims": []}])
    memory = open_memory(llm=model)
    memory.remember(NOTE)
    memory.flush()
    assert BODY not in json.dumps(model.requests) and "deploy bot" in json.dumps(model.requests)


def test_a_remote_embedder_is_sent_no_credential(open_memory):
    sent = []

    def answer(path, body, headers):
        sent.extend(body["input"])
        return 200, {"data": [{"embedding": [1.0, 0.0]} for _ in body["input"]]}

    with endpoint(answer) as url:
        memory = open_memory(config={"embedder": {"provider": "openai", "base_url": url, "model": "small"}})
        memory.remember(NOTE)
        memory.flush()
    assert NOTE.replace(BODY, "[masked]") in sent and BODY not in json.dumps(sent)
