"""Knowledge as callers see it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from erstwhile.errors import NotFoundError, quoted
from erstwhile.store import Transaction, episodes, evidence, knowledge, strengths
from erstwhile.types.episodes import EpisodeDetail
from erstwhile.types.knowledge import (
    SOURCES_SHOWN,
    Competence,
    Fact,
    FactBody,
    Knowledge,
    KnowledgeEntry,
    Period,
    Plan,
    PlanGraph,
    Revision,
    Source,
)
from erstwhile.types.lessons import Lesson
from erstwhile.types.salience import Retention, pruned_at, salience
from erstwhile.types.search import preview

_PLAIN = re.compile(r"[\w .,:/-]")


def find(tx: Transaction, id: str) -> KnowledgeEntry | None:
    entry = knowledge.with_ids(tx, [id]).get(id)
    is_shown = entry and entry.status != "candidate" and entry.scope in tx.scopes
    return entry if is_shown else None


def get(tx: Transaction, id: str) -> KnowledgeEntry:
    if entry := find(tx, id):
        return entry
    raise NotFoundError(f"no knowledge has the id {quoted(id)}")


def period_at(entry: KnowledgeEntry, moment: datetime) -> Period | None:
    return next((one for one in FactBody.model_validate(entry.body).periods if one.covers(moment)), None)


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
            "pruned_sources": [source for source, is_held in sources.items() if not is_held],
            "revision": Revision.model_validate({"status": entry.status_at(self.now)}),
            "audit_log": entry.audit,
        }

    def fact(self, entry: KnowledgeEntry, period: Period | None = None) -> Fact:
        body, common = FactBody.model_validate(entry.body), self._common(entry)
        ended = entry.retracted[0] if entry.retracted else None
        period = period or period_at(entry, self.now)
        period = period or (body.periods[-1] if body.periods else Period(valid_from=body.founder[1], valid_to=ended))
        links = {
            "supersedes": period.supersedes,
            "superseded_by": period.superseded_by,
            "contested_by": body.contested_by,
        }
        return Fact(
            **common | {"revision": common["revision"].model_copy(update=links)},
            **body.model_dump(include={"subject", "predicate", "object", "periods"}),
            exclusive=entry.exclusive,
            valid_from=period.valid_from,
            valid_to=period.valid_to,
        )

    def competence(self, entry: KnowledgeEntry) -> Competence:
        return Competence.model_validate(entry.body | self._common(entry))

    def plan(self, entry: KnowledgeEntry) -> Plan:
        drawn = mermaid(PlanGraph.model_validate(entry.body))
        return Plan.model_validate(entry.body | self._common(entry) | {"mermaid": drawn})

    def lesson(self, entry: KnowledgeEntry) -> Lesson:
        return Lesson.model_validate(entry.body | self._common(entry))

    def any(self, entry: KnowledgeEntry) -> Knowledge:
        view: Callable[[KnowledgeEntry], Knowledge] = getattr(self, entry.kind)
        return view(entry)

    def detail(self, entry: KnowledgeEntry) -> EpisodeDetail:
        """In the shape of an episode, so that whatever recall finds, `get` can fetch."""
        fields = self.any(entry).model_dump(mode="json")
        # In a reply, `error` marks a refusal.
        fields |= {"tool_error": fields.pop("error")} if "error" in fields else {}
        is_fact = entry.kind == "fact"
        return EpisodeDetail.model_validate(
            fields
            | {
                "timestamp": fields.get("valid_from", entry.created_at),
                "recorded_at": entry.created_at,
                "stream": "",
                "origin": "learned",
                "pruned_at": pruned_at(strengths.at(self.tx, [entry.position])[entry.position], self.retention),
                "entities": [{"name": fields[part], "kind": "other"} for part in ("subject", "object") if is_fact],
                "relationships": [{part: fields[part] for part in ("subject", "predicate", "object")}]
                if is_fact
                else [],
                "sentiment": None,
                "intent": fields.get("intent"),
                "synthetic": True,
                "superseded_by": list(filter(None, [fields["revision"]["superseded_by"]])),
            }
        )


def sources(tx: Transaction, entry: KnowledgeEntry, skipped: int, limit: int) -> list[Source]:
    """Newest first."""
    found = evidence.latest(tx, entry.id, limit, skipped)
    shown = []
    # One at a time, because a trace can be large.
    for one in found:
        episode = episodes.with_ids(tx, [one.source]).get(one.source)
        shown.append(
            Source(
                id=one.source,
                timestamp=one.at,
                pruned=episode is None,
                type=episode.type if episode else None,
                author=episode.author if episode else None,
                content=preview(episode.content) if episode else None,
            )
        )
    return shown


def mermaid(plan: PlanGraph) -> str:
    """A flowchart, with solid arrows for order and dotted ones for data."""
    lines = [f'{_label(node.id)}["{_label(node.op)}{" (repeats)" * node.repeats}"]' for node in plan.nodes]
    for edge in plan.edges:
        arrow = "-->" if edge.kind == "control" else f'-. "{_label(edge.argument or "data")}" .->'
        lines.append(f"{_label(edge.source)} {arrow} {_label(edge.target)}")
    return "\n    ".join(["flowchart TD", *lines])


def _label(text: str) -> str:
    return "".join(character if _PLAIN.match(character) else f"#{ord(character)};" for character in text)
