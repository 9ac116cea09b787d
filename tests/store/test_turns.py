import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import pytest

from erstwhile import UnavailableError
from erstwhile.store import open_store
from erstwhile.store.fair_lock import FairLock, lock_priority
from erstwhile.store.postgres import engine
from tests.support import NO_MODEL, eventually, postgres_only


def test_threads_go_in_order_of_arrival_but_for_one_that_goes_ahead():
    turns, order = FairLock(), []

    def go(name):
        with lock_priority() if name == "worker" else nullcontext(), turns:
            order.append(name)

    with ThreadPoolExecutor(4) as pool:
        with turns:
            for number, name in enumerate(["a", "b", "worker", "c"], 1):
                pool.submit(go, name)
                eventually(lambda number=number: turns.waiting == number)
        go("newcomer")
    assert order == ["a", "worker", "b", "c", "newcomer"]


@postgres_only
def test_a_wait_for_a_connection_ends_and_costs_no_place(address, monkeypatch):
    monkeypatch.setattr(engine, "CONNECTION_WAIT_SECONDS", 0.01)
    with closing(open_store(address, 1)) as store:
        with store.read("a"), pytest.raises(UnavailableError, match="no free connection"):
            store.workspaces()
        assert store.workspaces() == []


@postgres_only
def test_enrichment_goes_ahead_of_waiting_writers(open_memory, monkeypatch):
    monkeypatch.setattr(engine, "WRITES_BEFORE_A_WORKER", 0)
    memory = open_memory(config=NO_MODEL | {"consolidation_interval": "off"})
    memory.remember("The first.")
    local, order = memory._backend, []
    done = threading.Event()

    def write():
        with local.store.write("default"):
            order.append("writer")
            done.wait(60)

    with ThreadPoolExecutor(2) as pool:
        try:
            with local.store.write("default"):
                turns = local.store._turns["default"]
                pool.submit(write)
                eventually(lambda: turns.waiting == 1)
                local.work_in_background("default")
                eventually(lambda: turns.waiting >= 2)
            eventually(lambda: order)
            # The writer still holds the workspace, so the worker had its turn before.
            assert local._worker._leases
        finally:
            done.set()
