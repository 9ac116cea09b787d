"""What others pay for a large erasure, and for idle followers.

Usage: python -m benchmarks.erasure [--postgres URL_OF_A_DATABASE_WITH_PGVECTOR] [--only erasure|followers]

The erased episodes are embedded and consolidated. A lock is timed from when it is granted until its commit returns.
The followers are event streams from a real server. Each waits for a stream of its own, with a scoped key of its own.
"""

import argparse
import json
import random
import socket
import statistics
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import numpy as np

from benchmarks import targets
from benchmarks.server_load import APPEND, new_store, sentence, served
from erstwhile import Memory, auth
from erstwhile.store import Store, Transaction, open_store
from erstwhile.store.base import batches

_ROUNDS = 4
_APPENDS_PER_ROUND = 150


class RandomEmbedder:
    """Narrow vectors, because building an HNSW index of wide ones would take most of the run."""

    name, dimensions = "random", 16

    def embed(self, texts: Sequence[str]) -> Any:
        return np.stack([np.random.default_rng(zlib.crc32(text.encode())).normal(size=16) for text in texts])


@contextmanager
def timed_locks() -> Iterator[list[float]]:
    write, seconds = Store.write, []

    @contextmanager
    def timed(*arguments: Any, **options: Any) -> Iterator[Transaction]:
        with write(*arguments, **options) as tx:
            began = time.perf_counter()
            yield tx
        seconds.append(time.perf_counter() - began)

    with patch.object(Store, "write", timed):
        yield seconds


def episode(number: int, chance: random.Random) -> dict[str, Any]:
    """Every tenth makes a claim, so that each fact has ten sources."""
    claim = {"subject": f"service {number // 100}", "predicate": "runs in", "object": "Frankfurt"}
    return {"content": sentence(chance), "type": "event", "claims": [] if number % 10 else [claim]}


def erasure(engine: str, address: str, episodes: int) -> None:
    groups: dict[str, dict[str, Any]] = {"a scope": {"scope": "leaving"}, "shared, by tag": {"tags": ["old"]}}
    for workspace, (name, filters) in enumerate(groups.items()):
        chance = random.Random(0)
        with Memory(address, f"erasure-{workspace}", {"background": False}, embedder=RandomEmbedder()) as memory:
            for batch in batches(range(episodes), 500):
                memory.remember([episode(number, chance) for number in batch], **filters)
            memory.flush()
            memory.consolidate()
            with timed_locks() as locks:
                began = time.perf_counter()
                forgotten = memory.forget(**filters, confirm=True)
                whole = time.perf_counter() - began
        work = f"{engine}: the longest lock, erasing {forgotten.forgotten:,} episodes and {forgotten.knowledge} facts"
        other = f"{whole:.1f} s in all, {sum(locks):.1f} s of it in {len(locks)} locks"
        targets.row(f"{work} ({name})", f"{1000 * max(locks):.0f} ms", other, max(locks) / whole, most=0.05)


@contextmanager
def following(url: str, keys: Sequence[str]) -> Iterator[None]:
    server = urlsplit(url)
    with ExitStack() as stack:
        for number, key in enumerate(keys):
            connection = stack.enter_context(socket.create_connection((server.hostname, server.port or 80)))
            headers = f"Host: {server.netloc}\r\nAuthorization: Bearer {key}\r\n\r\n"
            connection.sendall(f"GET /v1/events?swarmId=idle-{number} HTTP/1.1\r\n{headers}".encode())
            if not (reply := connection.recv(4096)).startswith(b"HTTP/1.1 200"):
                raise RuntimeError(reply)
        # Until each has made its first reads, or the last round's have gone.
        time.sleep(2)
        yield


def append_seconds(url: str, key: str, chance: random.Random) -> list[float]:
    seconds = []
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        for _ in range(_APPENDS_PER_ROUND):
            event = {"swarmId": "busy", "event_type": "note", "emitting_agent_id": "a", "payload": sentence(chance)}
            began = time.perf_counter()
            connection.request("POST", f"/v1/tools/{APPEND}", json.dumps(event), {"Authorization": f"Bearer {key}"})
            response = connection.getresponse()
            if "error" in (reply := json.loads(response.read())):
                raise RuntimeError(reply)
            seconds.append(time.perf_counter() - began)
    return seconds


def followers(engine: str, address: str, number: int) -> None:
    chance = random.Random(0)
    with closing(open_store(address)) as store:
        key = auth.create_key(store, "following", "write")[0]
        keys = [auth.create_key(store, "following", "read", scope=f"user-{n}")[0] for n in range(number)]
    seconds: dict[int, list[float]] = {0: [], number: []}
    with served(address) as url:
        append_seconds(url, key, chance)
        for count in [0, number] * _ROUNDS:
            with following(url, keys[:count]):
                seconds[count] += append_seconds(url, key, chance)
    none, many = (1000 * statistics.mean(seconds[count]) for count in seconds)
    work = f"{engine}: a mean append with {number} idle followers"
    targets.row(work, f"{many:.1f} ms", f"{none:.1f} ms with none", many / none, most=1.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--postgres", help="Measure this database instead of SQLite")
    parser.add_argument("--only", choices=["erasure", "followers"])
    parser.add_argument("--episodes", type=int, default=10_000)
    parser.add_argument("--followers", type=int, default=200)
    args = parser.parse_args()
    targets.heading()
    for measure, size in ((erasure, args.episodes), (followers, args.followers)):
        if args.only not in (None, measure.__name__):
            continue
        with ExitStack() as stack:
            if args.postgres:
                measure("PostgreSQL", stack.enter_context(new_store(args.postgres)), size)
            else:
                measure("SQLite", str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "store.db")), size)


if __name__ == "__main__":
    main()
