import threading
from concurrent.futures import ThreadPoolExecutor

from erstwhile.erasure import eraser, targets
from erstwhile.errors import UnauthenticatedError
from erstwhile.log import index
from tests.support import contents, eventually, sqlite_only


@sqlite_only
def test_a_write_that_waits_for_an_erasure_holds_up_no_other(server, monkeypatch):
    finish, check, resumed, refused = (
        eraser.Eraser.finish,
        eraser.ErasureInProgressError.__init__,
        threading.Event(),
        [],
    )
    monkeypatch.setattr(targets, "MAX_AT_ONCE", 1)
    monkeypatch.setattr(eraser.Eraser, "finish", lambda *arguments: resumed.wait(60) and finish(*arguments))
    monkeypatch.setattr(eraser.ErasureInProgressError, "__init__", lambda *args: refused.append(check(*args)))
    with server.memory() as memory, ThreadPoolExecutor(6) as pool:
        memory.remember(["one", "two"], scope="ann")
        erasing = pool.submit(memory.forget, scope="ann", confirm=True)
        eventually(lambda: not memory.list(scope="ann").episodes)
        waiting = [pool.submit(memory.remember, "after", scope="ann") for _ in range(5)]
        eventually(lambda: len(refused) >= 4)
        memory.remember("meanwhile", scope="ben")
        assert not any(write.done() for write in waiting)
        resumed.set()
        assert (erasing.result().forgotten, len({write.result() for write in waiting})) == (2, 5)
        assert contents(memory.list(all_scopes=True).episodes) == ["meanwhile", *["after"] * 5]


def test_a_write_that_waited_while_its_user_was_erased_is_refused(server, monkeypatch):
    analyse, arrived, erased = index.analyse, threading.Event(), threading.Event()

    def delayed(texts, pause):
        if not arrived.is_set():
            arrived.set()
            erased.wait(60)
        return analyse(texts, pause)

    with server.memory() as operator, server.memory(server.key(scope="ann")) as ann, ThreadPoolExecutor(1) as pool:
        ann.remember("before")
        monkeypatch.setattr(index, "analyse", delayed)
        waiting = pool.submit(ann.remember, "in flight")
        arrived.wait(60)
        operator.forget(scope="ann", confirm=True)
        erased.set()
        assert isinstance(waiting.exception(), UnauthenticatedError)
        assert operator.list(all_scopes=True).episodes == []
