"""Two servers and two workers on one PostgreSQL, through a kill and a restart."""

import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, cycle
from pathlib import Path

import httpx2
import pytest

from erstwhile import Memory, UnavailableError
from tests import postgres
from tests.serving import command, url_of
from tests.support import WordEmbedder, endpoint, eventually, run

CLIENTS = 16


class Models:
    """An embeddings endpoint that never answers the worker named `doomed`, so that it dies holding a lease."""

    def __init__(self):
        self.holding, self.over = threading.Event(), threading.Event()

    def __call__(self, path, body, headers):
        if "doomed" in path:
            self.holding.set()
            self.over.wait(200)
        return 200, {"data": [{"embedding": row} for row in WordEmbedder(dimensions=8).embed(body["input"]).tolist()]}


@pytest.mark.slow
def test_nothing_acknowledged_is_lost_or_doubled():
    with ExitStack() as stack:
        database, control = stack.enter_context(postgres.private_server())
        models = Models()
        base_url = stack.enter_context(endpoint(models))
        stack.callback(models.over.set)

        def start(name, *arguments):
            embedder = {"provider": "openai", "model": "m", "base_url": f"{base_url}/{name}", "timeout": 200}
            Path(f"{name}.yaml").write_text(json.dumps({"store": database, "embedder": embedder}))
            return stack.enter_context(command(*arguments, "--store", database, "--config", f"{name}.yaml"))

        # All four find the database empty, and race to create the tables.
        servers = [start(name, "serve", "--port", "0", "--rate-limit", "0") for name in ("first", "second")]
        workers = [start(name, "worker") for name in ("doomed", "spared")]
        urls = [url_of(server) for server in servers]
        key = run("keys", "create", "--store", database).stdout.strip()
        reader = stack.enter_context(Memory(urls[1], api_key=key))
        follower = reader.follow(swarm_id="s", idle_timeout=120)
        acknowledged, followed, stop = [], [], threading.Event()

        def client(agent):
            with (
                Memory(urls[0], api_key=key, config={"remote_retries": 0}) as first,
                Memory(urls[1], api_key=key) as second,
            ):
                handles = cycle([first, second] if agent % 2 else [second, first])
                for number in count():
                    event = {"event_type": "e", "emitting_agent_id": agent, "payload": f"{agent} says {number}"}
                    # As behind a load balancer, the same request goes to the other server when one fails.
                    while not stop.is_set():
                        try:
                            acknowledged.append(
                                next(handles).append(swarm_id="s", request_id=event["payload"], **event)
                            )
                            break
                        except UnavailableError:
                            time.sleep(0.02)
                    else:
                        return
                    time.sleep(0.05)

        def more_writes():
            target = len(acknowledged) + 150
            eventually(lambda: len(acknowledged) >= target, 100)

        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS + 1))
        stack.callback(follower.close)
        stack.callback(stop.set)
        following = pool.submit(lambda: [followed.append(event) for event in follower])
        clients = [pool.submit(client, agent) for agent in range(CLIENTS)]
        more_writes()
        assert models.holding.wait(100)
        servers[0].kill(), workers[0].kill()
        more_writes()

        control("stop", "-m", "immediate")
        assert [httpx2.get(f"{urls[1]}/{page}").status_code for page in ("healthz", "readyz")] == [200, 503]
        error = reader.call("memory_list")["error"]
        assert error == {"code": "unavailable", "message": "the server can't use its store now"}
        control("start")
        more_writes()
        stop.set()
        for done in clients:
            done.result()

        # No flush: the surviving server and worker must take over the dead one's jobs by themselves.
        eventually(lambda: time.sleep(0.5) or reader.status().pending == 0, 100)
        stored = reader.events(swarm_id="s", limit=10_000).events
        eventually(lambda: following.done() or len(followed) >= len(stored))
        assert followed == stored
        assert {event.id for event in acknowledged} <= {event.id for event in stored}
        assert max(Counter(event.payload for event in stored).values()) == 1
        for agent in map(str, range(CLIENTS)):
            numbers = [int(event.payload.split()[-1]) for event in stored if event.emitting_agent_id == agent]
            assert numbers == list(range(len(numbers))) != []
        assert postgres.execute(database, "SELECT count(*) FROM vectors") == [(len(stored),)]
        assert (servers[1].poll(), workers[1].poll()) == (None, None)
