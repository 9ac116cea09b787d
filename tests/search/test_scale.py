"""What a read costs, in statements and in what it touches, when the workspace holds much else."""

from contextlib import closing
from itertools import combinations, pairwise

import pytest
from sqlalchemy import event, text

from benchmarks import round_trips
from erstwhile.backends.local import Local
from erstwhile.config import load_config
from erstwhile.operations import memory as operations
from erstwhile.store import open_store
from erstwhile.store.filters import EVERYTHING
from erstwhile.store.postgres import search, term_counts
from erstwhile.store.sqlite import engine
from erstwhile.traces import suggestions
from tests import postgres, templates
from tests.support import contents, record_refunds, sqlite_only

postgres_only = pytest.mark.parametrize("new_address", ["postgres"], indirect=True)

_ARCHIVE_MANY = """INSERT INTO streams (workspace, id, number, title, created_at, updated_at, archived, event_count)
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 65600)
    SELECT 'default', 'mem_' || n, 100 + n, 'Finished', 0, 0, true, 0 FROM numbers"""


def test_more_archived_streams_than_a_statement_has_parameters(keywords_only, address):
    memory = keywords_only
    old = memory.create_stream("Old").id
    memory.remember("Kiln hidden", type="task", metadata={"ticket_id": "T-1", "status": "todo"}, stream=old)
    memory.remember("Kiln shown", type="task", metadata={"ticket_id": "T-2", "status": "todo"})
    memory.archive(old)
    with closing(open_store(address)) as store, store.write("default") as tx:
        tx.run(text(_ARCHIVE_MANY))
    for scope in ({}, {"scope": "ann"}, {"all_scopes": True}):
        assert contents(memory.recall("kiln", **scope)) == ["Kiln shown"]
        assert contents(memory.list(**scope).episodes) == ["Kiln shown"]
        assert contents(memory.tasks(**scope)) == ["Kiln shown"]


def test_one_ticket_is_found_in_each_scope_that_the_call_sees(keywords_only):
    memory = keywords_only
    for scope, id in ((None, "Été-1"), ("ann", "@ete-1"), ("bob", "ETE-1"), ("ann", "ETE-2")):
        memory.remember(f"{scope} {id}", type="task", metadata={"ticket_id": id}, scope=scope)

    def scopes(**where):
        return {task.scope for task in memory.tasks(ticket_id=" ete-1", **where)}

    assert scopes() == {None}
    assert scopes(scope="ann") == {None, "ann"}
    assert scopes(all_scopes=True) == {None, "ann", "bob"}


def test_new_end_users_share_the_advice_of_the_shared_runs(keywords_only, monkeypatch):
    memory = keywords_only
    record_refunds(memory, range(3))
    memory.record(tool_graph=[{"tool": "ask_ann"}], goal="Refund my order", outcome="success", scope="ann")
    memory.consolidate()
    shared = memory.suggest("Refund my order").next
    assert "ask_ann" in [step.tool for step in memory.suggest("Refund my order", scope="ann").next]
    monkeypatch.delattr(suggestions, "Adviser")
    assert memory.suggest("Refund my order", scope="new").next == shared
    assert "ask_ann" not in [step.tool for step in shared]


def test_only_the_last_workspaces_keep_their_search_caches(tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "CACHED_WORKSPACES", 2)
    with closing(Local(str(tmp_path / "m.db"), load_config({"embedder": {"provider": "none"}}))) as local:
        for name in "abcabc":
            local.run(name, operations.remember, {"content": f"kiln of {name}", "key": "kiln"})
            assert contents(local.run(name, operations.recall, {"query": "kiln"}).hits) == [f"kiln of {name}"]
        assert local.store._postings.cache_info().currsize == 2


@postgres_only
def test_term_counts_follow_writes_and_keep_nothing_that_is_erased(keywords_only, address, monkeypatch):
    memory = keywords_only
    monkeypatch.setattr(term_counts, "GROUP_SIZE", 4)

    def frequencies():
        with closing(open_store(address)) as store, store.read("default") as tx:
            return store.frequencies(tx, ["kiln", "zanzibar", "absent"])

    for number in range(7):
        memory.remember(f"kiln kiln {number}" + " zanzibar" * (number % 2), scope="ann" if number % 2 else None)
    assert frequencies() == {"kiln": 7, "zanzibar": 3}
    assert postgres.execute(address, "SELECT frequency FROM term_counts WHERE term = 'zanzibar'") == [(2,)]
    memory.forget(scope="ann", confirm=True)
    assert frequencies() == {"kiln": 4}
    assert postgres.execute(address, "SELECT term FROM term_counts WHERE term IN ('zanzibar', '1', '3')") == []
    assert not memory.check().problems
    postgres.execute(address, "UPDATE term_counts SET frequency = 9")
    assert memory.check().problems
    memory.reindex()
    assert frequencies() == {"kiln": 4}


@postgres_only
def test_a_search_of_common_words_finds_the_rare_the_paired_and_the_new(keywords_only, address, monkeypatch):
    monkeypatch.setattr(search, "SCORED_MATCHES", 20)
    keywords_only.remember(["glaze", "kiln clay", *["kiln", "clay"] * 40])
    with closing(open_store(address)) as store, store.read("default") as tx:
        assert store.matching(tx, {"glaze": 4, "kiln": 1, "clay": 1}, EVERYTHING, 2) == [1, 2]
        assert store.matching(tx, {"clay": 1}, EVERYTHING, 2) == [82, 80]


@postgres_only
def test_a_small_scope_is_searched_beside_many_shared_records(memory, monkeypatch):
    monkeypatch.setattr(search, "EXACT_UP_TO", 10)
    monkeypatch.setattr(search, "EXACT_PER_ROOT", 0)
    memory.remember([*(f"filler {number}" for number in range(30)), "the shared kiln"])
    for name in ("ann", "bob"):
        memory.remember(f"the kiln of {name}", scope=name)
    memory.flush()
    found = contents(memory.recall("kiln", 30, scope="ann"))
    assert set(found[:2]) == {"the shared kiln", "the kiln of ann"}
    assert "the kiln of bob" not in found


@postgres_only
def test_a_recall_takes_few_round_trips(open_memory, address):
    """A server adds one, for the key."""
    templates.initialize(address)
    with round_trips.counting(address) as proxy:
        memory = open_memory(proxy.url, embedder=None)
        words = ["glaze", "clay", "bowl", "wheel", "shelf", "cone", "slip"]
        turns = [{"content": f"The kiln: {one}, {other}", "author": "Ann"} for one, other in combinations(words, 2)]
        memory.remember(turns, scope="ann")
        memory.remember("The shared kiln")
        memory.flush()
        for scope in ("ann", None):
            counts = [proxy.count]
            for _ in range(3):
                assert memory.recall("kiln shelf", scope=scope)
                counts.append(proxy.count)
            # The driver takes one more round trip when it prepares a statement.
            assert min(after - before for before, after in pairwise(counts)) <= 7
        memory.close()


@sqlite_only
def test_the_project_of_a_workspace_without_coding_sessions_reads_no_chats(keywords_only):
    def instructions(count):
        keywords_only.remember([{"content": f"Pot {n}", "author": "user", "source": "chat"} for n in range(count)])
        steps.clear()
        assert keywords_only.call("memory_project")["prompts"] == []
        return len(steps)

    steps = []
    pool = keywords_only._backend.store.engine.pool
    event.listen(pool, "checkout", lambda connection, *_: connection.set_progress_handler(lambda: steps.append(1), 1))
    assert instructions(10) * 1.5 > instructions(300) > 0
