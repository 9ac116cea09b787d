"""Running and replaying agents from Python."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from erstwhile.agent import driving, replaying
from erstwhile.agent.host import Host, in_thread
from erstwhile.agent.loading import AgentSource, as_agent
from erstwhile.async_memory import AsyncMemory
from erstwhile.config import ConfigSource, load_config
from erstwhile.errors import InvalidError, quoted
from erstwhile.local import Local
from erstwhile.memory import Memory
from erstwhile.model.runs import Replay, Run

Folder = str | os.PathLike[str] | None
AnyMemory = Memory | AsyncMemory | None


def memory_for_a_run(store: str | None = None, workspace: str | None = None, config: ConfigSource = None) -> Memory:
    """It leaves the language model to the run: a queued request would be outside its limits, and cut off at its end."""
    settings = load_config(config)
    memory = Memory(store, workspace, settings.model_copy(update={"background": False}))
    if settings.background and isinstance(memory._backend, Local):
        memory._backend.work_in_background(memory.workspace, with_language_model=False)
    return memory


@contextmanager
def opened(memory: AnyMemory) -> Iterator[Memory]:
    """The caller's memory, or else the default one for as long as it is needed."""
    with (
        nullcontext(memory.sync if isinstance(memory, AsyncMemory) else memory) if memory else memory_for_a_run() as own
    ):
        yield own


def host_of(memory: Memory, folder: Folder, when_stuck: Callable[[], None] = lambda: None) -> Host:
    path = Path(folder or ".").expanduser().resolve()
    if not path.is_dir():
        raise InvalidError(f"the workspace's folder {path} does not exist")
    backend = memory._backend
    return Host(
        memory.workspace,
        lambda operation, arguments: backend.run(memory.workspace, operation, arguments),
        memory.config,
        backend.llm,
        path,
        backend.files,
        when_stuck=when_stuck,
    )


async def run_async(
    agent: AgentSource,
    input: Mapping[str, Any] | None = None,
    *,
    memory: AnyMemory = None,
    folder: Folder = None,
    scope: str | None = None,
) -> Run:
    """Runs an agent to its end, and gives the record, whose `status` says how. Cancelling this cancels the run.

    Args:
        agent: Its folder, or an `Agent`.
        memory: Default: the store and workspace that the environment and the config name.
        folder: Where `ctx.files` works. Default: the current folder.
        scope: Keeps all that the run reads and writes to one scope.
    """
    loaded = as_agent(agent)
    if loaded.handler is None:
        raise InvalidError("this agent has no handler; to drive a run yourself, use a Client")
    with opened(memory) as own:
        return await driving.drive(await driving.begin(host_of(own, folder), loaded, input, scope))


def run(
    agent: AgentSource,
    input: Mapping[str, Any] | None = None,
    *,
    memory: AnyMemory = None,
    folder: Folder = None,
    scope: str | None = None,
) -> Run:
    """As `run_async`, for a program with no event loop."""
    return asyncio.run(run_async(agent, input, memory=memory, folder=folder, scope=scope))


async def replay_async(run_id: str, agent: AgentSource | None = None, *, memory: AnyMemory = None) -> Replay:
    """Runs a handler on a run's recorded replies, and says where it first does something else.

    By default it is the handler that now lies in the run's own folder.
    """
    with opened(memory) as own:
        record = await in_thread(lambda: own.get_run(run_id))
        is_remote = own.is_remote
    # A record is data. One from a server, which others write to, must not choose what code runs here.
    if agent is None and (record.folder is None or is_remote):
        raise InvalidError(f"name the agent that {quoted(run_id)} is to be replayed with (--agent FOLDER)")
    return await replaying.replay(record, record.steps, as_agent(agent or record.folder or ""))


def replay(run_id: str, agent: AgentSource | None = None, *, memory: AnyMemory = None) -> Replay:
    """As `replay_async`, for a program with no event loop."""
    return asyncio.run(replay_async(run_id, agent, memory=memory))
