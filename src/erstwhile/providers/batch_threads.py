"""Running a local model's batches in several threads, and leaving none of them in native code at exit."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from erstwhile.errors import UnavailableError

_EXIT_SECONDS = 5.0

_is_exiting = threading.Event()
_working: set[threading.Thread] = set()


@atexit.register
def _finish_current_batches() -> None:
    """A daemon thread that returns from native code while the interpreter shuts down aborts the process."""
    _is_exiting.set()
    deadline = time.monotonic() + _EXIT_SECONDS
    # After a fork, the parent's threads are not alive.
    while any(thread.is_alive() for thread in _working.copy()) and time.monotonic() < deadline:
        time.sleep(0.01)


def run_in_threads(work: Callable[[list[int]], None], batches: list[list[int]], threads: int) -> None:
    """Uses this thread and extra workers. An executor would reject work at interpreter exit, failing the job."""
    pending, errors = deque(batches), []

    def drain() -> None:
        thread = threading.current_thread()
        while True:
            try:
                batch = pending.popleft()
            except IndexError:
                return
            _working.add(thread)
            try:
                if thread.daemon and _is_exiting.is_set():
                    raise UnavailableError("the process is exiting")
                work(batch)
            except Exception as error:  # noqa: BLE001 - raised below, in the caller's thread
                errors.append(error)
                pending.clear()
            finally:
                _working.discard(thread)

    count = 1 if _is_exiting.is_set() else min(threads, len(batches))
    workers = [threading.Thread(target=drain, daemon=True) for _ in range(count - 1)]
    started = []
    try:
        # Python starts no thread once it has begun to exit.
        with suppress(RuntimeError):
            for worker in workers:
                worker.start()
                started.append(worker)
        drain()
    finally:
        pending.clear()
        for worker in started:
            worker.join()
    if errors:
        raise errors[0]
