"""`Memory` for async programs: the same methods, run in worker threads."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from functools import partial, wraps
from itertools import islice
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, overload

import anyio
from anyio import to_thread

from erstwhile.config import ConfigSource
from erstwhile.memory import Memory
from erstwhile.providers.embedding import Embedder
from erstwhile.types.base import Clock, JsonObject
from erstwhile.types.episodes import Event, NewEpisode
from erstwhile.types.keywords import EpisodeKeywords, EventKeywords
from erstwhile.types.runs import ChatModel

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Ids = list[str]


def _in_thread(
    method: Callable[Concatenate[Memory, Parameters], Result],
) -> Callable[Concatenate["AsyncMemory", Parameters], Coroutine[Any, Any, Result]]:
    @wraps(method)
    async def run(self: "AsyncMemory", /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return await to_thread.run_sync(partial(method, self.sync, *args, **kwargs))

    return run


class AsyncMemory:
    """Takes the arguments of `Memory`, which `sync` holds. Constructing it opens the store, and briefly blocks."""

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
        self.sync = Memory(store, workspace, config, clock, embedder, api_key, llm)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.close()

    @overload
    async def remember(self, content: str, **fields: Unpack[EpisodeKeywords]) -> str: ...  # type: ignore[overload-overlap]

    @overload
    async def remember(
        self, content: Sequence[str | Mapping[str, Any] | NewEpisode], **fields: Unpack[EpisodeKeywords]
    ) -> Ids: ...

    async def remember(self, content: Any, **fields: Unpack[EpisodeKeywords]) -> str | Ids:
        """As `Memory.remember`."""
        ids: str | Ids = await to_thread.run_sync(lambda: self.sync.remember(content, **fields))
        return ids

    def follow(
        self, memory_id: str | None = None, *, idle_timeout: float | None = None, **query: Unpack[EventKeywords]
    ) -> AsyncGenerator[Event, None]:
        """As `Memory.follow`, for `async for`. The call itself does one short read, to find the starting position."""
        return (
            event async for event in self.sync.follow(memory_id, idle_timeout=idle_timeout, **query).ticks() if event
        )

    async def export(self) -> AsyncIterator[JsonObject]:
        """As `Memory.export`, for `async for`."""
        async for record in self._iterate(self.sync.export()):
            yield record

    def salvage(self, lost: Callable[[str], None]) -> AsyncIterator[JsonObject]:
        """As `Memory.salvage`, for `async for`."""
        return self._iterate(self.sync.salvage(lost))

    async def _iterate(self, records: Iterator[JsonObject]) -> AsyncIterator[JsonObject]:
        while batch := await to_thread.run_sync(lambda: [*islice(records, 100)]):
            for record in batch:
                yield record

    @property
    def is_remote(self) -> bool:
        return self.sync.is_remote

    close = _in_thread(Memory.close)
    call = _in_thread(Memory.call)
    add_messages = _in_thread(Memory.add_messages)
    profile = _in_thread(Memory.profile)
    brief = _in_thread(Memory.brief)
    correct = _in_thread(Memory.correct)
    recall = _in_thread(Memory.recall)
    get = _in_thread(Memory.get)
    list = _in_thread(Memory.list)
    forget = _in_thread(Memory.forget)
    tasks = _in_thread(Memory.tasks)
    entity = _in_thread(Memory.entity)
    merge_entities = _in_thread(Memory.merge_entities)
    split_entities = _in_thread(Memory.split_entities)
    related = _in_thread(Memory.related)
    create_stream = _in_thread(Memory.create_stream)
    streams = _in_thread(Memory.streams)
    stream = _in_thread(Memory.stream)
    rename = _in_thread(Memory.rename)
    archive = _in_thread(Memory.archive)
    unarchive = _in_thread(Memory.unarchive)
    append = _in_thread(Memory.append)
    events = _in_thread(Memory.events)
    event_types = _in_thread(Memory.event_types)
    tags = _in_thread(Memory.tags)
    agents = _in_thread(Memory.agents)
    flush = _in_thread(Memory.flush)
    status = _in_thread(Memory.status)
    reindex = _in_thread(Memory.reindex)
    check = _in_thread(Memory.check)
    scan = _in_thread(Memory.scan)
    import_path = _in_thread(Memory.import_path)
    record = _in_thread(Memory.record)
    suggest = _in_thread(Memory.suggest)
    feedback = _in_thread(Memory.feedback)
    consolidate = _in_thread(Memory.consolidate)
    facts = _in_thread(Memory.facts)
    knowledge = _in_thread(Memory.knowledge)
    competences = _in_thread(Memory.competences)
    plans = _in_thread(Memory.plans)
    sources = _in_thread(Memory.sources)
    revise = _in_thread(Memory.revise)
    pin = _in_thread(Memory.pin)
    retrieve = _in_thread(Memory.retrieve)
    learn = _in_thread(Memory.learn)
    lessons = _in_thread(Memory.lessons)
    clear_lessons = _in_thread(Memory.clear_lessons)
    assemble = _in_thread(Memory.assemble)
    runs = _in_thread(Memory.runs)
    get_run = _in_thread(Memory.get_run)
    approve = _in_thread(Memory.approve)
    reject = _in_thread(Memory.reject)
    set_outcome = _in_thread(Memory.set_outcome)
