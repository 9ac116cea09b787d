"""The agent of the runs in runs.db.gz, which commit b5fc94b recorded. Its calls must not change.

To record them again, run this file with that commit's `src` on PYTHONPATH, in an empty folder.
"""

import asyncio
import gzip
import json
from pathlib import Path

from erstwhile import Memory, NotFoundError, agent
from erstwhile.testing import ChatReply, ScriptedModel

STORE = Path(__file__).with_name("runs.db.gz")


def weigh(parcel: str) -> dict:
    """Get a parcel's weight."""
    if parcel == "lost":
        raise LookupError("no such parcel")
    return {"kg": 2.5}


async def ship(ctx, input):
    memory, history = ctx.memory, []
    ctx.log.info("Shipping.", task=input["task"])
    note = await memory.persistent.remember("Parcels leave from dock 4.")
    await memory.episodic.append("started", {"n": 1})
    await memory.kv.set("dock", 4)
    await memory.kg.add("dock 4", "serves", "Oslo")
    await memory.markdown.write("log", "Began.", section="Today")
    label = await memory.json.save({"to": "Oslo"})
    checkpoint = await ctx.checkpoint.create("start")
    written = await ctx.files.write("label.txt", "Oslo")
    try:
        await ctx.files.read("missing.txt")
    except NotFoundError:
        await ctx.events.emit("missing")
    while True:
        context = await ctx.context.assemble(input["task"], history, budget=4000)
        reply = await ctx.llm.chat(context)
        if not reply.tool_calls:
            break
        history += [reply.message, *await asyncio.gather(*map(ctx.tools.answer, reply.tool_calls))]
    if input.get("fail"):
        raise ValueError(reply.content)
    return {
        "answer": reply.content,
        "tokens": reply.usage["output_tokens"],
        "found": (await memory.persistent.recall("dock", k=5))[0].content,
        "note": (await memory.persistent.get(note)).content,
        "events": [event.event_type for event in await memory.episodic.query()],
        "state": [await memory.kv.get("dock"), await memory.kv.list(), (await memory.json.get(label)).to],
        "links": [link.name for link in await memory.kg.neighbours("Oslo")],
        "files": [written.status, (await ctx.files.read("../outside")).rule],
        "removed": (await ctx.checkpoint.rollback(checkpoint)).removed,
        "setting": [ctx.model, ctx.workspace.name],
    }


SHIPPER = agent.Agent.of(ship, functions=[weigh])

if __name__ == "__main__":
    calls = [
        {"id": parcel, "type": "function", "function": {"name": "weigh", "arguments": json.dumps({"parcel": parcel})}}
        for parcel in ("P-1", "lost")
    ]
    model = ScriptedModel([ChatReply(tool_calls=calls), "It weighs 2.5 kg."] * 2)
    with Memory("runs.db", llm=model, config={"embedder": {"provider": "none"}, "background": False}) as store:
        for fail in (False, True):
            print(agent.run(SHIPPER, {"task": "Weigh P-1", "fail": fail}, memory=store).status)
    STORE.write_bytes(gzip.compress(Path("runs.db").read_bytes()))
