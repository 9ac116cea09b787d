"""Taking a run from its start to an honest end."""

import asyncio
import logging
from functools import partial
from traceback import extract_tb
from typing import Any

from erstwhile.agent import contracts
from erstwhile.agent.context import Context
from erstwhile.agent.dispatcher import Dispatcher
from erstwhile.agent.host import Host, in_thread
from erstwhile.agent.live import GRACE_SECONDS, LiveRun
from erstwhile.agent.loading import Agent, Handler
from erstwhile.agent.values import as_json, described
from erstwhile.errors import ErstwhileError
from erstwhile.folder.bounds import Denial
from erstwhile.model.fields import JsonObject
from erstwhile.model.runs import Run, RunStatus
from erstwhile.model.validation import byte_size, plain_arguments
from erstwhile.text.flatten import compact_json

logger = logging.getLogger("erstwhile.agent")


async def begin(host: Host, agent: Agent, input: Any, scope: str | None) -> LiveRun:
    """Bad input is refused before there is a run."""
    checked = contracts.checked_input(as_json({} if input is None else input, "input"), agent.manifest.inputs)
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
            contracts.check_output(plain, self.run.agent.manifest.outputs)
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
