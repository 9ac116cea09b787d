"""Tool calls that wait for a person's decision."""

import asyncio
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import httpx2
import pytest

from erstwhile import ConflictError, DeniedError, InvalidError, NotFoundError, agent, operations
from erstwhile.state.runs import this_process
from tests.agent.scripts import calling, tool_results
from tests.serving import in_thread
from tests.support import eventually, invoke
from tests.support import run as run_command

on_sqlite = pytest.mark.parametrize("new_address", ["sqlite"], indirect=True)


@pytest.fixture
def shop(scripted, folder):
    """Starts and resumes agents whose tools note each side effect."""
    effects = []

    async def email(to: str) -> str:
        await asyncio.sleep(0.1)
        effects.append(f"email {to}")
        return "sent"

    @agent.tool(requires_approval=True)
    def refund(order: str) -> str:
        effects.append(f"refund {order}")
        return "refunded"

    def start(handler, input=None, **manifest):
        shop.agent = agent.Agent.of(handler, functions=[email, refund], **manifest)
        return agent.run(shop.agent, input, memory=scripted, folder=folder)

    def approve(record):
        for call in record.pending:
            scripted.approve(call.id)
        return agent.resume(record.id, shop.agent, memory=scripted)

    shop = SimpleNamespace(effects=effects, start=start, approve=approve)
    return shop


async def looping(ctx, input):
    ctx.log.info("Starting.")
    return (await ctx.loop("Refund the orders")).content


async def refunding(ctx, input):
    return await ctx.tools.call("refund", order="A")


def test_a_run_continues_after_each_decision_and_repeats_nothing(shop, scripted, model, open_memory):
    model.replies += [
        calling(
            ("email", {"to": "ada"}), ("refund", {"order": "A"}), ("refund", {"order": "B"}), ("email", {"to": "bo"})
        ),
        calling(("refund", {"order": "A"})),
        "Done.",
    ]
    record = shop.start(looping)
    assert (record.status, shop.effects) == ("suspended", ["email ada"])
    assert [(call.tool, call.args) for call in record.pending] == [("refund", {"order": order}) for order in "AB"]
    assert agent.replay(record.id, shop.agent, memory=scripted).divergence is None

    memory = open_memory(llm=model)
    assert [run.id for run in memory.runs(status="suspended").runs] == [record.id]
    memory.approve(record.pending[0].id, actor="Kim")
    with pytest.raises(ConflictError, match="still waits"):
        agent.resume(record.id, shop.agent, memory=memory)
    memory.reject(record.pending[1].id, "B is too old")
    with pytest.raises(ConflictError, match="already rejected"):
        memory.approve(record.pending[1].id)
    with pytest.raises(NotFoundError):
        memory.approve(record.id)

    # An approval covers one call, so the same call is asked about again.
    record = agent.resume(record.id, shop.agent, memory=memory)
    assert (record.error, [call.args for call in record.pending]) == (None, [{"order": "A"}])
    assert "B is too old" in tool_results(model.requests[1])[2]
    memory.reject(record.pending[0].id)
    record = agent.resume(record.id, shop.agent, memory=memory)
    assert (record.status, record.output) == ("completed", "Done.")
    assert sorted(shop.effects) == ["email ada", "email bo", "refund A"]
    assert (len(model.requests), record.usage.model_calls, record.usage.tool_calls) == (3, 3, 5)
    assert [step.method for step in memory.get_run(record.id).steps].count("log") == 1
    assert agent.replay(record.id, shop.agent, memory=memory).divergence is None


@on_sqlite
def test_of_two_resumes_only_one_makes_the_call(shop, scripted):
    record = shop.start(refunding)
    scripted.approve(record.pending[0].id)
    with ThreadPoolExecutor() as pool:
        attempts = [pool.submit(agent.resume, record.id, shop.agent, memory=scripted) for _ in range(2)]
    assert {type(attempt.exception()) for attempt in attempts} == {type(None), ConflictError}
    assert shop.effects == ["refund A"]


@on_sqlite
def test_a_handler_that_diverges_does_nothing_and_can_be_corrected(shop, monkeypatch):
    monkeypatch.setattr("erstwhile.agent.suspension._MIN_PATIENCE_SECONDS", 0.2)
    recipients = iter(["ada", "bo", None, "ada"])

    async def handler(ctx, input):
        if to := next(recipients):
            await ctx.tools.call("email", to=to)
            return await refunding(ctx, input)
        return None

    record = shop.start(handler)
    for _ in range(2):
        record = shop.approve(record)
        assert (record.status, shop.effects) == ("suspended", ["email ada"])
        assert "did not repeat step 1 (tools.call)" in record.error
    assert (shop.approve(record).output, shop.effects) == ("refunded", ["email ada", "refund A"])


@on_sqlite
def test_an_approval_does_not_cover_other_arguments(shop):
    numbers = count()

    async def handler(ctx, input):
        await ctx.tools.call("refund", order=str(next(numbers)))

    assert ([call.args for call in shop.approve(shop.start(handler)).pending], shop.effects) == ([{"order": "1"}], [])


@on_sqlite
def test_a_record_that_lost_a_reply_is_not_resumed(shop, scripted):
    note = scripted.remember("Ada has a kettle.")

    async def handler(ctx, input):
        await ctx.memory.persistent.get(note)
        await refunding(ctx, input)

    record = shop.start(handler)
    scripted.forget(note)
    ended = scripted.get_run(record.id)
    assert (ended.status, ended.pending, "has been forgotten" in ended.error) == ("cancelled", [], True)
    with pytest.raises(ConflictError, match="has been forgotten"):
        scripted.approve(record.pending[0].id)
    with pytest.raises(ConflictError, match="has been forgotten"):
        agent.resume(record.id, shop.agent, memory=scripted)

    async def forgetting(ctx, input):
        await ctx.memory.persistent.get(other)
        scripted.forget(other)
        await refunding(ctx, input)

    other = scripted.remember("Ada has a kiln.")
    failed = shop.start(forgetting)
    assert (failed.status, failed.pending, "has been forgotten" in failed.error) == ("failed", [], True)
    assert shop.effects == []


def test_a_blocking_call_in_an_event_loop_names_its_async_form():
    async def main():
        for function in (agent.run, agent.resume, agent.replay):
            with pytest.raises(RuntimeError, match=f"await agent.{function.__name__}_async"):
                function("any")

    asyncio.run(main())


@on_sqlite
def test_a_run_with_an_unrecorded_call_fails_instead_of_suspending(shop, scripted, monkeypatch):
    execute = scripted._backend.run

    def rejecting_steps(workspace, operation, arguments):
        if operation.name == "runs_record":
            raise InvalidError("rejected")
        return execute(workspace, operation, arguments)

    async def handler(ctx, input):
        await ctx.tools.call("email", to="ada")
        await refunding(ctx, input)

    monkeypatch.setattr(scripted._backend, "run", rejecting_steps)
    record = shop.start(handler)
    assert (record.status, record.pending, "not recorded" in record.error) == ("failed", [], True)


@on_sqlite
def test_limits_carry_over_a_suspension(shop):
    async def handler(ctx, input):
        await ctx.tools.call("email", to="ada")
        await refunding(ctx, input)

    assert (shop.approve(shop.start(handler, limits={"max_tool_calls": 1})).status, shop.effects) == (
        "killed",
        ["email ada"],
    )


@on_sqlite
def test_a_resumed_run_keeps_its_children_checkpoints_and_conflicts(shop, folder, write_agent):
    child = write_agent("child", "return await ctx.memory.persistent.remember('Once.')")
    (folder / "policy.txt").write_text("30 days")
    (folder / "keys.txt").write_text("DB_PASSWORD=hunter2hunter2")

    async def handler(ctx, input):
        checkpoint, id = await ctx.checkpoint.create(), await ctx.children.start("child")
        await ctx.files.write("draft.txt", await ctx.files.read("policy.txt"))
        secret = await ctx.files.read("keys.txt")
        await refunding(ctx, input)
        return [
            [child.status for child in await ctx.children.list()],
            (await ctx.memory.persistent.get(await ctx.children.wait(id))).content,
            (await ctx.files.write("policy.txt", "60 days")).status,
            (await ctx.files.write("keys.txt", secret)).rule,
            (await ctx.checkpoint.rollback(checkpoint)).removed,
        ]

    record = shop.start(handler, agents=[str(child)])
    (folder / "policy.txt").write_text("14 days")
    record = shop.approve(record)
    assert (record.error, record.output) == (None, [["completed"], "Once.", "conflict", "masked_value", ["draft.txt"]])
    assert "hunter2" in (folder / "keys.txt").read_text()


@on_sqlite
def test_the_manifest_gates_any_tool_under_any_of_its_names(shop, write_agent, scripted, folder):
    child = write_agent("payer", "return await ctx.tools.call('files_write', path='a', content='')")

    async def handler(ctx, input):
        return await ctx.tools.call(input["tool"], input["args"])

    def start(tool, args, gated):
        return shop.start(handler, {"tool": tool, "args": args}, tools={"require_approval": gated}, agents=[str(child)])

    assert start("files.write", {"path": "a", "content": ""}, ["files_*"]).status == "suspended"
    assert start("agent_start", {"agent": "payer"}, ["agent_payer"]).status == "suspended"
    assert start("agent_payer", {}, ["files_write"]).pending[0].tool == "files_write"
    assert "order is required" in start("refund", {}, []).output["reason"]
    assert 'did you mean "files_write"' in start("email", {}, ["files_writ"]).error

    async def own_loop():
        async with agent.Client(scripted, agent.Agent.of(tools={"require_approval": "kv_set"}), folder=folder) as ctx:
            return await ctx.tools.call("kv_set", key="k", value=1)

    assert asyncio.run(own_loop()).rule == "approval"
    assert list(folder.iterdir()) == []


@on_sqlite
def test_a_model_has_no_way_to_decide(shop, scripted, model):
    id = shop.start(refunding).pending[0].id
    model.replies += [calling(*((name, {"id": id, "approved": True}) for name in ("runs_decide", "runs.decide"))), "."]
    shop.start(looping, tools={"allow": ["*", "runs_decide"]})
    assert [json.loads(result)["rule"] for result in tool_results(model.requests[1])] == ["not_for_runs"] * 2
    # MCP and Toolkit offer only what `select` returns.
    assert not {"runs_decide", "runs_resume", "runs_suspend"} & {tool.name for tool in operations.select(["all"])}
    with pytest.raises(InvalidError):
        operations.select(["runs_decide"])
    assert [call.id for run in scripted.runs(status="suspended").runs for call in run.pending] == [id]


@on_sqlite
def test_a_waiting_run_continues_after_a_decision_on_the_web_page(address, folder, monkeypatch):
    monkeypatch.setattr("erstwhile.agent.runner._POLL_SECONDS", 0.02)

    def refund(order: str) -> str:
        return "refunded"

    async def twice(ctx, input):
        return [await refunding(ctx, input), (await refunding(ctx, input)).reason]

    refunder = agent.Agent.of(twice, functions=[refund], tools={"require_approval": ["refund"]})
    with in_thread(address) as server, ThreadPoolExecutor() as pool, httpx2.Client(base_url=server.url) as browser:

        def submit(page, action, **fields):
            form = re.search(f'(?s)action="{action}">(.*?)</form>', browser.get(page).text)[1]
            hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', form))
            assert browser.post(action, data=hidden | fields).status_code == 303

        def next_call():
            eventually(lambda: any(run.pending for run in memory.runs(scope="ada").runs))
            (run,) = memory.runs(scope="ada").runs
            return f"/ui/runs/{run.id}", {"id": run.pending[0].id, "approved": True}

        memory = server.memory()
        waiting = pool.submit(agent.run, refunder, memory=memory, folder=folder, scope="ada", wait=True)
        try:
            page, decision = next_call()
            for key in (server.key(permission="read"), server.key(permission="write", scope="ada")):
                with server.memory(key) as other, pytest.raises(DeniedError):
                    other.approve(decision["id"])
            submit(page, "/ui/sign-in", key=server.key())
            submit(page, "/ui/do/approve")
            submit(next_call()[0], "/ui/do/reject", reason="Once is enough")
            assert waiting.result(30).output == ["refunded", "a person rejected this call: Once is enough"]
        finally:
            # This ends a run that still waits.
            memory.close()


@on_sqlite
def test_commands_suspend_and_continue_a_run_across_processes(shell, write_agent, folder):
    head = "from erstwhile.agent import tool\n@tool(requires_approval=True)\ndef refund(order: str): return order"
    body = "await ctx.memory.markdown.append('log', 'Asked.')\npaid = await ctx.tools.call('refund', order='A')\n"
    path = write_agent("clerk", body + "return [paid, await ctx.memory.markdown.read('log')]", head=head)
    (id,) = re.findall(r'(run_\w+-1) refund {"order": "A"}', run_command("run", path, cwd=folder, code=75).stderr)
    assert f"pending {id}" in invoke("runs", "show", id[:-2]).output
    assert json.loads(run_command("runs", "approve", id).stdout) == ["A", "Asked."]
    assert "already approved" in run_command("runs", "reject", id, code=1).stderr
    assert "is completed" in run_command("runs", "resume", id[:-2], code=1).stderr


@pytest.mark.parametrize("ending", ["model fails", "answers"])
def test_a_users_next_brief_has_the_calls_that_needed_approval(scripted, model, folder, ending):
    @agent.tool(requires_approval=True)
    def refund(order: str) -> str:
        return "refunded"

    def brief(task="Hello again, any news?", scope="ada"):
        return scripted.brief(task, scope=scope).text

    clerk = agent.Agent.of(looping, functions=[refund])
    model.replies.append(calling(("refund", {"order": "A-41"}), ("refund", {"order": "B-52"})))
    record = agent.run(clerk, memory=scripted, folder=folder, scope="ada")
    assert 'refund {"order":"A-41"} waits for a person' in brief()
    scripted.approve(record.pending[0].id)
    scripted.reject(record.pending[1].id, "Too old")
    assert "was approved but has not been made yet" in brief()
    model.replies += ["Done."] * (ending == "answers")
    assert (agent.resume(record.id, clerk, memory=scripted).status == "failed") == (ending == "model fails")

    made = 'refund {"order":"A-41"} was approved and has been made'
    assert (made in brief(), "B-52" in brief()) == (ending == "model fails",) * 2
    assert '"B-52"} was rejected by a person and was not made (reason: "Too old")' in brief("Did you refund B-52?")
    assert brief("Refund A-41", "bo") == brief("Refund A-41", None) == ""
    model.replies.append("It is done.")
    later = agent.run(clerk, memory=scripted, folder=folder, scope="ada")
    assert made in model.requests[-1]["messages"][0]["content"] + model.requests[-1]["messages"][-1]["content"]
    scripted.forget(record.id, scope="ada")
    assert "A-41" not in brief("Refund A-41") + scripted.get_run(later.id).model_dump_json()


@on_sqlite
def test_a_call_that_a_dead_process_may_have_made_is_not_made_again_and_is_in_the_brief(shop, scripted):
    record = shop.start(refunding)
    scripted.approve(record.pending[0].id)
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as dead:
        pass
    scripted.call("runs_resume", {"id": record.id, "process": f"{this_process().partition(':')[0]}:{dead.pid}"})
    with pytest.raises(ConflictError):
        agent.resume(record.id, shop.agent, memory=scripted)
    assert (scripted.get_run(record.id).status, shop.effects) == ("killed", [])
    assert "may have been made" in scripted.brief("I want a refund").text
