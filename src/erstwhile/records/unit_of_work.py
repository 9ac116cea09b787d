"""Changes to knowledge in one transaction. Saving also updates the indexes, audit trails and strengths."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from erstwhile.errors import counted
from erstwhile.log import index
from erstwhile.log.removal import tombstone_digests
from erstwhile.store import Transaction, episodes, evidence, knowledge, strengths, tombstones
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import AuditEntry, KnowledgeEntry
from erstwhile.types.salience import Retention, Strength, earlier, profile_of


class UnitOfWork:
    """The records that one transaction works on. Change them in place; nothing is written until `save`."""

    def __init__(self, tx: Transaction, now: datetime) -> None:
        self.tx = tx
        self.now = now
        self.promoted: list[KnowledgeEntry] = []
        self.reinforced: list[KnowledgeEntry] = []
        # The number of records that were deleted or demoted to candidates. `removed` has their ids, and also
        # those of deleted candidates.
        self.erased = 0
        self.removed: list[str] = []
        self._entries: dict[str, KnowledgeEntry] = {}
        self._saved: dict[str, KnowledgeEntry] = {}

    def track(self, stored: Iterable[KnowledgeEntry]) -> list[KnowledgeEntry]:
        """Returns the working copies of these records.

        Changes are detected by a shallow comparison, so replace a list or dict field instead of mutating it.
        """
        tracked = []
        for entry in stored:
            if entry.id not in self._entries:
                self._entries[entry.id], self._saved[entry.id] = entry, entry.model_copy()
            tracked.append(self._entries[entry.id])
        return tracked

    def with_ids(self, ids: Iterable[str]) -> dict[str, KnowledgeEntry]:
        unique_ids = list(dict.fromkeys(ids))
        self.track(knowledge.with_ids(self.tx, [id for id in unique_ids if id not in self._entries]).values())
        return {id: self._entries[id] for id in unique_ids if id in self._entries}

    def of_topic(self, topic: str) -> list[KnowledgeEntry]:
        self.track(knowledge.of_topics(self.tx, [topic]))
        return [entry for entry in self._entries.values() if entry.topic == topic]

    def new(self, position: int = 0, **fields: Any) -> KnowledgeEntry:
        """Creates a record at `position`, which must be free, or by default at the next position."""
        position = position or self.tx.state.last_position + 1
        self.tx.state.last_position = max(self.tx.state.last_position, position)
        entry = KnowledgeEntry(**({"created_at": self.now, "updated_at": self.now} | fields), position=position)
        self._entries[entry.id] = entry
        return entry

    def audit(self, entry: KnowledgeEntry, action: str, rationale: str, actor: str = "consolidation") -> None:
        # Consecutive reinforcements share an entry, so that the audit trail doesn't grow with every repeat.
        is_repeat = action == "reinforce" and entry.audit and entry.audit[-1].action == action
        line = AuditEntry(action=action, actor=actor, timestamp=self.now, rationale=rationale)
        entry.audit = [*(entry.audit[:-1] if is_repeat else entry.audit), line]

    def erase(self, entries: Sequence[KnowledgeEntry], *, permanently: bool = False) -> None:
        """Removes records and their evidence. `permanently` adds tombstones, which stop an import restoring them."""
        tx, positions = self.tx, [entry.position for entry in entries]
        evidence.remove(tx, evidence.of_records(tx, [entry.id for entry in entries]))
        index.unindex(tx, positions)
        knowledge.set_facets(tx, [], positions)
        strengths.remove(tx, positions)
        knowledge.remove(tx, positions)
        if permanently:
            tombstones.add(tx, [mark for entry in entries for mark in tombstone_digests(entry.id, None)])
        tx.state.last_lesson += any(entry.kind == "lesson" for entry in entries)
        self.removed += [entry.id for entry in entries]
        for entry in entries:
            self._entries.pop(entry.id, None)
            self.erased += self._saved.pop(entry.id, entry).status != "candidate"

    def changes(self) -> list[tuple[KnowledgeEntry | None, KnowledgeEntry]]:
        """Each record with unsaved changes, as it is stored and as it is now."""
        return [(self._saved.get(id), entry) for id, entry in self._entries.items() if entry != self._saved.get(id)]

    def save(self, *, as_restored: bool = False) -> None:
        """Writes the changes. With `as_restored`, new records get no audit entry, since they bring their own."""
        changed = self.changes()
        for before, entry in changed:
            if before or not as_restored:
                self._audit_change(before, entry)
        knowledge.add(self.tx, [entry for before, entry in changed if before is None])
        knowledge.change(self.tx, [entry for before, entry in changed if before])
        self._update_strengths(changed)
        self.tx.state.last_lesson += any(entry.kind == "lesson" for _, entry in changed)
        reindexed = [(before, entry) for before, entry in changed if _indexed_fields(before) != _indexed_fields(entry)]
        stale = [before.position for before, _ in reindexed if before and before.is_indexed]
        fresh = [entry for _, entry in reindexed if entry.is_indexed]
        index.unindex(self.tx, stale)
        knowledge.set_facets(self.tx, fresh, stale)
        index.index_knowledge(self.tx, fresh)
        self._saved = {id: entry.model_copy() for id, entry in self._entries.items()}

    def _audit_change(self, before: KnowledgeEntry | None, entry: KnowledgeEntry) -> None:
        entry.updated_at = self.now
        if entry.status == "candidate":
            return
        support_note = f"Supported by {counted(entry.support, 'episode')}."
        if before is None or before.status == "candidate":
            entry.created_at = entry.created_at if entry.audit else self.now
            self.promoted.append(entry)
            self.audit(entry, "create", support_note)
        elif entry.support > before.support:
            self.reinforced.append(entry)
            self.audit(entry, "reinforce", support_note)
        elif entry.support < before.support:
            self.audit(entry, "weaken", f"A source was forgotten or replaced. {support_note}")
        old_status = "active" if before is None or before.status == "candidate" else before.status
        is_explained = before is not None and any(
            line.actor != "consolidation" for line in entry.audit[len(before.audit) :]
        )
        if entry.status != old_status and not is_explained:
            self.audit(entry, *_transition(old_status, entry))

    def _update_strengths(self, changed: list[tuple[KnowledgeEntry | None, KnowledgeEntry]]) -> None:
        promoted, demoted, reinforced = [], [], []
        for before, entry in changed:
            was_known, is_known = before is not None and before.status != "candidate", entry.status != "candidate"
            if is_known and not was_known:
                promoted.append(Strength(entry.position, entry.kind, self.now, 1.0, True, True, entry.pinned))
            elif was_known and not is_known:
                demoted.append(entry.position)
            elif before and entry.support > before.support:
                reinforced.append(entry.position)
        self.erased += len(demoted)
        self.removed += [entry.id for _, entry in changed if entry.position in demoted]
        strengths.add(self.tx, promoted)
        strengths.remove(self.tx, demoted)
        strengths.change(self.tx, reinforced, since=self.now)


def _indexed_fields(entry: KnowledgeEntry | None) -> object:
    return (entry.indexed_text, entry.tags, entry.metadata, entry.author) if entry and entry.is_indexed else None


def _transition(old_status: str, entry: KnowledgeEntry) -> tuple[str, str]:
    """The audit action and rationale for a change of status."""
    match entry.status:
        case "active" if old_status == "scheduled":
            return "activate", "Its period has begun."
        case "scheduled":
            return "schedule", "Its period has not begun."
        case "superseded":
            if entry.kind == "lesson":
                return "supersede", f"It was corrected by {entry.body['corrected_by']}."
            successor = entry.body["periods"][-1].get("superseded_by")
            return "supersede", f"Its period was closed by {successor or 'a revision'}."
        case "contested":
            return "contest", "A newer, unconfirmed claim disagrees."
        case "retracted":
            return "retract", "The evidence since its retraction doesn't support it."
        case _:
            return "restore", "The evidence supports it again."


def credit(uow: UnitOfWork, record: LogEntry | KnowledgeEntry, helpful: bool, retention: Retention) -> None:
    """Helpful feedback restores a record's salience to 1. Harmful feedback ages the record by one half-life."""
    if isinstance(record, KnowledgeEntry):
        (entry,) = uow.track([record])
        entry.helpful, entry.harmful = entry.helpful + helpful, entry.harmful + (not helpful)
    strength = strengths.at(uow.tx, [record.position])[record.position]
    if helpful:
        strengths.change(uow.tx, [record.position], since=strength.frozen_at or uow.now, level=1.0)
    else:
        half_life = profile_of(strength.category, retention).half_life
        strengths.change(uow.tx, [record.position], since=earlier(strength.since, half_life))


def pin(uow: UnitOfWork, record: LogEntry | KnowledgeEntry, pinned: bool) -> None:
    if record.pinned == pinned:
        return
    if isinstance(record, KnowledgeEntry):
        uow.track([record])[0].pinned = pinned
    else:
        episodes.pin(uow.tx, record.position, pinned)
    strengths.pin(uow.tx, record.position, pinned)
    if not pinned:
        # Otherwise a record that was pinned for a long time would be pruned as soon as it was unpinned.
        frozen_at = strengths.at(uow.tx, [record.position])[record.position].frozen_at
        strengths.change(uow.tx, [record.position], since=frozen_at or uow.now)
