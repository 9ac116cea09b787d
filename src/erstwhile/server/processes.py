"""Running a server in several processes that share one listening socket."""

import logging
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from erstwhile.errors import UnavailableError
from erstwhile.server.middleware import METRICS_FOLDER, log_event

_POLL_SECONDS = 0.2
# So that a process that fails at once, as it does while the store is down, doesn't take up a core.
_RESTART_SECONDS = 1.0


def supervise(count: int, serve: Callable[[int], None], started: Callable[[], None]) -> None:
    """Calls `serve` with each number in a process of its own, and replaces any that ends, until SIGINT or SIGTERM."""
    stopping = threading.Event()
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: stopping.set())
    processes: dict[int, BaseProcess] = {}

    def start(number: int) -> None:
        processes[number] = multiprocessing.get_context("spawn").Process(target=_run, args=(serve, number))
        processes[number].start()

    with tempfile.TemporaryDirectory(prefix="erstwhile-") as folder:
        os.environ[METRICS_FOLDER] = folder
        try:
            for number in range(count):
                start(number)
            started()
            while not stopping.is_set():
                wait([process.sentinel for process in processes.values()], _POLL_SECONDS)
                for number, process in list(processes.items()):
                    if process.exitcode is not None and not stopping.wait(_RESTART_SECONDS):
                        log_event(logging.ERROR, "process ended", pid=process.pid, code=process.exitcode)
                        start(number)
        finally:
            for process in processes.values():
                process.terminate()
            for process in processes.values():
                process.join()


def _run(serve: Callable[[int], None], number: int) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        serve(number)
    except UnavailableError:
        log_event(logging.ERROR, "the store can't be opened")
        raise SystemExit(1) from None


def _stop_with_parent() -> None:
    """A parent that is killed must leave no process holding its port."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
