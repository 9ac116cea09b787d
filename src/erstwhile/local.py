"""Running operations in this process, on a store that it has opened itself."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from erstwhile.config import Config
from erstwhile.enrichment.background import Background
from erstwhile.enrichment.embedding import Embedding
from erstwhile.enrichment.worker import Worker
from erstwhile.errors import UnavailableError
from erstwhile.model.validation import parse_arguments
from erstwhile.providers.embedding import Embedder, embedding_model
from erstwhile.providers.reranker import Reranker
from erstwhile.store import jobs, open_store
from erstwhile.tools.operation import In, Operation, Out
from erstwhile.tools.session import Session

Clock = Callable[[], datetime]


class Local:
    """One store, one model and one worker, for any number of workspaces."""

    poll_seconds = 0.1

    def __init__(
        self, address: str, config: Config, clock: Clock | None = None, embedder: Embedder | None = None
    ) -> None:
        self.config = config
        self._clock = clock or partial(datetime.now, UTC)
        self._model = embedding_model(config.embedder, embedder)
        self._reranker = Reranker(config.reranker) if config.reranker else None
        self.store = open_store(address, config.pool_size)
        self._worker = Worker(self.store, [Embedding(self.store, self._model)] if self._model else [])
        self._background: Background | None = None
        self._closed = False

    def work_in_background(self, workspace: str | None = None) -> None:
        """Drains the queue of one workspace, or of all, in a thread."""
        every = partial(jobs.workspaces_with_work, self.store)
        self._background = Background(self._worker, (lambda: [workspace]) if workspace else every)
        self._background.start()

    def run(self, workspace: str, operation: Operation[In, Out], arguments: object) -> Out:
        if self._closed:
            raise UnavailableError("this memory is closed")
        parsed = parse_arguments(operation.input, arguments, self.config.limits)
        session = Session(
            workspace, self.store, self.config, self._clock, self._model, self._reranker, self._worker, self._wake
        )
        return operation.handler(session, parsed)

    def _wake(self) -> None:
        if self._background:
            self._background.wake()

    def close(self) -> None:
        self._closed = True
        if self._background:
            self._background.stop()
        self._worker.stop()
        self.store.close()
