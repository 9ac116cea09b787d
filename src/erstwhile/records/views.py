"""Knowledge as callers see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, cast

from erstwhile.errors import NotFoundError, quoted
from erstwhile.log import reader
from erstwhile.records import registry
from erstwhile.records.registry import Model
from erstwhile.store import Transaction, episodes, evidence, knowledge, strengths
from erstwhile.text.json_text import labels
from erstwhile.types.episodes import EpisodeDetail, LogEntry
from erstwhile.types.filters import SHARED, out_of_scope
from erstwhile.types.knowledge import SOURCES_SHOWN, Knowledge, KnowledgeEntry, Revision, Source
from erstwhile.types.salience import Retention, pruned_at, salience
from erstwhile.types.search import preview


def find(tx: Transaction, id: str) -> KnowledgeEntry | None:
    entry = knowledge.with_ids(tx, [id]).get(id)
    is_visible = entry and entry.status != "candidate" and entry.scope in tx.scopes
    return entry if is_visible else None


def get(tx: Transaction, id: str) -> KnowledgeEntry:
    if entry := find(tx, id):
        return entry
    raise NotFoundError(f"no knowledge has the id {quoted(id)}")


@dataclass(frozen=True)
class Viewer:
    tx: Transaction
    retention: Retention
    now: datetime

    def _common(self, entry: KnowledgeEntry) -> dict[str, Any]:
        sources = evidence.sources(self.tx, entry.id, SOURCES_SHOWN)
        strength = strengths.at(self.tx, [entry.position])[entry.position]
        return {
            name: getattr(entry, name) for name in Knowledge.model_fields if name in KnowledgeEntry.model_fields
        } | {
            "type": entry.kind,
            "content": entry.text,
            "salience": 0.0 if entry.status == "retracted" else salience(strength, self.retention, self.now),
            "sources": list(sources),
            "pruned_sources": [source for source, is_stored in sources.items() if not is_stored],
            "revision": Revision.model_validate({"status": entry.status_at(self.now)}),
            "audit_log": entry.audit,
        }

    def view(self, entry: KnowledgeEntry, model: type[Model]) -> Model:
        """The public form of a record. `model` is that of its kind, or `Knowledge` for any kind."""
        return cast(Model, registry.kind_of(entry.kind).view(entry, self._common(entry), self.now))

    def detail(self, entry: KnowledgeEntry) -> EpisodeDetail:
        """The record in the shape of an episode, so that `get` can fetch whatever recall finds."""
        record = self.view(entry, Knowledge)
        defaults = {
            "timestamp": entry.created_at,
            "recorded_at": entry.created_at,
            "stream": "",
            "origin": "learned",
            "pruned_at": pruned_at(strengths.at(self.tx, [entry.position])[entry.position], self.retention),
            "entities": [],
            "relationships": [],
            "sentiment": None,
            "intent": None,
            "synthetic": True,
            "superseded_by": [record.revision.superseded_by] if record.revision.superseded_by else [],
        }
        return EpisodeDetail.model_validate(defaults | registry.kind_of(entry.kind).detail(record))


def render(record: Knowledge) -> str:
    """A record of any kind as compact text for a model."""
    return registry.kind_of(record.type).render(record)


def state_labels(record: Knowledge) -> str:
    """The labels that most kinds show in their text."""
    return labels(
        status=None if record.revision.status == "active" else record.revision.status,
        scope=record.scope,
        confidence=round(record.confidence, 2),
        sources=record.support,
        pruned=len(record.pruned_sources),
    )


def sources(tx: Transaction, entry: KnowledgeEntry, offset: int, limit: int) -> list[Source]:
    """A page of the episodes that support a record, newest first."""
    rows = evidence.latest(tx, entry.id, limit, offset)
    page = []
    # One at a time, because a trace can be large.
    for row in rows:
        episode = episodes.with_ids(tx, [row.source]).get(row.source)
        page.append(
            Source(
                id=row.source,
                timestamp=row.at,
                pruned=episode is None,
                type=episode.type if episode else None,
                author=episode.author if episode else None,
                content=preview(episode.content) if episode else None,
            )
        )
    return page


def previews(tx: Transaction, ids: Sequence[str]) -> dict[str, str]:
    """The start of the text of each of these episodes and knowledge records that the caller may see."""
    texts = {id: entry.content for id, entry in episodes.with_ids(tx, ids).items() if entry.scope in tx.scopes}
    texts |= {id: entry.text for id, entry in knowledge.with_ids(tx, ids).items() if entry.scope in tx.scopes}
    return {id: preview(text) for id, text in texts.items()}


def find_record(tx: Transaction, id: str) -> LogEntry | KnowledgeEntry:
    """An episode or knowledge record that the call may read. The error says if it is out of scope or was pruned."""
    try:
        return find(tx, id) or reader.get(tx, id)
    except NotFoundError:
        stored = episodes.with_ids(tx, [id]).get(id) or knowledge.with_ids(tx, [id]).get(id)
        if stored and stored.scope and tx.scopes == SHARED:
            raise out_of_scope(f"the record {quoted(id)}", tx.scopes) from None
        derived = knowledge.with_ids(tx, [row.record for row in evidence.from_sources(tx, [id])]).values()
        if not stored and any(entry.scope in tx.scopes for entry in derived):
            raise NotFoundError(
                f"the episode {quoted(id)} faded and was pruned; what was learned from it remains"
            ) from None
        raise


def find_owned(tx: Transaction, id: str) -> LogEntry | KnowledgeEntry:
    """A record that the call may change or forget."""
    record = find_record(tx, id)
    if record.scope not in tx.scopes.owned:
        raise out_of_scope(f"the record {quoted(id)}", tx.scopes)
    return record
