"""A run on a server, driven over its WebSocket."""

import asyncio
import json
from contextlib import suppress
from itertools import count
from typing import Any

from erstwhile.errors import DeniedError, ErstwhileError, UnavailableError, error_of
from erstwhile.model.fields import JsonObject
from erstwhile.model.runs import Run

PATH = "/v1/agent"


class Socket:
    def __init__(self, url: str) -> None:
        self._url = f"ws{url.removeprefix('http')}" if url.startswith("http") else url
        self._url = self._url.rstrip("/").removesuffix(PATH) + PATH
        self._ids = count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._frames: asyncio.Queue[str] = asyncio.Queue()
        self._tasks: list[asyncio.Task[None]] = []
        self._gone: ErstwhileError | None = None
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

    async def call(self, method: str, params: JsonObject) -> Any:
        if self._gone:
            raise self._gone
        id = next(self._ids)
        self._waiting[id] = asyncio.get_running_loop().create_future()
        self._frames.put_nowait(json.dumps({"id": id, "method": method, "params": params}))
        return await self._waiting[id]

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
                elif (future := self._waiting.pop(frame.get("id"), None)) and not future.done():
                    future.set_exception(error_of(frame)) if "error" in frame else future.set_result(frame["result"])
        lost = UnavailableError(f"the connection to {self._url} was lost")
        self._gone = DeniedError(f"this run has ended: {self.record.error}") if self.record else lost
        for future in self._waiting.values():
            if not future.done():
                future.set_exception(self._gone)
