from typing import Any

from erstwhile.agent import Context


async def run(ctx: Context, input: dict[str, Any]) -> dict[str, Any]:
    search = await ctx.files.search(input["topic"], limit=3)
    hits = await ctx.memory.persistent.recall(input["topic"], k=2, min_score=0.5, type=["message", "decision", "fact"])
    lines = [f"{match['path']}:{match['line']}: {match['text'].strip()}" for match in search.matches]
    return {"findings": [*lines, *(hit.content for hit in hits)]}
