"""A real server on PostgreSQL under many clients at once, in one workspace and in several.

Usage: python -m benchmarks.server_load URL_OF_A_DATABASE_WITH_PGVECTOR [--clients 64] [--seconds 20]

It works in a schema of its own, which it drops. It fails if a request does, or if a write isn't stored exactly once.
`benchmarks.server_writes` measures the write path against its targets.
"""

import argparse
import json
import os
import random
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from itertools import accumulate, count
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import numpy as np
import psycopg

from erstwhile import Memory, auth
from erstwhile.store import open_store

APPEND, REMEMBER, RECALL, QUERY = "episodic_append_event", "memory_remember", "memory_recall", "episodic_query_events"
MIX = {APPEND: 35, REMEMBER: 15, RECALL: 25, QUERY: 25}
_SWARMS = [f"swarm-{number}" for number in range(4)]
_EVENT_TYPES = ["assigned", "progress", "error", "done"]
_TAGS = ["api", "billing", "ci", "data", "docs", "infra", "mobile", "search"]
_LONGEST_WAIT_SECONDS = 600
_THINGS = """invoice queue cache deploy schema token webhook backup index cluster report export login payment gateway
ledger budget release branch certificate dashboard alert migration worker scheduler bucket replica proxy session
quota refund order catalog warehouse shipment customer contract license sensor firmware printer calendar""".split()  # noqa: SIM905
_VERBS = ["broke", "delayed", "replaced", "restored", "blocked", "doubled", "skipped", "renamed", "slowed", "fixed"]
_PEOPLE = ["Ada", "Bruno", "Chen", "Dara", "Emeka", "Farah", "Goran", "Hana"]
_ZIPF = list(accumulate(1 / rank for rank in range(3, len(_THINGS) + 3)))


@dataclass(frozen=True)
class Request:
    workspace: str
    tool: str
    seconds: float
    error: str | None
    # The id and the text of an acknowledged write.
    written: tuple[str, str] | None


def sentence(chance: random.Random) -> str:
    first, second, third, fourth = chance.choices(_THINGS, cum_weights=_ZIPF, k=4)
    return (
        f"{chance.choice(_PEOPLE)} found that the {first} {second} {chance.choice(_VERBS)} "
        f"the {third} {fourth} on SVC-{chance.randrange(200)}."
    )


def arguments_for(tool: str, agent: str, label: str, chance: random.Random) -> dict[str, Any]:
    """A write carries a request id, as the library's do, and a label that makes its text unique."""
    swarm, tag = chance.choice(_SWARMS), chance.choice(_TAGS)
    if tool == RECALL:
        first, second = chance.choices(_THINGS, cum_weights=_ZIPF, k=2)
        return {"query": f"What {chance.choice(_VERBS)} the {first} {second}?"}
    if tool == QUERY:
        return {"swarmId": swarm, "tags": [tag], "lastCount": 10}
    text = f"{sentence(chance)} ({label})"
    if tool == REMEMBER:
        return {"content": text, "author": agent, "request_id": label}
    event = {"event_type": chance.choice(_EVENT_TYPES), "emitting_agent_id": agent, "tags": [tag], "payload": text}
    return event | {"swarmId": swarm, "request_id": label}


def client(url: str, workspace: str, key: str, agent: str, until: float) -> list[Request]:
    """Sends each request as soon as the last is answered, over one connection, and never tries one again."""
    chance, made = random.Random(agent), []
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    # The standard library's client takes the least from the cores that it shares with the server.
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        for number in count():
            if time.perf_counter() >= until:
                break
            (tool,) = chance.choices(list(MIX), list(MIX.values()))
            arguments = arguments_for(tool, agent, f"{agent}.{number}", chance)
            began, error, written = time.perf_counter(), None, None
            try:
                connection.request("POST", f"/v1/tools/{tool}", json.dumps(arguments).encode(), headers)
                reply = json.load(connection.getresponse())
            except (OSError, HTTPException, ValueError) as failure:
                connection.close()
                error = type(failure).__name__
            else:
                if "error" in reply:
                    error = reply["error"]["message"]
                elif tool == APPEND:
                    written = (reply["id"], arguments["payload"])
                elif tool == REMEMBER:
                    written = (reply["ids"][0], arguments["content"])
            made.append(Request(workspace, tool, time.perf_counter() - began, error, written))
    return made


@contextmanager
def new_store(database: str) -> Iterator[str]:
    name = f"load_{secrets.token_hex(6)}"
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
        connection.execute(f"CREATE SCHEMA {name}")
        try:
            yield f"{database}{'&' if '?' in database else '?'}options={quote(f'-csearch_path={name},public')}"
        finally:
            connection.execute(f"DROP SCHEMA {name} CASCADE")


@contextmanager
def served(store: str, **settings: object) -> Iterator[str]:
    """The command, with these settings and otherwise the defaults, whatever this machine's are."""
    with tempfile.TemporaryDirectory() as folder:
        config, log = Path(folder, "config.yaml"), Path(folder, "log")
        config.write_text(json.dumps(settings))
        command = [sys.executable, "-P", "-m", "erstwhile", "serve", "--port", "0", "--config", str(config)]
        env = os.environ | {"ERSTWHILE_STORE": store}
        with log.open("wb") as file, subprocess.Popen(command, stderr=file, env=env) as server:
            try:
                while not (listening := re.search(r'"url": "(.*?)"', log.read_text())):
                    if server.poll() is not None:
                        sys.exit(log.read_text())
                    time.sleep(0.1)
                yield listening[1]
            finally:
                server.terminate()
        for line in log.read_text().splitlines():
            if '"level": "info"' not in line:
                print(f"The server logged: {line}", file=sys.stderr)


def process_metric(url: str, name: str) -> float:
    """Not a number where the server can't tell, which is with several workers, and anywhere but Linux."""
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", "/metrics")
        found = re.search(rf"^process_{name} (.*)", connection.getresponse().read().decode(), re.MULTILINE)
    return float(found[1] if found else "nan")


def server_cpu_seconds(url: str) -> float:
    return process_metric(url, "cpu_seconds_total")


def fill(memory: Memory, episodes: int, chance: random.Random) -> None:
    """Half are in the swarms' streams. All are embedded before this returns."""
    streams = [
        memory.append(swarm_id=swarm, event_type="done", emitting_agent_id="setup", payload=sentence(chance)).memory_id
        for swarm in _SWARMS
    ]
    for start in range(len(streams), episodes, 1000):
        batch: list[dict[str, Any]] = [{"content": sentence(chance)} for _ in range(min(1000, episodes - start))]
        for episode in batch[::2]:
            episode |= {"type": "event", "stream": chance.choice(streams), "author": chance.choice(_PEOPLE)}
            episode["tags"] = [chance.choice(_TAGS)]
        memory.remember(batch)
    if notices := memory.flush().notices:
        sys.exit(" ".join(notices))
    memory.recall(sentence(chance))


def stored(memory: Memory) -> Counter[tuple[str, str]]:
    pages = [memory.list(limit=1000)]
    while cursor := pages[-1].next_cursor:
        pages.append(memory.list(limit=1000, cursor=cursor))
    return Counter((episode.id, episode.content) for page in pages for episode in page.episodes)


def report(requests: list[Request], seconds: float) -> None:
    print("| Operation | Requests | Errors | A second | p50 ms | p99 ms | Slowest ms |\n|---|---|---|---|---|---|---|")
    groups = {f"`{tool}`": [request for request in requests if request.tool == tool] for tool in MIX} | {
        "All": requests
    }
    for name, group in groups.items():
        if group:
            times = " | ".join(
                f"{1000 * t:,.0f}" for t in np.percentile([request.seconds for request in group], [50, 99, 100])
            )
            errors = sum(request.error is not None for request in group)
            print(f"| {name} | {len(group):,} | {errors} | {len(group) / seconds:.0f} | {times} |")
    print()
    for error, times_seen in Counter(request.error for request in requests if request.error).items():
        print(f"{times_seen} times: {error}")


def measure(store: str, url: str, workspaces: int, episodes: int, clients: int, seconds: float) -> bool:
    """Whether every request succeeded, and the store holds what was acknowledged and nothing else."""
    names = [f"{number + 1}-of-{workspaces}" for number in range(workspaces)]
    homes = [names[number % workspaces] for number in range(clients)]
    with closing(open_store(store)) as opened:
        own_keys = {name: auth.create_key(opened, name, "admin")[0] for name in names}
        keys = [auth.create_key(opened, name, "write")[0] for name in homes]
    with ExitStack() as stack:
        memories = {name: stack.enter_context(Memory(url, name, {}, api_key=own_keys[name])) for name in names}
        for name, memory in memories.items():
            fill(memory, episodes, random.Random(name))
        expected = {name: stored(memory) for name, memory in memories.items()}

        cpu, began = server_cpu_seconds(url), time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            running = [
                pool.submit(client, url, home, key, f"agent-{number}", began + seconds)
                for number, (home, key) in enumerate(zip(homes, keys, strict=True))
            ]
        ended, cpu = time.perf_counter(), server_cpu_seconds(url) - cpu
        requests = [request for future in running for request in future.result()]

        # No flush: this is how the server's own workers keep up.
        backlog = left = sum(memory.status().pending for memory in memories.values())
        while left and time.perf_counter() < ended + _LONGEST_WAIT_SECONDS:
            time.sleep(0.25)
            left = sum(memory.status().pending for memory in memories.values())
        drained = time.perf_counter() - ended

        for request in requests:
            expected[request.workspace].update([request.written] if request.written else [])
        found = {name: stored(memory) for name, memory in memories.items()}
    lost = sum((expected[name] - found[name]).total() for name in names)
    extra = sum((found[name] - expected[name]).total() for name in names)

    print(f"\n{clients} clients in {workspaces} workspace{'s' * (workspaces > 1)} of {episodes:,} episodes\n")
    report(requests, ended - began)
    acknowledged = sum(request.written is not None for request in requests)
    print(f"{acknowledged:,} writes were acknowledged: {lost} are lost, and {extra} others are stored.")
    print(f"{backlog:,} episodes awaited enrichment at the end, and {left} did {drained:.1f} s later.")
    print(f"The server's process took {1000 * cpu / len(requests):.1f} ms of CPU a request.", flush=True)
    return not (lost or extra or left or any(request.error for request in requests))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("database")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--episodes", type=int, default=5000, help="For each round, shared among its workspaces")
    parser.add_argument("--workspaces", type=int, nargs="+", default=[1, 8], help="One round for each number")
    parser.add_argument("--workers", type=int, default=1, help="The server's processes")
    args = parser.parse_args()
    with new_store(args.database) as store, served(store, serving={"workers": args.workers}) as url:
        passed = [
            measure(store, url, number, args.episodes // number, args.clients, args.seconds)
            for number in dict.fromkeys(args.workspaces)
        ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
