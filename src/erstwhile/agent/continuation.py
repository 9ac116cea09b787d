"""Continuing a decided run in a process of its own, for a server.

An agent's code may block, exit or change the working folder, so it doesn't run in the server's process. The process
also outlasts a server that dies.
"""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from erstwhile.agent import runner
from erstwhile.agent.definition import Agent
from erstwhile.agent.run_state import Host
from erstwhile.backends.local import Local
from erstwhile.config import Config
from erstwhile.errors import ConflictError, ErstwhileError, UnavailableError
from erstwhile.operations import approvals, runs
from erstwhile.types.runs import Run


@dataclass(frozen=True)
class Continuation:
    """The caller has checked that this code may run, and in this folder."""

    address: str
    config: Config
    home: str | None
    workspace: str
    run_id: str
    agent: Path
    folder: Path
    # The only folder that children may come from.
    agents: Path | None

    def start(self) -> subprocess.Popen[bytes]:
        # With -P, no module comes from the current folder. The agent's output may hold content, so it is not logged.
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import main; main()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert process.stdin
        # The settings may hold keys, which other users could read in a command line.
        with suppress(BrokenPipeError), process.stdin as pipe:
            pickle.dump(self, pipe)
        return process


def main() -> None:
    job: Continuation = pickle.load(sys.stdin.buffer)
    with closing(Local(job.address, job.config, home=job.home)) as local, suppress(ConflictError):
        host = Host(
            job.workspace,
            partial(local.run, job.workspace),
            job.config,
            local.llm,
            job.folder,
            local.files,
            agents=job.agents,
            on_stuck=partial(os._exit, 1),
        )
        # Not asyncio.run, which at its end would wait for a task that ignores being cancelled.
        asyncio.new_event_loop().run_until_complete(_continue(job, host))


async def _continue(job: Continuation, host: Host) -> None:
    record: Run = host.run(runs.get_run, {"id": job.run_id, "limit": 1})
    try:
        os.chdir(job.folder)
        run = await runner.claim(host, Agent.load(job.agent), record, if_due=True)
    except (ConflictError, UnavailableError):
        raise
    except (ErstwhileError, OSError) as error:
        # Trying again wouldn't help, so the run stops being due and says why.
        usage = host.claim(record.id, if_due=True).usage.model_dump()
        host.run(approvals.suspend_run, {"id": record.id, "usage": usage, "error": f"it could not be resumed: {error}"})
        return
    signal.signal(signal.SIGTERM, lambda *_: run.stop("cancelled", "it was interrupted"))
    await runner.drive(run)
