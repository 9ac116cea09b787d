"""What grows with use is pruned or paged, and nothing is lost by it."""

import json

from erstwhile.log import exports
from erstwhile.store.sqlite import shortlists
from tests import tables
from tests.support import contents, sqlite_only


@sqlite_only
def test_old_removals_are_pruned_and_a_cache_that_missed_them_catches_up(open_memory, address, monkeypatch):
    monkeypatch.setattr(shortlists, "REMOVALS_KEPT", 4)
    writer, reader = open_memory(), open_memory()
    writer.remember([{"content": "kiln glaze", "key": str(number)} for number in range(300)])
    writer.remember("The kiln is a long way from the door of the workshop.")
    writer.flush()
    reader.recall("kiln glaze")
    writer.remember([{"content": "cold", "key": str(number)} for number in range(300)])
    for version in range(12):
        writer.remember(f"version {version}", key="0")
    assert tables.dump(address)["vector_removals"].count("(") <= 4
    assert contents(reader.recall("kiln glaze", k=1)) == ["The kiln is a long way from the door of the workshop."]


def test_streams_are_listed_and_exported_a_page_at_a_time(open_memory, tmp_path, monkeypatch):
    monkeypatch.setattr(exports, "_STREAMS_PER_PAGE", 2)
    memory, copy = open_memory(), open_memory(workspace="copy")
    ids = [memory.create_stream(f"Stream {number}").id for number in range(5)]
    memory.remember("kiln", stream=ids[-1])
    first = memory.call("episodic_list_memories", {"limit": 3})
    second = memory.call("episodic_list_memories", {"limit": 3, "cursor": first["next_cursor"]})
    assert [stream["id"] for stream in first["memories"] + second["memories"]] == ids
    assert ("More follow" in first["llmContent"], second["next_cursor"]) == (True, None)
    assert len(memory.call("memory_export")["records"]) == 3
    (tmp_path / "all.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in memory.export()))
    copy.import_path(tmp_path / "all.jsonl")
    assert copy.streams() == memory.streams()


def test_the_library_lists_every_stream(memory):
    fields = {"record": "stream", "title": "t", "created_at": "2026-01-01", "updated_at": "2026-01-01"}
    for start in (0, 600):
        memory.call("memory_import", {"records": [fields | {"id": f"s{start + number}"} for number in range(600)]})
    assert len(memory.call("episodic_list_memories")["memories"]) == 1000
    assert [stream.id for stream in memory.streams()] == [f"s{number}" for number in range(1200)]
