"""Every member of ctx, through a handler, a client in this process, and a client of a server."""

import asyncio
import json
from contextlib import contextmanager

import pytest

from erstwhile import NotFoundError, agent
from tests.serving import in_thread
from tests.support import endpoint, git, sqlite_only

MANIFEST = {
    "name": "tour",
    "inputs": {"task": "string"},
    "outputs": {"done": "boolean"},
    "rules": ["Be brief."],
    "default_model": "big",
}


async def memories(ctx):
    memory = ctx.memory
    event = await memory.episodic.append("decided", {"kiln": "gas"})
    await memory.episodic.append({"type": "seen", "what": "smoke"})
    assert [(event.event_type, event.payload) for event in await memory.episodic.query()] == [
        ("decided", {"kiln": "gas"}),
        ("seen", {"what": "smoke"}),
    ]
    note = await memory.persistent.remember("The kiln is in shed 4.")
    assert (await memory.persistent.recall("kiln shed"))[0].id == note
    assert (await memory.kv.get("cone"), await memory.kv.set("cone", 6), await memory.kv.get("cone")) == (None, True, 6)
    assert [await memory.kv.compare_and_set("cone", old, 7) for old in (5, 6)] == [False, True]
    assert (await memory.kv.list(), await memory.kv.delete("cone"), await memory.kv.list()) == (["cone"], True, [])
    await memory.vector.add("blue ash glaze", {"n": 1}, collection="glazes")
    assert [
        (match.content, match.metadata) for match in await memory.vector.search("ash glaze", collection="glazes")
    ] == [("blue ash glaze", {"n": 1})]
    await memory.kg.add("kiln", "burns", "propane")
    await memory.kg.add("depot", "sells", "propane")
    assert [neighbour.name for neighbour in await memory.kg.neighbours("propane")] == ["kiln", "depot"]
    assert [[link["predicate"] for link in path] for path in await memory.kg.paths("kiln", "depot")] == [
        ["burns", "sells"]
    ]
    beat = await memory.narrative.beat("firing", "Lit it.", episodes=[event])
    await memory.narrative.turning_point("firing", "Went over to gas.", caused_by=[beat])
    assert [(beat.kind, beat.episodes + beat.caused_by) for beat in await memory.narrative.get("firing")] == [
        ("beat", [event]),
        ("turning_point", [beat]),
    ]
    pot = await memory.json.save({"size": 3})
    assert await memory.json.update(pot, {"glazed": True}) == await memory.json.get(pot) == {"size": 3, "glazed": True}
    assert [match.id for match in await memory.json.query({"size": {"$gt": 2}})] == [pot]
    await memory.markdown.write("log", "Let it cool overnight.", section="Cooling")
    assert await memory.markdown.read("log") == "## Cooling\n\nLet it cool overnight."
    assert (await memory.persistent.recall("cool overnight"))[0].metadata["notebook"] == "log"


async def files(ctx):
    assert await ctx.files.read("kiln.py") == "def fire(): ...\n"
    with pytest.raises(NotFoundError):
        await ctx.files.read("none.py")
    ctx.state.set("tried", {"a"})
    before = await ctx.checkpoint.create()
    ctx.state.get("tried").add("b")
    assert (await ctx.files.write("kiln.py", "def cool(): ...\n")).status == "ok"
    assert [match["path"] for match in (await ctx.files.search("cool")).matches] == ["kiln.py"]
    assert (await ctx.files.codemap()).files[0]["symbols"][0]["name"] == "cool"
    assert [file["path"] for file in (await ctx.git.status()).files] == ["kiln.py"]
    assert "+def cool" in await ctx.git.diff("HEAD")
    assert "+def cool" in await ctx.shadow_git.diff(before)
    undone = await ctx.checkpoint.rollback(before)
    assert (ctx.state.all(), (await ctx.git.status()).clean) == ({"tried": {"a"}}, True)
    await ctx.checkpoint.rollback(undone.replaced)
    assert (ctx.state.get("tried"), await ctx.files.read("kiln.py")) == ({"a", "b"}, "def cool(): ...\n")


async def tour(ctx, input):
    assert (ctx.input, input, ctx.parent_run_id, ctx.model) == ({"task": "Fire the kiln"}, ctx.input, None, "big")
    assert ctx.workspace.name
    await memories(ctx)
    await files(ctx)
    assert "memory_recall" in await ctx.tools.available()
    assert "query" in (await ctx.tools.schema("memory_recall")).function["parameters"]["properties"]
    assert (await ctx.tools.call({"tool": "memory_recall", "args": {"query": "shed"}})).hits
    assert await ctx.context.rules() == [{"text": "Be brief."}]
    context = await ctx.context.assemble("Where is the kiln shed?", [], {"tokens": 5000})
    assert {"task", "rule", "tool", "codemap", "episode"} <= {part["kind"] for part in context.included}
    assert (await ctx.llm.chat({"messages": context.messages, "tools": context.tools})).content == "big"
    assert (await ctx.llm.chat("Hello", model="small")).content == "small"
    assert (len(await ctx.llm.embed("kiln")), await ctx.llm.count("two words")) == (64, 3)
    child = await ctx.children.start({"agent": "echo", "input": {"n": 1}, "wait": True})
    assert await ctx.children.wait(child) == {"n": 1, "parent": ctx.run_id}
    assert await ctx.children.list() == [{"run_id": child, "agent": "echo", "status": "completed"}]
    await ctx.events.emit("fired", {"pots": 3})
    for write in (ctx.log.debug, ctx.log.info, ctx.log.warn, ctx.log.error):
        write("A line.", pots=3)
    return {"done": True}


@contextmanager
def model():
    with endpoint(lambda path, body, headers: (200, {"choices": [{"message": {"content": body["model"]}}]})) as url:
        yield {"llm": {"base_url": url, "model": "usual", "extract": False}}


async def by_client(where, manifest, **more):
    async with agent.Client(where, manifest, {"task": "Fire the kiln"}, **more) as ctx:
        return await ctx.finish(await tour(ctx, ctx.input))


@pytest.mark.parametrize("level", ["handler", "handler on a server's store", "client", "client of a server"])
@sqlite_only
def test_every_documented_member_works(level, open_memory, address, folder, write_agent):
    (folder / "kiln.py").write_text("def fire(): ...\n")
    for command in (["init"], ["add", "."], ["commit", "-m", "First"]):
        git(folder, *command)
    echo = write_agent("echo", "return input | {'parent': ctx.parent_run_id}")
    manifest = MANIFEST | ({} if level == "client of a server" else {"agents": {"echo": str(echo)}})
    with (
        model() as config,
        in_thread(
            address, config | {"serving": {"folders": {"team": str(folder)}, "agents": str(echo.parent)}}
        ) as server,
    ):
        memory = server.memory(**config) if "server" in level else open_memory(config=config)
        if level.startswith("handler"):
            record = agent.run(
                agent.Agent.of(tour, **manifest), {"task": "Fire the kiln"}, memory=memory, folder=folder
            )
        else:
            where = (server.url, {"api_key": server.key()}) if "server" in level else (memory, {"folder": folder})
            record = asyncio.run(by_client(where[0], manifest, **where[1]))
        assert (record.error, record.status, record.output) == (None, "completed", {"done": True})
        shown = memory.get_run(record.id)
        assert ([step.method for step in shown.steps].count("log"), len(shown.children), shown.usage.model_calls) == (
            4,
            1,
            2,
        )
        assert [event.event_type for event in memory.events(record.id).events] == ["decided", "seen", "fired"]
        assert "Be brief" not in json.dumps(memory.call("memory_recall", {"query": "Be brief"})["hits"])
        replayed = agent.replay(record.id, agent.Agent.of(tour, **manifest), memory=memory)
        assert (replayed.divergence, replayed.output) == (None, {"done": True})
        memory.close()
