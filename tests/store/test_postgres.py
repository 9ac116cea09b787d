import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import inspect

from erstwhile import InvalidError, Memory, UnavailableError
from erstwhile.store import open_store, passages
from erstwhile.store.postgres import search
from erstwhile.store.schema import metadata
from tests import citus, postgres
from tests.promises.everything import fill
from tests.support import WordEmbedder, eventually, postgres_only, run


@postgres_only
def test_the_vector_index_is_used_and_a_filter_still_gets_k_hits(open_memory, address, monkeypatch):
    monkeypatch.setattr(search, "EXACT_UP_TO", 0)
    monkeypatch.setattr(search, "EXACT_PER_ROOT", 0)
    # With sorting off the planner must take the index, which is told to give up early.
    memory = open_memory(f"{address}%20-cenable_sort%3Doff%20-chnsw.max_scan_tuples%3D1")
    memory.remember([f"the the {number}" for number in range(1500)])
    rare = memory.remember([f"the a{number} b{number} c{number} d{number}" for number in range(10)], source="rare")
    memory.flush()
    assert len(memory.recall("the the the unseen")) == 10
    assert {hit.id for hit in memory.recall("the the the unseen", source="rare")} == set(rare)
    memory.close()
    scans = "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelid = 'vectors_of_64'::regclass"
    eventually(lambda: postgres.execute(address, scans)[0][0] > 0)


def test_vectors_come_back_the_same_from_either_engine(open_memory, address):
    embedder = WordEmbedder(dimensions=300)
    memory = open_memory(embedder=embedder)
    memory.remember("one two three")
    memory.flush()
    with closing(open_store(address)) as store, store.read("default") as tx:
        ((_, stored),) = passages.with_vectors(tx, [1])
    given = embedder.embed(["one two three"])[0].astype(np.float32)
    assert stored.tolist() == (given / np.linalg.norm(given)).astype(np.float16).tolist()


@postgres_only
def test_a_store_moves_from_sqlite_by_export_and_import(open_memory, address):
    old = open_memory("old.db")
    fill(old)
    Path("keywords.yaml").write_text("embedder: {provider: none}\nconsolidation_interval: off")
    run("import", "-", "--store", address, "--config", "keywords.yaml", input=run("export", "--store", "old.db").stdout)
    assert list(open_memory().export()) == list(old.export())


@postgres_only
def test_a_store_further_along_the_search_path_is_another_store(open_memory, address, new_address):
    open_memory().remember("kiln")
    behind = address.rpartition("%3D")[2]
    assert open_memory(new_address().replace("%2Cpublic", f"%2C{behind}")).status().episodes == 0


@postgres_only
def test_a_newer_format_is_rejected(address):
    Memory(address).close()
    postgres.execute(address, "UPDATE erstwhile_format SET version_num = '0999'")
    with pytest.raises(UnavailableError, match="format 999"):
        Memory(address)


@postgres_only
def test_another_programs_table_is_left_alone(address):
    postgres.execute(address, "CREATE TABLE jobs (theirs int)")
    with pytest.raises(UnavailableError, match='"jobs" already exists'):
        Memory(address)
    assert postgres.execute(address, "SELECT to_regclass('episodes')") == [(None,)]


@pytest.mark.parametrize("rest", ["127.0.0.1:{port}/db", "127.0.0.1:{port}/db?nonsense=1", "[127.0.0.1/db"])
def test_an_error_never_shows_the_password(rest):
    with pytest.raises((UnavailableError, InvalidError)) as raised:
        Memory(f"postgresql://app:hunter2@{rest.format(port=postgres.free_port())}")
    assert "hunter2" not in str(raised.value)


@postgres_only
def test_the_schema_keeps_to_the_rules_of_citus(memory, address):
    fill(memory)
    with closing(open_store(address)) as store, store.connect(write=False) as connection:
        found = inspect(connection)
        assert set(found.get_table_names()) == {*metadata.tables, "erstwhile_format"}
        for table in metadata.tables:
            keys = [found.get_pk_constraint(table)["constrained_columns"]]
            keys += [index["column_names"] for index in found.get_indexes(table) if index["unique"]]
            keys += [key["constrained_columns"] for key in found.get_foreign_keys(table)]
            assert {key[0] for key in keys} == {"workspace"}
    assert postgres.execute(address, "SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal") == [(0,)]


@pytest.mark.parametrize(
    ("statement", "is_allowed"),
    [
        ("SELECT 1 FROM jobs, episodes AS e WHERE jobs.workspace = %(ws)s AND e.workspace = jobs.workspace", True),
        ("SELECT DISTINCT jobs.workspace FROM jobs", True),
        ("SELECT 1 FROM jobs FOR UPDATE SKIP LOCKED", False),
        ("SELECT 1 FROM jobs JOIN episodes ON jobs.position = episodes.position WHERE jobs.workspace = %(ws)s", False),
        ("DELETE FROM jobs WHERE jobs.position = 1", False),
        ("UPDATE jobs SET workspace=%(w)s WHERE jobs.workspace = %(ws)s", False),
        ("INSERT INTO jobs (kind) VALUES (1)", False),
        ("CREATE TRIGGER t AFTER INSERT ON jobs", False),
    ],
)
def test_the_check_on_statements_catches_what_citus_rejects(statement, is_allowed):
    assert (citus.violation(statement) is None) == is_allowed


STAND_IN = """
CREATE TABLE pg_dist_partition (logicalrelid regclass PRIMARY KEY, key text, partner text);
CREATE FUNCTION create_distributed_table(table_name regclass, distribution_column text, colocate_with text)
RETURNS void LANGUAGE sql AS 'INSERT INTO pg_dist_partition VALUES ($1, $2, $3)'
"""


@postgres_only
def test_distribute_needs_citus_and_asks_it_once_for_each_table(address):
    assert "has no Citus" in run("db", "distribute", "--store", address, code=1).stderr
    postgres.execute(address, STAND_IN)
    first, second = (json.loads(run("db", "distribute", "--json", "--store", address).stdout) for _ in range(2))
    assert (first["distributed"][0], set(first["distributed"])) == ("workspaces", set(metadata.tables))
    assert second["distributed"] == []
    asked = postgres.execute(address, "SELECT DISTINCT key, partner FROM pg_dist_partition ORDER BY 2")
    assert asked == [("workspace", "none"), ("workspace", "workspaces")]
    assert run("db", "distribute", "--dry-run").stdout.count("create_distributed_table") == len(metadata.tables)
