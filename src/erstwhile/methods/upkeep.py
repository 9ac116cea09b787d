"""The methods for the queue and the indexes."""

import time
from collections.abc import Callable
from functools import partial

from erstwhile.methods.base import Methods
from erstwhile.operations import maintenance
from erstwhile.providers.timeouts import BackgroundCall
from erstwhile.types.administration import Backlog, Checked, Scanned, Status

_FLUSH_SLICE_SECONDS = 1.0
# How long past its timeout a flush waits for the batch that it has begun.
_GRACE_SECONDS = 2.0
_STILL_AT_WORK = "The time ran out while a model was at work. Its batch is saved if it answers."


class UpkeepMethods(Methods):
    def flush(self, timeout: float | None = None, progress: Callable[[Backlog], None] | None = None) -> Backlog:
        """Waits until everything stored so far is enriched or has failed once more, and returns what is left."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        through = None
        while True:
            seconds = max(0.0, min(_FLUSH_SLICE_SECONDS, deadline - time.monotonic()))
            work = partial(self._run, maintenance.flush, seconds=seconds, through=through)
            call = BackgroundCall(work, join_at_exit=True) if timeout and not self.is_remote else None
            if call and not call.wait(deadline + _GRACE_SECONDS):
                now = self.status()
                return Backlog(pending=now.pending, failed=now.failed, notices=[_STILL_AT_WORK])
            left = call.result() if call else work()
            if progress:
                progress(left)
            if left.settled or time.monotonic() >= deadline:
                return Backlog(pending=left.pending, failed=left.failed, notices=left.notices)
            through = left.through

    def status(self) -> Status:
        return self._run(maintenance.status)

    def reindex(self) -> Backlog:
        """Switches the workspace to this process's model and rebuilds its indexes. `flush` waits for the vectors."""
        return self._run(maintenance.reindex)

    def check(self) -> Checked:
        """Checks the store's integrity, and the workspace's indexes against its log. It changes nothing."""
        return self._run(maintenance.check)

    def scan(self, *, confirm: bool = False) -> Scanned:
        """Lists where the workspace holds credentials, in all scopes. With `confirm`, masks them for good."""
        return self._run(maintenance.scan, confirm=confirm)
