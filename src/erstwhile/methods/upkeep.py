"""The methods for the queue and the indexes."""

import time
from collections.abc import Callable

from erstwhile.methods.base import Methods
from erstwhile.model.status import Backlog, Checked, Status
from erstwhile.tools import maintenance

_FLUSH_SLICE_SECONDS = 1.0


class UpkeepMethods(Methods):
    def flush(self, timeout: float | None = None, progress: Callable[[Backlog], None] | None = None) -> Backlog:
        """Waits until everything stored so far is enriched or has failed once more, and returns what is left."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        through = None
        while True:
            seconds = max(0.0, min(_FLUSH_SLICE_SECONDS, deadline - time.monotonic()))
            left = self._run(maintenance.flush, seconds=seconds, through=through)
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
