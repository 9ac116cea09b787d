import json
from pathlib import Path

import pytest

from erstwhile import InvalidError
from tests.promises.everything import fill


def save(records, name="backup"):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def test_an_export_restores_everything_into_an_empty_store(memory, open_memory, new_address, clock):
    fill(memory)
    exported = list(memory.export())
    clock.advance(days=9)
    copy = open_memory(new_address(), workspace="elsewhere")
    copy.import_path(save(exported))

    assert list(copy.export()) == exported
    assert copy.streams(include_archived=True) == memory.streams(include_archived=True)
    assert copy.list() == memory.list()
    assert copy.events(swarm_id="crew") == memory.events(swarm_id="crew")
    assert copy.flush().pending == memory.flush().pending == 0
    assert [hit.id for hit in copy.recall("blue glaze", k=1)] == [hit.id for hit in memory.recall("blue glaze", k=1)]
    assert copy.import_path("backup").added == {}


def test_a_large_export_comes_in_pages(keywords_only, open_memory):
    keywords_only.remember([f"note {number}" for number in range(1200)], tags=["gone"])
    keywords_only.forget(tags=["gone"], confirm=True)
    keywords_only.remember([f"note {number}" for number in range(1200)])
    copy = open_memory(workspace="copy")
    assert copy.import_path(save(keywords_only.export())).added == {"message": 1200}
    assert list(copy.export()) == list(keywords_only.export())


def test_a_version_written_during_an_export_does_not_orphan_its_key(memory, open_memory):
    memory.remember("kiln v1", key="k")
    exporting = memory.export()
    header = next(exporting)
    memory.remember("kiln v2", key="k")
    copy = open_memory(workspace="copy")
    copy.import_path(save([header, *exporting]))
    assert [hit.content for hit in copy.recall("kiln")] == ["kiln v1"]


def test_an_old_export_does_not_bring_back_what_was_forgotten(memory):
    id = memory.remember("private")
    backup = save(memory.export())
    memory.forget(id)
    assert memory.import_path(backup).forgotten == 1
    assert "private" not in json.dumps(list(memory.export()))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda records: records[:-1], "cut short"),
        (lambda records: [records[0] | {"format": 999}, *records[1:]], "format"),
        (lambda records: [*records[:-1], {"record": "episode"}, records[-1]], r"line \d+: id is required"),
        (lambda records: [record for record in records if record["record"] != "stream"], "stream"),
    ],
    ids=["truncated", "newer", "damaged", "no streams"],
)
def test_a_damaged_export_imports_nothing(memory, open_memory, spoil, words):
    fill(memory)
    copy = open_memory(workspace="copy", config={"limits": {"batch": 2}})
    with pytest.raises(InvalidError, match=words):
        copy.import_path(save(spoil(list(memory.export()))))
    assert (copy.status().episodes, copy.status().streams) == (0, 0)
