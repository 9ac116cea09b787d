import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

WRITER = """
import sys
from erstwhile import Memory
from tests.support import WordEmbedder
address, name, count = sys.argv[1:]
print("ready", flush=True)
sys.stdin.readline()
with Memory(address, embedder=WordEmbedder()) as memory:
    for number in range(int(count)):
        print(memory.remember(f"w{name}-{number}"), flush=True)
"""


def start_writers(address, processes, count):
    """Writers that all open the store at the same moment."""
    command = [sys.executable, "-c", WRITER, address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    writers = [subprocess.Popen([*command, str(name), str(count)], **pipes) for name in range(processes)]
    assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * processes
    for writer in writers:
        writer.stdin.write("go\n")
        writer.stdin.flush()
    return writers


@pytest.mark.slow
def test_four_processes_create_and_fill_one_store(address, open_memory):
    for writer in start_writers(address, 4, 25):
        writer.communicate(timeout=200)
        assert writer.returncode == 0
    memory = open_memory()
    assert memory.flush().pending == 0
    assert memory.status().episodes == 100
    for note in (f"w{process}-{number}" for process in range(4) for number in range(25)):
        assert memory.recall(note, k=1)[0].content == note


def test_what_a_killed_writer_acknowledged_is_there(address, open_memory):
    (writer,) = start_writers(address, 1, 100_000)
    acknowledged = [writer.stdout.readline().strip() for _ in range(40)]
    writer.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
    acknowledged += writer.communicate()[0].split("\n")[:-1]
    stored = [episode.id for episode in open_memory().list(limit=10_000).episodes]
    assert stored[:40] == acknowledged[:40]
    assert set(acknowledged) <= set(stored)


def test_a_follower_sees_every_event_of_many_writers_once_and_in_order(memory, open_memory):
    handles = [memory, open_memory(), open_memory()]
    follower = memory.follow(swarm_id="s", idle_timeout=60)

    def write(agent):
        for number in range(25):
            handles[agent % 3].append(swarm_id="s", event_type="e", emitting_agent_id=str(agent), payload=number)

    with ThreadPoolExecutor(8) as pool:
        writing = pool.map(write, range(8))
        seen = [next(follower) for _ in range(200)]
        list(writing)
    assert seen == memory.events(swarm_id="s", limit=1000).events
    for agent in range(8):
        assert [event.payload for event in seen if event.emitting_agent_id == str(agent)] == list(range(25))


def test_racing_writers_of_one_key_leave_one_current_version(open_memory):
    handles = [open_memory() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: handles[number % 4].remember(f"kiln {number}", key="k"), range(40)))
    assert len(handles[0].recall("kiln")) == 1
    assert sum(episode.replaced_by is None for episode in handles[0].list().episodes) == 1


def test_racing_retries_of_one_request_write_once(open_memory):
    handles = [open_memory() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda memory: memory.remember("kiln", request_id="r"), handles * 3))) == 1
    assert handles[0].status().episodes == 1
