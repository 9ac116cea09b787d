"""A run's children: finding their agents, starting and resuming them, and waiting for them."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any

from erstwhile.agent.definition import Agent
from erstwhile.agent.manifest import FILE_NAMES, canonical_name, find_denial, read_manifest
from erstwhile.agent.run_state import LiveRun, in_thread
from erstwhile.agent.suspension import ApprovalGate, ChildSuspendedError
from erstwhile.agent.tools import Tool
from erstwhile.agent.values import failure, object_schema, validate_input
from erstwhile.errors import ErstwhileError, InvalidError, NotFoundError, quoted, suggestion
from erstwhile.filesystem.permissions import Denial
from erstwhile.state.suspensions import PARENT_ENDED
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import Run

_START_SCHEMA = {
    "type": "object",
    "properties": {"agent": {"type": "string"}, "input": {"type": "object"}},
    "required": ["agent"],
}


class ChildRuns:
    def __init__(self, run: LiveRun, gate: ApprovalGate, drive: Callable[[LiveRun], Awaitable[Run]]) -> None:
        self._run = run
        self._gate = gate
        self._drive = drive
        self._slots = asyncio.Semaphore(min(ancestor.limits.max_concurrent_children for ancestor in run.lineage))
        self._tasks: dict[str, asyncio.Task[Run]] = {}
        self._earlier = {child.id: child for child in run.earlier.children} if run.earlier else {}
        # The name by which each suspended child's agent is found.
        self.suspended: dict[str, str] = dict(run.saved_state.get("children", {}))
        # The agents that the manifest or the handler has named. A record alone doesn't choose the code that runs.
        self.named: set[str] = set(run.agent.manifest.agents)
        self._cancelled: set[str] = set()
        self._is_closed = False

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
        self._adopt(child)
        self._track(child.id, self._execute(child, name))
        return child.id

    def _adopt(self, child: LiveRun) -> None:
        parent = self._run
        parent.children[child.id] = child
        if child.id in self._cancelled:
            child.stop("cancelled", "its parent cancelled it")
        elif parent.stop_reason or parent.record or self._is_closed:
            child.stop("cancelled", PARENT_ENDED)

    def _track(self, id: str, work: Coroutine[Any, Any, Run]) -> None:
        self._tasks[id] = asyncio.create_task(work)
        self._gate.wait_for(self._tasks[id])

    async def _execute(self, child: LiveRun, name: str) -> Run:
        async with self._slots:
            record = await self._drive(child)
        if record.status == "suspended":
            self.suspended[child.id] = name
            problem = record.error and f"its child {record.id} stays suspended ({record.error})"
            self._gate.request(child.requested, problem)
        return record

    def resume(self) -> None:
        """Continues the children that were suspended with this run, once its handler has caught up."""
        for id, name in self.suspended.items():
            if id not in self._tasks and id in self._earlier:
                self._track(id, self._resume(self._earlier[id], name))

    async def _resume(self, record: Run, name: str) -> Run:
        parent = self._run
        try:
            if name not in self.named:
                raise InvalidError(f"neither the manifest nor the handler names {quoted(name)}")
            agent = await in_thread(partial(Agent.load, self._find_folder(name)))
            earlier = await in_thread(partial(parent.host.claim, record.id))
        except (Denial, ErstwhileError) as error:
            self._gate.request(problem=f"its child {record.id} stays suspended ({error})")
            return record
        del self.suspended[record.id]
        child = LiveRun(parent.host, agent, earlier.input, parent.scope, parent, earlier)
        await in_thread(child.begin)
        self._adopt(child)
        return await self._execute(child, name)

    async def _record(self, id: str) -> Run:
        if id not in self._tasks and id not in self._earlier:
            raise Denial(f"{quoted(id)} is not a child of this run", "other_run")
        record = await asyncio.shield(self._tasks[id]) if id in self._tasks else self._earlier[id]
        if record.status == "suspended" and id in self.suspended:
            raise ChildSuspendedError(id)
        return record

    async def wait(self, id: str) -> Any:
        """The child's output, or a failure if it has none."""
        record = await self._record(id)
        if record.status == "completed":
            return record.output
        message = f"the run of {record.agent} ended as {record.status}: {record.error}"
        return failure(record.status, message) | {"run_id": id}

    async def cancel(self, id: str) -> str:
        self._cancelled.add(id)
        if child := self._run.children.get(id):
            child.stop("cancelled", "its parent cancelled it")
        return (await self._record(id)).status

    def statuses(self) -> list[JsonObject]:
        """A handler never sees a suspension, so a suspended child is running."""
        children = {id: (child.agent, child.status) for id, child in self._earlier.items()}
        for id, child in self._run.children.items():
            children[id] = child.agent.manifest.name, child.record.status if child.record else "running"
        return [
            {"run_id": id, "agent": agent, "status": "running" if status == "suspended" else status}
            for id, (agent, status) in children.items()
        ]

    async def close(self) -> None:
        self._is_closed = True
        for child in self._run.children.values():
            child.stop("cancelled", PARENT_ENDED)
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
