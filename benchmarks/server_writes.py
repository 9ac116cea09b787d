"""A real server's write path, beside its targets: isolation, throughput, round trips, long lines and memory.

Usage: python -m benchmarks.server_writes [URL_OF_A_DATABASE_WITH_PGVECTOR] [--only PART...]

Without a URL it uses SQLite. With one it works in schemas of its own, which it drops.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from statistics import fmean, median
from typing import Any
from urllib.parse import urlsplit

from benchmarks import round_trips, targets
from benchmarks.server_load import (
    APPEND,
    QUERY,
    RECALL,
    REMEMBER,
    arguments_for,
    fill,
    new_store,
    process_metric,
    sentence,
    served,
)
from erstwhile import Memory, auth
from erstwhile.store import open_store

_ROUNDS = 3
_CLIENTS, _SECONDS = 64, 5
_DOCUMENT_BYTES, _APPENDS_BEHIND = 2_000_000, 140
_WARM_WORKSPACES, _WORKSPACES = 200, 1000
_NO_MODEL = {"provider": "none"}


class Client(HTTPConnection):
    def __init__(self, url: str, key: str) -> None:
        super().__init__(urlsplit(url).netloc, timeout=120)
        self._headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}

    def call(self, tool: str | None, arguments: object = None) -> Any:
        """Without a tool, it asks whether the server is ready."""
        if tool:
            self.request("POST", f"/v1/tools/{tool}", json.dumps(arguments).encode(), self._headers)
        else:
            self.request("GET", "/readyz")
        if "error" in (reply := json.load(self.getresponse())):
            raise SystemExit(reply["error"]["message"])
        return reply


def _keys(store: str, workspaces: list[str]) -> list[str]:
    with closing(open_store(store)) as opened:
        return [auth.create_key(opened, name, "admin")[0] for name in workspaces]


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _line(size: int, chance: random.Random) -> str:
    """Words with no line break and no end of a sentence."""
    return " ".join(sentence(chance).rstrip(".") for _ in range(size // 50))[:size]


def stall(store: str) -> None:
    """One workspace stores a long line with many appends behind it, while another reads. The settings are default."""
    busy, quiet = _keys(store, ["busy", "quiet"])
    chance = random.Random(1)
    document = {"content": _line(_DOCUMENT_BYTES, chance), "type": "document"}
    with (
        served(store) as url,
        closing(Client(url, quiet)) as reader,
        ThreadPoolExecutor(_APPENDS_BEHIND + 1) as pool,
    ):
        with Memory(url, "quiet", {}, api_key=quiet) as memory:
            fill(memory, 500, chance)

        def write(tool: str, arguments: object, delay: float) -> None:
            time.sleep(delay)
            with closing(Client(url, busy)) as client:
                client.call(tool, arguments)

        def probe() -> tuple[float, float]:
            time.sleep(0.01)
            return _seconds(partial(reader.call, RECALL, arguments_for(RECALL, "", "", chance))), _seconds(
                partial(reader.call, None)
            )

        idle, during = [probe() for _ in range(120)][20:], []
        writes = [pool.submit(write, REMEMBER, document, 0)]
        for number in range(_APPENDS_BEHIND):
            writes.append(pool.submit(write, APPEND, arguments_for(APPEND, "a", str(number), chance), 0.3))
        while not all(future.done() for future in writes):
            during.append(probe())
        for future in writes:
            future.result()
    for index, name in enumerate(("Another workspace's recall", "`/readyz`")):
        for label, summary, most in (("median", median, 3), ("mean", fmean, 3), ("slowest", max, None)):
            ours, other = (summary(sample[index] for sample in samples) for samples in (during, idle))
            work = f"{name} during a large write, {label} of {len(during)}"
            targets.row(work, f"{1000 * ours:.1f} ms", f"idle {1000 * other:.1f} ms", ours / other, most=most)


@contextmanager
def _bare_server(store: str) -> Iterator[str]:
    with subprocess.Popen([sys.executable, "-m", "benchmarks.bare_server", store], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def _append_until(url: str, key: str, until: float, agent: str) -> int:
    chance = random.Random(agent)
    with closing(Client(url, key)) as client:
        for number in count():
            if time.perf_counter() >= until:
                break
            client.call(APPEND, arguments_for(APPEND, agent.partition("/")[0], f"{agent}.{number}", chance))
    return number


def throughput(store: str, workers: int = 1) -> None:
    """Each client has its own key, and each append a request id. Neither server enriches."""
    keys = _keys(store, ["shared"] * _CLIENTS)
    with (
        served(store, background=False, serving={"rate_limit": 0, "workers": workers}) as ours,
        _bare_server(store) as bare,
        ThreadPoolExecutor(_CLIENTS) as pool,
    ):
        rates: dict[str, list[float]] = {ours: [], bare: []}
        acknowledged = 0
        # The first round warms up.
        for round in range(_ROUNDS + 1):
            for url, samples in rates.items():
                began = time.perf_counter()
                agents = [f"agent-{number}/{round}" for number in range(_CLIENTS)]
                made = sum(pool.map(_append_until, [url] * _CLIENTS, keys, [began + _SECONDS] * _CLIENTS, agents))
                samples.append(made / (time.perf_counter() - began))
                acknowledged += made if url == ours else 0
        with closing(Client(ours, keys[0])) as client:
            if (stored := client.call("memory_status", {})["episodes"]) != acknowledged:
                raise SystemExit(f"{acknowledged} appends were acknowledged, and {stored} are stored.")
    rate, other = (median(samples[1:]) for samples in rates.values())
    work = f"Appends from {_CLIENTS} clients"
    targets.row(work, f"{rate:,.0f}/s", f"bare FastAPI {other:,.0f}/s", rate / other, least=0.4)


def trips(store: str) -> None:
    """With the key's check, BEGIN and COMMIT, and a request id. The mean includes preparing statements."""
    if "://" not in store:
        return
    (key,), chance = _keys(store, ["counted"]), random.Random(1)
    with (
        round_trips.counting(store) as proxy,
        served(proxy.url, background=False) as url,
        closing(Client(url, key)) as client,
    ):
        counts = [proxy.count]
        for number in range(220):
            client.call(APPEND, arguments_for(APPEND, "agent", str(number), chance))
            counts.append(proxy.count)
    mean = (counts[-1] - counts[20]) / len(counts[21:])
    targets.row("SQL round trips of an append", f"{mean:.1f}", "", mean, most=6)


def long_line(store: str) -> None:
    chance = random.Random(1)
    with Memory(store, "lines", {"background": False, "embedder": _NO_MODEL}) as memory:

        def stored_in(size: int) -> float:
            return _seconds(partial(memory.remember, _line(size, chance), type="document"))

        short, long = map(
            median, zip(*[(stored_in(200_000), stored_in(2_000_000)) for _ in range(_ROUNDS)], strict=True)
        )
    targets.row("Storing a line of 2 MB", f"{long:.2f} s", f"one of 0.2 MB {short:.2f} s", long / short, most=13)


def memory_use(store: str) -> None:
    """Each workspace writes, is enriched with the default model, and reads."""
    keys, chance = _keys(store, [f"w{number}" for number in range(_WARM_WORKSPACES + _WORKSPACES)]), random.Random(1)
    sizes = []
    with served(store) as url:
        for part in (keys[:_WARM_WORKSPACES], keys[_WARM_WORKSPACES:]):
            for key in part:
                with closing(Client(url, key)) as client:
                    for tool in (APPEND, REMEMBER, "memory_flush", RECALL, QUERY):
                        client.call(tool, {} if tool == "memory_flush" else arguments_for(tool, "a", tool, chance))
            sizes.append(process_metric(url, "resident_memory_bytes") / 2**20)
    work, before, after = f"Memory after {_WORKSPACES:,} more workspaces", *sizes
    targets.row(work, f"{after:.0f} MB", f"after {_WARM_WORKSPACES} {before:.0f} MB", after / before, most=1.1)


@contextmanager
def _new_file() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        yield str(Path(folder, "memory.db"))


def main() -> None:
    names = ("stall", "throughput", "trips", "line", "memory")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("database", nargs="?")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--workers", type=int, default=1, help="The server's processes, for the part throughput")
    args = parser.parse_args()
    parts = (stall, partial(throughput, workers=args.workers), trips, long_line, memory_use)
    targets.heading()
    for name in args.only:
        with new_store(args.database) if args.database else _new_file() as store:
            parts[names.index(name)](store)


if __name__ == "__main__":
    main()
