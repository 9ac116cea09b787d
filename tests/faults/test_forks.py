"""A fork after a memory was opened, as multiprocessing and preloading web servers make."""

import os
import subprocess
import sys
import threading
import traceback
from contextlib import closing
from pathlib import Path

import pytest

from erstwhile import Memory, UnavailableError, fork_safety
from erstwhile.store import open_store
from tests.faults.children import in_child, needs_fork, opened
from tests.support import contents, eventually, sqlite_only

pytestmark = needs_fork


def fork(work):
    """Returns a function that waits for the child, and fails if it did."""
    if not (pid := os.fork()):
        try:
            work()
        except BaseException:  # noqa: BLE001 - a child must never return into its parent's code
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def wait():
        assert os.waitpid(pid, 0)[1] == 0

    return wait


def fork_amid_writes(address):
    memory, stop, written = opened(address, {"background": True}), threading.Event(), []

    def write():
        while not stop.wait(0.02):
            written.append(memory.remember("parent"))

    def in_the_child():
        memory.remember(["child"] * 5)
        assert memory.recall("child")
        memory.close()

    (writer := threading.Thread(target=write)).start()
    eventually(lambda: written)
    for wait in [fork(in_the_child), fork(memory.close), fork(in_the_child), fork(in_the_child)]:
        wait()
    stop.set()
    writer.join()
    assert sorted(contents(memory.list(limit=10_000).episodes)) == ["child"] * 15 + ["parent"] * len(written)
    assert (memory.flush().pending, memory.check().problems) == (0, [])


def test_parent_and_children_go_on_using_one_memory(address):
    in_child(fork_amid_writes, address)


def outlive_the_parents_close(address, reopens):
    memory = opened(Path(address).name if "://" not in address else address, {"background": True})
    memory.remember("before")
    (wrote, has_written), (closed, has_closed) = os.pipe(), os.pipe()

    def in_the_child():
        os.chdir("/")
        child_memory = opened(address, {"background": True}) if reopens else memory
        child_memory.remember("beside the parent")
        os.write(has_written, b".")
        os.read(closed, 1)
        child_memory.remember("after its close")
        eventually(lambda: child_memory.status().pending == 0)

    wait = fork(in_the_child)
    os.close(has_written)
    os.read(wrote, 1)
    memory.close()
    os.write(has_closed, b".")
    wait()


@pytest.mark.parametrize("reopens", [False, True], ids=["inherited", "opened anew"])
def test_a_childs_writes_outlast_the_parents_close(address, open_memory, reopens):
    in_child(outlive_the_parents_close, address, reopens)
    memory = open_memory()
    assert contents(memory.list().episodes) == ["before", "beside the parent", "after its close"]
    assert memory.check().problems == []


def fork_amid_a_long_write(address):
    fork_safety.FORK_TIMEOUT = 0.05
    memory, entered, leave = opened(address), threading.Event(), threading.Event()

    def hold():
        with closing(open_store(address)) as store, store.write("held"):
            entered.set()
            leave.wait()

    def in_the_child():
        with pytest.raises(UnavailableError, match="forked while"):
            memory.remember("child")

    (holder := threading.Thread(target=hold)).start()
    entered.wait()
    fork(in_the_child)()
    leave.set()
    holder.join()
    with closing(open_store(address)) as store:
        assert store.workspaces() == ["held"]
    assert memory.check().problems == []


@sqlite_only
def test_a_child_forked_amid_a_long_write_is_rejected_the_file(address):
    in_child(fork_amid_a_long_write, address)


def share_a_server(url, key):
    memory = Memory(url, config={}, api_key=key)
    ids = memory.remember(["0", "1", "2"])

    def ask(number):
        assert {memory.get(ids[number]).content for _ in range(15)} == {str(number)}

    waits = [fork(lambda: ask(1)), fork(lambda: ask(2))]
    ask(0)
    for wait in waits:
        wait()


def test_children_do_not_share_a_connection_to_a_server(tmp_path):
    # Here, because every child imports this module.
    from tests import serving

    with serving.in_thread(str(tmp_path / "served.db")) as server:
        in_child(share_a_server, server.url, server.key())


@sqlite_only
def test_a_child_uses_the_real_model_and_exits_as_programs_do(address, open_memory):
    script = """
import os, sys, warnings
from erstwhile import Memory
warnings.simplefilter("ignore", DeprecationWarning)
memory = Memory(sys.argv[1], config={"embedder": {"threads": 2}})
memory.remember("My dog barks at night.")
memory.flush()
for is_used in (True, False):
    if not (pid := os.fork()):
        sys.exit(is_used and not memory.recall("puppy")[0].why["meaning"])
    assert os.waitpid(pid, 0)[1] == 0
assert memory.recall("puppy")[0].why["meaning"]
"""
    done = subprocess.run([sys.executable, "-c", script, address], capture_output=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, b"")
