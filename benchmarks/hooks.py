"""How long a host waits for each hook, with the default embedding model.

Usage: python -m benchmarks.hooks [--episodes 20000] [--runs 15] [--postgres URL_OF_AN_EMPTY_DATABASE]
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from itertools import accumulate, count
from pathlib import Path
from typing import Any

from erstwhile import Memory
from erstwhile.integrations.hooks.state import state_folder

ERSTWHILE = [sys.executable, "-P", "-m", "erstwhile"]
PROMPT = "Why did we choose the job queue over cron for the nightly export?"
ERROR = "Exit code 1\nModuleNotFoundError: No module named 'shop'"
FAILED_CALL = {"tool": "Bash", "args": {"command": "pytest"}, "error": ERROR}
# For each event, its fields and what its reply should contain.
EVENTS: dict[str, tuple[dict[str, Any], str]] = {
    "SessionStart": ({"source": "startup"}, "French"),
    "UserPromptSubmit": ({"prompt": PROMPT}, "Chose the job queue"),
    "PostToolUseFailure": ({"tool_name": "Bash", "tool_input": FAILED_CALL["args"], "error": ERROR}, "python -m"),
    "Stop": ({"last_assistant_message": "Done."}, ""),
}
# A person or a model takes at least this long between two events.
PAUSE_SECONDS = 1.0
NUMBERS = count()


def fill(store: str, episodes: int) -> None:
    """Invented words whose frequencies follow Zipf's law, with the prompt's words at ranks from common to rare."""
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghiklmnoprstuvw", k=chance.randint(3, 9))) for _ in range(20_000)]
    for rank, word in zip((10, 30, 100, 300, 1000), ("job", "export", "choose", "queue", "nightly"), strict=True):
        words[rank] = word
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    with Memory(store, config={"background": False}) as memory:
        for start in range(0, episodes, 1000):
            size = min(1000, episodes - start)
            memory.remember([" ".join(chance.choices(words, cum_weights=weights, k=25)) for _ in range(size)])
        memory.remember("Chose the job queue over cron: nightly exports overlapped.", type="decision")
        memory.learn("Drain the job queue before the nightly export.")
        memory.add_messages([{"role": "user", "content": "Always answer in French."}])
        calls = [FAILED_CALL, {"tool": "Bash", "args": {"command": "python -m pytest"}, "result": "12 passed"}]
        memory.record(tool_graph=calls, goal="Run the tests", outcome="success")
        memory.consolidate()
        memory.flush()


def add_turn(transcript: Path, session: str) -> None:
    with transcript.open("a") as file:
        for role, text in (("user", f"Rename helper {next(NUMBERS)}."), ("assistant", "Done.")):
            line = {"type": role, "uuid": str(next(NUMBERS)), "sessionId": session, "message": {"content": text}}
            print(json.dumps(line), file=file)


def measure(name: str, label: str, store: str, runs: int, before: Callable[[], None] = lambda: None) -> None:
    """Each run is a new conversation, which has been sent nothing yet."""
    fields, expected = EVENTS[name]
    seconds, found = [], 0
    for _ in range(runs):
        before()
        transcript = Path(f"{next(NUMBERS)}.jsonl").absolute()
        if name == "Stop":
            add_turn(transcript, transcript.stem)
        event = fields | {"hook_event_name": name, "session_id": transcript.stem, "transcript_path": str(transcript)}
        start = time.perf_counter()
        reply = subprocess.check_output([*ERSTWHILE, "hook", "--store", store], input=json.dumps(event), text=True)
        seconds.append(time.perf_counter() - start)
        found += expected in reply
        time.sleep(PAUSE_SECONDS)
    times = f"{statistics.median(seconds):.2f} | {max(seconds):.2f}"
    print(f"| `{name}`, {label} | {runs} | {times} | {found if expected else ''} |", flush=True)


def measure_all(label: str, store: str, runs: int) -> None:
    measure("SessionStart", f"{label}, starting the resident process", store, max(1, runs // 5), stop_resident)
    for name in EVENTS:
        measure(name, label, store, runs)


def stop_resident() -> None:
    for file in state_folder().glob("resident-*.json"):
        file.unlink()
    time.sleep(2 * PAUSE_SECONDS)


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
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        store, small, config = (f"{folder}/{name}" for name in ("a.db", "b.db", "c.yaml"))
        Path(config).write_text("background: true\n")
        os.environ |= {"ERSTWHILE_WORKSPACE": "shop", "ERSTWHILE_CONFIG": config, "XDG_STATE_HOME": folder}
        fill(store, args.episodes)
        fill(small, args.served_episodes)
        print("| Hook | Runs | Median s | Slowest s | Runs with the expected text |\n|---|---|---|---|---|")
        try:
            measure_all("SQLite", store, args.runs)
            if args.postgres:
                fill(args.postgres, args.served_episodes)
                measure_all("PostgreSQL", args.postgres, args.runs)
            with served(small) as url:
                measure_all("server", url, args.runs)
        finally:
            stop_resident()
        os.environ["ERSTWHILE_HOOK_IDLE_SECONDS"] = "0"
        measure("UserPromptSubmit", "SQLite, with no resident process", store, max(1, args.runs // 5))


if __name__ == "__main__":
    main()
