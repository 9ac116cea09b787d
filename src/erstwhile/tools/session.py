"""What a handler works with: one workspace of one store."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar, cast

from erstwhile.config import Config
from erstwhile.enrichment.worker import Worker
from erstwhile.errors import ConflictError, InvalidError, quoted
from erstwhile.model.fields import Arguments, RequestId
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.providers.llm import Llm
from erstwhile.providers.reranker import Reranker
from erstwhile.store import Store, Transaction, receipts
from erstwhile.text.hashing import digest
from erstwhile.text.times import parse_time

Result = TypeVar("Result")


class Write(Arguments):
    """The arguments of an operation that writes."""

    request_id: RequestId = None


@dataclass(frozen=True)
class Session:
    workspace: str
    store: Store
    config: Config
    clock: Callable[[], datetime]
    model: EmbeddingModel | None
    reranker: Reranker | None
    llm: Llm | None
    worker: Worker
    after_write: Callable[[], None]

    def now(self) -> datetime:
        try:
            return parse_time(self.clock())
        except ValueError as error:
            raise InvalidError(f"clock must return a datetime: {error}") from None

    def read(self) -> AbstractContextManager[Transaction]:
        return self.store.read(self.workspace)

    def write(self, arguments: Write, action: Callable[[Transaction, datetime], Result]) -> Result:
        """Runs `action` in one transaction, unless its `request_id` was seen before.

        The result is kept as the receipt, so it must be JSON and hold nothing that may later be forgotten.
        """
        with self.store.write(self.workspace) as tx:
            # Read under the lock, so that times rise with positions.
            now = self.now()
            if arguments.request_id is None:
                result = action(tx, now)
            else:
                result = cast(Result, _once(tx, now, arguments, action))
        self.after_write()
        return result


def _once(tx: Transaction, now: datetime, arguments: Write, action: Callable[[Transaction, datetime], Any]) -> Any:
    request = digest(arguments.request_id)
    fingerprint = digest(type(arguments).__name__, arguments.model_dump(mode="json", exclude_defaults=True))
    if earlier := receipts.find(tx, request):
        if earlier[0] != fingerprint:
            raise ConflictError(f"request_id {quoted(arguments.request_id)} was already used for a different request")
        return earlier[1]
    result = action(tx, now)
    receipts.add(tx, request, fingerprint, result, now)
    return result
