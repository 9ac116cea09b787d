"""The tools of one run, and the one path by which each is called."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from erstwhile import tools as operations
from erstwhile.agent import rights
from erstwhile.agent.host import in_thread
from erstwhile.agent.live import LiveRun
from erstwhile.agent.outside_tools import McpConnection, Tool, function_tool
from erstwhile.agent.values import failure, status_of
from erstwhile.agent.workbench import Workbench
from erstwhile.errors import DeniedError, ErstwhileError, InvalidError, NotFoundError, quoted, suggestion
from erstwhile.folder.bounds import Denial
from erstwhile.model.fields import Arguments, JsonObject
from erstwhile.model.validation import parse
from erstwhile.tools import model_calls
from erstwhile.tools.operation import Operation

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
        rights.check_deny_list(run.agent.manifest, [*self._tools, *operations.OPERATIONS])
        # A parent names the tools of its children too, so a name that it doesn't have is no error.
        if not run.agent.manifest.agents and (
            idle := rights.idle_patterns(run.agent.manifest, [*self._tools, *operations.OPERATIONS])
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

        return Tool(rights.plain_name(method), inspect.getdoc(model) or "", parameters, call, "folder")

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
        arguments = rights.confined(arguments, run.id, run.scope, "scope" in operation.input.model_fields)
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
        return rights.refusal(tool.name, self._run.lineage, destructive=tool.destructive)

    def find(self, name: str) -> Tool:
        """Raises a Denial for a tool that this run may not use."""
        plain = rights.plain_name(name)
        # A tool of a server may go by its own name, if no other server has one so called.
        servers = self._run.agent.manifest.mcp_servers
        served = [
            self._tools[full] for server in servers if (full := f"{rights.plain_name(server)}_{plain}") in self._tools
        ]
        if tool := self._tools.get(plain) or (served[0] if len(served) == 1 else None):
            if denial := self._refusal(tool):
                raise denial
            return tool
        if plain in operations.OPERATIONS and operations.is_offered(operations.find(plain), self._run.host.config):
            raise Denial(f"{quoted(name)} is for whoever looks after the store, not for runs", "not_for_runs")
        raise rights.refusal(plain, self._run.lineage) or NotFoundError(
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

        plain = rights.plain_name(name)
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
