"""How long each web page takes in a small store and a large one: `python -m benchmarks.pages`."""

import argparse
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import quote

from benchmarks.cheap_embedders import Scatter
from erstwhile import Memory
from erstwhile.backends.local import Local
from erstwhile.config import load_config

ROUNDS = 15
_BATCH = 1000
_SETTINGS = {"background": False, "serving": {"rate_limit": 0}}
_TOOLS = [f"{verb}_{thing}" for verb in ("get", "list", "update", "cancel") for thing in ("order", "user", "plan")]
_STATUSES = ["todo", "in_progress", "blocked", "done"]
_WORDS = [
    f"{a}{b}{c}" for a in ("ba", "ko", "mi", "su", "te") for b in "dfglmnprstvz" for c in ("an", "el", "ix", "or")
]


def episode(number: int, swarm: str, rng: random.Random) -> dict[str, Any]:
    """Of every 20: 2 ticket updates, 2 claims, 8 events of episode swarm and 8 notes, over episode year."""
    service, place = f"SVC-{rng.randrange(50)}", number % 20
    episode: dict[str, Any] = {
        "content": f"{' '.join(rng.sample(_WORDS, 8))} on {service}.",
        "timestamp": datetime.now(UTC) - timedelta(days=365 * rng.random()),
    }
    if place < 2:
        return episode | {
            "type": "task",
            "metadata": {"ticket_id": f"T-{number // 20}", "status": rng.choice(_STATUSES)},
        }
    if place < 4:
        return episode | {"claims": [{"subject": f"job-{number}", "predicate": "belongs to", "object": service}]}
    if place < 12:
        agent = rng.randrange(6)
        return episode | {"type": "event", "stream": swarm, "author": f"agent-{agent}", "tags": [f"tag-{agent % 3}"]}
    return episode | {"type": rng.choice(["message", "observation", "code", "document"])}


def fill(memory: Memory, size: int) -> None:
    """Every thousand episodes come with 5 traces, 20 runs and 2 streams."""
    rng, swarm = random.Random(1), memory.create_stream("swarm").id
    for start in range(0, size, _BATCH):
        memory.remember([episode(number, swarm, rng) for number in range(start, start + _BATCH - 5)])
        for number in range(5):
            calls = [{"tool": tool, "args": {"id": number}} for tool in _TOOLS[number % 2 :: 3]]
            memory.record(tool_graph=calls, goal=f"Look after order {start + number}", outcome="success")
        for number in range(20):
            run = memory.call("runs_start", {"agent": f"agent-{number % 6}"})["id"]
            steps = [{"number": n, "method": "tools.call", "digest": "d", "started_ms": n} for n in range(1, 11)]
            memory.call("runs_finish", {"id": run, "status": "completed", "steps": steps})
        for number in range(2):
            memory.create_stream(f"Stream {start + number}")
    memory.flush()
    memory.consolidate()
    memory.flush()


def addresses(memory: Memory) -> dict[str, str]:
    def first(tool: str, field: str, **arguments: Any) -> str:
        return quote(memory.call(tool, arguments | {"limit": 1})[field][0]["id"])

    swarm = next(
        stream["id"] for stream in memory.call("episodic_list_memories", {})["memories"] if stream["title"] == "swarm"
    )
    note = first("memory_latest", "episodes", type="message")
    return {
        "Overview": "/",
        "Overview, all time": "/?range=all",
        "Search, no query": "/ui/search",
        "Search": f"/ui/search?q={_WORDS[3]}+{_WORDS[90]}",
        "Search, by type": f"/ui/search?q={_WORDS[3]}+{_WORDS[90]}&type=code",
        "Streams": "/ui/streams",
        "A stream": f"/ui/streams/{swarm}",
        "A stream, filtered": f"/ui/streams/{swarm}?agent=agent-1&tag=tag-1",
        "Facts": "/ui/knowledge",
        "Plans": "/ui/knowledge?kind=plan",
        "A fact": f"/ui/records/{first('memory_knowledge', 'facts', type='fact')}",
        "A plan": f"/ui/records/{first('memory_knowledge', 'plans', type='plan')}",
        "An episode": f"/ui/records/{note}",
        "An entity": "/ui/entity?name=SVC-7",
        "Tasks": "/ui/tasks",
        "Runs": "/ui/runs",
        "A run": f"/ui/runs/{first('runs_list', 'runs')}",
        "Forget preview": f"/ui/forget/{note}",
    }


def compare(stores: Sequence[tuple[str, dict[str, str]]]) -> Iterator[tuple[str, float, float]]:
    """Each page's median milliseconds in two stores, each given as its address and the paths of its pages."""
    from starlette.testclient import TestClient

    from erstwhile.server.service import Service
    from erstwhile.web import create_page
    from erstwhile.web.sessions import LinkAuthenticator

    with ExitStack() as stack:
        sites = []
        for address, pages in stores:
            local = stack.enter_context(closing(Local(address, load_config(_SETTINGS), embedder=Scatter())))
            authenticator = LinkAuthenticator("default")
            client = stack.enter_context(TestClient(create_page(Service(local), authenticator)))
            client.get(authenticator.link)
            sites.append((client, pages))
        for name in sites[0][1]:
            times: list[list[float]] = [[], []]
            # Alternating, so that other load on the machine affects both equally.
            for _ in range(ROUNDS):
                for samples, (client, pages) in zip(times, sites, strict=True):
                    began = time.perf_counter()
                    client.get(pages[name], follow_redirects=False).raise_for_status()
                    samples.append(1000 * (time.perf_counter() - began))
            yield name, median(times[0]), median(times[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[1000, 100_000])
    parser.add_argument("--folder", help="Keep the stores here, and use them again. Default: a temporary folder")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder, stores = arguments.folder or stack.enter_context(tempfile.TemporaryDirectory()), []
        for size in arguments.sizes:
            path = Path(folder, f"{size}.db")
            with Memory(path, "default", _SETTINGS, embedder=Scatter()) as memory:
                if not memory.status().episodes:
                    fill(memory, size)
                stores.append((str(path), addresses(memory)))
        print(f"| Page | {arguments.sizes[0]:,} (ms) | {arguments.sizes[1]:,} (ms) | Ratio |\n|---|---|---|---|")
        for name, small, large in compare(stores):
            print(f"| {name} | {small:.1f} | {large:.1f} | {large / small:.1f} |")


if __name__ == "__main__":
    main()
