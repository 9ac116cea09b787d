"""Finding, starting and asking the resident process.

The resident process publishes its address and a random key in a file that only this user can read. Both ends prove
that they know the key. The process exits once that file is deleted or names another process.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any, NamedTuple

import erstwhile
from erstwhile.errors import UnavailableError
from erstwhile.integrations.hooks.requests import Reply, Request
from erstwhile.integrations.hooks.settings import log_error, seconds_from
from erstwhile.integrations.hooks.state import state_folder
from erstwhile.providers.timeouts import BackgroundCall
from erstwhile.text.hashing import digest

_DEFAULT_IDLE_SECONDS = 1800
_CONNECT_SECONDS = 1.0
_START_SECONDS = 2.0
_PACKAGE = Path(erstwhile.__file__).parent
# Libraries read these from the environment, so hooks that differ in any of them never share a process.
_DISTINGUISHING = re.compile(
    r"ERSTWHILE_API_KEY|TASK_MEMORY_\w+|HF_\w+|PG[A-Z]+|KRB5\w+|\w+_PROXY|SSL_CERT_\w+|\w+_CA_BUNDLE|PYTHON(?:PATH|HOME)"
    r"|PYTHONUSERBASE|(?:DY)?LD_LIBRARY_PATH|HOME|USERPROFILE|(?:LOCAL)?APPDATA|XDG_[A-Z]+_HOME",
    re.IGNORECASE,
)
_SYSTEM = re.compile(r"LANG|LC_\w+|TZ|TMPDIR|TE?MP|USER(?:NAME)?|LOGNAME|SYSTEM(?:ROOT|DRIVE)|WINDIR", re.IGNORECASE)
# DETACHED_PROCESS won't do: a virtual environment's launcher would then give its child a new, visible console.
_CREATE_NO_WINDOW, _CREATE_NEW_PROCESS_GROUP = 0x08000000, 0x00000200


class Address(NamedTuple):
    socket: str
    key: str
    pid: int
    build: str


def read_address(file: Path) -> Address | None:
    with suppress(OSError, ValueError, TypeError):
        return Address(**json.loads(file.read_bytes()))
    return None


def ask(request: Request) -> Reply | None:
    """The resident process's reply, or None if it is turned off or unavailable."""
    if not (idle := seconds_from("ERSTWHILE_HOOK_IDLE_SECONDS", _DEFAULT_IDLE_SECONDS)):
        return None
    try:
        with _connect(idle) as connection:
            connection.send_bytes(request.encode())
            return Reply(*json.loads(connection.recv_bytes()))
    except (OSError, EOFError, UnavailableError) as error:
        log_error(UnavailableError(f"the resident process is unavailable, so the hook works alone: {error!r}"))
        return None


def _connect(idle: float) -> Any:
    file = state_folder() / f"resident-{digest(sys.prefix, str(_PACKAGE), _variables(_DISTINGUISHING))}.json"
    old, build = read_address(file), f"{erstwhile.__version__} {_last_change(str(_PACKAGE))}"
    if old and old.build == build and (connection := _open(old)):
        return connection
    child = _spawn("resident", str(file), build, str(idle))
    deadline = time.monotonic() + _START_SECONDS
    while child.poll() is None and time.monotonic() < deadline:
        if (new := read_address(file)) and new != old and (connection := _open(new)):
            return connection
        time.sleep(0.01)
    raise UnavailableError("it did not start")


def _open(address: Address) -> Any:
    """A connection, or None if the process is gone or stuck, or something else is at its address."""
    call = BackgroundCall(lambda: Client(address.socket, authkey=address.key.encode()))
    with suppress(Exception):
        return call.result() if call.wait(time.monotonic() + _CONNECT_SECONDS) else None
    return None


def _last_change(folder: str) -> int:
    """An editable install is upgraded without a change of version."""
    with os.scandir(folder) as entries:
        times = [
            _last_change(entry.path) if entry.is_dir() else entry.stat().st_mtime_ns
            for entry in entries
            if entry.name != "__pycache__"
        ]
    return max(times, default=0)


def capture_detached(request: Request) -> None:
    """Captures in a process of its own, which the host doesn't wait for."""
    # A full pipe would block the hook while the child imports the library.
    with tempfile.TemporaryFile() as file:
        file.write(request.encode())
        file.seek(0)
        _spawn("capture", stdin=file.fileno())


def _variables(pattern: re.Pattern[str]) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if pattern.fullmatch(name)}


def detachment(platform: str) -> dict[str, Any]:
    """The arguments of `Popen` for a child that has no window, and survives the end of the hook's process group."""
    if platform == "win32":
        return {"creationflags": _CREATE_NO_WINDOW | _CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def _spawn(module: str, *arguments: str, stdin: int = subprocess.DEVNULL) -> "subprocess.Popen[bytes]":
    # Windows finds libraries through PATH.
    path = {"PATH": os.environ.get("PATH", "")} if sys.platform == "win32" else {}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.{module}", *arguments],
        stdin=stdin,
        # The host waits until every copy of its pipes is closed.
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # The child takes neither the folder nor the other variables of the project that happened to start it.
        cwd=_PACKAGE.anchor,
        env=_variables(_DISTINGUISHING) | _variables(_SYSTEM) | path,
        **detachment(sys.platform),
    )
