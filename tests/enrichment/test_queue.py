import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from erstwhile import UnavailableError
from erstwhile.store import jobs
from tests.support import WordEmbedder, contents, eventually


class BlockingEmbedder(WordEmbedder):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.entered, self.released = threading.Event(), threading.Event()

    def embed(self, texts):
        self.entered.set()
        assert self.released.wait(100)
        return super().embed(texts)


def test_the_background_thread_enriches_without_a_flush(open_memory):
    memory = open_memory(config={"background": True})
    memory.remember("kiln")
    eventually(lambda: memory.status().pending == 0)
    assert memory.status().model == "words"


def test_writes_and_close_never_wait_for_the_model(open_memory):
    stuck = BlockingEmbedder()
    memory = open_memory(config={"background": True}, embedder=stuck)
    memory.remember("first kiln")
    assert stuck.entered.wait(60)
    memory.remember("second kiln")
    assert len(memory.recall("kiln")) == 2
    memory.close()
    assert open_memory().flush(timeout=jobs.LEASE_SECONDS / 2).pending == 0
    stuck.released.set()


def test_one_failing_text_blocks_no_other(open_memory):
    embedder = WordEmbedder(poison="second")
    memory = open_memory(embedder=embedder)
    ids = memory.remember(["first note", "second note", "third note"])
    backlog = memory.flush()
    (failure,) = memory.status().failures
    assert (backlog.pending, backlog.failed) == (1, 1)
    assert (failure.episode, failure.attempts, failure.error) == (ids[1], 1, "RuntimeError: this text is poison")
    assert len(memory.recall("note")) == 3

    embedder.poison = None
    assert memory.flush().pending == 0
    assert memory.status().failures == []


def test_a_failed_job_is_retried_in_the_background(open_memory, monkeypatch):
    monkeypatch.setattr(jobs, "_FIRST_RETRY_SECONDS", 0.1)
    embedder = WordEmbedder(poison="kiln")
    memory = open_memory(config={"background": True}, embedder=embedder)
    memory.remember("kiln")
    eventually(lambda: memory.status().failed)
    embedder.poison = None
    eventually(lambda: memory.status().pending == 0)


@pytest.mark.parametrize("output", [np.ones((1, 3)), np.full((1, 64), np.nan), None, "text"], ids=repr)
def test_unusable_vectors_are_a_failure(open_memory, output):
    embedder = WordEmbedder()
    embedder.embed = lambda texts: output
    memory = open_memory(embedder=embedder)
    memory.remember("kiln")
    assert (memory.flush().failed, memory.status().model) == (1, None)


def test_workers_share_the_queue_and_do_each_job_once(open_memory):
    embedders = [WordEmbedder() for _ in range(3)]
    memories = [open_memory(embedder=embedder) for embedder in embedders]
    notes = [f"note {number}" for number in range(900)]
    memories[0].remember(notes)
    with ThreadPoolExecutor(3) as pool:
        assert [backlog.pending for backlog in pool.map(lambda memory: memory.flush(), memories)] == [0, 0, 0]
    assert sorted(text for embedder in embedders for text in embedder.seen) == sorted(notes)


def test_the_jobs_of_a_dead_worker_are_taken_over(memory, address):
    memory.remember("kiln")
    script = """
import os, sys
from erstwhile import Memory
from erstwhile.store import jobs
from tests.support import WordEmbedder
jobs.LEASE_SECONDS = 1
WordEmbedder.embed = lambda *_: os._exit(9)
Memory(sys.argv[1], embedder=WordEmbedder()).flush()
"""
    assert subprocess.run([sys.executable, "-c", script, address], timeout=100).returncode == 9
    assert memory.flush().pending == 0


def test_an_episode_forgotten_while_it_is_embedded_stays_forgotten(open_memory):
    stuck = BlockingEmbedder()
    memory = open_memory(embedder=stuck)
    doomed, _ = memory.remember(["the secret", "the rest"])
    with ThreadPoolExecutor(1) as pool:
        flushing = pool.submit(memory.flush)
        assert stuck.entered.wait(60)
        memory.forget(doomed)
        stuck.released.set()
        assert flushing.result().pending == 0
    assert contents(memory.recall("the secret")) == ["the rest"]


def test_a_document_longer_than_a_batch_is_embedded_whole(open_memory):
    embedder = WordEmbedder()
    memory = open_memory(embedder=embedder)
    memory.remember("".join(f"# Part {n}\n\n{'clay ' * 100}\n\n" for n in range(300)), type="document")
    assert memory.flush().pending == 0
    assert len(embedder.seen) == len(set(embedder.seen)) == 300


@pytest.mark.parametrize("second", [{"name": "words", "dimensions": 12}, {"name": "other", "dimensions": 8}], ids=str)
def test_another_model_is_noticed_until_a_reindex(open_memory, second):
    old = open_memory(embedder=WordEmbedder("words", 8))
    old.remember("old kiln")
    old.flush()

    new = open_memory(embedder=WordEmbedder(**second))
    new.remember("new kiln")
    hits, backlog = new.recall("kiln"), new.flush()
    assert len(hits) == 2
    assert not any(hit.why.get("meaning") for hit in hits)
    assert backlog.pending == 1
    assert all("erstwhile reindex" in report.notices[0] for report in (hits, backlog, new.status()))

    assert new.reindex().pending == 2
    assert new.flush().pending == 0
    assert (new.status().model, new.status().dimensions) == (second["name"], second["dimensions"])
    assert new.recall("new kiln")[0].why["meaning"] > 0
    assert "erstwhile reindex" in old.recall("kiln").notices[0]


def test_vectors_computed_before_a_switch_are_dropped(open_memory):
    stuck, other = BlockingEmbedder(), WordEmbedder("other")
    slow, switching = open_memory(embedder=stuck), open_memory(embedder=other)
    slow.remember("kiln")
    with ThreadPoolExecutor(1) as pool:
        flushing = pool.submit(slow.flush)
        assert stuck.entered.wait(60)
        switching.reindex()
        stuck.released.set()
        assert "reindex" in flushing.result().notices[0]
    assert switching.flush().pending == 0
    assert "kiln" in other.seen


def test_a_reindex_with_a_broken_model_changes_nothing(memory, open_memory):
    memory.remember("kiln")
    memory.flush()
    with pytest.raises(UnavailableError, match="nothing was changed"):
        open_memory(embedder=WordEmbedder("broken", poison="probe")).reindex()
    assert (memory.status().model, memory.status().pending) == ("words", 0)
