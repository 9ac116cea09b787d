"""Running operations in this process, on a store that it has opened itself."""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from erstwhile import operations
from erstwhile.backends.watcher import Watcher
from erstwhile.config import Config, LlmConfig, workspace_name
from erstwhile.enrichment.jobs import Embedding, ModelExtraction, RuleExtraction, Stemming
from erstwhile.enrichment.worker import BackgroundThread, Bursts, Job, Worker
from erstwhile.erasure.eraser import Eraser, ErasureInProgressError
from erstwhile.errors import NotFoundError, UnavailableError
from erstwhile.knowledge.consolidation import Schedule
from erstwhile.knowledge.facts.profile import ProfileLearning
from erstwhile.knowledge.facts.profile_model import ModelProfileLearning
from erstwhile.knowledge.lessons.service import TaskMemory
from erstwhile.operations import fixed_scope, private_text
from erstwhile.operations.base import In, Operation, Out
from erstwhile.operations.session import Session, read_clock
from erstwhile.providers.embedding import Embedder, embedding_model
from erstwhile.providers.llm import BoundedChatModel, Llm, RemoteChatModel
from erstwhile.providers.onnx import Reranker
from erstwhile.store import jobs, open_store
from erstwhile.store.base import Commit
from erstwhile.store.fair_lock import lock_priority
from erstwhile.traces.suggestions import AdviserCache
from erstwhile.types.base import Clock, parse, plain_arguments
from erstwhile.types.filters import Scopes
from erstwhile.types.runs import ChatModel


class Local:
    """One store, its models and one worker, for any number of workspaces."""

    def __init__(
        self,
        address: str,
        config: Config,
        clock: Clock | None = None,
        embedder: Embedder | None = None,
        llm: ChatModel | None = None,
        home: str | None = None,
    ) -> None:
        """`home` is the workspace that task-data.json and the shared server belong to."""
        self.config = config
        self._clock = clock or partial(datetime.now, UTC)
        self._model = embedding_model(config.embedder, embedder)
        self._reranker = Reranker(config.reranker) if config.reranker else None
        settings = config.llm or LlmConfig()
        timeout = settings.timeout if settings.model or "timeout" in settings.model_fields_set else None
        chat = BoundedChatModel(llm, timeout) if llm else RemoteChatModel(settings) if settings.model else None
        self.llm = Llm(chat) if chat else None
        self.store = open_store(address, config.pool_size)
        # Closing any other descriptor of a SQLite file would drop this process's locks on it.
        self.files = [] if "://" in address else [Path(self.store.location)]
        self.now = partial(read_clock, self._clock)
        self._task_memory = TaskMemory(
            self.store,
            config,
            workspace_name(home, config),
            self.now,
            self._model,
            self.llm,
            is_callers_llm=llm is not None,
        )
        # Background threads overlap the jobs anyway, and a caller's embedder may not be safe to share between threads.
        is_local_model = embedder is None and config.embedder.provider == "onnx"
        self._worker = Worker(self.store, self._jobs(), overlaps_embedding=is_local_model and not config.background)
        self._eraser = Eraser(
            self.store,
            self._worker,
            self.now,
            self._task_memory.forget,
            workspace_name(home, config),
            rewrite=config.vacuum_on_forget,
        )
        self._bursts = Bursts()
        self._threads: list[BackgroundThread] = []
        self._scheduled: list[BackgroundThread] = []
        self._advisers = AdviserCache(self.store)
        self._watcher = Watcher(self.store, config.limits)
        self.subscribe = self._watcher.subscribe
        self._closed = False
        self.store.subscribe(self._wake)
        self._eraser.resume()

    def _jobs(self) -> list[Job]:
        settings = self.config.llm or LlmConfig()
        model_extraction: list[Job] = []
        if self.llm and settings.extract:
            model_extraction = [
                ModelExtraction(self.llm, settings.timeout),
                ModelProfileLearning(self.store, self._model, self.now, self.llm, settings.timeout),
            ]
        embedding: list[Job] = [Embedding(self.store, self._model)] if self._model else []
        reflection: list[Job] = [self._task_memory.job] if self._task_memory.job else []
        return [
            Stemming(),
            RuleExtraction(queue_model_extraction=bool(model_extraction)),
            ProfileLearning(self.store, self._model, self.now, queue_model=bool(model_extraction)),
            *embedding,
            *model_extraction,
            *reflection,
        ]

    def work_in_background(self, workspace: str | None = None, *, with_language_model: bool = True) -> None:
        """Drains the queue of one workspace, or of all, and runs scheduled consolidation, in threads."""
        steps = {
            str(job.kind): partial(self._step, job, workspace)
            for job in self._worker.kinds
            if with_language_model or not job.lease_seconds
        }
        # A server's writes come from many clients and rarely pause, so its enrichment doesn't wait for them.
        bursts = self._bursts if workspace else None
        schedule = Schedule(self.store, self._worker, self.config, self.now, workspace)
        # Only an upgrade queues stemming, so a write needn't wake that thread.
        stemming = BackgroundThread(self._worker, "stem", steps.pop("stem"), bursts)
        self._threads = [
            BackgroundThread(self._worker, name, step, bursts, needs_gil=name != "embed")
            for name, step in steps.items()
        ]
        self._scheduled = [stemming, BackgroundThread(self._worker, "consolidate", schedule.poll)]
        if self._task_memory.has_copies:
            self._scheduled.append(
                BackgroundThread(self._worker, "lessons", partial(self._task_memory.background_step, self._worker))
            )
        for thread in [*self._threads, *self._scheduled]:
            thread.start()
        self._eraser.poll_in_background(workspace)

    def _step(self, job: Job, workspace: str | None) -> bool:
        """One batch for each workspace, so that a large backlog starves no other workspace."""
        with lock_priority():
            names = [workspace] if workspace else jobs.workspaces_with_work(self.store, job.kind)
            return sum(self._worker.step(name, job) for name in names) > 0

    def run(
        self,
        workspace: str,
        operation: Operation[In, Out],
        arguments: object,
        *,
        read_only: bool = False,
        scope: str | None = None,
        key_id: str | None = None,
        may_wait: bool = True,
    ) -> Out:
        """With `read_only`, a read operation has no side effects, such as importing from task-data.json.

        With `scope`, the call is confined to that scope, and writes only while the key `key_id` exists. Without
        `may_wait`, a write that depends on an erasure in progress raises `ErasureInProgressError`.
        """
        if self._closed:
            raise UnavailableError("this memory is closed")
        if not operations.is_offered(operation, self.config):
            raise NotFoundError(f"the tool {operation.name} is off, because task_memory.enabled is false")
        given = plain_arguments(operation.input, arguments, self.config.limits)
        kept = private_text.removed(operation, given)
        parsed = parse(operation.input, kept) if scope is None else fixed_scope.parsed(operation, kept, scope)
        session = Session(
            workspace,
            operation.scopes(parsed) if scope is None else Scopes(scope, is_fixed=True),
            self.store,
            self.config,
            self._clock,
            self._model,
            self._reranker,
            self.llm,
            self._worker,
            self._advisers,
            self._task_memory,
            self._bursts,
            self._eraser,
            read_only,
            key_id if scope else None,
        )
        while True:
            try:
                result = operation.run(session, parsed)
            except ErasureInProgressError as error:
                if not may_wait:
                    raise
                for id in error.ids:
                    self._eraser.finish(workspace, id)
            else:
                return result if kept is given else private_text.with_notice(result)

    def _wake(self, commit: Commit) -> None:
        for thread in self._threads:
            thread.wake()

    def close(self) -> None:
        self._closed = True
        for thread in [*self._threads, *self._scheduled]:
            thread.stop()
        self._watcher.close()
        self._worker.stop()
        self._eraser.close()
        self._task_memory.close()
        self.store.finish_maintenance()
        self.store.close()
