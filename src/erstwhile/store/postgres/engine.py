"""PostgreSQL: a GIN index for keywords, pgvector HNSW indexes for vectors, and sharding with Citus."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, create_engine, event, func, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import DBAPIError

from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.store import migrate
from erstwhile.store.base import Passage, Store, Transaction, WorkspaceState
from erstwhile.store.fair_lock import FairLock
from erstwhile.store.postgres import search, term_counts
from erstwhile.store.postgres.connections import check, connect
from erstwhile.store.postgres.pipeline import PipelinedTransaction, driver_of
from erstwhile.store.postgres.statistics import Statistics
from erstwhile.store.schema import metadata, workspaces

CONNECTION_WAIT_SECONDS = 30.0
# How many writers a worker queues behind, so that a batch can gather. At the front of the queue, it would take the lock
# twice for every write or two.
WRITES_BEFORE_WORKER = 12
_MAX_INDEXED_DIMENSIONS = 4000
_SCHEMA_LOCK = text(f"SELECT pg_advisory_xact_lock({int.from_bytes(b'erstwhil')})")
_CONNECTION_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
_PGVECTOR = text(
    "SELECT extversion, extnamespace::regnamespace::text, has_schema_privilege(extnamespace, 'USAGE')"
    " FROM pg_extension WHERE extname = 'vector'"
)
_VECTOR_INDEX = text(
    "SELECT to_regclass(quote_ident(current_schema()) || '.' || :name) IS NOT NULL,"
    " pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'CREATE')"
    " FROM pg_class WHERE oid = 'vectors'::regclass"
)


class PostgresStore(Store):
    _transaction = PipelinedTransaction
    _driver_errors = (DBAPIError, psycopg.Error)
    erasure_notices = (
        "PostgreSQL keeps the erased bytes until it vacuums and reuses their pages, and in its WAL and backups.",
    )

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
            creator=partial(connect, self._options),
            pool_size=connections,
            max_overflow=0,
            pool_use_lifo=True,
            # Transactions are begun by `begin`.
            isolation_level="AUTOCOMMIT",
            use_native_hstore=False,
            hide_parameters=True,
        )
        event.listen(engine, "checkout", check)
        port = f":{parameters['port']}" if "port" in parameters else ""
        super().__init__(engine, f"postgresql://{parameters.get('host', '')}{port}/{parameters.get('dbname', '')}")
        self._connections = FairLock(connections, CONNECTION_WAIT_SECONDS)
        # The rest are kept for readers, however many workspaces are writing or waiting for their locks.
        self._writing = FairLock(connections - connections // 3, CONNECTION_WAIT_SECONDS)
        self._writer_locks: WeakValueDictionary[str, FairLock] = WeakValueDictionary()
        self._writer_locks_guard = threading.Lock()
        self._widths: set[int] = set()
        self._statistics = Statistics(self)
        self.subscribe(self._statistics.on_commit)
        try:
            self._prepare(upgrade)
        except BaseException:
            self.close()
            raise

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
        # Some managed services reject CREATE EXTENSION even if the extension exists.
        if connection.execute(_PGVECTOR).first() is None:
            try:
                connection.execute(text("CREATE EXTENSION vector"))
            except DBAPIError as error:
                cause = str(error.orig).partition("\n")[0]
                remedy = "Install it; an administrator runs CREATE EXTENSION vector"
                raise UnavailableError(f"{needs}: {cause}. {remedy}") from None
        version, schema, is_usable = connection.execute(_PGVECTOR).one()
        if not is_usable:
            remedy = f"An administrator runs GRANT USAGE ON SCHEMA {schema} TO this role"
            raise UnavailableError(f"{needs}, and this role may not use its schema. {remedy}")
        if [int(part) for part in version.split(".")[:2]] < [0, 8]:
            raise UnavailableError(f"{needs}, and has {version}")

    @contextmanager
    def begin(self, *, write: bool, snapshot: bool = True) -> Iterator[Connection]:
        with self._writing if write else nullcontext(), self._connections, self.engine.connect() as connection:
            if write or snapshot:
                connection.begin()
                driver_of(connection).begin(f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if write else 'REPEATABLE READ'}")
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

    def finish_maintenance(self) -> None:
        self._statistics.finish()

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
        term_counts.add(tx, added)

    def unindex(self, tx: Transaction, removed: Sequence[Passage]) -> None:
        term_counts.remove(tx, removed)

    def index_vectors(self, tx: Transaction) -> None:
        """The HNSW index is maintained by PostgreSQL."""

    def unindex_vectors(self, tx: Transaction) -> None:
        """The HNSW index is maintained by PostgreSQL."""

    def expect_vectors(self, dimensions: int) -> None:
        # HNSW needs one width, and workspaces choose their own models, so each width gets a partial index.
        if dimensions in self._widths or dimensions > _MAX_INDEXED_DIMENSIONS:
            return
        with self.connect(write=True) as connection:
            exists, may_create = connection.execute(_VECTOR_INDEX, {"name": _index_name(dimensions)}).one()
            # Without the right to add the index, searches still work, by comparing with every vector.
            if may_create and not exists:
                connection.execute(_SCHEMA_LOCK)
                connection.exec_driver_sql(_create_index(dimensions))
        self._widths.add(dimensions)

    def index_notices(self, tx: Transaction) -> list[str]:
        dimensions = tx.state.dimensions
        if not dimensions or dimensions > _MAX_INDEXED_DIMENSIONS:
            return []
        exists, may_create = tx.run(_VECTOR_INDEX, name=_index_name(dimensions)).one()
        schema = tx.run(_PGVECTOR).one()[1]
        cause = "" if may_create else ", because this role may not create it"
        notice = (
            f"There is no vector index{cause}, so each recall compares every vector. "
            f"The owner of the tables can run: {_create_index(dimensions, f'{schema}.')}"
        )
        return [] if exists else [notice]

    frequencies = staticmethod(term_counts.frequencies)
    expect_search = staticmethod(search.parts)
    matching = staticmethod(search.matching)
    nearest = staticmethod(search.nearest)

    def scrub(self, *, rewrite: bool) -> list[str]:
        return []

    def back_up(self, destination: str) -> None:
        raise InvalidError("backup is for SQLite stores; back PostgreSQL up with pg_dump, or use export")


def _index_name(dimensions: int) -> str:
    return f"vectors_of_{dimensions}"


def _create_index(dimensions: int, prefix: str = "") -> str:
    """`prefix` names pgvector's schema, for a session that may not have it on its search path."""
    return (
        f"CREATE INDEX IF NOT EXISTS {_index_name(dimensions)} ON vectors USING hnsw "
        f"((embedding::{prefix}halfvec({dimensions})) {prefix}halfvec_ip_ops) WHERE dimensions = {dimensions}"
    )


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
