"""The library's front door: opening a store, calling any tool, and following. The typed methods are in `methods`."""

import os
import weakref
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

from erstwhile import operations
from erstwhile.backends.followers import Follower
from erstwhile.backends.local import Clock, Local
from erstwhile.config import Config, ConfigSource, load_config, store_address, workspace_name
from erstwhile.config_files import DEFAULT_WORKSPACE, is_server
from erstwhile.errors import ErstwhileError, InvalidError
from erstwhile.fork_safety import PerProcess
from erstwhile.methods.episodes import EpisodeMethods
from erstwhile.methods.learning import LearningMethods
from erstwhile.methods.lessons import LessonMethods
from erstwhile.methods.runs import RunMethods
from erstwhile.methods.streams import StreamMethods
from erstwhile.methods.transfer import TransferMethods
from erstwhile.methods.upkeep import UpkeepMethods
from erstwhile.operations import maintenance
from erstwhile.operations.base import In, Operation, Out
from erstwhile.providers.embedding import Embedder
from erstwhile.types.base import JsonObject
from erstwhile.types.keywords import EventKeywords
from erstwhile.types.runs import ChatModel

if TYPE_CHECKING:
    from erstwhile.backends.remote import Remote


def _open_local(
    config: Config, workspace: str, clock: Clock | None, embedder: Embedder | None, llm: ChatModel | None, address: str
) -> Local:
    local = Local(address, config, clock, embedder, llm, workspace)
    if config.background:
        local.work_in_background(workspace)
    return local


class Memory(EpisodeMethods, StreamMethods, LearningMethods, LessonMethods, RunMethods, TransferMethods, UpkeepMethods):
    """One workspace of a store. Threads may share it, and a forked child may go on using it.

    Args:
        store: A file path, a `postgresql://` URL or a server's `http(s)://` URL.
            Default: `ERSTWHILE_STORE`, else a file in the user's data directory.
        workspace: The tenant. Default: `ERSTWHILE_WORKSPACE`, else "default".
        config: A mapping, or the path of a YAML file. Default: `ERSTWHILE_CONFIG`, else the user's file and the
            current folder's. A folder's file is an error until `erstwhile trust` has accepted or ignored it.
        clock: Returns the current time as an aware `datetime`.
        embedder: An object with `name`, `dimensions` and `embed(texts)`, used in place of the configured model.
        api_key: A server's key, which also chooses the workspace. Default: `ERSTWHILE_API_KEY`.
        llm: An object with `chat(messages, **options)`, used in place of the configured language model.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        workspace: str | None = None,
        config: ConfigSource = None,
        clock: Clock | None = None,
        embedder: Embedder | None = None,
        api_key: str | None = None,
        llm: ChatModel | None = None,
    ) -> None:
        self.config = load_config(config)
        self.workspace = workspace_name(workspace, self.config)
        self._followers: weakref.WeakSet[Follower] = weakref.WeakSet()
        self._backends: PerProcess[Local | Remote]
        address = store_address(store, self.config)
        if is_server(address):
            from erstwhile.backends import remote

            if clock or embedder or llm:
                raise InvalidError("a server uses its own clock and models, so none can be given with its URL")
            connect = partial(remote.Remote, address, api_key or os.environ.get("ERSTWHILE_API_KEY"), self.config)
            self._backends = PerProcess(server := connect(), connect)
            if self.workspace == DEFAULT_WORKSPACE:
                self.workspace = server.workspace or DEFAULT_WORKSPACE
        else:
            open_at = partial(_open_local, self.config, self.workspace, clock, embedder, llm)
            local = open_at(address)
            # A child may have another working folder.
            self._backends = PerProcess(local, partial(open_at, str(local.files[0]) if local.files else address))

    @property
    def _backend(self) -> "Local | Remote":
        return self._backends.get()

    @property
    def is_remote(self) -> bool:
        return not isinstance(self._backend, Local)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Lets go of the store without waiting for enrichment, which any later process takes up."""
        for follower in list(self._followers):
            follower.close()
        self._backends.close()

    def _run(self, operation: Operation[In, Out], /, **arguments: Any) -> Out:
        return self._backend.run(self.workspace, operation, arguments)

    def call(self, tool: str, arguments: Mapping[str, Any] | None = None) -> JsonObject:
        """Runs any tool: JSON in, JSON out. A refusal is returned as `{"error": ...}`, not raised."""
        try:
            operation = operations.find(tool)
            return operation.reply(self._backend.run(self.workspace, operation, {} if arguments is None else arguments))
        except ErstwhileError as error:
            return error.reply()

    def follow(
        self, memory_id: str | None = None, *, idle_timeout: float | None = None, **query: Unpack[EventKeywords]
    ) -> Follower:
        """Iterates over new events as any process writes them: one stream's, or with no id, every stream's.

        It starts now, unless `cursor`, `since`, `last_minutes` or `last_count` reach back. It ends when it or this
        memory is closed, or after `idle_timeout` seconds without an event.
        """
        follower = Follower(
            lambda page: self._run(maintenance.events, **page),
            {"memory_id": memory_id, **query},
            idle_timeout,
            self._backend.poll_seconds,
        )
        self._followers.add(follower)
        return follower
