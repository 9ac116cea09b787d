"""Running an agent from start to end, and replaying a run."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from traceback import extract_tb
from typing import Any

from erstwhile.agent import manifest
from erstwhile.agent import replay as replaying
from erstwhile.agent.context import Context
from erstwhile.agent.definition import Agent, AgentSource, Handler, as_agent
from erstwhile.agent.dispatcher import Dispatcher
from erstwhile.agent.run_state import GRACE_SECONDS, Host, LiveRun, in_thread
from erstwhile.agent.values import as_json, described
from erstwhile.async_memory import AsyncMemory
from erstwhile.backends.local import Local
from erstwhile.config import ConfigSource, load_config
from erstwhile.errors import ErstwhileError, InvalidError, quoted
from erstwhile.filesystem.permissions import Denial
from erstwhile.memory import Memory
from erstwhile.text.passages import compact_json
from erstwhile.types.base import JsonObject, byte_size, plain_arguments
from erstwhile.types.runs import Replay, Run, RunStatus

logger = logging.getLogger("erstwhile.agent")


async def begin(host: Host, agent: Agent, input: Any, scope: str | None) -> LiveRun:
    """Bad input is refused before there is a run."""
    checked = manifest.checked_input(as_json({} if input is None else input, "input"), agent.manifest.inputs)
    run = LiveRun(host, agent, checked, scope, None)
    await in_thread(run.begin)
    return run


class Driver:
    """Opens and ends a run that has begun, on behalf of a handler, a client in this process, or a WebSocket."""

    def __init__(self, run: LiveRun) -> None:
        self.run = run
        self.dispatcher = Dispatcher(run, drive)

    async def open(self) -> JsonObject:
        """Starts its tools and its clock, and gives what ctx holds from the start."""
        run = self.run
        run.start_the_clock()
        run.check()
        await self.dispatcher.open()
        return {"run_id": run.id, "parent_run_id": run.parent and run.parent.id, "input": run.input, **run.setting}

    async def complete(self, output: Any) -> Run:
        try:
            plain = as_json(output, "the output")
            plain_arguments(Run, {"output": plain}, self.run.host.config.limits)
            size = byte_size(compact_json(plain))
            self.run.host.config.limits.check("content_bytes", size, f"the output, at {size:,} bytes,")
            manifest.check_output(plain, self.run.agent.manifest.outputs)
            # A handler that blocked may be past its time without having been told.
            self.run.check()
        except ErstwhileError as error:
            return await self.end("failed", str(error))
        return await self.end("completed", None, plain)

    async def end(self, status: RunStatus, error: str | None, output: Any = None) -> Run:
        """Runs to its end even if the caller is cancelled meanwhile."""

        async def close() -> Run:
            await self.dispatcher.close()
            return await in_thread(partial(self.run.end, status, error, output))

        closing = asyncio.create_task(close())
        try:
            return await asyncio.shield(closing)
        except asyncio.CancelledError:
            await asyncio.wait([closing])
            raise


async def drive(run: LiveRun) -> Run:
    """Calls the handler, and cancels it when the run is stopped."""
    driver, handler = Driver(run), run.agent.handler
    assert handler
    work = asyncio.create_task(_handled(driver, handler))
    halted = asyncio.create_task(run.halted.wait())
    try:
        await asyncio.wait([work, halted], return_when=asyncio.FIRST_COMPLETED)
    except asyncio.CancelledError:
        run.stop("cancelled", "it was interrupted")
        await _wound_up(driver, work)
        raise
    finally:
        halted.cancel()
    return await _wound_up(driver, work)


async def _handled(driver: Driver, handler: Handler) -> tuple[Any, BaseException | None]:
    try:
        ctx = Context(driver.dispatcher, await driver.open())
        return await handler(ctx, ctx.input), None
    except (Exception, SystemExit) as error:  # noqa: BLE001 - the handler is the user's own code
        return None, error


async def _wound_up(driver: Driver, work: asyncio.Task[tuple[Any, BaseException | None]]) -> Run:
    if not work.done():
        work.cancel()
        await asyncio.wait([work], timeout=GRACE_SECONDS)
    if not work.done() or work.cancelled():
        return await driver.end("cancelled", "its handler was cancelled")
    output, error = work.result()
    if error is None:
        return await driver.complete(output)
    if not (driver.run.halt or driver.run.host.is_served):
        logger.debug("%s failed.", driver.run.agent.manifest.name, exc_info=error)
    return await driver.end(
        "failed", str(error) if isinstance(error, Denial) else described(error) + _place(error, driver.run)
    )


def _place(error: BaseException, run: LiveRun) -> str:
    """The last line of the agent's own code that the error passed through."""
    own = [
        frame
        for frame in extract_tb(error.__traceback__)
        if run.agent.folder and frame.filename.startswith(str(run.agent.folder))
    ]
    return f" (at {own[-1].filename.removeprefix(str(run.agent.folder))[1:]}:{own[-1].lineno})" if own else ""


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
        return await drive(await begin(host_of(own, folder), loaded, input, scope))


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
