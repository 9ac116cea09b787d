"""A run in progress: its resources, its limits, the hooks that observe it, and its end.

A hook only observes: it can't change or fail a run.
"""

import asyncio
import json
import logging
import pkgutil
import shlex
import subprocess
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from erstwhile import operations
from erstwhile.agent import own_runs, telemetry
from erstwhile.agent.definition import Agent
from erstwhile.agent.journal import Journal
from erstwhile.agent.manifest import Manifest
from erstwhile.config import Config, Hook
from erstwhile.errors import DeniedError, ErstwhileError, UnavailableError
from erstwhile.operations import approvals, runs
from erstwhile.operations.base import Operation
from erstwhile.providers.llm import Llm
from erstwhile.state.runs import this_process
from erstwhile.state.suspensions import PARENT_ENDED, SUSPEND_STEP
from erstwhile.text.hashing import new_id
from erstwhile.text.json_text import compact_json
from erstwhile.text.masking import mask_json
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import HEARTBEAT_SECONDS, CallResult, Run, RunDetail, RunStatus

logger = logging.getLogger("erstwhile")

_TIMEOUT_SECONDS = 10


class Hooks:
    """Delivers one run's events in order, on a separate thread."""

    def __init__(self, hooks: Sequence[Hook], run_fields: JsonObject) -> None:
        self._hooks = [hook for hook in hooks if fnmatchcase(run_fields["agent"], hook.agent)]
        self._run_fields = run_fields
        self._queue: SimpleQueue[JsonObject | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._deliver, name="erstwhile-hooks", daemon=True)
        if self._hooks:
            self._thread.start()

    def notify(self, event: str, **fields: object) -> None:
        if any(_subscribes(hook, event) for hook in self._hooks):
            self._queue.put({"event": event, **self._run_fields, **mask_json(fields)})

    def close(self) -> None:
        if self._hooks:
            self._queue.put(None)
            self._thread.join(_TIMEOUT_SECONDS)

    def _deliver(self) -> None:
        while event := self._queue.get():
            for hook in (hook for hook in self._hooks if _subscribes(hook, event["event"])):
                try:
                    _call_hook(hook, event)
                except Exception as error:  # noqa: BLE001 - a hook is the user's own code
                    logger.warning("The hook %s failed on %s: %s", hook.call or hook.command, event["event"], error)


def _subscribes(hook: Hook, event: str) -> bool:
    return any(fnmatchcase(event, pattern) for pattern in hook.events)


def _call_hook(hook: Hook, event: JsonObject) -> None:
    if hook.call:
        pkgutil.resolve_name(hook.call)(event)
    elif hook.command:
        command = shlex.split(hook.command) if isinstance(hook.command, str) else hook.command
        # Its output goes to standard error, since standard output may be a run's result.
        subprocess.run(
            command, input=json.dumps(event).encode() + b"\n", stdout=2, timeout=_TIMEOUT_SECONDS, check=True
        )


Result = TypeVar("Result")
GRACE_SECONDS = 2.0
_TICK_SECONDS = 0.05


@dataclass(frozen=True)
class Host:
    """What a run gets from the process that executes it."""

    workspace: str
    run: Callable[[Operation[Any, Any], object], Any]
    config: Config
    llm: Llm | None
    folder: Path | None
    # Files that runs must neither read nor roll back, such as the store.
    private: Sequence[Path] = ()
    # Whether a client drives the runs through a server.
    is_served: bool = False
    # On a server, the only folder that child agents may come from.
    agents: Path | None = None
    # Called when a run has been stopped but its handler keeps blocking.
    on_stuck: Callable[[], None] = field(default=lambda: None)
    # A server's queue, which takes an operation, the size of its arguments and the work that runs it.
    queue: Callable[[Operation[Any, Any], int, Callable[[], Any]], Awaitable[Any]] | None = None

    async def schedule(self, operation: Operation[Any, Any], arguments: object, work: Callable[[], Result]) -> Result:
        """Runs work in a thread. A run's own steps and its end don't use this, since a full queue would lose them."""
        if self.queue is None:
            return await in_thread(work)
        return cast(Result, await self.queue(operation, len(compact_json(arguments)), work))

    async def call(self, tool: str, arguments: JsonObject) -> JsonObject:
        operation = operations.find(tool)
        return await self.schedule(operation, arguments, lambda: operation.reply(self.run(operation, arguments)))

    def claim(self, id: str, *, if_due: bool = False) -> RunDetail:
        """Takes over a suspended run, and returns its whole record. Blocks."""
        self.run(approvals.resume_run, {"id": id, "process": this_process(), "if_due": if_due})
        # Read after the claim, since another process may have added steps before it.
        pages: list[RunDetail] = [self.run(runs.get_run, {"id": id})]
        while cursor := pages[-1].next_cursor:
            pages.append(self.run(runs.get_run, {"id": id, "cursor": cursor}))
        return pages[-1].model_copy(update={"steps": [step for page in pages for step in page.steps]})

    async def call_memory(self, tool: str, arguments: JsonObject) -> JsonObject:
        """Like `call`, with a span."""
        with telemetry.memory_span(operations.find(tool), self.workspace) as span:
            reply = await self.call(tool, arguments)
            telemetry.record_memory_result(span, arguments, reply)
        return reply


async def in_thread(work: Callable[[], Result]) -> Result:
    """Runs work on a daemon thread, which delays neither the run's end nor the exit if its caller is cancelled."""
    future: Future[Result] = Future()

    def execute() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:  # noqa: BLE001 - it is raised again in the caller
                future.set_exception(
                    RuntimeError(repr(error)) if isinstance(error, StopIteration | SystemExit) else error
                )

    # With the caller's context variables, so that a tool's own spans have the right parent.
    threading.Thread(target=copy_context().run, args=[execute], name="erstwhile-call", daemon=True).start()
    return await asyncio.wrap_future(future)


class LiveRun:
    def __init__(
        self,
        host: Host,
        agent: Agent,
        input: JsonObject,
        scope: str | None,
        parent: "LiveRun | None",
        earlier: RunDetail | None = None,
    ) -> None:
        """`earlier` is the record of a suspended run that this process has claimed."""
        self.id = earlier.id if earlier else new_id("run")
        self.earlier = earlier
        steps = earlier.steps if earlier else []
        self.saved_state: JsonObject = next(
            (step.reply for step in reversed(steps) if step.method == SUSPEND_STEP and step.reply), {}
        )
        # The calls of this run and its suspended descendants that need approval.
        self.requested: list[JsonObject] = []
        # A top-level run has the result of each decided call that its family has acted on, by the approval's id.
        self.results: dict[str, CallResult] = {}
        self.host = host
        self.agent = agent
        self.input = input
        self.scope = scope
        self.parent = parent
        self.children: dict[str, LiveRun] = {}
        self.journal = Journal(steps)
        self.used: dict[str, float] = (
            earlier.usage.model_dump() | {"cost_usd": self.saved_state.get("cost_usd", 0)} if earlier else {}
        )
        self.hooks: Hooks | None = None
        # Set when the run is told to stop. `record` is set once the run has ended.
        self.stop_reason: tuple[RunStatus, str] | None = None
        self.stop_requested = asyncio.Event()
        self.record: Run | None = None
        self._loop = asyncio.get_running_loop()
        self._stopped_at = self._deadline = float("inf")
        self._has_dropped_steps = False
        self._end_lock = threading.Lock()
        self._save_lock = threading.Lock()
        # Shared with the ancestors, whose usage this run's threads update too.
        self._usage_lock: threading.Lock = parent._usage_lock if parent else threading.Lock()

    def ancestry(self) -> Iterator["LiveRun"]:
        """This run, then its parent, and so on."""
        yield self
        yield from self.parent.ancestry() if self.parent else ()

    @property
    def root(self) -> "LiveRun":
        return self.parent.root if self.parent else self

    @property
    def lineage(self) -> list[Manifest]:
        """The manifests from the root run down to this run."""
        return [run.agent.manifest for run in self.ancestry()][::-1]

    @property
    def setting(self) -> JsonObject:
        manifest, llm, folder = self.agent.manifest, self.host.config.llm, self.host.folder
        path = str(folder) if folder and not self.host.is_served else None
        workspace = {"name": self.host.workspace, "path": path, "scope": self.scope, "metadata": manifest.metadata}
        model = manifest.default_model or (
            llm.model if llm and llm.model else self.host.llm.name if self.host.llm else None
        )
        # A resumed handler must see what it saw before.
        return self.earlier.setting if self.earlier else {"workspace": workspace, "model": model}

    @property
    def provenance(self) -> JsonObject:
        """The argument that stamps a write with this run."""
        return {"by_run": {"run_id": self.id, "run_agent": self.agent.manifest.name}}

    def begin(self) -> None:
        """Records the start of the run. Blocks, as `save` and `end` do."""
        folder = str(self.agent.folder) if self.agent.folder and not self.host.is_served else None
        identity = {
            "agent": self.agent.manifest.name,
            "parent_run_id": self.parent and self.parent.id,
            "scope": self.scope,
        }
        details = {
            "id": self.id,
            "input": self.input,
            "folder": folder,
            "setting": self.setting,
            "process": this_process(),
        }
        if self.earlier is None:
            self.host.run(runs.start_run, identity | details)
        self.hooks = Hooks(self.host.config.hooks, identity | {"run_id": self.id, "workspace": self.host.workspace})
        self.notify("run.resumed" if self.earlier else "run.started", input=self.input)
        threading.Thread(target=self._watch, name="erstwhile-watcher", daemon=True).start()

    def start_timer(self) -> None:
        spent = self.journal.elapsed_ms() / 1000 if self.earlier else 0
        self._deadline = time.monotonic() + self.agent.manifest.limits.max_wall_time_seconds - spent

    def notify(self, event: str, **fields: object) -> None:
        if self.hooks:
            self.hooks.notify(event, **fields)

    def stop(self, status: RunStatus, reason: str) -> None:
        """Safe to call from any thread. The first reason is final, whatever the handler does next."""
        if self.stop_reason is None and self.record is None:
            self.stop_reason, self._stopped_at = (status, reason), time.monotonic()
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self.stop_requested.set)
        for child in list(self.children.values()):
            child.stop("cancelled", PARENT_ENDED)

    def check(self) -> None:
        if time.monotonic() > self._deadline:
            self._kill_at_limit("max_wall_time_seconds")
        if self.stop_reason or self.record:
            raise DeniedError(f"this run has ended{f': {self.stop_reason[1]}' if self.stop_reason else ''}")

    def _check_limits(self, **amounts: float) -> None:
        """Raises if the amounts would exceed a limit of this run or an ancestor, and kills the run with that limit."""
        for run in self.ancestry():
            for name, amount in amounts.items():
                limit = getattr(run.agent.manifest.limits, f"max_{name}", None)
                if limit is not None and run.used.get(name, 0) + amount > limit:
                    run._kill_at_limit(f"max_{name}")
        self.check()

    def reserve(self, **amounts: float) -> None:
        """Counts amounts before they are used, and raises instead if they would exceed a limit."""
        with self._usage_lock:
            self._check_limits(**amounts)
            self._add_usage(amounts)

    def record_usage(self, **amounts: float) -> None:
        """Counts amounts that have already been used, even if they exceed a limit."""
        with self._usage_lock:
            try:
                self._check_limits(**amounts)
            finally:
                self._add_usage(amounts)

    def _add_usage(self, amounts: dict[str, float]) -> None:
        for run in self.ancestry():
            run.used |= {name: run.used.get(name, 0) + amount for name, amount in amounts.items()}

    def _kill_at_limit(self, name: str) -> None:
        self.stop("killed", f"it reached its limit of {getattr(self.agent.manifest.limits, name):g} (limits.{name})")

    def save(self, *, heartbeat: bool = False) -> None:
        """Writes the pending steps. A heartbeat writes even if there are none."""
        with self._save_lock:
            while self.record is None and ((steps := self.journal.take_unsaved()) or heartbeat):
                heartbeat = False
                try:
                    self.host.run(runs.record_steps, {"id": self.id, "steps": steps})
                except UnavailableError:
                    self.journal.requeue(steps)
                    return
                except ErstwhileError as error:
                    self._has_dropped_steps = True
                    logger.warning("%d steps of %s could not be recorded: %s", len(steps), self.id, error)

    def _watch(self) -> None:
        """Runs on a thread, so that heartbeats and the time limit still work while a handler blocks the event loop."""
        last_heartbeat = time.monotonic()
        while self.record is None:
            time.sleep(_TICK_SECONDS)
            if time.monotonic() > self._deadline:
                self._kill_at_limit("max_wall_time_seconds")
            if self.stop_reason and time.monotonic() - self._stopped_at > 2 * GRACE_SECONDS:
                with suppress(ErstwhileError):
                    self.end(*self.stop_reason)
                if self.parent is None:
                    self.host.on_stuck()
                return
            if time.monotonic() - last_heartbeat >= HEARTBEAT_SECONDS:
                last_heartbeat = time.monotonic()
                self.save(heartbeat=True)

    def end(self, status: RunStatus, error: str | None, output: Any = None) -> Run:
        """Only the first call has an effect. The children end before the record is written."""
        with self._end_lock:
            if self.record:
                return self.record
            if self.stop_reason:
                (status, error), output = self.stop_reason, None
            for child in list(self.children.values()):
                child.stop("cancelled", PARENT_ENDED)
                child.end("cancelled", PARENT_ENDED)
            self.save()
            record = self._record_end(status, error or None, output)
            # The caller gets the output as it was; only the stored copy is masked.
            self.record = record.model_copy(update={"output": output})
        pending = {"pending": [call.model_dump(mode="json") for call in record.pending]} if record.pending else {}
        self.notify(f"run.{record.status}", output=output, error=error or None, usage=dict(self.used), **pending)
        if self.hooks:
            self.hooks.close()
        return self.record

    def _record_end(self, status: RunStatus, error: str | None, output: Any) -> Run:
        steps = self.journal.take_unsaved()
        summary = {"id": self.id, "error": error, "usage": dict(self.used), "results": dict(self.results)}
        if status == "suspended" and self._has_dropped_steps:
            # Resuming it would make those calls again.
            status, summary["error"] = (
                "failed",
                "it could not be suspended, because some of its calls were not recorded",
            )
        elif status == "suspended":
            calls = {"steps": steps, "requested": [] if self.parent else self.requested}
            if self.parent is None:
                own_runs.note(self.id, self.agent.folder, self.host.folder)
            try:
                return cast(Run, self.host.run(approvals.suspend_run, summary | calls))
            except ErstwhileError as problem:
                status, summary["error"] = "failed", f"it could not be suspended: {problem}"
        summary["status"] = status
        if self.earlier:
            own_runs.discard(self.id)
        try:
            return cast(Run, self.host.run(runs.finish_run, summary | {"output": output, "steps": steps}))
        except ErstwhileError as problem:
            logger.warning("The end of %s could not be recorded: %s", self.id, problem)
            return Run.model_validate(summary | {"agent": self.agent.manifest.name, "started_at": time.time()})
