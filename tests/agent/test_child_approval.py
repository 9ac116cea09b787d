"""A child's call that needs approval suspends its whole family."""

import asyncio

import pytest

from erstwhile import InvalidError, agent
from tests.agent.scripts import calling, tool_results

on_sqlite = pytest.mark.parametrize("new_address", ["sqlite"], indirect=True)

TOOLS = """
from erstwhile.agent import tool

def note(effect):
    with open("effects.txt", "a") as effects:
        print(effect, file=effects)

@tool
def email(order: str):
    note(f"email {order}")

@tool(requires_approval=True)
def refund(order: str):
    note(f"refund {order}")
    return f"refunded {order}"
"""
PAYER = """await ctx.tools.call("email", order=input["order"])
return await ctx.tools.call("refund", order=input["order"]) if input["order"] != "free" else "nothing to pay"
"""


@pytest.fixture
def payer(write_agent):
    return write_agent("payer", PAYER, head=TOOLS)


@pytest.fixture
def effects(tmp_path):
    return lambda: sorted((tmp_path / "effects.txt").read_text().splitlines())


@pytest.fixture
def family(scripted, folder):
    """Starts a run, and gives its record with a function that approves its calls and resumes it."""

    def start(handler, **manifest):
        parent = agent.Agent.of(handler, **manifest)

        def approve(record):
            for call in scripted.get_run(record.id).pending:
                scripted.approve(call.id)
            return agent.resume(record.id, parent, memory=scripted)

        return agent.run(parent, memory=scripted, folder=folder), approve

    return start


def test_parallel_children_ask_together_and_none_repeats_a_call(family, payer, effects, scripted, model):
    async def handler(ctx, input):
        return (await ctx.loop("Settle the orders")).content

    orders = ["A", "free", "B", "A"]
    model.replies += [calling(*(("agent_payer", {"order": order}) for order in orders)), "Settled."]
    record, approve = family(handler, agents=[str(payer)], limits={"max_concurrent_children": 2})
    children = {child.id: child for child in scripted.get_run(record.id).children}
    assert sorted(call.args["order"] for call in record.pending) == ["A", "A", "B"]
    assert [children[call.child_run_id].status for call in record.pending] == ["suspended"] * 3
    assert effects() == ["email A", "email A", "email B", "email free"]
    with pytest.raises(InvalidError, match=f"resume {record.id}"):
        agent.resume(record.pending[0].child_run_id, memory=scripted)

    scripted.reject(next(call.id for call in record.pending if call.args["order"] == "B"), "Too old")
    record = approve(record)
    assert (record.error, record.output, effects()[4:]) == (None, "Settled.", ["refund A", "refund A"])
    first, free, rejected, second = tool_results(model.requests[1])
    assert (first, free, second, "Too old" in rejected) == ("refunded A", "nothing to pay", "refunded A", True)
    assert (len(model.requests), record.usage.children, record.usage.tool_calls) == (2, 4, 11)
    assert {child.id: child.status for child in scripted.get_run(record.id).children} == dict.fromkeys(
        children, "completed"
    )
    assert all(agent.replay(id, memory=scripted).matches for id in children)
    assert agent.replay(record.id, agent.Agent.of(handler), memory=scripted).matches


@on_sqlite
def test_a_grandchild_asks_twice_under_an_approved_delegation(family, payer, write_agent, effects, scripted, folder):
    body = """await ctx.files.write("draft.txt", "A")
first = await ctx.children.start("payer", {"order": "A"})
paid = await ctx.children.wait(first)
return [paid, await ctx.children.wait(await ctx.children.start("payer", {"order": "B"}, wait=True))]"""

    async def handler(ctx, input):
        checkpoint = await ctx.checkpoint.create()
        return [await ctx.tools.call("agent_manager"), (await ctx.checkpoint.rollback(checkpoint)).removed]

    record, approve = family(
        handler, agents=[str(write_agent("manager", body))], tools={"require_approval": ["agent_manager"]}
    )
    for asked in ({}, {"order": "A"}, {"order": "B"}):
        assert (record.error, [call.args for call in record.pending]) == (None, [asked])
        record = approve(record)
    assert record.output == [["refunded A", "refunded B"], ["draft.txt"]]
    assert effects() == ["email A", "email B", "refund A", "refund B"]
    assert [call.result for call in record.approvals] == ["ok"] * 3


@on_sqlite
@pytest.mark.parametrize("fault", ["parent diverges", "child diverges", "child is broken"])
def test_a_family_that_cant_catch_up_stays_suspended_until_corrected(family, payer, effects, monkeypatch, fault):
    monkeypatch.setattr("erstwhile.agent.suspension._MIN_PATIENCE_SECONDS", 0.1)
    order, code = "A", (payer / "agent.py").read_text()

    async def handler(ctx, input):
        return await ctx.tools.call("agent_payer", order=order)

    record, approve = family(handler, agents=[str(payer)])
    changed, problem = {
        "parent diverges": (code, "did not wait for its child"),
        "child diverges": (code.replace('"email", order=', '"email", order="x" + '), "did not repeat step 1"),
        "child is broken": ("import", "can't be loaded"),
    }[fault]
    order = "B" if fault == "parent diverges" else "A"
    (payer / "agent.py").write_text(changed)
    record = approve(record)
    assert (record.status, record.pending, problem in record.error) == ("suspended", [], True)
    assert effects() == ["email A"]
    order = "A"
    (payer / "agent.py").write_text(code)
    assert (approve(record).output, effects()) == ("refunded A", ["email A", "refund A"])


@on_sqlite
def test_a_child_that_its_parent_gives_up_on_is_cancelled(family, payer, effects, scripted):
    async def until_asked(ctx):
        id = await ctx.children.start("payer", {"order": "A"})
        while scripted.get_run(id).status == "running":
            await asyncio.sleep(0.005)
        return id

    async def leaving(ctx, input):
        await until_asked(ctx)

    record, _ = family(leaving, agents=[str(payer)])
    assert (record.status, record.pending) == ("completed", [])
    assert [child.status for child in scripted.get_run(record.id).children] == ["cancelled"]
    assert effects() == ["email A"]
