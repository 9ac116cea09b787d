"""How long Claude Code waits for each hook, beside a bare Python and the routes that the hooks avoid.

Usage: python -m benchmarks.hooks [--episodes 20000] [--runs 15] [--postgres URL_OF_AN_EMPTY_DATABASE]
"""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

from erstwhile import Memory

ERSTWHILE = [sys.executable, "-P", "-m", "erstwhile"]
NO_MODEL = {"embedder": {"provider": "none"}, "background": False}
PROMPT = "Why did we choose the job queue over cron for the nightly export?"
LIBRARY = f"import sys; from erstwhile import Memory; Memory(sys.argv[1], config={NO_MODEL}).recall({PROMPT!r})"


def fill(store: str, episodes: int) -> None:
    """Invented words whose frequencies follow Zipf's law, with the prompt's words at ranks from common to rare."""
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghiklmnoprstuvw", k=chance.randint(3, 9))) for _ in range(20_000)]
    for rank, word in zip((10, 30, 100, 300, 1000), ("job", "export", "choose", "queue", "nightly"), strict=True):
        words[rank] = word
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    with Memory(store, config=NO_MODEL) as memory:
        for start in range(0, episodes, 1000):
            size = min(1000, episodes - start)
            memory.remember([" ".join(chance.choices(words, cum_weights=weights, k=25)) for _ in range(size)])
        memory.remember("Chose the job queue over cron: nightly exports overlapped.", type="decision")
        memory.learn("Drain the job queue before the nightly export.")


def measure(label: str, command: list[str], runs: int, event: dict[str, str] | None = None, pause: float = 0) -> None:
    walls, cpus, answered = [], [], 0
    for _ in range(runs):
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        done = subprocess.run(command, input=json.dumps(event).encode(), capture_output=True, check=True)
        walls.append(time.perf_counter() - start)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpus.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
        answered += b"Chose the job queue" in done.stdout
        time.sleep(pause)
    times = " | ".join(f"{value:.2f}" for value in (statistics.median(walls), max(walls), statistics.median(cpus)))
    print(f"| {label} | {times} | {f'{answered} of {runs}' if event and not pause else ''} |", flush=True)


def measure_reading(label: str, store: str, runs: int) -> None:
    for name in ("SessionStart", "UserPromptSubmit"):
        event = {"hook_event_name": name, "prompt": PROMPT}
        measure(f"{name}, {label}", [*ERSTWHILE, "hook", "--store", store], runs, event)


@contextmanager
def served(store: str) -> Iterator[str]:
    """A server with the default model loaded, and everything embedded."""
    key = subprocess.check_output([*ERSTWHILE, "keys", "create", "--store", store, "-w", "shop"], text=True)
    os.environ["ERSTWHILE_API_KEY"] = key.strip()
    log = Path(store).with_suffix(".log")
    command = [*ERSTWHILE, "serve", "--store", store, "--port", "0"]
    with log.open("wb") as file, subprocess.Popen(command, stderr=file) as server:
        try:
            while "\n" not in log.read_text():
                time.sleep(0.1)
            url = json.loads(log.read_text().splitlines()[0])["url"]
            with Memory(url) as memory:
                memory.flush()
                memory.recall(PROMPT)
            yield url
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=20_000)
    parser.add_argument("--served-episodes", type=int, default=500)
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--postgres")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store, small, config, transcript = (f"{folder}/{name}" for name in ("a.db", "b.db", "c.yaml", "t.jsonl"))
        Path(config).write_text("background: true\n")
        line = {"type": "user", "uuid": "u1", "sessionId": "s1", "message": {"content": "Hello."}}
        Path(transcript).write_text(json.dumps(line))
        os.environ |= {"ERSTWHILE_WORKSPACE": "shop", "ERSTWHILE_CONFIG": config}
        fill(store, args.episodes)
        few = max(1, args.runs // 5)
        print("| Process | Median s | Slowest s | CPU s | Found it |\n|---|---|---|---|---|")
        measure("`python -c pass`", [sys.executable, "-c", "pass"], args.runs)
        measure_reading("SQLite", store, args.runs)
        stop = {"hook_event_name": "Stop", "transcript_path": transcript}
        measure("Stop", [*ERSTWHILE, "hook", "--store", store], few, stop, pause=4)
        prompt = {"hook_event_name": "UserPromptSubmit", "prompt": PROMPT}
        measure("Not used: through the full command line", [*ERSTWHILE, "--store", store, "hook"], few, prompt)
        measure("Not used: `Memory.recall` by keyword", [sys.executable, "-c", LIBRARY, store], few)
        fill(small, args.served_episodes)
        with served(small) as url:
            measure_reading("server", url, args.runs)
        if args.postgres:
            fill(args.postgres, args.served_episodes)
            measure_reading("PostgreSQL", args.postgres, args.runs)


if __name__ == "__main__":
    main()
