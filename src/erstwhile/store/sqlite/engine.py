"""SQLite: one file, FTS5 for keywords, and both searches scored in memory.

SQLite creates two WAL files beside a store even to read it. They copy the store's permissions, and keep them after
the store's are changed. So a read-only store that no writer has open is opened as an immutable file.
"""

import os
import sqlite3
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from sqlalchemy import URL, Connection, NullPool, QueuePool, create_engine, func, inspect, select
from sqlalchemy.exc import DBAPIError, OperationalError

from erstwhile import fork_safety
from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.store import migrate
from erstwhile.store.base import Passage, Store, Transaction, WorkspaceState
from erstwhile.store.columns import Vector
from erstwhile.store.errors import DamagedError
from erstwhile.store.schema import workspaces
from erstwhile.store.sqlite import blocks, fts
from erstwhile.store.sqlite.binary_codes import CODES
from erstwhile.store.sqlite.bm25 import LENGTHS, PostingCache
from erstwhile.store.sqlite.prepared import PreparedTransaction, driver_of
from erstwhile.store.sqlite.requirements import check_library
from erstwhile.store.sqlite.shortlists import Ids, Ranking, Restricted, best_selected, note_removed
from erstwhile.store.sqlite.vectors import VectorCache
from erstwhile.types.filters import Selection

# The workspaces that were searched last keep their postings and vectors in memory.
CACHED_WORKSPACES = 64
_BUSY_TIMEOUT = 120
_CHECKPOINT_TIMEOUT = 2


def _has_wal(path: Path) -> bool:
    return os.path.lexists(f"{path}-wal")


def _is_unwritable(path: Path) -> bool:
    return path.is_file() and not (os.access(path, os.W_OK) and (os.access(path.parent, os.W_OK) or _has_wal(path)))


def _connect_read_only(path: Path, timeout: float) -> sqlite3.Connection:
    """The connection is valid for one transaction only, because a writer may open the store later."""
    address = f"{path.as_uri()}?mode=ro{'' if _has_wal(path) else '&immutable=1'}"
    return sqlite3.connect(address, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True)


def _file_version(path: Path) -> tuple[int, int] | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_size


@contextmanager
def _read_only_guard(path: Path, location: str, *, write: bool) -> Iterator[None]:
    """Rejects a write. Fails a read that took no locks if a writer changed the file meanwhile."""
    if write:
        raise UnavailableError(
            f"the store at {location} is read-only. To write to it, or to migrate it from an earlier format, "
            "give this user the right to write the file and its folder, or use a copy"
        )
    is_locked, before = _has_wal(path), _file_version(path)
    try:
        yield
    finally:
        if not is_locked and _file_version(path) != before:
            raise UnavailableError(f"the store at {location} changed while it was read; try again")


def _close_all(connections: list[Connection]) -> None:
    """Other threads may take connections from the list meanwhile."""
    with suppress(IndexError):
        while True:
            connection = connections.pop()
            # Or it would stay open in its pool.
            connection.detach()
            connection.close()


class SqliteStore(Store):
    has_one_writer = True
    _transaction = PreparedTransaction
    _driver_errors = (DBAPIError, sqlite3.Error)

    def __init__(self, address: str, *, upgrade: bool = True) -> None:
        if address == ":memory:":
            raise InvalidError("store must be a file; for a temporary store, use a file in a temporary folder")
        check_library()
        self.path = Path(address).expanduser().resolve()
        if str(self.path) in fork_safety.in_use_at_fork:
            raise UnavailableError(
                f"this process was forked while a thread was using the store at {self.path}, so SQLite can't open it "
                "here; fork at another moment, or start the process with spawn"
            )
        self._is_read_only = _is_unwritable(self.path)
        # The connection that was used last has the warmest page cache.
        reused = {"poolclass": QueuePool, "max_overflow": -1, "pool_use_lifo": True}
        pool = {"poolclass": NullPool} if self._is_read_only else reused
        engine = create_engine(URL.create("sqlite"), creator=self._connect, hide_parameters=True, **pool)
        super().__init__(engine, str(self.path))
        # Threads queue here rather than poll SQLite's lock, which sleeps between tries.
        self._writer = threading.Lock()
        # Holds the writers' connection between transactions.
        self._idle_writer: list[Connection] = []
        self._vectors = lru_cache(CACHED_WORKSPACES)(lambda workspace: VectorCache())
        self._postings = lru_cache(CACHED_WORKSPACES)(lambda workspace: PostingCache())
        try:
            self._create_file()
            self._prepare(upgrade)
        except BaseException:
            self.close()
            raise

    def _create_file(self) -> None:
        if self.path.is_dir():
            raise InvalidError(f"store {self.path} is a folder; name a file, such as {self.path / 'memory.db'}")
        try:
            # Opening and closing an existing file would drop the locks that this process holds on it.
            if not self.path.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.touch(mode=0o600, exist_ok=False)
        except OSError as error:
            if not self.path.is_file():
                raise UnavailableError(f"can't create the store at {self.path}: {error.strerror}") from None

    def _connect(self) -> sqlite3.Connection:
        if self._is_read_only:
            connection = _connect_read_only(self.path, _BUSY_TIMEOUT)
        else:
            connection = sqlite3.connect(
                self.path, timeout=_BUSY_TIMEOUT, isolation_level=None, check_same_thread=False
            )
        try:
            for setting in ("synchronous=FULL", "fullfsync=ON", "secure_delete=ON", "cache_size=-32768"):
                connection.execute(f"PRAGMA {setting}")
        except sqlite3.Error:
            connection.close()
            raise
        except UnicodeDecodeError:
            # SQLite's error message quotes the damaged bytes, and the driver can't decode them.
            connection.close()
            raise DamagedError("its schema is garbled", f"the store at {self.location}") from None
        return connection

    def _prepare(self, upgrade: bool) -> None:
        with self.connect(write=False) as connection:
            version = migrate.stored_format(connection, self.location)
            if not version and inspect(connection).get_table_names():
                raise InvalidError(f"{self.path} is another program's database; it was left untouched")
        if not self._is_read_only:
            with self.in_use():
                self._use_wal()
        if upgrade and version < migrate.FORMAT:
            with self.connect(write=True) as connection:
                migrate.upgrade(connection, self.location)
            for workspace in self.workspaces():
                self.pack(workspace)

    def pack(self, workspace: str) -> None:
        """Packs a backlog of rows into blocks, in short transactions."""
        has_more = True
        while has_more:
            with self.write(workspace) as tx:
                has_more = LENGTHS.pack(tx) | CODES.pack(tx)

    def _use_wal(self) -> None:
        # Changing the journal needs the file to itself, and fails rather than waits when processes race for it.
        deadline = time.monotonic() + _BUSY_TIMEOUT
        while True:
            try:
                with self.engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                return
            except OperationalError as error:
                if "locked" not in str(error.orig) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def begin(self, *, write: bool, snapshot: bool = True) -> AbstractContextManager[Connection]:
        return self._begin_write() if write and not self._is_read_only else self._begin_pooled(write=write)

    @contextmanager
    def _begin_pooled(self, *, write: bool) -> Iterator[Connection]:
        guard = _read_only_guard(self.path, self.location, write=write) if self._is_read_only else nullcontext()
        with guard, self.engine.connect() as connection:
            connection.begin()
            driver_of(connection).execute("BEGIN")
            yield connection

    @contextmanager
    def _begin_write(self) -> Iterator[Connection]:
        """All writes use one connection, because a commit empties the page cache of every other one."""
        with self._writer:
            idle = self._idle_writer
            try:
                connection = idle.pop()
            except IndexError:
                connection = self.engine.connect()
            try:
                connection.begin()
                driver_of(connection).execute("BEGIN IMMEDIATE")
                yield connection
            except BaseException:
                connection.close()
                raise
            idle.append(connection)
            if idle is not self._idle_writer:
                # The store was closed during this transaction.
                _close_all(idle)

    def close(self) -> None:
        idle, self._idle_writer = self._idle_writer, []
        _close_all(idle)
        super().close()

    def is_read_only(self) -> bool:
        return self._is_read_only

    def add_workspace(self, tx: Transaction) -> None:
        last = tx.run(select(func.max(workspaces.c.number))).scalar() or 0
        tx.insert(workspaces, [vars(WorkspaceState(number=last + 1))])

    def index(self, tx: Transaction, added: Sequence[Passage]) -> None:
        fts.extend(tx, added)
        if added and (added[0].id - 1) // blocks.SIZE != added[-1].id // blocks.SIZE:
            LENGTHS.pack(tx)

    def unindex(self, tx: Transaction, removed: Sequence[Passage]) -> None:
        fts.remove(tx, removed)
        for packed in (LENGTHS, CODES):
            packed.remove(tx, [passage.id for passage in removed])
        note_removed(tx, [passage.id for passage in removed])

    def index_vectors(self, tx: Transaction) -> None:
        CODES.pack(tx)

    def unindex_vectors(self, tx: Transaction) -> None:
        CODES.clear(tx)

    def expect_vectors(self, dimensions: int) -> None:
        """The cache takes any width."""

    def frequencies(self, tx: Transaction, terms: Sequence[str]) -> dict[str, int]:
        return {term: len(postings.ids) for term, postings in self._postings(tx.workspace).postings(tx, terms).items()}

    def expect_search(self, tx: Transaction, selection: Selection) -> None:
        """Nothing is prefetched on SQLite."""

    def matching(
        self,
        tx: Transaction,
        weights: Mapping[str, float],
        selection: Selection,
        limit: int,
        without: Collection[str] = (),
    ) -> list[int]:
        ranking = tx.cached(tuple(weights.items()), lambda: self._postings(tx.workspace).scores(tx, weights))
        return self._best(tx, ranking, selection, limit, without)

    def nearest(
        self, tx: Transaction, query: Vector, selection: Selection, limit: int, without: Collection[str] = ()
    ) -> list[int]:
        ranking = tx.cached(query.tobytes(), lambda: self._vectors(tx.workspace).ranking(tx, query))
        return self._best(tx, ranking, selection, limit, without)

    def _best(
        self, tx: Transaction, ranking: Ranking, selection: Selection, limit: int, without: Collection[str]
    ) -> list[int]:
        if without:
            is_allowed = np.ones(tx.state.last_passage + 1, np.bool_)
            for postings in self._postings(tx.workspace).postings(tx, without).values():
                # Another thread may have brought the cache past this reader's snapshot.
                is_allowed[postings.ids[postings.ids < len(is_allowed)]] = False
            ranking = Restricted(ranking, np.flatnonzero(is_allowed))
        return best_selected(tx, ranking, selection, limit, self._knowledge_passages(tx, selection))

    def _knowledge_passages(self, tx: Transaction, selection: Selection) -> Ids | None:
        """Returns the ids of all knowledge passages, or None if the search is for episodes."""
        if not selection.kinds:
            return None
        postings = self._postings(tx.workspace).postings(tx, [fts.KNOWLEDGE_TERM])
        return postings[fts.KNOWLEDGE_TERM].ids if postings else fts.numbers(None)

    def scrub(self, *, rewrite: bool) -> list[str]:
        with self.connect(write=True) as connection:
            fts.merge(connection)
        # A deleted row stays in the write-ahead log until a checkpoint.
        with self.in_use(), self._writer, self.engine.connect() as connection:
            if rewrite:
                # `secure_delete` zeroes a deleted row, but not the stale copies left when pages were rebalanced.
                connection.exec_driver_sql("VACUUM")
            connection.exec_driver_sql(f"PRAGMA busy_timeout={_CHECKPOINT_TIMEOUT * 1000}")
            try:
                is_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout={_BUSY_TIMEOUT * 1000}")
        notice = "A reader held the store, so the erased bytes stay until every process has closed it."
        return [notice] if is_blocked else []

    def back_up(self, destination: str) -> None:
        target = Path(destination).expanduser().resolve()
        # A log beside the target means that it is a store in use, and would be replayed over the copy.
        if target == self.path or target.with_name(f"{target.name}-wal").exists():
            raise InvalidError(f"{target} is a store that is in use; name another file")
        try:
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=".erstwhile-") as folder:
                partial = Path(folder, "backup.db")
                partial.touch(mode=0o600)
                with self.in_use(), self.engine.connect() as connection:
                    connection.exec_driver_sql("VACUUM INTO ?", (str(partial),))
                with partial.open("rb+") as written:
                    os.fsync(written.fileno())
                partial.replace(target)
        except OSError as error:
            raise UnavailableError(f"can't write {target}: {error.strerror}") from None
