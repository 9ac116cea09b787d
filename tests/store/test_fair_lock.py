import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import pytest

from erstwhile import UnavailableError
from erstwhile.store import open_store
from erstwhile.store.fair_lock import FairLock, lock_priority
from erstwhile.store.postgres import engine
from tests.support import NO_MODEL, eventually, postgres_only


def test_threads_enter_in_order_of_arrival_except_one_with_priority():
    lock, order = FairLock(), []

    def enter(name):
        with lock_priority() if name == "worker" else nullcontext(), lock:
            order.append(name)

    with ThreadPoolExecutor(4) as pool:
        with lock:
            for number, name in enumerate(["a", "b", "worker", "c"], 1):
                pool.submit(enter, name)
                eventually(lambda number=number: lock.waiting == number)
        enter("newcomer")
    assert order == ["a", "worker", "b", "c", "newcomer"]


@postgres_only
def test_a_wait_for_a_connection_times_out_and_leaks_no_slot(address, monkeypatch):
    monkeypatch.setattr(engine, "CONNECTION_WAIT_SECONDS", 0.01)
    with closing(open_store(address, 1)) as store:
        with store.read("a"), pytest.raises(UnavailableError, match="no free connection"):
            store.workspaces()
        assert store.workspaces() == []


@postgres_only
def test_enrichment_goes_ahead_of_waiting_writers(open_memory, monkeypatch):
    monkeypatch.setattr(engine, "WRITES_BEFORE_WORKER", 0)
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
                lock = local.store._writer_locks["default"]
                pool.submit(write)
                eventually(lambda: lock.waiting == 1)
                local.work_in_background("default")
                eventually(lambda: lock.waiting >= 2)
            eventually(lambda: order)
            # The writer still holds the workspace, so the worker took the lock before it.
            assert local._worker._leases
        finally:
            done.set()
