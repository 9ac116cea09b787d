"""SIGKILL at random moments. ERSTWHILE_TEST_KILLS sets how many there are in all, and ERSTWHILE_TEST_SEED where."""

import ctypes
import math
import multiprocessing
import os
import random
import signal
import sqlite3
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import pytest
from sqlalchemy import Engine, Pool, event

from erstwhile.enrichment.jobs import Embedding, RuleExtraction
from erstwhile.knowledge import consolidation
from erstwhile.store import Store, jobs, service
from tests.faults.children import PATIENCE_SECONDS, child, needs_fork
from tests.faults.workloads import WORKLOADS, Migration

pytestmark = [needs_fork, pytest.mark.timeout(3600)]

KILLS_EACH = math.ceil(int(os.environ.get("ERSTWHILE_TEST_KILLS", 12)) / (2 * len(WORKLOADS)))
SEED = os.environ.get("ERSTWHILE_TEST_SEED", "0")


def victim(pipe, workload, cue, writing):
    """Works on after its `cue`th statement, a moment after which it is killed. Says how many statements there were."""
    # Many short transactions, and leases that no one has to wait for.
    jobs.LEASE_SECONDS = service.LEASE_SECONDS = 0.2
    Embedding.batch_size = RuleExtraction.batch_size = consolidation._EPISODES_PER_BATCH = 6
    statements, connect = 0, Store.connect

    sending = threading.Lock()

    def tell(*message):
        with sending:
            pipe.send(message)

    @event.listens_for(Engine, "before_cursor_execute")
    def count(*_):
        nonlocal statements
        statements += 1
        if statements == cue:
            tell("cue", None)

    @event.listens_for(Pool, "connect")
    def count_past_sqlalchemy(connection, _):
        if isinstance(connection, sqlite3.Connection):
            connection.set_trace_callback(count)

    @contextmanager
    def watched(store, *, write, **options):
        writing.value += write
        try:
            with connect(store, write=write, **options) as connection:
                yield connection
        finally:
            writing.value -= write

    Store.connect = watched
    workload.work(lambda id, is_held: tell("acknowledged", (id, is_held)))
    tell("finished", statements)


def attempt(workload, cue=None, delay=0):
    """What the victim acknowledged, its statements if it finished, and whether it died in a write transaction."""
    acknowledged, statements = dict.fromkeys(workload.prepare(), True), None
    writing = multiprocessing.RawValue(ctypes.c_int)
    with child(victim, workload, cue, writing) as (process, pipe), suppress(EOFError):
        while statements is None:
            assert pipe.poll(PATIENCE_SECONDS)
            kind, value = pipe.recv()
            if kind == "cue":
                time.sleep(delay)
                process.kill()
            elif kind == "acknowledged":
                acknowledged.update([value])
            else:
                statements = value
    assert statements or (cue and process.exitcode == -signal.SIGKILL)
    return acknowledged, statements, writing.value > 0


@pytest.mark.parametrize("kind", WORKLOADS, ids=lambda kind: kind.__name__.lower())
def test_a_kill_loses_and_doubles_nothing(kind, new_address, tmp_path, request):
    shared, chance, landed = new_address(), random.Random(f"{SEED} {request.node.name}"), Counter()

    def workload(number):
        return kind(new_address() if kind is Migration else shared, f"w{number}x", tmp_path)

    _, statements, _ = attempt(undisturbed := workload(0))
    expected = undisturbed.outcome()
    while landed["in the work"] < KILLS_EACH:
        landed["sent"] += 1
        assert landed["sent"] <= 10 * KILLS_EACH + 10
        killed = workload(landed["sent"])
        acknowledged, finished, was_writing = attempt(killed, chance.randint(1, statements), chance.uniform(0, 0.004))
        landed.update({"in the work": int(not finished), "in a write transaction": int(was_writing)})
        with killed.open() as memory:
            assert memory.check().problems == []
            stored = {record.get("id") for record in memory.export()}
            assert {id: id in stored for id in acknowledged} == acknowledged
        killed.work(lambda *_: None)
        assert killed.outcome() == expected
    print(f"\nkills, {request.node.callspec.id}: {dict(landed)}")
