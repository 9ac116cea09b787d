"""When consolidation is due, and running it then."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Literal

from erstwhile.config import Config
from erstwhile.consolidation.running import Consolidation
from erstwhile.enrichment.worker import Worker
from erstwhile.store import Store, Transaction, schedules, strengths

# A program that has just opened its memory, or moved its clock, gets a moment to consolidate on its own terms.
GRACE_SECONDS = 2.0
# With many workspaces, each gets this long before the next has its turn.
_TURN_SECONDS = 30.0
_LOOK_EVERY_SECONDS = 60.0

Interval = timedelta | Literal["off"]


def next_run(tx: Transaction, interval: Interval) -> datetime | None:
    """One interval after the last run, or after the first episode was recorded."""
    last = schedules.last_run(tx) or strengths.first_unread_since(tx)
    try:
        return last + interval if last and interval != "off" else None
    except OverflowError:
        return None


def is_due(tx: Transaction, interval: Interval, now: datetime) -> bool:
    # A last run far in the future was timed by a wrong clock, and must not put off all later ones.
    due = next_run(tx, interval)
    return due is not None and interval != "off" and (due <= now or due - now > 2 * interval + timedelta(days=1))


class Schedule:
    """Consolidates one workspace, or all, as each falls due."""

    def __init__(
        self, store: Store, worker: Worker, config: Config, now: Callable[[], datetime], workspace: str | None
    ) -> None:
        self._store = store
        self._worker = worker
        self._config = config
        self._now = now
        self._workspace = workspace
        self._due: list[str] = []
        self._next_look = 0.0

    def round(self) -> bool:
        """Runs what was found due at the last look, and looks again."""
        interval = self._config.consolidation_interval
        if interval == "off" or time.monotonic() < self._next_look:
            return False
        due, self._due = self._due, []
        for workspace in due:
            self._run(workspace, interval)
        self._due = self._look(interval)
        # Looking at every workspace costs more than looking at one.
        idle = 0 if self._workspace else min(interval.total_seconds() / 4, _LOOK_EVERY_SECONDS)
        self._next_look = time.monotonic() + (GRACE_SECONDS if self._due else idle)
        return False

    def _run(self, workspace: str, interval: timedelta) -> None:
        now = self._now()
        run = Consolidation(
            self._store, workspace, self._config.retention, now, self._worker.open, time.monotonic() + _TURN_SECONDS
        )
        run.whole(lambda tx: is_due(tx, interval, now))

    def _look(self, interval: timedelta) -> list[str]:
        due, now = [], self._now()
        with self._worker.open():
            runs = {self._workspace: None} if self._workspace else schedules.last_runs(self._store)
        for workspace, last in runs.items():
            if last is None or not timedelta(0) <= now - last < interval:
                with self._worker.open(), self._store.read(workspace) as tx:
                    due += [workspace] if is_due(tx, interval, now) else []
        return due
