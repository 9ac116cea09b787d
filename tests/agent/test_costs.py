import pytest

from erstwhile import ChatReply
from erstwhile.model.chat import Usage
from erstwhile.testing import ScriptedModel
from tests.support import sqlite_only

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


def test_a_model_without_a_price_is_warned_of_once(run, priced, caplog):
    record = run(chatter, {"model": "other"}, memory=priced, limits={"max_cost_usd": 1})
    assert (record.status, caplog.text.count('not enforced for the model "other"')) == ("completed", 1)
