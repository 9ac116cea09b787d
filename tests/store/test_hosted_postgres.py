"""PostgreSQL as it is hosted: behind PgBouncer, with few privileges, and closing idle connections."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from erstwhile import Memory, UnavailableError
from erstwhile.store.postgres import pipeline
from tests import postgres
from tests.support import WordEmbedder, eventually, postgres_only

QUIET = {"background": False}


@contextmanager
def pooler(address):
    """PgBouncer in transaction mode, with two sessions for all its clients."""
    program = shutil.which("pgbouncer") or postgres.required("ERSTWHILE_TEST_PGBOUNCER", "the path of pgbouncer")
    server, port = conninfo_to_dict(address), postgres.free_port()
    target = " ".join(
        f"{name}={server[name]}" for name in ("host", "port", "dbname", "user", "password") if name in server
    )
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\nmemory = {target} connect_query='SET {server['options'].removeprefix('-c')}'\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nquery_wait_timeout = 20\n"
        )
        with subprocess.Popen([program, "-q", "pgbouncer.ini"], cwd=folder, user=user) as process:
            try:
                eventually(lambda: is_listening(port))
                yield f"postgresql://app@127.0.0.1:{port}/memory"
            finally:
                process.terminate()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@postgres_only
def test_it_works_behind_a_pooler_and_leaves_nothing_in_its_sessions(open_memory, address):
    open_memory().close()
    with pooler(address) as pooled:
        memory = open_memory(pooled)

        def work(agent):
            for number in range(4):
                id = memory.remember(f"Pot {agent}x{number} is glazed.", request_id=f"{agent}.{number}")
                assert memory.get(id).id == id
            return memory.recall(f"{agent}x3")[0].id == id

        with ThreadPoolExecutor(8) as threads:
            assert all(threads.map(work, range(8)))
        assert memory.flush().pending == 0
        # Both sessions are free, although the memory's connections are open.
        with psycopg.connect(pooled) as first, psycopg.connect(pooled) as second:
            left = "SELECT current_setting('lock_timeout'), (SELECT count(*) FROM pg_prepared_statements)"
            assert [connection.execute(left).fetchone() for connection in (first, second)] == [("0", 0)] * 2
        memory.close()


@postgres_only
def test_a_connection_that_the_server_closed_is_replaced_unnoticed(open_memory, address):
    open_memory().close()
    memory = open_memory(f"{address}&application_name={(name := secrets.token_hex(6))}")
    memory.remember("kiln")
    ended = f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = '{name}'"
    assert postgres.execute(address, ended) == [(True,)]
    memory.remember("glaze")
    assert memory.status().episodes == 2


@postgres_only
@pytest.mark.parametrize("held_back", [0, 32])
def test_a_rejected_statement_in_a_pipeline_undoes_its_write(memory, address, monkeypatch, caplog, held_back):
    monkeypatch.setattr(pipeline, "_MAX_HELD_BACK", held_back)
    postgres.execute(address, "ALTER TABLE facets ADD CONSTRAINT no_tags CHECK (false)")
    with pytest.raises(UnavailableError, match="no_tags"):
        memory.remember("kiln", tags=["hot"])
    memory.remember("glaze")
    assert [episode.content for episode in memory.list().episodes] == ["glaze"]
    assert (memory.check().problems, caplog.text) == ([], "")


def test_a_role_with_few_privileges_works_or_is_told_the_remedy():
    url, name = postgres.server_url(), f"test_{secrets.token_hex(6)}"
    server = conninfo_to_dict(url)
    as_admin = f"{url.partition('?')[0].rpartition('/')[0]}/{name}"
    as_app = f"postgresql://{name}:{name}@{server['host']}:{server.get('port', 5432)}/{name}"
    postgres.execute(url, f"CREATE ROLE {name} LOGIN PASSWORD '{name}'")
    postgres.execute(url, f"CREATE DATABASE {name} TEMPLATE template0")
    try:
        postgres.execute(as_admin, f"GRANT CREATE ON SCHEMA public TO {name}")
        with pytest.raises(UnavailableError, match="administrator runs CREATE EXTENSION vector"):
            Memory(as_app, config=QUIET)
        postgres.execute(as_admin, "CREATE SCHEMA extensions; CREATE EXTENSION vector SCHEMA extensions")
        with pytest.raises(UnavailableError, match="GRANT USAGE ON SCHEMA extensions"):
            Memory(as_app, config=QUIET)
        postgres.execute(as_admin, f"GRANT USAGE ON SCHEMA extensions TO {name}")
        with Memory(as_app, config=QUIET, embedder=WordEmbedder()) as memory:
            postgres.execute(as_admin, f"REVOKE CREATE ON SCHEMA public FROM {name}")
            id = memory.remember("The kiln is hot.")
            assert memory.flush().pending == 0
            hits = memory.recall("kiln")
            assert ([hit.id for hit in hits], hits.notices) == ([id], [])
            (notice,) = memory.status().notices
            assert "no vector index, because this role may not create it" in notice
            postgres.execute(as_admin, notice.partition("can run: ")[2])
            assert memory.status().notices == []
    finally:
        postgres.execute(url, f"DROP DATABASE {name} WITH (FORCE)")
        postgres.execute(url, f"DROP ROLE {name}")


@postgres_only
def test_the_planner_learns_of_a_new_workspace_without_autovacuum(open_memory, address):
    def fill(workspace, count):
        with open_memory(workspace=workspace) as memory:
            items = [{"record": "item", "identity": str(n), "content": f"Pot {n}."} for n in range(count)]
            memory.call("memory_import", {"records": items})

    fill("old", 300)
    fill("new", 600)
    with psycopg.connect(address) as connection:
        for table in ("episodes", "passages"):
            explain = f"EXPLAIN (FORMAT JSON) SELECT FROM {table} WHERE workspace = 'new'"
            assert connection.execute(explain).fetchone()[0][0]["Plan"]["Plan Rows"] == 600
