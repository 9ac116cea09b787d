import asyncio
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from erstwhile import ChatReply, InvalidError, NotFoundError, agent
from erstwhile.testing import ScriptedModel
from erstwhile.types.runs import Usage
from tests.support import ERSTWHILE, NO_MODEL, eventually, sqlite_only
from tests.support import run as command

PLAN = {
    "inputs": {"task": {"type": "string", "required": True}, "n": {"type": "integer", "default": 2}},
    "outputs": {"plan": {"type": "array", "items": "string"}},
}


def returning(value):
    async def handler(ctx, input):
        return value

    return handler


@pytest.mark.parametrize(
    ("input", "message"),
    [
        ({}, "input.task is required"),
        ({"task": 3}, "input.task must be of the type string"),
        ({"tsak": "x"}, 'did you mean "task"'),
        ([1], "an object"),
    ],
)
def test_bad_input_is_rejected_before_the_start(run, memory, input, message):
    with pytest.raises(InvalidError, match=message):
        run(returning({}), input, **PLAN)
    assert memory.runs().runs == []


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"plna": []}, "output.plan is required; it has plna"),
        ({"plan": ["a", 2]}, "output.plan[1] must be"),
        (None, "an object with plan"),
        ({"plan": object()}, "JSON"),
    ],
)
def test_an_output_that_does_not_match_fails_the_run_and_names_the_field(run, memory, value, message):
    record = run(returning(value), {"task": "x"}, **PLAN)
    assert (record.status, message in record.error, memory.get_run(record.id).input) == (
        "failed",
        True,
        {"task": "x", "n": 2},
    )


@sqlite_only
@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("limts: {}", 'did you mean "limits"'),
        ("inputs: {a: strng}", 'did you mean "string"'),
        ("inputs: {a: {requried: true}}", 'did you mean "required"'),
        ("inputs: {a: {type: integer, default: b}}", "input.a must be"),
        ("inputs: {type: object, properties: {a: {}}, required: [a]}", "input.a is required"),
        ("entrypoint: none.py", "does not exist"),
        ("a: [", "not valid YAML"),
    ],
)
def test_a_bad_manifest_names_its_mistake(memory, write_agent, manifest, message):
    with pytest.raises((InvalidError, NotFoundError), match=message):
        agent.run(write_agent("bad", "pass", manifest), memory=memory)


@sqlite_only
def test_another_platforms_manifest_is_read(memory, write_agent):
    path = write_agent("old", "return ctx.workspace.metadata")
    (path / "agent.yaml").unlink()
    (path / "codeboltagent.yaml").write_bytes(
        "title: Old one\r\nlongDescription: x\r\nmetadata: {a: é}\r\n".encode("utf-16")
    )
    record = agent.run(path, memory=memory)
    assert (record.agent, record.output) == ("Old one", {"a": "é"})


def test_a_limit_holds_even_if_the_handler_swallows_it(run, open_memory):
    calls = []

    def tick():
        calls.append(1)

    async def stubborn(ctx, input):
        for _ in range(10):
            try:
                await (ctx.llm.chat("Hi") if input else ctx.tools.call("tick"))
            except BaseException:  # noqa: BLE001
                continue
        return "done"

    record = run(stubborn, functions=[tick], limits={"max_tool_calls": 3})
    assert (record.status, "max_tool_calls" in record.error, len(calls), record.output) == ("killed", True, 3, None)
    model = ScriptedModel([ChatReply(usage=Usage(input_tokens=40))] * 10)
    record = run(stubborn, {"chat": 1}, memory=open_memory(llm=model), limits={"max_tokens": 100})
    assert (record.status, "max_tokens" in record.error, len(model.requests)) == ("killed", True, 3)


@sqlite_only
@pytest.mark.parametrize("blocks", [False, True])
def test_the_time_limit_holds(run, blocks):
    async def slow(ctx, input):
        time.sleep(0.3) if blocks else await asyncio.sleep(1000)

    record = run(slow, limits={"max_wall_time_seconds": 0.1})
    assert (record.status, "max_wall_time_seconds" in record.error) == ("killed", True)


@sqlite_only
@pytest.mark.parametrize(
    ("sleep", "number", "status", "code"),
    [
        ("await asyncio.sleep(999)", signal.SIGINT, "cancelled", 130),
        ("time.sleep(999)", signal.SIGTERM, "cancelled", 130),
        ("time.sleep(999)", signal.SIGKILL, "killed", -9),
    ],
)
def test_an_interrupted_or_dead_process_records_how_its_runs_ended(
    shell, keywords_only, write_agent, sleep, number, status, code
):
    write_agent("child", "await asyncio.sleep(999)")
    # A handler that blocks is only stopped when its grace period is over.
    head = "from erstwhile.agent import run_state\nrun_state.GRACE_SECONDS = 0.1" * (number == signal.SIGTERM)
    path = write_agent("parent", f"await ctx.children.start('child')\nopen('ready', 'w')\n{sleep}", head=head)
    with subprocess.Popen([*ERSTWHILE, "run", path]) as process:
        eventually(Path("ready").exists)
        assert [record.status for record in keywords_only.runs().runs] == ["running"] * 2
        process.send_signal(number)
        assert process.wait(60) == code
    assert [record.status for record in keywords_only.runs().runs] == [status] * 2


@sqlite_only
def test_a_file_that_an_agent_leaves_open_is_flushed_at_exit(shell, write_agent):
    command("run", write_agent("careless", "notes.write('fired')", head="notes = open('notes.txt', 'w')"))
    assert Path("notes.txt").read_text() == "fired"


def test_children_run_at_once_within_their_limits(memory, write_agent):
    meet = "await ctx.memory.kv.set(input['me'], 1)\n"
    meet += "while len(await ctx.memory.kv.list()) < 2: await asyncio.sleep(0.01)\n"
    meet += "return 1 / (input['me'] != 'b')"
    write_agent("meet", meet)
    body = "ids = [await ctx.children.start('meet', {'me': me}) for me in 'abc']\n"
    body += "return [await ctx.children.wait(id) for id in ids]"
    worked, failed, denied = agent.run(write_agent("parent", body, "limits: {max_children: 2}"), memory=memory).output
    assert (worked, failed["status"], denied["rule"]) == (1, "error", "max_children")
    assert "ZeroDivisionError: division by zero (at agent.py:6)" in failed["reason"]


def test_a_childs_own_limits_cannot_exceed_its_parents(memory, write_agent):
    write_agent("deep", "return await ctx.children.wait(await ctx.children.start('deep'))", "limits: {max_depth: 50}")
    top = write_agent(
        "top", "return await ctx.children.wait(await ctx.children.start('deep'))", "limits: {max_depth: 2}"
    )
    assert (agent.run(top, memory=memory).output["rule"], len(memory.runs().runs)) == ("max_depth", 3)
    write_agent("busy", "while True: await ctx.tools.call('kv_list')")
    boss = write_agent("boss", "await ctx.tools.call('agent_busy')", "agents: [busy]\nlimits: {max_tool_calls: 5}")
    record = agent.run(boss, memory=memory)
    assert (record.status, record.usage.tool_calls) == ("killed", 5)


def test_cancelling_a_parent_ends_its_children(memory, write_agent):
    write_agent("child", "await ctx.memory.kv.set('up', 1)\nawait asyncio.sleep(999)")
    parent = write_agent("parent", "await ctx.children.wait(await ctx.children.start('child'))")

    async def main():
        task = asyncio.create_task(agent.run_async(parent, memory=memory))
        while not memory.call("kv_get", {"key": "up"})["value"]:
            await asyncio.sleep(0.02)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert [record.status for record in memory.runs().runs] == ["cancelled"] * 2


@sqlite_only
def test_hooks_watch_runs_and_cannot_break_them(open_memory, run):
    save = [sys.executable, "-c", "import sys; open('seen', 'a').write(sys.stdin.read())"]
    hooks = [{"events": "*", "call": "no.such:hook"}, {"events": ["run.*", "tool.denied", "emit.*"], "command": save}]

    async def handler(ctx, input):
        await ctx.files.write("../out", "x")
        await ctx.events.emit("login", {"password": "made-up-value"})

    assert run(handler, memory=open_memory(config={"hooks": hooks})).status == "completed"
    seen = [json.loads(line) for line in Path("seen").read_text().splitlines()]
    assert [event["event"] for event in seen] == ["run.started", "tool.denied", "emit.login", "run.completed"]
    assert seen[2]["payload"] == {"password": "[masked]"}


def test_finished_runs_are_pruned_after_ninety_days(run, memory, clock):
    record = run(returning(1))
    clock.advance(days=89)
    assert memory.consolidate().pruned == 0
    clock.advance(days=2)
    assert (memory.consolidate(dry_run=True).would_prune, memory.consolidate().pruned, memory.runs().runs) == (
        [record.id],
        1,
        [],
    )


@sqlite_only
def test_the_command_line_makes_runs_shows_and_replays(shell, open_memory, write_agent):
    command("new", "helper")
    command("new", "helper", code=1)
    open_memory(config=NO_MODEL).remember("The kiln is in shed 4.")
    result = command("run", "helper", "--input", '{"task": "Where is the kiln?"}')
    assert json.loads(result.stdout) == {"answer": "The kiln is in shed 4."}
    id = command("runs", "list").stdout.split()[0]
    assert "count_words" in command("runs", "show", id).stdout
    assert "The replay matches: 2 calls" in command("runs", "replay", id).stdout
    Path("helper/agent.py").write_text(Path("helper/agent.py").read_text().replace("k=1", "k=2"))
    assert "at step 3: it called memory.call with another request" in command("runs", "replay", id, code=1).stdout
    noisy = write_agent(
        "noisy",
        "print('chatter')\nos.system('echo more')\nreturn {'n': input['n']}",
        "outputs: {n: integer}",
        "import os",
    )
    assert command("run", noisy, "--input", '{"n": 1}').stdout == '{"n": 1}\n'
    assert "output.n" in command("run", noisy, "--input", '{"n": "1"}', code=1).stderr


def test_a_second_list_of_denied_tools_is_rejected_rather_than_lose_the_first(write_agent):
    folder = write_agent("twice", "pass", "tools:\n  deny: [files_write]\n  deny: [git_diff]")
    with pytest.raises(InvalidError, match='"deny" is given twice'):
        agent.Agent.load(folder)
