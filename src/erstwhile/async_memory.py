"""`Memory` for async programs: the same methods, run off the event loop."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from functools import partial, wraps
from itertools import islice
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, overload

import anyio
from anyio import to_thread

from erstwhile.backends.local import Clock
from erstwhile.config import ConfigSource
from erstwhile.memory import Memory
from erstwhile.providers.embedding import Embedder
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import Event, NewEpisode
from erstwhile.types.keywords import EpisodeKeywords, EventKeywords
from erstwhile.types.runs import ChatModel

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Ids = list[str]


def _off_loop(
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
        """As `Memory.follow`, for `async for`. The call itself does one short read, to fix where to start."""
        return (
            event async for event in self.sync.follow(memory_id, idle_timeout=idle_timeout, **query).ticks() if event
        )

    async def export(self) -> AsyncIterator[JsonObject]:
        """As `Memory.export`, for `async for`."""
        async for record in self._each(self.sync.export()):
            yield record

    def salvage(self, lost: Callable[[str], None]) -> AsyncIterator[JsonObject]:
        """As `Memory.salvage`, for `async for`."""
        return self._each(self.sync.salvage(lost))

    async def _each(self, records: Iterator[JsonObject]) -> AsyncIterator[JsonObject]:
        while some := await to_thread.run_sync(lambda: [*islice(records, 100)]):
            for record in some:
                yield record

    @property
    def is_remote(self) -> bool:
        return self.sync.is_remote

    close = _off_loop(Memory.close)
    call = _off_loop(Memory.call)
    recall = _off_loop(Memory.recall)
    get = _off_loop(Memory.get)
    list = _off_loop(Memory.list)
    forget = _off_loop(Memory.forget)
    tasks = _off_loop(Memory.tasks)
    entity = _off_loop(Memory.entity)
    related = _off_loop(Memory.related)
    create_stream = _off_loop(Memory.create_stream)
    streams = _off_loop(Memory.streams)
    stream = _off_loop(Memory.stream)
    rename = _off_loop(Memory.rename)
    archive = _off_loop(Memory.archive)
    unarchive = _off_loop(Memory.unarchive)
    append = _off_loop(Memory.append)
    events = _off_loop(Memory.events)
    event_types = _off_loop(Memory.event_types)
    tags = _off_loop(Memory.tags)
    agents = _off_loop(Memory.agents)
    flush = _off_loop(Memory.flush)
    status = _off_loop(Memory.status)
    reindex = _off_loop(Memory.reindex)
    check = _off_loop(Memory.check)
    scan = _off_loop(Memory.scan)
    import_path = _off_loop(Memory.import_path)
    record = _off_loop(Memory.record)
    suggest = _off_loop(Memory.suggest)
    feedback = _off_loop(Memory.feedback)
    consolidate = _off_loop(Memory.consolidate)
    facts = _off_loop(Memory.facts)
    knowledge = _off_loop(Memory.knowledge)
    competences = _off_loop(Memory.competences)
    plans = _off_loop(Memory.plans)
    sources = _off_loop(Memory.sources)
    revise = _off_loop(Memory.revise)
    pin = _off_loop(Memory.pin)
    retrieve = _off_loop(Memory.retrieve)
    learn = _off_loop(Memory.learn)
    lessons = _off_loop(Memory.lessons)
    clear_lessons = _off_loop(Memory.clear_lessons)
    assemble = _off_loop(Memory.assemble)
    runs = _off_loop(Memory.runs)
    get_run = _off_loop(Memory.get_run)
