"""The WebSocket protocol for agents in any language: one run per connection, in JSON frames."""

import asyncio
import json
import logging
import time
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field
from starlette.websockets import WebSocket, WebSocketDisconnect

from erstwhile.agent import runner
from erstwhile.agent.definition import Agent
from erstwhile.agent.manifest import parse_manifest
from erstwhile.agent.members import Stream
from erstwhile.agent.run_state import Host
from erstwhile.agent.values import describe_error
from erstwhile.errors import DeniedError, ErstwhileError, InvalidError, RateLimitedError, UnauthenticatedError
from erstwhile.filesystem.permissions import Denial
from erstwhile.operations import runs
from erstwhile.server.service import RequestState, Service
from erstwhile.types.base import Arguments, JsonObject, Name, Scope, parse, plain_arguments
from erstwhile.types.runs import Run

logger = logging.getLogger("erstwhile")

_START_TIMEOUT = 10
_MAX_CONCURRENT_CALLS = 100


class _Frame(Arguments):
    id: int | str | None = None
    method: Name
    params: JsonObject = Field(default_factory=dict)


class _Start(Arguments):
    key: str | None = None
    agent: JsonObject | Name = Field(default_factory=dict)
    input: JsonObject = Field(default_factory=dict)
    scope: Scope = None


class _Finish(Arguments):
    output: Any = None
    error: str | None = None
    cancelled: bool = False


class Connection:
    def __init__(self, service: Service, socket: WebSocket) -> None:
        self._service = service
        self._socket = socket
        self._state = RequestState.of(socket.scope)
        self._calls: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        await self._socket.accept()
        with suppress(WebSocketDisconnect, TimeoutError):
            if driver := await self._start():
                await self._serve_run(driver)
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.close()

    async def _send(self, frame: JsonObject) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.send_text(json.dumps(frame))

    async def _receive(self) -> _Frame:
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        try:
            value = json.loads(message.get("text") or message.get("bytes") or "")
        except (ValueError, RecursionError):
            raise InvalidError("a frame must be one JSON object with id, method and params") from None
        return parse(_Frame, plain_arguments(_Frame, value, self._service.local.config.limits))

    async def _authorize(self) -> None:
        """Runs for every frame, so that a revoked key stops working at once."""
        service, state = self._service, self._state
        state.key = await service.authenticate(state.token)
        service.authorize(state, runs.start_run)
        if service.rate_limit.acquire(state.key.id, time.monotonic()):
            raise RateLimitedError(f"this key may make {service.local.config.serving.rate_limit:g} requests a second")

    async def _start(self) -> runner.Driver | None:
        id, driver = None, None
        try:
            frame = await asyncio.wait_for(self._receive(), _START_TIMEOUT)
            id = frame.id
            if frame.method != "run.start":
                raise UnauthenticatedError("the first frame must be run.start, with a key")
            start = parse(_Start, frame.params)
            self._state.token = start.key or self._socket.headers.get("authorization", "").partition(" ")[2].strip()
            await self._authorize()
            assert self._state.key
            scope = start.scope or self._state.key.scope
            driver = runner.Driver(await runner.begin(self._host(), _agent(start.agent), start.input, scope))
            await self._send({"id": id, "result": await driver.open()})
        except (ErstwhileError, Denial) as problem:
            error = DeniedError(str(problem)) if isinstance(problem, Denial) else problem
            if driver:
                await driver.end("failed", describe_error(error))
            await self._send({"id": id, "error": error.reply()["error"]})
            return None
        return driver

    def _host(self) -> Host:
        local, state = self._service.local, self._state
        assert state.key
        workspace, scope, serving = state.key.workspace, state.key.scope, local.config.serving
        # The workspace's folder holds the files of every scope's runs.
        shared_folder = serving.folders.get(workspace) if scope is None else None
        folder, agents = (Path(path).expanduser() if path else None for path in (shared_folder, serving.agents))
        return Host(
            workspace,
            partial(self._service.run_as, state.key),
            local.config,
            local.llm,
            folder,
            local.files,
            True,
            agents,
            queue=partial(self._service.schedule, workspace),
        )

    async def _serve_run(self, driver: runner.Driver) -> None:
        reader = asyncio.create_task(self._read(driver))
        stop_requested = asyncio.create_task(driver.run.stop_requested.wait())
        try:
            await asyncio.wait([reader, stop_requested], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (reader, stop_requested, *self._calls):
                task.cancel()
            record: Run = await driver.end("killed", "its client went away without finishing it")
        await self._send({"event": "run.ended", "run": record.model_dump(mode="json")})

    async def _read(self, driver: runner.Driver) -> None:
        with suppress(WebSocketDisconnect):
            while True:
                id = None
                try:
                    frame = await self._receive()
                    id = frame.id
                    await self._authorize()
                    if frame.method == "run.finish":
                        await self._send({"id": id, "result": await _finish_run(driver, parse(_Finish, frame.params))})
                        return
                    if len(self._calls) >= _MAX_CONCURRENT_CALLS:
                        raise RateLimitedError(f"a run may have {_MAX_CONCURRENT_CALLS} calls in progress")
                    self._calls.add(task := asyncio.create_task(self._handle_call(driver, frame)))
                    task.add_done_callback(self._calls.discard)
                except ErstwhileError as error:
                    await self._send({"id": id, "error": error.reply()["error"]})
                    if isinstance(error, UnauthenticatedError):
                        driver.run.stop("killed", "its key was revoked")

    async def _call(self, driver: runner.Driver, frame: _Frame) -> Any:
        """A streamed text is sent in `delta` frames, before the result."""
        if frame.method != "llm.stream" or frame.id is None:
            return await driver.dispatcher.call(frame.method, frame.params)
        stream = Stream(driver.dispatcher, frame.params)
        async with aclosing(aiter(stream)) as pieces:
            async for piece in pieces:
                await self._send({"id": frame.id, "delta": piece})
        return stream.reply

    async def _handle_call(self, driver: runner.Driver, frame: _Frame) -> None:
        try:
            reply = {"result": await self._call(driver, frame)}
        except ErstwhileError as error:
            reply = {"error": error.reply()["error"]}
        except Exception:
            logger.exception("A run's call failed with an internal error.")
            reply = {"error": {"code": "unavailable", "message": "the server had an internal error"}}
        if frame.id is not None or "error" in reply:
            await self._send({"id": frame.id} | reply)


def _agent(agent: JsonObject | str) -> Agent:
    manifest = parse_manifest({"name": agent} if isinstance(agent, str) else agent)
    if manifest.mcp_servers:
        raise DeniedError("a client can't have the server start programs or call addresses, so it takes no mcp_servers")
    if manifest.guardrails.exposed_paths:
        raise DeniedError("a client can't open the server's private files to itself; remove guardrails.exposed_paths")
    return Agent(manifest)


async def _finish_run(driver: runner.Driver, args: _Finish) -> JsonObject:
    if args.error or args.cancelled:
        run = await driver.end("cancelled" if args.cancelled else "failed", (args.error or "")[:4000])
    else:
        run = await driver.complete(args.output)
    return run.model_dump(mode="json")
