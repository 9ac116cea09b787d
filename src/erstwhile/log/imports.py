"""Importing records: those of an export, unchanged, and the items that importers produce."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from erstwhile.errors import InvalidError, quoted
from erstwhile.log import streams as named_streams
from erstwhile.log.removal import tombstone_digests
from erstwhile.log.source_changes import SourceChanges, corrected, differs
from erstwhile.log.writer import Batch
from erstwhile.store import Transaction, episodes, jobs, streams, strengths, tombstones
from erstwhile.store.tombstones import Tombstone
from erstwhile.text.times import short_time
from erstwhile.types.episodes import DEFAULT_STREAM, LogEntry, Stream
from erstwhile.types.salience import category_of
from erstwhile.types.transfer import (
    ChangeRecord,
    EpisodeRecord,
    Imported,
    ItemRecord,
    StreamRecord,
    TombstoneRecord,
    TransferRecord,
)


class RecordImporter:
    """Adds the records that the workspace neither holds nor has forgotten."""

    def __init__(self, tx: Transaction, now: datetime, include_forgotten: bool) -> None:
        self._tx = tx
        self._now = now
        self._include_forgotten = include_forgotten
        self._added: Counter[str] = Counter()
        self._scopes: Counter[str | None] = Counter()
        self._shared_copies: list[str] = []
        self._unchanged = self._forgotten = self._corrected = self._restored = 0
        # The documents that were corrected or retired, whose evidence the caller updates.
        self.changes = SourceChanges(tx)
        # The new traces and lesson submissions, from which the caller derives lessons.
        self.events: list[LogEntry] = []

    def add(self, records: Sequence[TransferRecord]) -> Imported:
        declared = [record for record in records if isinstance(record, StreamRecord)]
        blocked = self._blocked_digests([named_streams.tombstone_digest(record.id)] for record in declared)
        for record in declared:
            if streams.find(self._tx, record.id) is None and named_streams.tombstone_digest(record.id) not in blocked:
                streams.add(self._tx, Stream(**record.model_dump(exclude={"record"})))
        self._restore([record for record in records if isinstance(record, EpisodeRecord)])
        for change, entry in self._changed_entries(records):
            if change.retire:
                self.changes.retire(entry)
            else:
                self.changes.amend(entry, entry.model_copy(update={"metadata": entry.metadata | change.metadata}))
        self._add_items(self._items(records))
        return self._report(self.changes.retired)

    def _items(self, records: Sequence[TransferRecord]) -> list[ItemRecord]:
        """Notes the items' shared copies, and drops the alias of an item that is to replace its copy."""
        items = [record for record in records if isinstance(record, ItemRecord)]
        copies = episodes.with_identities(self._tx, [item.shared_identity for item in items if item.shared_identity])
        self._shared_copies += [id for _, id, _ in copies.values()]
        return [
            item.model_copy(update={"alias": None}) if item.unshare and item.alias in copies else item for item in items
        ]

    def _report(self, retired: Sequence[LogEntry]) -> Imported:
        return Imported(
            added=dict(self._added),
            shared=self._scopes[None],
            scopes={scope: count for scope, count in self._scopes.items() if scope},
            shared_copies=self._shared_copies,
            unchanged=self._unchanged,
            forgotten=self._forgotten,
            corrected=self._corrected,
            restored=self._restored,
            retired=[entry.key for entry in retired if entry.key],
        )

    def _changed_entries(self, records: Sequence[TransferRecord]) -> list[tuple[ChangeRecord, LogEntry]]:
        """The last change to each key, with its current version. Only what an import stored can be changed."""
        changes = {(record.scope, record.key): record for record in records if isinstance(record, ChangeRecord)}
        current = episodes.current_versions(self._tx, changes)
        return [(change, current[key]) for key, change in changes.items() if key in current and _is_file(current[key])]

    def add_tombstones(self, records: Sequence[TransferRecord]) -> None:
        """Call this last: whatever an export holds was stored after the deletions that its tombstones record."""
        exported = [record for record in records if isinstance(record, TombstoneRecord)]
        forgotten = tombstones.among(
            self._tx, [digest for record in exported for digest in tombstone_digests(record.pruned, None)]
        )
        tombstones.put(
            self._tx,
            [
                Tombstone(record.digest)
                if forgotten.intersection(tombstone_digests(record.pruned, None))
                else Tombstone(record.digest, record.pruned, record.scope)
                for record in exported
            ],
        )

    def preview(self, records: Sequence[TransferRecord]) -> Imported:
        """What `add` would report. Nothing is written."""
        items = self._items(records)
        restored = [record for record in records if isinstance(record, EpisodeRecord)]
        existing = episodes.identities(self._tx, [name for item in items for name in _identities(item)])
        ids = self._existing_ids(restored)
        current = episodes.current_versions(self._tx, [(item.scope, item.key) for item in items if item.key])
        retired = self._retired_versions(items)
        checks: list[tuple[EpisodeRecord | ItemRecord, bool, list[str]]] = [
            (record, record.id in ids, tombstone_digests(record.id, record.identity)) for record in restored
        ]
        for item in items:
            latest = current.get((item.scope, item.key or ""))
            exists = bool(existing.intersection(_identities(item)))
            if exists and item.snapshot:
                if not item.distinct or item.moved_from:
                    latest = latest or episodes.current_with_identity(self._tx, item.identity)
                if latest is None and self._restorable(item, retired):
                    self._restored += 1
                    continue
                exists = latest is not None and latest.identity == item.identity
                if latest and exists and item.amends:
                    self._corrected += differs(latest, corrected(latest, item))
            checks.append((item, exists or _is_outdated(item, latest), _item_digests(item)))
        blocked = self._blocked_digests(digests for _, _, digests in checks)
        new = [(record, bool(blocked.intersection(digests))) for record, exists, digests in checks if not exists]
        self._added.update(record.type for record, is_blocked in new if not is_blocked)
        self._scopes.update(record.scope for record, is_blocked in new if not is_blocked)
        self._unchanged, self._forgotten = len(checks) - len(new), len(new) - self._added.total()
        return self._report([entry for change, entry in self._changed_entries(records) if change.retire])

    def unknown(self, records: Sequence[TransferRecord]) -> list[ItemRecord | EpisodeRecord]:
        """The records whose texts `add` is likely to index. In a repeated import there are few."""
        items = [record for record in records if isinstance(record, ItemRecord)]
        restored = [record for record in records if isinstance(record, EpisodeRecord) and not record.replaced_by]
        existing = episodes.identities(self._tx, [name for item in items for name in _identities(item)])
        ids = self._existing_ids(restored)
        return [
            *(record for record in restored if record.id not in ids),
            *(item for item in items if existing.isdisjoint(_identities(item))),
        ]

    def _blocked_digests(self, digest_lists: Iterable[list[str]]) -> set[str]:
        if self._include_forgotten:
            return set()
        return tombstones.among(self._tx, [digest for digests in digest_lists for digest in digests])

    def _restore(self, records: Sequence[EpisodeRecord]) -> None:
        frozen_at: dict[str, datetime | None] = {}
        profiled: list[int] = []
        existing = self._existing_ids(records)
        blocked = self._blocked_digests(tombstone_digests(record.id, record.identity) for record in records)
        batch = Batch(self._tx, self._now, [(record.scope, record.key) for record in records])
        for record in records:
            if record.id in existing:
                self._unchanged += 1
            elif blocked.intersection(tombstone_digests(record.id, record.identity)):
                self._forgotten += 1
            else:
                if record.stream not in frozen_at:
                    stream = self._stream_for_restoring(record.stream)
                    frozen_at[stream.id] = stream.updated_at if stream.archived else None
                state = record.model_dump(include={"level", "compressed", "consolidated"})
                state |= {"since": record.reinforced_at or record.recorded_at, "frozen_at": frozen_at[record.stream]}
                entry = batch.add(LogEntry.model_validate(vars(record)), **state)
                existing.add(entry.id)
                profiled += [entry.position] if record.profiled else []
                self._added[record.type] += 1
                self._scopes[record.scope] += 1
        batch.save(touch_streams=False)
        jobs.remove(self._tx, profiled, ["profile"])

    def _existing_ids(self, records: Sequence[EpisodeRecord]) -> set[str]:
        """Returns the ids of the exported episodes that are already stored, perhaps imported from the same source.

        Keyed episodes are not matched by identity, because a file that is changed back repeats an identity.
        """
        identities = {record.id: record.identity for record in records if record.identity and not record.key}
        imported = episodes.identities(self._tx, list(identities.values()))
        existing = episodes.existing(self._tx, [record.id for record in records])
        return existing | {id for id, identity in identities.items() if identity in imported}

    def _stream_for_restoring(self, id: str) -> Stream:
        if stream := streams.find(self._tx, id):
            return stream
        if not tombstones.among(self._tx, [named_streams.tombstone_digest(id)]):
            raise InvalidError(f"an episode is in the stream {quoted(id)}, which no earlier record declares")
        # The stream was erased with a scope, but this episode was not.
        return named_streams.create(self._tx, "Untitled", self._now, None, id=id)

    def _create_streams(self, items: Sequence[ItemRecord]) -> None:
        """A new stream belongs to the scope of its items, if they all have the same."""
        scopes: defaultdict[str, set[str | None]] = defaultdict(set)
        for item in items:
            if item.stream and item.stream != DEFAULT_STREAM:
                scopes[item.stream].add(item.scope)
        for name, owners in scopes.items():
            if not named_streams.by_either_id(self._tx, name):
                named_streams.create(self._tx, name, self._now, owners.pop() if len(owners) == 1 else None, id=name)

    def _keep_captured(self, identities: Sequence[str]) -> None:
        """What a hook captured is kept like any other import once the user imports its source."""
        for position, entry in episodes.mark_imported(self._tx, identities).items():
            strengths.change(self._tx, [position], category=category_of(entry))

    def _forgotten_and_pruned(self, items: Sequence[ItemRecord]) -> tuple[set[str], dict[str, str]]:
        """Returns the digests that block an import, and the former id for each digest of a pruned episode."""
        by_digest = tombstones.find(self._tx, [digest for item in items for digest in _item_digests(item)])
        ids = {digest: tombstone.pruned for digest, tombstone in by_digest.items() if tombstone.pruned}
        restored = episodes.existing(self._tx, list(ids.values()))
        forgotten = set() if self._include_forgotten else by_digest.keys() - ids.keys()
        return forgotten, {digest: id for digest, id in ids.items() if id not in restored}

    def _add_items(self, items: Sequence[ItemRecord]) -> None:
        existing = episodes.identities(self._tx, [name for item in items for name in _identities(item)])
        blocked, pruned = self._forgotten_and_pruned(items)
        self._create_streams([item for item in items if not blocked.intersection(_item_digests(item))])
        self._keep_captured(
            [name for item in items if item.origin == "imported" for name in existing & {*_identities(item)}]
        )
        keys = [(item.scope, key) for item in items for key in (item.key, item.moved_from)]
        batch = Batch(self._tx, self._now, keys)
        retired = self._retired_versions(items)
        with_events: list[str] = []
        for item in items:
            if item.moved_from and not blocked.intersection(_item_digests(item)):
                self._apply_rename(item, batch)
            is_known = bool(existing.intersection(_identities(item)))
            if is_known and (not item.snapshot or self._is_current(item, batch)):
                self._unchanged += 1
                self._corrected += self._amend(item, batch)
            elif is_known and not batch.latest(item.scope, item.key) and (entry := self._restorable(item, retired)):
                self._bring_back(entry, item, batch)
                retired.pop((entry.scope, entry.key or ""), None)
            elif blocked.intersection(_item_digests(item)):
                self._forgotten += 1
            elif _is_outdated(item, batch.latest(item.scope, item.key)):
                self._unchanged += 1
            else:
                pruned_id = next((pruned.pop(digest) for digest in _item_digests(item) if digest in pruned), None)
                # A file on disk, or a ticket's latest update, is current whatever its timestamp says.
                is_current = item.snapshot or item.dated
                id, is_new = batch.remember(
                    item, item.origin, item.identity, _event(item), pruned_id=pruned_id, is_current=is_current
                )
                if entry := retired.pop((item.scope, item.key or ""), None):
                    episodes.mark_replaced(self._tx, entry.position, id)
                if is_new:
                    # The lessons of a pruned trace outlived it, and must not be counted again.
                    with_events += [id] if item.event_type and not pruned_id else []
                    existing.add(item.identity)
                    self._added[item.type] += 1
                    self._scopes[item.scope] += 1
                else:
                    self._unchanged += 1
        batch.save()
        self.events += sorted(episodes.with_ids(self._tx, with_events).values(), key=lambda entry: entry.position)

    def _apply_rename(self, item: ItemRecord, batch: Batch) -> None:
        """Gives a renamed file's versions its new key, and its new path too if its text is the same."""
        old = batch.latest(item.scope, item.moved_from)
        if old is None or item.key is None or (item.key != old.key and batch.latest(item.scope, item.key)):
            return
        batch.save()
        if old.content == item.content and not item.amends:
            renamed = old.model_copy(update={"metadata": item.metadata})
            self.changes.amend(old, renamed)
            old = renamed
        batch.move_key(old, item.key)

    def _amend(self, item: ItemRecord, batch: Batch) -> bool:
        """Corrects the fields of the item's stored version, and returns whether any was wrong."""
        old = batch.latest(item.scope, item.key) if item.amends and item.snapshot else None
        if old is None or not differs(old, new := corrected(old, item)):
            return False
        batch.save()
        self.changes.amend(old, new)
        batch.set_latest(new)
        return True

    def _retired_versions(self, items: Sequence[ItemRecord]) -> dict[tuple[str | None, str], LogEntry]:
        return episodes.retired_versions(
            self._tx, [(item.scope, item.key) for item in items if item.key and item.snapshot]
        )

    def _restorable(self, item: ItemRecord, retired: Mapping[tuple[str | None, str], LogEntry]) -> LogEntry | None:
        """The retired document with the item's text: under its own key, or under the key from which it was moved."""
        if entry := retired.get((item.scope, item.key or "")):
            return entry if entry.identity == item.identity else None
        if item.distinct or not item.key:
            return None
        entry = episodes.current_with_identity(self._tx, item.identity, retired=True)
        # Its key may since have been given to another document.
        return None if entry is None or episodes.current_versions(self._tx, [(entry.scope, entry.key or "")]) else entry

    def _bring_back(self, retired: LogEntry, item: ItemRecord, batch: Batch) -> None:
        batch.save()
        batch.move_key(self.changes.restore(retired), item.key or "")
        self._amend(item, batch)
        self._restored += 1

    def _is_current(self, item: ItemRecord, batch: Batch) -> bool:
        """Whether a file's text, which the log has seen before, is still current rather than changed back to."""
        if latest := batch.latest(item.scope, item.key):
            return latest.identity == item.identity
        if item.distinct:
            return False
        batch.save()
        same = episodes.current_with_identity(self._tx, item.identity)
        # The same text under a new name: the key follows the file, so that its next edit replaces this version.
        if same and item.key:
            batch.move_key(same, item.key)
        return same is not None


def _is_file(entry: LogEntry) -> bool:
    return entry.origin == "imported" and entry.type in ("document", "decision")


def _identities(item: ItemRecord) -> list[str]:
    return [item.identity, item.alias] if item.alias else [item.identity]


def _item_digests(item: ItemRecord) -> list[str]:
    return [digest for name in _identities(item) for digest in tombstone_digests(None, name)]


def _is_outdated(item: ItemRecord, latest: LogEntry | None) -> bool:
    """Whether an older export is being imported after a newer one. These times are ISO 8601 in UTC."""
    stored = latest.metadata.get("updated_at") if latest and item.dated else None
    incoming = item.metadata.get("updated_at") or (item.timestamp and short_time(item.timestamp))
    return isinstance(stored, str) and isinstance(incoming, str) and incoming < stored


def _event(item: ItemRecord) -> tuple[str, Any] | None:
    return (item.event_type, item.payload) if item.event_type else None
