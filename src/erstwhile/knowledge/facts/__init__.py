"""Facts: claims with evidence and periods of validity."""

from collections.abc import Sequence
from datetime import datetime

from erstwhile.knowledge.facts import claims
from erstwhile.records.evidence import withdraw, witness
from erstwhile.records.registry import Kind, SourceEpisode, register
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.records.views import state_labels
from erstwhile.store import evidence, knowledge
from erstwhile.text.json_text import compact_json
from erstwhile.text.times import short_time
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import Claim, LogEntry
from erstwhile.types.knowledge import Fact, FactBody, KnowledgeEntry, LogTime, Period


class FactKind(Kind[Fact]):
    name = "fact"
    plural = "facts"
    id_prefix = claims.ID_PREFIX
    model = Fact
    body_model = candidate_model = FactBody
    evidence_model = Claim
    refresh_on_import = True

    def view(self, entry: KnowledgeEntry, common: JsonObject, now: datetime) -> Fact:
        body = FactBody.model_validate(entry.body)
        retracted_at = entry.retracted[0] if entry.retracted else None
        latest = body.periods[-1] if body.periods else Period(valid_from=body.founder[1], valid_to=retracted_at)
        fact = Fact(
            **common | {"revision": common["revision"].model_copy(update={"contested_by": body.contested_by})},
            **body.model_dump(include={"subject", "predicate", "object", "periods"}),
            exclusive=entry.exclusive,
            valid_from=latest.valid_from,
            valid_to=latest.valid_to,
        )
        return during(fact, entry.period_at(now) or latest)

    def detail(self, record: Fact) -> JsonObject:
        return super().detail(record) | {
            "timestamp": record.valid_from,
            "entities": [{"name": name, "kind": "other"} for name in (record.subject, record.object)],
            "relationships": [record.model_dump(include={"subject", "predicate", "object"})],
        }

    def render(self, record: Fact) -> str:
        period = f"{short_time(record.valid_from)} to {short_time(record.valid_to) if record.valid_to else 'now'}"
        return f"{record.id} fact {period}{state_labels(record)}: {compact_json(record.content)}"

    def extract(self, source: SourceEpisode) -> list[Claim]:
        # A claim that a key no longer makes is history only if another value took its place.
        entry = source.entry
        return [
            claim for claim in claims.claims_of(entry, source.extraction) if claim.exclusive or not entry.replaced_by
        ]

    def learn(self, work: UnitOfWork, sources: Sequence[SourceEpisode]) -> None:
        claimed = [(source.entry, source.finding(self.extract) or []) for source in sources]
        claims.learn(work, [(entry, made) for entry, made in claimed if made])
        work.save()
        _withdraw_dropped_claims(
            work, [(entry, made) for entry, made in claimed if entry.key and not entry.replaced_by]
        )

    def refresh(self, work: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
        claims.refresh(work, entries)

    def revised_at(self, entry: KnowledgeEntry, now: LogTime) -> LogTime:
        """A revision comes after all of the fact's evidence, even evidence that is dated in the future."""
        return max(now, FactBody.model_validate(entry.body).last)

    def update_status(self, work: UnitOfWork, entry: KnowledgeEntry) -> None:
        claims.refresh(work, [entry])

    def after_forgetting(self, work: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
        """A value that a forgotten fact had superseded holds again."""
        claims.refresh(work, list(work.with_ids(claims.replaced(entries)).values()))
        topics = {entry.topic for entry in entries if entry.exclusive}
        claims.refresh(work, work.take(knowledge.of_topics(work.tx, topics)))

    def before_pruning(self, work: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
        claims.seal(work, entries)


register(FactKind())


def during(fact: Fact, period: Period) -> Fact:
    """The fact with the dates and revision links of one of its periods."""
    revision = fact.revision.model_copy(update=period.model_dump(include={"supersedes", "superseded_by"}))
    return fact.model_copy(update={"valid_from": period.valid_from, "valid_to": period.valid_to, "revision": revision})


def _withdraw_dropped_claims(work: UnitOfWork, latest: Sequence[tuple[LogEntry, list[Claim]]]) -> None:
    """Withdraws the claims that an earlier version of a key made and its latest version doesn't."""
    current = {(claims.fact_id(entry.scope, claim), witness(entry)) for entry, made in latest for claim in made}
    earlier = evidence.from_witnesses(work.tx, [witness(entry) for entry, _ in latest])
    plain = [row for row in earlier if row.kind == "fact" and not row.detail.get("exclusive")]
    withdraw(work, [row for row in plain if (row.record, row.witness) not in current])
