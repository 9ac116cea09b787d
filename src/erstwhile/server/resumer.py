"""Continuing suspended runs once their calls are decided.

The last decision marks its run as due, in the store, so it doesn't matter which process took the decision or whether
that process still lives. Servers may race for a run: only one claim succeeds.
"""

import logging
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from erstwhile.agent import own_runs
from erstwhile.agent.continuation import Continuation
from erstwhile.backends.local import Local
from erstwhile.errors import DeniedError, ErstwhileError
from erstwhile.operations.approvals import next_step
from erstwhile.store import runs
from erstwhile.store.runs import Due
from erstwhile.types.runs import Run

logger = logging.getLogger("erstwhile")

_POLL_SECONDS = 0.25
_RETRY_SECONDS = 30.0
_MAX_PROCESSES = 8
_SHUTDOWN_SECONDS = 20.0


class _Folders(NamedTuple):
    agent: Path
    working: Path
    children: Path | None


class Resumer:
    def __init__(self, local: Local, home: str | None = None) -> None:
        """With `home`, the server is one user's page for that workspace, and continues that user's own runs."""
        self._local = local
        self._home = home
        self._processes: dict[Due, subprocess.Popen[bytes]] = {}
        self._retry_at: dict[Due, float] = {}

    def notice(self, workspace: str, id: str) -> str | None:
        """What will continue a run, or None if it isn't suspended."""
        with self._local.store.read(workspace) as tx:
            row, is_due = runs.find(tx, id), runs.is_due(tx, id)
        if row is None or row.run.status != "suspended":
            return None
        run = row.run
        if run.parent_run_id or run.pending:
            return next_step(run)
        try:
            self._folders(workspace, run)
        except DeniedError as error:
            return f"This server won't continue the run, because {error}. {next_step(run)}"
        if is_due:
            return "Every call is decided, and this server is continuing the run."
        cause = "an attempt failed" if run.error else "its calls were decided in another store"
        return f"This server won't continue the run, because {cause}. {next_step(run)}"

    def _folders(self, workspace: str, run: Run) -> _Folders:
        """Raises DeniedError with the reason if this server may not or can't continue the run."""
        config, working = self._local.config, own_runs.working_folder(run)
        if run.by_scoped_key:
            raise DeniedError("a scoped key recorded it")
        if run.folder is None or working is None:
            raise DeniedError("its agent was defined in code, not in a folder")
        if run.usage.model_calls and config.llm is None:
            raise DeniedError("the run uses a language model, and the server's settings name none")
        if self._home:
            # The settings, and so the model that the run's text goes to, are those of one workspace's project.
            if workspace != self._home:
                raise DeniedError("`erstwhile ui` was started for another workspace")
            if not own_runs.includes(run):
                raise DeniedError("you did not run it on this machine")
            return _Folders(Path(run.folder), Path(working), None)
        agents, folder = _resolved(config.serving.agents), _resolved(config.serving.folders.get(workspace))
        agent = _resolved(run.folder)
        if not (agents and agent and agent.is_relative_to(agents)):
            raise DeniedError("its agent is not among the server's agents (--agents, or serving.agents)")
        if folder is None or folder != _resolved(working):
            raise DeniedError("it did not work in the workspace's folder (--folder, or serving.folders)")
        return _Folders(agent, folder, agents)

    @contextmanager
    def running(self, address: str, closing: threading.Event) -> Iterator[None]:
        """Continues due runs during the block. At its end, they get some time to finish, and are then left running."""
        if not (self._home or self._local.config.serving.agents):
            yield
            return
        address = str(self._local.files[0].resolve()) if self._local.files else address
        thread = threading.Thread(target=self._watch, args=(address, closing), name="erstwhile-resumer", daemon=True)
        thread.start()
        try:
            yield
        finally:
            closing.set()
            thread.join()
            deadline = time.monotonic() + _SHUTDOWN_SECONDS
            for process in self._processes.values():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(max(deadline - time.monotonic(), 0))

    def _watch(self, address: str, closing: threading.Event) -> None:
        while not closing.wait(_POLL_SECONDS):
            # The store may be down for a while.
            with suppress(ErstwhileError):
                self._poll(address)

    def _poll(self, address: str) -> None:
        for due, process in list(self._processes.items()):
            if (code := process.poll()) is not None:
                del self._processes[due]
                if code:
                    logger.error("The process that continued %s exited with code %d.", due.id, code)
        all_due, now = runs.due_everywhere(self._local.store), time.monotonic()
        self._retry_at = {due: self._retry_at[due] for due in all_due if self._retry_at.get(due, 0) > now}
        for due in all_due:
            if len(self._processes) < _MAX_PROCESSES and due not in self._retry_at and due not in self._processes:
                self._start(address, due)
                self._retry_at[due] = now + _RETRY_SECONDS

    def _start(self, address: str, due: Due) -> None:
        with self._local.store.read(due.workspace) as tx:
            row = runs.find(tx, due.id)
        try:
            if row:
                folders = self._folders(due.workspace, row.run)
                job = Continuation(address, self._local.config, self._home, due.workspace, due.id, *folders)
                self._processes[due] = job.start()
        except DeniedError:
            # Another server, or a person, may continue it.
            pass
        except OSError as error:
            logger.error("No process could be started to continue %s: %s", due.id, error.strerror)


def _resolved(folder: str | None) -> Path | None:
    """None unless the folder exists."""
    with suppress(OSError, ValueError, RuntimeError):
        if folder and (path := Path(folder).expanduser().resolve()).is_dir():
            return path
    return None
