"""SQLite's packed blocks of binary codes and passage lengths."""

import gzip
import hashlib
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

from erstwhile import Memory
from erstwhile.store import open_store, passages
from erstwhile.store.filters import EVERYTHING
from erstwhile.store.sqlite import binary_codes, blocks, vectors
from tests.support import WordEmbedder

QUIET = {"background": False}
WORDS = ["kiln", "glaze", "clay", "wheel", "slip", "bisque", "oxide"]


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(blocks, "SIZE", 16)
    monkeypatch.setattr(vectors, "EXACT_UP_TO", 10)
    monkeypatch.setattr(vectors, "_READ_ALL_UP_TO", 0)
    monkeypatch.setattr(vectors, "_FIRST_PASS_SIZE", 8)


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "blocks.db")


@pytest.fixture
def memory(path):
    with Memory(path, config=QUIET, embedder=WordEmbedder()) as memory:
        for start in range(0, 105, 21):
            add(memory, range(start, start + 21))
        yield memory


def add(memory, numbers):
    memory.remember([{"content": " ".join([f"pot{n}", *WORDS[: n % 8]]), "scope": f"s{n % 3}"} for n in numbers])
    memory.flush()


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def searched(store):
    with store.read("default") as tx:
        queries = [vector.astype(np.float32) for _, vector in passages.with_vectors(tx, range(1, 400, 7))]
        nearest = [store.nearest(tx, query, EVERYTHING, 2) for query in queries]
        return nearest, [store.matching(tx, {word: 1}, EVERYTHING, 200) for word in WORDS]


def searched_anew(path):
    with closing(open_store(path)) as store:
        return searched(store)


def searched_without_blocks(path):
    with closing(open_store(path)) as store:
        store.back_up(f"{path}.copy")
    assert execute(f"{path}.copy", "DELETE FROM search_blocks RETURNING kind")
    return searched_anew(f"{path}.copy")


def test_a_process_finds_the_same_with_blocks_as_from_the_rows(memory, path):
    with closing(open_store(path)) as running:
        assert searched(running) == searched_anew(path) == searched_without_blocks(path)
        memory.forget(scope="s1", confirm=True)
        for start in (200, 220, 240):
            add(memory, range(start, start + 20))
        assert searched(running) == searched_anew(path) == searched_without_blocks(path)
    assert memory.check().ok


def test_a_first_search_reads_only_the_vectors_that_it_compares(memory, path, monkeypatch):
    widened = []
    for module in (vectors, binary_codes):
        monkeypatch.setattr(module, "to_float32", lambda halves: widened.append(halves.size) or halves.astype("f4"))
    with closing(open_store(path)) as store, store.read("default") as tx:
        query = passages.with_vectors(tx, [2])[0][1].astype(np.float32)
        assert store.nearest(tx, query, EVERYTHING, 1) == [2]
        assert 0 < sum(widened) / len(query) < tx.state.passages / 3


def test_forgetting_removes_a_code_from_the_file(memory, path, tmp_path):
    def is_stored():
        return any(code in file.read_bytes() for file in tmp_path.glob("blocks.db*"))

    with closing(open_store(path)) as store, store.read("default") as tx:
        code = binary_codes.encode(passages.with_vectors(tx, [2])[0][1].astype(np.float32)[None]).tobytes()
    memory.close()
    assert is_stored()
    with Memory(path, config=QUIET, embedder=WordEmbedder()) as reopened:
        reopened.forget(reopened.recall("pot1", 1, scope="s1")[0].id, scope="s1")
        reopened.flush()
        assert not is_stored()


def test_a_write_that_is_rolled_back_leaves_the_blocks_as_they_were(memory, path):
    before = execute(path, "SELECT * FROM search_blocks")
    with closing(open_store(path)) as store, suppress(KeyboardInterrupt), store.write("default") as tx:
        passages.remove(tx, range(1, 50))
        raise KeyboardInterrupt
    assert execute(path, "SELECT * FROM search_blocks") == before


def test_an_older_snapshot_skips_the_vectors_that_it_cannot_read(memory, path):
    with closing(open_store(path)) as store, store.read("default") as old:
        last = old.state.last_passage
        add(memory, [500])
        with store.read("default") as new:
            query = passages.with_vectors(new, [last + 1])[0][1].astype(np.float32)
            store.nearest(new, -query, EVERYTHING, 1)
            assert store.nearest(old, query, EVERYTHING, 1)[0] <= last
            assert store.nearest(new, query, EVERYTHING, 1) == [last + 1]


@pytest.mark.parametrize("data", ["substr(data, 1, 5)", "zeroblob(length(data))"])
@pytest.mark.parametrize("kind", ["codes", "lengths"])
def test_a_damaged_block_is_reported_and_rebuilt(memory, path, kind, data):
    before = searched_anew(path)
    execute(path, f"UPDATE search_blocks SET data = {data} WHERE kind = '{kind}' AND last < 40")
    assert [problem.kind for problem in memory.check().problems] == ["blocks"]
    assert data.startswith("zeroblob") or searched_anew(path) == before
    memory.reindex()
    memory.flush()
    assert memory.check().ok
    assert searched_anew(path) == searched_without_blocks(path)


def test_missing_blocks_are_packed_by_later_writes(memory, path):
    execute(path, "DELETE FROM search_blocks")
    add(memory, range(200, 220))
    assert execute(path, "SELECT count(*) FROM search_blocks GROUP BY kind") == [(6,), (7,)]


def test_an_upgrade_packs_a_released_store(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "SIZE", 2)
    path = tmp_path / "released.db"
    path.write_bytes(gzip.decompress((Path(__file__).parents[1] / "promises/stores/format-4.db.gz").read_bytes()))
    assert searched_anew(str(path)) == searched_without_blocks(str(path))
    assert execute(path, "SELECT DISTINCT kind FROM search_blocks ORDER BY kind") == [("codes",), ("lengths",)]


@pytest.mark.parametrize(("dimensions", "expected"), [(64, "02bce419"), (384, "f544ce74"), (1536, "89289992")])
def test_codes_stay_as_stores_hold_them(dimensions, expected):
    vector = np.cos(np.arange(dimensions) ** 2).astype(np.float32)
    assert hashlib.sha256(binary_codes.encode(vector[None]).tobytes()).hexdigest()[:8] == expected
