import asyncio
import threading
from collections import deque

import pytest

from erstwhile import ChatReply, DeniedError, agent
from erstwhile.testing import ScriptedModel
from erstwhile.types.runs import Usage
from tests.serving import in_thread
from tests.support import endpoint, sqlite_only

pytestmark = sqlite_only

PRICES = {"large": {"input": 2, "output": 10}, "small": {"input": 0.2, "output": 1}}


@pytest.fixture
def model():
    """Each reply costs 30 cents at the large model's prices."""
    return ScriptedModel([ChatReply(usage=Usage(input_tokens=100_000, output_tokens=10_000))] * 10)


@pytest.fixture
def priced(open_memory, model):
    llm = {"base_url": "http://unused.invalid", "model": "large", "prices": PRICES, "extract": False}
    return open_memory(config={"llm": llm}, llm=model)


async def chatter(ctx, input):
    for _ in range(10):
        await ctx.llm.chat("Hi", **input)


@pytest.mark.parametrize(
    ("options", "most", "status", "calls"),
    [({}, 1, "killed", 4), ({}, 0, "killed", 0), ({"model": "small"}, 1, "completed", 10)],
)
def test_a_run_is_killed_at_its_cost_by_the_price_of_the_model_it_calls(
    run, priced, model, options, most, status, calls
):
    record = run(chatter, options, memory=priced, limits={"max_cost_usd": most})
    assert (record.status, len(model.requests), record.usage.tokens) == (status, calls, 110_000 * calls)
    assert ("max_cost_usd" in (record.error or "")) == (status == "killed")


def test_a_childs_cost_counts_against_its_parent(run, priced, model, write_agent):
    child = write_agent("talker", "while True:\n    await ctx.llm.chat('Hi')")

    async def parent(ctx, input):
        await ctx.children.start(child, wait=True)

    record = run(parent, memory=priced, limits={"max_cost_usd": 0.5})
    assert (record.status, len(model.requests)) == ("killed", 2)


@pytest.mark.parametrize(
    ("options", "manifest"), [({"model": "other"}, {}), ({}, {"default_model": "other"}), ({"model": ["large"]}, {})]
)
def test_a_model_without_a_price_is_not_called_under_a_cap(run, priced, model, options, manifest):
    record = run(chatter, options, memory=priced, limits={"max_cost_usd": 1}, **manifest)
    assert (record.status, model.requests, record.usage.model_calls) == ("failed", [], 0)
    assert "llm.prices" in record.error
    assert run(chatter, options, memory=priced, **manifest).status == "completed"


def test_your_own_model_has_no_price_unless_the_config_gives_one(run, open_memory, model):
    record = run(chatter, memory=open_memory(llm=model), limits={"max_cost_usd": 0.01})
    assert (model.requests, "add an llm section" in record.error) == ([], True)


def test_an_ancestors_cap_needs_the_price_of_a_childs_model(output, priced, model, write_agent):
    child = write_agent("talker", "await ctx.llm.chat('Hi')", "default_model: other")

    async def parent(ctx, input):
        return await ctx.children.wait(await ctx.children.start(child))

    assert '"parent" sets limits.max_cost_usd' in output(parent, memory=priced, limits={"max_cost_usd": 1})["reason"]
    assert model.requests == []


def test_a_server_rejects_a_capped_run_whose_model_it_has_no_price_for(address):
    requests = []

    async def client(server):
        async with agent.Client(server.url, {"limits": {"max_cost_usd": 0.01}}, api_key=server.key()) as ctx:
            await ctx.llm.chat("Hi")

    with (
        endpoint(lambda path, body, headers: requests.append(body) or (500, {})) as url,
        in_thread(address, {"llm": {"base_url": url, "model": "large", "extract": False}}) as server,
        pytest.raises(DeniedError, match=r"llm\.prices in the server's config"),
    ):
        asyncio.run(client(server))
    assert requests == []


@pytest.mark.parametrize("usage", [Usage(), Usage(input_tokens=1), Usage(input_tokens=-9, output_tokens=-9)])
@pytest.mark.parametrize("limits", [{"max_tokens": 1500}, {"max_cost_usd": 0.015}])
@pytest.mark.parametrize("reply", [{"content": "word " * 1000}, {"finish_reason": "length"}], ids=["long", "cut off"])
def test_a_reply_without_usage_figures_counts_by_an_estimate(run, priced, model, usage, limits, reply):
    model.replies = deque([ChatReply(usage=usage, **reply)] * 10)
    assert run(chatter, {"max_tokens": 1000}, memory=priced, limits=limits).status == "killed"
    assert len(model.requests) <= 2


def test_a_call_that_its_caller_cancelled_still_counts(run, priced, model):
    asked, cancelled, answer = threading.Event(), threading.Event(), model.chat

    def slow(messages, **options):
        asked.set()
        cancelled.wait(60)
        return answer(messages, **options)

    async def impatient(ctx, input):
        call = asyncio.create_task(ctx.llm.chat("Hi"))
        await asyncio.to_thread(asked.wait, 60)
        call.cancel()
        await asyncio.wait([call])
        cancelled.set()
        await asyncio.sleep(60)

    model.chat = slow
    assert "max_cost_usd" in run(impatient, memory=priced, limits={"max_cost_usd": 0.1}).error
