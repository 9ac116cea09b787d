"""The resident process, which keeps stores open and models loaded for the hooks of one user."""

import json
import os
import secrets
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Listener, answer_challenge, deliver_challenge
from pathlib import Path
from typing import TYPE_CHECKING, Any

from erstwhile.integrations.hooks import state
from erstwhile.integrations.hooks.client import Address, read_address
from erstwhile.integrations.hooks.requests import Reply, Request
from erstwhile.integrations.hooks.settings import log_error

if TYPE_CHECKING:
    from erstwhile.integrations.hooks.memories import Memories

_POLL_SECONDS = 0.25
# Longer than a write waits for a locked store.
_DRAIN_SECONDS = 180
_BACKLOG = 64
# A socket's whole path may have about 100 bytes.
_MAX_FOLDER_BYTES = 70


class Resident:
    def __init__(self, listener: Listener, address: Address) -> None:
        self._listener = listener
        self._address = address
        self._memories: Memories | None = None
        self._loading = threading.Lock()
        self._busy: set[threading.Thread] = set()
        self._last_request = time.monotonic()

    def run(self, file: Path, idle: float) -> None:
        """Serves until it is idle or replaced, and then finishes the work that it has accepted."""
        threading.Thread(target=self._accept, daemon=True).start()
        state.save(file, self._address._asdict())
        state.prune()
        while read_address(file) == self._address:
            if time.monotonic() - self._last_request > idle:
                file.unlink(missing_ok=True)
            time.sleep(_POLL_SECONDS)
            if self._memories:
                self._memories.close_idle(idle)
        deadline = time.monotonic() + _DRAIN_SECONDS
        # A hook that has just read the old address may still be connecting.
        time.sleep(_POLL_SECONDS)
        while self._busy and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        if self._memories:
            self._memories.close_idle(0)

    def _accept(self) -> None:
        while True:
            try:
                threading.Thread(target=self._serve, args=[self._listener.accept()], daemon=True).start()
            except OSError:
                time.sleep(_POLL_SECONDS)

    def _serve(self, connection: Any) -> None:
        # The handshake happens here and not in `accept`, so that a stalled hook delays no other.
        with connection, suppress(AuthenticationError, EOFError, OSError):
            deliver_challenge(connection, self._address.key.encode())
            answer_challenge(connection, self._address.key.encode())
            data = connection.recv_bytes()
            self._last_request = time.monotonic()
            self._busy.add(threading.current_thread())
            try:
                self._handle(Request.decode(data), connection)
            except Exception as error:  # noqa: BLE001 - one request's failure must not end the process
                log_error(error)
            finally:
                self._busy.discard(threading.current_thread())

    def _handle(self, request: Request, connection: Any) -> None:
        if request.brief is None:
            _send(connection, Reply())
        # Imported late, so that the process can accept a capture as soon as it starts.
        with self._loading:
            from erstwhile.integrations.hooks import briefs, capture, memories

            self._memories = self._memories or memories.Memories(background=True)
        if request.brief is not None:
            _send(connection, briefs.answer(self._memories, request))
        if request.event == "SessionStart":
            briefs.warm_up(self._memories, request.settings)
        capture.capture_and_learn(self._memories, request)


def _send(connection: Any, reply: Reply) -> None:
    # The hook may have timed out, and its turn must still be captured.
    with suppress(OSError):
        connection.send_bytes(json.dumps(reply).encode())


@contextmanager
def _private_socket() -> Iterator[str]:
    if sys.platform == "win32":
        yield rf"\\.\pipe\erstwhile-{secrets.token_hex(16)}"
    else:
        parent = None if len(os.fsencode(tempfile.gettempdir())) <= _MAX_FOLDER_BYTES else "/tmp"
        with tempfile.TemporaryDirectory(prefix="erstwhile-", dir=parent) as folder:
            yield str(Path(folder, "socket"))


def main(file: str, build: str, idle: str) -> None:
    with _private_socket() as socket, Listener(socket, backlog=_BACKLOG) as listener:
        Resident(listener, Address(socket, secrets.token_hex(32), os.getpid(), build)).run(Path(file), float(idle))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:  # noqa: BLE001 - a detached process has nowhere to print a traceback
        log_error(error)
