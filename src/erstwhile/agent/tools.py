"""The tools of one run (built in, Python functions and MCP servers), and the one path that calls them."""

import asyncio
import inspect
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_type_hints

from pydantic import ConfigDict, PydanticUserError, create_model

from erstwhile import operations
from erstwhile.agent import manifest
from erstwhile.agent.files import Workbench
from erstwhile.agent.manifest import McpServer
from erstwhile.agent.run_state import LiveRun, in_thread
from erstwhile.agent.values import as_json, described, failure, status_of
from erstwhile.errors import (
    DeniedError,
    ErstwhileError,
    InvalidError,
    NotFoundError,
    UnavailableError,
    quoted,
    suggestion,
)
from erstwhile.filesystem.permissions import Denial
from erstwhile.operations import model_calls
from erstwhile.operations.base import Operation
from erstwhile.providers.http import streaming_client
from erstwhile.types.base import Arguments, JsonObject, parse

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
        from mcp import StdioServerParameters
        from mcp.client.streamable_http import streamable_http_client

        server = self._server
        if server.command:
            return StdioServerParameters(
                command=server.command, args=server.args, env=server.env or None, cwd=self._folder
            )
        http = await stack.enter_async_context(streaming_client(server.headers))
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


logger = logging.getLogger("erstwhile")

_GROUPS = (*operations.AGENT_GROUPS, "notes")
# With no allow list, a context offers only these of our tools and their arguments, since schemas cost tokens.
_OFFERED_UNASKED = {
    "memory_recall": ("query", "k"),
    "memory_remember": ("content", "type", "key"),
    "experience_learn": ("content", "when_to_use"),
}


def _only(tool: Tool, fields: Sequence[str]) -> JsonObject:
    known = tool.parameters()["properties"]
    return {"type": "object", "properties": {name: known[name] for name in fields}, "required": list(fields[:1])}


class Toolbox:
    def __init__(self, run: LiveRun, workbench: Workbench) -> None:
        self._run = run
        self._workbench = workbench
        self._connections: list[McpConnection] = []
        self._tools: dict[str, Tool] = {}

    async def open(self, agents: Sequence[Tool]) -> None:
        run = self._run
        servers = run.agent.manifest.mcp_servers.items()
        self._connections = [McpConnection(name, server, run.agent.folder) for name, server in servers]
        served = [tool for connection in self._connections for tool in await connection.tools()]
        outside = [
            tool if tool.read_only else replace(tool, call=partial(self._workbench.track, tool.call))
            for tool in [*map(function_tool, run.agent.functions), *served]
        ]
        folder = [self._folder_tool(name, *how) for name, how in self._workbench.tools().items()]
        ours = [
            self._memory_tool(one) for one in operations.chosen(_GROUPS) if operations.is_offered(one, run.host.config)
        ]
        for tool in [*outside, *agents, *folder, *ours]:
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise InvalidError(f"two tools are called {quoted(tool.name)}")
        manifest.check_deny_list(run.agent.manifest, [*self._tools, *operations.OPERATIONS])
        # A parent names the tools of its children too, so a name that it doesn't have is no error.
        if not run.agent.manifest.agents and (
            idle := manifest.idle_patterns(run.agent.manifest, [*self._tools, *operations.OPERATIONS])
        ):
            logger.warning("%s: no tool of its own matches %s.", run.agent.manifest.name, ", ".join(map(quoted, idle)))

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections))

    def _folder_tool(self, method: str, model: type[Arguments], work: Callable[[Any], Any]) -> Tool:
        async def call(arguments: JsonObject) -> Any:
            return await in_thread(partial(work, parse(model, arguments)))

        def parameters() -> JsonObject:
            return {
                key: value for key, value in model.model_json_schema().items() if key not in ("title", "description")
            }

        return Tool(manifest.plain_name(method), inspect.getdoc(model) or "", parameters, call, "folder")

    def _memory_tool(self, operation: Operation[Any, Any]) -> Tool:
        return Tool(
            operation.name,
            operation.description,
            partial(model_calls.input_schema, operation),
            partial(self.operate, operation),
            "memory",
            operation.destructive,
        )

    async def operate(self, operation: Operation[Any, Any], arguments: JsonObject) -> JsonObject:
        run = self._run
        try:
            model_calls.check(operation, arguments)
        except DeniedError as error:
            raise Denial(str(error), "operators_only") from None
        arguments = manifest.confined(arguments, run.id, run.scope, "scope" in operation.input.model_fields)
        if run.id in (arguments.get("memoryId"), arguments.get("memory_id"), arguments.get("stream")):
            await run.host.call("runs_emit", {"id": run.id})
        reply = await run.host.call(operation.name, arguments)
        if operation.name == "experience_retrieve":
            run.journal.assembled(None, [one["id"] for one in reply["retrieved_memory"]])
        return reply

    def available(self) -> list[Tool]:
        has_folder = self._run.host.folder is not None
        return [
            tool for tool in self._tools.values() if not self._refusal(tool) and (has_folder or tool.kind != "folder")
        ]

    def offered(self) -> list[Tool]:
        if self._run.agent.manifest.tools.allow is not None:
            return sorted(
                self.available(),
                key=lambda tool: (tool.kind == "memory", tool.name != "memory_recall" and tool.kind == "memory"),
            )
        ours = {tool.name: tool for tool in self.available() if tool.kind == "memory"}
        brief = [
            replace(ours[name], parameters=partial(_only, ours[name], fields))
            for name, fields in _OFFERED_UNASKED.items()
            if name in ours
        ]
        return [*(tool for tool in self.available() if tool.kind != "memory"), *brief]

    def _refusal(self, tool: Tool) -> Denial | None:
        return manifest.refusal(tool.name, self._run.lineage, destructive=tool.destructive)

    def find(self, name: str) -> Tool:
        """Raises a Denial for a tool that this run may not use."""
        plain = manifest.plain_name(name)
        # A tool of a server may go by its own name, if no other server has one so called.
        servers = self._run.agent.manifest.mcp_servers
        served = [
            self._tools[full] for server in servers if (full := f"{manifest.plain_name(server)}_{plain}") in self._tools
        ]
        if tool := self._tools.get(plain) or (served[0] if len(served) == 1 else None):
            if denial := self._refusal(tool):
                raise denial
            return tool
        if plain in operations.OPERATIONS and operations.is_offered(operations.find(plain), self._run.host.config):
            raise Denial(f"{quoted(name)} is for whoever looks after the store, not for runs", "not_for_runs")
        raise manifest.refusal(plain, self._run.lineage) or NotFoundError(
            f"the tool {quoted(name)} is unknown; {suggestion(name, [tool.name for tool in self.offered()])}"
        )

    async def call(self, name: str, arguments: Any) -> Any:
        """A denial or a failure is returned, not raised."""
        self._run.spend(tool_calls=1)

        async def attempt() -> Any:
            try:
                tool = self.find(name)
                if not isinstance(arguments, dict):
                    raise InvalidError(f"the arguments must be a JSON object, not {quoted(arguments)}")
                return await tool.call(arguments)
            except ErstwhileError as error:
                self._run.check()
                return failure(error.code, str(error))

        plain = manifest.plain_name(name)
        return await self.traced(plain, arguments, attempt(), from_memory=plain in operations.OPERATIONS)

    async def traced(self, name: str, arguments: Any, work: Awaitable[Any], *, from_memory: bool = False) -> Any:
        run, reply = self._run, None
        started, id = run.journal.elapsed_ms(), run.journal.call_began(name, arguments)
        try:
            reply = await work
        except Denial as denial:
            reply = denial.reply()
        except ErstwhileError as error:
            reply = failure(error.code, str(error))
            raise
        finally:
            run.journal.call_ended(id, started, reply, from_memory=from_memory)
            status = status_of(reply)
            event = {"ok": "tool.completed", "denied": "tool.denied"}.get(status, "tool.failed")
            run.tell(
                event,
                tool=name,
                args=arguments,
                **({} if status == "ok" or reply is None else {"reason": reply["reason"]}),
            )
        return reply
