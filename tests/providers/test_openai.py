import subprocess
import sys
import time
from datetime import UTC, date, datetime, timedelta
from email.utils import format_datetime

import openai
import pytest
from pydantic import BaseModel, ConfigDict

from erstwhile import ChatReply, InvalidError, Memory, UnavailableError, chat_model
from erstwhile.providers.llm import BoundedChatModel, Llm
from erstwhile.providers.structured import RefusalError, TruncatedReplyError
from erstwhile.testing import ScriptedModel
from tests.providers.servers import HELLO, WEATHER, completion, configured, events, serving
from tests.support import NO_MODEL, endpoint, sqlite_only


class Trip(BaseModel):
    model_config = ConfigDict(strict=True)

    city: str = ""
    day: date | None = None


def rejection(message, status=400):
    return status, {"error": {"message": message, "type": "invalid_request_error"}}


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


@pytest.fixture
def waits(monkeypatch):
    """The retries' delays, which pass at once."""
    waited = []
    monkeypatch.setattr("tenacity.nap.time", type("Time", (), {"sleep": waited.append}))
    return waited


def test_max_tokens_is_renamed_for_the_model_that_rejects_it_and_for_no_other():
    message = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    )
    with serving(rejection(message), completion()) as server:
        for model in ("new", "new", "old"):
            assert server.llm.chat(HELLO, model=model, max_tokens=5).content == "Hi"
    limits = [{name: value for name, value in sent.body.items() if "tokens" in name} for sent in server.requests]
    assert limits == [{"max_tokens": 5}, {"max_completion_tokens": 5}, {"max_completion_tokens": 5}, {"max_tokens": 5}]


def test_a_limit_that_is_rejected_under_both_names_is_an_error():
    with serving(rejection("'max_tokens' or 'max_completion_tokens' is too large")) as server:
        with pytest.raises(InvalidError, match="too large"):
            server.llm.chat(HELLO, max_tokens=10**9)
        assert len(server.requests) == 2


THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}


@pytest.mark.parametrize(
    ("body", "content", "reasoning", "refusal"),
    [
        (completion("Yes", reasoning_content="Hm"), "Yes", "Hm", None),
        (completion("Yes", reasoning="Hm"), "Yes", "Hm", None),
        (completion(None, reasoning_content="Yes"), "Yes", "Yes", None),
        (completion("", "length", reasoning_content="Hm"), "", "Hm", None),
        (completion([THINKING, {"type": "text", "text": "Y"}, {"type": "text", "text": "es"}]), "Yes", "Hm", None),
        (completion(None, refusal="I can't."), "", "", "I can't."),
        (completion([{"type": "refusal", "refusal": "I can't."}]), "", "", "I can't."),
        (completion(None, "content_filter"), "", "", "The request was declined without a reason."),
    ],
)
def test_each_form_of_reply_is_read_whole_and_streamed(body, content, reasoning, refusal):
    choice = body["choices"][0]
    with serving(body, events(chunk(**choice["message"]), chunk(choice["finish_reason"]))) as server:
        whole = server.llm.chat(HELLO)
        *deltas, streamed = server.llm.stream(HELLO)
    for reply in (whole, streamed):
        assert (reply.content, reply.reasoning, reply.refusal) == (content, reasoning, refusal)
    assert "".join(delta.content for delta in deltas) == content


@pytest.mark.parametrize("body", [{}, {"choices": []}, {"choices": [{"message": {"content": 3}}]}, [1]], ids=str)
def test_a_reply_that_is_no_completion_is_an_error(body):
    with serving(body) as server, pytest.raises(InvalidError, match="without a chat completion"):
        server.llm.chat(HELLO)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (completion(None, refusal="I can't."), RefusalError, 'refused: "I can\'t."'),
        (completion('{"stops": [{"city": "Oslo"}, {"ci', "length"), TruncatedReplyError, "cut off"),
        (completion('<think>Maybe {"city": "Oslo"}, or', "length"), TruncatedReplyError, "cut off"),
        (completion(None, "length", reasoning_content='{"city": "Oslo"}'), TruncatedReplyError, "cut off"),
        (completion('{"city": {"name": "Oslo"}}'), InvalidError, "city: Input should be a valid string"),
    ],
)
def test_structured_output_says_why_there_is_none(body, error, message):
    with serving(body) as server, pytest.raises(error, match=message):
        server.llm.structured(HELLO, Trip)


def test_structured_output_is_validated_and_a_server_without_schemas_gets_it_in_the_prompt():
    answer = completion('Sure:\n```json\n{"city": "Oslo", "day": "2026-05-01"}\n```')
    with serving(rejection("response_format is unavailable"), answer) as server:
        for _ in range(2):
            assert server.llm.structured(HELLO, Trip, seed=1) == Trip(city="Oslo", day=date(2026, 5, 1))
    first, *later = (sent.body for sent in server.requests)
    assert first["response_format"]["json_schema"]["schema"] == Trip.model_json_schema()
    assert [body.keys() for body in later] == [{"model", "messages", "seed"}] * 2
    assert '"day"' in later[0]["messages"][0]["content"]


@sqlite_only
def test_a_refusal_to_extract_is_reported_as_one(open_memory):
    with serving(completion(None, refusal="I can't.")) as server:
        memory = open_memory(config={"llm": {"base_url": server.url, "model": "m"}})
        memory.remember("The kiln is fired on Fridays.")
        memory.flush()
    assert "the model refused" in memory.status().model_dump_json()


def test_529_is_retried_after_the_delay_that_the_server_asks_for(waits):
    soon = format_datetime(datetime.now(UTC) + timedelta(seconds=15), usegmt=True)
    busy = [(529, {}, {"retry-after-ms": 1500, "retry-after": 2}), (429, {}, {"Retry-After": soon})]
    with serving(*busy, completion()) as server:
        assert server.llm.chat(HELLO).content == "Hi"
    assert waits == [1.5, pytest.approx(10, abs=5)]


@pytest.mark.parametrize(("reply", "attempts"), [((529, {}), 3), ((429, {}, {"retry-after-ms": 60_000}), 1)])
def test_retries_end_and_a_long_wait_is_left_to_the_caller(waits, reply, attempts):
    with serving(reply) as server, pytest.raises(UnavailableError, match=f"answered {reply[0]}"):
        server.llm.chat(HELLO)
    assert (len(server.requests), server.llm.is_down) == (attempts, True)


def test_a_timeout_is_not_retried():
    requests = []
    with endpoint(lambda *request: (requests.append(request), time.sleep(0.6), (200, {}))[2]) as url:
        with pytest.raises(UnavailableError, match="ReadTimeout"):
            configured(base_url=url, timeout=0.3).chat(HELLO)
        assert len(requests) <= 1


@pytest.mark.parametrize("path", ["/deployments/d?api-version=2024-10-21", "/deployments/d/?api-version=2024-10-21"])
def test_a_base_urls_query_follows_the_path(path):
    with serving(completion(), path=path) as server:
        server.llm.chat(HELLO)
    assert server.requests[0].path == "/deployments/d/chat/completions?api-version=2024-10-21"


@pytest.mark.parametrize("key", [None, "k-123"])
def test_only_the_configured_key_is_sent_and_no_error_shows_it(monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: ambient")
    with serving(rejection(f"bad key {key}", 401), api_key=key) as server, pytest.raises(UnavailableError) as error:
        server.llm.chat(HELLO)
    headers = server.requests[0].headers
    assert headers["authorization"] == (key and f"Bearer {key}")
    assert "ambient" not in str(headers)
    assert "k-123" not in str(error.value)


def test_a_redirect_is_not_followed():
    with serving((307, {}, {"Location": "/elsewhere"})) as server, pytest.raises(UnavailableError, match="307"):
        server.llm.chat(HELLO)
    assert len(server.requests) == 1


@pytest.mark.parametrize("indexes", [(0, 1), (0, 0), (None, None)], ids=["numbered", "all zero", "unnumbered"])
def test_a_stream_gives_text_then_parallel_tool_calls_and_usage(indexes):
    def call(place, arguments, id=None):
        function = {"arguments": arguments} | ({"name": "weather"} if id else {})
        return chunk(tool_calls=[{"index": indexes[place], "id": id, "function": function}])

    stream = events(
        chunk(role="assistant", reasoning_content="Hm"),
        *(chunk(content=text) for text in ("One ", "moment")),
        *(call(0, '{"city":', "a"), call(0, ' "Oslo"}'), call(1, '{"city"', "b"), chunk("tool_calls")),
        {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}},
    )
    with serving(stream) as server:
        *deltas, reply = server.llm.stream(HELLO, tools=[WEATHER])
    assert [(delta.reasoning, delta.content) for delta in deltas] == [("Hm", ""), ("", "One "), ("", "moment")]
    assert [(call.id, call.name, call.arguments, bool(call.error)) for call in reply.calls] == [
        ("a", "weather", {"city": "Oslo"}, False),
        ("b", "weather", {}, True),
    ]
    assert reply.message["reasoning_content"] == "Hm"
    assert (server.llm.usage.input_tokens, server.llm.usage.output_tokens) == (7, 2)


def test_a_stream_works_on_a_server_that_rejects_the_request_for_usage():
    with serving(rejection("stream_options: Extra inputs are not permitted", 422), events(chunk("stop"))) as server:
        assert [reply.finish_reason for reply in server.llm.stream(HELLO)] == ["stop"]
    assert "stream_options" not in server.requests[1].body


@pytest.mark.parametrize(("end", "message"), [([], "before the reply"), ([{"error": {"message": "Oops"}}], "Oops")])
def test_a_stream_that_breaks_off_is_an_error(end, message):
    with serving(events(chunk(content="One"), *end)) as server, pytest.raises(UnavailableError, match=message):
        list(server.llm.stream(HELLO))


def test_a_tool_call_without_an_id_or_with_parsed_arguments_can_be_sent_back():
    with serving(
        completion(None, tool_calls=[{"function": {"name": "weather", "arguments": {"city": "Oslo"}}}])
    ) as server:
        (call,) = server.llm.chat(HELLO, tools=[WEATHER]).message["tool_calls"]
    assert (bool(call["id"]), call["type"], call["function"]["arguments"]) == (True, "function", '{"city": "Oslo"}')


def test_a_model_that_cannot_stream_gives_one_delta():
    delta, reply = Llm(BoundedChatModel(ScriptedModel(["Hi"]), None)).stream(HELLO)
    assert (delta.content, reply.content, isinstance(reply, ChatReply)) == ("Hi", "Hi", True)


@pytest.mark.parametrize("client_class", [openai.OpenAI, openai.AsyncOpenAI])
def test_a_bare_client_fails_at_once_and_shows_the_right_call(tmp_path, client_class):
    with serving() as server, pytest.raises(InvalidError, match=r'llm=erstwhile.chat_model\(client, "MODEL"\)'):
        Memory(tmp_path / "m.db", llm=client_class(api_key="k", base_url=server.url))
    assert not (tmp_path / "m.db").exists()


def test_what_is_no_model_fails_at_once(tmp_path):
    with pytest.raises(InvalidError, match="str has none; for an endpoint, pass config="):
        Memory(tmp_path / "m.db", llm="gpt-5")
    with serving() as server, pytest.raises(InvalidError, match="synchronous"):
        chat_model(openai.AsyncOpenAI(api_key="k", base_url=server.url), "m")


def test_a_callers_client_works_with_its_own_credentials(tmp_path):
    with serving(events(chunk(content="Hi"), chunk("stop")), completion("{}")) as server:
        model = chat_model(openai.AzureOpenAI(azure_endpoint=server.url, api_key="k", api_version="v"), "mine")
        assert [event.content for event in Llm(BoundedChatModel(model, None)).stream(HELLO)] == ["Hi", "Hi"]
        with Memory(tmp_path / "m.db", config=NO_MODEL, llm=model) as memory:
            memory.remember("The kiln is fired on Fridays.")
            memory.flush()
            assert memory.status().llm_usage.requests
    sent = server.requests[-1]
    assert (sent.path, sent.headers["api-key"]) == ("/openai/deployments/mine/chat/completions?api-version=v", "k")


def test_no_client_library_is_imported_before_a_model_is_called():
    program = """
import sys
from erstwhile.config import LlmConfig
from erstwhile.providers.llm import RemoteChatModel
RemoteChatModel(LlmConfig(base_url="unused", model="m"))
assert not {"openai", "anthropic", "httpx2"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
