"""What `erstwhile ui` keeps between its starts on a store: the port, and the key of its browsers' tokens."""

import socket
from contextlib import suppress
from pathlib import Path

import platformdirs
from cryptography.fernet import Fernet

from erstwhile.filesystem import disk
from erstwhile.text.hashing import digest

# Below the ports that systems give to outgoing connections.
_FIRST_PORT, _PORTS = 20_000, 10_000
_PORTS_TRIED = 10


def _key_file(address: str) -> Path:
    store = address if "://" in address else str(Path(address).expanduser().resolve())
    return platformdirs.user_state_path("erstwhile", appauthor=False) / "ui" / f"{digest(store)}.key"


def usual_port(address: str) -> int:
    """It differs by store and by user, so that two pages seldom compete for one."""
    return _FIRST_PORT + int(digest(str(_key_file(address)))[:8], 16) % _PORTS


def free_port(usual: int) -> int:
    """The first free port from the usual one on, so that a second page keeps its port too. Otherwise 0, for any."""
    for port in range(usual, usual + _PORTS_TRIED):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    return 0


def token_key(address: str, *, renew: bool) -> bytes | None:
    """None if it can't be kept, in which case a sign-in lasts as long as the process."""
    file = _key_file(address)
    with suppress(OSError, ValueError):
        if not renew:
            Fernet(key := file.read_bytes())
            return key
    try:
        disk.replace(file, key := Fernet.generate_key(), 0o600)
    except OSError:
        if renew:
            with disk.translate_errors(file):
                raise
        return None
    return key
