"""The tool loop, streaming and structured output."""

import asyncio
import json
import threading

import pytest
from pydantic import BaseModel

from erstwhile import agent
from erstwhile.testing import ChatReply
from tests.agent.scripts import calling, tool_results
from tests.providers.servers import events, serving
from tests.serving import in_thread

pytestmark = pytest.mark.parametrize("new_address", ["sqlite"], indirect=True)


class Weight(BaseModel):
    kg: float


def weigh(parcel: str) -> float:
    """Get a parcel's weight."""
    if parcel == "lost":
        raise LookupError("no such parcel")
    return 2.5


def looping(**options):
    async def handler(ctx, input):
        result = await ctx.loop(input.get("task", "Weigh it"), **options)
        return [result.output, result.stop_reason, result.steps]

    return handler


def test_calls_run_in_parallel_errors_go_to_the_model_and_the_run_replays(run, scripted, model, folder):
    both_started = threading.Barrier(2, timeout=20)

    def meet(name: str) -> str:
        both_started.wait()
        return name

    model.replies += [
        calling(("meet", {"name": "a"}), ("meet", {"name": "b"})),
        calling(
            ("weigh", {"parcel": "lost"}),
            ("weigh", "{oops"),
            ("wiegh", {}),
            ("", {}),
            ("files_write", {"path": "secrets/a", "content": ""}),
        ),
        "Done.",
    ]
    manifest = {"functions": [meet, weigh], "guardrails": {"protected_paths": ["secrets/"]}}
    record = run(looping(), memory=scripted, **manifest)
    assert (record.error, record.output) == (None, ["Done.", "answered", 3])
    results = tool_results(model.requests[-1])
    expected = ["a", "b", "no such parcel", "must be a JSON object", "did you mean", "tool", "protected_path"]
    assert [text in result for text, result in zip(expected, results, strict=True)] == [True] * 7
    assert not (folder / "secrets").exists()
    assert agent.replay(record.id, agent.Agent.of(looping(), **manifest), memory=scripted).divergence is None


def test_the_step_limit_ends_with_an_answer_and_no_success(run, scripted, model):
    model.replies += [calling(("weigh", {"parcel": "P"}))] * 3
    record = run(looping(max_steps=3), memory=scripted, functions=[weigh])
    assert (record.output, record.usage.tool_calls, record.outcome) == (["", "max_steps", 3], 2, "unknown")
    assert [request.get("tool_choice") for request in model.requests] == [None, None, "none"]
    assert "max_steps must be" in run(looping(max_steps=0), memory=scripted).error


def test_a_runs_limits_apply_inside_the_loop(run, scripted, model):
    model.replies += [calling(*[("weigh", {"parcel": "P"})] * 3)]
    record = run(looping(), memory=scripted, functions=[weigh], limits={"max_tool_calls": 2})
    assert (record.status, record.usage.tool_calls) == ("killed", 2)


def test_a_history_continues_the_conversation_and_only_a_scoped_run_stores_it(run, scripted, model):
    async def chat(ctx, input):
        await ctx.loop("And the lid?", history=(await ctx.loop("Weigh the pot")).history)

    model.replies += ["2 kg", "1 kg"] * 2
    run(chat, memory=scripted)
    turns = ["Weigh the pot", "2 kg", "And the lid?", "1 kg"]
    assert [message["content"] for message in model.requests[1]["messages"]] == turns[:3]
    assert scripted.list(type="message").episodes == []
    run(chat, memory=scripted, scope="ada")
    assert [episode.content for episode in scripted.list(type="message", scope="ada").episodes] == turns


def test_structured_output_is_validated_and_corrected(run, scripted, model):
    model.replies += ["It weighs 2.5 kg.", {"kg": "heavy"}, {"kg": 2.5}]
    assert run(looping(output=Weight), memory=scripted).output == [{"kg": 2.5}, "answered", 1]
    assert model.requests[1]["response_format"]["json_schema"]["name"] == "Weight"
    assert "kg: Input should be a valid number" in model.requests[2]["messages"][-1]["content"]

    async def ask(ctx, input):
        return await ctx.llm.structured("Weigh it", Weight)

    model.replies += ["No idea.", "Still none.", ChatReply(refusal="I won't.")]
    assert "no JSON object with valid kg" in run(ask, memory=scripted).error
    assert "the model refused" in run(ask, memory=scripted).error


def openai_stream(*pieces):
    chunks = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in pieces]
    end = {"index": 0, "delta": {}, "finish_reason": "stop"}
    return events(*chunks, {"choices": [end], "usage": {"prompt_tokens": 7, "completion_tokens": 3}})


async def streaming(ctx, input):
    stream, pieces = ctx.llm.stream("Count"), []
    async for piece in stream:
        pieces.append(piece)
        if input.get("stop"):
            return pieces
    return [pieces, stream.reply.content, stream.reply.usage.output_tokens]


def test_a_stream_arrives_in_pieces_is_counted_and_replays(open_memory, run, address):
    expected = [["One", ", two", "."], "One, two.", 3]
    with serving(openai_stream(*expected[0])) as api:
        config = {"llm": {"base_url": f"{api.url}/v1", "model": "m", "extract": False}}
        memory = open_memory(config=config)
        whole, cut = (run(streaming, {"stop": stop}, memory=memory) for stop in (False, True))
        assert (whole.output, whole.usage.tokens, cut.output) == (expected, 10, ["One"])
        for record in (whole, cut):
            assert agent.replay(record.id, agent.Agent.of(streaming), memory=memory).divergence is None

        async def over_the_socket(server):
            async with agent.Client(server.url, api_key=server.key()) as ctx:
                return await streaming(ctx, {})

        with in_thread(address, config) as server:
            assert asyncio.run(over_the_socket(server)) == expected


def anthropic_stream(block, delta, stop_reason):
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
    return events(
        {"type": "message_start", "message": message | {"usage": {"input_tokens": 5, "output_tokens": 0}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    )


def test_the_loop_streams_from_anthropic(open_memory, run):
    call = anthropic_stream(
        {"type": "tool_use", "id": "t1", "name": "weigh", "input": {}},
        {"type": "input_json_delta", "partial_json": json.dumps({"parcel": "P"})},
        "tool_use",
    )
    answer = anthropic_stream({"type": "text", "text": ""}, {"type": "text_delta", "text": "2.5 kg"}, "end_turn")
    pieces = []
    with serving(call, answer) as api:
        llm = {"provider": "anthropic", "base_url": api.url, "model": "m", "api_key": "test", "extract": False}
        record = run(looping(on_text=pieces.append), memory=open_memory(config={"llm": llm}), functions=[weigh])
    assert (record.error, record.output, pieces) == (None, ["2.5 kg", "answered", 2], ["2.5 kg"])
    result = api.requests[1].body["messages"][-1]["content"][0]
    assert (result["type"], result["tool_use_id"]) == ("tool_result", "t1")


def test_ctx_model_names_a_model_that_was_passed_to_memory(output, scripted, open_memory):
    class Named:
        model = "small-1"

        def chat(self, messages, **options): ...

    async def name(ctx, input):
        return ctx.model

    names = [output(name, memory=memory) for memory in (scripted, open_memory(llm=Named()), open_memory())]
    assert names == ["ScriptedModel", "small-1", None]


def test_a_scoped_run_has_file_tools_only_if_they_are_listed(scripted, model, folder):
    (folder / "notes.txt").write_text("Ada is in room 12.")
    for tools, is_read in (({}, False), ({"allow": ["files_read"]}, True)):
        model.replies += [calling(("files_read", {"path": "notes.txt"})), "Done."]
        agent.run(agent.Agent.of(looping(), tools=tools), {}, memory=scripted, folder=folder, scope="ben")
        request = json.dumps(model.requests[-1])
        assert ("room 12" in request, "files_read" in json.dumps(model.requests[-1]["tools"])) == (is_read, is_read)


def test_the_users_words_are_kept_when_the_model_fails(scripted, model):
    model.replies.append(RuntimeError("down"))
    record = agent.run(agent.Agent.of(looping()), {"task": "I am allergic to walnuts."}, memory=scripted, scope="fay")
    assert (record.status, "walnuts" in scripted.brief("dinner?", scope="fay").text) == ("failed", True)
