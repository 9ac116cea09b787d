"""Changing knowledge in one transaction. Indexes, revisions and salience follow from what changed."""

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

_TRANSITIONS = {
    "active": "restore",
    "contested": "contest",
    "scheduled": "schedule",
    "superseded": "supersede",
    "retracted": "retract",
}


class UnitOfWork:
    """The records that one transaction works on. Change them in place; nothing is written until `save`."""

    def __init__(self, tx: Transaction, now: datetime) -> None:
        self.tx = tx
        self.now = now
        self.promoted: list[KnowledgeEntry] = []
        self.reinforced: list[KnowledgeEntry] = []
        # How many stopped being knowledge, and the ids of those and of the candidates that went.
        self.erased = 0
        self.removed: list[str] = []
        self._entries: dict[str, KnowledgeEntry] = {}
        self._saved: dict[str, KnowledgeEntry] = {}

    def take(self, stored: Iterable[KnowledgeEntry]) -> list[KnowledgeEntry]:
        """The working copies of these records. Replace a list or an object in one rather than change it."""
        taken = []
        for entry in stored:
            if entry.id not in self._entries:
                self._entries[entry.id], self._saved[entry.id] = entry, entry.model_copy()
            taken.append(self._entries[entry.id])
        return taken

    def with_ids(self, ids: Iterable[str]) -> dict[str, KnowledgeEntry]:
        wanted = list(dict.fromkeys(ids))
        self.take(knowledge.with_ids(self.tx, [id for id in wanted if id not in self._entries]).values())
        return {id: self._entries[id] for id in wanted if id in self._entries}

    def of_topic(self, topic: str) -> list[KnowledgeEntry]:
        self.take(knowledge.of_topics(self.tx, [topic]))
        return [entry for entry in self._entries.values() if entry.topic == topic]

    def new(self, position: int = 0, **fields: Any) -> KnowledgeEntry:
        """Takes the next position, unless it is given one that is free."""
        position = position or self.tx.state.last_position + 1
        self.tx.state.last_position = max(self.tx.state.last_position, position)
        entry = KnowledgeEntry(**({"created_at": self.now, "updated_at": self.now} | fields), position=position)
        self._entries[entry.id] = entry
        return entry

    def note(self, entry: KnowledgeEntry, action: str, rationale: str, actor: str = "consolidation") -> None:
        # A run of reinforcements is one line, or the trail would grow with every repeat.
        is_repeat = action == "reinforce" and entry.audit and entry.audit[-1].action == action
        line = AuditEntry(action=action, actor=actor, timestamp=self.now, rationale=rationale)
        entry.audit = [*(entry.audit[:-1] if is_repeat else entry.audit), line]

    def erase(self, entries: Sequence[KnowledgeEntry], *, for_good: bool = False) -> None:
        """Removes records and their evidence. `for_good` also keeps an import from bringing them back."""
        tx, positions = self.tx, [entry.position for entry in entries]
        evidence.remove(tx, evidence.of_records(tx, [entry.id for entry in entries]))
        index.unindex(tx, positions)
        knowledge.set_facets(tx, [], positions)
        strengths.remove(tx, positions)
        knowledge.remove(tx, positions)
        if for_good:
            tombstones.add(tx, [mark for entry in entries for mark in tombstone_digests(entry.id, None)])
        tx.state.last_lesson += any(entry.kind == "lesson" for entry in entries)
        self.removed += [entry.id for entry in entries]
        for entry in entries:
            self._entries.pop(entry.id, None)
            self.erased += self._saved.pop(entry.id, entry).status != "candidate"

    def save(self, *, as_restored: bool = False) -> None:
        """With `as_restored`, new records are written as they are, since they have a history already."""
        changed = [(self._saved.get(id), entry) for id, entry in self._entries.items() if entry != self._saved.get(id)]
        for before, entry in changed:
            if before or not as_restored:
                self._follow(before, entry)
        knowledge.add(self.tx, [entry for before, entry in changed if before is None])
        knowledge.change(self.tx, [entry for before, entry in changed if before])
        self._keep_strengths(changed)
        self.tx.state.last_lesson += any(entry.kind == "lesson" for _, entry in changed)
        moved = [(before, entry) for before, entry in changed if _indexed(before) != _indexed(entry)]
        stale, fresh = (
            [one.position for one, _ in moved if one and one.is_indexed],
            [one for _, one in moved if one.is_indexed],
        )
        index.unindex(self.tx, stale)
        knowledge.set_facets(self.tx, fresh, stale)
        index.index_knowledge(self.tx, fresh)
        self._saved = {id: entry.model_copy() for id, entry in self._entries.items()}

    def _follow(self, before: KnowledgeEntry | None, entry: KnowledgeEntry) -> None:
        entry.updated_at = self.now
        if entry.status == "candidate":
            return
        rests = f"It rests on {counted(entry.support, 'episode')}."
        if before is None or before.status == "candidate":
            entry.created_at = entry.created_at if entry.audit else self.now
            self.promoted.append(entry)
            self.note(entry, "create", rests)
        elif entry.support > before.support:
            self.reinforced.append(entry)
            self.note(entry, "reinforce", rests)
        elif entry.support < before.support:
            self.note(entry, "weaken", f"A source was forgotten or replaced. {rests}")
        was = "active" if before is None or before.status == "candidate" else before.status
        is_explained = before is not None and any(
            line.actor != "consolidation" for line in entry.audit[len(before.audit) :]
        )
        if entry.status != was and not is_explained:
            has_begun = was == "scheduled" and entry.status == "active"
            self.note(entry, *("activate", "Its period has begun.") if has_begun else _transition(entry))

    def _keep_strengths(self, changed: list[tuple[KnowledgeEntry | None, KnowledgeEntry]]) -> None:
        risen, fallen, stronger = [], [], []
        for before, entry in changed:
            was_known, is_known = before is not None and before.status != "candidate", entry.status != "candidate"
            if is_known and not was_known:
                risen.append(Strength(entry.position, entry.kind, self.now, 1.0, True, True, entry.pinned))
            elif was_known and not is_known:
                fallen.append(entry.position)
            elif before and entry.support > before.support:
                stronger.append(entry.position)
        self.erased += len(fallen)
        self.removed += [entry.id for _, entry in changed if entry.position in fallen]
        strengths.add(self.tx, risen)
        strengths.remove(self.tx, fallen)
        strengths.change(self.tx, stronger, since=self.now)


def _indexed(entry: KnowledgeEntry | None) -> object:
    return (entry.indexed_text, entry.tags, entry.metadata, entry.author) if entry and entry.is_indexed else None


def _transition(entry: KnowledgeEntry) -> tuple[str, str]:
    return _TRANSITIONS[entry.status], _reason(entry)


def _reason(entry: KnowledgeEntry) -> str:
    if entry.status == "scheduled":
        return "Its period has not begun."
    if entry.status == "superseded":
        return f"Its period was closed by {entry.body['periods'][-1].get('superseded_by') or 'a revision'}."
    return (
        "A newer claim disagrees, and is not confirmed."
        if entry.status == "contested"
        else "The evidence is for it again."
    )


def credit(shelf: UnitOfWork, record: LogEntry | KnowledgeEntry, helpful: bool, retention: Retention) -> None:
    """Help makes a record as present as a new one. Harm ages it by one half-life."""
    if isinstance(record, KnowledgeEntry):
        (entry,) = shelf.take([record])
        entry.helpful, entry.harmful = entry.helpful + helpful, entry.harmful + (not helpful)
    strength = strengths.at(shelf.tx, [record.position])[record.position]
    if helpful:
        strengths.change(shelf.tx, [record.position], since=strength.frozen_at or shelf.now, level=1.0)
    else:
        half_life = profile_of(strength.category, retention).half_life
        strengths.change(shelf.tx, [record.position], since=earlier(strength.since, half_life))


def pin(shelf: UnitOfWork, record: LogEntry | KnowledgeEntry, pinned: bool) -> None:
    if record.pinned == pinned:
        return
    if isinstance(record, KnowledgeEntry):
        shelf.take([record])[0].pinned = pinned
    else:
        episodes.pin(shelf.tx, record.position, pinned)
    strengths.pin(shelf.tx, record.position, pinned)
    if not pinned:
        # Otherwise what was pinned for long would be pruned the moment that it was let go.
        frozen_at = strengths.at(shelf.tx, [record.position])[record.position].frozen_at
        strengths.change(shelf.tx, [record.position], since=frozen_at or shelf.now)
