import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from erstwhile import UnavailableError, auth
from erstwhile.store import open_store
from erstwhile.store.migrate import FORMAT, VERSION_TABLE
from erstwhile.text.hashing import digest
from tests import tables
from tests.promises.old_stores import put_back
from tests.promises.save_store import STORES

FORMATS = range(1, FORMAT + 1)


def assert_whole(memory, format):
    """Every field of every record that the format's release exported is still there."""
    saved = [json.loads(line) for line in (STORES / f"format-{format}.jsonl").read_text().splitlines()]
    now = list(memory.export())
    assert len(saved) > 20
    for record in saved[1:]:
        # An upgrade has consolidation read the episodes again.
        record.pop("consolidated", None)
        assert any(record.items() <= other.items() for other in now), record
    assert memory.status().pending > 0
    assert memory.flush().pending == 0
    assert [hit.content for hit in memory.recall("blue glaze", k=1)] == ["The glaze is green."]
    assert memory.recall("thermocouple")[0].type == "document"
    assert len(memory.list(tags=["a"], metadata={"ticket_id": "KILN-7"}, scope="studio").episodes) == 7
    assert [event.payload for event in memory.events(swarm_id="crew").events] == [{"n": 0}]
    assert [task.status for task in memory.tasks(scope="studio")] == ["blocked"]
    assert memory.entity("potter", scope="studio").mentions == 7
    memory.consolidate()
    assert [fact.object for fact in memory.facts("kiln", "fires to")] == ["cone 6"]
    if format >= 2:
        assert [fact.object for fact in memory.facts("kiln", "shed", as_of="2025-02-01")] == ["4"]
        assert memory.suggest("refund", ["find_invoice"]).pitfalls[0].count == 2
        kinds = {(record.get("event_type"), record.get("record_kind")) for record in now}
        assert {pair for pair in kinds if pair[1]} == {("trace", "trace"), ("learn", "lesson_submission")}
    if format >= 5:
        assert [said.text for said in memory.profile("painter").statements] == ["I moved to Bruges.", "I avoid lustre."]
    current = memory.remember("The glaze is green.", key="glaze", pinned=True)
    assert memory.forget(current).forgotten == 2


@pytest.mark.parametrize("format", FORMATS)
def test_a_store_of_each_format_opens_whole(open_memory, address, tmp_path, format):
    put_back(format, address, tmp_path)
    memory = open_memory(workspace="saved")
    assert memory.check().problems == []
    assert_whole(memory, format)
    with closing(open_store(address)) as store:
        assert [(key.name, key.permission) for key in auth.list_keys(store, "saved")] == [("saved key", "read")]


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_of_each_format_restores_whole(memory, format):
    memory.import_path(STORES / f"format-{format}.jsonl")
    assert_whole(memory, format)


def test_the_scopes_of_a_format_3_store_can_be_kept_apart_and_erased(open_memory, address, tmp_path):
    """In format 3, a scope's streams, receipts and child runs did not record whose they were."""
    put_back(3, address, tmp_path, "-scoped")
    memory = open_memory(workspace="saved")
    assert memory.check().problems == []
    assert {"About zolpidem", "zolpidem-swarm"}.isdisjoint(stream.title for stream in memory.streams())
    assert [memory.events(swarm_id="clinic", scope=scope).total for scope in (None, "patient-1")] == [1, 2]
    assert "all_scopes" in tables.dump(address)["outbox"]
    memory.forget(scope="patient-1", confirm=True)
    memory.flush()
    assert tables.holding(address, ["zolpidem", "patient-1"]) == {}
    assert memory.stream(swarm_id="clinic").event_count == 1


def test_a_future_claim_in_a_format_3_store_stops_being_current(open_memory, address, tmp_path):
    put_back(3, address, tmp_path, "-scoped")
    memory = open_memory(workspace="saved")
    assert memory.recall("who is on call?", type="fact") == []
    memory.consolidate()
    assert [hit.content for hit in memory.recall("who is on call?", type="fact")] == ["on-call engineer is Ann"]
    assert memory.check().problems == []


def test_a_forget_from_format_1_is_answered_from_its_receipt(open_memory, address, tmp_path):
    """Its receipt holds one number, where later formats hold three."""
    put_back(1, address, tmp_path)
    fingerprint = digest("Forget", {"request_id": "retry", "id": "ep_gone"})
    with closing(psycopg.connect(address) if "://" in address else sqlite3.connect(address)) as connection:
        connection.execute(
            "INSERT INTO receipts (workspace, request, fingerprint, written_at, result) "
            f"VALUES ('saved', '{digest('retry')}', '{fingerprint}', 0, '3')"
        )
        connection.commit()
    assert open_memory(workspace="saved").forget("ep_gone", request_id="retry").forgotten == 3


def test_a_store_of_a_future_format_is_refused_untouched(open_memory, address):
    with open_memory() as memory:
        id = memory.remember("kiln")
    with closing(open_store(address)) as store:
        with store.connect(write=True) as connection:
            connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '0999'")
        with pytest.raises(UnavailableError, match=r"format 999.*upgrade"):
            open_memory()
        with store.connect(write=True) as connection:
            undo = f"UPDATE {VERSION_TABLE} SET version_num = '{FORMAT:04}' WHERE version_num = '0999'"
            assert connection.exec_driver_sql(undo).rowcount == 1
    assert open_memory().get(id).content == "kiln"
