"""Tools that aren't ours: Python functions, and those of MCP servers."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_type_hints

from pydantic import ConfigDict, PydanticUserError, create_model

from erstwhile.agent.host import in_thread
from erstwhile.agent.manifest import McpServer
from erstwhile.agent.values import as_json, described, failure
from erstwhile.errors import InvalidError, UnavailableError, quoted
from erstwhile.model.fields import JsonObject
from erstwhile.model.validation import parse

_CONNECT_SECONDS = 60
_CLOSE_SECONDS = 5


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Callable[[], JsonObject]
    call: Callable[[JsonObject], Awaitable[Any]]
    kind: Literal["own", "folder", "memory"] = "own"
    destructive: bool = False
    read_only: bool = False

    def schema(self) -> JsonObject:
        """As OpenAI's chat completions take it."""
        return {
            "type": "function",
            "function": {"name": self.name, "description": self.description, "parameters": self.parameters()},
        }


def function_tool(function: Callable[..., Any]) -> Tool:
    name = function.__name__
    try:
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {
            one.name: (hints.get(one.name, Any), ... if one.default is one.empty else one.default)
            for one in inspect.signature(function).parameters.values()
            if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        }
        model = create_model(name, __config__=ConfigDict(extra="forbid", protected_namespaces=()), **fields)
        schema = {key: value for key, value in model.model_json_schema().items() if key != "title"}
    except (PydanticUserError, NameError) as error:
        raise InvalidError(
            f"the tool {quoted(name)} has a parameter that JSON can't give: {str(error).partition(chr(10))[0]}"
        ) from None

    async def call(arguments: JsonObject) -> Any:
        given = vars(parse(model, arguments))
        try:
            result = await (
                function(**given) if inspect.iscoroutinefunction(function) else in_thread(lambda: function(**given))
            )
        except Exception as error:  # noqa: BLE001 - a tool's failure is for the model to read
            return failure("tool_failed", described(error))
        return as_json(result, "the result", or_repr=True)

    return Tool(name, " ".join((inspect.getdoc(function) or name).split()), lambda: schema, call)


class McpConnection:
    """The client is opened and closed in one task of its own, as its library requires."""

    def __init__(self, name: str, server: McpServer, folder: Path | None) -> None:
        self._name = name
        self._server = server
        self._folder = folder
        self._closing = asyncio.Event()
        self._ready: asyncio.Future[list[Tool]] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._hold())

    async def tools(self) -> list[Tool]:
        try:
            return await asyncio.wait_for(asyncio.shield(self._ready), _CONNECT_SECONDS)
        except TimeoutError:
            raise UnavailableError(f"the MCP server {quoted(self._name)} did not answer") from None

    async def close(self) -> None:
        self._closing.set()
        if not self._ready.done() or (await asyncio.wait([self._task], timeout=_CLOSE_SECONDS))[1]:
            self._task.cancel()
            await asyncio.wait([self._task], timeout=_CLOSE_SECONDS)

    async def _hold(self) -> None:
        from mcp import Client

        try:
            async with AsyncExitStack() as stack:
                client = await stack.enter_async_context(Client(await self._transport(stack)))
                listed, cursor = [], None
                while True:
                    page = await client.list_tools(cursor=cursor)
                    listed += page.tools
                    if not (cursor := page.next_cursor):
                        break
                self._ready.set_result([self._tool(client, one) for one in listed])
                await self._closing.wait()
        except Exception as error:  # noqa: BLE001 - the transports' errors share no base class
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            if not self._ready.done():
                self._ready.set_exception(
                    UnavailableError(f"the MCP server {quoted(self._name)} can't be used: {described(cause)}")
                )

    async def _transport(self, stack: AsyncExitStack) -> Any:
        import httpx2
        from mcp import StdioServerParameters
        from mcp.client.streamable_http import streamable_http_client

        server = self._server
        if server.command:
            return StdioServerParameters(
                command=server.command, args=server.args, env=server.env or None, cwd=self._folder
            )
        http = await stack.enter_async_context(
            httpx2.AsyncClient(headers=server.headers, timeout=httpx2.Timeout(30, read=None))
        )
        return streamable_http_client(server.url or "", http_client=http)

    def _tool(self, client: Any, listed: Any) -> Tool:
        async def call(arguments: JsonObject) -> Any:
            try:
                result = await client.call_tool(listed.name, arguments)
            except Exception as error:  # noqa: BLE001 - a tool's failure is for the model to read
                return failure("tool_failed", described(error))
            text = "\n".join(getattr(block, "text", None) or f"[{block.type}]" for block in result.content)
            if result.is_error:
                return failure("tool_failed", text)
            value = result.structured_content
            # Servers wrap a result that is no object.
            return (
                text
                if value is None
                else value["result"]
                if isinstance(value, dict) and value.keys() == {"result"}
                else value
            )

        name = re.sub(r"[^\w-]", "_", f"{self._name}_{listed.name}")
        read_only = bool(listed.annotations and listed.annotations.read_only_hint)
        destructive = bool(listed.annotations and listed.annotations.destructive_hint and not read_only)
        description = listed.description or listed.name
        return Tool(name, description, lambda: listed.input_schema, call, destructive=destructive, read_only=read_only)
