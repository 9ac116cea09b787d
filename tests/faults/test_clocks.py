"""The caller's clock, and the wall clock that leases read, put back by a year."""

import time
from contextlib import closing

import pytest
from sqlalchemy import update

from erstwhile.store import jobs, open_store, schema, service
from erstwhile.store.base import WORKSPACE
from tests.support import claim, record_refunds

YEAR = 365 * 86_400


@pytest.fixture
def put_the_wall_clock_back(monkeypatch):
    real = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: real() - seconds)


def test_the_callers_clock_going_back_reorders_and_loses_nothing(memory, clock):
    def write(word):
        memory.append(swarm_id="crew", event_type="fired", emitting_agent_id="a1", payload=word)
        memory.remember(f"The glaze is {word}.", key="glaze", request_id=word, claims=[claim("kiln", "fired", word)])
        record_refunds(memory, [word])
        return memory.consolidate()

    write("blue")
    cursor = memory.events(swarm_id="crew").events[-1].cursor
    clock.advance(seconds=-YEAR)
    assert write("green").pruned == 0
    memory.remember("The glaze is blue.", key="glaze", request_id="blue", claims=[claim("kiln", "fired", "blue")])
    assert [event.payload for event in memory.events(swarm_id="crew", cursor=cursor).events] == ["green"]
    assert [hit.content for hit in memory.recall("glaze", type="message")] == ["The glaze is green."]
    assert [0 < memory.get(episode.id).salience <= 1 for episode in memory.list().episodes] == [True] * 6
    assert memory.check().problems == []


def test_a_last_run_in_the_future_does_not_put_off_consolidation(memory, clock):
    memory.remember("kiln")
    memory.consolidate()
    clock.advance(seconds=-YEAR)
    memory.remember("Cone six.", claims=[claim("kiln", "fires to", "cone 6")])
    assert memory.consolidate(if_due=True).semantic_extracted == 1


@pytest.mark.parametrize("seconds", [600, YEAR])
def test_a_dead_workers_leases_end_though_the_wall_clock_went_back(memory, address, put_the_wall_clock_back, seconds):
    memory.remember("Cone six.", claims=[claim("kiln", "fires to", "cone 6")])
    with closing(open_store(address)) as store, store.write("default") as tx:
        service.acquire_lease(tx, "dead")
        for kind in ("extract", "embed"):
            jobs.lease(tx, kind, [1], "dead", None)
    assert memory.flush(timeout=0).pending == 1
    put_the_wall_clock_back(seconds)
    assert memory.flush(timeout=0).pending == 0
    assert memory.consolidate(seconds=5).semantic_extracted == 1


def test_a_retry_is_not_put_off_by_the_wall_clock_going_back(memory, address, put_the_wall_clock_back):
    memory.remember("kiln")
    with closing(open_store(address)) as store:
        with store.write("default") as tx:
            jobs.lease(tx, "embed", [1], "worker", 3600)
            tx.run(update(schema.jobs).where(schema.jobs.c.workspace == WORKSPACE).values(attempts=20))
            jobs.fail(tx, "embed", 1, "worker", "down")
        assert jobs.workspaces_with_work(store, "embed") == []
        put_the_wall_clock_back(YEAR)
        assert jobs.workspaces_with_work(store, "embed") == ["default"]
