"""Task memory in one process: its models, its shared server and its file."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pydantic import SecretStr

from erstwhile.config import Config, EmbedderConfig, LlmConfig
from erstwhile.config_files import KEY_PREFIX
from erstwhile.enrichment.worker import Worker
from erstwhile.errors import ErstwhileError, UnavailableError
from erstwhile.knowledge import votes
from erstwhile.knowledge.lessons import crediting, keys, merge, shared_server
from erstwhile.knowledge.lessons.data_file import DataFile
from erstwhile.knowledge.lessons.reflection import Reflection
from erstwhile.knowledge.lessons.shared_server import SharedServer
from erstwhile.log.imports import RecordImporter
from erstwhile.providers.embedding import EmbeddingModel, embedding_model
from erstwhile.providers.llm import Llm, RemoteChatModel
from erstwhile.providers.timeouts import OptionalCall
from erstwhile.records import retrievals, views
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.search.texts import CachedEmbedder
from erstwhile.store import Store, Transaction, jobs, service
from erstwhile.store.base import Commit
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import EpisodeDetail, LogEntry
from erstwhile.types.filters import Scopes
from erstwhile.types.traces import trace_of
from erstwhile.types.transfer import ItemRecord


def _setting(config: Config, name: str, variable: str) -> str | None:
    value = getattr(config.task_memory, name)
    return (
        (value.get_secret_value() if isinstance(value, SecretStr) else value)
        or os.environ.get(f"TASK_MEMORY_{variable}")
        or None
    )


def _endpoint(config: Config, main: LlmConfig | EmbedderConfig | None) -> tuple[str | None, SecretStr | None]:
    """A base URL and its key. The main model's key is sent only to the main model's URL."""
    main_base = main.base_url if main else None
    base, key = _setting(config, "api_base", "API_BASE") or main_base, _setting(config, "api_key", "API_KEY")
    if key and not key.startswith(KEY_PREFIX):
        return base, SecretStr(key)
    return base, main.api_key if main and (base or "").rstrip("/") == (main_base or "").rstrip("/") else None


def llm_config(config: Config) -> LlmConfig | None:
    base, key = _endpoint(config, config.llm)
    model = _setting(config, "llm_model", "LLM_MODEL") or (config.llm.model if config.llm else None)
    if not (base and model):
        return None
    main = config.llm or LlmConfig(base_url=base, model=model)
    provider = main.provider if base.rstrip("/") == (main.base_url or "").rstrip("/") else "openai"
    return main.model_copy(update={"provider": provider, "base_url": base, "model": model, "api_key": key})


def lacks_endpoint(config: Config) -> bool:
    return bool(_setting(config, "llm_model", "LLM_MODEL")) and llm_config(config) is None


def embedder_config(config: Config) -> EmbedderConfig | None:
    """None if the main embedder is used. A hub name or a folder runs locally, unless an endpoint is set for it."""
    if (model := _setting(config, "embedding_model", "EMBED_MODEL")) is None:
        return None
    is_local = "/" in model or Path(model).is_dir()
    base, key = _endpoint(config, config.embedder if config.embedder.base_url or is_local else config.llm)
    return (
        EmbedderConfig(provider="openai", model=model, base_url=base, api_key=key)
        if base
        else EmbedderConfig(model=model)
    )


def service_key(config: Config) -> str | None:
    if key := config.task_memory.service_key:
        return key.get_secret_value()
    api_key = _setting(config, "api_key", "API_KEY") or ""
    return api_key if api_key.startswith(KEY_PREFIX) else os.environ.get("ERSTWHILE_API_KEY")


NO_SERVICE = "no service is configured: neither a language model nor task_memory.service_url"
_NO_ENDPOINT = "task_memory.llm_model has no endpoint: set task_memory.api_base, or llm.base_url"

_RESEND_SECONDS = 5.0
_DEFAULT_LLM_TIMEOUT = 60.0


class TaskMemory:
    """The file and the shared server belong to the workspace `home`, because no data may cross workspaces."""

    def __init__(
        self,
        store: Store,
        config: Config,
        home: str,
        now: Callable[[], datetime],
        main_embedder: EmbeddingModel | None,
        main_llm: Llm | None,
        *,
        is_callers_llm: bool,
    ) -> None:
        self._store = store
        self._config = config
        self._home = home
        self._now = now
        self._next_send = 0.0
        self.settings = settings = config.task_memory
        llm_settings = llm_config(config) if settings.enabled else None
        # A model that the caller passed in overrides the settings.
        if is_callers_llm or (llm_settings and llm_settings == config.llm):
            self.llm = main_llm
        else:
            self.llm = Llm(RemoteChatModel(llm_settings)) if llm_settings else None
        self.no_service_reason = _NO_ENDPOINT if lacks_endpoint(config) else NO_SERVICE
        llm_timeout = llm_settings.timeout if llm_settings else _DEFAULT_LLM_TIMEOUT
        self.job = Reflection(self.llm, llm_timeout, config, now) if self.llm and settings.enabled else None
        embedder_settings = embedder_config(config) if settings.enabled else None
        model = embedding_model(embedder_settings) if embedder_settings else main_embedder
        self.embedder = CachedEmbedder(model) if model else None
        self.embeds_remotely = (embedder_settings or config.embedder).provider == "openai"
        url, path = (settings.service_url, settings.data_file) if settings.enabled else (None, None)
        self._server = SharedServer(url, service_key(config), settings.timeout) if url else None
        self._file = DataFile(path, store, home, config.limits, self._import_items) if path else None
        if self._file:
            store.subscribe(self._on_commit)

    @property
    def has_copies(self) -> bool:
        return bool(self._server or self._file)

    def server(self, workspace: str) -> SharedServer | None:
        return self._server if workspace == self._home else None

    def _on_commit(self, commit: Commit) -> None:
        if commit.after.last_lesson != commit.before.last_lesson:
            # The write is durable, so it must not be reported as failed. The next refresh catches up.
            with suppress(UnavailableError):
                self.refresh(commit.workspace)

    def refresh(self, workspace: str, *, read_only: bool = False) -> list[str]:
        """Synchronises task-data.json with the store, and returns notices. With `read_only`, it only reports."""
        if workspace != self._home or not self.settings.enabled:
            return []
        if self._file is None:
            return list(self.settings.notices)
        return [*self.settings.notices, *(self._file.notices if read_only else self._file.sync())]

    def flush(self, workspace: str, worker: Worker) -> list[str]:
        """Brings task-data.json and the shared server up to date. Returns a notice for whatever has to wait."""
        send = self.start_sending(workspace, worker)
        if send:
            send.result(time.monotonic() + self.settings.timeout)
        notices = self.refresh(workspace)
        if send and send.problem:
            notices.append(f"The shared copies are updated later, because {send.problem}.")
        return notices

    def backlog_notices(self, tx: Transaction) -> list[str]:
        unsent = service.outbox_size(tx)
        return [f"{unsent:,} calls are queued for the shared server."] if unsent else []

    def scan_notices(self, workspace: str) -> list[str]:
        """For a secret scan that masked something: the copies that the scan could not reach."""
        notice = "Lessons that were sent to the shared server are stored there too. Scan that server as well."
        return [notice] if self.server(workspace) else []

    def forget(self, tx: Transaction, submission_ids: Sequence[str]) -> None:
        """Queues the erasure of the shared copies in `tx` itself, so that a crash after the commit can't lose it."""
        if self.server(tx.workspace):
            shared_server.queue_forgetting(tx, submission_ids)

    def credit(self, uow: UnitOfWork, id: str, helpful: bool, *, share: bool) -> list[str] | None:
        """Credits a lesson, or those of a retrieval. Returns their ids in this store, or None for any other id."""
        tx = uow.tx
        server = self.server(tx.workspace) if share else None
        if retrievals.is_retrieval(id):
            ids = [record.id for record in retrievals.retrieved(tx, id, tx.scopes)]
            is_new = crediting.credit_retrieval(uow, id, helpful, tx.scopes, self._config)
        elif (entry := views.find(tx, id)) and entry.kind == "lesson":
            ids, is_new = [id], votes.admit(tx, entry, helpful)
            if is_new:
                crediting.vote(uow, entry, helpful, self._config)
        else:
            return [] if server and id.startswith(f"{keys.ID_PREFIX}_") else None
        if server and ids and is_new:
            shared_server.queue_feedback(tx, id, helpful, tx.scopes)
        return ids

    def forward_feedback(self, workspace: str, arguments: JsonObject) -> EpisodeDetail | None:
        """Credits lessons that only the shared server holds. None if there is no such server."""
        if (server := self.server(workspace)) is None:
            return None
        reply = server.call("experience_feedback", arguments | {"local_only": True})
        return EpisodeDetail.model_validate({name: reply[name] for name in reply if name != "llmContent"})

    def absorb(
        self, uow: UnitOfWork, entries: Sequence[LogEntry], replaced: LogEntry | None = None, *, share: bool = True
    ) -> None:
        """Draws lessons from new submissions and traces by rules, and queues the work for the model and the server.

        `replaced` is the earlier version of a single trace, whose credit moves to the new one.
        """
        tx = uow.tx
        server = self.server(tx.workspace) if share else None
        for entry in entries:
            trace = trace_of(entry) if self.settings.enabled else None
            if entry.replaced_by or not (entry.record_kind == "lesson_submission" or trace):
                continue
            if trace:
                helpful = crediting.HELPFUL_BY_OUTCOME.get(trace.outcome)
                for retrieval in crediting.credit_run(uow, entry, trace, replaced, self._config):
                    if server and helpful is not None:
                        shared_server.queue_feedback(tx, retrieval, helpful, Scopes(entry.scope))
            merge.learn(uow, entry, merge.drafts_of(entry, self.settings.summary_algo))
            uow.save()
            # An imported entry was already summarised by the program that wrote it.
            if self.job and (trace.tool_graph if trace else entry.origin == "stated"):
                jobs.add(tx, [entry.position], ["reflect"])
            if server and not trace:
                shared_server.queue_submissions(tx, [entry.id])

    def _import_items(self, tx: Transaction, items: list[ItemRecord]) -> None:
        importer = RecordImporter(tx, self._now(), include_forgotten=False)
        importer.add(items)
        self.absorb(UnitOfWork(tx, self._now()), importer.events)

    def start_sending(self, workspace: str, worker: Worker) -> OptionalCall[None] | None:
        if (server := self.server(workspace)) is None or self._store.is_read_only():
            return None
        return OptionalCall("the shared server", lambda: server.send(self._store, workspace, worker.open))

    def reflect(self, workspace: str, position: int, worker: Worker) -> str | None:
        """Has the model summarise one episode now. Returns the error of its job, if that failed."""
        worker.finish(workspace, "reflect", [position])
        with self._store.read(workspace) as tx:
            return jobs.error(tx, "reflect", position)

    def background_step(self, worker: Worker) -> bool:
        """Picks up edits to the file and other processes' lessons, and retries the outbox."""
        with worker.open():
            self.refresh(self._home)
            if not self._server or time.monotonic() < self._next_send or self._store.is_read_only():
                return False
        self._next_send = time.monotonic() + _RESEND_SECONDS
        with suppress(ErstwhileError):
            self._server.send(self._store, self._home, worker.open)
        return False

    def close(self) -> None:
        if self._server:
            self._server.close()
