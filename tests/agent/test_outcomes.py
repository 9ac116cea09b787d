"""What a run teaches: its outcome, whoever sets it and whenever, and the work that stood at its end."""

import asyncio

import pytest

from erstwhile import InvalidError, NotFoundError, agent
from tests.serving import in_thread
from tests.support import run as command
from tests.support import sqlite_only

TASK = {"task": "Refund the order"}


def find_order():
    return "found"


def refund(allowed: bool = True):
    if not allowed:
        raise ValueError("the refund window has closed")


TOOLS = [find_order, refund]


async def refunds(ctx, input):
    await ctx.memory.persistent.brief(input["task"])
    await ctx.tools.call("find_order")
    await ctx.tools.call("refund", allowed=input.get("allowed", True))
    await ctx.tools.call("memory_remember", content="A refund was asked for.")


def traced(memory, record):
    return [(call["tool"], len(call["depends_on"])) for call in memory.get(record.trace_id).payload["tool_graph"]]


@sqlite_only
def test_a_run_that_gave_up_is_completed_but_teaches_no_competence(run, memory):
    gave_up = [run(refunds, TASK | {"allowed": False}, functions=TOOLS) for _ in range(2)]
    memory.consolidate()
    assert [(record.status, record.outcome) for record in gave_up] == [("completed", "unknown")] * 2
    assert (memory.competences(), memory.plans()) == ([], [])
    assert run(refunds, TASK, functions=TOOLS).outcome == "success"


@sqlite_only
def test_a_failure_among_the_last_parallel_calls_is_no_success(run):
    async def slow():
        await asyncio.sleep(0.05)

    async def handler(ctx, input):
        await asyncio.gather(ctx.tools.call("slow"), ctx.tools.call("refund", allowed=False))

    assert run(handler, functions=[slow, refund]).outcome == "unknown"


@sqlite_only
@pytest.mark.parametrize(
    ("stated", "raises", "expected"),
    [("failure", False, ("completed", "failure")), ("success", True, ("failed", "failure"))],
)
def test_an_outcome_set_during_the_run_stands_unless_a_success_breaks_off(run, memory, stated, raises, expected):
    async def handler(ctx, input):
        memory.set_outcome(ctx.run_id, stated)
        await ctx.tools.call("find_order")
        assert not raises

    record = run(handler, functions=TOOLS)
    assert (record.status, record.outcome) == expected
    assert memory.get(record.trace_id).payload["outcome"] == expected[1]


def test_knowledge_and_credit_follow_an_outcome_that_is_set_later(run, memory):
    def learned():
        (lesson,) = memory.lessons()
        return len(memory.competences()), len(memory.plans()), lesson.helpful, lesson.harmful, lesson.neutral

    memory.learn("Call find_order before you refund the order.")
    first, second = (run(refunds, TASK, functions=TOOLS) for _ in range(2))
    memory.consolidate()
    assert learned() == (1, 1, 2, 0, 0)
    changed = memory.set_outcome(second.id, "failure")
    assert learned() == (0, 0, 1, 1, 0)
    assert memory.set_outcome(second.id, "failure") == changed
    after = memory.get_run(second.id)
    assert (after.status, after.outcome, after.trace_id) == ("completed", "failure", changed.trace_id)
    # The id of the trace's first version names the run too.
    memory.set_outcome(second.trace_id, "partial")
    assert (learned(), memory.get_run(second.id).outcome) == ((0, 0, 1, 0, 1), "partial")
    memory.set_outcome(second.id, "success")
    memory.consolidate()
    assert (learned(), memory.plans()[0].support) == ((1, 1, 2, 0, 0), 2)
    assert agent.replay(second.id, agent.Agent.of(refunds), memory=memory).matches
    assert memory.check().problems == []
    for record in (first, second):
        memory.forget(record.id)
    assert "Outcome:" not in str(list(memory.export()))


@sqlite_only
def test_a_pruned_trace_stops_counting_when_its_outcome_changes(run, memory, clock):
    records = [run(refunds, TASK, functions=TOOLS) for _ in range(2)]
    memory.consolidate()
    memory.pin(memory.plans()[0].id)
    clock.advance(days=80)
    memory.consolidate()
    with pytest.raises(NotFoundError):
        memory.get(records[0].trace_id)
    assert memory.plans()[0].support == 2
    memory.set_outcome(records[0].id, "failure")
    assert memory.plans() == []


@sqlite_only
def test_a_caller_sets_only_its_own_scopes_outcomes_through_the_api(run, memory, address):
    record, note = run(refunds, TASK, functions=TOOLS, scope="ada"), memory.remember("A note.", scope="ada")
    with in_thread(address) as server, server.memory(server.key("default", "write")) as remote:
        with pytest.raises(NotFoundError):
            remote.set_outcome(record.id, "failure", scope="ben")
        with pytest.raises(NotFoundError):
            remote.set_outcome(record.trace_id, "failure", scope="ben")
        with pytest.raises(InvalidError, match="a run or a trace"):
            remote.set_outcome(note, "failure", scope="ada")
        with pytest.raises(InvalidError, match="success"):
            remote.set_outcome(record.id, "sucess", scope="ada")
        assert remote.set_outcome(record.id, "failure", scope="ada").outcome == "failure"
    assert memory.get(memory.get_run(record.id).trace_id).scope == "ada"


@sqlite_only
def test_the_command_sets_an_outcome(run, memory, shell):
    record = run(refunds, TASK, functions=TOOLS)
    assert f"The outcome of {record.id} is failure." in command("runs", "outcome", record.id, "failure").stdout
    assert memory.get_run(record.id).outcome == "failure"


@sqlite_only
def test_undone_work_is_not_learned(run, memory, folder):
    (folder / "sums.py").write_text("good")

    async def handler(ctx, input):
        await ctx.files.read("sums.py")
        saved = await ctx.checkpoint.create()
        await ctx.files.write("sums.py", "broken")
        await ctx.files.write("other.py", "broken")
        await ctx.checkpoint.rollback(saved)
        await (ctx.files.write("sums.py", "x" * 70_000) if input else ctx.files.read("sums.py"))

    records = [run(handler) for _ in range(2)]
    memory.consolidate()
    assert ([record.outcome for record in records], memory.plans(), memory.competences()) == (["unknown"] * 2, [], [])
    assert [tool.tool for tool in memory.suggest("Fix the sums").next] == ["files_read"]
    retried = run(handler, {"task": "Try again"})
    assert (retried.outcome, traced(memory, retried)) == ("success", [("files_read", 0), ("files_write", 1)])


@sqlite_only
def test_restoring_one_file_or_undoing_a_rollback_keeps_the_work_that_stands(run, memory):
    async def handler(ctx, input):
        saved = await ctx.shadow_git.checkpoint()
        for path in ("a.txt", "b.txt"):
            await ctx.files.write(path, "new")
        await ctx.shadow_git.restore((await ctx.shadow_git.restore(saved)).replaced)
        await ctx.shadow_git.restore(saved, "a.txt")

    record = run(handler)
    assert [call["args"]["path"] for call in memory.get(record.trace_id).payload["tool_graph"]] == ["b.txt"]


@sqlite_only
def test_delegation_is_learned(memory, folder, write_agent):
    write_agent("finder", "return 'found'")
    write_agent("checker", "return 'checked'")
    body = (
        "for id in [await ctx.children.start(name) for name in ('finder', 'checker')]:\n    await ctx.children.wait(id)"
    )
    planner = write_agent("planner", f"{body}\nawait ctx.tools.report('publish')")
    records = [agent.run(planner, {"task": "Write the report"}, memory=memory, folder=folder) for _ in range(2)]
    memory.consolidate()
    assert traced(memory, records[0]) == [("agent_finder", 0), ("agent_checker", 0), ("publish", 2)]
    assert {node.op for node in memory.plans()[0].nodes} == {"agent_finder", "agent_checker", "publish"}


@sqlite_only
def test_a_child_that_gave_up_or_was_rolled_back_is_no_success(memory, folder, write_agent):
    write_agent("quitter", "await ctx.tools.report('fetch', error='no such page')")
    write_agent("writer", "await ctx.files.write('draft.txt', 'poor')")
    hopeful = write_agent("hopeful", "await ctx.children.start('quitter', wait=True)")
    steps = ["id = await ctx.checkpoint.create()", "await ctx.children.start('writer', wait=True)"]
    undoing = "\n".join([*steps, "await ctx.checkpoint.rollback(id)"])
    for parent in (hopeful, write_agent("undoing", undoing)):
        agent.run(parent, memory=memory, folder=folder)
    assert [(record.status, record.outcome) for record in memory.runs().runs] == [("completed", "unknown")] * 4


@sqlite_only
def test_a_request_that_is_forgotten_during_its_run_is_not_in_the_trace(run, memory):
    async def handler(ctx, input):
        (id,) = await ctx.memory.persistent.add_messages([("user", input["task"])], conversation=ctx.run_id)
        memory.forget(id)
        await ctx.tools.call("find_order")

    record = run(handler, {"task": "Reorder my lithium"}, functions=TOOLS)
    assert record.status == "completed" and record.trace_id
    assert "lithium" not in str([memory.list().episodes, memory.get(record.trace_id)])
