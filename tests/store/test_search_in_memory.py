"""SQLite's in-memory indexes, compared with a brute-force search."""

import random
from collections import Counter
from contextlib import closing, suppress
from datetime import timedelta

import numpy as np
import pytest
from sqlalchemy import Engine, event

from erstwhile import Memory
from erstwhile.log import writer
from erstwhile.store import open_store, passages
from erstwhile.store.columns import to_float32
from erstwhile.store.filters import EVERYTHING
from erstwhile.store.sqlite import bm25
from erstwhile.store.sqlite import vectors as vector_cache
from erstwhile.text.terms import BM25_B, BM25_K1
from erstwhile.types.episodes import NewEpisode
from erstwhile.types.filters import Scopes, Selection
from tests.support import NO_MODEL, Clock, WordEmbedder

WORDS = ["kiln", "glaze", "clay", "wheel", "slip", "bisque"]
QUIET = {"background": False, "vacuum_on_forget": False}


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "search.db")


@pytest.fixture
def store(path):
    """The store, opened separately from the writer's, as in another process."""
    with closing(open_store(path)) as store:
        yield store


def plain_bm25(tx, weights):
    all_passages = [passage for batch in passages.in_batches(tx) for passage in batch]
    mean_length = max(sum(passage.length for passage in all_passages) / max(len(all_passages), 1), 1)
    scores = Counter()
    for passage in all_passages:
        damping = BM25_K1 * (1 - BM25_B + BM25_B * passage.length / mean_length)
        for term, weight in weights.items():
            if count := passage.terms.count(term):
                scores[passage.id] += weight * count / (count + damping)
    return scores, Counter(term for passage in all_passages for term in set(passage.terms) & weights.keys())


@pytest.mark.parametrize("bounds", [{}, {"_MAX_NEW_PASSAGES": 2}, {"_MAX_POSTINGS": 150}], ids=str)
def test_keyword_scores_follow_another_writer(path, store, monkeypatch, bounds):
    for name, value in bounds.items():
        monkeypatch.setattr(bm25, name, value)
    rng, ids = random.Random(1), []
    with Memory(path, config=NO_MODEL | QUIET) as memory, Memory(path, "other", NO_MODEL | QUIET) as other:
        for _ in range(40):
            texts = [" ".join(rng.choices(WORDS, k=rng.randint(1, 7))) for _ in range(rng.randint(1, 4))]
            ids += memory.remember(texts)
            other.remember(texts[0])
            if rng.random() < 0.2:
                memory.forget(ids.pop(rng.randrange(len(ids))))
            weights = {term: rng.uniform(0.5, 2) for term in rng.sample(WORDS[:5], 2)}
            with store.read("default") as tx:
                scores, counts = plain_bm25(tx, weights)
                found = store.matching(tx, weights, EVERYTHING, 5)
                assert [scores[id] for id in found] == pytest.approx([score for _, score in scores.most_common(5)])
                assert store.frequencies(tx, list(weights)) == counts


def test_an_older_snapshot_leaves_no_gap_for_later_readers(path, store):
    with Memory(path, config=NO_MODEL | QUIET) as memory:
        memory.remember("kiln")
        with store.read("default") as old:
            assert old.state.passages == 1
            memory.remember("kiln clay")
            with store.read("default") as new:
                assert store.matching(new, {"clay": 1}, EVERYTHING, 5) == [2]
            assert store.matching(old, {"kiln": 1, "clay": 1}, EVERYTHING, 5) == [1]
        with store.read("default") as tx:
            assert store.matching(tx, {"kiln": 1}, EVERYTHING, 5) == [1, 2]


def test_a_write_that_is_rolled_back_leaves_nothing_to_find(path, store):
    with suppress(KeyboardInterrupt), store.write("default") as tx:
        writer.remember(tx, [NewEpisode(content="kiln")], Clock()())
        assert store.matching(tx, {"kiln": 1}, EVERYTHING, 5) == [1]
        raise KeyboardInterrupt
    with Memory(path, config=NO_MODEL | QUIET) as memory:
        memory.remember("clay")
    with store.read("default") as tx:
        assert store.frequencies(tx, ["kiln", "clay"]) == {"clay": 1}


def scattered(rng, size):
    return rng.standard_normal((size, 384))


def clustered(rng, size):
    """All alike, as e5's are."""
    return 2 + rng.standard_normal((size, 384))


def sparse(rng, size):
    return rng.random((size, 64)) * (rng.random((size, 64)) < 0.1) + 1e-6


def wide(rng, size):
    return rng.standard_normal((size, 20)) @ np.random.default_rng(0).standard_normal((20, 768))


@pytest.mark.parametrize("distribution", [scattered, clustered, sparse, wide])
def test_prefiltering_by_binary_code_finds_the_nearest_with_any_model(store, monkeypatch, distribution):
    monkeypatch.setattr(vector_cache, "EXACT_UP_TO", 100)
    monkeypatch.setattr(vector_cache, "_FIRST_PASS_SIZE", 50)
    vectors = distribution(np.random.default_rng(1), 6030).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    queries, stored, shares = vectors[:30], vectors[30:], []
    for half in (0, 3000):
        with store.write("default") as tx:
            if not half:
                passages.switch_model(tx, "drawn", vectors.shape[1])
            passages.add_vectors(tx, dict(enumerate(stored[half : half + 3000], half + 1)))
        with store.read("default") as tx:
            for query in queries:
                exact = np.argsort(-(stored[: half + 3000] @ query))[:10] + 1
                shares.append(len(set(exact) & set(store.nearest(tx, query, EVERYTHING, 30))) / 10)
    assert np.mean(shares) >= 0.95


def test_removed_vectors_stay_out_of_a_prefiltered_search(path, monkeypatch):
    monkeypatch.setattr(vector_cache, "EXACT_UP_TO", 10)
    with Memory(path, config=QUIET, embedder=WordEmbedder()) as memory, closing(open_store(path)) as store:
        memory.remember([{"content": f"kiln {number}", "scope": f"s{number % 10}"} for number in range(300)])
        memory.flush()
        left = set(range(1, 301))
        for gone in range(5):
            with store.read("default") as tx:
                for id in sorted(left)[::40]:
                    query = passages.with_vectors(tx, [id])[0][1].astype(np.float32)
                    found = store.nearest(tx, query, EVERYTHING, 5)
                    assert found[0] == id
                    assert len(left.intersection(found)) == 5
                assert {id % 10 for id in store.nearest(tx, query, Selection(scopes=Scopes("s8")), 5)} == {9}
            memory.forget(scope=f"s{gone}", confirm=True)
            left -= set(range(gone + 1, 301, 10))


@pytest.mark.parametrize(("usual", "scope"), [("ben", "ann"), (None, "ann"), ("ben", None), (None, None)])
def test_the_last_events_take_no_more_steps_in_a_longer_stream(path, usual, scope):
    """Counted in instructions of SQLite's virtual machine, so that no timing is involved."""
    steps, clock = Counter(), Clock()

    def count(connection, _):
        connection.set_progress_handler(lambda: steps.update(["taken"]), 10)

    def taken(**filters):
        steps.clear()
        assert len(memory.events(swarm_id="crew", last_count=10, scope=scope, **filters).events) == 10
        return steps["taken"]

    def grow(size):
        for _ in range(size // 100):
            clock.advance(minutes=1)
            memory.remember(["x"] * 100, type="event", stream="crew", scope=usual, author="usual", tags=["usual"])

    event.listen(Engine, "connect", count)
    try:
        with Memory(path, config=NO_MODEL | QUIET, clock=clock) as memory:
            rare = {
                "event_type": "rare",
                "emitting_agent_id": "rare",
                "team_id": "rare",
                "tags": ["rare"],
            }
            for _ in range(10):
                memory.append(swarm_id="crew", payload="x", scope=scope, **rare)
            memory.remember("So that a read has other scopes to leave out.", scope="cy")
            start = clock.now
            each = [{name: value} for name, value in rare.items()]
            each += [{}, {"tags": ["rare", "none"], "tag_mode": "any"}, {"since": start}]
            each += [{"last_minutes": 1}] if usual in (None, scope) else []
            each += [{"until": start + timedelta(seconds=1)}, {"since": start, "until": start + timedelta(days=9)}]
            grow(200)
            short = [taken(**filters) for filters in each]
            grow(2000)
            assert [filters for filters, few in zip(each, short, strict=True) if taken(**filters) > 1.5 * few] == []
            assert min(short) > 0
    finally:
        event.remove(Engine, "connect", count)


@pytest.mark.parametrize("order", ["<", ">"])
def test_every_finite_half_is_widened_exactly(order):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)].astype(f"{order}f2")
    assert np.array_equal(to_float32(halves), halves.astype(np.float32))
