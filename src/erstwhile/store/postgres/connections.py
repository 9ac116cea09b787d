"""Opening connections that work directly and behind a pooler, and finding those that the server has closed."""

import selectors
from typing import Any

from psycopg import sql
from sqlalchemy.exc import DisconnectionError

from erstwhile.store.postgres.pipeline import PipelinedConnection

# A client that freezes mid-write must not hold its workspace for ever.
_SETTINGS = {"lock_timeout": "120s", "idle_in_transaction_session_timeout": "120s", "jit": "off"}
# Managed services often install pgvector in a schema of its own. It goes last, because the first schema is the store.
_PROBE = """
    SELECT pg_backend_pid(), (
        SELECT current_setting('search_path') || ', ' || quote_ident(nspname)
        FROM pg_extension JOIN pg_namespace ON pg_namespace.oid = extnamespace
        WHERE extname = 'vector' AND current_schema() IS NOT NULL AND nspname != ALL(current_schemas(true))
    )
"""
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def connect(options: dict[str, Any]) -> PipelinedConnection:
    connection = PipelinedConnection.connect(**options, autocommit=True)
    try:
        ((process, search_path),) = connection.execute(_PROBE).fetchall()
        # A pooler makes up the process id that it reports when a client connects.
        connection.is_pooled = process != connection.info.backend_pid
        settings = _SETTINGS | ({"search_path": search_path} if search_path else {})
        calls = [sql.SQL("set_config({}, {}, {})").format(*item, connection.is_pooled) for item in settings.items()]
        statement = f"SELECT {sql.SQL(', ').join(calls).as_string(connection)}"
        if connection.is_pooled:
            connection.prepare_threshold = None
            connection.local_settings = statement
        else:
            connection.execute(statement.encode())
    except BaseException:
        connection.close()
        raise
    return connection


def check(connection: PipelinedConnection, *_: object) -> None:
    """Makes the pool replace a dead connection. It takes no round trip: an idle one is readable only if closed."""
    if not connection.is_idle:
        raise DisconnectionError
    with _Selector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        if selector.select(0):
            raise DisconnectionError
