"""A disk that is full, a store that may not be written, and a file that is damaged."""

import json
import random
import shutil
import sqlite3
import tempfile
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from erstwhile import UnavailableError
from erstwhile.store import open_store
from tests import postgres
from tests.faults.children import in_child, opened
from tests.faults.confinement import obey_permissions, small_disk, small_files
from tests.faults.scale import SCALE
from tests.promises.everything import fill
from tests.promises.old_stores import put_back
from tests.support import contents, postgres_only, run


def fill_up_and_recover(address, make_room):
    chance, acknowledged = random.Random(0), []
    with opened(address) as memory:
        with pytest.raises(UnavailableError, match="Free some space"):
            for n in count():
                acknowledged += memory.remember(
                    [f"kiln {n}", "clay"], metadata={"noise": chance.randbytes(20_000).hex()}
                )
        assert acknowledged
        assert memory.recall("kiln 0")[0].id == acknowledged[0]
        make_room()
        acknowledged.append(memory.remember("There is room again."))
    with opened(address) as memory:
        assert [episode.id for episode in memory.list(limit=10_000).episodes] == acknowledged
        assert (memory.flush().pending, memory.check().problems) == (0, [])


def on_a_full_disk(confine, folder):
    resize = confine(folder, 2)
    fill_up_and_recover(str(folder / "memory.db"), lambda: resize(50))


@pytest.mark.parametrize("confine", [small_disk, small_files])
def test_a_full_disk_rejects_writes_until_there_is_room(confine, tmp_path):
    (tmp_path / "disk").mkdir()
    in_child(on_a_full_disk, confine, tmp_path / "disk")


def forget_and_back_up_without_room(folder):
    small_disk(folder, 6)
    with opened(str(folder / "memory.db")) as memory, closing(open_store(str(folder / "memory.db"))) as store:
        doomed, *kept = memory.remember([{"content": "kiln", "metadata": {"noise": "_" * 40_000}}] * 30)
        store.scrub(rewrite=False)
        (folder / "ballast").write_bytes(bytes(shutil.disk_usage(folder).free - 700_000))
        memory.forget(doomed)
        assert "erased bytes stay until a later attempt" in memory.flush(timeout=0).notices[-1]
        with pytest.raises(UnavailableError, match="Free some space"):
            store.back_up(str(folder / "copy.db"))
        assert [path.name for path in folder.iterdir() if "memory.db" not in path.name] == ["ballast"]
        assert [episode.id for episode in memory.list().episodes] == kept
        assert memory.check().problems == []


def test_without_room_a_forget_says_what_stays_and_a_backup_leaves_nothing(tmp_path):
    (tmp_path / "disk").mkdir()
    in_child(forget_and_back_up_without_room, tmp_path / "disk")


def on_a_full_tablespace(disk):
    resize = small_disk(disk, 2)
    shutil.chown(disk, "nobody")
    with postgres.private_server() as (url, _):
        postgres.execute(url, f"CREATE TABLESPACE small LOCATION '{disk}'")
        fill_up_and_recover(f"{url}?options=-cdefault_tablespace%3Dsmall", lambda: resize(50))


def test_postgres_on_a_full_disk_rejects_writes_until_there_is_room():
    # The server's user can't reach pytest's folders.
    with tempfile.TemporaryDirectory() as disk:
        in_child(on_a_full_tablespace, Path(disk))


def assert_only_readable(memory, words):
    assert contents(memory.recall("kiln", k=1)) == ["The kiln is in shed 4."]
    assert (memory.status().episodes, len(list(memory.export())), memory.check().problems) == (1, 4, [])
    with pytest.raises(UnavailableError, match=words):
        memory.remember("more")


def with_modes(folder, file_mode, folder_mode):
    obey_permissions()
    path = folder / "what? 100%.db"
    with opened(path) as memory:
        memory.remember("The kiln is in shed 4.")
        memory.flush()
    before = path.read_bytes()
    path.chmod(file_mode)
    folder.chmod(folder_mode)
    with opened(path, {"background": True}) as reader:
        assert_only_readable(reader, "is read-only.*the right to write")
        assert (list(folder.iterdir()), path.read_bytes()) == ([path], before)
        path.chmod(0o600)
        folder.chmod(0o700)
        with opened(path) as writer:
            writer.remember("Read from the writer's log.")
            assert reader.status().episodes == 2
            writer.remember("Read from the file.")
        assert reader.status().episodes == 3


@pytest.mark.parametrize("modes", [(0o400, 0o700), (0o600, 0o500), (0o400, 0o500)], ids=["file", "folder", "both"])
def test_a_read_only_store_is_read_and_rejects_writes(tmp_path, modes):
    (tmp_path / "kept").mkdir()
    in_child(with_modes, tmp_path / "kept", *modes)


def what_cannot_be_read(folder):
    obey_permissions()
    put_back(1, str(folder / "old.db"), folder)
    (folder / "old.db").chmod(0o400)
    (folder / "private.db").touch(mode=0)
    with opened(folder / "live.db") as memory:
        memory.remember("Only in the log so far.")
        for suffix in ("", "-wal"):
            shutil.copy(folder / f"live.db{suffix}", folder / f"copied.db{suffix}")
    folder.chmod(0o500)
    errors = {"old": "to migrate it", "private": "the right to read", "copied": "its folder", "new": "can't create"}
    for name, words in errors.items():
        with pytest.raises(UnavailableError, match=words):
            opened(folder / f"{name}.db")
    folder.chmod(0o700)


def test_a_store_that_cannot_even_be_read_says_why(tmp_path):
    (tmp_path / "kept").mkdir()
    in_child(what_cannot_be_read, tmp_path / "kept")


def read_beneath_a_writer(path):
    obey_permissions()
    opened(path).close()
    path.chmod(0o400)
    with closing(open_store(str(path))) as store, pytest.raises(UnavailableError, match="try again"), store.read("a"):
        path.chmod(0o600)
        with opened(path) as writer:
            writer.remember("kiln " * 10_000)


def test_a_read_without_locks_is_rejected_if_the_file_changes_beneath_it(tmp_path):
    in_child(read_beneath_a_writer, tmp_path / "memory.db")


@postgres_only
def test_a_read_only_postgres_is_read_and_rejects_writes(memory, open_memory, address):
    memory.remember("The kiln is in shed 4.")
    memory.flush()
    assert_only_readable(open_memory(f"{address}%20-cdefault_transaction_read_only%3Don"), "read-only.*takes writes")


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "sound.db"
    with opened(path) as memory:
        fill(memory)
    return path.read_bytes()


READS = {
    "memory_recall": {"query": "kiln glaze refund"},
    "memory_list": {},
    "memory_facts": {},
    "memory_tasks": {},
    "memory_status": {},
    "memory_export": {"cursor": "episodes:0:999"},
    "memory_remember": {"content": "The glaze is red.", "key": "glaze"},
    "memory_flush": {},
}


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[: len(data) // 2], lambda data: data[:-100], lambda data: bytes(100) + data[100:]],
    ids=["halved", "cut short", "header"],
)
def test_a_file_that_is_cut_or_has_no_header_is_called_damaged_and_left_alone(sound, tmp_path, spoil):
    (path := tmp_path / "memory.db").write_bytes(spoil(sound))
    assert "Restore a backup" in verdict(path)
    assert path.read_bytes() == spoil(sound)


def verdict(path):
    """The error or the remedies that a user is given. No call may raise anything but an ErstwhileError."""
    try:
        with opened(path) as memory:
            return " ".join(problem.remedy for problem in memory.check().problems)
    except UnavailableError as error:
        return str(error)


def test_an_overwritten_page_is_found_and_no_call_crashes(sound, tmp_path):
    (path := tmp_path / "memory.db").write_bytes(sound)
    with closing(sqlite3.connect(path)) as connection:
        (size,) = connection.execute("PRAGMA page_size").fetchone()
    chance = random.Random(0)
    # A free page holds only zeros, and nothing is lost with it.
    used = [start for start in range(0, len(sound), size) if any(sound[start + 100 : start + size])]
    for start in chance.sample(used, min(len(used), 12 * SCALE)):
        path.write_bytes(sound[:start] + chance.randbytes(size) + sound[start + size :])
        assert "Restore a backup" in verdict(path), start
        assert errors_from(path) <= {"unavailable"}


def errors_from(path):
    try:
        with opened(path) as memory:
            replies = [memory.call(tool, arguments) for tool, arguments in READS.items()]
    except UnavailableError as error:
        return {error.code}
    return {reply["error"]["code"] for reply in replies if "error" in reply}


@pytest.mark.parametrize(
    ("stored", "spoilt"),
    [
        (b'{"ticket_id":"KILN-7"', b'{"ticket_id"?"KILN-7"'),
        (b"Odile drinks rooibos.", b"Odile drinks \xff\xfeoibos."),
        (b'"body":', b'"body"?'),
        (b"CREATE TABLE tallies", b"CREATE \xffABLE tallies"),
    ],
    ids=["json", "utf-8", "traits", "schema"],
)
def test_damage_inside_a_value_is_found_too(sound, tmp_path, stored, spoilt):
    (path := tmp_path / "memory.db").write_bytes(sound.replace(stored, spoilt))
    assert "Restore a backup" in verdict(path)
    assert errors_from(path) == {"unavailable"}


def test_a_salvage_keeps_every_episode_but_those_on_the_damaged_page(tmp_path):
    path, texts = tmp_path / "memory.db", [f"Firing number {n} of the kiln went well." for n in range(700)]
    with opened(path) as memory:
        memory.remember(texts)
        memory.call("kv_set", {"key": "oven", "value": "unreadable"})
    data = path.read_bytes()
    pages = [data[start : start + 4096] for start in range(0, len(data), 4096)]
    ruined = [page for page in pages if page[0] == 13 and (texts[300].encode() in page or b'"unreadable"' in page)]
    path.write_bytes(b"".join(b"\xff" * 4096 if page in ruined else page for page in pages))
    lost = []
    with opened(path) as memory:
        with pytest.raises(UnavailableError, match="--salvage"):
            list(memory.export())
        (tmp_path / "rest.jsonl").write_text(
            "".join(f"{json.dumps(record)}\n" for record in memory.salvage(lost.append))
        )
    with opened(tmp_path / "new.db") as memory:
        memory.import_path(tmp_path / "rest.jsonl")
        kept = contents(memory.list(limit=1000).episodes)
        assert memory.check().ok
    assert kept == [text for text in texts if not any(text.encode() in page for page in ruined)]
    assert 600 < len(kept) < 700
    assert sum(int(notice.split()[2]) for notice in lost[:-1]) == 700 - len(kept)
    assert lost[-1] == "The rest of the notes could not be read."


def test_checking_a_file_that_is_not_there_fails_and_makes_none(tmp_path):
    ended = run("check", "--store", tmp_path / "typo.db", code=2)
    assert "there is no store" in ended.stderr
    assert not (tmp_path / "typo.db").exists()
