import asyncio
import json
import re
from contextlib import contextmanager

import anthropic
import openai
import pytest
from jsonschema import Draft202012Validator

from erstwhile import InvalidError
from erstwhile.integrations.toolkit import Toolkit
from tests.support import contents, endpoint, sqlite_only

NOTE = {"content": "The kiln fires on Fridays."}
ASK = [{"role": "user", "content": "Note it."}]


@contextmanager
def mock(reply):
    requests = []
    with endpoint(
        lambda _, body, __: requests.append(body) or (200, reply, {"Content-Type": "application/json"})
    ) as url:
        yield {"base_url": url, "api_key": "none", "max_retries": 0}, requests


def chat_call(name, arguments):
    return {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}


def test_a_loop_on_chat_completions_stores_what_the_model_says(memory):
    kit, message = (
        Toolkit(memory),
        {"role": "assistant", "tool_calls": [chat_call("memory_remember", json.dumps(NOTE))]},
    )
    with mock({"choices": [{"message": message}]}) as (where, requests), openai.OpenAI(**where) as client:
        message = client.chat.completions.create(model="m", messages=ASK, tools=kit.openai()).choices[0].message
        client.chat.completions.create(model="m", messages=[*ASK, message, *map(kit.answer, message.tool_calls)])
    (stored,) = memory.list().episodes
    assert requests[0]["tools"] == kit.openai()
    assert requests[1]["messages"][-1] == {"role": "tool", "tool_call_id": "c1", "content": f"Stored: {stored.id}"}


def test_a_loop_on_responses_recalls(memory):
    memory.remember(NOTE["content"])
    kit = Toolkit(memory)
    call = {
        "type": "function_call",
        "id": "f1",
        "call_id": "c1",
        "name": "memory_recall",
        "arguments": '{"query":"kiln"}',
    }
    with mock({"output": [{"type": "reasoning"}, call]}) as (where, requests), openai.OpenAI(**where) as client:
        output = client.responses.create(model="m", input=ASK, tools=kit.openai_responses()).output
        client.responses.create(model="m", input=[kit.answer(item) for item in output if kit.handles(item)])
    (answer,) = requests[1]["input"]
    assert (answer["type"], answer["call_id"]) == ("function_call_output", "c1") and "Fridays" in answer["output"]


@sqlite_only
def test_a_loop_on_anthropic_works_on_a_server_and_marks_errors(server):
    uses = [
        {"type": "tool_use", "id": id, "name": "memory_remember", "input": item}
        for id, item in (("a", NOTE), ("b", {}))
    ]
    reply = {"role": "assistant", "content": [{"type": "text", "text": "Noting."}, *uses]}
    with server.memory() as memory, mock(reply) as (where, requests), anthropic.Anthropic(**where) as client:
        kit = Toolkit(memory)
        message = client.messages.create(model="m", max_tokens=9, messages=ASK, tools=kit.anthropic())
        results = [asyncio.run(kit.aanswer(block)) for block in message.content if kit.handles(block)]
        client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": results}])
        assert contents(memory.list().episodes) == [NOTE["content"]]
    sent = requests[1]["messages"][0]["content"]
    assert [(item["tool_use_id"], item["is_error"]) for item in sent] == [("a", False), ("b", True)]


@sqlite_only
def test_every_schema_is_a_plain_object_under_a_name_that_both_apis_allow(memory):
    for tool in Toolkit(memory, "all").anthropic():
        Draft202012Validator.check_schema(schema := tool["input_schema"])
        assert re.fullmatch(r"[\w-]{1,64}", tool["name"]) and len(tool["description"]) <= 1024
        assert schema["type"] == "object" and schema.keys().isdisjoint({"anyOf", "oneOf", "allOf"})


@sqlite_only
def test_a_models_mistakes_come_back_as_text(memory):
    kit = Toolkit(memory, ["memory_recall", "memory_list"])
    for name, arguments, expected in (
        ("memory_forget", "{}", "Error (not_found)"),
        ("memory_recall", '{"query": ', "not valid JSON"),
        ("memory_recall", "[1]", "must be a JSON object"),
        ("memory_list", "", "No episodes"),
    ):
        assert expected in kit.answer(chat_call(name, arguments))["content"]
    with pytest.raises(InvalidError, match="not a tool call"):
        kit.answer({"type": "text", "text": "Hello."})


def test_a_model_cannot_leave_its_scope(memory):
    memory.remember("Bob's kiln.", scope="bob")
    kit = Toolkit(memory, scope="ada")
    kit.answer(chat_call("memory_remember", json.dumps({"episodes": json.dumps([NOTE | {"scope": "bob"}])})))
    found = kit.answer(chat_call("memory_recall", '{"query": "kiln", "scope": "bob"}'))["content"]
    assert "Fridays" in found and "Bob" not in found
    assert contents(memory.list(scope="bob").episodes) == ["Bob's kiln."]
    assert '"scope":' not in json.dumps(kit.openai())


def test_no_schema_is_sent_as_strict(memory):
    kit = Toolkit(memory, "all")
    # Only the Responses API is strict by default.
    assert {tool["strict"] for tool in kit.openai_responses()} == {False}
    assert not any("strict" in tool for tool in [*(tool["function"] for tool in kit.openai()), *kit.anthropic()])


def subschemas(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    inner += [schema[name] for name in ("items", "additionalProperties") if isinstance(schema.get(name), dict)]
    for child in inner:
        yield from subschemas(child)


@sqlite_only
def test_every_schema_is_typed_and_inlined_with_inclusive_bounds(memory):
    schemas = {tool["name"]: tool["input_schema"] for tool in Toolkit(memory, "all").anthropic()}
    refused = {"$ref", "$defs", "exclusiveMinimum", "exclusiveMaximum", "const", "oneOf", "prefixItems"}
    for name, schema in schemas.items():
        for part in subschemas(schema):
            assert refused.isdisjoint(part), name
            assert isinstance(part.get("type"), str) or "anyOf" in part, name
            assert part.get("type") != "array" or "items" in part, name
    assert schemas["memory_related"]["properties"]["hours"]["minimum"] == 0
    payload = Draft202012Validator(schemas["episodic_append_event"]["properties"]["payload"])
    assert all(map(payload.is_valid, [{"a": [1]}, "text", 3, [1, {}], None]))


@sqlite_only
def test_the_compact_list_is_bound_to_one_scope(memory):
    bobs = memory.remember("Bob's kiln.", scope="bob")
    kit = Toolkit(memory, "compact", scope="ada")
    assert len(kit.openai()) == 11 and len(json.dumps(kit.openai())) < 8000
    kit.answer(chat_call("memory_remember", json.dumps(NOTE)))
    assert "Fridays" in kit.answer(chat_call("memory_brief", '{"task": "When does the kiln fire?"}'))["content"]
    for name in ("memory_get", "memory_forget"):
        assert "Error (not_found)" in kit.answer(chat_call(name, json.dumps({"id": bobs})))["content"]
    assert [episode.scope for episode in memory.list(all_scopes=True).episodes] == ["bob", "ada"]
    with pytest.raises(InvalidError, match="scope"):
        Toolkit(memory, scope="")
