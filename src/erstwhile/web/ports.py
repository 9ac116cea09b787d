"""The port of `erstwhile ui`, which stays the same between its starts on a store."""

import socket
from contextlib import suppress
from pathlib import Path

from erstwhile.text.hashing import digest

# Below the ports that systems give to outgoing connections.
_FIRST_PORT, _PORTS = 20_000, 10_000
_PORTS_TRIED = 10


def usual_port(address: str) -> int:
    """It differs by store and by user, so that two pages seldom compete for one."""
    store = address if "://" in address else str(Path(address).expanduser().resolve())
    return _FIRST_PORT + int(digest(str(Path.home()), store)[:8], 16) % _PORTS


def free_port(usual: int) -> int:
    """The first free port from the usual one on, so that a second page keeps its port too. Otherwise 0, for any."""
    for port in range(usual, usual + _PORTS_TRIED):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    return 0
