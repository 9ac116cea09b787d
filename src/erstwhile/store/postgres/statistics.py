"""Refreshing the planner's statistics when a workspace has outgrown them.

Autovacuum waits until a tenth of a table has changed. Until then the planner takes a new workspace for one row, and
joins its rows in nested loops, in quadratic time.
"""

import threading
import time
from contextlib import suppress

from sqlalchemy import Table, text

from erstwhile.errors import UnavailableError
from erstwhile.store.base import Commit, Store
from erstwhile.store.schema import metadata

# Any plan is fast enough for fewer rows.
_MIN_ROWS = 256
_MAX_UNDERESTIMATE = 4
# Refreshing takes at most a tenth of the time of one connection.
_PAUSE_PER_SECOND = 9


class Statistics:
    """Checks a workspace each time that it doubles in size, in a thread that ends when none is left to check."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._pending: set[str] = set()
        self._thread: threading.Thread | None = None
        self._hurry = threading.Event()

    def on_commit(self, commit: Commit) -> None:
        before, after = commit.before, commit.after
        # Vectors are added after their passages, so they have a counter of their own.
        counters = [(before.last_passage, after.last_passage), (before.last_change, after.last_change)]
        if after.last_passage < _MIN_ROWS or all(old.bit_length() == new.bit_length() for old, new in counters):
            return
        with self._lock:
            self._pending.add(commit.workspace)
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, name="erstwhile-statistics", daemon=True)
                self._thread.start()

    def finish(self) -> None:
        """Waits for the pending checks, because a process that only imports has no later chance."""
        if thread := self._thread:
            self._hurry.set()
            thread.join()
            self._hurry.clear()

    def _run(self) -> None:
        while workspace := self._next():
            began = time.monotonic()
            with suppress(UnavailableError):
                for table in metadata.tables.values():
                    self._refresh(table, workspace)
            self._hurry.wait((time.monotonic() - began) * _PAUSE_PER_SECOND)

    def _next(self) -> str | None:
        with self._lock:
            if not self._pending:
                self._thread = None
                return None
            return self._pending.pop()

    def _refresh(self, table: Table, workspace: str) -> None:
        rows = f"SELECT 1 FROM {table.name} WHERE workspace = :ws"
        with self._store.read(workspace, snapshot=False) as tx:
            estimate = tx.scalars(text(f"EXPLAIN (FORMAT JSON) {rows}"))[0][0]["Plan"]["Plan Rows"]
            if tx.scalars(
                text(f"{rows} OFFSET :most LIMIT 1"), most=max(_MIN_ROWS, _MAX_UNDERESTIMATE * int(estimate))
            ):
                # For a role that doesn't own the table, this does nothing.
                tx.run(text(f"ANALYZE (SKIP_LOCKED) {table.name}"))
