"""What a handler works with: the call's scopes in one workspace of one store."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, TypeVar, cast

from pydantic import Field

from erstwhile.config import Config
from erstwhile.consolidation import decay
from erstwhile.enrichment.bursts import Bursts
from erstwhile.enrichment.worker import Worker
from erstwhile.errors import ConflictError, InvalidError, UnavailableError, quoted
from erstwhile.experience.suggesting import Advisers
from erstwhile.knowledge.views import Viewer
from erstwhile.lessons.service import TaskMemory
from erstwhile.model.fields import Arguments, RequestId
from erstwhile.model.scopes import SHARED, Scopes
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.providers.llm import Llm
from erstwhile.providers.reranker import Reranker
from erstwhile.recall.search import Search
from erstwhile.store import Store, Transaction, receipts, scopes
from erstwhile.text.hashing import digest
from erstwhile.text.times import parse_time

Result = TypeVar("Result")

SHARED_ONLY = "This covered the shared records only, and others have a scope. Give a scope, or all_scopes."


LocalOnly = Annotated[bool, Field(description="Involve no language model or shared server.")]


class Write(Arguments):
    """The arguments of an operation that writes."""

    request_id: RequestId = None

    def receipt_scope(self) -> str | None:
        """The scope with which this write's receipt is erased."""
        return getattr(self, "scope", None)


@dataclass(frozen=True)
class Session:
    workspace: str
    scopes: Scopes
    store: Store
    config: Config
    clock: Callable[[], datetime]
    model: EmbeddingModel | None
    reranker: Reranker | None
    llm: Llm | None
    worker: Worker
    advisers: Advisers
    task_memory: TaskMemory
    bursts: Bursts
    after_write: Callable[[], None]

    def now(self) -> datetime:
        return read_clock(self.clock)

    def viewer(self, tx: Transaction) -> Viewer:
        return Viewer(tx, self.config.retention, self.now())

    def read(self) -> AbstractContextManager[Transaction]:
        return self.store.read(self.workspace, self.scopes)

    def search(self, *, with_reranker: bool = True, with_traces: bool = True) -> Search:
        reranker = self.reranker if with_reranker else None
        return Search(self.store, self.workspace, self.scopes, self.model, reranker, self.config.retention, with_traces)

    def scope_notices(self) -> list[str]:
        """For a call that found nothing, perhaps because it named no scope."""
        if self.scopes != SHARED:
            return []
        with self.read() as tx:
            return [SHARED_ONLY] if scopes.any_in_use(tx) else []

    def keep_copies(self) -> list[str]:
        """Brings task-data.json and the shared server up to date, and says what had to wait."""
        sending = self.task_memory.sending(self.workspace, self.worker)
        if sending:
            sending.result(time.monotonic() + self.config.task_memory.timeout)
        waits = (
            [f"The shared copies are updated later, because {sending.problem}."] if sending and sending.problem else []
        )
        return [*self.task_memory.keep_file(self.workspace), *waits]

    def scrub(self) -> list[str]:
        """Removes the bytes and copies of what was just erased, and says what had to stay."""
        try:
            return [*self.store.scrub(rewrite=self.config.vacuum_on_forget), *self.keep_copies()]
        except UnavailableError as error:
            return [f"The erased bytes may stay until the next forget, because {error}."]

    def receipt(self, arguments: Write) -> Any:
        """The result of an earlier request with this id, for work that doesn't fit in one transaction."""
        with self.read() as tx:
            earlier = _earlier(tx, arguments) if arguments.request_id else None
        return earlier and earlier[0]

    def write(self, arguments: Write, action: Callable[[Transaction, datetime], Result]) -> Result:
        """Runs `action` in one transaction, unless its `request_id` was seen before.

        The result is kept as the receipt, so it must be JSON and hold nothing that may later be forgotten.
        """
        with self.bursts.writing(), self.store.write(self.workspace, self.scopes) as tx:
            # Read under the lock, so that times rise with positions.
            now = self.now()
            decay.record_retention(tx, self.config.retention)
            if arguments.request_id is None:
                result = action(tx, now)
            else:
                result = cast(Result, _once(tx, now, arguments, action))
        self.after_write()
        self.task_memory.keep_file(self.workspace)
        return result


def read_clock(clock: Callable[[], datetime]) -> datetime:
    try:
        return parse_time(clock())
    except ValueError as error:
        raise InvalidError(f"clock must return a datetime: {error}") from None


def _earlier(tx: Transaction, arguments: Write) -> tuple[Any] | None:
    earlier = receipts.find(tx, digest(arguments.request_id))
    if earlier and earlier[0] != _fingerprint(arguments):
        raise ConflictError(f"request_id {quoted(arguments.request_id)} was already used for a different request")
    return earlier and earlier[1:]


def _fingerprint(arguments: Write) -> str:
    return digest(type(arguments).__name__, arguments.model_dump(mode="json", exclude_defaults=True))


def _once(tx: Transaction, now: datetime, arguments: Write, action: Callable[[Transaction, datetime], Any]) -> Any:
    if earlier := _earlier(tx, arguments):
        return earlier[0]
    result = action(tx, now)
    receipts.add(tx, digest(arguments.request_id), _fingerprint(arguments), result, now, arguments.receipt_scope())
    return result
