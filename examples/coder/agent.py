"""A tool-using coding agent. It has no memory code, and still learns from the errors of its earlier runs."""

import subprocess
import sys
from typing import Any

from erstwhile.agent import Context, tool


@tool
def run_tests(path: str = ".") -> str:
    """Run pytest on a file or folder, and get the end of its output."""
    command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--", path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    if result.returncode:
        raise RuntimeError((result.stderr or result.stdout).strip()[-2000:])
    return result.stdout[-2000:]


async def run(ctx: Context, input: dict[str, Any]) -> dict[str, Any]:
    start = await ctx.checkpoint.create("before the task")
    result = await ctx.loop(input["task"], max_steps=50, budget=16_000, parallel=False)

    passed = isinstance(await ctx.tools.call("run_tests"), str)
    if not passed:
        ctx.log.warn("The tests fail, so the changes are undone.")
        undone = await ctx.checkpoint.rollback(start)
        if undone.conflicts:
            ctx.log.warn("Someone else changed these files too, so they stay as they are:", *undone.conflicts)
    return {"summary": result.content, "passed": passed}
