"""What 100 new episodes cost to consolidate, in a small store and a large one: `python -m benchmarks.consolidation`."""

import argparse
import random
import secrets
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from erstwhile import Memory

NEW = 100
ROUNDS = 9
_SETTINGS = {"background": False, "embedder": {"provider": "none"}}
_TOOLS = [f"{verb}_{thing}" for verb in ("get", "list", "update", "cancel") for thing in ("order", "user", "plan")]


def add(memory: Memory, count: int, rng: random.Random) -> None:
    """Of every 50: a trace, 10 claims about the same few subjects, 2 changing values, 7 new claims, 30 plain notes."""
    notes: list[dict[str, Any]] = []
    for number in range(count):
        subject, place = f"service-{rng.randrange(200)}", number % 50
        if place == 0:
            calls = [{"tool": tool, "args": {"id": subject}} for tool in rng.sample(_TOOLS, rng.randint(2, 4))]
            memory.record(
                tool_graph=calls,
                goal=f"Look after {subject}",
                outcome="success" if rng.random() < 0.8 else "failure",
            )
            continue
        claims: list[dict[str, Any]] = []
        if place <= 10:
            claims = [{"subject": subject, "predicate": "uses", "object": f"queue-{rng.randrange(3)}"}]
        elif place <= 12:
            claims = [{"subject": subject, "predicate": "host", "object": f"h{rng.randrange(4)}", "exclusive": True}]
        elif place <= 19:
            claims = [{"subject": f"job-{rng.getrandbits(40)}", "predicate": "belongs to", "object": subject}]
        notes.append(
            {"content": f"Note {rng.getrandbits(30)} on {subject}: the nightly run finished.", "claims": claims}
        )
    memory.remember(notes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--store", help="Default: a temporary SQLite file for each size")
    arguments = parser.parse_args()
    rng = random.Random(1)
    times: dict[int, list[float]] = {size: [] for size in arguments.sizes}
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        memories = {
            size: stack.enter_context(
                Memory(arguments.store or Path(folder, f"{size}.db"), f"cost-{secrets.token_hex(4)}", _SETTINGS)
            )
            for size in times
        }
        for size, memory in memories.items():
            for done in range(0, size, 5000):
                add(memory, min(5000, size - done), rng)
            memory.consolidate()
        # Alternating, so that other load on the machine affects both equally.
        for _ in range(ROUNDS):
            for size, memory in memories.items():
                add(memory, NEW, rng)
                began = time.perf_counter()
                memory.consolidate()
                times[size].append(time.perf_counter() - began)
    small, large = map(median, times.values())
    for size, samples in times.items():
        print(f"{NEW} new episodes after {size:,}: {median(samples) * 1000:.0f} ms")
    print(f"Ratio: {large / small:.2f}")


if __name__ == "__main__":
    main()
