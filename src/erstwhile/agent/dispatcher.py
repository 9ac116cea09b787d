"""The one dispatcher. A handler's ctx, a client and the WebSocket all call a run's methods here, in JSON."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal

from pydantic import Field

from erstwhile import operations
from erstwhile.agent import manifest, model_calls
from erstwhile.agent.children import Family
from erstwhile.agent.files import Label, Restore, Workbench
from erstwhile.agent.manifest import Texts
from erstwhile.agent.run_state import LiveRun, in_thread
from erstwhile.agent.tools import Toolbox
from erstwhile.agent.values import failure
from erstwhile.errors import ConflictError, ErstwhileError, NotFoundError, quoted, suggestion
from erstwhile.filesystem.permissions import Denial
from erstwhile.text.masking import mask
from erstwhile.text.terms import estimate_tokens
from erstwhile.types.base import Arguments, JsonObject, Name, Nothing, from_json_text, parse
from erstwhile.types.runs import Run

logger = logging.getLogger("erstwhile.agent")

Level = Literal["debug", "info", "warn", "error"]
Method = tuple[type[Arguments], Callable[[Any], Awaitable[Any]]]

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warn": logging.WARNING, "error": logging.ERROR}
# The operations behind the eight memories.
_MEMORY = {one.name for one in operations.GROUPS["notes"]} | {
    *(
        "episodic_append_event",
        "episodic_query_events",
        "memory_remember",
        "memory_recall",
        "memory_get",
        "memory_facts",
    ),
    *("experience_learn", "experience_retrieve", "experience_suggest"),
}


class _Named(Arguments):
    tool: Name


class _Call(_Named):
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


def _now(work: Callable[[Any], Any]) -> Callable[[Any], Awaitable[Any]]:
    async def do(args: Any) -> Any:
        return work(args)

    return do


class Dispatcher:
    def __init__(self, run: LiveRun, drive: Callable[[LiveRun], Awaitable[Run]]) -> None:
        self.run = run
        self._workbench = Workbench(run)
        self._toolbox = Toolbox(run, self._workbench)
        self._family = family = Family(run, drive)
        self._states: dict[str, Any] = {}
        assembler = model_calls.Assembler(run, self._toolbox, self._workbench)
        self._methods: dict[str, Method] = {
            "llm.chat": (model_calls.Chat, partial(model_calls.chat, run)),
            "llm.embed": (_Text, self._embed),
            "llm.count": (_Text, _now(lambda args: estimate_tokens(args.text))),
            "tools.call": (_Call, lambda args: self._toolbox.call(args.tool, from_json_text(args.args or {}))),
            "tools.report": (_Report, self._report),
            "tools.available": (Nothing, _now(lambda _: [tool.name for tool in self._toolbox.available()])),
            "tools.schema": (_Named, _now(lambda args: self._toolbox.find(args.tool).schema())),
            "context.assemble": (model_calls.Assemble, assembler.assemble),
            "context.rules": (Nothing, _now(lambda _: assembler.rules())),
            "memory.call": (_Call, self._remember),
            "children.start": (_Start, self._start),
            "children.wait": (_Child, lambda args: family.wait(args.run_id)),
            "children.cancel": (_Child, lambda args: family.cancel(args.run_id)),
            "children.list": (Nothing, _now(lambda _: family.listing())),
            "checkpoint.create": (_Checkpoint, self._checkpoint),
            "checkpoint.rollback": (_Rollback, self._roll_back),
            "events.emit": (_Emit, self._emit),
            **{
                name: (model, partial(self._in_folder, name, work))
                for name, (model, work) in self._workbench.methods().items()
            },
        }

    async def open(self) -> None:
        await self._toolbox.open(self._family.tools())

    async def close(self) -> None:
        await self._family.close()
        await self._toolbox.close()

    async def call(self, method: str, params: JsonObject) -> Any:
        """The call is on record when this returns. A denial is a result; any other refusal is raised."""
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

    def _permit(self, tool: str) -> None:
        if denial := manifest.refusal(tool, self.run.lineage, as_member=True):
            raise denial

    async def _embed(self, args: _Text) -> Any:
        return (await self.run.host.call("vector_embed", {"texts": [args.text]}))["vectors"][0]

    async def _report(self, args: _Report) -> None:
        """For a client that runs a tool itself, so that the run still learns from it."""
        self.run.spend(tool_calls=1)
        await self._toolbox.traced(
            args.tool,
            args.args,
            _now(lambda _: failure("tool_failed", args.error) if args.error else args.result)(None),
        )
        if args.changed:
            await in_thread(lambda: self._workbench.shadow.claim(args.changed))

    async def _remember(self, args: _Call) -> Any:
        if args.tool not in _MEMORY or not isinstance(args.args, dict):
            raise NotFoundError(f"{quoted(args.tool)} with these arguments is no part of ctx.memory; use tools.call")
        self._permit(args.tool)
        own = {"memoryId": self.run.id} if args.tool.startswith("episodic") else {}
        own |= {"emitting_agent_id": self.run.agent.manifest.name} if args.tool == "episodic_append_event" else {}
        reply = await self._toolbox.operate(operations.find(args.tool), own | args.args)
        return {name: value for name, value in reply.items() if name != "llmContent"}

    async def _in_folder(self, method: str, work: Callable[[Any], Any], args: Arguments) -> Any:
        async def attempt() -> Any:
            self._permit(
                "files_write"
                if method == "shadow_git.restore"
                else "files_read"
                if method in ("shadow_git.diff", "shadow_git.read_file")
                else manifest.plain_name(method)
            )
            try:
                return await in_thread(partial(work, args))
            except ConflictError as error:
                return failure(error.code, str(error))

        if method.startswith("shadow_git"):
            return await attempt()
        return await self._toolbox.traced(manifest.plain_name(method), args.model_dump(exclude_unset=True), attempt())

    async def _start(self, args: _Start) -> str:
        self._permit("agent_start")
        self._permit(manifest.plain_name(f"agent_{args.agent}"))
        id = await self._family.start(args.agent, args.input)
        if args.wait:
            await self._family.wait(id)
        return id

    async def _checkpoint(self, args: _Checkpoint) -> str:
        id = await in_thread(partial(self._workbench.checkpoint, args))
        self._states[id] = args.state
        return id

    async def _roll_back(self, args: _Rollback) -> JsonObject:
        self._permit("files_write")
        restored = await in_thread(partial(self._workbench.restore, args))
        self._states[restored["replaced"]] = args.state
        self.run.tell("checkpoint.rollback", id=args.id, replaced=restored["replaced"])
        return restored | {"state": self._states.get(args.id)}

    async def _emit(self, args: _Emit) -> str:
        id: str = (
            await self.run.host.call("runs_emit", {"id": self.run.id, "event_type": args.type, "payload": args.payload})
        )["id"]
        self.run.tell(f"emit.{args.type}", type=args.type, payload=args.payload)
        return id
