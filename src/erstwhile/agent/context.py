"""The ctx that a handler receives, and the eight memories of `ctx.memory`.

Each memory method calls a store operation, and returns the relevant field of its reply.
"""

import builtins
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from erstwhile.agent import members
from erstwhile.agent.members import Channel, Member, Request
from erstwhile.agent.values import Reply, status_of
from erstwhile.types.base import JsonObject


class _Memory(Member):
    async def _operation(self, tool: str, field: str | None, /, **args: Any) -> Any:
        arguments = {name: value for name, value in args.items() if value is not None or name in ("value", "expected")}
        reply = await self._call("memory.call", tool=tool, args=arguments)
        return reply if field is None or status_of(reply) != "ok" else self._wrap(reply[field])

    async def _all_pages(self, tool: str, field: str, /, **args: Any) -> Any:
        items: list[Any] = []
        cursor = None
        while status_of(page := await self._operation(tool, None, cursor=cursor, **args)) == "ok":
            items += self._wrap(page[field])
            if not (cursor := page["nextCursor"]):
                return items
        return page


class Episodic(_Memory):
    """This run's stream."""

    async def append(self, event_type: str | Request = "note", payload: Any = None, **fields: Any) -> Any:
        """Takes a type and a payload, a whole event, or just a text. Returns the event's id."""
        event = {"event_type": event_type, "payload": payload}
        if isinstance(event_type, Mapping):
            entries = dict(event_type)
            name = entries.pop("event_type", None) or entries.pop("type", "note")
            event = (
                {"event_type": name, **entries} if "payload" in entries else {"event_type": name, "payload": entries}
            )
        elif payload is None:
            event = {"event_type": "note", "payload": event_type}
        return await self._operation("episodic_append_event", "id", **event | fields)

    async def query(self, **filters: Any) -> Any:
        """Returns the run's events, oldest first. Takes the filters of `episodic_query_events`."""
        return await self._all_pages("episodic_query_events", "events", **filters)


class Persistent(_Memory):
    async def remember(self, content: str, **fields: Any) -> Any:
        ids = await self._operation("memory_remember", "ids", content=content, **fields)
        return ids[0] if isinstance(ids, list) else ids

    async def recall(self, query: str | Request, k: int | None = None, **filters: Any) -> Any:
        """Returns the hits, best first."""
        return await self._operation(
            "memory_recall",
            "hits",
            **{"k": k} | (dict(query) if isinstance(query, Mapping) else {"query": query}) | filters,
        )

    query = recall

    async def get(self, id: str) -> Any:
        return await self._operation("memory_get", None, id=id)

    async def add_messages(self, messages: Sequence[Request], **fields: Any) -> Any:
        """Stores the new messages of a chat history, and returns every message's id."""
        return await self._operation("memory_add_messages", "ids", messages=messages, **fields)

    async def profile(self, **options: Any) -> Any:
        """Returns the user's statements."""
        return await self._operation("memory_profile", "statements", **options)

    async def brief(self, task: str | None = None, **options: Any) -> Any:
        """Returns the `text` to put in front of a model, and its `items`."""
        return await self._operation("memory_brief", None, task=task, **options)

    async def correct(self, id: str, content: str) -> Any:
        """Replaces a wrong record, and returns the new version's id."""
        return await self._operation("memory_correct", "id", id=id, content=content)

    async def entity(self, name: str, **options: Any) -> Any:
        """Returns an entity's timeline, neighbours and relationships."""
        return await self._operation("memory_entity", None, name=name, **options)

    async def merge_entities(self, name: str, other: str, **kinds: Any) -> Any:
        """Makes two names one entity, and returns it in a list."""
        return await self._operation("memory_merge_entities", "entities", name=name, other=other, **kinds)

    async def split_entities(self, name: str, other: str, **kinds: Any) -> Any:
        """Makes two names separate entities, and returns both."""
        return await self._operation("memory_split_entities", "entities", name=name, other=other, **kinds)

    async def learn(self, content: str, **fields: Any) -> Any:
        """Stores a lesson, and returns its id."""
        return await self._operation("experience_learn", "memory_id", content=content, **fields)

    async def lessons(self, query: str, k: int | None = None) -> Any:
        """Returns relevant lessons, which are then credited with the run's outcome."""
        return await self._operation("experience_retrieve", "retrieved_memory", query=query, k=k)

    async def suggest(self, goal: str, calls: Sequence[str | Request] = ()) -> Any:
        return await self._operation("experience_suggest", None, goal=goal, calls=calls)


class Kv(_Memory):
    async def get(self, key: str, default: Any = None, *, namespace: str | None = None) -> Any:
        item = await self._operation("kv_get", None, key=key, namespace=namespace)
        return item if status_of(item) != "ok" else item["value"] if item["version"] else default

    async def set(self, key: str, value: Any, ttl: float | None = None, *, namespace: str | None = None) -> Any:
        """`ttl` is in seconds."""
        return await self._operation("kv_set", "stored", key=key, value=value, ttl_seconds=ttl, namespace=namespace)

    async def compare_and_set(
        self, key: str, expected: Any, value: Any, ttl: float | None = None, *, namespace: str | None = None
    ) -> bool:
        """True if the value was `expected`, and so was replaced. None stands for no value."""
        return (
            await self._operation(
                "kv_set", "stored", key=key, expected=expected, value=value, ttl_seconds=ttl, namespace=namespace
            )
            is True
        )

    async def delete(self, key: str, *, namespace: str | None = None) -> Any:
        return await self._operation("kv_delete", "deleted", key=key, namespace=namespace)

    async def list(self, prefix: str = "", *, namespace: str | None = None) -> Any:
        """The keys, in order."""
        items = await self._all_pages("kv_list", "items", prefix=prefix, namespace=namespace)
        return [item["key"] for item in items] if isinstance(items, builtins.list) else items


class Vector(_Memory):
    async def add(
        self, text: str, metadata: Request | None = None, *, collection: str | None = None, key: str | None = None
    ) -> Any:
        return await self._operation("vector_add", "id", text=text, metadata=metadata, collection=collection, key=key)

    async def search(
        self, query: str, k: int | None = None, *, collection: str | None = None, metadata: Request | None = None
    ) -> Any:
        return await self._operation(
            "vector_search", "matches", query=query, k=k, collection=collection, metadata=metadata
        )


class Kg(_Memory):
    async def add(self, subject: str, predicate: str, object: str, **fields: Any) -> Any:
        """Returns the fact's id. With `exclusive=True`, it closes the earlier value's period."""
        return await self._operation("kg_add", "id", subject=subject, predicate=predicate, object=object, **fields)

    async def neighbours(self, name: str, **options: Any) -> Any:
        return await self._operation("kg_neighbours", "neighbours", name=name, **options)

    neighbors = neighbours

    async def paths(self, start: str, end: str, **options: Any) -> Any:
        return await self._operation("kg_paths", "paths", start=start, end=end, **options)

    async def facts(self, subject: str | None = None, predicate: str | None = None, *, as_of: Any = None) -> Any:
        return await self._all_pages("memory_facts", "facts", subject=subject, predicate=predicate, as_of=as_of)


class Narrative(_Memory):
    async def beat(self, thread: str, text: str, *, episodes: Sequence[str] = (), caused_by: Sequence[str] = ()) -> Any:
        return await self._operation(
            "narrative_add", "id", thread=thread, text=text, episodes=episodes, caused_by=caused_by
        )

    async def turning_point(
        self, thread: str, text: str, *, episodes: Sequence[str] = (), caused_by: Sequence[str] = ()
    ) -> Any:
        return await self._operation(
            "narrative_add",
            "id",
            thread=thread,
            text=text,
            episodes=episodes,
            caused_by=caused_by,
            kind="turning_point",
        )

    async def get(self, thread: str) -> Any:
        """Returns the thread's beats and turning points, in order."""
        return await self._all_pages("narrative_get", "beats", thread=thread)

    async def list(self) -> Any:
        return await self._operation("narrative_list", "names")


class Json(_Memory):
    async def save(self, document: Request, id: str | None = None, *, collection: str | None = None) -> Any:
        return await self._operation("json_save", "id", document=document, id=id, collection=collection)

    async def get(self, id: str, *, collection: str | None = None) -> Any:
        return await self._operation("json_get", "document", id=id, collection=collection)

    async def update(self, id: str, patch: Request, *, collection: str | None = None) -> Any:
        return await self._operation("json_update", "document", id=id, patch=patch, collection=collection)

    async def delete(self, id: str, *, collection: str | None = None) -> Any:
        return await self._operation("json_delete", "deleted", id=id, collection=collection)

    async def query(self, where: Request | None = None, *, limit: int = 10_000, **options: Any) -> Any:
        """Each match has its `id` and `document`."""
        return await self._operation("json_query", "documents", where=where, limit=limit, **options)


class Markdown(_Memory):
    async def write(self, name: str, text: str, *, section: str | None = None) -> Any:
        return await self._operation("markdown_write", "names", name=name, text=text, section=section)

    async def append(self, name: str, text: str, *, section: str | None = None) -> Any:
        return await self._operation("markdown_write", "names", name=name, text=text, section=section, append=True)

    async def read(self, name: str, section: str | None = None) -> Any:
        return await self._operation("markdown_read", "text", name=name, section=section)

    async def sections(self, name: str) -> Any:
        return await self._operation("markdown_read", "sections", name=name)

    async def delete(self, name: str, section: str | None = None) -> Any:
        return await self._operation("markdown_delete", "deleted", name=name, section=section)

    async def list(self) -> Any:
        return await self._operation("markdown_list", "names")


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


class Context:
    """A handler's interface to its run. Every method is awaited, except those of `state` and `log`."""

    def __init__(self, channel: members.Channel, attributes: JsonObject) -> None:
        self.input: JsonObject = Reply(deepcopy(attributes["input"]))
        self.run_id: str = attributes["run_id"]
        self.parent_run_id: str | None = attributes["parent_run_id"]
        self.workspace = Reply(deepcopy(attributes["workspace"]))
        self.model: str | None = attributes["model"]
        self.llm = members.Llm(channel)
        self.tools = members.Tools(channel)
        self.context = members.Contexts(channel)
        self.memory = Memories(channel)
        self.state = members.State()
        self.files = members.Files(channel)
        self.git = members.Git(channel)
        self.shadow_git = members.ShadowGit(channel)
        self.children = members.Children(channel)
        self.events = members.Events(channel)
        self.log = members.Log(channel)
        self.checkpoint = members.Checkpoints(channel, self.state)
