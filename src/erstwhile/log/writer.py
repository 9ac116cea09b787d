"""Appending to the log."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from erstwhile.extraction.speakers import is_user_turn
from erstwhile.log import index
from erstwhile.log import streams as named_streams
from erstwhile.store import Transaction, episodes, jobs, streams, strengths, tasks
from erstwhile.text.hashing import digest, new_id
from erstwhile.text.times import offset_of
from erstwhile.types.episodes import EVENT_TYPES, LogEntry, NewEpisode, Origin, RecordKind, Stream, without_provenance
from erstwhile.types.salience import Strength, category_of

_CALLER_FIELDS = (
    "type",
    "content",
    "source",
    "author",
    "channel",
    "metadata",
    "tags",
    "key",
    "claims",
    "pinned",
    "scope",
)
_COMPARED_FIELDS = [name for name in _CALLER_FIELDS if name not in ("tags", "metadata")]
_VERSION_FIELDS = {"type", "source", "author", "channel", "metadata", "tags", "pinned", "stream", "scope"}
_RECORD_KINDS: dict[str | None, RecordKind] = {event_type: kind for kind, event_type in EVENT_TYPES.items()}


class Batch:
    """Episodes to be appended to the log in one transaction. They are written by `save`."""

    def __init__(self, tx: Transaction, now: datetime, keys: Sequence[tuple[str | None, str | None]] = ()) -> None:
        """`keys` are the (scope, key) pairs of the episodes to come, so that their versions are read in one query.

        An episode without a timestamp gets `now`, with its UTC offset.
        """
        self._tx = tx
        self._local_now, self._now = now, now.astimezone(UTC)
        pairs = [(scope, key) for scope, key in keys if key]
        self._current: dict[tuple[str | None, str], LogEntry | None] = dict.fromkeys(pairs)
        if pairs:
            self._current |= episodes.current_versions(tx, pairs)
        self._streams: dict[str | None, Stream] = {}
        self._added: dict[str, LogEntry] = {}
        self._replaced: dict[int, str] = {}
        self._strengths: list[Strength] = []

    def remember(
        self,
        new: NewEpisode,
        origin: Origin = "stated",
        identity: str | None = None,
        event: tuple[str, Any] | None = None,
        *,
        pruned_id: str | None = None,
        is_current: bool = False,
        by_model: bool = False,
    ) -> tuple[str, bool]:
        """The episode's id, and whether it is new rather than equal to its key's latest version.

        `event` is the event type and payload of a trace or a lesson submission. `pruned_id` restores a pruned
        episode under the id that knowledge cites. `is_current` is for a source that is known to show its present state.
        """
        event_type, payload = event or (None, None)
        if new.stream not in self._streams:
            self._streams[new.stream] = named_streams.for_remembering(self._tx, new.stream, self._now)
        if (scope := named_streams.event_scope(self._streams[new.stream], new.scope)) != new.scope:
            new = new.model_copy(update={"scope": scope})
        self._streams[new.stream] = named_streams.join(self._tx, self._streams[new.stream], scope)
        stream = self._streams[new.stream].id
        latest = self.latest(new.scope, new.key)
        if latest and latest.stream == stream and _is_unchanged(latest, new) and latest.payload == payload:
            return latest.id, False
        local_time = new.timestamp or self._local_now
        entry = LogEntry(
            id=pruned_id or new_id("ep"),
            timestamp=local_time.astimezone(UTC),
            utc_offset=offset_of(local_time),
            recorded_at=self._now,
            stream=stream,
            origin=origin,
            identity=identity,
            by_model=by_model,
            event_type=event_type,
            payload=payload,
            record_kind=_RECORD_KINDS.get(event_type),
            position=self._tx.state.last_position + 1,
            **{name: getattr(new, name) for name in _CALLER_FIELDS},
        )
        # A pruned episode was consolidated before it was deleted.
        strength = {"consolidated": True} if pruned_id else {}
        # A write with no timestamp states the present, even if the clock went back or a version is dated ahead.
        return self.add(entry, is_current=is_current or new.timestamp is None, **strength).id, True

    def latest(self, scope: str | None, key: str | None) -> LogEntry | None:
        if key is None:
            return None
        if (scope, key) not in self._current:
            self._current[scope, key] = episodes.current_versions(self._tx, [(scope, key)]).get((scope, key))
        return self._current[scope, key]

    def set_latest(self, saved: LogEntry) -> None:
        """Takes note of a current version that was changed in the store after this batch read it."""
        if saved.key:
            self._current[saved.scope, saved.key] = saved

    def move_key(self, saved: LogEntry, key: str) -> None:
        """Puts a saved episode and its older versions under a key that has none."""
        if saved.key:
            episodes.move_key(self._tx, saved.scope, saved.key, key)
            self._current[saved.scope, saved.key] = None
            self._current[saved.scope, key] = saved.model_copy(update={"key": key})

    def add(self, entry: LogEntry, *, is_current: bool = False, **strength: Any) -> LogEntry:
        """Gives an entry the next position. A restored one keeps its own if that is still free, and its strength."""
        if self._tx.provenance:
            entry = entry.model_copy(update={"metadata": entry.metadata | self._tx.provenance})
        state = self._tx.state
        state.last_position = max(state.last_position + 1, entry.position)
        if entry.position != state.last_position:
            entry = entry.model_copy(update={"position": state.last_position})
        if (key := entry.key) and not entry.replaced_by:
            latest = self.latest(entry.scope, key)
            if latest and not is_current and entry.timestamp < latest.timestamp:
                entry = entry.model_copy(update={"replaced_by": latest.id})
            else:
                self._current[entry.scope, key] = entry
                if latest:
                    self._replace(latest, entry.id)
        self._added[entry.id] = entry
        fresh = Strength(entry.position, category_of(entry), entry.recorded_at, pinned=entry.pinned)
        self._strengths.append(replace(fresh, **strength) if strength else fresh)
        return entry

    def _replace(self, old: LogEntry, by: str) -> None:
        if old.id in self._added:
            self._added[old.id] = old.model_copy(update={"replaced_by": by})
        else:
            self._replaced[old.position] = by

    def save(self, *, touch_streams: bool = True) -> None:
        added = list(self._added.values())
        for position, by in self._replaced.items():
            episodes.mark_replaced(self._tx, position, by)
        if self._replaced:
            index.unindex(self._tx, list(self._replaced))
        episodes.add(self._tx, added)
        strengths.add(self._tx, self._strengths)
        tasks.add(self._tx, added)
        index.index(self._tx, [entry for entry in added if not entry.replaced_by])
        if user_turns := [entry.position for entry in added if is_user_turn(entry)]:
            jobs.add(self._tx, user_turns, ["profile"])
        streams.count_added(self._tx, added, self._now if touch_streams else None)
        self._added, self._replaced, self._strengths = {}, {}, []


class Appender:
    """The events of one transaction, which may come from several calls. They are written by `save`."""

    def __init__(self) -> None:
        self._batch: Batch | None = None
        self._streams: dict[tuple[str | None, str | None, str | None, bool], Stream] = {}

    def place(
        self, tx: Transaction, memory_id: str | None, swarm_id: str | None, scope: str | None, now: datetime
    ) -> tuple[str, str | None]:
        """The id of an event's stream, and the event's scope."""
        # Which streams a call can see depends on its scope.
        key = memory_id, swarm_id, tx.scopes.name, tx.scopes.is_fixed
        stream = self._streams.get(key) or named_streams.for_appending(tx, memory_id, swarm_id, now)
        scope = named_streams.event_scope(stream, scope)
        if (joined := named_streams.join(tx, stream, scope)) is not stream:
            self._streams.clear()
        self._streams[key] = joined
        return stream.id, scope

    def add(self, tx: Transaction, entry: LogEntry) -> None:
        self._batch = self._batch or Batch(tx, entry.recorded_at)
        self._batch.add(entry)

    def save(self) -> None:
        if self._batch:
            self._batch.save()


def remember(tx: Transaction, new: Sequence[NewEpisode], now: datetime, *, by_model: bool = False) -> list[str]:
    batch = Batch(tx, now, [(episode.scope, episode.key) for episode in new])
    ids = [batch.remember(episode, by_model=by_model)[0] for episode in new]
    batch.save()
    return ids


def version_fields(entry: LogEntry) -> dict[str, Any]:
    """What a corrected version of an episode keeps."""
    fields = entry.model_dump(include=_VERSION_FIELDS)
    return fields | {"timestamp": entry.local_time, "metadata": without_provenance(fields["metadata"])}


def append(tx: Transaction, entry: LogEntry) -> LogEntry:
    batch = Batch(tx, entry.recorded_at)
    entry = batch.add(entry)
    batch.save()
    return entry


def _is_unchanged(stored: LogEntry, new: NewEpisode) -> bool:
    return (
        new.timestamp in (None, stored.timestamp)
        and all(getattr(stored, name) == getattr(new, name) for name in _COMPARED_FIELDS)
        and set(stored.tags) == set(new.tags)
        # Python holds True and 1 to be equal; JSON doesn't.
        and digest(without_provenance(stored.metadata)) == digest(without_provenance(new.metadata))
    )
