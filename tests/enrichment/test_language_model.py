import json
import threading

import pytest

from erstwhile import InvalidError, UnavailableError
from erstwhile.testing import ChatReply, ScriptedModel
from tests.support import endpoint

TEXT = "Ida is allergic to sesame, and gave zorblax a try."
FINDINGS = {
    "entities": [{"name": "zorblax", "kind": "Tool"}, {"name": "Invented Corp", "kind": "organization"}],
    "claims": [
        {"subject": "Ida", "predicate": "Tried", "object": "zorblax"},
        {"subject": "Ida", "predicate": "owns", "object": "a yacht"},
    ],
}


def extracted_names(memory, id):
    record = memory.get(id)
    return {entity.name for entity in record.entities} | {claim.predicate for claim in record.relationships}


@pytest.mark.parametrize(
    "reply",
    [FINDINGS, f'Sure {{thing}}! {{"a": 1}}\n```json\n{json.dumps(FINDINGS)}\n```\nAnything else? :}}'],
    ids=type,
)
def test_a_model_adds_to_the_rules_only_what_the_text_holds(open_memory, reply):
    model = ScriptedModel([reply])
    memory = open_memory(llm=model)
    id = memory.remember(TEXT)
    assert memory.flush().pending == 0
    assert extracted_names(memory, id) - {"Ida"} == {"zorblax", "tried", "is allergic to"}
    assert memory.entity("Zorblax").timeline[0].id == id
    assert json.loads(model.requests[0]["messages"][1]["content"])["content"] == TEXT
    assert memory.status().llm_usage.requests == 1


@pytest.mark.parametrize(
    "failure",
    [
        RuntimeError("boom"),
        UnavailableError("down"),
        {},
        "Here you go: {entities} and {claims}.",
        {"entities": [{"kind": "person"}], "claims": []},
        ChatReply(content=json.dumps(FINDINGS)[:90], finish_reason="length"),
    ],
    ids=lambda failure: repr(failure)[:25],
)
def test_a_failure_is_reported_loses_nothing_and_can_be_retried(open_memory, failure):
    memory = open_memory(llm=ScriptedModel([failure, FINDINGS]))
    id = memory.remember(TEXT)
    assert memory.flush().failed == 1
    assert memory.status().failures[0].episode == id
    assert memory.recall("sesame")[0].content == TEXT
    assert "is allergic to" in extracted_names(memory, id)

    assert memory.flush().pending == 0
    assert "zorblax" in extracted_names(memory, id)


def test_an_endpoint_is_retried_and_asked_plainly_if_it_takes_no_schema(open_memory):
    bodies = []

    def answer(path, body, headers):
        assert (path, headers["authorization"]) == ("/v1/chat/completions", "Bearer k")
        bodies.append(body)
        if len(bodies) <= 2:
            return (429, {}, {"Retry-After": 0}) if len(bodies) == 1 else (500, {})
        if "response_format" in body:
            return 400, {"error": "response_format is not supported"}
        usage = {"prompt_tokens": 30, "completion_tokens": 7}
        return 200, {"choices": [{"message": {"content": json.dumps(FINDINGS)}}], "usage": usage}

    with endpoint(answer) as url:
        memory = open_memory(config={"llm": {"base_url": f"{url}/v1", "model": "m", "api_key": "k"}})
        ids = memory.remember([TEXT, TEXT])
        assert memory.flush().pending == 0
    assert ["response_format" in body for body in bodies] == [True, True, True, False, False]
    assert all("zorblax" in extracted_names(memory, id) for id in ids)
    assert memory.status().llm_usage.model_dump() == {"requests": 2, "input_tokens": 60, "output_tokens": 14}


def test_an_endpoint_that_hangs_times_out(open_memory):
    released = threading.Event()
    with endpoint(lambda *_: (released.wait(60), (500, {}))[1]) as url:
        memory = open_memory(config={"llm": {"base_url": url, "model": "m", "timeout": 0.2}})
        memory.remember(TEXT)
        assert "Timeout" in memory.flush().notices[0]
        released.set()


def test_settings_for_a_callers_model_need_no_endpoint(open_memory):
    model = ScriptedModel([FINDINGS])
    memory = open_memory(llm=model, config={"llm": {"extract": False}})
    memory.remember(TEXT)
    assert (memory.flush().pending, model.requests, bool(memory.status().llm)) == (0, [], True)
    assert open_memory(config={"llm": {"extract": False}}).status().llm is None
    for settings in ({"model": "m"}, {"api_key": "k"}):
        with pytest.raises(InvalidError, match="base_url and model"):
            open_memory(config={"llm": settings})
