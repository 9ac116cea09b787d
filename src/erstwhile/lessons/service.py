"""What task memory has in one process: its models, its shared server and its file, and the writes that involve them."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime

from erstwhile.config import Config
from erstwhile.enrichment.worker import Worker
from erstwhile.errors import ErstwhileError
from erstwhile.knowledge.shelf import Shelf
from erstwhile.lessons import crediting, keeping, models, sharing
from erstwhile.lessons.data_file import DataFile
from erstwhile.lessons.finding import Similarity
from erstwhile.lessons.reflecting import Reflection
from erstwhile.lessons.sharing import SharedServer
from erstwhile.lessons.waiting import Errand
from erstwhile.log.importing import Intake
from erstwhile.model.episodes import LogEntry
from erstwhile.model.lessons import is_learn
from erstwhile.model.scopes import Scopes
from erstwhile.model.traces import trace_of
from erstwhile.model.transfer import ItemRecord
from erstwhile.providers.embedding import EmbeddingModel, embedding_model
from erstwhile.providers.llm import Llm, RemoteChatModel
from erstwhile.store import Store, Transaction, jobs

NO_SERVICE = "no service is configured: neither a language model nor task_memory.service_url"
NO_ADDRESS = "task_memory.llm_model has no endpoint: set task_memory.api_base, or llm.base_url"

_HELPED = {"success": True, "failure": False}
_POLL_SECONDS = 0.02
_RESEND_SECONDS = 5.0
_USUAL_MODEL_SECONDS = 60.0


class TaskMemory:
    """The file and the shared server belong to one workspace, `home`, since nothing may cross workspaces."""

    def __init__(
        self,
        store: Store,
        config: Config,
        home: str,
        now: Callable[[], datetime],
        model: EmbeddingModel | None,
        given: Llm | None,
        main: Llm | None,
    ) -> None:
        self._store = store
        self._config = config
        self._home = home
        self._now = now
        self._next_send = 0.0
        self.settings = settings = config.task_memory
        own = models.language_model(config) if settings.enabled else None
        self.llm = given or (None if own is None else main if own == config.llm else Llm(RemoteChatModel(own)))
        self.absence = NO_ADDRESS if models.lacks_an_address(config) else NO_SERVICE
        seconds = own.timeout if own else _USUAL_MODEL_SECONDS
        self.job = Reflection(self.llm, seconds, config, now) if self.llm and settings.enabled else None
        embedder = models.embedder(config) if settings.enabled else None
        model = embedding_model(embedder) if embedder else model
        self.similarity = Similarity(model) if model else None
        self.embeds_remotely = (embedder or config.embedder).provider == "openai"
        url, path = (settings.service_url, settings.data_file) if settings.enabled else (None, None)
        self._server = SharedServer(url, models.service_key(config), settings.timeout) if url else None
        self._file = DataFile(path, store, home, config.limits, self._take_in) if path else None

    @property
    def has_copies(self) -> bool:
        return bool(self._server or self._file)

    def server(self, workspace: str) -> SharedServer | None:
        return self._server if workspace == self._home else None

    def keep_file(self, workspace: str) -> list[str]:
        if workspace != self._home or not self.settings.enabled:
            return []
        return [*self.settings.notices, *(self._file.keep() if self._file else ())]

    def absorb(self, shelf: Shelf, entries: Sequence[LogEntry], *, share: bool = True) -> None:
        """Draws lessons from new learns and traces by rules, and queues the rest."""
        tx = shelf.tx
        server = self.server(tx.workspace) if share else None
        for entry in entries:
            trace = trace_of(entry) if self.settings.enabled else None
            if entry.replaced_by or not (is_learn(entry) or trace):
                continue
            for retrieval in filter(crediting.is_retrieval, trace.retrieval_ids if trace else ()):
                helpful = _HELPED.get(trace.outcome) if trace else None
                if (
                    crediting.credit_retrieval(shelf, retrieval, helpful, Scopes(entry.scope), self._config)
                    and server
                    and helpful is not None
                ):
                    sharing.queue_feedback(tx, retrieval, helpful, Scopes(entry.scope))
            keeping.learn(shelf, entry, keeping.drafts_of(entry, self.settings.summary_algo))
            shelf.save()
            # An entry of a file was summarised by whatever wrote it.
            if self.job and (trace.tool_graph if trace else entry.origin == "stated"):
                jobs.add(tx, [entry.position], ["reflect"])
            if server and not trace:
                sharing.queue_learns(tx, [entry.id])

    def _take_in(self, tx: Transaction, items: list[ItemRecord]) -> None:
        intake = Intake(tx, self._now(), include_forgotten=False)
        intake.take(items)
        self.absorb(Shelf(tx, self._now()), intake.events)

    def sending(self, workspace: str, worker: Worker) -> Errand[None] | None:
        server = self.server(workspace)
        return Errand("the shared server", lambda: server.send(self._store, workspace, worker.open)) if server else None

    def reflect(self, workspace: str, position: int, worker: Worker) -> str | None:
        """Has the model summarise one episode now. Returns the error of its job, if that failed."""
        assert self.job
        while True:
            with worker.open(), self._store.read(workspace) as tx:
                is_pending, error = jobs.state(tx, "reflect", position)
            if not is_pending or error:
                return error
            if not worker.step(workspace, self.job, position, only=True):
                time.sleep(_POLL_SECONDS)

    def round(self, worker: Worker) -> bool:
        """In the background: what changed elsewhere reaches the file, and what waits reaches the server."""
        with worker.open():
            self.keep_file(self._home)
        if self._server and time.monotonic() >= self._next_send:
            self._next_send = time.monotonic() + _RESEND_SECONDS
            with suppress(ErstwhileError):
                self._server.send(self._store, self._home, worker.open)
        return False

    def close(self) -> None:
        if self._server:
            self._server.close()
