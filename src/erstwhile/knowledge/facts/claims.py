"""Semantic extraction: claims become facts, with periods that don't depend on the order of arrival."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from erstwhile.errors import ConflictError, InvalidError
from erstwhile.extraction.assertions.finder import TEAM
from erstwhile.extraction.lexicon import GRAMMAR, NOUNS, VERB_FORMS, entity_key
from erstwhile.log import writer
from erstwhile.records.evidence import by_record, evidence_of
from erstwhile.records.evidence import refresh as refresh_and_index
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import episodes, evidence, jobs, knowledge, strengths
from erstwhile.text.hashing import digest
from erstwhile.text.terms import STOP_WORDS, fold, index_terms
from erstwhile.types.episodes import Claim, LogEntry, NewEpisode, without_provenance
from erstwhile.types.knowledge import (
    Evidence,
    FactBody,
    FactEvidence,
    FirstClaimKey,
    KnowledgeEntry,
    LogTime,
    Period,
    period_status,
)

ID_PREFIX = "fact"

_MAX_CONTESTED_BY = 20
_SPEAKER_FIELDS = ("role", "conversation_id")
_EARLIEST = (datetime.min.replace(tzinfo=UTC), 0)
_NEGATIVE_NUMBER = re.compile(r"-[\d.,]+ ?\S*")
_VERB_ENDING = re.compile(r"(?:[^sui]s|ed|en)$")


class TimelineEvent(NamedTuple):
    """A claim for a fact, or a revision that ends its period. Events sort in the order in which they apply."""

    at: datetime
    turn: int
    is_claim: bool
    fact: str
    witness: str = ""
    stated: bool = False
    # A claim's episode, or the fact with which a revision replaced this one.
    source: str = ""
    replaces: bool = False


@dataclass
class Timeline:
    periods: defaultdict[str, list[Period]] = field(default_factory=lambda: defaultdict(list))
    current: str | None = None
    # Unconfirmed claims that are newer than the current fact's last support.
    contested_by: list[str] = field(default_factory=list)

    def close(self, at: datetime, by: str | None) -> None:
        if self.current:
            periods = self.periods[self.current]
            periods[-1] = periods[-1].model_copy(update={"valid_to": at, "superseded_by": by})


def timeline(events: Iterable[TimelineEvent]) -> Timeline:
    """At most one fact holds at a time.

    A fact becomes current when it is stated, has two distinct sources, or says that it replaces an earlier claim.
    """
    result = Timeline()
    pending: dict[str, list[TimelineEvent]] = {}
    last: TimelineEvent | None = None
    for event in sorted(events):
        if event.fact == result.current:
            last = event
            if not event.is_claim:
                result.close(event.at, event.source or None)
                result.current = None
        elif event.is_claim:
            rivals = [claims for fact, claims in pending.items() if fact != event.fact]
            if event.replaces and rivals and not result.periods:
                # Saying that a value has changed confirms that it held.
                earlier = pending.pop(max(claims[-1] for claims in rivals).fact)
                result.periods[earlier[0].fact].append(Period(valid_from=earlier[0].at))
                result.current, last = earlier[0].fact, earlier[-1]
            claims = pending.setdefault(event.fact, [])
            claims.append(event)
            if event.stated or claims[0].witness != event.witness or (event.replaces and result.current):
                # The period starts at the fact's first claim that is later than the previous fact's last.
                start = next(claim.at for claim in pending.pop(event.fact) if last is None or claim > last)
                result.close(start, event.fact)
                result.periods[event.fact].append(Period(valid_from=start, supersedes=result.current))
                result.current, last = event.fact, event
    if result.current and last:
        result.contested_by = [claims[-1].source for _, claims in sorted(pending.items()) if claims[-1] > last]
    return result


def subject_key(subject: str) -> str:
    return digest(entity_key(subject))


def predicate_key(predicate: str) -> str:
    return digest(fold(predicate).replace("_", " ").replace("-", " ").split())


def fact_id(scope: str | None, claim: Claim) -> str:
    value = claim.object.strip().rstrip(".") or claim.object
    key = value if _NEGATIVE_NUMBER.fullmatch(value) else entity_key(value)
    return f"{ID_PREFIX}_{digest(_topic(scope, claim), key)[:23]}"


def _topic(scope: str | None, claim: Claim) -> str:
    return digest(scope, subject_key(claim.subject), predicate_key(claim.predicate))


class Support(NamedTuple):
    """An episode's claim, and the fact that it is evidence for."""

    entry: LogEntry
    claim: FactEvidence
    fact: str


def fact_for(uow: UnitOfWork, scope: str | None, claim: Claim) -> KnowledgeEntry:
    """A new record, which is empty until it is given evidence."""
    keys: dict[str, Any] = {
        "subject": subject_key(claim.subject),
        "predicate": predicate_key(claim.predicate),
        "object": subject_key(claim.object),
    }
    return uow.new(id=fact_id(scope, claim), kind="fact", scope=scope, topic=_topic(scope, claim), **keys)


def learn(uow: UnitOfWork, supports: Sequence[Support]) -> None:
    tx = uow.tx
    ordered = sorted(supports, key=lambda support: bool(support.claim.exclusive))
    new_claims = {(support.fact, support.entry.id): support for support in ordered}
    # An episode that is read again may turn out to conflict with another.
    reread = []
    for known in evidence.from_sources(tx, {source for _, source in new_claims}):
        support = new_claims.get((known.record, known.source))
        if support and support.claim.exclusive and support.claim.sentence and "sentence" not in known.detail:
            reread.append(known)
        elif support:
            del new_claims[known.record, known.source]
    evidence.remove(tx, reread)
    facts = uow.with_ids(id for id, _ in new_claims)
    added: defaultdict[str, list[Evidence]] = defaultdict(list)
    for entry, claim, id in new_claims.values():
        facts[id] = facts.get(id) or fact_for(uow, entry.scope, claim)
        is_stated = bool(entry.claims or claim.decision)
        added[id].append(evidence_of(entry, "fact", id, claim.model_dump(exclude_none=True), is_stated))
    counted = evidence.record_witness_pairs(tx, {row.witness for rows in added.values() for row in rows})
    evidence.add(tx, [row for rows in added.values() for row in rows])
    exclusive = knowledge.exclusive_topics(tx, {facts[id].topic for id in added})
    exclusive |= {facts[id].topic for id, rows in added.items() if any(row.detail.get("exclusive") for row in rows)}
    stale: dict[str, KnowledgeEntry] = {}
    sources = {support.entry.id: support.entry for support in supports}
    changed = {row.record for row in reread} | {id for id, rows in added.items() if _any_exclusive_sentence(rows)}
    for id, rows in added.items():
        fact, is_exclusive = facts[id], facts[id].topic in exclusive
        if fact.exclusive == is_exclusive and id not in changed and _only_repeats(fact, rows):
            fact.support += len({row.witness for row in rows if (id, row.witness) not in counted})
            body = FactBody.model_validate(fact.body)
            _set_body(fact, body.model_copy(update={"last": max(body.last, *((row.at, row.turn) for row in rows))}))
        else:
            stale[fact.topic if is_exclusive else id] = fact
    _rebuild(uow, [uow.of_topic(key) if key in exclusive else [fact] for key, fact in stale.items()], sources)


def _any_exclusive_sentence(rows: list[Evidence]) -> bool:
    """Such evidence may have brought another fact into its topic."""
    return any("sentence" in row.detail and row.detail.get("exclusive") for row in rows)


def _only_repeats(fact: KnowledgeEntry, added: list[Evidence]) -> bool:
    """Whether new evidence only extends an open period, so that the old evidence need not be read."""
    if fact.status != "active":
        return False
    body = FactBody.model_validate(fact.body)
    is_last = all((row.at, row.turn) > body.last or not (fact.exclusive or row.at < body.last[0]) for row in added)
    return is_last and all(_claim_order(row) > body.founder for row in added)


def refresh(uow: UnitOfWork, facts: Sequence[KnowledgeEntry]) -> None:
    """Rebuilds facts, their conflicting facts and the facts that they replaced, from all their evidence."""
    facts = list((uow.with_ids(replaced_ids(facts)) | {fact.id: fact for fact in facts}).values())
    exclusive = knowledge.exclusive_topics(uow.tx, {fact.topic for fact in facts})
    exclusive |= {fact.topic for fact in facts if fact.exclusive}
    groups = [uow.of_topic(topic) for topic in sorted(exclusive)]
    _rebuild(uow, [*groups, *([fact] for fact in facts if fact.topic not in exclusive)], {})


def replaced_ids(facts: Sequence[KnowledgeEntry]) -> list[str]:
    return [id for fact in facts for id in (fact.body.get("replaces"), *fact.body.get("closes", ())) if id]


def add_end(fact: KnowledgeEntry, moment: LogTime, successor: str) -> None:
    """Records that another fact ends this one's period. It takes effect when the fact is rebuilt."""
    body = FactBody.model_validate(fact.body)
    fact.body = body.model_copy(update={"ends": [*body.ends, (moment, successor)]}).model_dump(mode="json")


def preserve_closed_periods(uow: UnitOfWork, fading: Sequence[KnowledgeEntry]) -> None:
    """Keeps the periods that these facts closed from reopening once the facts are pruned."""
    ids = {fact.id for fact in fading}
    topics = {fact.topic for fact in fading}
    rivals = {other.id: other for topic in topics for other in uow.of_topic(topic)}
    for fact in [other for id, other in (rivals | uow.with_ids(replaced_ids(fading))).items() if id not in ids]:
        body = FactBody.model_validate(fact.body)
        # A correction's end outlasts its successor anyway.
        gone = ids - {body.corrected_by}
        closed = [
            ((period.valid_to, 0), "") for period in body.periods if period.valid_to and period.superseded_by in gone
        ]
        ends = [(moment, "" if by in gone else by) for moment, by in body.ends]
        fact.body = body.model_copy(update={"ends": [*ends, *closed]}).model_dump(mode="json")


def _rebuild(uow: UnitOfWork, groups: list[list[KnowledgeEntry]], loaded_sources: dict[str, LogEntry]) -> None:
    support = by_record(uow.tx, (fact for group in groups for fact in group))
    if unsupported := [fact for group in groups for fact in group if not support[fact.id]]:
        uow.erase(unsupported)
    for group in groups:
        facts = [fact for fact in group if support[fact.id]]
        is_exclusive = any(row.detail.get("exclusive") for fact in facts for row in support[fact.id])
        for fact in facts:
            fact.exclusive = is_exclusive
            _copy_first_claim(uow, fact, support[fact.id], loaded_sources)
        for conflicting in [facts] if is_exclusive else [[fact] for fact in facts]:
            history = timeline(event for fact in conflicting for event in _timeline_events(uow, fact, support[fact.id]))
            for fact in conflicting:
                _apply_timeline(fact, history, support[fact.id], uow.now)


def _claim_order(row: Evidence) -> FirstClaimKey:
    """Sorts stated claims first, then by time. The lowest key is stored as the fact's `founder`."""
    triple = [row.detail[part] for part in ("subject", "predicate", "object")]
    return not row.stated or "by_model" in row.detail, row.at, row.turn, triple, row.source


def _copy_first_claim(
    uow: UnitOfWork, fact: KnowledgeEntry, support: list[Evidence], loaded_sources: dict[str, LogEntry]
) -> None:
    """A fact takes its spelling, tags, metadata and author from its earliest claim, a stated one if it has any."""
    first_claim = min(map(_claim_order, support))
    if "founder" in fact.body and FactBody.model_validate(fact.body).founder == first_claim:
        return
    (subject, predicate, value), id = first_claim[3:]
    source = loaded_sources.get(id) or episodes.with_ids(uow.tx, [id]).get(id)
    fact.tags, fact.author = (source.tags, source.author) if source else ([], None)
    fact.metadata = source.metadata if source and source.origin == "stated" else {}
    detail = next(row.detail for row in support if row.source == id)
    fact.content = value if fact.statement_kind else detail.get("sentence") or sentence(subject, predicate, value)
    spelling = {"subject": subject, "predicate": predicate, "object": value, "decision": detail.get("decision")}
    if not fact.statement_kind:
        fact.subject, fact.predicate, fact.object = subject_key(subject), predicate_key(predicate), subject_key(value)
    fact.body = fact.body | spelling | {"founder": first_claim, "last": first_claim[1:3]}


def _timeline_events(uow: UnitOfWork, fact: KnowledgeEntry, support: list[Evidence]) -> list[TimelineEvent]:
    """A retraction cancels the claims that were made up to its time. Later claims still count."""
    claims = [
        TimelineEvent(row.at, row.turn, True, fact.id, row.witness, row.stated, row.source, "replaces" in row.detail)
        for row in support
    ]
    body = FactBody.model_validate(fact.body)
    # A value that was corrected was wrong, whatever becomes of the correction.
    revisions, final = body.ends, ("", body.corrected_by)
    successors = uow.with_ids(by for _, by in revisions if by)
    if fact.statement_kind and successors:
        # A statement is closed by one message, and holds again if that message is forgotten.
        said = {((row.at, row.turn), row.record) for row in evidence.of_records(uow.tx, successors)}
        revisions = [(moment, by) for moment, by in revisions if by in final or (moment, by) in said]
    # A revision no longer applies once the fact that it introduced is retracted.
    ends = [
        TimelineEvent(*moment, False, fact.id, source=by)
        for moment, by in revisions
        if by in final or (by in successors and (successors[by].retracted or _EARLIEST) < moment)
    ]
    return [event for event in [*claims, *ends] if not fact.retracted or event[:2] > fact.retracted]


def _apply_timeline(fact: KnowledgeEntry, history: Timeline, support: list[Evidence], now: datetime) -> None:
    body, periods = FactBody.model_validate(fact.body), history.periods[fact.id]
    last = max((row.at, row.turn) for row in support)
    contested_by = history.contested_by[:_MAX_CONTESTED_BY] if history.current == fact.id else []
    if not periods:
        fact.status = "retracted" if fact.retracted else "candidate"
    elif (status := period_status(periods, now)) != "active":
        fact.status = status
    else:
        fact.status = "contested" if contested_by or (fact.contested and last <= fact.contested) else "active"
    if periods and body.replaces and not periods[-1].supersedes:
        periods[-1] = periods[-1].model_copy(update={"supersedes": body.replaces})
    fact.support = len({row.witness for row in support})
    _set_body(fact, body.model_copy(update={"periods": periods, "last": last, "contested_by": contested_by}))


def _set_body(fact: KnowledgeEntry, body: FactBody) -> None:
    # A stated claim weighs as much as two extracted claims.
    weight = fact.support + (not body.founder[0])
    fact.confidence, fact.body = weight / (weight + 1), body.model_dump(mode="json")


def sentence(subject: str, predicate: str, value: str) -> str:
    words = predicate.replace("_", " ").split() or [predicate]
    first = words[0].lower()
    is_verb = first in VERB_FORMS or first in GRAMMAR["auxiliaries"] or bool(_VERB_ENDING.search(first))
    is_verb = is_verb or words[-1].lower() in GRAMMAR["prepositions"] or words[-1].lower() == "is"
    wording = " ".join(words)
    if is_verb and wording.lower() not in NOUNS["attributes"]:
        return f"{subject} {wording} {value}"
    return f"{subject}'s {wording} is {value}"


def with_value(old: KnowledgeEntry, value: str) -> Claim:
    if old.kind != "fact":
        raise InvalidError(f"only a fact can be superseded; reword or retract this {old.kind}")
    subject, predicate = old.body["subject"], old.body["predicate"]
    return Claim(subject=subject, predicate=predicate, object=value, exclusive=old.exclusive or None)


def supersede(
    uow: UnitOfWork,
    old: KnowledgeEntry,
    claim: Claim,
    actor: str,
    reason: str,
    text: str = "",
    *,
    by_model: bool = False,
) -> str:
    """Ends a fact's period, and states the new claim in the log, as `text` if given. Returns the new fact's id."""
    if not old.is_in_effect:
        raise ConflictError(f"{old.id} is {old.status}; supersede the fact that holds now")
    body = FactBody.model_validate(old.body)
    new_id = fact_id(old.scope, claim)
    if new_id == old.id:
        raise InvalidError("object is already the fact's value; give a different value")
    if body.last[0] > uow.now:
        raise ConflictError(f"{old.id} has support dated in the future; retract it, and remember the new value")
    # Whoever said the old value didn't say this.
    metadata = {name: value for name, value in without_provenance(old.metadata).items() if name not in _SPEAKER_FIELDS}
    fields = {"author": actor, "tags": old.tags, "metadata": metadata, "scope": old.scope}
    content = text or sentence(claim.subject, claim.predicate, claim.object)
    episode = NewEpisode.model_validate({"content": content, "source": "revision", "claims": [claim]} | fields)
    (entry,) = episodes.with_ids(uow.tx, writer.remember(uow.tx, [episode], uow.now, by_model=by_model)).values()
    add_end(old, (entry.timestamp, entry.position), new_id)
    uow.audit(old, "supersede", f"{reason} Superseded by {new_id}.".strip(), actor)
    new = uow.with_ids([new_id]).get(new_id) or fact_for(uow, old.scope, claim)
    is_rival = _share_topic(old, new, claim)
    detail = vars(claim) | {"exclusive": is_rival or claim.exclusive, "sentence": text.rstrip(".") or None}
    learn(uow, [Support(entry, FactEvidence(**detail), new_id)])
    new.body = new.body | {"replaces": old.id}
    # Consolidation finds the facts that a claim conflicts with through the index of their terms.
    refresh_and_index(uow, [new])
    save_as(uow, new, actor, f"{reason} Replaces {old.id}.".strip())
    strengths.change(uow.tx, [entry.position], consolidated=True)
    jobs.remove(uow.tx, [entry.position], ["profile"])
    return new_id


def _share_topic(old: KnowledgeEntry, new: KnowledgeEntry, claim: Claim) -> bool:
    """Makes whatever conflicts with the old fact conflict with its revision. Returns whether it joined them."""
    if new.exclusive or new.topic == old.topic:
        return False
    was_joined = old.topic != digest(old.scope, old.subject, old.predicate)
    before, after = (set(index_terms(subject)) - STOP_WORDS for subject in (old.body["subject"], claim.subject))
    is_same_subject = before <= after or after <= before or claim.subject == TEAM
    if not (is_same_subject or (was_joined and (new.predicate == old.predicate or new.object == old.object))):
        return False
    old.topic = new.topic = old.topic if old.exclusive else digest("conflict", min(old.id, new.id))
    return True


def save_as(uow: UnitOfWork, fact: KnowledgeEntry, actor: str, reason: str) -> None:
    """Saves a fact that a revision has stated, with the reviser in its audit trail in place of consolidation."""
    before = fact.audit
    uow.save()
    revised = {"actor": actor, "rationale": reason}
    fact.audit = [line if line in before else line.model_copy(update=revised) for line in fact.audit]
    uow.save()
