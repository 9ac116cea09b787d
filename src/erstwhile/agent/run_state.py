"""A run in progress: its resources, limits, hooks and end.

A hook watches: it can neither change a run nor break one.
"""

import asyncio
import json
import logging
import pkgutil
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from erstwhile import operations
from erstwhile.agent.definition import Agent
from erstwhile.agent.journal import Journal
from erstwhile.agent.manifest import Manifest
from erstwhile.config import Config, Hook
from erstwhile.errors import DeniedError, ErstwhileError, UnavailableError
from erstwhile.operations import experience, runs
from erstwhile.operations.base import Operation
from erstwhile.providers.llm import Llm
from erstwhile.state.runs import this_process
from erstwhile.text.hashing import new_id
from erstwhile.text.masking import mask_json
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import HEARTBEAT_SECONDS, Run, RunStatus

if TYPE_CHECKING:
    from erstwhile.agent.files import Workbench

Result = TypeVar("Result")


@dataclass(frozen=True)
class Host:
    workspace: str
    run: Callable[[Operation[Any, Any], object], Any]
    config: Config
    llm: Llm | None
    folder: Path | None
    # Files that runs must neither read nor roll back, such as the store.
    private: Sequence[Path] = ()
    # For runs that a client drives through a server: the one place where their children may come from.
    is_served: bool = False
    agents: Path | None = None
    # Called when a run has been told to stop and its handler blocks regardless.
    when_stuck: Callable[[], None] = field(default=lambda: None)

    async def call(self, tool: str, arguments: JsonObject) -> JsonObject:
        operation = operations.find(tool)
        return await in_thread(lambda: operation.reply(self.run(operation, arguments)))


async def in_thread(work: Callable[[], Result]) -> Result:
    """Unlike a pool's, this thread holds up neither a run's end nor the process's once its caller is cancelled."""
    future: Future[Result] = Future()

    def do() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:  # noqa: BLE001 - it is raised again in the caller
                future.set_exception(
                    RuntimeError(repr(error)) if isinstance(error, StopIteration | SystemExit) else error
                )

    threading.Thread(target=do, name="erstwhile-call", daemon=True).start()
    return await asyncio.wrap_future(future)


logger = logging.getLogger("erstwhile")

_SECONDS = 10


class Hooks:
    """One run's events reach the hooks in order, from a thread of their own."""

    def __init__(self, hooks: Sequence[Hook], about: JsonObject) -> None:
        self._hooks = [hook for hook in hooks if fnmatchcase(about["agent"], hook.agent)]
        self._about = about
        self._queue: SimpleQueue[JsonObject | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._deliver, name="erstwhile-hooks", daemon=True)
        if self._hooks:
            self._thread.start()

    def tell(self, event: str, **fields: object) -> None:
        if any(_listens(hook, event) for hook in self._hooks):
            self._queue.put({"event": event, **self._about, **mask_json(fields)})

    def close(self) -> None:
        if self._hooks:
            self._queue.put(None)
            self._thread.join(_SECONDS)

    def _deliver(self) -> None:
        while event := self._queue.get():
            for hook in (hook for hook in self._hooks if _listens(hook, event["event"])):
                try:
                    _run(hook, event)
                except Exception as error:  # noqa: BLE001 - a hook is the user's own code
                    logger.warning("The hook %s failed on %s: %s", hook.call or hook.command, event["event"], error)


def _listens(hook: Hook, event: str) -> bool:
    return any(fnmatchcase(event, pattern) for pattern in hook.events)


def _run(hook: Hook, event: JsonObject) -> None:
    if hook.call:
        pkgutil.resolve_name(hook.call)(event)
    elif hook.command:
        command = shlex.split(hook.command) if isinstance(hook.command, str) else hook.command
        # Its output goes to standard error, since standard output may be a run's result.
        subprocess.run(command, input=json.dumps(event).encode() + b"\n", stdout=2, timeout=_SECONDS, check=True)


GRACE_SECONDS = 2.0

_TICK_SECONDS = 0.05
_OUTCOMES = {"completed": "success", "failed": "failure", "killed": "failure", "cancelled": "unknown"}


class LiveRun:
    def __init__(
        self, host: Host, agent: Agent, input: JsonObject, scope: str | None, parent: "LiveRun | None"
    ) -> None:
        self.id = new_id("run")
        self.host = host
        self.agent = agent
        self.input = input
        self.scope = scope
        self.parent = parent
        self.children: dict[str, LiveRun] = {}
        self.journal = Journal(input)
        self.used: dict[str, float] = {}
        self.workbench: Workbench | None = None
        self.hooks: Hooks | None = None
        # Why it was told to stop, and its record once it has ended.
        self.halt: tuple[RunStatus, str] | None = None
        self.halted = asyncio.Event()
        self.record: Run | None = None
        self._loop = asyncio.get_running_loop()
        self._halted_at = self._deadline = float("inf")
        self._ending = threading.Lock()
        self._saving = threading.Lock()
        # A family's amounts are counted from several threads.
        self._counting: threading.Lock = parent._counting if parent else threading.Lock()

    def ancestry(self) -> Iterator["LiveRun"]:
        """Itself, then its parent, and so on."""
        yield self
        yield from self.parent.ancestry() if self.parent else ()

    @property
    def lineage(self) -> list[Manifest]:
        return [one.agent.manifest for one in self.ancestry()][::-1]

    @property
    def setting(self) -> JsonObject:
        manifest, llm, folder = self.agent.manifest, self.host.config.llm, self.host.folder
        path = str(folder) if folder and not self.host.is_served else None
        workspace = {"name": self.host.workspace, "path": path, "scope": self.scope, "metadata": manifest.metadata}
        return {"workspace": workspace, "model": manifest.default_model or (llm.model if llm else None)}

    def begin(self) -> None:
        """Blocks, as `save` and `end` do."""
        folder = str(self.agent.folder) if self.agent.folder and not self.host.is_served else None
        about = {
            "agent": self.agent.manifest.name,
            "parent_run_id": self.parent and self.parent.id,
            "scope": self.scope,
        }
        own = {"id": self.id, "input": self.input, "folder": folder, "setting": self.setting, "process": this_process()}
        self.host.run(runs.start_run, about | own)
        self.hooks = Hooks(self.host.config.hooks, about | {"run_id": self.id, "workspace": self.host.workspace})
        self.tell("run.started", input=self.input)
        threading.Thread(target=self._watch, name="erstwhile-watcher", daemon=True).start()

    def start_the_clock(self) -> None:
        self._deadline = time.monotonic() + self.agent.manifest.limits.max_wall_time_seconds

    def tell(self, event: str, **fields: object) -> None:
        if self.hooks:
            self.hooks.tell(event, **fields)

    def stop(self, status: RunStatus, reason: str) -> None:
        """From any thread. The first reason stands, whatever the handler does next."""
        if self.halt is None and self.record is None:
            self.halt, self._halted_at = (status, reason), time.monotonic()
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self.halted.set)
        for child in list(self.children.values()):
            child.stop("cancelled", "its parent ended")

    def check(self) -> None:
        if time.monotonic() > self._deadline:
            self._pass_limit("max_wall_time_seconds")
        if self.halt or self.record:
            raise DeniedError(f"this run has ended{f': {self.halt[1]}' if self.halt else ''}")

    def afford(self, **amounts: float) -> None:
        """Raises if these amounts would pass a limit, and kills the run that set it: this one, or an ancestor."""
        for one in self.ancestry():
            for what, amount in amounts.items():
                most = getattr(one.agent.manifest.limits, f"max_{what}", None)
                if most is not None and one.used.get(what, 0) + amount > most:
                    one._pass_limit(f"max_{what}")
        self.check()

    def spend(self, **amounts: float) -> None:
        """For what is about to be used, and can still be refused."""
        with self._counting:
            self.afford(**amounts)
            self._count(amounts)

    def spent(self, **amounts: float) -> None:
        """For what is known only once it has been used."""
        with self._counting:
            try:
                self.afford(**amounts)
            finally:
                self._count(amounts)

    def _count(self, amounts: dict[str, float]) -> None:
        for one in self.ancestry():
            one.used |= {what: one.used.get(what, 0) + amount for what, amount in amounts.items()}

    def _pass_limit(self, name: str) -> None:
        self.stop("killed", f"it reached its limit of {getattr(self.agent.manifest.limits, name):g} (limits.{name})")

    def save(self, *, even_nothing: bool = False) -> None:
        with self._saving:
            while self.record is None and ((steps := self.journal.unsaved()) or even_nothing):
                even_nothing = False
                try:
                    self.host.run(runs.record_steps, {"id": self.id, "steps": steps})
                except UnavailableError:
                    self.journal.put_back(steps)
                    return
                except ErstwhileError as error:
                    logger.warning("%d steps of %s could not be recorded: %s", len(steps), self.id, error)

    def _watch(self) -> None:
        """In a thread, so that a handler which blocks the event loop is neither taken for dead nor above its limits."""
        beat = time.monotonic()
        while self.record is None:
            time.sleep(_TICK_SECONDS)
            if time.monotonic() > self._deadline:
                self._pass_limit("max_wall_time_seconds")
            if self.halt and time.monotonic() - self._halted_at > 2 * GRACE_SECONDS:
                with suppress(ErstwhileError):
                    self.end(*self.halt)
                if self.parent is None:
                    self.host.when_stuck()
                return
            if time.monotonic() - beat >= HEARTBEAT_SECONDS:
                beat = time.monotonic()
                self.save(even_nothing=True)

    def end(self, status: RunStatus, error: str | None, output: Any = None) -> Run:
        """The first call settles it. Its children have ended by the time that its record says so."""
        with self._ending:
            if self.record:
                return self.record
            if self.halt:
                (status, error), output = self.halt, None
            for child in list(self.children.values()):
                child.stop("cancelled", "its parent ended")
                child.end("cancelled", "its parent ended")
            self.save()
            ending = {
                "id": self.id,
                "status": status,
                "error": error,
                "usage": dict(self.used),
                "trace_id": self._trace(status),
            }
            try:
                record: Run = self.host.run(
                    runs.finish_run, ending | {"output": output, "steps": self.journal.unsaved()}
                )
            except ErstwhileError as problem:
                logger.warning("The end of %s could not be recorded: %s", self.id, problem)
                record = Run.model_validate(ending | {"agent": self.agent.manifest.name, "started_at": time.time()})
            # The caller gets the output as it was; only the stored copy is masked.
            self.record = record.model_copy(update={"output": output})
        self.tell(f"run.{status}", output=output, error=error, usage=dict(self.used))
        if self.hooks:
            self.hooks.close()
        return self.record

    def _trace(self, status: RunStatus) -> str | None:
        trace, name = self.journal.trace(), self.agent.manifest.name
        if not (trace.get("messages") or trace["retrieval_ids"]):
            return None
        own = {"outcome": _OUTCOMES[status], "author": name, "scope": self.scope, "metadata": {"run_id": self.id}}
        try:
            id: str = self.host.run(
                experience.record, trace | own | {"goal": trace["goal"] or name, "environment": {"agent": name}}
            ).id
        except ErstwhileError as error:
            logger.warning("The trace of %s could not be recorded: %s", self.id, error)
            return None
        return id
