"""Task memory follows commits, and a read-only retrieval writes nothing."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from erstwhile import Memory
from erstwhile.store import open_store
from tests.faults.children import in_child
from tests.faults.confinement import obey_permissions
from tests.serving import in_thread
from tests.support import NO_MODEL, contents, endpoint

FILE = Path("workspace/agent/task-data.json")
STORED, ADDED = "Herons eat the koi.", "Otters eat the koi too."


def add_entry():
    entries = json.loads(FILE.read_text("utf-8"))["entries"]
    FILE.write_text(json.dumps({"entries": [*entries, {"content": ADDED}]}))
    return FILE.read_bytes()


@pytest.fixture
def pending(address):
    """A store with a call in its outbox and a new entry in its file. Gives the config, and the server's requests."""
    requests = []

    def answer(path, *_):
        requests.append(path.rpartition("/")[2])
        return 502, b"Bad Gateway"

    with endpoint(answer) as url:
        config = NO_MODEL | {"workspace": "team", "background": False}
        config |= {"task_memory": {"service_url": url, "timeout": 30}}
        with Memory(address, config=config) as memory:
            memory.learn(STORED)
        assert requests == ["experience_learn"]
        requests.clear()
        add_entry()
        yield config, requests


def test_subscribers_see_commits_and_not_rollbacks_or_reads(address):
    commits = []
    with closing(open_store(address)) as store:
        store.subscribe(commits.append)
        with store.write("team") as tx:
            tx.state.last_lesson += 1
            assert commits == []
        with pytest.raises(ZeroDivisionError), store.write("team") as tx:
            tx.state.last_lesson //= 0
        assert not store.is_read_only()
    (commit,) = commits
    assert (commit.workspace, commit.before.last_lesson, commit.after.last_lesson) == ("team", 0, 1)


def test_only_a_commit_that_changes_a_lesson_touches_the_file(open_memory):
    memory = open_memory(config={"task_memory": {"enabled": True}, "background": False})
    lesson_id = memory.learn(STORED).memory_id
    edited = add_entry()
    memory.remember("The pond is behind shed 4.")
    assert FILE.read_bytes() == edited
    memory.revise(lesson_id, "retract")
    (entry,) = json.loads(FILE.read_text("utf-8"))["entries"]
    assert (entry["content"], "lesson_id" in entry) == (ADDED, True)


def test_a_read_key_causes_no_write(address, pending):
    config, requests = pending
    edited, commits = FILE.read_bytes(), []
    with in_thread(address, config) as server:
        with server.memory(server.key(permission="read")) as reader:
            server.local.store.subscribe(commits.append)
            assert contents(reader.retrieve("koi").retrieved_memory) == contents(reader.lessons()) == [STORED]
            assert STORED in json.dumps(reader.call("context_assemble", {"task": "koi"}))
            assert reader.status().episodes == 1
        assert (commits, FILE.read_bytes(), set(requests)) == ([], edited, {"experience_retrieve"})
        with server.memory(server.key(permission="write")) as writer:
            assert sorted(contents(writer.retrieve("koi").retrieved_memory)) == [STORED, ADDED]
        assert (bool(commits), FILE.read_bytes() != edited, "experience_learn" in requests) == (True, True, True)


def retrieve_from_read_only_store(address, config):
    if "://" in address:
        address += "%20-cdefault_transaction_read_only%3Don"
    else:
        obey_permissions()
        Path(address).chmod(0o400)
    with Memory(address, config=config | {"background": True}) as reader:
        result = reader.retrieve("koi")
        assert contents(result.retrieved_memory) == contents(reader.lessons()) == [STORED]
        assert "the store is read-only" in result.notices[0]


def test_a_retrieval_on_a_read_only_store_writes_nothing(address, pending):
    config, requests = pending
    edited = FILE.read_bytes()
    in_child(retrieve_from_read_only_store, address, config)
    assert (FILE.read_bytes(), requests) == (edited, ["experience_retrieve"])
