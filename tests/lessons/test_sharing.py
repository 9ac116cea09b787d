import threading

import pytest

from tests.serving import in_thread
from tests.support import contents, endpoint


@pytest.fixture
def team(new_address):
    with in_thread(new_address()) as server:
        yield server


@pytest.fixture
def member(open_memory, team):
    key = team.key()

    def open_(name, url=team.url, **more):
        return open_memory(
            workspace=name,
            config={"task_memory": {"service_url": url, "service_key": key, "data_file": False, "timeout": 30} | more},
        )

    return open_


def test_results_merge_without_duplicates_and_credit_reaches_the_server(member, team):
    ann, ben = member("ann"), member("ben")
    for memory, text in [
        (ann, "Deploy with the blue script."),
        (ben, "deploy with the blue script"),
        (ben, "Deploy before noon."),
    ]:
        assert memory.learn(text).status == "success"
    result = ann.retrieve("deploy")
    assert (result.status, sorted(contents(result.retrieved_memory))) == (
        "success",
        ["Deploy before noon.", "Deploy with the blue script."],
    )
    ann.record(tool_graph=["sh"], outcome="success", retrieval_ids=[result.retrieval_id])
    ann.flush()
    assert ann.feedback(ben.lessons()[1].id, True).helpful == 2
    with team.memory() as shared:
        assert [(lesson.support, lesson.helpful) for lesson in shared.lessons()] == [(2, 1), (1, 2)]


def test_what_was_learned_or_cleared_while_it_was_down_is_sent_later(member, team):
    member("ben").learn("Deploy before noon.")
    with endpoint(lambda *_: (502, b"Bad Gateway")) as broken, team.memory() as shared:
        ann = member("ann", broken)
        learned, secret = ann.learn("Deploy with the blue script."), ann.learn("Deploy wombats.")
        result = ann.retrieve("blue script")
        assert [(reply.status, "502" in reply.reason) for reply in (learned, result)] == [("persisted_only", True)] * 2
        assert result.retrieved_memory[0].id == learned.memory_id
        ann.forget(secret.memory_id)
        assert member("ann").retrieve("deploy").status == "success"
        assert contents(shared.lessons()) == ["Deploy before noon.", "Deploy with the blue script."]
        assert "updated later" in ann.clear_lessons(confirm=True).notices[-1]
        member("ann").flush()
        assert (contents(shared.lessons()), ann.status().notices) == (["Deploy before noon."], [])


def test_a_slow_server_or_a_wrong_key_leaves_local_results(member):
    released = threading.Event()
    with endpoint(lambda *_: (released.wait(), (500, {}))[1]) as hanging:
        try:
            slow = member("ann", hanging, timeout=0.2)
            slow.learn("Deploy before noon.")
            result = slow.retrieve("deploy")
        finally:
            released.set()
    assert (result.status, len(result.retrieved_memory)) == ("persisted_only", 1)
    assert "key" in member("ann", service_key="ewk_wrong").retrieve("deploy").reason
