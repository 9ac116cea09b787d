"""What runs are given: one workspace of a memory, a language model, and perhaps a folder."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from erstwhile import tools
from erstwhile.config import Config
from erstwhile.model.fields import JsonObject
from erstwhile.providers.llm import Llm
from erstwhile.tools.operation import Operation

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
        operation = tools.find(tool)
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
