"""A run's tools: built-in tools, Python functions and MCP servers. Every call goes through `ToolRegistry`."""

import asyncio
import inspect
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_type_hints

from pydantic import ConfigDict, PydanticUserError, create_model

from erstwhile import operations
from erstwhile.agent import telemetry
from erstwhile.agent.definition import REQUIRES_APPROVAL
from erstwhile.agent.files import RunFiles
from erstwhile.agent.manifest import (
    STREAM_ARGUMENTS,
    McpServer,
    canonical_name,
    check_approval_list,
    check_deny_list,
    find_denial,
    requires_approval,
    restrict_arguments,
    unmatched_patterns,
)
from erstwhile.agent.run_state import LiveRun, in_thread
from erstwhile.agent.suspension import ChildSuspendedError
from erstwhile.agent.values import as_json, describe_error, failure, status_of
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
from erstwhile.operations.session import Write
from erstwhile.providers.http import streaming_client
from erstwhile.types.base import Arguments, JsonObject, parse

_CONNECT_TIMEOUT_SECONDS = 60
_CLOSE_TIMEOUT_SECONDS = 5
logger = logging.getLogger("erstwhile")
_GROUPS = (*operations.AGENT_GROUPS, "notes")
# With no allow list, a context offers only these memory tools and arguments, since schemas cost tokens.
_DEFAULT_MEMORY_TOOLS = {
    "memory_recall": ("query", "k"),
    "memory_remember": ("content", "type", "key"),
    "experience_learn": ("content", "when_to_use"),
}


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Callable[[], JsonObject]
    call: Callable[[JsonObject], Awaitable[Any]]
    kind: Literal["custom", "folder", "memory"] = "custom"
    destructive: bool = False
    read_only: bool = False
    requires_approval: bool = False
    # Raises if a call is certain to be rejected for its arguments.
    validate: Callable[[JsonObject], object] = field(default=lambda _: None)

    def schema(self) -> JsonObject:
        """The tool's definition in the format of OpenAI's chat completions."""
        return {
            "type": "function",
            "function": {"name": self.name, "description": self.description, "parameters": self.parameters()},
        }


def function_tool(function: Callable[..., Any]) -> Tool:
    name = function.__name__
    try:
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {
            parameter.name: (
                hints.get(parameter.name, Any),
                ... if parameter.default is parameter.empty else parameter.default,
            )
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        model = create_model(name, __config__=ConfigDict(extra="forbid", protected_namespaces=()), **fields)
        schema = {key: value for key, value in model.model_json_schema().items() if key != "title"}
    except (PydanticUserError, NameError) as error:
        raise InvalidError(
            f"the tool {quoted(name)} has a parameter that has no JSON schema: {str(error).partition(chr(10))[0]}"
        ) from None

    async def call(arguments: JsonObject) -> Any:
        keywords = vars(parse(model, arguments))
        try:
            result = await (
                function(**keywords)
                if inspect.iscoroutinefunction(function)
                else in_thread(lambda: function(**keywords))
            )
        except Exception as error:  # noqa: BLE001 - a tool's failure is for the model to read
            return failure("tool_failed", describe_error(error))
        return as_json(result, "the result", or_repr=True)

    return Tool(
        name,
        " ".join((inspect.getdoc(function) or name).split()),
        lambda: schema,
        call,
        requires_approval=getattr(function, REQUIRES_APPROVAL, False),
        validate=partial(parse, model),
    )


class McpConnection:
    """The MCP library requires the client to be opened and closed in the same task."""

    def __init__(self, name: str, server: McpServer, folder: Path | None) -> None:
        self._name = name
        self._server = server
        self._folder = folder
        self._closing = asyncio.Event()
        self._ready: asyncio.Future[list[Tool]] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._maintain_connection())

    async def tools(self) -> list[Tool]:
        try:
            return await asyncio.wait_for(asyncio.shield(self._ready), _CONNECT_TIMEOUT_SECONDS)
        except TimeoutError:
            raise UnavailableError(f"the MCP server {quoted(self._name)} did not answer") from None

    async def close(self) -> None:
        self._closing.set()
        if not self._ready.done() or (await asyncio.wait([self._task], timeout=_CLOSE_TIMEOUT_SECONDS))[1]:
            self._task.cancel()
            await asyncio.wait([self._task], timeout=_CLOSE_TIMEOUT_SECONDS)

    async def _maintain_connection(self) -> None:
        from mcp import Client

        try:
            async with AsyncExitStack() as stack:
                client = await stack.enter_async_context(Client(await self._transport(stack)))
                definitions, cursor = [], None
                while True:
                    page = await client.list_tools(cursor=cursor)
                    definitions += page.tools
                    if not (cursor := page.next_cursor):
                        break
                self._ready.set_result([self._tool(client, definition) for definition in definitions])
                await self._closing.wait()
        except Exception as error:  # noqa: BLE001 - the transports' errors share no base class
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            if not self._ready.done():
                self._ready.set_exception(
                    UnavailableError(f"the MCP server {quoted(self._name)} can't be used: {describe_error(cause)}")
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

    def _tool(self, client: Any, definition: Any) -> Tool:
        async def call(arguments: JsonObject) -> Any:
            try:
                result = await client.call_tool(definition.name, arguments)
            except Exception as error:  # noqa: BLE001 - a tool's failure is for the model to read
                return failure("tool_failed", describe_error(error))
            text = "\n".join(getattr(block, "text", None) or f"[{block.type}]" for block in result.content)
            if result.is_error:
                return failure("tool_failed", text)
            value = result.structured_content
            if value is None:
                return text
            # Servers wrap a result that is not an object.
            return value["result"] if isinstance(value, dict) and value.keys() == {"result"} else value

        name = re.sub(r"[^\w-]", "_", f"{self._name}_{definition.name}")
        read_only = bool(definition.annotations and definition.annotations.read_only_hint)
        destructive = bool(definition.annotations and definition.annotations.destructive_hint and not read_only)
        description = definition.description or definition.name
        return Tool(
            name, description, lambda: definition.input_schema, call, destructive=destructive, read_only=read_only
        )


def _reduced_schema(tool: Tool, fields: Sequence[str]) -> JsonObject:
    properties = tool.parameters()["properties"]
    return {"type": "object", "properties": {name: properties[name] for name in fields}, "required": list(fields[:1])}


class ToolRegistry:
    def __init__(self, run: LiveRun, run_files: RunFiles) -> None:
        self._run = run
        self._files = run_files
        self._connections: list[McpConnection] = []
        self._tools: dict[str, Tool] = {}

    async def open(self, agents: Sequence[Tool]) -> None:
        run = self._run
        servers = run.agent.manifest.mcp_servers.items()
        self._connections = [McpConnection(name, server, run.agent.folder) for name, server in servers]
        mcp_tools = [tool for connection in self._connections for tool in await connection.tools()]
        custom_tools = [
            tool if tool.read_only else replace(tool, call=partial(self._files.track, tool.call))
            for tool in [*map(function_tool, run.agent.functions), *mcp_tools]
        ]
        folder_tools = [self._folder_tool(name, *method) for name, method in self._files.tools().items()]
        memory_tools = [
            self._memory_tool(operation)
            for operation in operations.select(_GROUPS)
            if operations.is_offered(operation, run.host.config)
        ]
        for tool in [*custom_tools, *agents, *folder_tools, *memory_tools]:
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise InvalidError(f"two tools are called {quoted(tool.name)}")
        known_names = [*self._tools, *operations.declared().by_name]
        check_deny_list(run.agent.manifest, known_names)
        check_approval_list(run.agent.manifest, list(self._tools))
        # A parent names the tools of its children too, so an unknown name is not a mistake.
        if not run.agent.manifest.agents and (unmatched := unmatched_patterns(run.agent.manifest, known_names)):
            logger.warning(
                "%s: no tool of its own matches %s.", run.agent.manifest.name, ", ".join(map(quoted, unmatched))
            )

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections))

    def _folder_tool(self, method: str, model: type[Arguments], work: Callable[[Any], Any]) -> Tool:
        async def call(arguments: JsonObject) -> Any:
            return await in_thread(partial(work, parse(model, arguments)))

        def parameters() -> JsonObject:
            return {
                key: value for key, value in model.model_json_schema().items() if key not in ("title", "description")
            }

        return Tool(canonical_name(method), inspect.getdoc(model) or "", parameters, call, "folder")

    def _memory_tool(self, operation: Operation[Any, Any]) -> Tool:
        return Tool(
            operation.name,
            operation.description,
            partial(model_calls.input_schema, operation),
            partial(self.call_operation, operation),
            "memory",
            operation.destructive,
        )

    async def call_operation(
        self, operation: Operation[Any, Any], given: JsonObject, *, is_from_user: bool = False
    ) -> JsonObject:
        """`is_from_user` is for a handler that passes on the user's own words, which no model has chosen."""
        run = self._run
        try:
            arguments = model_calls.checked(operation, given)
        except DeniedError as error:
            raise Denial(str(error), "operators_only") from None
        if is_from_user:
            arguments |= {"by_model": given.get("by_model", False)}
        arguments = restrict_arguments(arguments, run.id, run.scope, "scope" in operation.input.model_fields)
        if run.id in map(arguments.get, STREAM_ARGUMENTS):
            await run.host.call("runs_emit", {"id": run.id})
        return await run.host.call_memory(operation.name, self._stamped(operation, arguments))

    def _stamped(self, operation: Operation[Any, Any], arguments: JsonObject) -> JsonObject:
        """A write may name someone else as the author of its words, but not as the agent that acted."""
        if not issubclass(operation.input, Write) or operation.destructive:
            return arguments
        agent, fields = self._run.agent.manifest.name, operation.input.model_fields
        names: JsonObject = {name: agent for name in ("emitting_agent_id", "actor") if name in fields}
        if "author" in fields and arguments.get("author") is None:
            names["author"] = agent
        return arguments | names | self._run.provenance

    def available(self) -> list[Tool]:
        """The tools that this run may call."""
        has_folder = self._run.host.folder is not None
        return [
            tool for tool in self._tools.values() if not self._denial(tool) and (has_folder or tool.kind != "folder")
        ]

    def offered(self) -> list[Tool]:
        """The tools whose schemas go into an assembled context."""
        if self._run.agent.manifest.tools.allow is not None:
            return sorted(
                self.available(),
                key=lambda tool: (tool.kind == "memory", tool.name != "memory_recall" and tool.kind == "memory"),
            )
        memory_tools = {tool.name: tool for tool in self.available() if tool.kind == "memory"}
        reduced = [
            replace(memory_tools[name], parameters=partial(_reduced_schema, memory_tools[name], fields))
            for name, fields in _DEFAULT_MEMORY_TOOLS.items()
            if name in memory_tools
        ]
        return [*(tool for tool in self.available() if tool.kind != "memory"), *reduced]

    def _denial(self, tool: Tool) -> Denial | None:
        run = self._run
        if tool.kind == "folder" and run.scope is not None and run.agent.manifest.tools.allow is None:
            return Denial(
                f"all scopes share the folder, so a scoped run needs {quoted(tool.name)} in tools.allow", "scope"
            )
        return find_denial(tool.name, run.lineage, destructive=tool.destructive)

    def find(self, name: str) -> Tool:
        """Raises a Denial for a tool that this run may not use."""
        canonical = canonical_name(name)
        # An MCP tool may be named without its server's prefix if only one server has that name.
        servers = self._run.agent.manifest.mcp_servers
        mcp_tools = [
            self._tools[prefixed]
            for server in servers
            if (prefixed := f"{canonical_name(server)}_{canonical}") in self._tools
        ]
        if tool := self._tools.get(canonical) or (mcp_tools[0] if len(mcp_tools) == 1 else None):
            if denial := self._denial(tool):
                raise denial
            return tool
        if canonical in operations.declared().by_name and operations.is_offered(
            operations.find(canonical), self._run.host.config
        ):
            raise Denial(f"{quoted(name)} is an administrative tool, which runs can't call", "not_for_runs")
        raise find_denial(canonical, self._run.lineage) or NotFoundError(
            f"the tool {quoted(name)} is unknown; {suggestion(name, [tool.name for tool in self.offered()])}"
        )

    def gated_call(self, name: str, arguments: Any) -> JsonObject | None:
        """The call as a person sees it, if it needs approval. No one is asked about a call that can't be made."""
        try:
            tool = self.find(name)
            names = [tool.name]
            if not isinstance(arguments, dict):
                return None
            if tool.name == "agent_start":
                names.append(canonical_name(f"agent_{arguments.get('agent')}"))
            if not (tool.requires_approval or any(requires_approval(name, self._run.lineage) for name in names)):
                return None
            tool.validate(arguments)
        except (Denial, ErstwhileError):
            return None
        return {"tool": tool.name, "args": arguments}

    async def call(self, name: str, arguments: Any, denial: Denial | None = None) -> Any:
        """A denial or a failure is returned, not raised. With `denial`, the call is counted but not made."""
        self._run.reserve(tool_calls=1)

        async def attempt() -> Any:
            if denial:
                raise denial
            try:
                tool = self.find(name)
                if not isinstance(arguments, dict):
                    raise InvalidError(f"the arguments must be a JSON object, not {quoted(arguments)}")
                return await tool.call(arguments)
            except ErstwhileError as error:
                self._run.check()
                return failure(error.code, str(error))

        return await self.traced(name, arguments, attempt())

    async def traced(self, name: str, arguments: Any, work: Awaitable[Any]) -> Any:
        """Like `observe`, with a span. A child's suspension is not a failure."""
        with telemetry.tool_span(self._span_name(name), arguments) as span:
            try:
                reply = await self.observe(canonical_name(name), arguments, work)
            except ChildSuspendedError as error:
                suspension = error
            else:
                telemetry.record_tool_result(span, reply)
                return reply
        raise suspension

    def _span_name(self, name: str) -> str:
        """A name that a model made up is content."""
        try:
            return self.find(name).name
        except (Denial, ErstwhileError):
            return canonical_name(name) if canonical_name(name) in self._tools else "unknown"

    async def observe(self, name: str, arguments: Any, work: Awaitable[Any]) -> Any:
        """Awaits a tool call, and notifies the hooks."""
        try:
            reply = await work
        except Denial as denial:
            reply = denial.reply()
        except ErstwhileError as error:
            self._notify(name, arguments, failure(error.code, str(error)))
            raise
        self._notify(name, arguments, reply)
        return reply

    def _notify(self, name: str, arguments: Any, reply: Any) -> None:
        status = status_of(reply)
        event = {"ok": "tool.completed", "denied": "tool.denied"}.get(status, "tool.failed")
        self._run.notify(event, tool=name, args=arguments, **({} if status == "ok" else {"reason": reply["reason"]}))
