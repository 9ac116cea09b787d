"""Reading a SQLite store that this process may not write.

SQLite wants to make two files beside even a store that it only reads. Where it can, they take the store's permissions
and outlast a change of those. So a store that no writer has open is read as a file that doesn't change.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from erstwhile.errors import UnavailableError


def _has_log(path: Path) -> bool:
    return os.path.lexists(f"{path}-wal")


def applies(path: Path) -> bool:
    return path.is_file() and not (os.access(path, os.W_OK) and (os.access(path.parent, os.W_OK) or _has_log(path)))


def connect(path: Path, wait: float) -> sqlite3.Connection:
    """Good for one transaction, since a writer may come later."""
    address = f"{path.as_uri()}?mode=ro{'' if _has_log(path) else '&immutable=1'}"
    return sqlite3.connect(address, timeout=wait, isolation_level=None, check_same_thread=False, uri=True)


def _version(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size


@contextmanager
def guard(path: Path, location: str, *, write: bool) -> Iterator[None]:
    """Refuses a write, and a read that took no locks if a writer changed the file beneath it."""
    if write:
        raise UnavailableError(
            f"the store at {location} is read-only. To write to it, or to migrate it from an earlier format, "
            "give this user the right to write the file and its folder, or use a copy"
        )
    is_locked, before = _has_log(path), _version(path)
    try:
        yield
    finally:
        if not is_locked and _version(path) != before:
            raise UnavailableError(f"the store at {location} changed while it was read; try again")
