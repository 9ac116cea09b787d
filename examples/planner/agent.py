"""A planner with children. It needs no language model."""

from typing import Any

from erstwhile.agent import Context


async def run(ctx: Context, input: dict[str, Any]) -> dict[str, Any]:
    children = {topic: await ctx.children.start("researcher", {"topic": topic}) for topic in input["topics"]}
    for topic, child in children.items():
        result = await ctx.children.wait(child)
        lines = result.get("findings") or [result.get("reason", "Nothing found.")]
        await ctx.memory.markdown.write("report", "\n".join(f"- {line}" for line in lines), section=topic)
        await ctx.events.emit("topic.done", {"topic": topic})
    return {"report": await ctx.memory.markdown.read("report") or ""}
