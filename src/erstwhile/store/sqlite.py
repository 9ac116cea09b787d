"""SQLite: one file, FTS5 for keywords, and vectors searched in memory."""

import json
import os
import sqlite3
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
from sqlalchemy import (
    URL,
    BigInteger,
    Connection,
    NullPool,
    QueuePool,
    Text,
    bindparam,
    column,
    create_engine,
    func,
    insert,
    inspect,
    literal_column,
    select,
    table,
)
from sqlalchemy.exc import OperationalError

from erstwhile import forking
from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.model.episodes import KNOWLEDGE_KINDS
from erstwhile.model.filters import Selection
from erstwhile.store import migrate, read_only
from erstwhile.store.base import WANTED, Passage, Store, Transaction, WorkspaceState
from erstwhile.store.columns import Vector
from erstwhile.store.schema import passages, workspaces
from erstwhile.store.selecting import EVERYTHING, selected_passages
from erstwhile.store.vector_cache import VectorCache, best, removals

_WAIT_SECONDS = 120
_CHECKPOINT_WAIT_SECONDS = 2

# All workspaces share one FTS5 table. A row's id holds the workspace's number above the passage's id, and each term
# starts with that number, so that a search reads, and counts, the postings of one workspace alone.
_PASSAGE_BITS = 40
_search = table("search", column("rowid", BigInteger), column("terms", Text), column("search", Text))
_vocabulary = table("search_terms", column("term", Text), column("doc", BigInteger))
_PASSAGE_ID = _search.c.rowid.bitwise_and(2**_PASSAGE_BITS - 1)
_MATCHES = (
    select(_PASSAGE_ID)
    .where(_search.c.search.op("MATCH")(bindparam("query")))
    .order_by(func.bm25(literal_column("search")), _search.c.rowid.desc())
    .limit(bindparam("most"))
)
_listed = func.json_each(bindparam("ids", type_=Text)).table_valued("value")
_FREQUENCIES = select(_vocabulary).where(_vocabulary.c.term.in_(WANTED))
_INDEX = insert(_search)
_LONGEST_SHORT_LIST = 5000


class SqliteStore(Store):
    def __init__(self, address: str) -> None:
        if address == ":memory:":
            raise InvalidError("store must be a file; for one that doesn't last, use a temporary folder")
        self.path = Path(address).expanduser().resolve()
        if str(self.path) in forking.torn:
            raise UnavailableError(
                f"this process was forked while a thread was using the store at {self.path}, so SQLite can't open it "
                "here; fork at another moment, or start the process with spawn"
            )
        self._is_read_only = read_only.applies(self.path)
        pool = {"poolclass": NullPool} if self._is_read_only else {"poolclass": QueuePool, "max_overflow": -1}
        engine = create_engine(URL.create("sqlite"), creator=self._connect, hide_parameters=True, **pool)
        super().__init__(engine, str(self.path))
        # Threads queue here rather than poll SQLite's lock, which sleeps between tries.
        self._writer = threading.Lock()
        self._caches: defaultdict[str, VectorCache] = defaultdict(VectorCache)
        try:
            self._create_file()
            self._prepare()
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
            return read_only.connect(self.path, _WAIT_SECONDS)
        connection = sqlite3.connect(self.path, _WAIT_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            for setting in ("synchronous=FULL", "fullfsync=ON", "secure_delete=ON", "cache_size=-32768"):
                connection.execute(f"PRAGMA {setting}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _prepare(self) -> None:
        with self.connect(write=False) as connection:
            found = migrate.stored_format(connection, self.location)
            if not found and inspect(connection).get_table_names():
                raise InvalidError(f"{self.path} is another program's database; it was left untouched")
        if not self._is_read_only:
            with self.in_use():
                self._use_wal()
        if found < migrate.FORMAT:
            with self.connect(write=True) as connection:
                migrate.upgrade(connection, self.location)

    def _use_wal(self) -> None:
        # Changing the journal needs the file to itself, and fails rather than waits when processes race for it.
        deadline = time.monotonic() + _WAIT_SECONDS
        while True:
            try:
                with self.engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                return
            except OperationalError as error:
                if "locked" not in str(error.orig) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextmanager
    def begin(self, *, write: bool) -> Iterator[Connection]:
        guard = read_only.guard(self.path, self.location, write=write) if self._is_read_only else nullcontext()
        with guard, self._writer if write else nullcontext(), self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection

    def add_workspace(self, tx: Transaction) -> None:
        last = tx.run(select(func.max(workspaces.c.number))).scalar() or 0
        tx.insert(insert(workspaces), [vars(WorkspaceState(number=last + 1))])

    def index(self, tx: Transaction, added: Sequence[Passage]) -> None:
        if added:
            tx.connection.execute(_INDEX, [search_row(tx, passage) for passage in added])

    def unindex(self, tx: Transaction, removed: Sequence[Passage]) -> None:
        if removed:
            tx.connection.execute(_INDEX, [search_row(tx, passage) | {"search": "delete"} for passage in removed])
            tx.insert(insert(removals), [{"change": tx.state.last_change, "passage": one.id} for one in removed])

    def expect_vectors(self, dimensions: int) -> None:
        """The cache takes any width."""

    def frequencies(self, tx: Transaction, terms: Sequence[str]) -> dict[str, int]:
        prefix = _prefix(tx)
        rows = tx.run(_FREQUENCIES, wanted=[prefix + term for term in terms])
        return {term.removeprefix(prefix): count for term, count in rows}

    def matching(self, tx: Transaction, weights: Mapping[str, float], selection: Selection, limit: int) -> list[int]:
        query = " OR ".join(f'"{_prefix(tx)}{term}"' for term in weights)
        if selection.types and selection.scope is None and not selection.kinds and 16 * limit <= _LONGEST_SHORT_LIST:
            # Checking a match costs more than ranking it, and one of seven types is seldom rare among the best.
            likely = self.matching(tx, weights, EVERYTHING, 16 * limit)
            passed = _selected_among(tx, selection, likely)
            if len(passed) >= limit or len(likely) < 16 * limit:
                return [id for id in likely if id in passed][:limit]
        if selection.kinds:
            query = f'({query}) AND "{_learned(tx)}"'
        statement = _MATCHES
        if selection != EVERYTHING:
            statement = statement.where(selected_passages(selection).where(passages.c.id == _PASSAGE_ID).exists())
        return list(tx.run(statement, query=query, most=limit).scalars().all())

    def nearest(self, tx: Transaction, query: Vector, selection: Selection, limit: int) -> list[int]:
        ids, scores = self._caches[tx.workspace].scores(tx, query)
        if selection == EVERYTHING:
            return best(ids, scores, limit)
        # Most filters pass most rows, so a short list is tried before all selected ids are read.
        length = min(4 * limit, _LONGEST_SHORT_LIST)
        while length <= _LONGEST_SHORT_LIST:
            likely = best(ids, scores, length)
            passed = _selected_among(tx, selection, likely)
            if len(passed) >= limit or len(likely) == len(ids):
                return [id for id in likely if id in passed][:limit]
            # Half as long again as the share that passed calls for.
            length = 3 * length * limit // (2 * max(len(passed), 1))
        allowed = np.isin(ids, list(tx.run(selected_passages(selection)).scalars()))
        return best(ids[allowed], scores[allowed], limit)

    def scrub(self, *, rewrite: bool) -> list[str]:
        # A deleted term stays in FTS5's segments until they are merged, and a deleted row in the write-ahead log.
        with self.connect(write=True) as connection:
            connection.execute(_INDEX, {"search": "optimize"})
        with self.in_use(), self._writer, self.engine.connect() as connection:
            if rewrite:
                # `secure_delete` zeroes a deleted row, but not the stale copies left when pages were rebalanced.
                connection.exec_driver_sql("VACUUM")
            connection.exec_driver_sql(f"PRAGMA busy_timeout={_CHECKPOINT_WAIT_SECONDS * 1000}")
            try:
                held_up = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout={_WAIT_SECONDS * 1000}")
        return ["A reader held the store, so the erased bytes stay until every process has closed it."] * bool(held_up)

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


def _selected_among(tx: Transaction, selection: Selection, ids: list[int]) -> set[int]:
    # Asked as a plain join, SQLite walks every passage rather than look these up.
    is_selected = selected_passages(selection).where(passages.c.id == _listed.c.value).exists()
    return set(tx.run(select(_listed.c.value).where(is_selected), ids=json.dumps(ids)).scalars().all())


def _prefix(tx: Transaction) -> str:
    return f"{tx.state.number}_"


def _learned(tx: Transaction) -> str:
    """A term that only knowledge holds, so that the index can pass over the episodes."""
    return f"{tx.state.number}+learned"


def search_row(tx: Transaction, passage: Passage) -> dict[str, object]:
    prefix = _prefix(tx)
    terms = " ".join([prefix + term for term in passage.terms])
    if passage.traits["type"] in KNOWLEDGE_KINDS:
        terms += f" {_learned(tx)}"
    return {"rowid": tx.state.number << _PASSAGE_BITS | passage.id, "terms": terms}
