"""Finding, creating and changing streams."""

from datetime import datetime
from typing import Any

from erstwhile.errors import ArchivedError, InvalidError, NotFoundError, quoted
from erstwhile.model.episodes import DEFAULT_STREAM
from erstwhile.model.streams import Stream
from erstwhile.store import Transaction, streams, strengths
from erstwhile.text.hashing import digest, new_id


def create(tx: Transaction, title: str, now: datetime, id: str | None = None, swarm_id: str | None = None) -> Stream:
    stream = Stream(id=id or new_id("mem"), title=title, created_at=now, updated_at=now, swarm_id=swarm_id)
    streams.add(tx, stream)
    return stream


def swarm_stream_id(swarm_id: str) -> str:
    """Derived from the swarm's id, so that two stores agree on it and an export of one merges into the other."""
    return f"mem_{digest('swarm', swarm_id)[:23]}"


def find(tx: Transaction, memory_id: str | None, swarm_id: str | None) -> Stream | None:
    """The stream that the ids name. None only for a swarm that has none yet."""
    if memory_id is None:
        if swarm_id is None:
            raise InvalidError("memoryId or swarmId is required")
        return streams.find(tx, swarm_stream_id(swarm_id))
    stream = streams.find(tx, memory_id)
    if stream is None:
        raise NotFoundError(f"no memory has the id {quoted(memory_id)}; episodic_list_memories lists them")
    if swarm_id is not None and swarm_id != stream.swarm_id:
        raise InvalidError(f"memoryId {quoted(memory_id)} is not the memory of swarmId {quoted(swarm_id)}; give one")
    return stream


def get(tx: Transaction, memory_id: str | None, swarm_id: str | None) -> Stream:
    stream = find(tx, memory_id, swarm_id)
    if stream is None:
        raise NotFoundError(f"the swarm {quoted(swarm_id)} has no memory yet; its first event creates one")
    return stream


def by_either_id(tx: Transaction, name: str) -> Stream | None:
    return streams.find(tx, name) or streams.find(tx, swarm_stream_id(name))


def named(tx: Transaction, name: str) -> Stream | None:
    """The stream with this id, or of the swarm with this id. None only for a default stream not yet written to."""
    stream = by_either_id(tx, name)
    if stream is None and name != DEFAULT_STREAM:
        raise NotFoundError(f"no stream or swarm has the id {quoted(name)}; episodic_create_memory makes a stream")
    return stream


def for_remembering(tx: Transaction, name: str | None, now: datetime) -> Stream:
    return active(named(tx, name or DEFAULT_STREAM) or create(tx, "Default", now, id=DEFAULT_STREAM))


def for_appending(tx: Transaction, memory_id: str | None, swarm_id: str | None, now: datetime) -> Stream:
    if stream := find(tx, memory_id, swarm_id):
        return active(stream)
    assert swarm_id is not None
    return create(tx, swarm_id, now, id=swarm_stream_id(swarm_id), swarm_id=swarm_id)


def active(stream: Stream) -> Stream:
    if stream.archived:
        raise ArchivedError(f"the memory {quoted(stream.id)} is archived; restore it with episodic_unarchive_memory")
    return stream


def change(tx: Transaction, stream: Stream, now: datetime, **values: Any) -> Stream:
    if all(getattr(stream, name) == value for name, value in values.items()):
        return stream
    streams.change(tx, stream.id, updated_at=now, **values)
    if "archived" in values:
        (strengths.freeze if values["archived"] else strengths.thaw)(tx, stream.id, now)
    return stream.model_copy(update={"updated_at": now, **values})
