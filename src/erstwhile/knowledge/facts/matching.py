"""Finding the fact that each new claim repeats, and the facts that it conflicts with.

Conflicting facts are put in one exclusive topic. Their periods then follow from their evidence alone, so the order of
arrival doesn't matter, and forgetting a source undoes what it did.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from erstwhile.extraction.assertions.finder import MAX_ASSERTION_LENGTH, Assertion
from erstwhile.extraction.assertions.frames import Frame, frame_of
from erstwhile.extraction.phrases import has_words, plain
from erstwhile.knowledge.facts import claims
from erstwhile.knowledge.facts.claims import Support
from erstwhile.knowledge.facts.episode_claims import Remark, claim_of
from erstwhile.knowledge.facts.term_index import TermIndex, hashed
from erstwhile.knowledge.reconciliation import comparison
from erstwhile.knowledge.reconciliation.features import parse
from erstwhile.log.removal import tombstone_digests
from erstwhile.records.evidence import evidence_time
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, knowledge, knowledge_terms, service, tombstones
from erstwhile.text.hashing import digest, digest_number
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import DecisionLinks, FactBody, FactEvidence, KnowledgeEntry, LogTime

# The classifiers see only the facts that share most terms with a sentence, since each pair is a chance of an error.
_MAX_CLASSIFIED = 3
_MIN_REMARK_TERMS = 2


@dataclass
class _Known:
    """A fact as it is compared. One that this batch made has no text or body yet."""

    fact: KnowledgeEntry
    # None if no later sentence can repeat or change it.
    text: str | None
    first: LogTime
    last: LogTime
    decision: DecisionLinks | None
    # The last episode of this batch that claimed it.
    source: str | None = None


def _frame(text: str | None) -> Frame | None:
    return frame_of(text) if text and len(text) <= MAX_ASSERTION_LENGTH else None


def _is_state(frame: Frame) -> bool:
    return not frame.reports_event or bool(frame.verb and "authorship" in frame.verb.classes)


def _terms(scope: str | None, frame: Frame | None) -> set[int]:
    return hashed(scope, (*frame.terms, *frame.former)) if frame else set()


def _links(kind: str, names: Iterable[str]) -> set[int]:
    return {digest_number("decision", kind, name) for name in names}


def _index_terms(known: _Known) -> set[int]:
    terms = _terms(known.fact.scope, _frame(known.text))
    if links := known.decision:
        terms |= _links("names", links.names) | _links("supersedes", links.supersedes)
    return terms


def _stored(fact: KnowledgeEntry) -> _Known:
    body = FactBody.model_validate(fact.body)
    frame = _frame(fact.content)
    # "Kim adopted a dog" reports an event, which nothing later makes untrue.
    is_state = frame and (frame.tells_change or body.decision or _is_state(frame))
    return _Known(fact, fact.content if is_state else None, body.founder[1:3], body.last, body.decision)


def index(tx: Transaction, facts: Iterable[KnowledgeEntry]) -> None:
    knowledge_terms.replace(
        tx, {fact.position: _index_terms(_stored(fact)) for fact in facts if not fact.statement_kind}
    )


def learn(uow: UnitOfWork, claimed: Sequence[tuple[LogEntry, FactEvidence]]) -> list[Support]:
    """Returns each claim with the fact that it supports."""
    matcher = _Matcher(uow)
    wanted = _without_forgotten(uow.tx, claimed)
    matcher.stored = uow.with_ids(
        claims.fact_id(entry.scope, claim) for entry, claim in wanted if not isinstance(claim, Remark)
    )
    matched = (matcher.match(entry, claim) for entry, claim in sorted(wanted, key=lambda pair: evidence_time(pair[0])))
    supports = [support for support in matched if support]
    claims.learn(uow, supports)
    matcher.close_superseded_decisions()
    index(uow.tx, uow.with_ids(support.fact for support in supports).values())
    return supports


def _without_forgotten(
    tx: Transaction, claimed: Sequence[tuple[LogEntry, FactEvidence]]
) -> list[tuple[LogEntry, FactEvidence]]:
    """An episode that is read again, as after an upgrade, must not bring back a fact that was forgotten."""
    last_run: datetime | None = service.last_consolidation(tx) if claimed else None
    marks = {
        index: tombstone_digests(claims.fact_id(entry.scope, claim), None)[0]
        for index, (entry, claim) in enumerate(claimed)
        if last_run and entry.recorded_at < last_run
    }
    forgotten = tombstones.among(tx, list(marks.values())) if marks else set()
    return [pair for index, pair in enumerate(claimed) if marks.get(index) not in forgotten]


class _Matcher:
    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow
        # The facts that the claims have by their own spelling.
        self.stored: dict[str, KnowledgeEntry] = {}
        self._known: dict[int, _Known] = {}
        self._index = TermIndex(uow.tx)
        self._exclusive: set[str] = set()
        self._joined: set[str] = set()
        self._decisions: list[_Known] = []

    def match(self, entry: LogEntry, claim: FactEvidence) -> Support | None:
        own_id, moment = claims.fact_id(entry.scope, claim), evidence_time(entry)
        frame = _frame(claim.sentence)
        if isinstance(claim, Remark):
            # A remark makes a fact of its own only if it ends another.
            repeated, conflicts = self._compare(entry.scope, claim, moment)
            ends_fact = any(closes and old.last < moment for old, closes in conflicts)
            if ends_fact and frame and frame.tells_change and frame.verbs:
                return self._match_change(entry, claim_of(Assertion(claim.object, frame), None))
            earlier = (known for known in repeated if known.first < moment and known.source != entry.id)
            # "Back to 30 days" restores the value that it repeats.
            claim = claim.model_copy(update={"replaces": has_words("from_now_on", plain(claim.object)) or None})
            return next((Support(entry, claim, known.fact.id) for known in earlier), None)
        repeated, conflicts = self._compare(entry.scope, claim, moment) if frame else ([], [])
        own = self.stored.get(own_id)
        # Two decisions stay two facts, so that superseding one leaves the other.
        repeated = [known for known in repeated if not (claim.decision and known.decision)]
        is_own = own is not None and (own.status != "candidate" or any(known.fact is own for known in repeated))
        if repeated and not is_own:
            fact = repeated[0].fact
        else:
            fact = self.stored[own_id] = own or claims.fact_for(self._uow, entry.scope, claim)
        self._note(fact, claim, moment).source = entry.id
        if claim.exclusive and fact.id != own_id:
            # It is exclusive in its own spelling, which is not that of this fact's topic.
            claim = claim.model_copy(update={"exclusive": self._is_exclusive(fact) or None})
        self._exclusive.update([fact.topic] if claim.exclusive else [])
        # One text that gives two values lists them, or tells their history.
        rivals = [
            pair for pair in conflicts if pair[0].fact is not fact and (pair[0].source != entry.id or claim.replaces)
        ]
        joined = [pair for pair in rivals if self._join(fact, pair[0], frame)]
        if joined:
            ends_earlier = [closes for rival, closes in joined if rival.last <= moment]
            replaces = any(ends_earlier) if ends_earlier and not claim.decision else claim.replaces
            claim = claim.model_copy(update={"exclusive": True, "replaces": replaces or None})
        return Support(entry, claim, fact.id)

    def _match_change(self, entry: LogEntry, claim: FactEvidence) -> Support | None:
        if not _without_forgotten(self._uow.tx, [(entry, claim)]):
            return None
        self.stored |= self._uow.with_ids([claims.fact_id(entry.scope, claim)])
        return self.match(entry, claim)

    def _compare(
        self, scope: str | None, claim: FactEvidence, moment: LogTime
    ) -> tuple[list[_Known], list[tuple[_Known, bool]]]:
        """The facts that a claim repeats, and those that it conflicts with, each with whether one ends the other."""
        repeated: list[_Known] = []
        conflicts: list[tuple[_Known, bool]] = []
        if not (claim.sentence and (parsed := parse(claim.sentence))):
            return repeated, conflicts
        if isinstance(claim, Remark):
            terms = hashed(scope, (term.key for term in parsed.content))
            if len(terms) < _MIN_REMARK_TERMS:
                return repeated, conflicts
        else:
            terms = _terms(scope, parsed.frame)
        for rank, known in enumerate(self._load(self._index.nearest(terms))):
            if known.text is None or known.fact.scope != scope:
                continue
            earlier, later = (known.text, claim.sentence) if known.last <= moment else (claim.sentence, known.text)
            # A decision's text is its title and its outcome, which is no single sentence.
            is_classified = rank < _MAX_CLASSIFIED and not (claim.decision or known.decision)
            relation = comparison.relate(earlier, later, "assertion", by_rules_only=not is_classified)
            if relation == "repeats":
                repeated.append(known)
            elif relation in ("closes", "doubts"):
                conflicts.append((known, relation == "closes"))
        return sorted(repeated, key=lambda known: (-known.fact.support, known.fact.position)), conflicts

    def _load(self, positions: Sequence[int]) -> list[_Known]:
        stored = knowledge.at(self._uow.tx, [position for position in positions if position not in self._known])
        self._known |= {fact.position: _stored(fact) for fact in self._uow.track(stored.values())}
        return [self._known[position] for position in positions if position in self._known]

    def _note(self, fact: KnowledgeEntry, claim: FactEvidence, moment: LogTime) -> _Known:
        """Makes a fact known to the later claims of the batch."""
        if (known := self._known.get(fact.position)) is None:
            text = (
                claim.sentence
                if _frame(claim.sentence)
                else claims.sentence(claim.subject, claim.predicate, claim.object)
            )
            frame = _frame(text)
            is_state = frame and (claim.sentence or _is_state(frame))
            known = (
                _stored(fact) if fact.body else _Known(fact, text if is_state else None, moment, moment, claim.decision)
            )
            self._known[fact.position] = known
        known.last, known.decision = max(known.last, moment), known.decision or claim.decision
        self._index.add(fact.position, _index_terms(known))
        self._decisions += [known] if claim.decision else []
        return known

    def _is_exclusive(self, fact: KnowledgeEntry) -> bool:
        return fact.exclusive or fact.topic in self._exclusive

    def _join(self, fact: KnowledgeEntry, rival: _Known, frame: Frame | None) -> bool:
        """Puts two facts in one exclusive topic. False if they must stay apart."""
        other = rival.fact
        # Denying a value that was already replaced says nothing about the present one.
        is_stale_denial = frame and frame.is_negative and other.status == "superseded" and other.topic != fact.topic
        is_settled = self._is_exclusive(fact) and (fact.body or fact.id in self._joined)
        if is_stale_denial or (is_settled and self._is_exclusive(other)):
            return not is_stale_denial and fact.topic == other.topic
        self._joined |= {fact.id, other.id}
        exclusive = [entry.topic for entry in (other, fact) if self._is_exclusive(entry)]
        # A topic that isn't exclusive also holds the subject's other values, which don't conflict.
        fact.topic = other.topic = next(iter(exclusive), None) or digest("conflict", min(fact.id, other.id))
        self._exclusive.add(fact.topic)
        return True

    def close_superseded_decisions(self) -> None:
        for known in self._decisions:
            assert known.decision
            for older in self._linked("names", known.decision.supersedes):
                self._supersede(older, known)
            for newer in self._linked("supersedes", known.decision.names):
                self._supersede(known, newer)

    def _linked(self, kind: str, names: Sequence[str]) -> list[_Known]:
        return self._load(
            sorted({position for term in _links(kind, names) for position in self._index.with_term(term)})
        )

    def _supersede(self, older: _Known, newer: _Known) -> None:
        old, new = older.fact, newer.fact
        if old is not new and old.id not in new.body.get("closes", ()):
            body = FactBody.model_validate(old.body)
            # Two records may have the same date, or the wrong ones.
            moment = max(FactBody.model_validate(new.body).founder[1:3], (body.last[0], body.last[1] + 1))
            claims.add_end(old, moment, new.id)
            new.body = new.body | {"closes": sorted({*new.body.get("closes", ()), old.id})}
            claims.refresh(self._uow, [new])
