import json
import re
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

from sqlalchemy import Engine, event

from erstwhile.knowledge import consolidation
from erstwhile.store import open_store, service
from tests.support import ERSTWHILE, NO_MODEL, claim, eventually, record_refunds, run, sqlite_only


def state_facts(memory, count):
    memory.remember(
        [{"content": f"Note {n}", "claims": [claim(f"bin-{n % 50}", "holds", "bolts")]} for n in range(count)]
    )


def test_the_due_time_lives_in_the_store(open_memory, clock):
    first = open_memory(config={"consolidation_interval": "4h"})
    state_facts(first, 1)
    assert first.status().next_consolidation == clock.now + timedelta(hours=4)
    clock.advance(hours=5)
    assert open_memory().consolidate(if_due=True).semantic_extracted == 0
    assert open_memory(config={"consolidation_interval": False}).status().next_consolidation is None
    clock.advance(hours=1)
    later = open_memory(config={"background": True})
    eventually(lambda: later.status().last_consolidation)
    assert (len(first.facts()), later.status().next_consolidation) == (1, clock.now + timedelta(hours=6))


@sqlite_only
def test_short_processes_keep_the_schedule(shell, open_memory):
    # The test's clock is long past, so a run is due by the real one.
    by_mcp, by_command = (open_memory(workspace=name, config=NO_MODEL) for name in ("a", "b"))
    for memory in (by_mcp, by_command):
        state_facts(memory, 1)
    run("mcp", "-w", "a", input="")
    run("remember", "Another note.", "-w", "b")
    assert len(by_mcp.facts()) == len(by_command.facts()) == 1


def test_a_worker_consolidates_every_workspace(shell, open_memory):
    memories = [open_memory(workspace=name, config=NO_MODEL) for name in ("a", "b")]
    for memory in memories:
        state_facts(memory, 1)
    with subprocess.Popen([*ERSTWHILE, "worker"]) as worker:
        try:
            eventually(lambda: all(memory.facts() for memory in memories))
        finally:
            worker.terminate()


def test_one_process_at_a_time_holds_the_lease(memory, address, clock, monkeypatch):
    state_facts(memory, 1)
    clock.advance(days=1)
    monkeypatch.setattr(service, "LEASE_SECONDS", 2.0)
    with closing(open_store(address)) as store, store.write("default") as tx:
        assert service.acquire_lease(tx, "one that died")
        assert not service.acquire_lease(tx, "another")
    assert memory.consolidate().semantic_extracted == 1


def test_runs_that_race_count_everything_once(open_memory):
    memories = [open_memory(config=NO_MODEL) for _ in range(3)]
    state_facts(memories[0], 500)
    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(lambda memory: memory.consolidate().semantic_extracted, memories)) == 50
    assert {fact.support for fact in memories[0].facts()} == {10}


def test_a_run_that_is_killed_is_finished_by_the_next(shell, keywords_only, monkeypatch):
    state_facts(keywords_only, 3000)
    with subprocess.Popen([*ERSTWHILE, "consolidate"]) as process:
        eventually(lambda: keywords_only.status().unconsolidated < 3000)
        process.kill()
    # The next run waits for the dead process's lease to expire.
    late = time.time() + service.LEASE_SECONDS
    monkeypatch.setattr(service, "time", type("Later", (), {"time": lambda: late}))
    keywords_only.consolidate()
    assert [fact.support for fact in keywords_only.facts()] == [60] * 50


def test_others_write_and_forget_while_a_run_reads(open_memory, monkeypatch):
    memory, other = open_memory(), open_memory()
    doomed = memory.remember("x", claims=[claim("Oren", "manages", "Quill")])
    read = consolidation.extract

    def read_while_another_writes(*arguments):
        other.forget(doomed)
        other.remember("Written meanwhile.")
        return read(*arguments)

    monkeypatch.setattr(consolidation, "extract", read_while_another_writes)
    memory.consolidate()
    assert (memory.facts(), memory.status().unconsolidated) == ([], 1)


@sqlite_only
def test_the_command_line_lists_knowledge_and_traces_it_back(shell, open_memory):
    memory = open_memory(config=NO_MODEL, clock=None)
    ids = record_refunds(memory, [1, 2], trips=True)
    state_facts(memory, 1)
    assert json.loads(run("consolidate", "--dry-run", "--json").stdout)["competence_extracted"] == 1
    assert "No facts" in run("facts").stdout
    assert "plan_graphs_extracted  1" in run("consolidate").stdout
    plan, fact = run("plans").stdout.split()[0], run("facts", "bin-0").stdout.split()[0]
    assert [line.split()[0] for line in run("sources", plan).stdout.splitlines()] == ids[::-1]
    assert run("mermaid", plan).stdout.startswith("flowchart")
    assert "worked 2" in run("competences").stdout
    assert "still open" in run("suggest", "refund", "--after", "find_invoice").stdout
    assert "bin-0 holds nuts" in run("revise", fact, "supersede", "nuts").stdout
    assert "superseded" in run("facts", "--all").stdout


@sqlite_only
def test_a_run_reads_by_index_and_never_the_whole_workspace(keywords_only, address, clock):
    def live():
        record_refunds(keywords_only, [1, 2])
        state_facts(keywords_only, 3)
        keywords_only.remember("Lev's desk is 4", claims=[claim("Lev", "desk", str(clock.now))])
        keywords_only.remember("Ona drinks mate")
        clock.advance(days=100)

    def note(connection, cursor, statement, parameters, context, many):
        statements[statement] = parameters[0] if many else parameters

    statements = {}
    for _ in range(2):
        live()
        event.listen(Engine, "before_cursor_execute", note)
        keywords_only.consolidate()
        event.remove(Engine, "before_cursor_execute", note)
    with closing(sqlite3.connect(address)) as database:
        steps = {
            row[3]
            for sql, values in statements.items()
            for row in database.execute(f"EXPLAIN QUERY PLAN {sql}", values)
        }
    whole = {step for step in steps if step.endswith("(workspace=?)") or re.match(r"SCAN (?!CONSTANT|search)", step)}
    assert len(steps) > 10
    assert {step for step in whole if not re.search("workspaces|schedules|strengths_unread", step)} == set()
