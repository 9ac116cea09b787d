"""A run's children: finding their agents, starting them and waiting for them."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from erstwhile.agent.definition import Agent
from erstwhile.agent.manifest import FILE_NAMES, canonical_name, find_denial, read_manifest
from erstwhile.agent.run_state import LiveRun, in_thread
from erstwhile.agent.tools import Tool
from erstwhile.agent.values import failure, object_schema, validate_input
from erstwhile.errors import InvalidError, NotFoundError, quoted, suggestion
from erstwhile.filesystem.permissions import Denial
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import Run

_START_SCHEMA = {
    "type": "object",
    "properties": {"agent": {"type": "string"}, "input": {"type": "object"}},
    "required": ["agent"],
}


class ChildRuns:
    def __init__(self, run: LiveRun, drive: Callable[[LiveRun], Awaitable[Run]]) -> None:
        self._run = run
        self._drive = drive
        self._slots = asyncio.Semaphore(min(ancestor.limits.max_concurrent_children for ancestor in run.lineage))
        self._tasks: dict[str, asyncio.Task[Run]] = {}
        # A run is suspended only after its children have ended.
        self._earlier = {child.id: child for child in run.earlier.children} if run.earlier else {}

    def _find_folder(self, name: str) -> Path:
        """Looks for an agent inside the parent's folder, next to that folder, and then in the workspace."""
        agent, host = self._run.agent, self._run.host
        if host.is_served and host.agents is None:
            raise Denial("this server was given no agents to start (serving.agents)", "no_agents")
        bases = [agent.folder, agent.folder and agent.folder.parent]
        bases += [host.agents] if host.is_served else [host.folder, host.folder and host.folder / "agents"]
        for base in filter(None, bases):
            folder = (base / agent.manifest.agents.get(name, name)).resolve()
            is_allowed = not host.agents or folder.is_relative_to(host.agents.resolve())
            if is_allowed and any((folder / file).is_file() for file in FILE_NAMES):
                return folder
        if name == agent.manifest.name and agent.folder:
            return agent.folder
        raise NotFoundError(f"no agent is called {quoted(name)}: name a folder with an agent.yaml, or one in `agents`")

    def _reserve_child(self) -> None:
        for depth, ancestor in enumerate(self._run.ancestry(), 1):
            manifest = ancestor.agent.manifest
            for rule, count in (("max_depth", depth), ("max_children", ancestor.used.get("children", 0) + 1)):
                if count > (limit := getattr(manifest.limits, rule)):
                    raise Denial(f"{quoted(manifest.name)} has a limit of {limit} (limits.{rule})", rule)
        self._run.reserve(children=1)

    async def start(self, name: str, input: Any) -> str:
        parent, folder = self._run, self._find_folder(name)
        agent = await in_thread(partial(Agent.load, folder))
        child = LiveRun(parent.host, agent, validate_input(input, agent.manifest.inputs), parent.scope, parent)
        self._reserve_child()
        await in_thread(child.begin)
        parent.children[child.id] = child
        self._tasks[child.id] = asyncio.create_task(self._drive_when_slot_is_free(child))
        if parent.stop_reason or parent.record:
            child.stop("cancelled", "its parent ended")
        return child.id

    async def _drive_when_slot_is_free(self, child: LiveRun) -> Run:
        async with self._slots:
            return await self._drive(child)

    async def _record(self, id: str) -> Run:
        if id in self._earlier:
            return self._earlier[id]
        if id not in self._tasks:
            raise Denial(f"{quoted(id)} is not a child of this run", "other_run")
        return await asyncio.shield(self._tasks[id])

    async def wait(self, id: str) -> Any:
        """The child's output, or a failure if it has none."""
        record = await self._record(id)
        if record.status == "completed":
            return record.output
        message = f"the run of {record.agent} ended as {record.status}: {record.error}"
        return failure(record.status, message) | {"run_id": id}

    async def cancel(self, id: str) -> str:
        if id in self._tasks:
            self._run.children[id].stop("cancelled", "its parent cancelled it")
        return (await self._record(id)).status

    def statuses(self) -> list[JsonObject]:
        children = [(id, child.agent, child.status) for id, child in self._earlier.items()]
        children += [
            (id, child.agent.manifest.name, child.record.status if child.record else "running")
            for id, child in self._run.children.items()
        ]
        return [{"run_id": id, "agent": agent, "status": status} for id, agent, status in children]

    async def close(self) -> None:
        for child in self._run.children.values():
            child.stop("cancelled", "its parent ended")
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    def tools(self) -> list[Tool]:
        """Only declared agents are tools. Otherwise a model could write an agent and start it."""
        declared = self._run.agent.manifest.agents

        async def run_agent(name: str, input: Any) -> Any:
            return await self.wait(await self.start(name, input))

        async def run_named(arguments: JsonObject) -> Any:
            if not isinstance(name := arguments.get("agent"), str) or name not in declared:
                raise InvalidError(f"agent {quoted(name)} is unknown; {suggestion(name, declared)}")
            if denial := find_denial(canonical_name(f"agent_{name}"), self._run.lineage, as_member=True):
                raise denial
            return await run_agent(name, arguments.get("input") or {})

        tools = []
        for name in declared:
            manifest = read_manifest(self._find_folder(name))
            description = manifest.description or f"Run the agent {name}, and get its output."
            tools.append(
                Tool(
                    canonical_name(f"agent_{name}"),
                    description,
                    partial(object_schema, manifest.inputs),
                    partial(run_agent, name),
                )
            )
        if tools:
            description = "Run one of the agents by its name."
            tools.append(Tool("agent_start", description, lambda: _START_SCHEMA, run_named, "memory"))
        return tools
