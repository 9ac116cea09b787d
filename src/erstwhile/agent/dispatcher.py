"""Dispatches a run's methods, with JSON arguments and results, for a handler's ctx, a client and the WebSocket."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal

from pydantic import Field

from erstwhile import operations
from erstwhile.agent import model_calls
from erstwhile.agent.children import ChildRuns
from erstwhile.agent.files import Label, Restore, RunFiles
from erstwhile.agent.manifest import Texts, canonical_name, find_denial
from erstwhile.agent.run_state import LiveRun, in_thread
from erstwhile.agent.tools import ToolRegistry
from erstwhile.agent.values import failure
from erstwhile.errors import ConflictError, ErstwhileError, NotFoundError, quoted, suggestion
from erstwhile.filesystem.permissions import Denial
from erstwhile.text.masking import mask
from erstwhile.text.terms import estimate_tokens
from erstwhile.types.base import Arguments, JsonObject, Name, NoArguments, from_json_text, parse
from erstwhile.types.runs import Run

logger = logging.getLogger("erstwhile.agent")

Level = Literal["debug", "info", "warn", "error"]
Method = tuple[type[Arguments], Callable[[Any], Awaitable[Any]]]
# Runs a child to its end. The child's file access builds on its parent's.
Drive = Callable[[LiveRun, RunFiles], Awaitable[Run]]

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warn": logging.WARNING, "error": logging.ERROR}
# The operations behind ctx.memory.
_MEMORY_OPERATIONS = {
    *(operation.name for operation in operations.declared().groups["notes"]),
    *("episodic_append_event", "episodic_query_events"),
    *("memory_remember", "memory_recall", "memory_get", "memory_facts"),
    *("memory_add_messages", "memory_profile", "memory_brief", "memory_correct"),
    *("memory_entity", "memory_merge_entities", "memory_split_entities"),
    *("experience_learn", "experience_retrieve", "experience_suggest"),
}
# The tool whose entry in tools.deny also denies a method of another name.
_EQUIVALENT_TOOLS = {
    "shadow_git.restore": "files_write",
    "shadow_git.diff": "files_read",
    "shadow_git.read_file": "files_read",
}


class _ToolName(Arguments):
    tool: Name


class _Call(_ToolName):
    args: Any = Field(default_factory=dict)


class _Report(_Call):
    result: Any = None
    error: str | None = None
    changed: Texts = Field(default_factory=list)


class _Text(Arguments):
    text: str


class _Emit(Arguments):
    type: Name
    payload: Any = None


class _Log(Arguments):
    level: Level = "info"
    message: str
    data: JsonObject = Field(default_factory=dict)


class _Start(Arguments):
    agent: Name
    input: Any = Field(default_factory=dict)
    wait: bool = False


class _Child(Arguments):
    run_id: Name


class _Checkpoint(Label):
    state: Any = None


class _Rollback(Restore):
    state: Any = None


def _as_async(work: Callable[[Any], Any]) -> Callable[[Any], Awaitable[Any]]:
    async def call(args: Any) -> Any:
        return work(args)

    return call


class Dispatcher:
    def __init__(self, run: LiveRun, drive: Drive, parent_files: RunFiles | None) -> None:
        self.run = run
        self._files = RunFiles(run, parent_files)
        self._tools = ToolRegistry(run, self._files)
        self._children = children = ChildRuns(run, lambda child: drive(child, self._files))
        self._states: dict[str, Any] = {}
        assembler = model_calls.ContextAssembler(run, self._tools, self._files)
        self._methods: dict[str, Method] = {
            "llm.chat": (model_calls.Chat, partial(model_calls.chat, run)),
            "llm.embed": (_Text, self._embed),
            "llm.count": (_Text, _as_async(lambda args: estimate_tokens(args.text))),
            "tools.call": (_Call, lambda args: self._tools.call(args.tool, from_json_text(args.args or {}))),
            "tools.report": (_Report, self._report),
            "tools.available": (NoArguments, _as_async(lambda _: [tool.name for tool in self._tools.available()])),
            "tools.schema": (_ToolName, _as_async(lambda args: self._tools.find(args.tool).schema())),
            "context.assemble": (model_calls.Assemble, assembler.assemble),
            "context.rules": (NoArguments, _as_async(lambda _: assembler.rules())),
            "memory.call": (_Call, self._call_memory),
            "children.start": (_Start, self._start),
            "children.wait": (_Child, lambda args: children.wait(args.run_id)),
            "children.cancel": (_Child, lambda args: children.cancel(args.run_id)),
            "children.list": (NoArguments, _as_async(lambda _: children.statuses())),
            "checkpoint.create": (_Checkpoint, self._checkpoint),
            "checkpoint.rollback": (_Rollback, self._roll_back),
            "events.emit": (_Emit, self._emit),
            **{
                name: (model, partial(self._call_files, name, work))
                for name, (model, work) in self._files.methods().items()
            },
        }

    async def open(self) -> None:
        await self._tools.open(self._children.tools())

    async def close(self) -> None:
        await self._children.close()
        await self._tools.close()

    async def call(self, method: str, params: JsonObject) -> Any:
        """Records the call before returning. A denial is returned as the result; any other error is raised."""
        if method == "log":
            return self.log(params)
        if method not in self._methods:
            raise NotFoundError(
                f"the method {quoted(method)} is unknown; {suggestion(method, [*self._methods, 'log'])}"
            )
        (model, handle), journal = self._methods[method], self.run.journal
        self.run.check()
        started = journal.elapsed_ms()
        try:
            reply = await handle(parse(model, params))
        except Denial as denial:
            reply = denial.reply()
        except ErstwhileError as error:
            journal.add(method, params, started, error.reply()["error"], status="raised")
            raise
        except asyncio.CancelledError:
            journal.add(method, params, started, None, status="unfinished")
            raise
        journal.add(method, params, started, reply)
        await in_thread(self.run.save)
        return reply

    def log(self, params: JsonObject) -> None:
        args = parse(_Log, params)
        self.run.journal.add("log", params, self.run.journal.elapsed_ms(), None)
        if not self.run.host.is_served:
            logger.log(
                _LEVELS[args.level],
                "%s: %s",
                self.run.agent.manifest.name,
                mask(f"{args.message} {args.data or ''}".strip()),
            )

    def _require_permission(self, tool: str) -> None:
        if denial := find_denial(tool, self.run.lineage, as_member=True):
            raise denial

    async def _embed(self, args: _Text) -> Any:
        return (await self.run.host.call("vector_embed", {"texts": [args.text]}))["vectors"][0]

    async def _report(self, args: _Report) -> None:
        """Records a tool call that the client made itself, so that the run still learns from the call."""
        self.run.reserve(tool_calls=1)
        await self._tools.trace(
            args.tool,
            args.args,
            _as_async(lambda _: failure("tool_failed", args.error) if args.error else args.result)(None),
        )
        if args.changed:
            await in_thread(lambda: self._files.checkpointer.claim(args.changed))

    async def _call_memory(self, args: _Call) -> Any:
        if args.tool not in _MEMORY_OPERATIONS or not isinstance(args.args, dict):
            raise NotFoundError(f"{quoted(args.tool)} with these arguments is not part of ctx.memory; use tools.call")
        self._require_permission(args.tool)
        defaults = {"memoryId": self.run.id} if args.tool.startswith("episodic") else {}
        defaults |= {"emitting_agent_id": self.run.agent.manifest.name} if args.tool == "episodic_append_event" else {}
        reply = await self._tools.call_operation(operations.find(args.tool), defaults | args.args)
        return {name: value for name, value in reply.items() if name != "llmContent"}

    async def _call_files(self, method: str, work: Callable[[Any], Any], args: Arguments) -> Any:
        async def attempt() -> Any:
            self._require_permission(_EQUIVALENT_TOOLS.get(method, canonical_name(method)))
            try:
                return await in_thread(partial(work, args))
            except ConflictError as error:
                return failure(error.code, str(error))

        if method.startswith("shadow_git"):
            return await attempt()
        return await self._tools.trace(canonical_name(method), args.model_dump(exclude_unset=True), attempt())

    async def _start(self, args: _Start) -> str:
        self._require_permission("agent_start")
        self._require_permission(canonical_name(f"agent_{args.agent}"))
        id = await self._children.start(args.agent, args.input)
        if args.wait:
            await self._children.wait(id)
        return id

    async def _checkpoint(self, args: _Checkpoint) -> str:
        id = await in_thread(partial(self._files.checkpoint, args))
        self._states[id] = args.state
        return id

    async def _roll_back(self, args: _Rollback) -> JsonObject:
        self._require_permission("files_write")
        restored = await in_thread(partial(self._files.restore, args))
        self._states[restored["replaced"]] = args.state
        self.run.notify("checkpoint.rollback", id=args.id, replaced=restored["replaced"])
        return restored | {"state": self._states.get(args.id)}

    async def _emit(self, args: _Emit) -> str:
        id: str = (
            await self.run.host.call("runs_emit", {"id": self.run.id, "event_type": args.type, "payload": args.payload})
        )["id"]
        self.run.notify(f"emit.{args.type}", type=args.type, payload=args.payload)
        return id
