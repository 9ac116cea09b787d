"""The ctx that a handler is given, and its eight memories.

Each method is an operation on the one store, and gives the plain part of its reply.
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
    async def _do(self, tool: str, field: str | None, /, **args: Any) -> Any:
        given = {name: value for name, value in args.items() if value is not None or name in ("value", "expected")}
        reply = await self._call("memory.call", tool=tool, args=given)
        return reply if field is None or status_of(reply) != "ok" else self._wrapped(reply[field])

    async def _all(self, tool: str, field: str, /, **args: Any) -> Any:
        found: list[Any] = []
        cursor = None
        while status_of(page := await self._do(tool, None, cursor=cursor, **args)) == "ok":
            found += self._wrapped(page[field])
            if not (cursor := page["nextCursor"]):
                return found
        return page


class Episodic(_Memory):
    """This run's stream."""

    async def append(self, event_type: str | Request = "note", payload: Any = None, **fields: Any) -> Any:
        """Takes a type and a payload, a whole event, or just a text. Gives the event's id."""
        event = {"event_type": event_type, "payload": payload}
        if isinstance(event_type, Mapping):
            own = dict(event_type)
            kind = own.pop("event_type", None) or own.pop("type", "note")
            event = {"event_type": kind, **own} if "payload" in own else {"event_type": kind, "payload": own}
        elif payload is None:
            event = {"event_type": "note", "payload": event_type}
        return await self._do("episodic_append_event", "id", **event | fields)

    async def query(self, **filters: Any) -> Any:
        """Its events, oldest first, with the filters of `episodic_query_events`."""
        return await self._all("episodic_query_events", "events", **filters)


class Persistent(_Memory):
    async def remember(self, content: str, **fields: Any) -> Any:
        ids = await self._do("memory_remember", "ids", content=content, **fields)
        return ids[0] if isinstance(ids, list) else ids

    async def recall(self, query: str | Request, k: int | None = None, **filters: Any) -> Any:
        """The hits, best first."""
        return await self._do(
            "memory_recall",
            "hits",
            **{"k": k} | (dict(query) if isinstance(query, Mapping) else {"query": query}) | filters,
        )

    query = recall

    async def get(self, id: str) -> Any:
        return await self._do("memory_get", None, id=id)

    async def learn(self, content: str, **fields: Any) -> Any:
        """Stores a lesson, and gives its id."""
        return await self._do("experience_learn", "memory_id", content=content, **fields)

    async def lessons(self, query: str, k: int | None = None) -> Any:
        """The run's outcome is credited to these."""
        return await self._do("experience_retrieve", "retrieved_memory", query=query, k=k)

    async def suggest(self, goal: str, calls: Sequence[str | Request] = ()) -> Any:
        return await self._do("experience_suggest", None, goal=goal, calls=calls)


class Kv(_Memory):
    async def get(self, key: str, default: Any = None, *, namespace: str | None = None) -> Any:
        item = await self._do("kv_get", None, key=key, namespace=namespace)
        return item if status_of(item) != "ok" else item["value"] if item["version"] else default

    async def set(self, key: str, value: Any, ttl: float | None = None, *, namespace: str | None = None) -> Any:
        """`ttl` is in seconds."""
        return await self._do("kv_set", "stored", key=key, value=value, ttl_seconds=ttl, namespace=namespace)

    async def compare_and_set(
        self, key: str, expected: Any, value: Any, ttl: float | None = None, *, namespace: str | None = None
    ) -> bool:
        """True if the value was `expected`, and so was replaced. None stands for no value."""
        return (
            await self._do(
                "kv_set", "stored", key=key, expected=expected, value=value, ttl_seconds=ttl, namespace=namespace
            )
            is True
        )

    async def delete(self, key: str, *, namespace: str | None = None) -> Any:
        return await self._do("kv_delete", "deleted", key=key, namespace=namespace)

    async def list(self, prefix: str = "", *, namespace: str | None = None) -> Any:
        """The keys, in order."""
        items = await self._all("kv_list", "items", prefix=prefix, namespace=namespace)
        return [one["key"] for one in items] if isinstance(items, builtins.list) else items


class Vector(_Memory):
    async def add(
        self, text: str, metadata: Request | None = None, *, collection: str | None = None, key: str | None = None
    ) -> Any:
        return await self._do("vector_add", "id", text=text, metadata=metadata, collection=collection, key=key)

    async def search(
        self, query: str, k: int | None = None, *, collection: str | None = None, metadata: Request | None = None
    ) -> Any:
        return await self._do("vector_search", "matches", query=query, k=k, collection=collection, metadata=metadata)


class Kg(_Memory):
    async def add(self, subject: str, predicate: str, object: str, **fields: Any) -> Any:
        """Gives the fact's id. With `exclusive=True`, it closes the earlier value's period."""
        return await self._do("kg_add", "id", subject=subject, predicate=predicate, object=object, **fields)

    async def neighbours(self, name: str, **options: Any) -> Any:
        return await self._do("kg_neighbours", "neighbours", name=name, **options)

    neighbors = neighbours

    async def paths(self, start: str, end: str, **options: Any) -> Any:
        return await self._do("kg_paths", "paths", start=start, end=end, **options)

    async def facts(self, subject: str | None = None, predicate: str | None = None, *, as_of: Any = None) -> Any:
        return await self._all("memory_facts", "facts", subject=subject, predicate=predicate, as_of=as_of)


class Narrative(_Memory):
    async def beat(self, thread: str, text: str, *, episodes: Sequence[str] = (), caused_by: Sequence[str] = ()) -> Any:
        return await self._do("narrative_add", "id", thread=thread, text=text, episodes=episodes, caused_by=caused_by)

    async def turning_point(
        self, thread: str, text: str, *, episodes: Sequence[str] = (), caused_by: Sequence[str] = ()
    ) -> Any:
        return await self._do(
            "narrative_add",
            "id",
            thread=thread,
            text=text,
            episodes=episodes,
            caused_by=caused_by,
            kind="turning_point",
        )

    async def get(self, thread: str) -> Any:
        """Its beats and turning points, in order."""
        return await self._all("narrative_get", "beats", thread=thread)

    async def list(self) -> Any:
        return await self._do("narrative_list", "names")


class Json(_Memory):
    async def save(self, document: Request, id: str | None = None, *, collection: str | None = None) -> Any:
        return await self._do("json_save", "id", document=document, id=id, collection=collection)

    async def get(self, id: str, *, collection: str | None = None) -> Any:
        return await self._do("json_get", "document", id=id, collection=collection)

    async def update(self, id: str, patch: Request, *, collection: str | None = None) -> Any:
        return await self._do("json_update", "document", id=id, patch=patch, collection=collection)

    async def delete(self, id: str, *, collection: str | None = None) -> Any:
        return await self._do("json_delete", "deleted", id=id, collection=collection)

    async def query(self, where: Request | None = None, *, limit: int = 10_000, **options: Any) -> Any:
        """Each match has its `id` and `document`."""
        return await self._do("json_query", "documents", where=where, limit=limit, **options)


class Markdown(_Memory):
    async def write(self, name: str, text: str, *, section: str | None = None) -> Any:
        return await self._do("markdown_write", "names", name=name, text=text, section=section)

    async def append(self, name: str, text: str, *, section: str | None = None) -> Any:
        return await self._do("markdown_write", "names", name=name, text=text, section=section, append=True)

    async def read(self, name: str, section: str | None = None) -> Any:
        return await self._do("markdown_read", "text", name=name, section=section)

    async def sections(self, name: str) -> Any:
        return await self._do("markdown_read", "sections", name=name)

    async def delete(self, name: str, section: str | None = None) -> Any:
        return await self._do("markdown_delete", "deleted", name=name, section=section)

    async def list(self) -> Any:
        return await self._do("markdown_list", "names")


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
    """Everything but `state`, `log` and the plain attributes is awaited."""

    def __init__(self, channel: members.Channel, opening: JsonObject) -> None:
        self.input: JsonObject = Reply(deepcopy(opening["input"]))
        self.run_id: str = opening["run_id"]
        self.parent_run_id: str | None = opening["parent_run_id"]
        self.workspace = Reply(deepcopy(opening["workspace"]))
        self.model: str | None = opening["model"]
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
