"""What checkpoints add to a run's tool calls and writes, beside `git status` on the same tree.

Usage: python -m benchmarks.checkpoints [--files 5000 50000] [--calls 9]
"""

import argparse
import asyncio
import statistics
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from erstwhile import Memory, agent
from erstwhile.filesystem.disk import SETTLED_NS

NO_MODEL = {"embedder": {"provider": "none"}, "background": False}
FILES_A_FOLDER = 10


def make_repository(root: Path, files: int) -> None:
    for number in range(files):
        folder = root / f"package{number // 1000}" / f"module{number // FILES_A_FOLDER}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").write_text(f"value = {number}\n" * 200)
    (root / ".gitignore").write_text("".join(f"*.ignored{number}\n" for number in range(100)))
    time.sleep(SETTLED_NS / 1e9)
    for command in (["init", "--quiet"], ["add", "."]):
        subprocess.run(["git", *command], cwd=root, check=True)


async def median_ms(work: Callable[[], Awaitable[object]], times: int) -> float:
    spans = []
    for _ in range(times):
        start = time.perf_counter()
        await work()
        spans.append(time.perf_counter() - start)
    return statistics.median(spans) * 1000


async def measure(root: Path, memory: Memory, calls: int) -> dict[str, float]:
    def edit() -> None:
        """Change one file."""
        (root / "edited").write_text(str(time.time()))

    def status() -> object:
        return subprocess.run(["git", "status", "--porcelain"], cwd=root, check=True, capture_output=True)

    figures = {"git status": await median_ms(lambda: asyncio.to_thread(status), calls)}
    async with agent.Client(memory, agent.Agent.of(functions=[edit]), folder=root) as ctx:
        figures["tool call, no checkpoint"] = await median_ms(lambda: ctx.tools.call("edit"), calls)
        figures["first checkpoint"] = await median_ms(ctx.checkpoint.create, 1)
        start = await ctx.checkpoint.create()
        figures["tool call, after a checkpoint"] = await median_ms(lambda: ctx.tools.call("edit"), calls)
        figures["files.write"] = await median_ms(lambda: ctx.files.write("written", str(time.time())), calls)
        figures["rollback"] = await median_ms(lambda: ctx.checkpoint.rollback(start), 1)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[5000, 50_000])
    parser.add_argument("--calls", type=int, default=9)
    args = parser.parse_args()
    for files in args.files:
        with tempfile.TemporaryDirectory() as scratch, Memory(Path(scratch, "memory.db"), config=NO_MODEL) as memory:
            make_repository(root := Path(scratch, "repository"), files)
            figures = asyncio.run(measure(root, memory, args.calls))
        print(f"{files:,} files")
        for name, ms in figures.items():
            print(f"  {name:30} {ms:9.1f} ms {ms / figures['git status']:7.2f} x git status")


if __name__ == "__main__":
    main()
