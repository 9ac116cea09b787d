import asyncio
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from erstwhile import ChatReply, DeniedError, UnauthenticatedError, agent, auth, operations
from erstwhile.testing import ScriptedModel
from tests.serving import in_thread
from tests.support import ROOT, eventually, sqlite_only

NO_REFLECTION = {"llm": {"base_url": "http://127.0.0.1:1", "model": "m", "extract": False}}


def calls(*listed):
    made = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for n, (name, args) in enumerate(listed)
    ]
    return ChatReply(tool_calls=made)


@sqlite_only
def test_the_coder_fails_on_a_tool_recovers_and_its_next_context_holds_that_lesson(open_memory, folder, monkeypatch):
    monkeypatch.chdir(folder)
    Path("tests").mkdir()
    Path("tests/test_sums.py").write_text("from sums import add\ndef test_add(): assert add(1, 2) == 3\n")
    Path("sums.py").write_text("def add(a, b): return a - b\n")
    fix = ("files_write", {"path": "sums.py", "content": "def add(a, b): return a + b\n"})
    model = ScriptedModel(
        [
            calls(("files_read", {"path": "sums.py"}), ("files_write", {"path": "tests/test_sums.py", "content": ""})),
            calls(fix, ("run_tests", {"path": "test"})),
            calls(("run_tests", {"path": "tests"})),
            "Fixed the sign.",
            calls(("files_read", {"path": "sums.py"}), ("files_write", {"path": "sums.py", "content": "broken"})),
            "Broke it.",
        ]
    )
    memory = open_memory(llm=model, config=NO_REFLECTION)
    first = agent.run(ROOT / "examples/coder", {"task": "Fix add so that the tests pass"}, memory=memory)
    assert (first.error, first.output) == (None, {"summary": "Fixed the sign.", "passed": True})
    assert "lesson" not in json.dumps(model.requests[0]["messages"])
    second = agent.run(ROOT / "examples/coder", {"task": "Make the tests pass for add"}, memory=memory)
    prompt = model.requests[4]["messages"][1]["content"]
    assert re.search(r'If run_tests fails with .*not found.* \(as in run_tests \{"path":"tests"\}\)', prompt)
    assert (second.output["passed"], Path("sums.py").read_text()) == (False, fix[1]["content"])
    assert (first.outcome, second.outcome) == ("success", "unknown")
    assert max(lesson.helpful for lesson in memory.lessons()) == 0
    assert agent.replay(first.id, memory=memory).matches
    assert (len(model.requests), len(memory.runs().runs)) == (6, 2)


def test_the_planner_has_its_children_research(memory, folder):
    (folder / "notes.txt").write_text("The kiln needs propane.\n")
    record = agent.run(ROOT / "examples/planner", {"topics": ["kiln", "heron"]}, memory=memory, folder=folder)
    assert record.output == {
        "report": "## kiln\n\n- notes.txt:1: The kiln needs propane.\n\n## heron\n\n- Nothing found."
    }
    assert [child.agent for child in memory.get_run(record.id).children] == ["researcher"] * 2


def test_a_trace_keeps_parallel_calls_parallel_and_a_failure_blames_its_lessons(run, memory):
    memory.learn("Fetch pages two at a time.")

    async def fetch(page: int):
        await asyncio.sleep(0.01)

    async def handler(ctx, input):
        for _ in range(3):
            await ctx.context.assemble(input["task"])
        await asyncio.gather(*(ctx.tools.call("fetch", page=page) for page in (1, 2)))
        await ctx.tools.report("merge", error="no pages")
        raise ValueError("Gave up")

    trace = memory.get(run(handler, {"task": "Fetch the pages"}, functions=[fetch]).trace_id).payload
    assert (trace["goal"], trace["outcome"]) == ("Fetch the pages", "failure")
    assert [len(call["depends_on"]) for call in trace["tool_graph"]] == [0, 0, 2]
    assert [(lesson.harmful, lesson.error) for lesson in memory.lessons()] == [(1, None)]


def test_a_replay_has_no_side_effects_and_says_when_masking_is_the_cause(run, memory, folder):
    (folder / "conf").write_text("DB_PASSWORD=made-up-value-123")

    def handler_that(use):
        async def handler(ctx, input):
            await ctx.files.write("copy", use(await ctx.files.read("conf")))
            await ctx.memory.persistent.remember("Copied it.")

        return handler

    passing, measuring = handler_that(str), handler_that(lambda text: str(len(text)))
    ids = [run(handler).id for handler in (passing, measuring)]
    (folder / "copy").unlink()
    before = list(memory.export())
    assert "made-up-value" not in json.dumps(before)
    assert agent.replay(ids[0], agent.Agent.of(passing), memory=memory).matches
    divergence = agent.replay(ids[1], agent.Agent.of(measuring), memory=memory).divergence
    assert (divergence.step, divergence.masking, "masked" in divergence.reason) == (2, True, True)
    assert ((folder / "copy").exists(), list(memory.export())) == (False, before)


def test_a_run_learns_reads_and_corrects_a_profile(run):
    async def handler(ctx, input):
        persistent = ctx.memory.persistent
        await persistent.add_messages([{"role": "user", "content": "I'm allergic to kiwi."}])
        before = await persistent.brief("Lunch?")
        await persistent.correct(before["items"][0]["id"], "I'm allergic to mango.")
        return ["kiwi" in before.text, [statement.text for statement in await persistent.profile()]]

    assert run(handler).output == [True, ["I'm allergic to mango."]]


def test_forgetting_reaches_recorded_contexts(run, memory):
    id = memory.remember("The wombat sleeps in the kiln.")

    async def handler(ctx, input):
        await ctx.context.assemble("What sleeps in the kiln?")
        await ctx.tools.call("memory_recall", query="kiln")

    record = run(handler)
    assert "wombat" in str(memory.get_run(record.id))
    memory.forget(id)
    assert "wombat" not in json.dumps(list(memory.export()))
    assert "forgotten" in agent.replay(record.id, agent.Agent.of(handler), memory=memory).divergence.reason
    memory.forget(record.id)
    assert (memory.runs().runs, memory.status().episodes) == ([], 0)


@sqlite_only
def test_a_node_script_completes_a_run_over_a_plain_websocket(address):
    if not shutil.which("node"):
        pytest.skip("needs Node; put version 20.10 or later on the PATH")
    with in_thread(address) as server:
        script = ["node", "--experimental-websocket", ROOT / "examples/socket.mjs", f"ws{server.url[4:]}/v1/agent"]
        result = subprocess.run(
            script, env=os.environ | {"ERSTWHILE_API_KEY": server.key()}, capture_output=True, timeout=60, check=True
        )
    record = json.loads(result.stdout)
    assert (record["status"], record["output"]) == ("completed", {"found": "The kiln is in shed 4."})


@sqlite_only
def test_a_remote_run_needs_a_write_key_and_gets_no_files_or_programs(address):
    async def story(server, key):
        for refused, error in [("ewk_wrong", UnauthenticatedError), (server.key(permission="read"), DeniedError)]:
            with pytest.raises(error):
                await agent.Client(server.url, api_key=refused).__aenter__()
        with pytest.raises(DeniedError, match="mcp_servers"):
            await agent.Client(server.url, {"mcp_servers": {"a": {"command": "true"}}}, api_key=key).__aenter__()
        async with agent.Client(server.url, api_key=key) as ctx:
            denials = [
                await ctx.files.read("a"),
                await ctx.git.status(),
                await ctx.checkpoint.create(),
                await ctx.children.start(".."),
            ]
            assert ([denial.rule for denial in denials], ctx.workspace.path) == (
                ["no_folder"] * 3 + ["no_agents"],
                None,
            )
        gone = await agent.Client(server.url, api_key=key).__aenter__()
        await gone._stack.aclose()
        async with agent.Client(server.url, api_key=key) as ctx:
            auth.revoke_key(server.local.store, None, key)
            with pytest.raises(UnauthenticatedError):
                await ctx.memory.kv.get("a")

    with in_thread(address) as server, server.memory() as memory:
        asyncio.run(story(server, server.key()))
        eventually(lambda: [record.status for record in memory.runs().runs] == ["killed", "killed", "completed"])


@pytest.mark.parametrize("limit", [0.3, 100])
def test_a_call_that_was_abandoned_is_recorded_and_replays(run, memory, limit):
    async def hang():
        await asyncio.sleep(999)

    async def handler(ctx, input):
        try:
            await asyncio.wait_for(ctx.tools.call("hang"), 0.1 if limit > 1 else 999)
        except TimeoutError:
            return "gave up"

    record = run(handler, functions=[hang], limits={"max_wall_time_seconds": limit})
    assert [step.status for step in memory.get_run(record.id).steps] == ["unfinished"]
    assert agent.replay(record.id, agent.Agent.of(handler), memory=memory).matches


def test_a_small_budget_holds_the_default_tools(output):
    async def handler(ctx, input):
        return [tool["function"]["name"] for tool in (await ctx.context.assemble("x", [], 4000)).tools]

    assert {"files_read", "memory_recall", "memory_remember", "experience_learn"} <= set(output(handler))


def test_no_result_can_be_mistaken_for_an_error(run, memory):
    async def handler(ctx, input):
        await ctx.tools.call("nope")
        raise ValueError

    memory.learn("Check the name.", tools_used=[{"tool": "nope", "status": "failed", "error": "the tool is unknown"}])
    replies = [
        memory.call("runs_get", {"id": run(handler).id}),
        memory.call("memory_get", {"id": memory.lessons()[0].id}),
    ]
    assert [("error" in reply, reply.get("reason", reply.get("tool_error"))[:8]) for reply in replies] == [
        (False, "ValueErr"),
        (False, "the tool"),
    ]
    assert [
        name
        for name, operation in operations.declared().by_name.items()
        if "error" in operation.output_schema()["properties"]
    ] == []
