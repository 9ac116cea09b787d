"""Waking a follower of a server's stream through server-sent events, so that it needn't poll."""

import socket
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from erstwhile.providers.http import ServerClient

# The filters that don't depend on where the follower is. It reads its events itself, so a needless wake is harmless.
_FILTERS = (
    "memory_id",
    "swarm_id",
    "scope",
    "all_scopes",
    "event_type",
    "emitting_agent_id",
    "team_id",
    "tags",
    "tag_mode",
)
_RECONNECT_SECONDS = 1.0
_MAX_RECONNECT_SECONDS = 60.0


class _Listener:
    def __init__(self, client: ServerClient, query: Mapping[str, Any], wake: Callable[[], None]) -> None:
        self._client = client
        self._parameters = {name: query[name] for name in _FILTERS if name in query}
        self._wake = wake
        self._stopped = threading.Event()
        self._socket: socket.socket | None = None
        self.is_connected = False

    def run(self) -> None:
        delay = _RECONNECT_SECONDS
        while not self._stopped.is_set():
            try:
                self._client.listen(self._parameters, self._opened, self._received)
            finally:
                delay = _RECONNECT_SECONDS if self.is_connected else min(2 * delay, _MAX_RECONNECT_SECONDS)
                self._socket, self.is_connected = None, False
                # The follower polls until the stream is back, and so meets any error itself.
                self._wake()
            self._stopped.wait(delay)

    def _opened(self, connection: socket.socket) -> None:
        self._socket = connection
        if self._stopped.is_set():
            self.stop()

    def _received(self, line: str) -> None:
        # A proxy that buffers the stream delivers no line, so the follower keeps polling.
        if not self.is_connected or line.startswith("data:"):
            self.is_connected = True
            self._wake()

    def stop(self) -> None:
        self._stopped.set()
        if connection := self._socket:
            # Closing it would not end a read that is waiting.
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class RemoteWatch:
    """It lasts until it is cancelled or garbage collected."""

    def __init__(self, client: ServerClient, query: Mapping[str, Any], wake: Callable[[], None]) -> None:
        self._listener = _Listener(client, query, wake)
        self._thread = threading.Thread(target=self._listener.run, name="erstwhile-follow", daemon=True)
        self._thread.start()
        self._stop = weakref.finalize(self, _stop, self._thread, self._listener)

    @property
    def is_active(self) -> bool:
        return self._thread.is_alive()

    @property
    def is_connected(self) -> bool:
        return self._listener.is_connected

    def cancel(self) -> None:
        self._stop()


def _stop(thread: threading.Thread, listener: _Listener) -> None:
    # In a forked child the thread is gone, and the connection is the parent's.
    if thread.is_alive():
        listener.stop()
