"""All SQL, with a module for each table. Engine-specific code is in `sqlite`, `postgres` and the column types."""

import re
from importlib.util import find_spec
from pathlib import Path

from erstwhile.errors import InvalidError, UnavailableError, quoted
from erstwhile.store.base import Store, Transaction

__all__ = ["Store", "Transaction", "open_store"]

# A host with a port, or libpq's settings, which would otherwise name a new file.
_NOT_A_PATH = re.compile(r"[\w.:@-]{2,}:\d+(?:/|$)|(?:host|hostaddr|dbname|user|port|password|service)=")


def open_store(address: str, connections: int = 10, *, must_exist: bool = False, upgrade: bool = True) -> Store:
    """Opens the store at a file path or a PostgreSQL URL, and creates or migrates it as needed.

    A backup passes `upgrade=False`, to copy the store in the format that it has.
    """
    scheme, is_url, rest = address.partition("://")
    if not is_url:
        from erstwhile.store.sqlite.engine import SqliteStore

        if _NOT_A_PATH.match(address):
            raise InvalidError("store looks like a server's address; write it as an http(s):// or postgresql:// URL")
        if must_exist and not Path(address).expanduser().exists():
            raise InvalidError(f"there is no store at {address}")
        return SqliteStore(address, upgrade=upgrade)
    if scheme.lower() in ("postgresql", "postgres", "postgresql+psycopg"):
        if not find_spec("psycopg"):
            raise UnavailableError('PostgreSQL needs the postgres extra: in the clone, run pip install ".[postgres]"')
        from erstwhile.store.postgres.engine import PostgresStore

        return PostgresStore(f"postgresql://{rest}", connections, upgrade=upgrade)
    if scheme.lower() in ("http", "https"):
        raise InvalidError("this works on the store itself, not through a server: name its file or postgresql:// URL")
    raise InvalidError(f"store must be a file path, or a postgresql:// or http(s):// URL, not a {quoted(scheme)} one")
