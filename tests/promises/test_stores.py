import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from erstwhile import access
from erstwhile.store import migrate, open_store
from erstwhile.store.migrate import FORMAT
from tests.promises.save_store import STORES
from tests.support import postgres_only, sqlite_only

FORMATS = range(1, FORMAT + 1)


def assert_whole(memory, format):
    """Every field of every record that the format's release exported is still there."""
    saved = [json.loads(line) for line in (STORES / f"format-{format}.jsonl").read_text().splitlines()]
    now = list(memory.export())
    assert len(saved) > 20
    for record in saved[1:]:
        assert any(record.items() <= other.items() for other in now), record
    assert memory.status().pending > 0
    assert memory.flush().pending == 0
    assert [hit.content for hit in memory.recall("blue glaze", k=1)] == ["The glaze is green."]
    assert memory.recall("thermocouple")[0].type == "document"
    assert len(memory.list(tags=["a"], metadata={"ticket_id": "KILN-7"}).episodes) == 7
    assert [event.payload for event in memory.events(swarm_id="crew").events] == [{"n": 0}]
    assert [task.status for task in memory.tasks()] == ["blocked"]
    assert memory.entity("potter").mentions == 7
    memory.consolidate()
    assert [fact.object for fact in memory.facts("kiln", "fires to")] == ["cone 6"]
    if format >= 2:
        assert [fact.object for fact in memory.facts("kiln", "shed", as_of="2025-02-01")] == ["4"]
        assert memory.suggest("refund", ["find_invoice"]).pitfalls[0].count == 2
    current = memory.remember("The glaze is green.", key="glaze", pinned=True)
    assert memory.forget(current).forgotten == 2


@sqlite_only
@pytest.mark.parametrize("format", FORMATS)
def test_a_store_of_each_format_opens_whole(open_memory, format):
    Path("old.db").write_bytes(gzip.decompress((STORES / f"format-{format}.db.gz").read_bytes()))
    assert_whole(open_memory("old.db", workspace="saved"), format)
    with closing(open_store("old.db")) as store:
        assert [(key.name, key.permission) for key in access.list_keys(store, "saved")] == [("saved key", "read")]


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_of_each_format_restores_whole(memory, format):
    memory.import_path(STORES / f"format-{format}.jsonl")
    assert_whole(memory, format)


@postgres_only
def test_a_postgres_store_of_format_1_is_migrated(open_memory, address, monkeypatch):
    Path("old.db").write_bytes(gzip.decompress((STORES / "format-1.db.gz").read_bytes()))
    with monkeypatch.context() as patch, closing(sqlite3.connect("old.db")) as old:
        patch.setattr(migrate, "FORMAT", 1)
        with closing(open_store(address)) as store, store.connect(write=True) as connection:
            for table in ("workspaces", "streams", "episodes"):
                rows = old.execute(f"SELECT * FROM {table}")
                names = [column[0] for column in rows.description]
                values = ", ".join("%s::int::bool" if name in ("archived", "pinned") else "%s" for name in names)
                connection.exec_driver_sql(
                    f"INSERT INTO {table} ({', '.join(names)}) VALUES ({values})", rows.fetchall()
                )
    memory = open_memory(workspace="saved")
    assert memory.status().unconsolidated == memory.status().episodes > 10
    assert memory.consolidate().semantic_extracted == 1
