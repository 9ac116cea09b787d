"""One user's large write holds up neither the lock nor the queue for the others."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from erstwhile.enrichment.pauses import Activity, pause, yielding_to
from erstwhile.log import index
from erstwhile.text.passages import PASSAGE_CHARACTERS, split_passages
from tests.support import WordEmbedder, sqlite_only

LINE = " ".join(f"word{number % 50}" for number in range(20_000))


@pytest.mark.parametrize("backlog", [[{"content": LINE, "type": "document"}], ["pot"] * 300], ids=["long", "many"])
def test_a_note_is_embedded_in_the_first_batch_behind_a_backlog(open_memory, backlog):
    memory = open_memory(embedder=(embedder := WordEmbedder(dimensions=4)))
    memory.remember(backlog, scope="ann")
    memory.remember("A short note.", scope="bob")
    assert memory.flush(timeout=0).pending > 0
    assert "A short note." in embedder.seen
    assert len(embedder.seen) > 100


@sqlite_only
@pytest.mark.parametrize(
    "write",
    [
        lambda memory, text: memory.remember(text, type="document", metadata={"title": "Glazes"}),
        lambda memory, text: memory.append(swarm_id="s", event_type="e", emitting_agent_id="a", payload=text),
        lambda memory, text: memory.add_messages([("assistant", text), ("user", "Why?"), ("assistant", "Heat.")]),
        lambda memory, text: memory.correct(memory.remember("Wrong."), text),
        lambda memory, text: memory.call(
            "memory_import", {"records": [{"record": "item", "identity": "i", "content": text}]}
        ),
    ],
    ids=["remember", "append", "add_messages", "correct", "import"],
)
def test_others_can_write_while_a_text_is_analysed(keywords_only, monkeypatch, write):
    meanwhile = []

    def split_beside_a_write(text):
        if len(text) > PASSAGE_CHARACTERS:
            meanwhile.append(other.submit(keywords_only.remember, "A short note.").result(20))
        return split_passages(text)

    monkeypatch.setattr(index, "split_passages", split_beside_a_write)
    with ThreadPoolExecutor(1) as other:
        write(keywords_only, LINE[:3000])
    assert len(meanwhile) == 1
    assert len(keywords_only.recall(LINE[:30])) == 1


@pytest.mark.parametrize("text", [LINE, "x" * 50_000, f"a{' ' * 50_000}b", "窯 " * 20_000], ids=len)
def test_the_passages_of_a_long_line_hold_each_word_once(text):
    parts = [text[span.start : span.end] for span in split_passages(text)]
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert max(map(len, parts)) <= PASSAGE_CHARACTERS
    assert " " not in text or " ".join(parts).split() == text.split()


def test_a_pause_waits_for_other_work_only_within_its_allowance():
    others = Activity()
    with ThreadPoolExecutor(1) as thread, others:

        def work():
            with yielding_to(others, seconds=0.05):
                began = time.monotonic()
                for _ in range(10_000):
                    pause()
                return time.monotonic() - began

        assert thread.submit(work).result(20) >= 0.05


@sqlite_only
def test_a_repeated_write_analyses_only_what_is_new_and_nothing_under_the_lock(keywords_only, monkeypatch):
    def request(number):
        call = {"id": f"c{number}", "type": "function", "function": {"name": "fire", "arguments": "{}"}}
        return [
            {"role": "user", "content": f"Fire pot {number}."},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "ok"},
            {"role": "assistant", "content": f"Pot {number} is fired."},
        ]

    def write(count):
        items = [{"record": "item", "identity": f"i{n}", "content": f"Glaze {n}."} for n in range(count)]
        keywords_only.call("memory_import", {"records": items})
        keywords_only.add_messages([message for n in range(count) for message in request(n)], conversation="c")

    def recording(text):
        analysed.append(text)
        assert not keywords_only._backend.store._writer.locked()
        return split_passages(text)

    analysed = []
    write(2)
    monkeypatch.setattr(index, "split_passages", recording)
    write(5)
    # For each new number: an item, two messages and a trace.
    assert sorted(next(filter(str.isdigit, text)) for text in analysed) == sorted("234" * 4)
