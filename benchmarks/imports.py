"""Time and peak memory of importing a generated ChatGPT export, and one of ten times its size.

Usage: python -m benchmarks.imports [--megabytes 500] [--message-share 0.25]
"""

import argparse
import json
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from erstwhile import Memory

TURN_CHARACTERS = 32_000
TURNS = 10


def conversation(number: int, sentences: list[str], message_share: float, rng: random.Random) -> dict[str, Any]:
    """Each turn is a message, which is stored, and a tool's output, which is parsed and passed over."""
    nodes: dict[str, Any] = {}
    last = None
    for turn in range(TURNS):
        for role, share in (("assistant" if turn % 2 else "user", message_share), ("tool", 1 - message_share)):
            text = " ".join(rng.choices(sentences, k=round(TURN_CHARACTERS * share / 100)))
            content = {"content_type": "text", "parts": [text]}
            message = {"author": {"role": role}, "create_time": 1.7e9 + number * 1000 + turn, "content": content}
            name = f"{number}-{turn}-{role}"
            nodes[name], last = {"message": message, "parent": last}, name
    return {"title": f"Conversation {number}", "id": str(number), "mapping": nodes, "current_node": last}


def generate(path: Path, size: int, message_share: float) -> None:
    """One list on one line, as ChatGPT writes it, in invented words whose frequencies follow Zipf's law."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghiklmnoprstuvw", k=rng.randint(3, 9))) for _ in range(30_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    sentences = [f"{' '.join(rng.choices(words, cum_weights=weights, k=14))}." for _ in range(100_000)]
    with path.open("w", encoding="ascii") as file:
        written = number = 0
        while written < size:
            written += file.write(
                ("," if number else "[") + json.dumps(conversation(number, sentences, message_share, rng))
            )
            number += 1
        file.write("]")


def measure(path: Path) -> tuple[int, float, float, float]:
    config = {"embedder": {"provider": "none"}, "background": False}
    with Memory(str(path.with_suffix(".db")), config=config) as memory:
        start = time.perf_counter()
        added = sum(memory.import_path(path).added.values())
        seconds = time.perf_counter() - start
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return added, seconds, usage.ru_utime + usage.ru_stime, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--message-share", type=float, default=0.25, help="The share of the text that is in messages.")
    arguments = parser.parse_args()
    print("| Export | Messages | Seconds | CPU seconds | Peak memory |\n|---|---|---|---|---|")
    for megabytes in (arguments.megabytes / 10, arguments.megabytes):
        # A new process for each size, so that the peak is that import's own.
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as process:
            path = Path(folder, "conversations.json")
            generate(path, int(megabytes * 1e6), arguments.message_share)
            added, seconds, cpu, peak = process.submit(measure, path).result()
        print(f"| {megabytes:g} MB | {added:,} | {seconds:.1f} | {cpu:.1f} | {peak:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
