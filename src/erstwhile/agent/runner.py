"""Running an agent from start to end, resuming it, and replaying a run."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from traceback import extract_tb
from typing import Any

from erstwhile.agent import own_runs, telemetry
from erstwhile.agent.context import Context
from erstwhile.agent.definition import Agent, AgentSource, Handler, as_agent
from erstwhile.agent.dispatcher import Dispatcher
from erstwhile.agent.files import RunFiles
from erstwhile.agent.journal import replay_run
from erstwhile.agent.run_state import GRACE_SECONDS, Host, LiveRun, in_thread
from erstwhile.agent.values import as_json, describe_error, validate_input, validate_output
from erstwhile.async_memory import AsyncMemory
from erstwhile.backends.local import Local
from erstwhile.config import ConfigSource, load_config
from erstwhile.errors import ConflictError, ErstwhileError, InvalidError, quoted
from erstwhile.filesystem.permissions import Denial
from erstwhile.memory import Memory
from erstwhile.operations import runs
from erstwhile.text.json_text import compact_json
from erstwhile.types.base import JsonObject, byte_size, plain_arguments
from erstwhile.types.runs import Replay, Run, RunStatus

logger = logging.getLogger("erstwhile.agent")
Folder = str | os.PathLike[str] | None
AnyMemory = Memory | AsyncMemory | None

_POLL_SECONDS = 0.5


async def begin(host: Host, agent: Agent, input: Any, scope: str | None) -> LiveRun:
    """Records a new run. Invalid input is rejected before the run exists."""
    valid_input = validate_input(as_json({} if input is None else input, "input"), agent.manifest.inputs)
    run = LiveRun(host, agent, valid_input, scope, None)
    await host.schedule(runs.start_run, valid_input, run.begin)
    return run


async def claim(host: Host, agent: Agent, record: Run, *, if_due: bool = False) -> LiveRun:
    """Takes over a suspended run. Raises ConflictError if a call is undecided, or if another process has the run."""
    _require_top_level(record)
    if agent.handler is None:
        raise InvalidError("a run is resumed by an agent with a handler")
    if agent.manifest.name != record.agent:
        raise InvalidError(f"{record.id} is a run of {quoted(record.agent)}, not of {quoted(agent.manifest.name)}")
    earlier = await in_thread(partial(host.claim, record.id, if_due=if_due))
    run = LiveRun(host, agent, earlier.input, earlier.scope, None, earlier)
    await in_thread(run.begin)
    return run


def _require_top_level(record: Run) -> None:
    if record.parent_run_id:
        raise InvalidError(f"{record.id} is a child, and continues with its parent; resume {record.parent_run_id}")


class Driver:
    """Opens and ends a run that has begun, on behalf of a handler, a client in this process, or a WebSocket."""

    def __init__(self, run: LiveRun, parent_files: RunFiles | None = None) -> None:
        self.run = run
        self.dispatcher = Dispatcher(run, drive, parent_files)

    async def open(self) -> JsonObject:
        """Starts the run's timer and tools, and returns the initial attributes of ctx."""
        run = self.run
        run.start_timer()
        run.check()
        await self.dispatcher.open()
        return {"run_id": run.id, "parent_run_id": run.parent and run.parent.id, "input": run.input, **run.setting}

    async def complete(self, output: Any) -> Run:
        try:
            json_output = as_json(output, "the output")
            plain_arguments(Run, {"output": json_output}, self.run.host.config.limits)
            size = byte_size(compact_json(json_output))
            self.run.host.config.limits.check("content_bytes", size, f"the output, at {size:,} bytes,")
            validate_output(json_output, self.run.agent.manifest.outputs)
            # A handler that blocked may have exceeded its time limit without being cancelled.
            self.run.check()
        except ErstwhileError as error:
            return await self.end("failed", str(error))
        return await self.end("completed", None, json_output)

    async def end(self, status: RunStatus, error: str | None, output: Any = None) -> Run:
        """Finishes ending the run even if the caller is cancelled."""

        async def close() -> Run:
            await self.dispatcher.close(error)
            record = await in_thread(partial(self.run.end, status, error, output))
            telemetry.end_run_span(self.dispatcher.span, record.status)
            return record

        closing = asyncio.create_task(close())
        try:
            return await asyncio.shield(closing)
        except asyncio.CancelledError:
            await asyncio.wait([closing])
            raise


async def drive(run: LiveRun, parent_files: RunFiles | None = None) -> Run:
    """Calls the handler, and cancels it when the run is stopped."""
    driver, handler = Driver(run, parent_files), run.agent.handler
    assert handler
    work = asyncio.create_task(_call_handler(driver, handler))
    stop_requested = asyncio.create_task(run.stop_requested.wait())
    try:
        await asyncio.wait([work, stop_requested], return_when=asyncio.FIRST_COMPLETED)
    except asyncio.CancelledError:
        run.stop("cancelled", "it was interrupted")
        await _finish(driver, work)
        raise
    finally:
        stop_requested.cancel()
    return await _finish(driver, work)


async def _call_handler(driver: Driver, handler: Handler) -> tuple[Any, BaseException | None]:
    try:
        with driver.dispatcher.span.as_parent():
            ctx = Context(driver.dispatcher, await driver.open())
            return await handler(ctx, ctx.input), None
    except (Exception, SystemExit) as error:  # noqa: BLE001 - the handler is the user's own code
        return None, error


async def _finish(driver: Driver, work: asyncio.Task[tuple[Any, BaseException | None]]) -> Run:
    if not work.done():
        work.cancel()
        await asyncio.wait([work], timeout=GRACE_SECONDS)
    if not work.done() or work.cancelled():
        return await driver.end("cancelled", "its handler was cancelled")
    output, error = work.result()
    if error is None:
        return await driver.complete(output)
    if not (driver.run.stop_reason or driver.run.host.is_served):
        logger.debug("%s failed.", driver.run.agent.manifest.name, exc_info=error)
    return await driver.end(
        "failed",
        str(error) if isinstance(error, Denial) else describe_error(error) + _error_location(error, driver.run),
    )


def _error_location(error: BaseException, run: LiveRun) -> str:
    """The last line of the agent's own code in the traceback."""
    if run.agent.folder:
        folder = str(run.agent.folder)
        for frame in reversed(extract_tb(error.__traceback__)):
            if frame.filename.startswith(folder):
                return f" (at {frame.filename.removeprefix(folder)[1:]}:{frame.lineno})"
    return ""


def open_run_memory(store: str | None = None, workspace: str | None = None, config: ConfigSource = None) -> Memory:
    """Background work skips the language model: its requests would evade the run's limits and be cut off at exit."""
    settings = load_config(config)
    memory = Memory(store, workspace, settings.model_copy(update={"background": False}))
    if settings.background and isinstance(memory._backend, Local):
        memory._backend.work_in_background(memory.workspace, with_language_model=False)
    return memory


@contextmanager
def use_memory(memory: AnyMemory) -> Iterator[Memory]:
    """Yields the caller's memory, or opens the default memory for the duration of the block."""
    if memory:
        yield memory.sync if isinstance(memory, AsyncMemory) else memory
    else:
        with open_run_memory() as default:
            yield default


def local_host(memory: Memory, folder: Folder, on_stuck: Callable[[], None] = lambda: None) -> Host:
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
        on_stuck=on_stuck,
    )


def _require_no_event_loop(function: str) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise RuntimeError(
        f"agent.{function} can't be called in a running event loop; use `await agent.{function}_async(...)`"
    )


async def run_async(
    agent: AgentSource,
    input: Mapping[str, Any] | None = None,
    *,
    memory: AnyMemory = None,
    folder: Folder = None,
    scope: str | None = None,
    wait: bool = False,
) -> Run:
    """Runs an agent until it ends or is suspended for an approval, and returns its record.

    Cancelling this call cancels the run.

    Args:
        agent: The agent's folder, or an `Agent`.
        memory: Default: the store and workspace that the environment and the config name.
        folder: Where `ctx.files` works. Default: the current folder.
        scope: Restricts what the run reads and writes to one scope.
        wait: If the run is suspended, waits for the decisions and resumes it, until it ends.
    """
    loaded = as_agent(agent)
    if loaded.handler is None:
        raise InvalidError("this agent has no handler; to drive a run yourself, use a Client")
    with use_memory(memory) as active_memory:
        host = local_host(active_memory, folder)
        record = await drive(await begin(host, loaded, input, scope))
        return await follow(host, agent, record, drive) if wait else record


def run(
    agent: AgentSource,
    input: Mapping[str, Any] | None = None,
    *,
    memory: AnyMemory = None,
    folder: Folder = None,
    scope: str | None = None,
    wait: bool = False,
) -> Run:
    """The blocking form of `run_async`."""
    _require_no_event_loop("run")
    return asyncio.run(run_async(agent, input, memory=memory, folder=folder, scope=scope, wait=wait))


async def follow(host: Host, agent: AgentSource, record: Run, execute: Callable[[LiveRun], Awaitable[Run]]) -> Run:
    """Resumes a run whenever its calls are all decided, until it ends, here or in another process."""
    while record.status in ("suspended", "running"):
        if record.status == "suspended" and not record.pending:
            with suppress(ConflictError):
                record = await execute(await claim(host, as_agent(agent), record))
                if record.error or record.status != "suspended":
                    break
        await asyncio.sleep(_POLL_SECONDS)
        record = await in_thread(partial(host.run, runs.get_run, {"id": record.id, "limit": 1}))
    return record


def recorded_agent(record: Run, agent: AgentSource | None, memory: Memory) -> AgentSource:
    # Others can write to a server's records, so such a record must not choose the code that runs here.
    if agent is None and (record.folder is None or memory.is_remote):
        raise InvalidError(f"name the agent that made the run {quoted(record.id)} (--agent FOLDER)")
    return agent or record.folder or ""


def to_resume(record: Run, agent: AgentSource | None, folder: Folder, memory: Memory) -> tuple[AgentSource, Folder]:
    """The agent and the working folder. A record that others may have written chooses neither."""
    _require_top_level(record)
    recorded = own_runs.working_folder(record)
    is_own_file = bool(memory._backend.files) and not record.by_scoped_key
    is_trusted = is_own_file or own_runs.includes(record)
    if agent is None and not (is_trusted and record.folder):
        raise InvalidError(f"name the agent that made the run {quoted(record.id)} (--agent FOLDER)")
    if folder is None and not is_trusted and recorded != str(Path.cwd()):
        raise InvalidError(f"name the folder to work in (--folder); the run worked in {quoted(recorded, 200)}")
    return agent or record.folder or "", folder or recorded


async def resume_async(
    run_id: str,
    agent: AgentSource | None = None,
    *,
    memory: AnyMemory = None,
    folder: Folder = None,
    wait: bool = False,
) -> Run:
    """Continues a suspended run whose calls have all been approved or rejected, and returns its record.

    The handler starts again, and the calls that it made before are answered from the run's record.

    Args:
        agent: Default: the folder of the run's agent. It is required for a run from another machine or user, unless
            the store is a file.
        folder: Default: the folder that the run worked in, on the same condition.
        wait: Waits for any decisions, now and later, until the run ends. Otherwise an undecided call is an error.
    """
    with use_memory(memory) as active_memory:
        record = await in_thread(lambda: active_memory.get_run(run_id))
        source, folder = to_resume(record, agent, folder, active_memory)
        host = local_host(active_memory, folder)
        if wait:
            return await follow(host, source, record, drive)
        return await drive(await claim(host, as_agent(source), record))


def resume(
    run_id: str,
    agent: AgentSource | None = None,
    *,
    memory: AnyMemory = None,
    folder: Folder = None,
    wait: bool = False,
) -> Run:
    """The blocking form of `resume_async`."""
    _require_no_event_loop("resume")
    return asyncio.run(resume_async(run_id, agent, memory=memory, folder=folder, wait=wait))


async def replay_async(run_id: str, agent: AgentSource | None = None, *, memory: AnyMemory = None) -> Replay:
    """Runs a handler on a run's recorded replies, and reports the first divergence.

    The default handler is the one that is now in the folder of the run's agent.
    """
    with use_memory(memory) as active_memory:
        record = await in_thread(lambda: active_memory.get_run(run_id))
        source = recorded_agent(record, agent, active_memory)
    return await replay_run(record, record.steps, as_agent(source))


def replay(run_id: str, agent: AgentSource | None = None, *, memory: AnyMemory = None) -> Replay:
    """The blocking form of `replay_async`."""
    _require_no_event_loop("replay")
    return asyncio.run(replay_async(run_id, agent, memory=memory))
