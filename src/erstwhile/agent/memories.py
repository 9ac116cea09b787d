"""The eight memories of `ctx.memory`. Each method calls an operation, and returns the relevant field of its reply."""

import builtins
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any, cast

from erstwhile.agent import results
from erstwhile.agent.members import Channel, Member, Request, Value
from erstwhile.agent.results import Reply, typed
from erstwhile.agent.values import status_of
from erstwhile.errors import NotFoundError
from erstwhile.types.base import JsonObject


class _Memory(Member):
    async def _operation(self, kind: type[Value], tool: str, field: str | None, /, **args: object) -> Value:
        arguments = {name: value for name, value in args.items() if value is not None or name in ("value", "expected")}
        reply = await self._call(JsonObject, "memory.call", tool=tool, args=arguments)
        return cast(Value, typed(kind, reply if field is None or status_of(reply) != "ok" else reply[field]))

    async def _all_pages(self, kind: type[Value], tool: str, field: str, /, **args: object) -> list[Value]:
        items: list[Value] = []
        cursor = None
        while status_of(page := await self._operation(JsonObject, tool, None, cursor=cursor, **args)) == "ok":
            items += [typed(kind, item) for item in page[field]]
            if not (cursor := page["nextCursor"]):
                return items
        return cast(list[Value], page)

    async def _forget(self, id: str) -> bool:
        try:
            count = await self._operation(int, "memory_forget", "forgotten", id=id)
        except NotFoundError:
            return False
        return bool(count) if isinstance(count, int) else count


class Episodic(_Memory):
    """This run's stream."""

    async def append(self, event_type: str | Request = "note", payload: object = None, **fields: object) -> str:
        """Takes a type and a payload, a whole event, or just a text. Returns the event's id."""
        event: JsonObject = {"event_type": event_type, "payload": payload}
        if isinstance(event_type, Mapping):
            entries = dict(event_type)
            name = entries.pop("event_type", None) or entries.pop("type", "note")
            event = (
                {"event_type": name, **entries} if "payload" in entries else {"event_type": name, "payload": entries}
            )
        elif payload is None:
            event = {"event_type": "note", "payload": event_type}
        return await self._operation(str, "episodic_append_event", "id", **event | fields)

    async def query(self, **filters: object) -> list[results.Event]:
        """Returns the run's events, oldest first. Takes the filters of `episodic_query_events`."""
        return await self._all_pages(results.Event, "episodic_query_events", "events", **filters)


class Persistent(_Memory):
    async def remember(self, content: str, **fields: object) -> str:
        ids = await self._operation(list[str], "memory_remember", "ids", content=content, **fields)
        return ids[0] if isinstance(ids, list) else ids

    async def recall(self, query: str | Request, k: int | None = None, **filters: object) -> builtins.list[results.Hit]:
        """Returns the hits, best first."""
        return await self._operation(
            list[results.Hit],
            "memory_recall",
            "hits",
            **{"k": k} | (dict(query) if isinstance(query, Mapping) else {"query": query}) | filters,
        )

    query = recall

    async def get(self, id: str) -> results.EpisodeDetail:
        return await self._operation(results.EpisodeDetail, "memory_get", None, id=id)

    async def list(self, **filters: object) -> builtins.list[results.Episode]:
        """Returns the episodes that pass the filters of `memory_list`, oldest first."""
        return await self._all_pages(results.Episode, "memory_list", "episodes", **filters)

    async def forget(self, id: str) -> bool:
        """Erases an episode or a piece of knowledge, with what was learned from it alone. False if there is none."""
        return await self._forget(id)

    async def add_messages(self, messages: Sequence[Request], **fields: object) -> builtins.list[str]:
        """Stores the new messages of a chat history, and returns every message's id."""
        return await self._operation(list[str], "memory_add_messages", "ids", messages=messages, **fields)

    async def profile(self, **options: object) -> builtins.list[results.Statement]:
        """Returns the user's statements."""
        return await self._operation(list[results.Statement], "memory_profile", "statements", **options)

    async def brief(self, task: str | None = None, **options: object) -> results.Brief:
        """Returns the `text` to put in front of a model, and its `items`."""
        return await self._operation(results.Brief, "memory_brief", None, task=task, **options)

    async def correct(self, id: str, content: str) -> str:
        """Replaces a wrong record, and returns the new version's id."""
        return await self._operation(str, "memory_correct", "id", id=id, content=content)

    async def entity(self, name: str, **options: object) -> results.EntityView:
        """Returns an entity's timeline, neighbours and relationships."""
        return await self._operation(results.EntityView, "memory_entity", None, name=name, **options)

    async def merge_entities(self, name: str, other: str, **kinds: object) -> builtins.list[results.EntitySummary]:
        """Makes two names one entity, and returns it in a list."""
        return await self._operation(
            list[results.EntitySummary], "memory_merge_entities", "entities", name=name, other=other, **kinds
        )

    async def split_entities(self, name: str, other: str, **kinds: object) -> builtins.list[results.EntitySummary]:
        """Makes two names separate entities, and returns both."""
        return await self._operation(
            list[results.EntitySummary], "memory_split_entities", "entities", name=name, other=other, **kinds
        )

    async def learn(self, content: str, **fields: object) -> str:
        """Stores a lesson, and returns its id."""
        return await self._operation(str, "experience_learn", "memory_id", content=content, **fields)

    async def lessons(self, query: str, k: int | None = None) -> builtins.list[results.Lesson]:
        """Returns relevant lessons, which are then credited with the run's outcome."""
        return await self._operation(list[results.Lesson], "experience_retrieve", "retrieved_memory", query=query, k=k)

    async def suggest(self, goal: str, calls: Sequence[str | Request] = ()) -> results.Suggestion:
        return await self._operation(results.Suggestion, "experience_suggest", None, goal=goal, calls=calls)


class Kv(_Memory):
    async def get(self, key: str, default: Any = None, *, namespace: str | None = None) -> Any:
        item = await self._operation(JsonObject, "kv_get", None, key=key, namespace=namespace)
        return item if status_of(item) != "ok" else item["value"] if item["version"] else default

    async def set(self, key: str, value: object, ttl: float | None = None, *, namespace: str | None = None) -> bool:
        """`ttl` is in seconds."""
        return await self._operation(
            bool, "kv_set", "stored", key=key, value=value, ttl_seconds=ttl, namespace=namespace
        )

    async def compare_and_set(
        self, key: str, expected: object, value: object, ttl: float | None = None, *, namespace: str | None = None
    ) -> bool:
        """True if the value was `expected`, and so was replaced. None stands for no value."""
        return (
            await self._operation(
                bool, "kv_set", "stored", key=key, expected=expected, value=value, ttl_seconds=ttl, namespace=namespace
            )
            is True
        )

    async def delete(self, key: str, *, namespace: str | None = None) -> bool:
        return await self._operation(bool, "kv_delete", "deleted", key=key, namespace=namespace)

    async def list(self, prefix: str = "", *, namespace: str | None = None) -> builtins.list[str]:
        """The keys, in order."""
        items = await self._all_pages(JsonObject, "kv_list", "items", prefix=prefix, namespace=namespace)
        return [item["key"] for item in items] if isinstance(items, builtins.list) else items

    async def namespaces(self) -> builtins.list[str]:
        return await self._operation(list[str], "kv_namespaces", "names")


class Vector(_Memory):
    async def add(
        self, text: str, metadata: Request | None = None, *, collection: str | None = None, key: str | None = None
    ) -> str:
        return await self._operation(
            str, "vector_add", "id", text=text, metadata=metadata, collection=collection, key=key
        )

    async def search(
        self, query: str, k: int | None = None, *, collection: str | None = None, metadata: Request | None = None
    ) -> builtins.list[results.Match]:
        return await self._operation(
            list[results.Match], "vector_search", "matches", query=query, k=k, collection=collection, metadata=metadata
        )

    async def list(self, *, collection: str | None = None) -> builtins.list[results.Episode]:
        """The texts of one collection, or of all. An episode's `channel` is its collection."""
        return await self._all_pages(results.Episode, "memory_list", "episodes", source="vector", channel=collection)

    async def delete(self, id: str) -> bool:
        return await self._forget(id)


class Kg(_Memory):
    async def add(self, subject: str, predicate: str, object: str, **fields: object) -> str:
        """Returns the fact's id. With `exclusive=True`, it closes the earlier value's period."""
        return await self._operation(str, "kg_add", "id", subject=subject, predicate=predicate, object=object, **fields)

    async def neighbours(self, name: str, **options: object) -> list[results.Neighbour]:
        return await self._operation(list[results.Neighbour], "kg_neighbours", "neighbours", name=name, **options)

    neighbors = neighbours

    async def paths(self, start: str, end: str, **options: object) -> list[list[results.Link]]:
        return await self._operation(list[list[results.Link]], "kg_paths", "paths", start=start, end=end, **options)

    async def facts(
        self, subject: str | None = None, predicate: str | None = None, *, as_of: str | date | None = None
    ) -> list[results.Fact]:
        return await self._all_pages(
            results.Fact, "memory_facts", "facts", subject=subject, predicate=predicate, as_of=as_of
        )

    async def delete(self, id: str) -> bool:
        """Erases a fact, and the episodes by which `add` stated it. Any other source of the fact stays."""
        sources = []
        with suppress(NotFoundError):
            fact = await self._operation(results.EpisodeDetail, "memory_get", None, id=id)
            sources = fact.get("sources", [])
        if (erased := await self._forget(id)) is True:
            for source in sources:
                with suppress(NotFoundError):
                    if (await self._operation(JsonObject, "memory_get", None, id=source)).get("source") == "kg":
                        await self._forget(source)
        return erased


class Narrative(_Memory):
    async def beat(self, thread: str, text: str, *, episodes: Sequence[str] = (), caused_by: Sequence[str] = ()) -> str:
        return await self._operation(
            str, "narrative_add", "id", thread=thread, text=text, episodes=episodes, caused_by=caused_by
        )

    async def turning_point(
        self, thread: str, text: str, *, episodes: Sequence[str] = (), caused_by: Sequence[str] = ()
    ) -> str:
        return await self._operation(
            str,
            "narrative_add",
            "id",
            thread=thread,
            text=text,
            episodes=episodes,
            caused_by=caused_by,
            kind="turning_point",
        )

    async def get(self, thread: str) -> builtins.list[results.Beat]:
        """Returns the thread's beats and turning points, in order."""
        return await self._all_pages(results.Beat, "narrative_get", "beats", thread=thread)

    async def list(self) -> builtins.list[str]:
        return await self._operation(list[str], "narrative_list", "names")

    async def delete(self, thread: str) -> bool:
        """Erases a thread's beats and turning points."""
        beats = await self.get(thread)
        if not isinstance(beats, list):
            return beats
        erased = [await self._forget(beat.id) for beat in beats]
        return next((result for result in erased if result is not True), bool(erased))


class Json(_Memory):
    async def save(self, document: Request, id: str | None = None, *, collection: str | None = None) -> str:
        return await self._operation(str, "json_save", "id", document=document, id=id, collection=collection)

    async def get(self, id: str, *, collection: str | None = None) -> Reply | None:
        return await self._operation(Reply, "json_get", "document", id=id, collection=collection)

    async def update(self, id: str, patch: Request, *, collection: str | None = None) -> Reply:
        return await self._operation(Reply, "json_update", "document", id=id, patch=patch, collection=collection)

    async def delete(self, id: str, *, collection: str | None = None) -> bool:
        return await self._operation(bool, "json_delete", "deleted", id=id, collection=collection)

    async def query(
        self, where: Request | None = None, *, limit: int = 10_000, **options: object
    ) -> list[results.Document]:
        """Each match has its `id` and `document`."""
        return await self._operation(
            list[results.Document], "json_query", "documents", where=where, limit=limit, **options
        )

    async def collections(self) -> list[str]:
        return await self._operation(list[str], "json_collections", "names")


class Markdown(_Memory):
    async def write(self, name: str, text: str, *, section: str | None = None) -> builtins.list[str]:
        return await self._operation(list[str], "markdown_write", "names", name=name, text=text, section=section)

    async def append(self, name: str, text: str, *, section: str | None = None) -> builtins.list[str]:
        return await self._operation(
            list[str], "markdown_write", "names", name=name, text=text, section=section, append=True
        )

    async def read(self, name: str, section: str | None = None) -> str | None:
        return await self._operation(str, "markdown_read", "text", name=name, section=section)

    async def sections(self, name: str) -> builtins.list[str]:
        return await self._operation(list[str], "markdown_read", "sections", name=name)

    async def delete(self, name: str, section: str | None = None) -> bool:
        return await self._operation(bool, "markdown_delete", "deleted", name=name, section=section)

    async def list(self) -> builtins.list[str]:
        return await self._operation(list[str], "markdown_list", "names")


class Memories:
    def __init__(self, channel: Channel) -> None:
        self.episodic = Episodic(channel)
        self.persistent = Persistent(channel)
        self.kv = Kv(channel)
        self.vector = Vector(channel)
        self.kg = Kg(channel)
        self.narrative = Narrative(channel)
        self.json = Json(channel)
        self.markdown = Markdown(channel)
