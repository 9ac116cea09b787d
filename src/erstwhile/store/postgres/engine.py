"""PostgreSQL: a GIN index for keywords, pgvector HNSW indexes for vectors, and sharding with Citus."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, create_engine, func, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import DBAPIError

from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.store import migrate
from erstwhile.store.base import Passage, Store, Transaction, WorkspaceState
from erstwhile.store.fair_lock import FairLock
from erstwhile.store.postgres import search
from erstwhile.store.schema import metadata, workspaces

CONNECTION_WAIT_SECONDS = 30.0
# How many writers a worker queues behind, so that a batch can gather. At the front of the queue, it would take the lock
# twice for every write or two.
WRITES_BEFORE_WORKER = 12
_MAX_INDEXED_DIMENSIONS = 4000
_SCHEMA_LOCK = text(f"SELECT pg_advisory_xact_lock({int.from_bytes(b'erstwhil')})")
_CONNECTION_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
# A client that freezes mid-write must not hold its workspace for ever.
_SESSION = "SET lock_timeout = '120s'; SET idle_in_transaction_session_timeout = '120s'; SET jit = off"


class PostgresStore(Store):
    def __init__(self, address: str, connections: int, *, upgrade: bool = True) -> None:
        try:
            parameters: dict[str, Any] = conninfo_to_dict(address)
        except psycopg.Error:
            # The driver's own message would repeat the password.
            raise InvalidError("store is not a valid postgresql://user:password@host:port/database URL") from None
        self._options: dict[str, Any] = (
            _CONNECTION_DEFAULTS | {"application_name": "erstwhile"} | parameters | {"client_encoding": "UTF8"}
        )
        engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            pool_size=connections,
            max_overflow=0,
            pool_pre_ping=True,
            pool_use_lifo=True,
            isolation_level="READ COMMITTED",
            use_native_hstore=False,
            hide_parameters=True,
        )
        port = f":{parameters['port']}" if "port" in parameters else ""
        super().__init__(engine, f"postgresql://{parameters.get('host', '')}{port}/{parameters.get('dbname', '')}")
        self._reader = engine.execution_options(isolation_level="REPEATABLE READ")
        self._connections = FairLock(connections, CONNECTION_WAIT_SECONDS)
        self._writer_locks: WeakValueDictionary[str, FairLock] = WeakValueDictionary()
        self._writer_locks_guard = threading.Lock()
        self._widths: set[int] = set()
        try:
            self._prepare(upgrade)
        except BaseException:
            self.close()
            raise

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(**self._options)
        connection.execute(_SESSION)
        connection.commit()
        return connection

    def _prepare(self, upgrade: bool) -> None:
        with self.connect(write=False) as connection:
            if migrate.stored_format(connection, self.location) == migrate.FORMAT or not upgrade:
                return
        with self.connect(write=True) as connection:
            connection.execute(_SCHEMA_LOCK)
            self._check_server(connection)
            migrate.upgrade(connection, self.location)

    def _check_server(self, connection: Connection) -> None:
        if (encoding := connection.scalar(text("SHOW server_encoding"))) != "UTF8":
            raise UnavailableError(f"the database at {self.location} is encoded in {encoding}; create it as UTF8")
        needs = f"the database at {self.location} needs pgvector 0.8 or later"
        try:
            connection.execute(text("CREATE EXTENSION IF NOT EXISTS vector"))
        except DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]
            raise UnavailableError(f"{needs}: {cause}. Install it; a superuser runs CREATE EXTENSION vector") from None
        version = connection.scalar(text("SELECT extversion FROM pg_extension WHERE extname = 'vector'"))
        if [int(part) for part in version.split(".")[:2]] < [0, 8]:
            raise UnavailableError(f"{needs}, and has {version}")

    @contextmanager
    def begin(self, *, write: bool) -> Iterator[Connection]:
        with self._connections, (self.engine if write else self._reader).connect() as connection:
            yield connection

    @contextmanager
    def _workspace_lock(self, workspace: str) -> Iterator[None]:
        # The wait counts as use, or a fork's child could inherit a lock whose thread is gone.
        with self.in_use():
            # Threads wait for their workspace here, so that one busy workspace can't take up the whole pool.
            with self._writer_locks_guard:
                lock = self._writer_locks.setdefault(workspace, FairLock(priority_index=WRITES_BEFORE_WORKER))
            with lock:
                yield

    def is_read_only(self) -> bool:
        # Asked each time, because a standby can be promoted.
        query = text(
            "SELECT pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean"
            " OR NOT has_table_privilege(:name, 'UPDATE')"
        )
        with self.connect(write=False) as connection:
            return bool(connection.scalar(query, {"name": workspaces.name}))

    def add_workspace(self, tx: Transaction) -> None:
        tx.connection.execute(
            insert(workspaces).on_conflict_do_nothing(), {"workspace": tx.workspace, **vars(WorkspaceState())}
        )

    def index(self, tx: Transaction, added: Sequence[Passage]) -> None:
        """The GIN index is maintained by PostgreSQL."""

    def unindex(self, tx: Transaction, removed: Sequence[Passage]) -> None:
        """The GIN and HNSW indexes are maintained by PostgreSQL."""

    def index_vectors(self, tx: Transaction) -> None:
        """The HNSW index is maintained by PostgreSQL."""

    def unindex_vectors(self, tx: Transaction) -> None:
        """The HNSW index is maintained by PostgreSQL."""

    def expect_vectors(self, dimensions: int) -> None:
        # HNSW needs one width, and workspaces choose their own models, so each width gets a partial index.
        if dimensions in self._widths or dimensions > _MAX_INDEXED_DIMENSIONS:
            return
        name = f"vectors_of_{dimensions}"
        with self.connect(write=True) as connection:
            owned = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'vectors'::regclass"
            # Without the right to add the index, searches still work, by comparing with every vector.
            existing = func.to_regclass(func.quote_ident(func.current_schema()).concat(f".{name}"))
            if connection.scalar(select(existing)) is None and connection.scalar(text(owned)):
                connection.execute(_SCHEMA_LOCK)
                connection.exec_driver_sql(
                    f"CREATE INDEX IF NOT EXISTS {name} ON vectors "
                    f"USING hnsw ((embedding::halfvec({dimensions})) halfvec_ip_ops) WHERE dimensions = {dimensions}"
                )
        self._widths.add(dimensions)

    frequencies = staticmethod(search.frequencies)
    matching = staticmethod(search.matching)
    nearest = staticmethod(search.nearest)

    def scrub(self, *, rewrite: bool) -> list[str]:
        return [
            "PostgreSQL keeps the erased bytes until it vacuums and reuses their pages, and in its WAL and backups."
        ]

    def back_up(self, destination: str) -> None:
        raise InvalidError("backup is for SQLite stores; back PostgreSQL up with pg_dump, or use export")


def statements() -> dict[str, str]:
    """The Citus statement that distributes each table. Colocation keeps a workspace's transactions on one node."""
    others = sorted(metadata.tables.keys() - {workspaces.name})
    partners = {workspaces.name: "none"} | dict.fromkeys(others, workspaces.name)
    return {
        name: f"SELECT create_distributed_table('{name}', 'workspace', colocate_with => '{partner}')"
        for name, partner in partners.items()
    }


def distribute(store: Store) -> list[str]:
    """Distributes the remaining tables in one transaction, and returns their names."""
    if store.engine.dialect.name != "postgresql":
        raise InvalidError(f"only a postgresql:// store can be distributed, and this one is {store.location}")
    with store.connect(write=True) as connection:
        if connection.scalar(select(func.to_regclass("pg_dist_partition"))) is None:
            raise UnavailableError(f"the database at {store.location} has no Citus; run CREATE EXTENSION citus first")
        done = set(connection.scalars(text("SELECT logicalrelid::text FROM pg_dist_partition")))
        remaining = {name: statement for name, statement in statements().items() if name not in done}
        for statement in remaining.values():
            connection.exec_driver_sql(statement)
    return list(remaining)
