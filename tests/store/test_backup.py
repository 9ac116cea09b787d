import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from tests.promises.old_stores import put_back
from tests.support import postgres_only, run, sqlite_only


@sqlite_only
def test_a_backup_of_a_store_in_use_holds_whole_batches(memory, open_memory, address):
    before = memory.remember(["kiln"] * 5)
    open_memory(workspace="other").remember("glaze")
    stop = threading.Event()

    def write():
        while not stop.wait(0.002):
            memory.remember(["clay"] * 5)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            run("backup", "copy.db", "--store", address)
        finally:
            stop.set()
        writing.result()
    copy = open_memory("copy.db")
    assert {hit.id for hit in copy.recall("kiln")} == set(before)
    assert copy.status().episodes % 5 == 0
    assert open_memory("copy.db", workspace="other").status().episodes == 1


@sqlite_only
def test_a_backup_destroys_nothing(memory, address):
    Path("old.db").write_text("precious")
    assert "--force" in run("backup", "old.db", "--store", address, code=2).stderr
    assert "no store" in run("backup", "old.db", "--force", "--store", "typo.db", code=2).stderr
    assert "in use" in run("backup", address, "--force", "--store", address, code=2).stderr
    assert "can't write" in run("backup", "nowhere/copy.db", "--store", address, code=1).stderr
    assert Path("old.db").read_text() == "precious"


@postgres_only
def test_postgres_is_pointed_to_its_own_tools(address):
    assert "pg_dump" in run("backup", "copy.db", "--store", address, code=2).stderr


@sqlite_only
def test_a_backup_leaves_an_older_store_and_its_copy_in_their_format(address, tmp_path):
    put_back(3, address, tmp_path)
    run("backup", "copy.db", "--store", address)
    for path in (address, "copy.db"):
        with closing(sqlite3.connect(path)) as store:
            assert store.execute("SELECT version_num FROM erstwhile_format").fetchall() == [("0003",)]
