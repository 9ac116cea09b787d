import random
import sqlite3
from contextlib import closing

import pytest

from erstwhile import InvalidError, NotFoundError
from tests.support import contents, sqlite_only


def test_a_record_is_erased_with_its_older_versions(memory):
    versions = [memory.remember(f"kiln v{number}", key="k") for number in range(3)]
    memory.remember("kiln bystander")
    memory.flush()
    memory.recall("kiln")
    assert memory.forget(versions[-1]).forgotten == 3
    assert contents(memory.recall("kiln v2")) == contents(memory.list().episodes) == ["kiln bystander"]
    assert memory.streams()[0].event_count == 1
    with pytest.raises(NotFoundError):
        memory.forget(versions[0])


def test_forgetting_an_old_version_keeps_the_current_one(memory):
    old, _ = memory.remember(["kiln v1", "kiln v2"], key="k")
    assert memory.forget(old).forgotten == 1
    assert contents(memory.recall("kiln")) == ["kiln v2"]


def test_forgetting_a_scope_keeps_other_scopes(memory):
    ids = memory.remember([{"content": f"note of {scope}", "scope": scope} for scope in ("ann", "ben", None)])
    for other in ids[1:]:
        with pytest.raises(NotFoundError):
            memory.forget(other, scope="ann")
    assert memory.forget(scope="ann", confirm=True).forgotten == 1
    assert contents(memory.list(all_scopes=True).episodes) == ["note of ben", "note of None"]


@pytest.mark.parametrize(
    "filters",
    [{}, {"scope": ""}, {"scope": " "}, {"scope": None}, {"tags": []}, {"tags": "[]"}, {"metadata": {}}, {"type": []}],
    ids=str,
)
def test_an_empty_filter_erases_nothing(memory, filters):
    memory.remember("kept", scope="ben", source="s")
    assert memory.call("memory_forget", filters | {"confirm": True})["error"]["code"] == "invalid"
    if filters:
        assert memory.call("memory_forget", filters | {"confirm": True, "source": "s"})["error"]["code"] == "invalid"
    assert memory.status().episodes == 1


def test_filters_need_confirmation_and_say_how_many_would_be_erased(memory):
    memory.remember(["a", "b"], tags=["old"])
    with pytest.raises(InvalidError, match=r"2 episodes.*confirm"):
        memory.forget(tags=["old"])
    assert memory.status().episodes == 2


def test_forgetting_reaches_archived_streams(memory):
    memory.append(swarm_id="s", event_type="e", emitting_agent_id="a", payload="private", scope="ann")
    memory.archive(swarm_id="s", scope="ann")
    assert memory.forget(scope="ann", confirm=True).forgotten == 1


def stored_bytes(path):
    return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*")).lower()


@sqlite_only
def test_the_bytes_are_removed_from_a_sqlite_file(open_memory, tmp_path):
    path = tmp_path / "erased.db"
    memory = open_memory(path)
    chance = random.Random(0)
    # Rows of many sizes, written and erased alternately, make SQLite move them between pages.
    for turn in range(6):
        for _ in range(10):
            batch = []
            for _ in range(30):
                scope = f"s{chance.randrange(turn, 7)}"
                secret = f"zq{scope}x{chance.randrange(10**6)}"
                fields = {"author": secret, "tags": [secret], "key": secret, "metadata": {"m": secret}, "scope": scope}
                batch.append({"content": f"{secret} " * chance.randrange(1, 40), **fields})
            memory.remember(batch, request_id=str(chance.random()))
        memory.append(
            swarm_id="s",
            event_type="e",
            emitting_agent_id="a",
            payload=f"zqs{turn}x",
            scope=f"s{turn}",
            request_id=turn,
        )
        memory.flush()
        assert f"zqs{turn}x".encode() in stored_bytes(path)
        assert memory.forget(scope=f"s{turn}", confirm=True).notices == memory.flush().notices == []
        assert stored_bytes(path).count(f"zqs{turn}x".encode()) == 0


@sqlite_only
def test_the_reply_says_when_a_reader_keeps_the_bytes(open_memory, tmp_path):
    memory = open_memory(tmp_path / "held.db")
    id = memory.remember("private")
    with closing(sqlite3.connect(tmp_path / "held.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM episodes").fetchall()
        assert memory.forget(id).forgotten == 1
        assert "reader" in memory.flush().notices[0]
