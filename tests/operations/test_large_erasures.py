"""An erasure in steps hides everything at once, lets other writers in, and ends as one transaction would."""

import json
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

from erstwhile import Memory, NotFoundError
from erstwhile.erasure import eraser, steps, targets
from erstwhile.store.hidden_rows import without_hidden_rows
from erstwhile.store.sqlite.engine import SqliteStore
from tests import citus, tables
from tests.defaults.test_scopes import OWNER, PRIVATE, UNMARKED, call, fill, reads
from tests.operations.test_forgetting import stored_bytes
from tests.support import NO_MODEL, claim, contents, eventually, sqlite_only


class StoppedError(Exception):
    pass


@pytest.fixture
def in_steps(monkeypatch):
    monkeypatch.setattr(targets, "MAX_AT_ONCE", 1)
    monkeypatch.setattr(steps, "BATCH_SIZE", 8)


@pytest.fixture
def interrupted(in_steps):
    """A block whose erasure stops after some steps."""

    @contextmanager
    def after(count):
        advance, taken = steps.advance, iter(range(count))

        def limited(*arguments):
            if next(taken, None) is None:
                raise StoppedError
            advance(*arguments)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(StoppedError):
            patch.setattr(steps, "advance", limited)
            yield

    return after


def comparable(value):
    """Without what depends on the statistics of terms, which change step by step, or on chance."""
    if isinstance(value, dict):
        left_out = ("llmContent", "hits", "score", "signals", "retrieval_id", "scope", "notices")
        return {name: comparable(item) for name, item in value.items() if name not in left_out}
    return sorted(map(comparable, value), key=json.dumps) if isinstance(value, list) else value


def everything_readable(memory, ids):
    replies = {name: memory.call(name) for name in ("memory_activity", "memory_status")}
    by_id = {name: {"id": ids["episode"]} for name in UNMARKED}
    for name, arguments in (reads(ids) | by_id).items():
        for scopes in ({"scope": OWNER}, {"all_scopes": True}):
            replies[f"{name} {scopes}"] = memory.call(name, arguments | scopes)
    return replies


def test_no_read_shows_a_scope_once_its_erasure_has_begun(
    memory, address, interrupted, statements_keep_to_the_rules_of_citus
):
    fill(memory, "someone-else", "lactase")
    ids = fill(memory, OWNER, PRIVATE)
    before = memory.status().episodes
    with interrupted(1):
        memory.forget(scope=OWNER, confirm=True, request_id="erase")
    assert "episodes" in tables.holding(address, [PRIVATE])
    during = everything_readable(memory, ids)
    retried = memory.forget(scope=OWNER, confirm=True, request_id="erase")
    assert retried.forgotten == before - memory.status().episodes
    assert retried.knowledge > 0
    assert [name for name, reply in during.items() if PRIVATE in json.dumps(reply) and "kg_paths" not in name] == []
    assert comparable(during) == comparable(everything_readable(memory, ids))
    selects = [sql for sql in statements_keep_to_the_rules_of_citus if sql.startswith("SELECT") and "%(ws)s" in sql]
    assert [sql for sql in selects if citus.violation(without_hidden_rows(sql))] == []
    assert memory.check().problems == []
    memory.flush()
    assert tables.holding(address, [OWNER, PRIVATE, *ids.values()]) == {}


def test_knowledge_is_hidden_until_it_is_rebuilt_from_the_sources_that_stay(open_memory, interrupted):
    memory = open_memory()
    both, only = claim("kiln", "burns", "gas"), claim("kiln", "belongs to", "Odile")
    memory.remember([{"content": f"kiln note {n}", "claims": [both, only]} for n in range(20)], tags=["old"])
    memory.remember("The kiln burns gas.", claims=[both])
    memory.consolidate()
    memory.flush()
    with interrupted(0):
        memory.forget(tags=["old"], confirm=True)
    # This process has cached nothing yet, and must not cache the absence of the fact that comes back.
    later = open_memory()
    assert (contents(later.recall("kiln note", k=1)), later.facts()) == (["The kiln burns gas."], [])
    assert (later.status().episodes, later.streams()[0].event_count) == (1, 1)
    later.flush()
    assert [(fact.object, fact.support) for fact in later.facts()] == [("gas", 1)]
    assert len(later.recall("gas", type="fact")) == 1
    assert later.check().problems == []


def test_hidden_episodes_do_not_crowd_out_the_others(memory, interrupted):
    memory.remember([f"kiln glaze {n}" for n in range(400)], tags=["old"])
    memory.remember("A long note that mentions the kiln only in passing, among many other words.")
    memory.flush()
    with interrupted(0):
        memory.forget(tags=["old"], confirm=True)
    assert len(memory.recall("kiln glaze")) == 1


def test_a_write_waits_only_if_it_could_build_on_the_erased_records(memory, interrupted):
    old = memory.remember([{"content": f"dose {n}", "key": str(n)} for n in range(3)], scope="ann", tags=["old"])
    with interrupted(0):
        memory.forget(tags=["old"], scope="ann", confirm=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(steps, "advance")
        memory.remember("dose 1", key="1", scope="ben")
        added = memory.remember("added", scope="ann", tags=["old"])
    again = memory.remember("dose 1", key="1", scope="ann", tags=["old"])
    assert again not in old
    assert [episode.id for episode in memory.list(scope="ann").episodes] == [added, again]


def test_what_is_written_during_the_planning_is_erased_too(open_memory, in_steps, monkeypatch):
    memory, other, plan = open_memory(), open_memory(), targets.Plan.of
    ids = memory.remember(["one", "two"], tags=["old"])

    def plan_then_write(tx, target):
        planned = plan(tx, target)
        other.remember("three", tags=["old"])
        other.remember("One and two.", type="observation", metadata={"based_on_episodes": ids})
        other.remember("kept")
        return planned

    monkeypatch.setattr(targets.Plan, "of", plan_then_write)
    assert memory.forget(tags=["old"], confirm=True).forgotten == 4
    assert contents(memory.list().episodes) == ["kept"]


def test_versions_runs_and_lessons_are_erased_in_steps_as_previewed(memory, in_steps):
    fact = [claim("kiln", "burns", "gas")]
    versions = memory.remember([{"content": f"v{n}", "key": "k", "claims": fact} for n in range(10)])
    run = call(memory, "runs_start", agent="potter")["id"]
    for n in range(3):
        call(memory, "runs_emit", id=run, event_type="step", payload=n)
    for lesson in ("Dry the pots first.", "Wedge the clay well."):
        memory.learn(lesson)
    memory.consolidate()
    preview = call(memory, "memory_forget_preview", id=versions[-1])
    forgotten = memory.forget(versions[-1])
    assert (
        (forgotten.forgotten, forgotten.knowledge) == (preview["episode_count"], preview["knowledge_count"]) == (10, 1)
    )
    assert memory.forget(run).forgotten == 4
    with pytest.raises(NotFoundError):
        memory.stream(run)
    assert memory.clear_lessons(confirm=True).lessons == 2
    assert (memory.status().episodes, memory.status().knowledge, memory.check().problems) == (0, {}, [])


def test_the_preview_of_a_large_erasure_takes_no_lock(memory, in_steps):
    id = memory.remember(["v1", "v2"], key="k")[-1]
    with memory._backend.store.write(memory.workspace):
        previewing = threading.Thread(target=call, args=(memory, "memory_forget_preview"), kwargs={"id": id})
        previewing.start()
        previewing.join(30)
        assert not previewing.is_alive()


@pytest.fixture
def rewrites(monkeypatch):
    scrub, done = SqliteStore.scrub, []

    def counted(store, **options):
        notices = scrub(store, **options)
        done.append(store.path)
        return notices

    monkeypatch.setattr(SqliteStore, "scrub", counted)
    return done


@sqlite_only
@pytest.mark.parametrize("ending", ["flush", "close", "time"])
def test_a_burst_of_forgets_rewrites_the_file_once(open_memory, tmp_path, rewrites, monkeypatch, ending):
    memory = open_memory(path := tmp_path / "burst.db")
    for id in memory.remember([f"zqsecret {n}" for n in range(5)]):
        memory.forget(id)
    assert rewrites == []
    if ending == "time":
        monkeypatch.setattr(eraser, "MAX_DELAY_SECONDS", 0)
        monkeypatch.setattr(eraser, "QUIET_SECONDS", 0)
        eventually(lambda: rewrites)
    else:
        getattr(memory, ending)()
    assert b"zqsecret" not in stored_bytes(path)
    memory.close()
    assert rewrites == [path]


@sqlite_only
def test_the_next_process_finishes_the_erasure_and_the_rewrite(open_memory, tmp_path, interrupted):
    memory = open_memory(tmp_path / "first.db")
    memory.remember([f"zqsecret {n}" for n in range(20)], scope="ann")
    with interrupted(1):
        memory.forget(scope="ann", confirm=True)
    # As a kill would leave it.
    with (
        closing(sqlite3.connect(tmp_path / "first.db")) as source,
        closing(sqlite3.connect(tmp_path / "left.db")) as copy,
    ):
        source.backup(copy)
    assert b"zqsecret" in stored_bytes(tmp_path / "left.db")
    Memory(tmp_path / "left.db", config=NO_MODEL | {"background": False}).close()
    assert b"zqsecret" not in stored_bytes(tmp_path / "left.db")
