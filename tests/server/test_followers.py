"""Followers share one watcher, and hold a bounded page each."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from erstwhile import ArchivedError
from erstwhile.backends import watcher
from erstwhile.operations import episodic, maintenance
from tests.server.test_routes import frames
from tests.serving import bearer
from tests.store.test_hosted_postgres import pooler
from tests.support import eventually, postgres_only, sqlite_only
from tests.test_following import note


@pytest.fixture
def pages(monkeypatch):
    """The number of events in each page that a follower reads."""
    sizes = []

    def counted(*arguments, **options):
        page = episodic.events_page(*arguments, **options)
        sizes.append(len(page.events))
        return page

    monkeypatch.setattr(maintenance, "events_page", counted)
    return sizes


def test_a_write_by_another_process_wakes_only_the_followers_that_want_it(open_memory, pages):
    memory, writer = open_memory(), open_memory()
    queries = [{"swarm_id": "quiet"}, {"swarm_id": "s", "event_type": "other"}, {"scope": "ben"}] * 3
    followers = [memory.follow(**query) for query in [*queries, {"swarm_id": "s", "scope": "ann"}]]
    with ThreadPoolExecutor(len(followers)) as pool:
        try:
            waiting = [pool.submit(next, follower, None) for follower in followers]
            eventually(lambda: len(pages) >= 2 * len(followers))
            time.sleep(3 * watcher.POLL_SECONDS)
            note(writer, "for ann", scope="ann")
            assert waiting[-1].result(30).payload == "for ann"
            time.sleep(2 * watcher.POLL_SECONDS)
            # Each read at its start, on subscribing, and perhaps when the watcher first saw it. Then only one did.
            assert (len(pages) <= 3 * len(followers) + 1, pages[-1]) == (True, 1)
            assert sum(thread.name == "erstwhile-follow" for thread in threading.enumerate()) == 1
        finally:
            memory.close()
    assert [future.result() for future in waiting[:-1]] == [None] * len(queries)


@sqlite_only
def test_an_idle_follower_learns_that_its_stream_was_archived(memory):
    note(memory, "first")
    follower = memory.follow(swarm_id="s")
    threading.Timer(0.3, memory.archive, kwargs={"swarm_id": "s"}).start()
    with pytest.raises(ArchivedError):
        next(follower)


@postgres_only
def test_a_waiting_follower_is_woken_behind_a_pooler(open_memory, address):
    writer = open_memory()
    with pooler(address) as pooled, open_memory(pooled) as memory:
        follower = memory.follow(swarm_id="s", idle_timeout=60)
        threading.Timer(0.4, note, [writer, "later"]).start()
        began = time.monotonic()
        assert next(follower).payload == "later"
        # By the watcher, not by the read that ends a timeout.
        assert time.monotonic() - began < 59


def test_a_follower_gets_large_events_in_small_pages(server, pages):
    with server.memory(key := server.key()) as memory:
        for number in range(5):
            note(memory, f"{number}{' ' * 200_000}")
    with server.http.stream("GET", "/v1/events?cursor=0", headers=bearer(key)) as response:
        payloads = [json.loads(frame["data"])["payload"] for frame in islice(frames(response), 1, 6)]
    assert ([payload[0] for payload in payloads], max(pages)) == (list("01234"), 2)
