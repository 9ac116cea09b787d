"""The session that an operation's handler gets: one workspace of one store, limited to the call's scopes."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple, TypeVar, cast

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from erstwhile.config import Config
from erstwhile.enrichment.pauses import pause
from erstwhile.enrichment.worker import Bursts, Worker
from erstwhile.erasure.eraser import Eraser, check_writable
from erstwhile.errors import ConflictError, InvalidError, UnauthenticatedError, quoted
from erstwhile.knowledge import decay
from erstwhile.knowledge.lessons.service import TaskMemory
from erstwhile.log import index
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.providers.llm import Llm
from erstwhile.providers.onnx import Reranker
from erstwhile.records import views
from erstwhile.records.views import Viewer
from erstwhile.search import entities
from erstwhile.search.recall import Search
from erstwhile.store import Store, Transaction, episodes, filters, service, strengths
from erstwhile.text.dates import find_dates
from erstwhile.text.hashing import digest
from erstwhile.text.times import in_offset, offset_of, parse_local_time
from erstwhile.traces.suggestions import AdviserCache
from erstwhile.types.base import IN_UTC, Arguments, RequestId
from erstwhile.types.episodes import EpisodeDetail, Provenance
from erstwhile.types.filters import SHARED, Scopes
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.salience import pruned_at, salience

Result = TypeVar("Result")

SHARED_ONLY = "This covered the shared records only, and others have a scope. Give a scope, or all_scopes."

_OFFSET_MESSAGES = 20
_MAX_DATED_CHARACTERS = 4000

LocalOnly = Annotated[bool, Field(description="Use no language model or shared server.")]


# Don't rename a subclass: its class name is hashed into stored receipts, so a retry would become a conflict.
class Write(Arguments):
    """The arguments of an operation that writes."""

    request_id: RequestId = None
    # Set by the agent runtime.
    by_run: SkipJsonSchema[Provenance | None] = None

    def receipt_scope(self) -> str | None:
        """The scope with which this write's receipt is erased."""
        return getattr(self, "scope", None)

    def written_scopes(self) -> set[str | None]:
        return {getattr(self, "scope", None)}

    def only_adds(self) -> bool:
        """Whether it depends on no stored episode or knowledge, and so needn't wait for their erasure."""
        return False


class AuthoredWrite(Write):
    """The arguments of a write whose text could pass for the user's own words."""

    by_model: bool = Field(False, description="A model wrote it, so it does not carry the user's authority.")


class PendingWrite(NamedTuple):
    scopes: Scopes
    arguments: Write
    action: Callable[[Transaction, datetime], Any]
    scoped_key: str | None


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
    advisers: AdviserCache
    task_memory: TaskMemory
    bursts: Bursts
    eraser: Eraser
    # Set for a caller with a read key. Such a call must not cause a write, even as a side effect.
    read_only: bool
    # The id of the caller's key, if erasing its scope deletes it.
    scoped_key: str | None = None

    def now(self) -> datetime:
        return read_clock(self.clock)

    def in_local_time(self, moment: datetime) -> datetime:
        """A time in the UTC offset of the caller's clock."""
        return in_offset(moment, offset_of(_read_local_clock(self.clock)))

    def askers_now(self, query: str, utc_offset: int | None = None) -> datetime:
        """The time in the asker's offset: the given one, else the clock's, else that of the scope's recent messages."""
        now = _read_local_clock(self.clock)
        if utc_offset is not None:
            return in_offset(now, utc_offset)
        if offset_of(now) or not find_dates(query[:_MAX_DATED_CHARACTERS], now):
            return now
        with self.read() as tx:
            offsets = Counter(episodes.recent_offsets(tx, self.scopes.name, _OFFSET_MESSAGES))
        return in_offset(now, max(offsets, key=offsets.__getitem__, default=None))

    def viewer(self, tx: Transaction) -> Viewer:
        return Viewer(tx, self.config.retention, self.now())

    def read(self) -> AbstractContextManager[Transaction]:
        return self.store.read(self.workspace, self.scopes)

    def detail(self, tx: Transaction, id: str) -> EpisodeDetail:
        """An episode or a knowledge record in full."""
        record, retention = views.find_record(tx, id), self.config.retention
        if isinstance(record, KnowledgeEntry):
            return self.viewer(tx).detail(record)
        strength = strengths.at(tx, [record.position])[record.position]
        return entities.detail(tx, record, salience(strength, retention, self.now()), pruned_at(strength, retention))

    def search(self, *, with_reranker: bool = True, with_traces: bool = True) -> Search:
        reranker = self.reranker if with_reranker else None
        return Search(self.store, self.workspace, self.scopes, self.model, reranker, self.config.retention, with_traces)

    def check_size(self, name: str, size: int) -> None:
        self.config.limits.check("content_bytes", size, f"{name}, at {size:,} bytes,")

    def scope_notices(self) -> list[str]:
        """Notices for a call that found nothing, if the cause may be that it gave no scope."""
        if self.scopes != SHARED:
            return []
        with self.read() as tx:
            return [SHARED_ONLY] if filters.any_in_use(tx) else []

    def refresh_lessons(self) -> list[str]:
        """Picks up lessons that were added outside the store, unless the caller is read-only. Returns notices."""
        return self.task_memory.refresh(self.workspace, read_only=self.read_only)

    def receipt(self, arguments: Write) -> Any:
        """The result of an earlier request with this id, for work that doesn't fit in one transaction."""
        with self.read() as tx:
            earlier = _find_receipts(tx, [arguments]).get(digest(arguments.request_id))
        return earlier and _checked_result(earlier, arguments)

    def write(
        self, arguments: Write, action: Callable[[Transaction, datetime], Result], texts: Iterable[index.Text] = ()
    ) -> Result:
        """Runs `action` in one transaction, unless its `request_id` was seen before.

        The result is kept as the receipt, so it must be JSON and hold nothing that may later be forgotten. `texts` are
        those that the action will index, which are analysed before the workspace is locked.
        """
        pending = PendingWrite(self.scopes, arguments, action, self.scoped_key)
        return cast(Result, self.write_together([pending], texts)[0])

    def write_together(
        self, writes: Sequence[PendingWrite], texts: Iterable[index.Text], finish: Callable[[], None] | None = None
    ) -> list[Any]:
        """Like `write`, for several calls in one transaction. `finish` runs after the last action."""
        with self.bursts.writing():
            analyses = index.analyse(texts, pause)
            with self.store.write(self.workspace, self.scopes) as tx:
                tx.memo |= analyses
                results = self._apply(tx, writes)
                if finish:
                    finish()
                return results

    def _apply(self, tx: Transaction, writes: Sequence[PendingWrite]) -> list[Any]:
        # Read under the lock, so that timestamps increase with positions.
        now = self.now()
        receipts = _find_receipts(tx, [write.arguments for write in writes])
        # A write that waited while its user was erased must not bring the scope back.
        if service.any_key_deleted(tx, {write.scoped_key for write in writes if write.scoped_key}):
            raise UnauthenticatedError("the key is unknown or revoked")
        results, added = [], []
        for scopes, arguments, action, _ in writes:
            tx.scopes = scopes
            tx.provenance = vars(arguments.by_run) if arguments.by_run else {}
            if tx.state.open_erasures:
                check_writable(tx, arguments.written_scopes(), only_adds=arguments.only_adds())
            decay.record_retention(tx, self.config.retention)
            if arguments.request_id is None:
                results.append(action(tx, now))
            elif (request := digest(arguments.request_id)) in receipts:
                results.append(_checked_result(receipts[request], arguments))
            else:
                results.append(result := action(tx, now))
                receipts[request] = service.Receipt(request, _fingerprint(arguments), result, arguments.receipt_scope())
                added.append(receipts[request])
        service.add_receipts(tx, added, now)
        return results


def read_clock(clock: Callable[[], datetime]) -> datetime:
    return _read_local_clock(clock).astimezone(UTC)


def _read_local_clock(clock: Callable[[], datetime]) -> datetime:
    try:
        return parse_local_time(clock())
    except ValueError as error:
        raise InvalidError(f"clock must return a datetime: {error}") from None


def _find_receipts(tx: Transaction, calls: Sequence[Write]) -> dict[str, service.Receipt]:
    return service.find_receipts(tx, {digest(call.request_id) for call in calls if call.request_id is not None})


def _checked_result(earlier: service.Receipt, arguments: Write) -> Any:
    if earlier.fingerprint != _fingerprint(arguments):
        raise ConflictError(f"request_id {quoted(arguments.request_id)} was already used for a different request")
    return earlier.result


def _fingerprint(arguments: Write) -> str:
    return digest(type(arguments).__name__, arguments.model_dump(mode="json", exclude_defaults=True, context=IN_UTC))
