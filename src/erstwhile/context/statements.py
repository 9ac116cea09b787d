"""The statements of a brief: those that apply to any task, and those that are relevant to this one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from erstwhile.context.brief import Item
from erstwhile.extraction.phrases import has, plain, topics
from erstwhile.extraction.readings import asked_terms, asks_for_record, read
from erstwhile.knowledge.facts import statements
from erstwhile.knowledge.reconciliation.statements import rival_values
from erstwhile.search.candidates import cosines
from erstwhile.search.texts import content_terms
from erstwhile.store import Transaction, episodes, evidence, knowledge, passages
from erstwhile.store.columns import Vector
from erstwhile.text.dates import find_dates
from erstwhile.types.filters import Selection
from erstwhile.types.knowledge import KnowledgeEntry

_MAX_CANDIDATES = 24
_MAX_CANDIDATES_WITHOUT_VECTORS = 300
_MAX_RELEVANT = 8
_MAX_LATER = 2
_MAX_TERMS = 48
_REQUEST_LENGTH = 200
_TOPIC_POINTS = 0.15
_TERM_POINTS = 0.1
# Advice that ignores a change is more often wrong than advice that ignores another statement.
_CHANGE_POINTS = 0.13
_MAX_CHANGE_TERMS = 8
_MIN_RELEVANCE = 0.27
# Advice should suit the user even where their statement shares little with the request.
_MIN_RELEVANCE_FOR_ADVICE = 0.14
_MIN_SHARE_OF_BEST = 0.45
# A question about the past has an answer, and statements that are merely on its subject would crowd that out.
_MIN_SHARE_OF_BEST_FOR_RECORD, _MAX_FOR_RECORD = 0.85, 2
_MIN_RELEVANCE_BESIDE_ANSWER = 0.5


@dataclass(frozen=True)
class Task:
    text: str
    vector: Vector | None
    # The cosine similarity of unrelated texts.
    baseline: float
    # Whether recall found an episode that matches it well.
    has_strong_hit: bool = False

    @property
    def asks_for_record(self) -> bool:
        return asks_for_record(plain(self.text[:_REQUEST_LENGTH]))


def statement_items(
    tx: Transaction, now: datetime, task: Task | None, conversation: str | None, *, standing: bool
) -> list[Item]:
    always = _standing(tx, now)
    scores = _relevance(tx, task, now) if task else {}
    entries = knowledge.at(tx, scores) | {entry.position: entry for entry in always}
    entries = {at: entry for at, entry in entries.items() if _is_current(entry, now)}
    relevant = (
        _select(tx, task, [(entries[at], score) for at, score in scores.items() if at in entries]) if task else []
    )
    relevance = {entry.id: rank for rank, entry in enumerate(relevant)}
    always.sort(key=lambda entry: (relevance.get(entry.id, len(relevance)), -entry.position))
    standing_ids = {entry.id for entry in always}
    # Without `standing`, the model has those already.
    chosen = {entry.id: entry for entry in [*always, *relevant] if standing or entry.id not in standing_ids}
    for id in _said_in(tx, conversation, list(chosen)) if conversation else ():
        del chosen[id]
    return list(_with_later_statements(tx, now, list(chosen.values()), standing_ids, set(relevance) if task else None))


def _is_current(entry: KnowledgeEntry, now: datetime) -> bool:
    return bool(entry.statement_kind) and entry.period_at(now) is not None


def is_safety(entry: KnowledgeEntry) -> bool:
    return entry.statement_kind == "constraint" and has("safety", read(entry.text).text)


def _standing(tx: Transaction, now: datetime) -> list[KnowledgeEntry]:
    entries = statements.visible(tx, ["constraint", "instruction"])
    if tx.scopes.name is not None:
        # A shared rule applies in every scope, unless it is about the person who gave it.
        shared = statements.of_scope(tx, None, ["instruction"])
        entries += [entry for entry in shared if not has("first_person", plain(entry.text))]
    standing = [entry for entry in entries if entry.statement_kind == "instruction" or is_safety(entry)]
    return [entry for entry in standing if _is_current(entry, now)]


def _relevance(tx: Transaction, task: Task, now: datetime) -> dict[int, float]:
    """The likeliest facts of the call's own scope, with their similarity to the task."""
    if task.vector is None:
        latest = sorted(entry.position for entry in statements.visible(tx) if entry.is_in_effect)
        return dict.fromkeys(latest[-_MAX_CANDIDATES_WITHOUT_VECTORS:], 0.0)
    selection = Selection(kinds=["fact"], scopes=tx.scopes.owned)
    ids = tx.store.nearest(tx, task.vector, selection, _MAX_CANDIDATES)
    if len(ids) == _MAX_CANDIDATES and (terms := content_terms(task.text)[:_MAX_TERMS]):
        known = dict.fromkeys(tx.store.frequencies(tx, terms), 1.0)
        ids += tx.store.matching(tx, known, selection, _MAX_CANDIDATES // 3) if known else []
    rows = passages.with_vectors(tx, list(dict.fromkeys(ids)))
    similarities = (cosines([vector for _, vector in rows], task.vector)[1] - task.baseline) / (1 - task.baseline)
    return {passage.position: float(score) for (passage, _), score in zip(rows, similarities, strict=True)}


def _select(tx: Transaction, task: Task, candidates: Sequence[tuple[KnowledgeEntry, float]]) -> list[KnowledgeEntry]:
    """The relevant statements, best first."""
    if not candidates:
        return []
    # A long task names some topic or word by chance. It usually begins with its request.
    request = task.text if len(task.text) <= 2 * _REQUEST_LENGTH else task.text[:_REQUEST_LENGTH]
    task_topics, task_terms = topics(request).keys(), asked_terms(request)
    linked = [id for entry, _ in candidates for id in (*entry.body["closes"], *entry.body["related"])]
    others = knowledge.with_ids(tx, linked)
    changes = {entry.id for entry, _ in candidates if _is_change(entry, others)}
    scored = []
    for entry, similarity in candidates:
        # A change is often told in few words, so it is also found by the words of what it replaced.
        readings = [read(old.text) for old in (entry, *(others[id] for id in entry.body["closes"] if id in others))]
        points = _TOPIC_POINTS * any(not task_topics.isdisjoint(reading.topics) for reading in readings)
        shared = task_terms.intersection(term for reading in readings for term in reading.terms)
        points += _TERM_POINTS * min(len(shared), 2) ** 0.5
        # Without vectors, a shared topic or word is all the evidence that there can be.
        score = similarity + points if task.vector is not None else 3 * points
        scored.append((score, entry))
    # Only the nearest change gains, or a user who has changed much would get all of it in every brief.
    nearest = max((pair for pair in scored if pair[1].id in changes), key=lambda pair: pair[0], default=None)
    changes = {nearest[1].id} if nearest and not task.asks_for_record else set()
    scored = [(score + _CHANGE_POINTS * (entry.id in changes), entry) for score, entry in scored]
    scored.sort(key=lambda pair: (-pair[0], -pair[1].position))
    is_advice = (
        has("asks_for_advice", plain(request)) and request == task.text and not has("about_code", plain(request))
    )
    floor = _MIN_RELEVANCE_FOR_ADVICE if is_advice else _MIN_RELEVANCE
    if task.asks_for_record:
        floor = max(floor, _MIN_SHARE_OF_BEST_FOR_RECORD * scored[0][0])
        floor = max(floor, _MIN_RELEVANCE_BESIDE_ANSWER * task.has_strong_hit)
    close_to_best = max(floor, _MIN_SHARE_OF_BEST * scored[0][0])
    best = scored[: _MAX_FOR_RECORD if task.asks_for_record else _MAX_RELEVANT]
    # A constraint holds however much better other statements match.
    exempt = changes | {
        entry.id for _, entry in best if entry.statement_kind == "constraint" and not task.asks_for_record
    }
    return [entry for score, entry in best if score >= (floor if entry.id in exempt else close_to_best)]


def _is_change(entry: KnowledgeEntry, others: Mapping[str, KnowledgeEntry]) -> bool:
    """Whether a statement replaced another, or may have."""
    reading, at = read(entry.text), statements.last_said(entry)
    follows = any(statements.last_said(others[id]) < at for id in entry.body["related"] if id in others)
    return bool(entry.body["closes"]) or (follows and reading.tells_change and len(reading.terms) <= _MAX_CHANGE_TERMS)


def _said_in(tx: Transaction, conversation: str, ids: Sequence[str]) -> set[str]:
    rows = evidence.of_records(tx, ids)
    sources = episodes.with_ids(tx, {row.source for row in rows})
    in_context = {id for id, source in sources.items() if source.metadata.get("conversation_id") == conversation}
    return {row.record for row in rows if row.source in in_context}


def _with_later_statements(
    tx: Transaction, now: datetime, chosen: Sequence[KnowledgeEntry], standing: set[str], relevant: set[str] | None
) -> Iterator[Item]:
    """Each statement, followed by the later ones that may have changed it."""
    known = {entry.id: entry for entry in chosen}
    known |= knowledge.with_ids(tx, {id for entry in chosen for id in entry.body["related"]} - known.keys())
    added = {entry.id for entry in chosen}
    for entry in chosen:
        related = [known[id] for id in entry.body["related"] if id in known and _is_current(known[id], now)]
        later = [other for other in related if statements.last_said(other) > statements.last_said(entry)]
        if relevant is not None and entry.id not in relevant and entry.id in standing:
            later = [other for other in later if other.id in relevant or _bears_on_rule(entry, other)]
        if len(later) > _MAX_LATER:
            # So many share a subject, and not one attribute.
            later = [other for other in later if read(other.text).tells_change][-_MAX_LATER:]
        item = replace(statement_item(tx, entry, now), requires=tuple(other.id for other in reversed(later)))
        if entry.id in standing:
            why = "safety constraint" if is_safety(entry) else "instruction"
            item = replace(item, why=why, is_standing=True, is_safety=is_safety(entry))
        yield item
        for other in (other for other in later if other.id not in added):
            added.add(other.id)
            yield replace(statement_item(tx, other, now), why=f"may update {entry.id}")


def _bears_on_rule(rule: KnowledgeEntry, later: KnowledgeEntry) -> bool:
    """Whether a later statement is worth a line beside a standing item even when the task is about neither."""
    old, new = read(rule.text), read(later.text)
    if new.retracts or not set(old.terms).isdisjoint(new.terms):
        return True
    # An instruction applies to every reply, and so does whatever may have changed it.
    is_about_replies = has("about_reply", new.text) or "you" in new.text.split() or not has("first_person", new.text)
    return rule.statement_kind == "instruction" and (is_about_replies or rival_values(old, new))


def statement_item(tx: Transaction, entry: KnowledgeEntry, now: datetime) -> Item:
    label = "reported" if entry.is_reported else "user"
    label += f" {entry.scope}" if tx.scopes.is_all and entry.scope else ""
    label += " (in doubt)" * (entry.status == "contested")
    text, reading, why = entry.text, read(entry.text), f"relevant {entry.statement_kind}"
    if entry.body["closes"] and not (has("first_person", reading.text) or reading.topics or reading.slots):
        # "Three, as of Tuesday" means nothing without what it replaced.
        closed = knowledge.with_ids(tx, entry.body["closes"]).values()
        old = max(
            (old for old in closed if not (old.is_corrected or old.is_in_effect)),
            key=statements.last_said,
            default=None,
        )
        if old and set(read(old.text).terms).isdisjoint(reading.terms):
            text, why = f"{text} (No longer true: {old.text})", f"{why}, which replaced {old.id}"
    return Item(entry.id, "fact", why, min(_said_at(tx, entry), now), label, text)


def _said_at(tx: Transaction, entry: KnowledgeEntry) -> datetime:
    """When a statement was last made. If it names a day such as "yesterday", the time is in the speaker's offset."""
    at, position = statements.last_said(entry)
    source = episodes.at(tx, [position]).get(position) if find_dates(entry.text, at) else None
    return source.local_time if source and source.timestamp == at else at
