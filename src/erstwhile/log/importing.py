"""Taking records in: an export's, exactly as they were, and the items that importers find."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from erstwhile.errors import InvalidError, quoted
from erstwhile.log import streams as named_streams
from erstwhile.log.forgetting import marks
from erstwhile.log.writing import Batch
from erstwhile.model.episodes import DEFAULT_STREAM, LogEntry
from erstwhile.model.streams import Stream
from erstwhile.model.transfer import EpisodeRecord, Imported, ItemRecord, StreamRecord, TombstoneRecord, TransferRecord
from erstwhile.store import Transaction, episodes, streams, tombstones


class Intake:
    """Adds what the workspace neither holds nor has forgotten."""

    def __init__(self, tx: Transaction, now: datetime, include_forgotten: bool) -> None:
        self._tx = tx
        self._now = now
        self._include_forgotten = include_forgotten
        self._added: Counter[str] = Counter()
        self._unchanged = self._forgotten = 0
        # The new items that are traces or learns, from which the caller draws lessons.
        self.events: list[LogEntry] = []

    def take(self, records: Sequence[TransferRecord]) -> Imported:
        for record in records:
            if isinstance(record, StreamRecord) and streams.find(self._tx, record.id) is None:
                streams.add(self._tx, Stream(**record.model_dump(exclude={"record"})))
        self._restore([record for record in records if isinstance(record, EpisodeRecord)])
        self._add_items([record for record in records if isinstance(record, ItemRecord)])
        return Imported(added=dict(self._added), unchanged=self._unchanged, forgotten=self._forgotten)

    def bury(self, records: Sequence[TransferRecord]) -> None:
        """Last of all: what an export holds was learned again after whatever its tombstones stand for."""
        tombstones.add(self._tx, [record.digest for record in records if isinstance(record, TombstoneRecord)])

    def _buried(self, wanted: Iterable[list[str]]) -> set[str]:
        return (
            set() if self._include_forgotten else tombstones.among(self._tx, [mark for one in wanted for mark in one])
        )

    def _restore(self, records: Sequence[EpisodeRecord]) -> None:
        frozen_at = {}
        for id in {record.stream for record in records}:
            if (stream := streams.find(self._tx, id)) is None:
                raise InvalidError(f"an episode is in the stream {quoted(id)}, which no earlier record declares")
            frozen_at[id] = stream.updated_at if stream.archived else None
        held = set(episodes.with_ids(self._tx, [record.id for record in records]))
        buried = self._buried(marks(record.id, record.identity) for record in records)
        batch = Batch(self._tx, self._now, [(record.scope, record.key) for record in records])
        for record in records:
            if record.id in held:
                self._unchanged += 1
            elif buried.intersection(marks(record.id, record.identity)):
                self._forgotten += 1
            else:
                state = record.model_dump(include={"level", "compressed", "consolidated"})
                state |= {"since": record.reinforced_at or record.recorded_at, "frozen_at": frozen_at[record.stream]}
                held.add(batch.add(LogEntry.model_validate(vars(record)), **state).id)
                self._added[record.type] += 1
        batch.save(touch_streams=False)

    def _add_items(self, items: Sequence[ItemRecord]) -> None:
        for name in {item.stream for item in items if item.stream and item.stream != DEFAULT_STREAM}:
            if not named_streams.by_either_id(self._tx, name):
                named_streams.create(self._tx, name, self._now, id=name)
        held = episodes.identities(self._tx, [item.identity for item in items])
        buried = self._buried(marks(None, item.identity) for item in items)
        batch = Batch(self._tx, self._now, [(item.scope, item.key) for item in items])
        with_events: list[str] = []
        for item in items:
            if item.identity in held and (not item.snapshot or self._is_current(item, batch)):
                self._unchanged += 1
            elif buried.intersection(marks(None, item.identity)):
                self._forgotten += 1
            elif (written := batch.remember(item, "imported", item.identity, _event(item)))[1]:
                with_events += [written[0]] if item.event_type else []
                held.add(item.identity)
                self._added[item.type] += 1
            else:
                self._unchanged += 1
        batch.save()
        self.events += sorted(episodes.with_ids(self._tx, with_events).values(), key=lambda entry: entry.position)

    def _is_current(self, item: ItemRecord, batch: Batch) -> bool:
        """Whether a file's text, which the log has seen before, is still current rather than changed back to."""
        if latest := batch.latest(item.scope, item.key):
            return latest.identity == item.identity
        batch.save()
        same = episodes.current_with_identity(self._tx, item.identity)
        # The same text under a new name: the key follows the file, so that its next edit replaces this version.
        if same and item.key:
            batch.move_key(same, item.key)
        return same is not None


def _event(item: ItemRecord) -> tuple[str, Any] | None:
    return (item.event_type, item.payload) if item.event_type else None
