"""Taking records in: an export's, exactly as they were, and the items that importers find."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from erstwhile.errors import InvalidError, quoted
from erstwhile.log import streams as named_streams
from erstwhile.log.forgetting import marks
from erstwhile.log.writing import Batch
from erstwhile.model.episodes import DEFAULT_STREAM, LogEntry
from erstwhile.model.streams import Stream
from erstwhile.model.transfer import EpisodeRecord, Imported, ItemRecord, StreamRecord, TombstoneRecord, TransferRecord
from erstwhile.store import Transaction, episodes, streams, tombstones


def take_in(tx: Transaction, records: Sequence[TransferRecord], now: datetime) -> Imported:
    """Adds what the workspace neither holds nor has forgotten."""
    for record in records:
        if isinstance(record, StreamRecord) and streams.find(tx, record.id) is None:
            streams.add(tx, Stream(**record.model_dump(exclude={"record"})))
    restored = [record for record in records if isinstance(record, EpisodeRecord)]
    items = [record for record in records if isinstance(record, ItemRecord)]
    tally = _Tally()
    _restore(tx, restored, now, tally)
    _add_items(tx, items, now, tally)
    tombstones.add(tx, [record.digest for record in records if isinstance(record, TombstoneRecord)])
    return Imported(added=dict(tally.added), unchanged=tally.unchanged, forgotten=tally.forgotten)


class _Tally:
    def __init__(self) -> None:
        self.added: Counter[str] = Counter()
        self.unchanged = self.forgotten = 0


def _restore(tx: Transaction, records: Sequence[EpisodeRecord], now: datetime, tally: _Tally) -> None:
    for stream in {record.stream for record in records}:
        if streams.find(tx, stream) is None:
            raise InvalidError(f"an episode belongs to the stream {quoted(stream)}, which no earlier record declares")
    held = set(episodes.with_ids(tx, [record.id for record in records]))
    buried = tombstones.among(tx, [mark for record in records for mark in marks(record.id, record.identity)])
    batch = Batch(tx, now, [(record.scope, record.key) for record in records])
    for record in records:
        if record.id in held:
            tally.unchanged += 1
        elif buried.intersection(marks(record.id, record.identity)):
            tally.forgotten += 1
        else:
            held.add(batch.add(LogEntry.model_validate(vars(record))).id)
            tally.added[record.type] += 1
    batch.save(touch_streams=False)


def _add_items(tx: Transaction, items: Sequence[ItemRecord], now: datetime, tally: _Tally) -> None:
    for name in {item.stream for item in items if item.stream and item.stream != DEFAULT_STREAM}:
        if not named_streams.by_either_id(tx, name):
            named_streams.create(tx, name, now, id=name)
    is_current = episodes.identities(tx, [item.identity for item in items])
    buried = tombstones.among(tx, [mark for item in items for mark in marks(None, item.identity)])
    batch = Batch(tx, now, [(item.scope, item.key) for item in items])
    for item in items:
        # A file that was changed back is news; an old line of a log that is read again is not.
        if item.identity in is_current and (is_current[item.identity] or not item.snapshot):
            tally.unchanged += 1
        elif buried.intersection(marks(None, item.identity)):
            tally.forgotten += 1
        elif batch.remember(item, "imported", item.identity)[1]:
            is_current[item.identity] = True
            tally.added[item.type] += 1
        else:
            tally.unchanged += 1
    batch.save()
