"""A ctx for a program that owns its loop, in this process or over a server's WebSocket."""

import asyncio
import json
import os
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from itertools import count
from typing import Any, Self

from erstwhile.agent import runner
from erstwhile.agent.context import Context
from erstwhile.agent.definition import AgentSource, as_agent
from erstwhile.agent.members import OnDelta
from erstwhile.agent.runner import AnyMemory, Folder, local_host, use_memory
from erstwhile.agent.values import as_json, describe_error
from erstwhile.errors import DeniedError, ErstwhileError, InvalidError, UnavailableError, error_of
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import Run, RunStatus

AGENT_PATH = "/v1/agent"


class SocketChannel:
    def __init__(self, url: str) -> None:
        self._url = f"ws{url.removeprefix('http')}" if url.startswith("http") else url
        self._url = self._url.rstrip("/").removesuffix(AGENT_PATH) + AGENT_PATH
        self._ids = count(1)
        self._pending: dict[int, asyncio.Future[Any]] = {}
        self._listeners: dict[int, OnDelta] = {}
        self._frames: asyncio.Queue[str] = asyncio.Queue()
        self._tasks: list[asyncio.Task[None]] = []
        self._closed_error: ErstwhileError | None = None
        self.record: Run | None = None

    async def connect(self) -> None:
        try:
            from websockets.asyncio.client import connect
            from websockets.exceptions import WebSocketException
        except ImportError:
            raise UnavailableError('a client of a server needs the server extra: pip install ".[server]"') from None
        try:
            self._socket = await connect(self._url, max_size=None)
        except (OSError, WebSocketException) as error:
            raise UnavailableError(
                f"the server at {self._url} did not answer ({type(error).__name__}: {error})"
            ) from None
        self._tasks = [asyncio.create_task(self._receive()), asyncio.create_task(self._send())]

    async def close(self) -> None:
        await self._socket.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def call(self, method: str, params: JsonObject, on_delta: OnDelta | None = None) -> Any:
        if self._closed_error:
            raise self._closed_error
        id = next(self._ids)
        self._pending[id] = asyncio.get_running_loop().create_future()
        self._frames.put_nowait(json.dumps({"id": id, "method": method, "params": params}))
        if on_delta:
            self._listeners[id] = on_delta
        try:
            return await self._pending[id]
        finally:
            self._listeners.pop(id, None)

    def log(self, params: JsonObject) -> None:
        self._frames.put_nowait(json.dumps({"method": "log", "params": params}))

    async def _send(self) -> None:
        while True:
            await self._socket.send(await self._frames.get())

    async def _receive(self) -> None:
        from websockets.exceptions import ConnectionClosed

        with suppress(ConnectionClosed):
            async for text in self._socket:
                frame = json.loads(text)
                if frame.get("event") == "run.ended":
                    self.record = Run.model_validate(frame["run"])
                elif "delta" in frame:
                    if listener := self._listeners.get(frame["id"]):
                        listener(frame["delta"])
                elif (future := self._pending.pop(frame.get("id"), None)) and not future.done():
                    future.set_exception(error_of(frame)) if "error" in frame else future.set_result(frame["result"])
        lost = UnavailableError(f"the connection to {self._url} was lost")
        self._closed_error = DeniedError(f"this run has ended: {self.record.error}") if self.record else lost
        for future in self._pending.values():
            if not future.done():
                future.set_exception(self._closed_error)


class Client(Context):
    """Within `async with`, this is the ctx of a run. Leaving the block ends the run, unless `finish` has.

    Args:
        memory: A memory; or a server's URL, and then the run's tools, model and files are the server's.
        agent: A mapping with the keys of agent.yaml, an `Agent`, or an agent's folder.
        api_key: For a server. Default: `ERSTWHILE_API_KEY`.
    """

    def __init__(
        self,
        memory: AnyMemory | str = None,
        agent: AgentSource | None = None,
        input: Mapping[str, Any] | None = None,
        *,
        folder: Folder = None,
        scope: str | None = None,
        api_key: str | None = None,
    ) -> None:
        self._memory, self._agent, self._input = memory, as_agent(agent or {}), input
        self._folder, self._scope, self._key = folder, scope, api_key or os.environ.get("ERSTWHILE_API_KEY")
        self._stack = AsyncExitStack()
        self._session: runner.Driver | SocketChannel
        self.run: Run | None = None

    async def __aenter__(self) -> Self:
        try:
            await (self._open_remote(self._memory) if isinstance(self._memory, str) else self._open_local(self._memory))
        except BaseException:
            await self._stack.aclose()
            raise
        return self

    async def _open_local(self, memory: AnyMemory) -> None:
        host = local_host(self._stack.enter_context(use_memory(memory)), self._folder)
        self._session = driver = runner.Driver(await runner.begin(host, self._agent, self._input, self._scope))
        try:
            super().__init__(driver.dispatcher, await driver.open())
        except BaseException as error:
            await driver.end("failed", describe_error(error))
            raise

    async def _open_remote(self, url: str) -> None:
        if not url.startswith(("http://", "https://", "ws://", "wss://")):
            raise InvalidError("a Client takes a Memory, or a server's http(s):// URL")
        if self._folder or self._agent.functions:
            raise InvalidError("a run on a server has the server's folder and tools; report your own with tools.report")
        self._session = socket = SocketChannel(url)
        await socket.connect()
        self._stack.push_async_callback(socket.close)
        manifest = self._agent.manifest.model_dump(mode="json", exclude_defaults=True)
        start = {"key": self._key, "agent": manifest, "input": as_json(self._input, "input"), "scope": self._scope}
        super().__init__(socket, await socket.call("run.start", start))

    async def finish(self, output: Any = None) -> Run:
        """Ends the run with its output, and returns its record. An output that doesn't match fails the run."""
        return await self._end(output, None, "completed")

    async def _end(self, output: Any, error: str | None, status: RunStatus) -> Run:
        session = self._session
        if self.run is None and isinstance(session, SocketChannel):
            with suppress(DeniedError):
                params = {"output": as_json(output, "the output"), "error": error, "cancelled": status == "cancelled"}
                session.record = Run.model_validate(await session.call("run.finish", params))
            self.run = session.record
        elif self.run is None and isinstance(session, runner.Driver):
            self.run = await (session.end(status, error) if error else session.complete(output))
        if self.run is None:
            raise DeniedError("the server no longer accepts this run's calls")
        return self.run

    async def __aexit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        was_interrupted = isinstance(error, asyncio.CancelledError | KeyboardInterrupt)
        async with self._stack:
            if error is None:
                await self.finish()
                return
            # An error in ending the run must not hide the block's error.
            with suppress(ErstwhileError):
                await self._end(None, describe_error(error), "cancelled" if was_interrupted else "failed")
