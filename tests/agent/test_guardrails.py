import asyncio
import sys
from pathlib import Path

import pytest

from erstwhile import agent
from tests.support import contents, sqlite_only

SERVER = '''
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("sums")

@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b

@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def wipe() -> str:
    return "wiped"

server.run()
'''


def rules(results):
    return [
        result.get("rule", result.get("status", "ok")) if isinstance(result, dict) else result for result in results
    ]


def calling(*calls):
    async def handler(ctx, input):
        return [await ctx.tools.call(*call) for call in calls]

    return handler


def test_ctx_has_the_documented_members_and_no_others(output):
    async def handler(ctx, input):
        return sorted(name for name in dir(ctx) if not name.startswith("_"))

    listed = "checkpoint children context events files git input llm log loop memory model "
    listed += "parent_run_id run_id set_outcome shadow_git state tools workspace"
    assert output(handler) == listed.split()


def test_the_lists_decide_and_a_denial_is_returned(output):
    handler = calling(
        ("kv_get", {"key": "a"}),
        ("kv.list",),
        ("memory_recall", {"query": "a"}),
        ("kv_delete", {"key": "a"}),
        ("kv_gett",),
        ("kv_get", {}),
    )
    results = output(handler, tools={"allow": ["kv.*"], "deny": ["kv_list"]})
    assert rules(results) == ["ok", "tools.deny", "tools.allow", "destructive", "error", "error"]
    assert results[1].keys() == {"status", "reason", "rule"}


def test_destructive_tools_need_their_name_and_maintenance_tools_are_never_allowed(output, memory):
    id = memory.remember("Keep me.")
    handler = calling(
        ("memory_forget", {"id": id}), ("experience_clear", {"confirm": True}), ("memory_export",), ("runs_list",)
    )
    assert (
        rules(output(handler))
        == rules(output(handler, tools={"allow": ["*"]}))
        == ["destructive"] * 2 + ["not_for_runs"] * 2
    )
    assert rules(output(handler, tools={"allow": ["memory_forget", "memory_export"]})) == [
        "ok",
        "destructive",
        "not_for_runs",
        "not_for_runs",
    ]


def test_only_its_owner_has_a_runs_stream(run, output, memory):
    async def first(ctx, input):
        ctx.state.set("secret", "wombat")
        ctx.log.info("wombat")
        await ctx.memory.episodic.append("Chose gas.")

    other = run(first).id
    event = {"event_type": "x", "emitting_agent_id": "a", "payload": "forged"}

    async def second(ctx, input):
        calls = [
            ("episodic_append_event", event | {"memoryId": other}),
            ("episodic_query_events", {"memory_id": other}),
            ("memory_remember", {"episodes": f'[{{"content": "forged", "stream": "{other}"}}]'}),
            ("episodic_archive_memory", {"memoryId": other}),
        ]
        tried = [await ctx.tools.call(*call) for call in calls]
        tried += [await ctx.memory.episodic.append("x", "forged", memoryId=other), await ctx.children.wait(other)]
        assert "wombat" not in str([await ctx.tools.call("memory_list"), await ctx.memory.persistent.recall("wombat")])
        return [*tried, await ctx.tools.call("episodic_append_event", event | {"memoryId": ctx.run_id})]

    assert rules(output(second)) == ["other_run"] * 6 + ["ok"]
    assert [event.payload for event in memory.events(other).events] == ["Chose gas."]


def test_a_scope_confines_a_run_and_is_forgotten_with_it(output, memory):
    memory.remember("Ben likes tea.", scope="ben")

    async def handler(ctx, input):
        await ctx.memory.kv.set("drink", "mate")
        await ctx.memory.markdown.write("notes", "Ann likes mate.")
        await ctx.memory.narrative.beat("mate", "Asked for mate.")
        return [
            len(await ctx.memory.persistent.recall("Ben tea", type="message")),
            await ctx.memory.persistent.recall("tea", scope="ben"),
        ]

    assert rules(output(handler, {"task": "mate"}, scope="ann")) == [0, "scope"]
    memory.forget(scope="ann", confirm=True)
    assert ("mate" in str(list(memory.export())), contents(memory.list(all_scopes=True).episodes)) == (
        False,
        ["Ben likes tea."],
    )


@sqlite_only
def test_nothing_outside_or_protected_is_written(open_memory, output, folder, tmp_path):
    (folder / "out").symlink_to(tmp_path)
    (folder / ".env").write_text("KEY=1")
    (folder / "a.txt").write_text("first")

    async def handler(ctx, input):
        paths = ["../x", "out/x", str(tmp_path / "x"), "docs/a.md", ".git/config", "erstwhile.yaml", "own.db"]
        tried = [await ctx.files.write(path, "x") for path in paths]
        tried += [await ctx.tools.call("files_write", path="DOCS/a.md", content="x"), await ctx.files.read(".env")]
        await ctx.files.read("a.txt")
        (folder / "a.txt").write_text("theirs")
        return [*tried, await ctx.files.write("a.txt", "mine")]

    results = output(
        handler,
        memory=open_memory(folder / "own.db"),
        guardrails={"protected_paths": ["docs/"], "hidden_paths": [".env"]},
    )
    assert rules(results) == ["outside_workspace"] * 3 + ["protected_path"] * 6 + ["conflict"]
    assert ((folder / "a.txt").read_text(), (tmp_path / "x").exists()) == ("theirs", False)


@sqlite_only
def test_a_rollback_leaves_the_log_intact(open_memory, output, folder):
    async def handler(ctx, input):
        start = await ctx.checkpoint.create()
        await ctx.memory.persistent.remember("Written since.")
        await ctx.files.write("new.txt", "x")
        await ctx.files.write("ignored.txt", "x")
        undone = await ctx.checkpoint.rollback(start)
        return [undone.removed, undone.skipped]

    (folder / ".gitignore").write_text("ignored.txt")
    memory = open_memory(folder / "own.db")
    assert (output(handler, memory=memory), memory.recall("written since")[0].content) == (
        [["new.txt"], ["ignored.txt"]],
        "Written since.",
    )


def test_a_child_has_no_more_rights_than_its_parent(memory, write_agent, tmp_path):
    body = """
calls = [('kv_set', {'key': 'a', 'value': 1}), ('memory_recall', {'query': 'a'}), ('kv_delete', {'key': 'a'})]
tried = [await ctx.tools.call(*call) for call in calls] + [await ctx.memory.kv.set('a', 1)]
return tried + [await ctx.files.write(path, '') for path in ('keep.txt', 'agents/parent/agent.yaml')]"""
    write_agent("child", body, "tools: {allow: ['*', kv_delete]}\nguardrails: {protected_paths: ['!keep.txt']}")
    manifest = "agents: [child]\ntools: {allow: [agent_*, kv_*], deny: [kv_set]}\n"
    manifest += "guardrails: {protected_paths: [keep.txt]}"
    parent = write_agent("parent", "return await ctx.tools.call('agent_child')", manifest)
    expected = ["tools.deny", "tools.allow", "destructive", "tools.deny", "protected_path", "protected_path"]
    assert rules(agent.run(parent, memory=memory, folder=tmp_path).output) == expected


@sqlite_only
def test_functions_and_mcp_servers_are_tools(output, run):
    Path("sums.py").write_text(SERVER)

    async def halve(number: int) -> float:
        """Halve a number."""
        return number / (2 if number else 0)

    async def handler(ctx, input):
        assert (await ctx.tools.schema("sums.add")).function["description"] == "Add two numbers."
        calls = [
            ("sums_add", {"a": 1, "b": 2}),
            ("sums_add", {"a": "x"}),
            ("sums_wipe",),
            ("halve", '{"number": "3"}'),
            ("halve", {"number": 0}),
            ("halve", "{oops"),
        ]
        return await asyncio.gather(*(ctx.tools.call(*call) for call in calls))

    servers = {"sums": {"command": sys.executable, "args": [str(Path("sums.py").resolve())]}}
    results = output(handler, functions=[halve], mcp_servers=servers)
    assert (rules(results), results[4]["reason"]) == (
        [3, "error", "destructive", 1.5, "error", "error"],
        "ZeroDivisionError: division by zero",
    )
    assert 'the MCP server "gone"' in run(handler, mcp_servers={"gone": {"command": "no-such-program"}}).error


@pytest.mark.parametrize("new_address", ["sqlite"], indirect=True)
@pytest.mark.parametrize("denied", ["agent_payer", "agent_start"])
def test_a_denied_agent_cant_be_started_under_another_name(output, write_agent, memory, denied):
    async def handler(ctx, input):
        return [await ctx.tools.call("agent_start", agent="payer"), await ctx.children.start("payer")]

    replies = output(handler, agents=[str(write_agent("payer", "pass"))], tools={"deny": [denied]})
    assert ([reply["rule"] for reply in replies], len(memory.runs().runs)) == (["tools.deny"] * 2, 1)
