"""Finding, creating and changing streams."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from erstwhile.errors import ArchivedError, DeniedError, InvalidError, NotFoundError, quoted
from erstwhile.store import Transaction, streams, strengths, tombstones
from erstwhile.text.hashing import digest, new_id
from erstwhile.types.episodes import DEFAULT_STREAM, Stream
from erstwhile.types.filters import out_of_scope


def create(
    tx: Transaction, title: str, now: datetime, scope: str | None, id: str | None = None, swarm_id: str | None = None
) -> Stream:
    stream = Stream(id=id or new_id("mem"), title=title, created_at=now, updated_at=now, swarm_id=swarm_id, scope=scope)
    streams.add(tx, stream)
    return stream


def swarm_stream_id(swarm_id: str) -> str:
    """Derived from the swarm's id, so that two stores agree on it and an export of one merges into the other."""
    return f"mem_{digest('swarm', swarm_id)[:23]}"


def _lookup(tx: Transaction, id: str) -> Stream | None:
    """For a caller with a fixed scope, the streams of other scopes don't exist."""
    stream = streams.find(tx, id)
    return None if stream and tx.scopes.is_fixed and stream.scope not in tx.scopes else stream


def find(tx: Transaction, memory_id: str | None, swarm_id: str | None) -> Stream | None:
    """The stream that the ids name. None only for a swarm that has none yet."""
    if memory_id is None:
        if swarm_id is None:
            raise InvalidError("memoryId or swarmId is required")
        return _lookup(tx, swarm_stream_id(swarm_id))
    stream = _lookup(tx, memory_id)
    if stream is None:
        raise NotFoundError(f"no memory has the id {quoted(memory_id)}; episodic_list_memories lists them")
    if swarm_id is not None and swarm_id != stream.swarm_id:
        raise InvalidError(f"memoryId {quoted(memory_id)} is not the memory of swarmId {quoted(swarm_id)}; give one")
    return stream


def get(tx: Transaction, memory_id: str | None, swarm_id: str | None) -> Stream:
    """Returns the stream for a call that reads it. Only a call in the stream's scope may see its title."""
    stream = find(tx, memory_id, swarm_id)
    if stream is None:
        raise NotFoundError(f"the swarm {quoted(swarm_id)} has no memory yet; its first event creates one")
    if stream.scope not in tx.scopes:
        raise out_of_scope(f"the memory {quoted(memory_id or swarm_id)}", tx.scopes)
    return stream


def get_owned(tx: Transaction, memory_id: str | None, swarm_id: str | None) -> Stream:
    """The stream, for a call that changes it."""
    stream = get(tx, memory_id, swarm_id)
    if stream.scope not in tx.scopes.owned:
        raise out_of_scope(f"the memory {quoted(memory_id or swarm_id)}", tx.scopes)
    return stream


def by_either_id(tx: Transaction, name: str) -> Stream | None:
    return _lookup(tx, name) or _lookup(tx, swarm_stream_id(name))


def named(tx: Transaction, name: str) -> Stream | None:
    """The stream with this id, or of the swarm with this id. None only for a default stream not yet written to."""
    stream = by_either_id(tx, name)
    if stream is None and name != DEFAULT_STREAM:
        raise NotFoundError(f"no stream or swarm has the id {quoted(name)}; episodic_create_memory makes a stream")
    return stream


def for_remembering(tx: Transaction, name: str | None, now: datetime) -> Stream:
    return active(named(tx, name or DEFAULT_STREAM) or create(tx, "Default", now, None, id=DEFAULT_STREAM))


def for_appending(tx: Transaction, memory_id: str | None, swarm_id: str | None, now: datetime) -> Stream:
    if stream := find(tx, memory_id, swarm_id):
        return active(stream)
    assert swarm_id is not None
    if tx.scopes.is_fixed and streams.find(tx, swarm_stream_id(swarm_id)):
        # Joining would make another scope's stream shared.
        raise DeniedError(f"this caller can't use the swarm id {quoted(swarm_id)}; choose another")
    return create(tx, swarm_id, now, tx.scopes.name, id=swarm_stream_id(swarm_id), swarm_id=swarm_id)


def event_scope(stream: Stream, scope: str | None) -> str | None:
    """An event with no scope takes that of its stream, unless the stream is a swarm's, which anyone may join."""
    return stream.scope if scope is None and stream.swarm_id is None else scope


def join(tx: Transaction, stream: Stream, scope: str | None) -> Stream:
    """A swarm's stream becomes shared when a second scope writes to it. The first scope's title is dropped."""
    if stream.swarm_id is None or stream.scope in (None, scope):
        return stream
    streams.change(tx, stream.id, scope=None, title=stream.swarm_id)
    return stream.model_copy(update={"scope": None, "title": stream.swarm_id})


def forget_scope(tx: Transaction, scope: str, limit: int) -> tuple[list[str], bool]:
    """Removes up to `limit` of an erased scope's streams. Returns their ids, and whether it had any."""
    found = streams.in_scope(tx, scope, limit)
    for stream in found:
        if stream.event_count:
            # It holds other scopes' events, so it stays, without the title that the erased scope gave it.
            streams.change(tx, stream.id, scope=None, title=stream.swarm_id or "Untitled")
    return erase_if_empty(tx, [stream.id for stream in found]), bool(found)


def shared_swarms(tx: Transaction, ids: Collection[str]) -> list[str]:
    return [stream.id for stream in streams.with_ids(tx, ids) if stream.swarm_id and not stream.scope]


def erase_if_empty(tx: Transaction, ids: Sequence[str]) -> list[str]:
    """Removes those of these streams that hold no events, and returns their ids."""
    in_use = {stream.id for stream in streams.with_ids(tx, ids) if stream.event_count}
    removed = [id for id in ids if id not in in_use]
    streams.remove(tx, removed)
    tombstones.add(tx, [tombstone_digest(id) for id in removed])
    return removed


def tombstone_digest(stream_id: str) -> str:
    """The digest that keeps an older export from restoring an erased stream."""
    return digest("stream", stream_id)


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
