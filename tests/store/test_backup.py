import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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
