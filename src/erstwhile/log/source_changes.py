"""Keeping a stored document in step with its file: correcting its fields, retiring it and bringing it back."""

from dataclasses import dataclass, field
from datetime import UTC
from typing import Any

from erstwhile.log import index
from erstwhile.store import Transaction, episodes, streams, strengths, tasks
from erstwhile.text.hashing import digest
from erstwhile.text.times import offset_of
from erstwhile.types.episodes import RETIRED, LogEntry
from erstwhile.types.salience import category_of
from erstwhile.types.transfer import ItemRecord


def corrected(stored: LogEntry, item: ItemRecord) -> LogEntry:
    """The stored episode with the fields that its source now gives."""
    fields: dict[str, Any] = {"type": item.type, "tags": item.tags, "author": item.author, "metadata": item.metadata}
    local_time = item.timestamp or stored.timestamp
    if item.without_history:
        # Such a time is only an upper bound, and must not undo what an import with the history has stored.
        local_time = min(local_time, stored.timestamp)
        fields["author"] = item.author or stored.author
        fields["metadata"] = stored.metadata | item.metadata if stored.type == item.type else item.metadata
    if local_time != stored.timestamp:
        fields |= {"timestamp": local_time.astimezone(UTC), "utc_offset": offset_of(local_time)}
    return stored.model_copy(update=fields)


def differs(old: LogEntry, new: LogEntry) -> bool:
    # Python holds True and 1 to be equal; JSON doesn't.
    return old != new or digest(old.metadata) != digest(new.metadata)


@dataclass
class SourceChanges:
    """Changes episodes in place, so that they keep their ids, pins and salience. The caller updates their evidence."""

    tx: Transaction
    # Each corrected episode, before and after.
    amended: list[tuple[LogEntry, LogEntry]] = field(default_factory=list)
    retired: list[LogEntry] = field(default_factory=list)

    def amend(self, old: LogEntry, new: LogEntry) -> None:
        if not differs(old, new):
            return
        index.unindex(self.tx, [old.position])
        episodes.amend(self.tx, old, new)
        if new.timestamp != old.timestamp:
            streams.note_changed_time(self.tx, new)
        if "task" in (old.type, new.type):
            tasks.remove(self.tx, [old.position])
            tasks.add(self.tx, [new])
        strengths.change(self.tx, [new.position], category=category_of(new))
        index.index(self.tx, [new])
        self.amended.append((old, new))

    def retire(self, entry: LogEntry) -> None:
        episodes.mark_replaced(self.tx, entry.position, RETIRED)
        index.unindex(self.tx, [entry.position])
        self.retired.append(entry)

    def restore(self, retired: LogEntry) -> LogEntry:
        entry = retired.model_copy(update={"replaced_by": None})
        episodes.mark_replaced(self.tx, entry.position, None)
        strengths.change(self.tx, [entry.position], consolidated=False)
        index.index(self.tx, [entry])
        return entry
