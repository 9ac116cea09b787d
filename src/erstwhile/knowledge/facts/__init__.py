"""Facts: claims with evidence and periods of validity."""

from collections.abc import Sequence
from datetime import datetime

from erstwhile.extraction.speakers import is_user_turn
from erstwhile.knowledge.facts import claims, matching, statements
from erstwhile.knowledge.facts.episode_claims import claims_of
from erstwhile.records.evidence import source_identity, withdraw
from erstwhile.records.registry import Kind, SourceEpisode, register
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.records.views import state_labels
from erstwhile.store import evidence, knowledge
from erstwhile.text.json_text import compact_json
from erstwhile.text.times import short_time
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import Fact, FactBody, FactEvidence, KnowledgeEntry, LogTime, Period


class FactKind(Kind[Fact]):
    name = "fact"
    plural = "facts"
    report_field = "semantic_extracted"
    id_prefix = claims.ID_PREFIX
    model = Fact
    body_model = candidate_model = FactBody
    evidence_model = FactEvidence
    refresh_on_import = True

    def view(self, entry: KnowledgeEntry, common: JsonObject, now: datetime) -> Fact:
        body = FactBody.model_validate(entry.body)
        retracted_at = entry.retracted[0] if entry.retracted else None
        latest = body.periods[-1] if body.periods else Period(valid_from=body.founder[1], valid_to=retracted_at)
        fact = Fact(
            **common | {"revision": common["revision"].model_copy(update={"contested_by": body.contested_by})},
            **body.model_dump(include={"subject", "predicate", "object", "periods", "kind"}),
            exclusive=entry.exclusive,
            valid_from=latest.valid_from,
            valid_to=latest.valid_to,
        )
        return in_period(fact, entry.period_at(now) or latest)

    def detail(self, record: Fact) -> JsonObject:
        if record.kind:
            return super().detail(record) | {"timestamp": record.valid_from}
        return super().detail(record) | {
            "timestamp": record.valid_from,
            "entities": [{"name": name, "kind": "other"} for name in (record.subject, record.object)],
            "relationships": [record.model_dump(include={"subject", "predicate", "object"})],
        }

    def render(self, record: Fact) -> str:
        period = f"{short_time(record.valid_from)} to {short_time(record.valid_to) if record.valid_to else 'now'}"
        return f"{record.id} fact {period}{state_labels(record)}: {compact_json(record.content)}"

    def extract(self, source: SourceEpisode) -> list[FactEvidence]:
        # A claim that a key no longer makes is kept as history only if it is exclusive.
        entry = source.entry
        return [claim for claim in claims_of(entry, source.extraction) if claim.exclusive or not entry.replaced_by]

    def learn(self, uow: UnitOfWork, sources: Sequence[SourceEpisode]) -> None:
        claimed = [(source.entry, claim) for source in sources for claim in source.extracted(self.extract) or ()]
        supports = matching.learn(uow, claimed)
        uow.save()
        latest = [source.entry for source in sources if source.entry.key and not source.entry.replaced_by]
        _withdraw_dropped_claims(uow, latest, supports)

    def refresh(self, uow: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
        claims.refresh(uow, entries)
        matching.index(uow.tx, [entry for entry in entries if entry.id not in uow.removed])

    def revised_at(self, entry: KnowledgeEntry, now: LogTime) -> LogTime:
        """A revision comes after all of the fact's evidence, even evidence that is dated in the future."""
        return max(now, FactBody.model_validate(entry.body).last)

    def update_status(self, uow: UnitOfWork, entry: KnowledgeEntry) -> None:
        claims.refresh(uow, [entry])

    def before_forgetting(self, uow: UnitOfWork, entry: KnowledgeEntry) -> None:
        if entry.statement_kind:
            statements.withhold_sources(uow.tx, entry)

    def after_forgetting(self, uow: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
        """A value that a forgotten fact had superseded holds again."""
        claims.refresh(uow, list(uow.with_ids(claims.replaced_ids(entries)).values()))
        topics = {entry.topic for entry in entries if entry.exclusive}
        claims.refresh(uow, uow.track(knowledge.of_topics(uow.tx, topics)))

    def before_pruning(self, uow: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
        claims.preserve_closed_periods(uow, entries)


register(FactKind())


def in_period(fact: Fact, period: Period) -> Fact:
    """The fact with the dates and revision links of one of its periods."""
    revision = fact.revision.model_copy(update=period.model_dump(include={"supersedes", "superseded_by"}))
    return fact.model_copy(update={"valid_from": period.valid_from, "valid_to": period.valid_to, "revision": revision})


def _withdraw_dropped_claims(uow: UnitOfWork, latest: Sequence[LogEntry], supports: Sequence[claims.Support]) -> None:
    """Withdraws the claims that an earlier version of a key made and its latest version doesn't."""
    current = {(support.fact, source_identity(support.entry)) for support in supports if not support.entry.replaced_by}
    earlier = evidence.from_witnesses(uow.tx, [source_identity(entry) for entry in latest])
    non_exclusive = [row for row in earlier if row.kind == "fact" and not row.detail.get("exclusive")]
    dropped = [row for row in non_exclusive if (row.record, row.witness) not in current]
    # The job that reads a user's turn keeps its statements current.
    from_turns = {source_identity(entry) for entry in latest if is_user_turn(entry)}
    kept = {id for id, fact in uow.with_ids(row.record for row in dropped).items() if fact.statement_kind}
    withdraw(uow, [row for row in dropped if not (row.record in kept and row.witness in from_turns)])
