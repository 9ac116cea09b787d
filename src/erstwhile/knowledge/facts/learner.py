"""Applying one turn of a user to their statements."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from erstwhile.extraction.phrases import has
from erstwhile.extraction.project_rules import overrules
from erstwhile.extraction.readings import key_terms, read
from erstwhile.extraction.speakers import is_from_coding_agent
from erstwhile.extraction.statements import Sentence
from erstwhile.knowledge.facts import statements
from erstwhile.knowledge.reconciliation import comparison
from erstwhile.knowledge.reconciliation import statements as reconciliation
from erstwhile.knowledge.reconciliation.statements import Outcome
from erstwhile.records.evidence import source_identity, withdraw
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import evidence
from erstwhile.store.columns import Vector
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import KnowledgeEntry, LogTime, RecordedKind

# A sentence is compared in full with this many statements: the most similar.
_MAX_COMPARED = 40
_MAX_COMPARED_INSTRUCTIONS = 3
_MIN_STANDING_SIMILARITY = 0.35
_MIN_HEDGED_SIMILARITY = 0.3
_MIN_DOUBT_SIMILARITY = 0.11
_MAX_TERSE_TERMS = 6


@dataclass
class Turn:
    """A user's message, its own sentences, and the texts of the two messages before it."""

    entry: LogEntry
    sentences: list[Sentence]
    previous: list[str]


@dataclass
class Work:
    turns: list[Turn]
    # The texts of each scope's statements when the batch was read.
    known: dict[str | None, set[str]]
    vectors: dict[str, Vector]
    errors: dict[int, str] = field(default_factory=dict)
    # The similarity of unrelated sentences. None if there are no vectors.
    baseline: float | None = None

    def similarities(self, text: str, others: Sequence[str]) -> list[float]:
        """From 0 for unrelated texts to 1, whichever model made the vectors."""
        if self.baseline is None or text not in self.vectors or not others:
            return [reconciliation.word_similarity(text, other) for other in others]
        missing = np.zeros_like(self.vectors[text])
        cosines = np.stack([self.vectors.get(other, missing) for other in others]) @ self.vectors[text]
        return [max(float(cosine) - self.baseline, 0) / (1 - self.baseline) for cosine in cosines]


@dataclass
class Learner:
    """Applies one turn to the statements of its scope."""

    uow: UnitOfWork
    work: Work
    turn: Turn
    profile: list[KnowledgeEntry]
    # The statements that this turn made, which can't replace each other.
    made: set[str] = field(default_factory=set)

    @property
    def moment(self) -> LogTime:
        return statements.moment_of(self.turn.entry)

    def current(self) -> list[KnowledgeEntry]:
        """The statements that held when the turn was written."""
        held = (entry for entry in self.profile if entry.period_at(self.moment[0]) and entry.id not in self.made)
        return [entry for entry in held if statements.first_said(entry) < self.moment]

    def learn(self, sentence: Sentence) -> None:
        current = self.current()
        if reconciliation.retracts_last_remark(sentence.text):
            if target := self._last_remark(current):
                statements.close(self.uow, target, self.add(sentence.text, "denial"), self.moment)
            return
        reading, previous = read(sentence.text), self.turn.previous
        is_remark = not (sentence.kind or reading.retracts or is_from_coding_agent(self.turn.entry))
        if is_remark and has("not_an_update", reading.text):
            self._note_hedged_update(sentence.text, current)
            return
        is_amendment = is_remark and previous and has("amends_last", reading.text)
        if is_amendment and not (reading.topics or has("first_person", reading.text)):
            # "Actually, make that 150" is about the last messages, and no other statement.
            current = [entry for entry in current if any(entry.text in text for text in previous)]
        compared, outcome = self.compare(sentence.text, current)
        closed, related = ([compared[index] for index in indexes] for indexes in (outcome.closes, outcome.related))
        if outcome.repeats is not None and sentence.kind:
            statement = compared[outcome.repeats]
            statements.support(self.uow, statement, self.turn.entry, sentence.text)
            self.made.add(statement.id)
        elif kind := _recorded_kind(sentence, closed, related, bool(outcome.doubts)):
            statement = self.add(sentence.text, kind)
        else:
            return
        for old in closed:
            statements.close(self.uow, old, statement, self.moment)
        if statement.statement_kind != "denial":
            for old in related:
                statements.link(old, statement)
            self._apply_later_statements(statement)

    def _note_hedged_update(self, text: str, current: Sequence[KnowledgeEntry]) -> None:
        """A remark with a hedge or a condition closes nothing, but is kept beside a statement that it is very near."""
        if not (current and reconciliation.is_hedged_update(read(text))):
            return
        scores = self.work.similarities(text, [entry.text for entry in current])
        old, score = max(zip(current, scores, strict=True), key=lambda pair: pair[1])
        relation = reconciliation.relate(read(old.text), score, read(text), rank=0)
        is_change = relation in ("closes", "doubts") or (relation == "related" and read(text).tells_change)
        if is_change and score >= _MIN_HEDGED_SIMILARITY:
            statements.link(old, self.add(text, "preference" if old.statement_kind != "attribute" else "attribute"))

    def add(self, text: str, kind: RecordedKind) -> KnowledgeEntry:
        statement = statements.add(self.uow, self.turn.entry, text, kind)
        self.made.add(statement.id)
        if all(entry.id != statement.id for entry in self.profile):
            self.profile.append(statement)
        return statement

    def compare(self, text: str, current: Sequence[KnowledgeEntry]) -> tuple[list[KnowledgeEntry], Outcome]:
        """Reconciles a sentence with the likeliest of the statements, to which the outcome's indexes refer."""
        scored = list(zip(current, self.work.similarities(text, [entry.text for entry in current]), strict=True))
        scored = sorted(scored, key=lambda pair: (pair[1], pair[0].position), reverse=True)[:_MAX_COMPARED]
        outcome = reconciliation.reconcile(read(text), [(read(entry.text), score) for entry, score in scored])
        compared = [entry for entry, _ in scored]
        if is_from_coding_agent(self.turn.entry):
            rules = {index for index, entry in enumerate(compared) if entry.statement_kind == "instruction"}
            overruled = [index for index in sorted(rules) if overrules(text, compared[index].text)]
            outcome.closes = [index for index in outcome.closes if index not in rules] + overruled
            outcome.related = [index for index in outcome.related if index not in rules]
            outcome.doubts = [index for index in outcome.doubts if index not in rules]
            outcome.repeats = None if outcome.repeats in overruled else outcome.repeats
        if outcome.repeats is None and not outcome.closes:
            outcome.repeats = _repeated_instruction(compared, text)
        # Wrongly dropping an allergy is far worse than showing one that is over.
        unsure = [index for index in outcome.closes if not may_close(compared[index], text)]
        outcome.closes = [index for index in outcome.closes if index not in unsure]
        outcome.doubts += unsure
        # What is related to a standing item may be in every brief too.
        outcome.related = [
            index
            for index in [*outcome.related, *unsure]
            if (index in outcome.doubts and scored[index][1] >= _MIN_DOUBT_SIMILARITY)
            or _may_relate(compared[index], text, scored[index][1])
        ]
        return compared, outcome

    def _last_remark(self, current: Sequence[KnowledgeEntry]) -> KnowledgeEntry | None:
        """What "that" refers to: the statement that the last messages mention, or else the latest one."""
        latest_first = sorted(current, key=statements.last_said, reverse=True)
        for text in reversed(self.turn.previous):
            mentioned = set(key_terms(text))
            for entry in latest_first:
                terms = read(entry.text).terms
                if terms and 2 * len(mentioned.intersection(terms)) >= len(terms):
                    return entry
        return next(iter(latest_first), None) if not self.turn.previous else None

    def _apply_later_statements(self, statement: KnowledgeEntry) -> None:
        """An old conversation may be imported after the ones that changed what it says."""
        later = [
            entry for entry in self.profile if entry.body["periods"] and statements.first_said(entry) > self.moment
        ]
        scores = self.work.similarities(statement.text, [entry.text for entry in later])
        nearest = sorted(zip(later, scores, strict=True), key=lambda pair: -pair[1])[:_MAX_COMPARED]
        closing = []
        for rank, (entry, score) in enumerate(nearest):
            relation = reconciliation.relate(read(statement.text), score, read(entry.text), rank=rank)
            if statement.statement_kind == "instruction" and is_from_coding_agent(self.turn.entry):
                relation = "closes" if overrules(entry.text, statement.text) else None
            if relation == "closes" and may_close(statement, entry.text):
                closing.append(entry)
            elif (
                relation in ("closes", "doubts", "related")
                and entry.is_in_effect
                and _may_relate(statement, entry.text, score)
            ):
                statements.link(statement, entry)
        for entry in sorted(closing, key=statements.first_said)[:1]:
            statements.close(self.uow, statement, entry, statements.first_said(entry))

    def withdraw_older_versions(self) -> None:
        """What only an earlier version of a keyed message said no longer holds."""
        if self.turn.entry.key:
            rows = evidence.from_witnesses(self.uow.tx, [source_identity(self.turn.entry)])
            records = self.uow.with_ids(row.record for row in rows if row.record not in self.made)
            dropped = {id for id, entry in records.items() if entry.statement_kind and entry.is_in_effect}
            withdraw(self.uow, [row for row in rows if row.record in dropped])
            self.profile[:] = [entry for entry in self.profile if entry.id not in self.uow.removed]


def _repeated_instruction(statements: Sequence[KnowledgeEntry], text: str) -> int | None:
    """A wrong match would lose the new instruction, so only a rewording that the rules confirm counts."""
    nearest = [index for index, entry in enumerate(statements) if entry.statement_kind == "instruction"]
    relations = (
        (index, comparison.relate(statements[index].text, text, "instruction", by_rules_only=True))
        for index in nearest[:_MAX_COMPARED_INSTRUCTIONS]
    )
    return next((index for index, relation in relations if relation == "repeats"), None)


def _may_relate(old: KnowledgeEntry, text: str, similarity: float) -> bool:
    if old.statement_kind not in ("constraint", "instruction"):
        return True
    new = read(text)
    withdraws = new.retracts or (new.ended is not None and not has("past_event", new.text))
    min_similarity = _MIN_STANDING_SIMILARITY / 2 if withdraws else _MIN_STANDING_SIMILARITY
    is_terse = new.tells_change or len(new.terms) <= _MAX_TERSE_TERMS
    return similarity >= min_similarity or (is_terse and reconciliation.is_linked(read(old.text), new))


def may_close(old: KnowledgeEntry, text: str) -> bool:
    """Standing items are harder to close. One about health takes a sentence that names it, and ends or denies it."""
    reading, new = read(old.text), read(text)
    if old.statement_kind == "instruction":
        # News from the user's life doesn't end an instruction.
        return new.retracts or new.ended is not None or not has("past_event", new.text) or has("instruction", new.text)
    if old.statement_kind != "constraint" or not has("safety", reading.text):
        return True
    specific = set(reading.terms) - set(key_terms("allergic allergy intolerant intolerance eat severe"))
    is_denial = new.ended is not None or new.retracts or new.replaces or new.is_negative != reading.is_negative
    return is_denial and not specific.isdisjoint(new.terms)


def _recorded_kind(
    sentence: Sentence, closed: Sequence[KnowledgeEntry], related: Sequence[KnowledgeEntry], casts_doubt: bool
) -> RecordedKind | None:
    """A sentence that is no statement by itself becomes one if it changes, or may change, an earlier one."""
    reading = read(sentence.text)
    closed_kinds = {old.statement_kind for old in closed}
    if closed_kinds == {"constraint"} and reading.ended is not None and not reading.replaces:
        # It lifts the constraint, though it names it.
        return "attribute"
    if closed_kinds == {"instruction"} and reading.ended is None and not reading.retracts:
        return "instruction"
    if sentence.kind and not (closed and reading.retracts and sentence.kind == "attribute"):
        return sentence.kind
    if closed and reading.retracts and not reading.replaces:
        return "denial"
    if not (
        closed or any(reconciliation.may_update(read(old.text), reading, casts_doubt=casts_doubt) for old in related)
    ):
        return None
    kind: RecordedKind = (closed or related)[0].body["kind"]
    # Standing items are in every brief, so they take their own wording.
    return "attribute" if kind == "constraint" else "preference" if kind == "instruction" and not closed else kind
