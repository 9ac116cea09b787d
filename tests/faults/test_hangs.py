"""Models that never answer."""

import subprocess
import sys
import threading

import pytest

from erstwhile import ChatReply, UnavailableError
from erstwhile.providers import timeouts
from erstwhile.providers.embedding import BoundedEmbedder
from tests.support import WordEmbedder, contents, endpoint, eventually, sqlite_only


class Hanging(WordEmbedder):
    """An embedder and a language model that answer only while `awake` is set."""

    def __init__(self):
        super().__init__()
        self.awake, self.calls = threading.Event(), 0

    def embed(self, texts):
        self.calls += 1
        self.awake.wait()
        return super().embed(texts)

    def chat(self, messages, **options):
        self.awake.wait()
        return ChatReply(content='{"entities": [], "claims": []}')


@pytest.fixture
def hanging():
    model = Hanging()
    yield model
    model.awake.set()


def test_recall_falls_back_on_keywords_and_recovers(memory, open_memory, hanging):
    memory.remember("The kiln is hot.")
    memory.flush()
    patient = open_memory(embedder=hanging, config={"embedder": {"timeout": 0.3}})
    hits = patient.recall("kiln")
    assert (contents(hits), "embedder.timeout" in hits.notices[0]) == (["The kiln is hot."], True)
    with pytest.raises(UnavailableError, match="nothing was changed"):
        patient.reindex()
    patient.remember("The kiln is cold.")
    assert "did not answer in time" in patient.flush().notices[0]
    hanging.awake.set()
    eventually(lambda: patient.flush().pending == 0)
    assert patient.check().problems == []


def test_while_a_call_is_overdue_others_fail_at_once(hanging, monkeypatch):
    embedder = BoundedEmbedder(hanging, 0.01)
    monkeypatch.setattr(timeouts.time, "monotonic", lambda: 0)
    for _ in range(3):
        with pytest.raises(UnavailableError, match="in time"):
            embedder.embed(["kiln"])
    assert eventually(lambda: hanging.calls) == 1


@pytest.mark.parametrize("role", ["embedder", "llm"])
def test_a_flush_keeps_to_its_timeout_and_close_hands_the_jobs_back(open_memory, hanging, monkeypatch, role):
    monkeypatch.setattr("erstwhile.memory._FLUSH_GRACE_SECONDS", 0.05)
    settings = {"embedder": {"timeout": 10_000}}
    memory = open_memory(config=settings, **{"embedder": WordEmbedder(), role: hanging})
    memory.remember("The kiln is hot.")
    left = eventually(lambda: (left := memory.flush(timeout=0.1)).notices and left)
    assert (left.pending, "time ran out" in left.notices[0]) == (1, True)
    memory.remember("The kiln is cold.")
    assert len(memory.recall("kiln")) == 2
    memory.close()
    hanging.awake.set()
    later = open_memory(**{role: hanging})
    assert (later.flush().pending, later.check().problems) == (0, [])


def test_a_callers_language_model_is_given_up_on(open_memory, hanging, monkeypatch):
    monkeypatch.setattr("erstwhile.providers.llm.DEFAULT_CHAT_TIMEOUT", 0.05)
    memory = open_memory(llm=hanging, config={"task_memory": {"timeout": 0.1}})
    memory.remember("The kiln is hot.")
    assert "llm.timeout" in memory.flush().notices[0]
    memory.learn("Candle the kiln overnight.")
    assert contents(memory.lessons()) == ["Candle the kiln overnight."]


@sqlite_only
def test_endpoints_that_never_answer_leave_the_jobs_for_later(open_memory, hanging):
    with endpoint(lambda *_: hanging.awake.wait() and (500, {})) as url:
        silent = {"base_url": url, "model": "silent", "timeout": 0.1}
        memory = open_memory(config={"embedder": silent | {"provider": "openai"}, "llm": silent})
        memory.remember("The kiln is hot.")
        left = memory.flush()
        assert (left.pending, ["Timeout" in notice for notice in left.notices]) == (1, [True, True])
        assert len(memory.recall("kiln")) == 1
        hanging.awake.set()


@sqlite_only
def test_a_program_that_never_closes_still_exits(address, open_memory):
    script = """
import sys, threading
from erstwhile import Memory
from erstwhile.enrichment import worker
from erstwhile.providers import timeouts
worker._EXIT_TIMEOUT = timeouts._EXIT_TIMEOUT = 0.1
entered = threading.Semaphore(0)
class Hanging:
    name, dimensions = "words", 64
    embed = chat = lambda *_, **__: (entered.release(), threading.Event().wait())
Memory(sys.argv[1], embedder=Hanging(), llm=Hanging()).remember("kiln")
assert entered.acquire() and entered.acquire()
"""
    done = subprocess.run([sys.executable, "-c", script, address], capture_output=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, b"")
    assert open_memory().flush(timeout=0).pending == 0


def test_no_model_batch_is_left_running_at_exit():
    script = """
import threading, time
from contextlib import suppress
from erstwhile.providers.batch_threads import run_in_threads
began = threading.Event()
def work(batch):
    began.set(), time.sleep(0.3), print("finished", flush=True)
def run():
    with suppress(Exception):
        run_in_threads(work, [[0]] * 100, 1)
threading.Thread(target=run, daemon=True).start()
began.wait()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100)
    assert (done.returncode, set(done.stdout.split())) == (0, {"finished"})
