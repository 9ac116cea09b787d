"""A run's children: finding their agents, starting them and waiting for them."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from erstwhile.agent import manifest as contracts
from erstwhile.agent.definition import Agent
from erstwhile.agent.manifest import FILE_NAMES, plain_name, read_manifest
from erstwhile.agent.run_state import LiveRun, in_thread
from erstwhile.agent.tools import Tool
from erstwhile.agent.values import failure
from erstwhile.errors import InvalidError, NotFoundError, quoted, suggestion
from erstwhile.filesystem.permissions import Denial
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import Run

_START = {
    "type": "object",
    "properties": {"agent": {"type": "string"}, "input": {"type": "object"}},
    "required": ["agent"],
}


class Family:
    def __init__(self, run: LiveRun, drive: Callable[[LiveRun], Awaitable[Run]]) -> None:
        self._run = run
        self._drive = drive
        self._slots = asyncio.Semaphore(min(one.limits.max_concurrent_children for one in run.lineage))
        self._tasks: dict[str, asyncio.Task[Run]] = {}

    def _folder(self, name: str) -> Path:
        """A declared agent; else a folder within the agent's own, beside it, or in the workspace."""
        run, host = self._run, self._run.host
        path = run.agent.manifest.agents.get(name, name)
        if host.is_served and host.agents is None:
            raise Denial("this server was given no agents to start (serving.agents)", "no_agents")
        own = [run.agent.folder, run.agent.folder.parent] if run.agent.folder else []
        for base in (
            [*own, host.agents] if host.is_served else [*own, host.folder, host.folder and host.folder / "agents"]
        ):
            folder = base and (base / path).resolve()
            is_open = folder and (not host.agents or folder.is_relative_to(host.agents.resolve()))
            if folder and is_open and any((folder / file).is_file() for file in FILE_NAMES):
                return folder
        if name == run.agent.manifest.name and run.agent.folder:
            return run.agent.folder
        raise NotFoundError(f"no agent is called {quoted(name)}: name a folder with an agent.yaml, or one in `agents`")

    def _reserve(self) -> None:
        for generations, one in enumerate(self._run.ancestry(), 1):
            limits = one.agent.manifest.limits
            for rule, count in (("max_depth", generations), ("max_children", one.used.get("children", 0) + 1)):
                if count > getattr(limits, rule):
                    raise Denial(
                        f"{quoted(one.agent.manifest.name)} has a limit of {getattr(limits, rule)} (limits.{rule})",
                        rule,
                    )
        self._run.spend(children=1)

    async def start(self, name: str, input: Any) -> str:
        parent, folder = self._run, self._folder(name)
        agent = await in_thread(partial(Agent.load, folder))
        child = LiveRun(parent.host, agent, contracts.checked_input(input, agent.manifest.inputs), parent.scope, parent)
        self._reserve()
        await in_thread(child.begin)
        parent.children[child.id] = child
        self._tasks[child.id] = asyncio.create_task(self._when_its_turn_comes(child))
        if parent.halt or parent.record:
            child.stop("cancelled", "its parent ended")
        return child.id

    async def _when_its_turn_comes(self, child: LiveRun) -> Run:
        async with self._slots:
            return await self._drive(child)

    def _task(self, id: str) -> asyncio.Task[Run]:
        if id not in self._tasks:
            raise Denial(f"{quoted(id)} is no child of this run", "other_run")
        return self._tasks[id]

    async def wait(self, id: str) -> Any:
        """The child's output, or a failure if it has none."""
        record = await asyncio.shield(self._task(id))
        if record.status == "completed":
            return record.output
        return failure(record.status, f"the run of {record.agent} ended as {record.status}: {record.error}") | {
            "run_id": id
        }

    async def cancel(self, id: str) -> str:
        task = self._task(id)
        self._run.children[id].stop("cancelled", "its parent cancelled it")
        return (await asyncio.shield(task)).status

    def listing(self) -> list[JsonObject]:
        return [
            {"run_id": id, "agent": one.agent.manifest.name, "status": one.record.status if one.record else "running"}
            for id, one in self._run.children.items()
        ]

    async def close(self) -> None:
        for child in self._run.children.values():
            child.stop("cancelled", "its parent ended")
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    def tools(self) -> list[Tool]:
        """Only declared agents are tools, or a model could write an agent of its own and start it."""
        declared = self._run.agent.manifest.agents

        async def run_agent(name: str, input: Any) -> Any:
            return await self.wait(await self.start(name, input))

        async def run_named(arguments: JsonObject) -> Any:
            if not isinstance(name := arguments.get("agent"), str) or name not in declared:
                raise InvalidError(f"agent {quoted(name)} is unknown; {suggestion(name, declared)}")
            return await run_agent(name, arguments.get("input") or {})

        found = []
        for name in declared:
            manifest = read_manifest(self._folder(name))
            about = manifest.description or f"Run the agent {name}, and get its output."
            found.append(
                Tool(
                    plain_name(f"agent_{name}"),
                    about,
                    partial(contracts.schema, manifest.inputs),
                    partial(run_agent, name),
                )
            )
        return (
            [*found, Tool("agent_start", "Run one of the agents by its name.", lambda: _START, run_named, "memory")]
            if found
            else []
        )
