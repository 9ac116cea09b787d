"""The base classes of a store and its transactions, and the methods that each engine implements."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import (
    CTE,
    BigInteger,
    BindParameter,
    Column,
    Connection,
    CursorResult,
    Delete,
    Engine,
    Executable,
    Select,
    TableClause,
    TextClause,
    Update,
    bindparam,
    column,
    delete,
    event,
    insert,
    select,
    update,
    values,
)
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from erstwhile import fork_safety
from erstwhile.errors import UnavailableError
from erstwhile.store.columns import Vector
from erstwhile.store.errors import translate_error
from erstwhile.store.hidden_rows import without_hidden_rows
from erstwhile.store.schema import workspaces
from erstwhile.types.filters import ALL_SCOPES, Scopes, Selection
from erstwhile.types.search import Traits

logger = logging.getLogger("erstwhile")

Item = TypeVar("Item")
# A statement and its parameters.
Request = tuple[Executable, Mapping[str, Any]]

# Statements are built once, with this in place of the workspace's name.
WORKSPACE = bindparam("ws", type_=workspaces.c.workspace.type)

# The list parameter of an `IN` clause.
IN_LIST: BindParameter[Any] = bindparam("in_list", expanding=True)

_STATE = select(*(c for c in workspaces.c if c.name != "workspace")).where(workspaces.c.workspace == WORKSPACE)
_LOCKED_STATE = _STATE.with_for_update()
_SAVE_STATE = update(workspaces).where(workspaces.c.workspace == WORKSPACE)


@dataclass
class WorkspaceState:
    """A workspace's counters. A writer locks their row, which serialises the workspace's writes."""

    number: int = 0
    last_stream: int = 0
    last_position: int = 0
    last_passage: int = 0
    passages: int = 0
    passage_length: int = 0
    model: str | None = None
    dimensions: int | None = None
    # Rises when all vectors are dropped; `last_change` rises whenever some are added or removed.
    generation: int = 0
    last_change: int = 0
    # Change counters for trace sketches and for lessons, and the number of the last call added to the outbox.
    last_sketch: int = 0
    last_lesson: int = 0
    last_sent: int = 0
    last_run: int = 0
    # The `retention` settings of the processes that have written here, as JSON.
    retention: str | None = None
    # The codes of the languages other than English that have been indexed here, separated by spaces.
    languages: str = ""
    # The number of large erasures in progress.
    open_erasures: int = 0
    # Not 0 if something was erased since the store was last scrubbed.
    unscrubbed: int = 0
    # The last passage that `term_counts` covers.
    last_counted: int = 0

    @property
    def mean_length(self) -> float:
        """The mean length of a passage, and at least 1, so that BM25 can divide by it."""
        return max(self.passage_length / max(self.passages, 1), 1)


@dataclass(frozen=True)
class Commit:
    """A committed write transaction. Comparing the counters tells a subscriber what changed, without a query."""

    workspace: str
    before: WorkspaceState
    after: WorkspaceState


# Not frozen, which would make it five times slower to build.
@dataclass(slots=True)
class Passage:
    """A searchable span of an episode or a piece of knowledge."""

    id: int
    position: int
    start: int
    stop: int
    length: int
    heading: str
    terms: list[str]
    traits: Traits
    # Set for a turn of a conversation. The turns of one session have consecutive slots.
    conversation: int | None = None
    slot: int | None = None

    @property
    def words(self) -> frozenset[str]:
        """The words of the text. Numbers are left out, because texts from one template often differ only in them."""
        return frozenset(filter(str.isalpha, self.terms[: self.traits["body"]]))


class Transaction:
    """One consistent view of one workspace."""

    def __init__(self, store: "Store", connection: Connection, workspace: str, scopes: Scopes = ALL_SCOPES) -> None:
        self.store = store
        # Every search, listing and lookup on a caller's behalf is limited to these.
        self.scopes = scopes
        self.connection = connection
        self.workspace = workspace
        self.writes = False
        # The fields of `Provenance`, while a run's write is applied.
        self.provenance: dict[str, str] = {}
        self.memo: dict[Hashable, Any] = {}
        self._state: WorkspaceState | None = None

    @property
    def state(self) -> WorkspaceState:
        if self._state is None:
            rows = self.fetch(_STATE)
            self._state = WorkspaceState(*rows[0] if rows else ())
        return self._state

    @property
    def with_hidden_rows(self) -> "Transaction":
        """The same snapshot, with the rows that an erasure in progress hides from readers."""
        return self

    def cached(self, key: Hashable, compute: Callable[[], Item]) -> Item:
        """Computes a value once per snapshot and key. A write transaction caches nothing, because its view changes."""
        result: Item = self.memo[key] if key in self.memo else compute()
        if not self.writes:
            self.memo[key] = result
        return result

    def run(self, statement: Executable, **values: Any) -> CursorResult[*tuple[Any, ...]]:
        return self.connection.execute(statement, {"ws": self.workspace, **values})

    def scalars(self, statement: Executable, **values: Any) -> list[Any]:
        """Returns the first column of the statement's rows."""
        return list(self.run(statement, **values).scalars().all())

    def pairs(self, statement: Executable, **values: Any) -> dict[Any, Any]:
        """Returns a map from the statement's first column to its second."""
        return {row[0]: row[1] for row in self.run(statement, **values)}

    def run_each(self, statement: Executable, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            self.connection.execute(statement, [{"ws": self.workspace, **row} for row in rows])

    def fetch(self, statement: Select[*tuple[Any, ...]], **values: Any) -> Sequence[Sequence[Any]]:
        """Returns the rows of a statement that is built once and run often. An engine may have a faster path for it."""
        return self.run(statement, **values).all()

    def fetch_among(self, statement: Select[*tuple[Any, ...]], values: Iterable[object]) -> list[Sequence[Any]]:
        """Like `fetch`, for a statement with `IN_LIST`. Any number of values is allowed."""
        return [row for batch in batches(list(values)) for row in self.fetch(statement, in_list=batch)]

    def fetch_together(self, requests: Sequence[Request]) -> list[Sequence[Sequence[Any]]]:
        """The rows of each statement, in order. An engine may send them all in one round trip."""
        results = (
            self.fetch(statement, **values) if isinstance(statement, Select) else self.run(statement, **values)
            for statement, values in requests
        )
        return [
            (result.all() if result.returns_rows else []) if isinstance(result, CursorResult) else result
            for result in results
        ]

    def change(self, statement: Update | Delete | TextClause, **values: Any) -> None:
        """Like `fetch`, for a statement without a result. An engine may send it, and an insert, with the next one."""
        self.run(statement, **values)

    def insert(self, table: TableClause, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            self.connection.execute(insert(table), [{"workspace": self.workspace, **row} for row in rows])

    def delete_among(self, column: Column[Any], values: Sequence[object]) -> None:
        """Deletes the workspace's rows in which `column` has one of the values."""
        for batch in batches(values):
            self.run(delete(column.table).where(column.table.c.workspace == WORKSPACE, column.in_(batch)))

    @contextmanager
    def locked(self) -> Iterator[WorkspaceState]:
        """Locks the workspace's row, yields its counters as they were, and saves them at the end if they changed."""
        self.writes = True
        while not (rows := self.fetch(_LOCKED_STATE)):
            self.store.add_workspace(self)
        before, self._state = WorkspaceState(*rows[0]), WorkspaceState(*rows[0])
        yield before
        old = vars(before)
        if changed := {name: value for name, value in vars(self._state).items() if value != old[name]}:
            self.change(_SAVE_STATE, **changed)


class _ReadDuringErasure(Transaction):
    """A reader that doesn't see the rows which an erasure has yet to delete."""

    def __init__(self, whole: Transaction) -> None:
        super().__init__(whole.store, whole.connection, whole.workspace, whole.scopes)
        self._whole, self._state = whole, whole.state
        event.listen(self.connection, "before_cursor_execute", _hide_rows, retval=True)

    @property
    def with_hidden_rows(self) -> Transaction:
        return self._whole

    def run(self, statement: Executable, **values: Any) -> CursorResult[*tuple[Any, ...]]:
        return super().run(statement.execution_options(hides_rows=True), **values)


def _hide_rows(_: object, __: object, sql: str, parameters: object, context: Any, ___: bool) -> tuple[str, object]:
    return without_hidden_rows(sql) if context.execution_options.get("hides_rows") else sql, parameters


class Store(ABC):
    """A database that holds any number of workspaces. Safe to share between threads."""

    # Whether all workspaces share one write lock.
    has_one_writer = False
    # What to tell a caller about the erased bytes that `scrub` can't remove.
    erasure_notices: tuple[str, ...] = ()

    _transaction = Transaction
    _driver_errors: tuple[type[Exception], ...] = (DBAPIError,)

    def __init__(self, engine: Engine, location: str) -> None:
        self.engine = engine
        self.location = location
        self._is_location_hidden = False
        self._name = location
        self._subscribers: list[Callable[[Commit], None]] = []
        fork_safety.close_before_each_fork(self)

    def hide_location(self) -> None:
        """Keeps paths, hosts and the driver's messages out of the errors that a server's clients see."""
        self.location, self._is_location_hidden = "this server", True

    def subscribe(self, subscriber: Callable[[Commit], None]) -> None:
        """Calls `subscriber` after each write through this object, in the writer's thread and with no lock held."""
        self._subscribers.append(subscriber)

    def workspaces(self) -> list[str]:
        with self.connect(write=False) as connection:
            return sorted(connection.scalars(select(workspaces.c.workspace)))

    @contextmanager
    def read(self, workspace: str, scopes: Scopes = ALL_SCOPES, *, snapshot: bool = True) -> Iterator[Transaction]:
        """A single statement needs no `snapshot`, and then takes a single round trip."""
        with self.connect(write=False, snapshot=snapshot) as connection:
            tx = self._transaction(self, connection, workspace, scopes)
            yield _ReadDuringErasure(tx) if snapshot and tx.state.open_erasures else tx

    @contextmanager
    def write(self, workspace: str, scopes: Scopes = ALL_SCOPES) -> Iterator[Transaction]:
        """Opens a write transaction, which is either on disk when the block ends or rolled back."""
        with self._workspace_lock(workspace), self.connect(write=True) as connection:
            transaction = self._transaction(self, connection, workspace, scopes)
            with transaction.locked() as before:
                yield transaction
        commit = Commit(workspace, before, transaction.state)
        for subscriber in self._subscribers:
            subscriber(commit)

    def _workspace_lock(self, workspace: str) -> AbstractContextManager[None]:
        """An engine overrides this if its writers should queue before they take a connection."""
        return nullcontext()

    @contextmanager
    def connect(self, *, write: bool, snapshot: bool = True) -> Iterator[Connection]:
        with self.in_use(), self.begin(write=write, snapshot=snapshot) as connection:
            yield connection
            connection.commit()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Wraps every use of a connection. Delays any fork, and turns the driver's errors into `UnavailableError`."""
        try:
            with fork_safety.ForkGuard(self._name):
                yield
        except self._driver_errors as error:
            driver_error = getattr(error, "orig", error)
            if self._is_location_hidden:
                logger.warning("The store failed with %s.", type(driver_error).__name__)
                raise UnavailableError("the server can't use its store now") from error
            raise translate_error(driver_error, self.location) from error
        except PoolTimeoutError as error:
            raise UnavailableError(f"the store at {self.location} has no free connection") from error

    def is_available(self) -> bool:
        try:
            with self.read("", snapshot=False) as tx:
                tx.fetch(_STATE)
        except UnavailableError:
            return False
        return True

    def index_notices(self, tx: Transaction) -> list[str]:
        """Describes any index that the workspace should have, but lacks."""
        return []

    def finish_maintenance(self) -> None:  # noqa: B027 - only some engines have any
        """Waits for whatever the engine does in the background."""

    def close(self) -> None:
        """Closes the idle connections. A later use opens new ones."""
        self.engine.dispose()

    @abstractmethod
    def begin(self, *, write: bool, snapshot: bool = True) -> AbstractContextManager[Connection]:
        """A connection in an open transaction; for a reader, one that sees a single `snapshot` if it needs to."""

    @abstractmethod
    def is_read_only(self) -> bool:
        """Whether the store rejects this process's writes."""

    @abstractmethod
    def add_workspace(self, tx: Transaction) -> None:
        """Inserts the workspace's row, unless a racing writer just did."""

    @abstractmethod
    def index(self, tx: Transaction, added: Sequence[Passage]) -> None:
        """Called when passages are added, for an engine that doesn't update its indexes automatically."""

    @abstractmethod
    def unindex(self, tx: Transaction, removed: Sequence[Passage]) -> None: ...

    @abstractmethod
    def index_vectors(self, tx: Transaction) -> None:
        """Called after vectors are added."""

    @abstractmethod
    def unindex_vectors(self, tx: Transaction) -> None:
        """Called when all of the workspace's vectors are deleted."""

    @abstractmethod
    def expect_vectors(self, dimensions: int) -> None:
        """Called outside any transaction before vectors of this width are saved."""

    @abstractmethod
    def frequencies(self, tx: Transaction, terms: Sequence[str]) -> dict[str, int]:
        """For each term that occurs, the number of the workspace's passages that hold it."""

    @abstractmethod
    def expect_search(self, tx: Transaction, selection: Selection) -> object:
        """Reads whatever `matching` and `nearest` need to know about a selection, so that it can be prefetched."""

    @abstractmethod
    def matching(
        self,
        tx: Transaction,
        weights: Mapping[str, float],
        selection: Selection,
        limit: int,
        without: Collection[str] = (),
    ) -> list[int]:
        """The selected passages that best match the weighted terms, and hold none of the terms in `without`."""

    @abstractmethod
    def nearest(
        self, tx: Transaction, query: Vector, selection: Selection, limit: int, without: Collection[str] = ()
    ) -> list[int]:
        """The selected passages nearest to a vector: `limit` of them, if there are that many."""

    @abstractmethod
    def scrub(self, *, rewrite: bool) -> list[str]:
        """Removes the traces of deleted rows from disk. Returns a notice for whatever could not be removed."""

    @abstractmethod
    def back_up(self, destination: str) -> None:
        """Writes a consistent copy of the whole store to a file, atomically."""


def numbers_table(rows: Sequence[tuple[int, ...]], *names: str) -> CTE:
    """A table of numbers, so that one statement can run a subquery for each row."""
    return values(*(column(name, BigInteger) for name in names), name="numbers").data(rows).cte("numbers")


def batches(items: Sequence[Item], size: int = 5000) -> Iterator[Sequence[Item]]:
    """Splits a list into slices that fit in one statement's parameters."""
    return (items[start : start + size] for start in range(0, len(items), size))
