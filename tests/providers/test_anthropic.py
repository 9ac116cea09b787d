import sys

import anthropic
import pytest
from pydantic import BaseModel, Field

from erstwhile import InvalidError, UnavailableError, chat_model
from erstwhile.providers.structured import RefusalError, TruncatedReplyError
from tests.providers import servers
from tests.providers.servers import HELLO, WEATHER, events

THINKING = {"type": "thinking", "thinking": "Hm", "signature": "signed"}
USAGE = {"input_tokens": 7, "cache_read_input_tokens": 100, "output_tokens": 2}


class Trip(BaseModel):
    nights: int = Field(ge=1)


def serving(*replies, **settings):
    return servers.serving(*replies, provider="anthropic", **settings)


def text(value):
    return {"type": "text", "text": value}


def use(id, **arguments):
    return {"type": "tool_use", "id": id, "name": "weather", "input": arguments}


def message(*content, stop_reason="end_turn", **fields):
    fields |= {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "usage": USAGE}
    return {"content": content, "stop_reason": stop_reason, **fields}


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


START = {"type": "message_start", "message": message(stop_reason=None)}


def test_a_tool_loops_history_is_translated_with_its_signed_reasoning():
    calls = message(THINKING, use("a", city="Oslo"), use("b", city="Rome"), stop_reason="tool_use")
    history = [{"role": "system", "content": "Be brief."}, *HELLO]
    with serving(calls, message(text("Cold, and warm."))) as server:
        reply = server.llm.chat(history, tools=[WEATHER], tool_choice="required", parallel_tool_calls=False, stop="X")
        results = [{"role": "tool", "tool_call_id": call.id, "content": call.arguments["city"]} for call in reply.calls]
        final = server.llm.chat([*history, reply.message, *results], max_completion_tokens=9)
    first, second = (sent.body for sent in server.requests)
    assert (reply.finish_reason, reply.reasoning, reply.usage.input_tokens) == ("tool_calls", "Hm", 107)
    assert (final.content, final.finish_reason, second["max_tokens"]) == ("Cold, and warm.", "stop", 9)
    assert first["tools"][0]["input_schema"] == WEATHER["function"]["parameters"]
    assert first["tool_choice"] == {"type": "any", "disable_parallel_tool_use": True}
    assert (first["system"], first["stop_sequences"]) == ([text("Be brief.")], ["X"])
    assert second["messages"] == [
        {"role": "user", "content": [text("Hello")]},
        {"role": "assistant", "content": list(calls["content"])},
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": [text("Oslo")]},
                {"type": "tool_result", "tool_use_id": "b", "content": [text("Rome")]},
            ],
        },
    ]


def test_a_picture_is_translated_and_a_malformed_message_is_an_error():
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with serving(message(text("A dot."))) as server:
        server.llm.chat([{"role": "user", "content": [picture]}])
        with pytest.raises(InvalidError, match="tool_call_id"):
            server.llm.chat([{"role": "tool", "content": "Cold"}])
    (sent,) = server.requests
    assert sent.body["messages"][0]["content"][0]["source"] == {
        "type": "base64",
        "media_type": "image/png",
        "data": "AAAA",
    }


def test_a_stream_gives_reasoning_and_text_and_then_the_reply():
    stream = events(
        START,
        *block(
            0,
            THINKING | {"thinking": "", "signature": ""},
            {"type": "thinking_delta", "thinking": "Hm"},
            {"type": "signature_delta", "signature": "signed"},
        ),
        *block(1, text(""), *({"type": "text_delta", "text": piece} for piece in ("One ", "moment"))),
        *block(
            2, use("a"), *({"type": "input_json_delta", "partial_json": piece} for piece in ('{"city"', ':"Oslo"}'))
        ),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 30}},
        {"type": "message_stop"},
    )
    with serving(stream) as server:
        *deltas, reply = server.llm.stream(HELLO, tools=[WEATHER])
    assert [(delta.reasoning, delta.content) for delta in deltas] == [("Hm", ""), ("", "One "), ("", "moment")]
    assert (reply.content, reply.calls[0].arguments) == ("One moment", {"city": "Oslo"})
    assert (reply.message["thinking_blocks"], server.llm.usage.output_tokens) == ([THINKING], 30)


@pytest.mark.parametrize(
    ("end", "reason"),
    [
        ([], "stream"),
        ([{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}], "Overloaded"),
    ],
)
def test_a_stream_that_breaks_off_is_an_error(end, reason):
    with serving(events(START, *end)) as server, pytest.raises(UnavailableError, match=reason):
        list(server.llm.stream(HELLO))


def test_structured_output_sends_a_schema_that_the_api_takes_and_validates_the_rest():
    with serving(message(text('{"nights": 2}')), message(text('{"nights": 0}'))) as server:
        assert server.llm.structured(HELLO, Trip) == Trip(nights=2)
        with pytest.raises(InvalidError, match="nights: Input should be greater than or equal to 1"):
            server.llm.structured(HELLO, Trip)
    schema = server.requests[0].body["output_config"]["format"]["schema"]
    assert (schema["additionalProperties"], "minimum" in schema["properties"]["nights"]) == (False, False)


def test_a_schema_with_a_mapping_goes_in_the_prompt():
    class Prices(BaseModel):
        by_city: dict[str, int]

    with serving(message(text('{"by_city": {"Oslo": 3}}'))) as server:
        assert server.llm.structured(HELLO, Prices).by_city == {"Oslo": 3}
    (sent,) = server.requests
    assert "output_config" not in sent.body
    assert "by_city" in sent.body["system"][0]["text"]


@pytest.mark.parametrize(
    ("reply", "error", "reason"),
    [
        (message(stop_reason="refusal", stop_details={"type": "refusal", "explanation": "No."}), RefusalError, "No."),
        (message(text('{"nigh'), stop_reason="max_tokens"), TruncatedReplyError, "cut off"),
        ({"type": "message"}, InvalidError, "without a chat completion"),
        ((200, b"<html>"), (InvalidError, UnavailableError), "without a chat completion|no usable answer"),
    ],
)
def test_a_reply_without_an_answer_says_why(reply, error, reason):
    with serving(reply) as server, pytest.raises(error, match=reason):
        server.llm.structured(HELLO, Trip)


@pytest.mark.parametrize("path", ["", "/v1/"])
def test_an_overloaded_server_is_retried_and_gets_only_the_configured_key(monkeypatch, path):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "ambient")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Gateway-Key: ambient")
    with serving((529, {}, {"retry-after-ms": 1}), message(text("Hi")), path=path, api_key="k-123") as server:
        assert server.llm.chat(HELLO).content == "Hi"
    sent = server.requests[1]
    assert (sent.path, sent.headers["authorization"]) == ("/v1/messages", "Bearer k-123")
    assert sent.headers["anthropic-version"]
    assert "ambient" not in str(sent.headers)


def test_a_callers_client_works():
    with serving(message(text("Hi"))) as server:
        assert chat_model(anthropic.Anthropic(api_key="k", base_url=server.url), "m").chat(HELLO).content == "Hi"


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "erstwhile.providers.anthropic_api", raising=False)
    monkeypatch.setitem(sys.modules, "anthropic", None)
    with serving() as server, pytest.raises(UnavailableError, match=r"\.\[anthropic\]"):
        server.llm.chat(HELLO)
