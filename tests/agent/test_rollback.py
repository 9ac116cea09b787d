"""A run undoes only its own work, and whatever it replaces can be restored."""

import asyncio
import json
import shutil
import sys
from pathlib import Path

import pytest

from erstwhile import agent
from erstwhile.filesystem import snapshots
from tests.filesystem.trees import commit, git, plant, state
from tests.serving import in_thread
from tests.support import run as command
from tests.support import sqlite_only

pytestmark = sqlite_only

SERVER = """
import sys
from pathlib import Path
from mcp.server.mcpserver import MCPServer

server = MCPServer("disk")

@server.tool()
def touch(name: str) -> str:
    Path(sys.argv[1], name).write_text("served")
    return "done"

server.run()
"""


def texts(folder):
    return {name: data.decode() for name, (_, data) in state(folder).items() if data is not None and ".git" not in name}


def lists(result):
    return {key: value for key, value in result.items() if isinstance(value, list) and value}


@pytest.fixture
def client(memory, folder):
    def put(name: str, text: str | None = None) -> None:
        """Write a file directly, or delete it."""
        (folder / name).unlink() if text is None else plant(folder, {name: text})

    return lambda *functions: agent.Client(memory, agent.Agent.of(functions=[put, *functions]), folder=folder)


@pytest.fixture
def scenario(client):
    """Runs a coroutine function with the ctx of a run."""

    async def main(steps, functions):
        async with client(*functions) as ctx:
            return await steps(ctx)

    return lambda steps, *functions: asyncio.run(main(steps, functions))


@pytest.mark.parametrize("interface", ["checkpoint", "shadow_git", "WebSocket"])
def test_a_rollback_leaves_what_an_editor_or_another_run_changed(interface, client, address, folder):
    plant(folder, dict.fromkeys(["mine", "edited", "deleted", "before", "after", "between", "mode"], "first"))

    async def main(connection):
        async with connection as ctx, client() as other:
            id = await ctx.checkpoint.create()
            plant(folder, {"edited": "editor", "new/editor": "editor", "before": "editor"})
            (folder / "deleted").unlink()
            (folder / "empty").mkdir()
            await other.files.write("by-other", "other")
            for name in ("mine", "before", "after", "between", "mode", "new/mine", "own/deep/mine"):
                await ctx.files.write(name, "run")
            await other.files.write("after", "other")
            plant(folder, {"between": "editor"})
            (folder / "mode").chmod(0o700)
            await ctx.files.write("between", await ctx.files.read("between") + " and run")
            return await (ctx.shadow_git.restore if interface == "shadow_git" else ctx.checkpoint.rollback)(id)

    if interface == "WebSocket":
        with in_thread(address, {"serving": {"folders": {"team": str(folder)}}}) as server:
            result = asyncio.run(main(agent.Client(server.url, api_key=server.key())))
    else:
        result = asyncio.run(main(client()))
    assert lists(result) == {
        "restored": ["mine"],
        "removed": ["new/mine", "own/deep/mine"],
        "skipped": ["after", "before", "between", "by-other", "deleted", "edited", "mode", "new/editor"],
        "conflicts": ["after", "before", "between", "mode"],
    }
    assert texts(folder) == {
        "mine": "first",
        "edited": "editor",
        "new/editor": "editor",
        "by-other": "other",
        "before": "run",
        "after": "other",
        "between": "editor and run",
        "mode": "run",
    }
    assert ((folder / "empty").is_dir(), (folder / "own").exists()) == (True, False)


def test_changes_during_a_tool_call_are_the_runs_and_are_listed_as_inferred(scenario, folder):
    plant(folder, dict.fromkeys(["changed", "deleted", "shared", "both-ways"], "first"))

    async def steps(ctx):
        id = await ctx.checkpoint.create()
        plant(folder, {"shared": "editor"})
        await ctx.files.write("both-ways", "run")
        await ctx.files.write("direct", "run")
        for name, text in {
            "changed": "tool",
            "deleted": None,
            "d/new": "tool",
            "shared": "tool",
            "both-ways": "tool",
        }.items():
            await ctx.tools.call("put", {"name": name, "text": text})
            plant(folder, {"notes": name})
        return await ctx.checkpoint.rollback(id)

    assert lists(scenario(steps)) == {
        "restored": ["both-ways", "changed", "deleted"],
        "removed": ["d/new", "direct"],
        "skipped": ["notes", "shared"],
        "conflicts": ["shared"],
        "inferred": ["both-ways", "changed", "d/new", "deleted"],
    }
    assert sorted(state(folder)) == ["both-ways", "changed", "deleted", "notes", "shared"]


def test_another_runs_write_or_rollback_during_a_tool_call_is_not_the_runs(scenario, client, folder):
    async def steps(ctx):
        async with client() as other:
            others.extend([other, await other.checkpoint.create()])
            await other.files.write("undone", "other")
            id = await ctx.checkpoint.create()
            await ctx.tools.call("build")
            return await ctx.checkpoint.rollback(id)

    async def build():
        other, start = others
        await other.checkpoint.rollback(start)
        await other.files.write("d/theirs", "other")
        await other.files.write("shared", "other")
        plant(folder, {"built": "tool", "shared": "other and tool"})

    others = []
    result = scenario(steps, build)
    assert (result.removed, result.conflicts) == (["built"], ["shared"])
    assert texts(folder) == {"d/theirs": "other", "shared": "other and tool"}


def test_parallel_failed_and_abandoned_calls_are_tracked_only_while_they_last(scenario, folder):
    began = asyncio.Event()

    async def hang():
        plant(folder, {"hung": "tool"})
        began.set()
        await asyncio.sleep(60)

    def fail():
        plant(folder, {"failed": "tool"})
        raise OSError("half done")

    async def steps(ctx):
        id = await ctx.checkpoint.create()
        hanging = asyncio.create_task(ctx.tools.call("hang"))
        await began.wait()
        await asyncio.gather(ctx.tools.call("fail"), *(ctx.tools.call("put", name=f"p{n}", text="x") for n in range(3)))
        hanging.cancel()
        await asyncio.wait([hanging])
        plant(folder, {"later": "editor"})
        return await ctx.checkpoint.rollback(id)

    assert (scenario(steps, hang, fail).removed, texts(folder)) == (
        ["failed", "hung", "p0", "p1", "p2"],
        {"later": "editor"},
    )


def test_a_file_that_a_tool_stops_ignoring_is_not_the_tools(scenario, folder):
    async def steps(ctx):
        id = await ctx.checkpoint.create()
        plant(folder, {".gitignore": "draft", "draft": "editor"})
        await ctx.tools.call("put", name=".gitignore", text="")
        return await ctx.checkpoint.rollback(id)

    assert (scenario(steps).removed, texts(folder)) == ([], {"draft": "editor"})


def test_an_mcp_tools_changes_are_undone(output, folder):
    Path("disk.py").write_text(SERVER)

    async def handler(ctx, input):
        id = await ctx.checkpoint.create()
        await ctx.tools.call("disk_touch", name="made")
        return await ctx.checkpoint.rollback(id)

    servers = {"disk": {"command": sys.executable, "args": [str(Path("disk.py").resolve()), str(folder)]}}
    assert lists(output(handler, mcp_servers=servers)) == {"removed": ["made"], "inferred": ["made"]}


def test_a_reported_call_owns_only_the_paths_that_it_names(scenario, folder):
    async def steps(ctx):
        id = await ctx.checkpoint.create()
        plant(folder, {"notes": "editor"})
        await ctx.tools.report("weigh", {}, 2.5)
        plant(folder, {"out/a": "tool", "b": "tool", "outline": "editor"})
        await ctx.tools.report("build", changed=["out", folder / "b"])
        return await ctx.checkpoint.rollback(id)

    assert (scenario(steps).inferred, sorted(state(folder))) == (["b", "out/a"], ["notes", "outline"])


def test_no_tool_call_scans_the_folder_before_the_first_checkpoint(scenario, folder, monkeypatch):
    monkeypatch.delattr(snapshots.Scanner, "scan")
    assert scenario(lambda ctx: ctx.tools.call("put", name="a", text="tool")) is None
    assert [path.name for path in folder.iterdir()] == ["a"]


def test_a_parent_undoes_its_childs_work_and_a_child_only_its_own(output, write_agent, folder):
    head = "from pathlib import Path\nfrom erstwhile.agent import tool\n"
    head += "@tool\ndef touch(path: str): Path(path).write_text('tool')"
    body = """
await ctx.files.write('undone-by-child', 'child')
undone = await ctx.checkpoint.rollback(input['id'])
await ctx.files.write('by-child', 'child')
await ctx.tools.call('touch', path=ctx.workspace.path + '/by-childs-tool')
return undone.removed"""
    child = write_agent("child", body, "guardrails: {hidden_paths: [by-childs-tool]}", head)

    async def parent(ctx, input):
        id = await ctx.checkpoint.create()
        await ctx.files.write("by-parent", "parent")
        by_child = await ctx.children.wait(await ctx.children.start(child, {"id": id}))
        return [by_child, (await ctx.checkpoint.rollback(id)).removed]

    assert output(parent) == [["undone-by-child"], ["by-child", "by-childs-tool", "by-parent"]]
    assert state(folder) == {}


def test_a_run_moves_among_checkpoints_and_an_earlier_runs_work_stays(scenario, folder):
    async def earlier(ctx):
        id = await ctx.checkpoint.create()
        await ctx.files.write("earlier", "kept")
        return id

    async def steps(ctx):
        ids, seen = [], []
        for text in "123":
            await ctx.files.write("a", text)
            ids.append(await ctx.checkpoint.create())
        for id in (ids[0], ids[2], ids[1], first):
            await ctx.checkpoint.rollback(id)
            seen.append(texts(folder).get("a"))
        return seen

    first = scenario(earlier)
    assert (scenario(steps), texts(folder)) == (["1", "3", "2", None], {"earlier": "kept"})


def test_a_rollback_keeps_track_of_what_the_run_has_read(scenario, folder):
    plant(folder, {"mine": "first", "theirs": "first"})

    async def steps(ctx):
        id = await ctx.checkpoint.create()
        await ctx.files.write("mine", await ctx.files.read("mine") + await ctx.files.read("theirs"))
        plant(folder, {"theirs": "editor"})
        await ctx.checkpoint.rollback(id)
        again = await ctx.tools.call("files_write", path="mine", content="again")
        return again.status, (await ctx.files.write("theirs", "stale")).status

    assert scenario(steps) == ("ok", "conflict")


def test_a_model_must_read_a_file_before_it_replaces_what_git_lacks(scenario, folder):
    git(folder, "init")
    git(folder, "config", "core.autocrlf", "true")
    commit(folder, dict.fromkeys(["d/clean", "edited", "staged", "assumed"], "first\r\n") | {".gitignore": "ignored"})
    git(folder, "update-index", "--assume-unchanged", "assumed")
    unsaved = dict.fromkeys(["edited", "staged", "assumed", "untracked", "ignored"], "hours of work")
    plant(folder, unsaved | {"empty": ""})
    git(folder, "add", "staged")
    (folder / "link").symlink_to("edited")

    async def steps(ctx):
        def write(path):
            return ctx.tools.call("files_write", path=path, content="model")

        refused = [await write(path) for path in [*unsaved, "link"]]
        assert all(reply.status == "conflict" and "read it first" in reply.reason for reply in refused)
        assert {name: (folder / name).read_text() for name in unsaved} == unsaved
        await ctx.tools.call("files_read", path="edited")
        return {(await write(path)).status for path in ("d/clean", "new", "new", "empty", "edited")}

    assert scenario(steps) == {"ok"}


@pytest.mark.parametrize("has_git", [True, False])
def test_without_a_repository_or_a_checkpoint_a_write_can_be_undone_and_so_can_that(
    scenario, folder, monkeypatch, has_git
):
    if not has_git:
        monkeypatch.setenv("PATH", "")
    plant(folder, {"d/report": b"caf\xe9\r\n"})
    (folder / "d/report").chmod(0o640)
    before = state(folder)

    async def steps(ctx):
        by_model = await ctx.tools.call("files_write", path="d/report", content="model")
        return by_model.status, (await ctx.files.write("d/report", "code")).status

    assert scenario(steps) == ("conflict", "ok")
    printed = command("files", "restore", "d/report", cwd=folder).stdout.splitlines()
    assert (printed[0], state(folder)) == ("Restored d/report", before)
    command(*printed[1].removeprefix("To undo: erstwhile ").split(), cwd=folder)
    assert texts(folder) == {"d/report": "code"}


def test_the_command_restores_from_a_change_a_run_or_a_checkpoint_and_git_sees_no_copy(scenario, folder):
    git(folder, "init")
    commit(folder, {".gitignore": "ignored", ".erstwhile/.gitignore": "*.lock", "a": "first"})
    plant(folder, {"ignored": "first"})

    async def steps(ctx):
        id = await ctx.checkpoint.create()
        for text in ("second", "third"):
            await ctx.files.write("ignored", text)
        await ctx.tools.call("put", name="d/by-tool", text="tool")
        return ctx.run_id, await ctx.checkpoint.rollback(id)

    def files(*arguments, code=0):
        return command("files", *arguments, "--folder", folder, code=code)

    run_id, result = scenario(steps)
    assert (result.skipped, git(folder, "status", "--porcelain")) == (["ignored"], "")
    rollback, *writes = json.loads(files("history", "--json").stdout)["changes"]
    assert (rollback["replaced"], [write["run_id"] for write in writes]) == (["d/by-tool"], [run_id] * 2)
    assert files("history", "ignored").stdout.count("replaced ignored") == 2
    for source in (rollback["id"], result.replaced):
        files("restore", "--from", source)
        assert texts(folder) == {"a": "first", "ignored": "third", "d/by-tool": "tool"}
        shutil.rmtree(folder / "d")
    plant(folder, {"ignored": "typed since"})
    files("restore", "ignored", "--from", run_id)
    assert texts(folder)["ignored"] == "first"
    files("restore", "ignored")
    assert texts(folder)["ignored"] == "typed since"
    assert "files history" in files("restore", "a", code=1).stderr
    assert "no change, run or checkpoint" in files("restore", "--from", "typo", code=1).stderr
    plant(folder, {"d/by-tool/inner": "editor"})
    assert "can't replace d/by-tool" in files("restore", "--from", rollback["id"], code=1).stderr
    assert texts(folder)["d/by-tool/inner"] == "editor"
