"""Dispatches a run's methods, with JSON arguments and results, for a handler's ctx, a client and the WebSocket."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, Literal, NoReturn

from pydantic import Field

from erstwhile import operations
from erstwhile.agent import model_calls, telemetry
from erstwhile.agent.children import ChildRuns
from erstwhile.agent.files import Label, Restore, RunFiles
from erstwhile.agent.journal import fingerprint
from erstwhile.agent.manifest import Texts, canonical_name, find_denial
from erstwhile.agent.members import OnDelta
from erstwhile.agent.run_state import LiveRun, in_thread
from erstwhile.agent.suspension import ApprovalGate, CatchUp, ChildSuspendedError
from erstwhile.agent.tools import ToolRegistry
from erstwhile.agent.values import failure, status_of
from erstwhile.errors import ConflictError, ErstwhileError, InvalidError, NotFoundError, quoted, suggestion
from erstwhile.filesystem.permissions import Denial
from erstwhile.text.masking import mask
from erstwhile.text.terms import estimate_tokens
from erstwhile.types.base import Arguments, JsonObject, Name, NoArguments, from_json_text, parse
from erstwhile.types.runs import Approval, Run, Step
from erstwhile.types.traces import Outcome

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
    *("memory_remember", "memory_recall", "memory_get", "memory_list", "memory_forget", "memory_facts"),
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


class _Outcome(Arguments):
    outcome: Outcome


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
        self.span = telemetry.run_span(run.agent.manifest.name, run.id)
        self._gate = ApprovalGate(run, self._saved_state)
        # The calls that wait for a suspended child, each with that child's id as its reply and any approval's id as
        # its request.
        self._waiting = [Step.model_validate(step) for step in run.saved_state.get("waiting", ())]
        self._catch_up = CatchUp(run.earlier, self._waiting, self._gate) if run.earlier else None
        self._is_open = False
        self._streams: set[asyncio.Task[Any]] = set()
        self._files = RunFiles(run, parent_files)
        self._tools = ToolRegistry(run, self._files)
        self._children = children = ChildRuns(run, self._gate, lambda child: drive(child, self._files))
        self._states: dict[str, Any] = {}
        assembler = model_calls.ContextAssembler(run, self._tools, self._files)
        self._methods: dict[str, Method] = {
            "llm.chat": (model_calls.Chat, partial(model_calls.chat, run)),
            "llm.stream": (model_calls.Chat, partial(model_calls.chat, run)),
            "llm.embed": (_Text, self._embed),
            "llm.count": (_Text, _as_async(lambda args: estimate_tokens(args.text))),
            "tools.call": (_Call, self._call_tool),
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
            "outcome.set": (_Outcome, self._set_outcome),
            "events.emit": (_Emit, self._emit),
            **{
                name: (model, partial(self._call_files, name, work))
                for name, (model, work) in self._files.methods().items()
            },
        }

    async def open(self) -> None:
        await self._tools.open(self._children.tools())
        if self.run.saved_state:
            await in_thread(partial(self._files.load_state, self.run.saved_state))
        self._is_open = True

    def _saved_state(self) -> JsonObject:
        if not self._is_open:
            return self.run.saved_state
        return {
            "cost_usd": self.run.used.get("cost_usd", 0),
            "children": dict(self._children.suspended),
            "waiting": [step.model_dump(mode="json", exclude_defaults=True) for step in self._waiting],
            **self._files.saved_state(),
        }

    async def close(self, error: str | None = None) -> None:
        """A resumed run that ended before it caught up has done nothing new, so it is suspended again."""
        if self._catch_up and (problem := self._catch_up.problem if self._is_open else "it did not start"):
            self._gate.suspend(f"{problem} ({error})" if error else problem)
        self._gate.close()
        for stream in self._streams:
            stream.cancel()
        await asyncio.gather(*self._streams, return_exceptions=True)
        await self._children.close()
        await self._tools.close()

    async def call(self, method: str, params: JsonObject, on_delta: OnDelta | None = None) -> Any:
        """Records the call before returning. A denial is returned as the result; any other error is raised."""
        if method == "log":
            return self.log(params)
        if method not in self._methods:
            raise NotFoundError(
                f"the method {quoted(method)} is unknown; {suggestion(method, [*self._methods, 'log'])}"
            )
        self.run.check()
        if self._catch_up and (step := await self._find(self._catch_up, method, params)):
            if step not in self._waiting:
                return await self._catch_up.answer(step, on_delta)
            self._waiting.remove(step)
            return await self._execute(method, params, partial(self._rejoin, step), step.request, step.started_ms)
        decision, denial = await self._admit(method, params)
        handle = self._methods[method][1]
        streamed = model_calls.Streamed(on_delta) if method == "llm.stream" else None
        if method == "tools.call":
            handle = partial(self._call_tool, denial=denial)
        elif denial:
            handle = _as_async(lambda _: denial.reply())
        elif streamed:
            handle = partial(self._stream, streamed)
        return await self._execute(method, params, handle, decision.id if decision else None, streamed=streamed)

    async def _find(self, catch_up: CatchUp, method: str, params: JsonObject) -> Step | None:
        if method == "children.start":
            self._children.named.add(str(params.get("agent")))
        step = await catch_up.find(method, params)
        if catch_up.problem is None:
            self._children.resume()
        return step

    async def _admit(self, method: str, params: JsonObject) -> tuple[Approval | None, Denial | None]:
        gated_call = decision = None
        if method == "tools.call":
            # A malformed call is rejected, and recorded, when it is executed.
            with suppress(InvalidError):
                args = parse(_Call, params)
                gated_call = self._tools.gated_call(args.tool, from_json_text(args.args or {}))
        try:
            decision = await self._gate.admit(gated_call)
            if decision and decision.status != "approved":
                reason = f": {decision.reason}" if decision.reason else ""
                return decision, Denial(f"a person rejected this call{reason}", "rejected")
            if self._catch_up:
                self._catch_up.check_unmasked(method, params)
        except Denial as denial:
            return decision, denial
        return decision, None

    async def _execute(
        self,
        method: str,
        params: JsonObject,
        handle: Callable[[Any], Awaitable[Any]],
        approval: str | None,
        started_ms: float | None = None,
        streamed: model_calls.Streamed | None = None,
    ) -> Any:
        journal = self.run.journal
        started = journal.elapsed_ms() if started_ms is None else started_ms
        # A handler's calls are already inside the run's span, perhaps within spans of its own.
        with self._gate.in_progress(), nullcontext() if self.run.agent.handler else self.span.as_parent():
            try:
                reply = await handle(parse(self._methods[method][0], params))
            except Denial as refusal:
                reply = refusal.reply()
            except ErstwhileError as error:
                journal.add(method, params, started, error.reply()["error"], status="raised")
                raise
            except asyncio.CancelledError:
                journal.add(method, params, started, streamed and streamed.recorded(), status="unfinished")
                raise
            except ChildSuspendedError as suspension:
                reply = suspension
            if not isinstance(reply, ChildSuspendedError):
                journal.add(method, params, started, reply)
                if approval:
                    self.run.root.results[approval] = "ok" if status_of(reply) == "ok" else "error"
                await in_thread(self.run.save)
                return reply
        call: JsonObject = {"method": method, "digest": fingerprint(method, params), "started_ms": started}
        return await self._wait_until_resumed(Step(number=1, request=approval, reply=reply.id, **call), params)

    async def _wait_until_resumed(self, step: Step, params: JsonObject) -> NoReturn:
        self._waiting.append(step)
        try:
            await self._gate.hold()
        finally:
            if not (self.run.stop_reason and self.run.stop_reason[0] == "suspended"):
                # The handler has abandoned the call.
                self._waiting.remove(step)
                self.run.journal.add(step.method, params, step.started_ms, None, status="unfinished")

    async def _rejoin(self, step: Step, args: Any) -> Any:
        """Finishes a call that started or awaited a child before the suspension, without starting another."""
        if step.method == "tools.call":
            arguments = from_json_text(args.args or {})
            return await self._tools.traced(args.tool, arguments, self._children.wait(step.reply))
        if step.method == "children.start":
            await self._children.wait(step.reply)
            return step.reply
        return await self._methods[step.method][1](args)

    async def _stream(self, streamed: model_calls.Streamed, args: model_calls.Chat) -> JsonObject:
        """The task is tracked, because a handler that leaves its loop early doesn't wait for it to be recorded."""
        task = asyncio.current_task()
        assert task
        self._streams.add(task)
        try:
            return await model_calls.chat(self.run, args, streamed)
        finally:
            streamed.abandoned.set()
            self._streams.discard(task)

    async def _call_tool(self, args: _Call, denial: Denial | None = None) -> Any:
        return await self._tools.call(args.tool, from_json_text(args.args or {}), denial)

    async def _set_outcome(self, args: _Outcome) -> None:
        run = self.run
        await run.host.call("runs_set_outcome", {"id": run.id, "outcome": args.outcome, "scope": run.scope})

    def log(self, params: JsonObject) -> None:
        args = parse(_Log, params)
        if self._catch_up and self._catch_up.was_logged(params):
            return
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
        return (await self.run.host.call_memory("vector_embed", {"texts": [args.text]}))["vectors"][0]

    async def _report(self, args: _Report) -> None:
        """Records a tool call that the client made itself, so that the run still learns from the call."""
        self.run.reserve(tool_calls=1)
        await self._tools.observe(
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
        # A child's input may have been written by its parent's model.
        is_from_user = args.tool == "memory_add_messages" and self.run.parent is None
        operation = operations.find(args.tool)
        reply = await self._tools.call_operation(operation, defaults | args.args, is_from_user=is_from_user)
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
        name, arguments = canonical_name(method), args.model_dump(exclude_unset=True)
        with telemetry.tool_span(name, arguments) as span:
            reply = await self._tools.observe(name, arguments, attempt())
            telemetry.record_tool_result(span, reply)
        return reply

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
        event = {"id": self.run.id, "event_type": args.type, "payload": args.payload}
        id: str = (await self.run.host.call_memory("runs_emit", event | self.run.provenance))["id"]
        self.run.notify(f"emit.{args.type}", type=args.type, payload=args.payload)
        return id
