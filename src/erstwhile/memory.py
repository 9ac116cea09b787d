"""The library's front door."""

import builtins
import os
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from erstwhile import tools
from erstwhile.config import DEFAULT_WORKSPACE, ConfigSource, load_config, store_address, workspace_name
from erstwhile.errors import DeniedError, ErstwhileError, InvalidError
from erstwhile.following import Follower
from erstwhile.local import Clock, Local
from erstwhile.methods.runs import RunMethods
from erstwhile.model.chat import ChatModel
from erstwhile.model.episodes import Episode, EpisodeDetail, EpisodePage, EpisodeType, Forgotten, NewEpisode
from erstwhile.model.fields import JsonObject
from erstwhile.model.graph import EntityView, Related
from erstwhile.model.hits import Hits
from erstwhile.model.keywords import EpisodeKeywords, EventKeywords, FilterKeywords, RecallKeywords
from erstwhile.model.status import Backlog, Status
from erstwhile.model.streams import Event, EventPage, Stream
from erstwhile.model.tasks import Task
from erstwhile.model.transfer import Imported, ImportReport
from erstwhile.providers.embedding import Embedder
from erstwhile.tools import connections, episodic, maintenance
from erstwhile.tools import memory as memory_tools
from erstwhile.tools.operation import In, Operation, Out

if TYPE_CHECKING:
    from erstwhile.remote import Remote

_FLUSH_SLICE_SECONDS = 1.0


class Memory(RunMethods):
    """One workspace of a store. Threads may share it, and processes may each open their own.

    Args:
        store: A file path, a `postgresql://` URL or a server's `http(s)://` URL.
            Default: `ERSTWHILE_STORE`, else a file in the user's data directory.
        workspace: The tenant. Default: `ERSTWHILE_WORKSPACE`, else "default".
        config: A mapping, or the path of a YAML file.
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
        self._backend: Local | Remote
        address = store_address(store, self.config)
        if address.lower().startswith(("http://", "https://")):
            from erstwhile import remote

            if clock or embedder or llm:
                raise InvalidError("a server uses its own clock and models, so none can be given with its URL")
            self._backend = remote.Remote(address, api_key or os.environ.get("ERSTWHILE_API_KEY"), self.config)
            if self.workspace == DEFAULT_WORKSPACE:
                self.workspace = self._backend.workspace or DEFAULT_WORKSPACE
        else:
            self._backend = Local(address, self.config, clock, embedder, llm, self.workspace)
            if self.config.background:
                self._backend.work_in_background(self.workspace)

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
        self._backend.close()

    def _run(self, operation: Operation[In, Out], /, **arguments: Any) -> Out:
        return self._backend.run(self.workspace, operation, arguments)

    def call(self, tool: str, arguments: Mapping[str, Any] | None = None) -> JsonObject:
        """Runs any tool: JSON in, JSON out. A refusal is returned as `{"error": ...}`, not raised."""
        try:
            operation = tools.find(tool)
            return operation.reply(self._backend.run(self.workspace, operation, {} if arguments is None else arguments))
        except ErstwhileError as error:
            return error.reply()

    @overload
    def remember(self, content: str, **fields: Unpack[EpisodeKeywords]) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def remember(
        self, content: Sequence[str | Mapping[str, Any] | NewEpisode], **fields: Unpack[EpisodeKeywords]
    ) -> builtins.list[str]: ...

    def remember(self, content: object, **fields: Unpack[EpisodeKeywords]) -> str | builtins.list[str]:
        """Stores an episode durably and returns its id.

        Given a list, stores all or none and returns their ids; the keyword arguments are then defaults for each.
        """
        if isinstance(content, list | tuple):
            batch = [{"content": item} if isinstance(item, str) else item for item in content]
            return self._run(memory_tools.remember, episodes=batch, **fields).ids
        return self._run(memory_tools.remember, content=content, **fields).ids[0]

    def recall(
        self,
        query: str,
        k: int = 10,
        *,
        max_tokens: int | None = None,
        min_score: float | None = None,
        **filters: Unpack[RecallKeywords],
    ) -> Hits:
        """The best `k` matches by keyword and meaning among the episodes and knowledge that pass the filters."""
        found = self._run(memory_tools.recall, query=query, k=k, max_tokens=max_tokens, min_score=min_score, **filters)
        return Hits(found.hits, found.omitted, found.notices)

    def get(self, id: str, *, scope: str | None = None) -> EpisodeDetail:
        return self._run(memory_tools.get, id=id, scope=scope)

    def list(self, *, cursor: str | None = None, limit: int = 100, **filters: Unpack[FilterKeywords]) -> EpisodePage:
        """A page of episodes in the order they were stored."""
        return self._run(memory_tools.list_episodes, cursor=cursor, limit=limit, **filters)

    def forget(
        self,
        id: str | None = None,
        *,
        confirm: bool = False,
        request_id: str | None = None,
        **filters: Unpack[FilterKeywords],
    ) -> Forgotten:
        """Erases one record, or with `confirm` all that pass the filters, and their older versions."""
        return self._run(memory_tools.forget, id=id, confirm=confirm, request_id=request_id, **filters)

    def tasks(
        self,
        status: str | Sequence[str] | None = None,
        assignee: str | None = None,
        *,
        ticket_id: str | None = None,
        scope: str | None = None,
    ) -> builtins.list[Task]:
        """Tickets with their current state and history, most recently changed first."""
        return self._run(connections.tasks, status=status, assignee=assignee, ticket_id=ticket_id, scope=scope).tasks

    def entity(self, name: str, *, limit: int | None = None, scope: str | None = None) -> EntityView:
        """An entity's timeline, neighbours and relationships, under any of its spellings."""
        return self._run(connections.entity, name=name, limit=limit, scope=scope)

    def related(
        self,
        id: str,
        k: int | None = None,
        *,
        hours: float | None = None,
        type: EpisodeType | Sequence[EpisodeType] | None = None,
        scope: str | None = None,
    ) -> builtins.list[Related]:
        """What happened near an episode and shares its entities, closest first."""
        return self._run(connections.related, id=id, k=k, hours=hours, type=type, scope=scope).related

    def create_stream(self, title: str, *, request_id: str | None = None) -> Stream:
        return self._run(episodic.create_memory, title=title, request_id=request_id)

    def streams(self, *, include_archived: bool = False) -> builtins.list[Stream]:
        return self._run(episodic.list_memories, include_archived=include_archived).memories

    def stream(self, memory_id: str | None = None, *, swarm_id: str | None = None) -> Stream:
        return self._run(episodic.get_memory, memory_id=memory_id, swarm_id=swarm_id)

    def rename(self, memory_id: str | None = None, *, title: str, swarm_id: str | None = None) -> Stream:
        return self._run(episodic.update_title, memory_id=memory_id, swarm_id=swarm_id, title=title)

    def archive(self, memory_id: str | None = None, *, swarm_id: str | None = None) -> Stream:
        return self._run(episodic.archive_memory, memory_id=memory_id, swarm_id=swarm_id)

    def unarchive(self, memory_id: str | None = None, *, swarm_id: str | None = None) -> Stream:
        return self._run(episodic.unarchive_memory, memory_id=memory_id, swarm_id=swarm_id)

    def append(
        self,
        memory_id: str | None = None,
        *,
        event_type: str,
        emitting_agent_id: str,
        payload: Any,
        swarm_id: str | None = None,
        team_id: str | None = None,
        tags: Sequence[str] | None = None,
        scope: str | None = None,
        request_id: str | None = None,
    ) -> Event:
        """Adds an event to a stream. A swarm's first event creates its stream."""
        where = {"memory_id": memory_id, "swarm_id": swarm_id, "scope": scope, "request_id": request_id}
        event = {"event_type": event_type, "emitting_agent_id": emitting_agent_id, "team_id": team_id, "tags": tags}
        return self._run(episodic.append_event, payload=payload, **where, **event)

    def events(
        self, memory_id: str | None = None, *, limit: int | None = None, **query: Unpack[EventKeywords]
    ) -> EventPage:
        """A page of a stream's events, oldest first."""
        return self._run(episodic.query_events, memory_id=memory_id, limit=limit, **query)

    def event_types(
        self, memory_id: str | None = None, *, swarm_id: str | None = None, scope: str | None = None
    ) -> builtins.list[str]:
        return self._run(episodic.get_event_types, memory_id=memory_id, swarm_id=swarm_id, scope=scope).event_types

    def tags(
        self, memory_id: str | None = None, *, swarm_id: str | None = None, scope: str | None = None
    ) -> builtins.list[str]:
        return self._run(episodic.get_tags, memory_id=memory_id, swarm_id=swarm_id, scope=scope).tags

    def agents(
        self, memory_id: str | None = None, *, swarm_id: str | None = None, scope: str | None = None
    ) -> builtins.list[str]:
        return self._run(episodic.get_agents, memory_id=memory_id, swarm_id=swarm_id, scope=scope).agents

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

    def flush(self, timeout: float | None = None, progress: Callable[[Backlog], None] | None = None) -> Backlog:
        """Waits until everything stored so far is enriched or has failed once more, and returns what is left."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        through = None
        while True:
            seconds = max(0.0, min(_FLUSH_SLICE_SECONDS, deadline - time.monotonic()))
            left = self._run(maintenance.flush, seconds=seconds, through=through)
            if progress:
                progress(left)
            if left.settled or time.monotonic() >= deadline:
                return Backlog(pending=left.pending, failed=left.failed, notices=left.notices)
            through = left.through

    def status(self) -> Status:
        return self._run(maintenance.status)

    def reindex(self) -> Backlog:
        """Switches the workspace to this process's model and rebuilds its indexes. `flush` waits for the vectors."""
        return self._run(maintenance.reindex)

    def export(self) -> Iterator[JsonObject]:
        """Everything in the workspace. Saved as JSON Lines, it is a file that `import_path` restores."""
        cursor = None
        while True:
            page = self._run(maintenance.export, cursor=cursor)
            yield from page.records
            if (cursor := page.next_cursor) is None:
                return

    def import_path(
        self,
        *paths: str | os.PathLike[str],
        format: str | None = None,
        scope: str | None = None,
        stream: str | None = None,
        include_forgotten: bool = False,
        progress: Callable[[int], None] | None = None,
        dry_run: bool = False,
        date_order: str | None = None,
    ) -> ImportReport:
        """Imports files, folders, zips and git histories. Importing again adds only what is new or changed.

        `date_order` is `dmy`, `mdy` or `ymd`, for a file whose dates could be read either way round.
        """
        from erstwhile.importers import Importer

        options = {"include_forgotten": include_forgotten} | ({"dry_run": True} if dry_run else {})

        def send(records: builtins.list[JsonObject]) -> Imported:
            return self._run(maintenance.import_records, records=records, **options)

        def stored_files() -> Iterator[Episode]:
            cursor = None
            # A key that may write and not read can still import; it just can't follow renames.
            with suppress(DeniedError):
                while True:
                    page = self.list(source="file", scope=scope, cursor=cursor)
                    yield from page.episodes
                    if not (cursor := page.next_cursor):
                        return

        importer = Importer(send, self.config.limits, stored_files, dry_run)
        return importer.run(paths, format, scope, stream, progress, date_order)
