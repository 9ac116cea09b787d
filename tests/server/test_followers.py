"""Followers share one watcher, and hold a bounded page each."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import pytest

from erstwhile import ArchivedError, UnauthenticatedError, auth
from erstwhile.backends import watcher
from erstwhile.operations import episodic, maintenance
from erstwhile.providers.http import ServerClient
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


def test_a_write_by_another_process_wakes_only_the_followers_that_want_it(open_memory, monkeypatch):
    memory, writer, woken = open_memory(), open_memory(), []
    # A new stream wakes everyone who names it, whenever the next review sees it.
    note(writer, "first")

    def subscribe(self, workspace, query, wake, subscribe=watcher.Watcher.subscribe):
        return subscribe(self, workspace, query, lambda: (woken.append(query), wake()))

    monkeypatch.setattr(memory._backend, "subscribe", partial(subscribe, memory._backend._watcher))
    queries = [{"swarm_id": "quiet"}, {"swarm_id": "s", "event_type": "other"}, {"scope": "ben"}] * 3
    followers = [memory.follow(**query) for query in [*queries, {"swarm_id": "s", "scope": "ann"}]]
    with ThreadPoolExecutor(len(followers)) as pool:
        try:
            waiting = [pool.submit(next, follower, None) for follower in followers]
            # Each is woken once, when the watcher first sees it.
            eventually(lambda: len(woken) == len(followers))
            note(writer, "for ann", scope="ann")
            assert waiting[-1].result(30).payload == "for ann"
            assert sum(thread.name == "erstwhile-follow" for thread in threading.enumerate()) == 1
            eventually(lambda: len(woken) > len(followers))
        finally:
            memory.close()
    assert woken[len(followers) :] == [{"swarm_id": "s", "scope": "ann"}]
    assert [future.result() for future in waiting[:-1]] == [None] * len(queries)


@sqlite_only
@pytest.mark.parametrize("has_event_stream", [True, False])
def test_a_follower_of_a_server_polls_only_without_its_event_stream(server, monkeypatch, has_event_stream):
    if not has_event_stream:
        monkeypatch.setattr(ServerClient, "listen", lambda *_: None)
    with ThreadPoolExecutor(1) as pool, server.memory() as memory:
        note(memory, "first")
        follower = memory.follow(swarm_id="s", all_scopes=True, event_type="e")
        waiting = pool.submit(next, follower)
        eventually(lambda: follower._watch and follower._is_watched == has_event_stream)
        note(memory, "second")
        assert waiting.result(30).payload == "second"
        assert follower._is_watched == has_event_stream
    eventually(lambda: not any(thread.name == "erstwhile-follow" for thread in threading.enumerate()))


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


@sqlite_only
def test_a_follower_whose_key_is_revoked_stops_listening(server):
    with ThreadPoolExecutor(1) as pool, server.memory(key := server.key(scope="ann")) as memory:
        waiting = pool.submit(next, follower := memory.follow())
        eventually(lambda: follower._is_watched)
        auth.revoke_key(server.local.store, None, key)
        assert isinstance(waiting.exception(30), UnauthenticatedError)
        eventually(lambda: not any(thread.name == "erstwhile-follow" for thread in threading.enumerate()))
