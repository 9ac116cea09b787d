"""Semantic extraction: claims become facts, with periods that don't depend on the order of arrival.

The order in which the claims arrived plays no part.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

from erstwhile.errors import ConflictError, InvalidError
from erstwhile.extraction import rules
from erstwhile.extraction.lexicon import GRAMMAR, NOUNS, VERB_FORMS, claim_key, entity_key
from erstwhile.log import writer
from erstwhile.records import registry
from erstwhile.records.evidence import by_record, evidence_of
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import episodes, evidence, knowledge, strengths
from erstwhile.text.hashing import digest
from erstwhile.text.terms import fold
from erstwhile.types.episodes import Claim, Extraction, LogEntry, NewEpisode
from erstwhile.types.knowledge import Evidence, FactBody, FirstClaimKey, KnowledgeEntry, Period, period_status


class Mark(NamedTuple):
    """A claim for a fact, or a revision that ends its period. Marks sort into the order in which they count."""

    at: datetime
    turn: int
    is_claim: bool
    fact: str
    witness: str = ""
    stated: bool = False
    # A claim's episode, or the fact that a revision put in this one's place.
    source: str = ""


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


def timeline(marks: Iterable[Mark]) -> Timeline:
    """At most one of the facts holds at a time. One takes over when it is stated, or has two witnesses."""
    line = Timeline()
    waiting: dict[str, list[Mark]] = {}
    last: Mark | None = None
    for mark in sorted(marks):
        if mark.fact == line.current:
            last = mark
            if not mark.is_claim:
                line.close(mark.at, mark.source or None)
                line.current = None
        elif mark.is_claim:
            own = waiting.setdefault(mark.fact, [])
            own.append(mark)
            if mark.stated or own[0].witness != mark.witness:
                # It has held since its first claim that the fact before it didn't outlast.
                start = next(one.at for one in waiting.pop(mark.fact) if last is None or one > last)
                line.close(start, mark.fact)
                line.periods[mark.fact].append(Period(valid_from=start, supersedes=line.current))
                line.current, last = mark.fact, mark
    if line.current and last:
        line.contested_by = [own[-1].source for _, own in sorted(waiting.items()) if own[-1] > last]
    return line


_NEVER_A_WITNESS = ("system", "developer", "tool")
# What a program put into a conversation: our own hits, blocks of context, and the turns of a system or a model.
_ECHO = (
    r"^\W{0,4}ID_PREFIX_[0-9a-f]{16,} .*"
    r"|<(?P<tag>system[\w-]{0,20}|(?:recalled|relevant)[\w-]{0,20}|memor(?:y|ies)|context|erstwhile[\w-]{0,20})\b"
    r"(?s:.*?)(?:</(?P=tag)>|\Z)"
    r"|^\W{0,4}(?:system(?: prompt)?|assistant|recalled|memories|stored text, quoted"
    r"|(?:recalled|relevant|retrieved|known) (?:context|memor(?:y|ies)|facts?))[^\w\n]{0,3}(?:[:\]]|$)"
    r".*(?:\n(?!\W{0,4}(?:user|human)\W|[ \t]*$).*)*"
)
ID_PREFIX = "fact"


@cache
def _echo_pattern() -> re.Pattern[str]:
    # Compiled on first use, when every kind has been registered.
    return re.compile(_ECHO.replace("ID_PREFIX", registry.id_prefixes()), re.IGNORECASE | re.MULTILINE)


def claims_of(entry: LogEntry, found: Extraction | None) -> list[Claim]:
    """The stated claims if there are any, since the caller has then done the extraction. Else those that were found.

    What was recalled into a conversation must not come back as new support, so a trace gives none.
    """
    if entry.record_kind == "trace" or entry.origin == "run" or not (entry.claims or _speaks_for_itself(entry)):
        return []
    extracted = (found or rules.extract(entry)).claims
    if entry.claims:
        return [_with_exclusivity(claim, extracted) for claim in entry.claims]
    own_words = _echo_pattern().sub("", entry.content[: rules.MAX_CHARACTERS]) if extracted else ""
    if extracted and len(own_words) < len(entry.content[: rules.MAX_CHARACTERS]):
        return rules.extract(entry.model_copy(update={"content": own_words})).claims
    return extracted


def _speaks_for_itself(entry: LogEntry) -> bool:
    role, author = str(entry.metadata.get("role", "")).lower(), (entry.author or "").lower()
    is_models_turn = role == "assistant" or (author == "assistant" and entry.type == "message")
    return not (is_models_turn or role in _NEVER_A_WITNESS or (entry.type == "message" and author in _NEVER_A_WITNESS))


def _with_exclusivity(claim: Claim, extracted: list[Claim]) -> Claim:
    """A claim that doesn't say whether it is exclusive is so if the text's own wording is."""
    subject, _, value = claim_key(claim)
    is_implied = any(one.exclusive and claim_key(one)[::2] == (subject, value) for one in extracted)
    return claim.model_copy(update={"exclusive": True}) if claim.exclusive is None and is_implied else claim


_CONTESTANTS_SHOWN = 20
_NEVER = (datetime.min.replace(tzinfo=UTC), 0)
_SIGNED = re.compile(r"-[\d.,]+ ?\S*")
_VERB_ENDING = re.compile(r"(?:[^sui]s|ed|en)$")


def subject_key(subject: str) -> str:
    return digest(entity_key(subject))


def predicate_key(predicate: str) -> str:
    return digest(fold(predicate).replace("_", " ").replace("-", " ").split())


def fact_id(scope: str | None, claim: Claim) -> str:
    value = claim.object.strip().rstrip(".") or claim.object
    return f"{ID_PREFIX}_{digest(_topic(scope, claim), value if _SIGNED.fullmatch(value) else entity_key(value))[:23]}"


def _topic(scope: str | None, claim: Claim) -> str:
    return digest(scope, subject_key(claim.subject), predicate_key(claim.predicate))


def learn(shelf: UnitOfWork, said: Sequence[tuple[LogEntry, list[Claim]]]) -> None:
    tx = shelf.tx
    found = {
        (fact_id(entry.scope, claim), entry.id): (entry, claim)
        for entry, claims in said
        for claim in sorted(claims, key=lambda claim: bool(claim.exclusive))
    }
    for known in evidence.from_sources(tx, {source for _, source in found}):
        found.pop((known.record, known.source), None)
    facts = shelf.with_ids(id for id, _ in found)
    added: defaultdict[str, list[Evidence]] = defaultdict(list)
    for (id, _), (entry, claim) in found.items():
        if id not in facts:
            keys: dict[str, Any] = {
                "subject": subject_key(claim.subject),
                "predicate": predicate_key(claim.predicate),
                "object": subject_key(claim.object),
            }
            facts[id] = shelf.new(id=id, kind="fact", scope=entry.scope, topic=_topic(entry.scope, claim), **keys)
        added[id].append(evidence_of(entry, "fact", id, claim.model_dump(exclude_none=True), bool(entry.claims)))
    witnessed = evidence.record_witness_pairs(tx, {one.witness for own in added.values() for one in own})
    evidence.add(tx, [one for own in added.values() for one in own])
    exclusive = knowledge.exclusive_topics(tx, {facts[id].topic for id in added})
    exclusive |= {facts[id].topic for id, own in added.items() if any(one.detail.get("exclusive") for one in own)}
    unsettled: dict[str, KnowledgeEntry] = {}
    sources = {entry.id: entry for entry, _ in said}
    for id, own in added.items():
        fact, has_rivals = facts[id], facts[id].topic in exclusive
        if fact.exclusive == has_rivals and _only_repeats(fact, own):
            fact.support += len({one.witness for one in own if (id, one.witness) not in witnessed})
            body = FactBody.model_validate(fact.body)
            _set_body(fact, body.model_copy(update={"last": max(body.last, *((one.at, one.turn) for one in own))}))
        else:
            unsettled[fact.topic if has_rivals else id] = fact
    _settle(shelf, [shelf.of_topic(key) if key in exclusive else [fact] for key, fact in unsettled.items()], sources)


def _only_repeats(fact: KnowledgeEntry, added: list[Evidence]) -> bool:
    """Whether new evidence just adds to the end of an open period, so that the old need not be read again."""
    if fact.status != "active":
        return False
    body = FactBody.model_validate(fact.body)
    is_last = all((one.at, one.turn) > body.last or not (fact.exclusive or one.at < body.last[0]) for one in added)
    return is_last and all(_founder(one) > body.founder for one in added)


def refresh(shelf: UnitOfWork, facts: Sequence[KnowledgeEntry]) -> None:
    """Works facts, their rivals and those that they replaced out again from all their evidence."""
    facts = list((shelf.with_ids(replaced(facts)) | {fact.id: fact for fact in facts}).values())
    exclusive = knowledge.exclusive_topics(shelf.tx, {fact.topic for fact in facts})
    exclusive |= {fact.topic for fact in facts if fact.exclusive}
    groups = [shelf.of_topic(topic) for topic in sorted(exclusive)]
    _settle(shelf, [*groups, *([fact] for fact in facts if fact.topic not in exclusive)], {})


def replaced(facts: Sequence[KnowledgeEntry]) -> list[str]:
    return [fact.body["replaces"] for fact in facts if fact.body.get("replaces")]


def seal(shelf: UnitOfWork, fading: Sequence[KnowledgeEntry]) -> None:
    """Keeps the periods that these facts closed from opening again once they are pruned."""
    ids = {fact.id for fact in fading}
    for fact in (
        one for topic in {fact.topic for fact in fading} for one in shelf.of_topic(topic) if one.id not in ids
    ):
        body = FactBody.model_validate(fact.body)
        closed = [((one.valid_to, 0), "") for one in body.periods if one.valid_to and one.superseded_by in ids]
        ends = [(moment, "" if by in ids else by) for moment, by in body.ends]
        fact.body = body.model_copy(update={"ends": [*ends, *closed]}).model_dump(mode="json")


def _settle(shelf: UnitOfWork, groups: list[list[KnowledgeEntry]], at_hand: dict[str, LogEntry]) -> None:
    support = by_record(shelf.tx, (fact for group in groups for fact in group))
    if unsupported := [fact for group in groups for fact in group if not support[fact.id]]:
        shelf.erase(unsupported)
    for group in groups:
        facts = [fact for fact in group if support[fact.id]]
        is_exclusive = any(one.detail.get("exclusive") for fact in facts for one in support[fact.id])
        for fact in facts:
            fact.exclusive = is_exclusive
            _found(shelf, fact, support[fact.id], at_hand)
        for rivals in [facts] if is_exclusive else [[fact] for fact in facts]:
            line = timeline(mark for fact in rivals for mark in _marks(shelf, fact, support[fact.id]))
            for fact in rivals:
                _place(fact, line, support[fact.id], shelf.now)


def _founder(one: Evidence) -> FirstClaimKey:
    return (
        not one.stated,
        one.at,
        one.turn,
        [one.detail[part] for part in ("subject", "predicate", "object")],
        one.source,
    )


def _found(shelf: UnitOfWork, fact: KnowledgeEntry, support: list[Evidence], at_hand: dict[str, LogEntry]) -> None:
    """A fact takes its spelling, tags, metadata and author from its earliest claim, a stated one if it has any."""
    founder = min(map(_founder, support))
    if fact.body and FactBody.model_validate(fact.body).founder == founder:
        return
    (subject, predicate, value), id = founder[3:]
    source = at_hand.get(id) or episodes.with_ids(shelf.tx, [id]).get(id)
    fact.tags, fact.author = (source.tags, source.author) if source else ([], None)
    fact.metadata = source.metadata if source and source.origin == "stated" else {}
    fact.content = sentence(subject, predicate, value)
    spelling = {"subject": subject, "predicate": predicate, "object": value}
    fact.body = fact.body | spelling | {"founder": founder, "last": founder[1:3]}


def _marks(shelf: UnitOfWork, fact: KnowledgeEntry, support: list[Evidence]) -> list[Mark]:
    """A retraction voids the claims that were made up to it; later ones count afresh."""
    claims = [Mark(one.at, one.turn, True, fact.id, one.witness, one.stated, one.source) for one in support]
    revisions = FactBody.model_validate(fact.body).ends
    successors = shelf.with_ids(by for _, by in revisions if by)
    # A revision falls with the fact that it brought in.
    ends = [
        Mark(*moment, False, fact.id, source=by)
        for moment, by in revisions
        if not by or (by in successors and (successors[by].retracted or _NEVER) < moment)
    ]
    return [mark for mark in [*claims, *ends] if not fact.retracted or mark[:2] > fact.retracted]


def _place(fact: KnowledgeEntry, line: Timeline, support: list[Evidence], now: datetime) -> None:
    body, periods = FactBody.model_validate(fact.body), line.periods[fact.id]
    last = max((one.at, one.turn) for one in support)
    contested_by = line.contested_by[:_CONTESTANTS_SHOWN] if line.current == fact.id else []
    if not periods:
        fact.status = "retracted" if fact.retracted else "candidate"
    elif (status := period_status(periods, now)) != "active":
        fact.status = status
    else:
        fact.status = "contested" if contested_by or (fact.contested and last <= fact.contested) else "active"
    if periods and body.replaces and not periods[-1].supersedes:
        periods[-1] = periods[-1].model_copy(update={"supersedes": body.replaces})
    fact.support = len({one.witness for one in support})
    _set_body(fact, body.model_copy(update={"periods": periods, "last": last, "contested_by": contested_by}))


def _set_body(fact: KnowledgeEntry, body: FactBody) -> None:
    # A stated claim weighs as much as two that were found.
    weight = fact.support + (not body.founder[0])
    fact.confidence, fact.body = weight / (weight + 1), body.model_dump(mode="json")


def sentence(subject: str, predicate: str, value: str) -> str:
    words = predicate.replace("_", " ").split() or [predicate]
    first = words[0].lower()
    is_verb = first in VERB_FORMS or first in GRAMMAR["auxiliaries"] or bool(_VERB_ENDING.search(first))
    is_verb = is_verb or words[-1].lower() in GRAMMAR["prepositions"] or words[-1].lower() == "is"
    wording = " ".join(words)
    return (
        f"{subject} {wording} {value}"
        if is_verb and wording.lower() not in NOUNS["attributes"]
        else f"{subject}'s {wording} is {value}"
    )


def supersede(shelf: UnitOfWork, old: KnowledgeEntry, value: str, actor: str, reason: str) -> str:
    """Ends a fact's period, and states its new value in the log. Returns the id of the fact that takes its place."""
    if old.kind != "fact":
        raise InvalidError(f"only a fact can be superseded; reword or retract this {old.kind}")
    if not old.is_in_effect:
        raise ConflictError(f"{old.id} is {old.status}; supersede the fact that holds now")
    body = FactBody.model_validate(old.body)
    claim = Claim(subject=body.subject, predicate=body.predicate, object=value, exclusive=old.exclusive or None)
    new_id = fact_id(old.scope, claim)
    if new_id == old.id:
        raise InvalidError("object is the value that the fact has already")
    if body.last[0] > shelf.now:
        raise ConflictError(f"{old.id} has support dated in the future; retract it, and remember the new value")
    kept = {"author": old.author, "tags": old.tags, "metadata": old.metadata, "scope": old.scope}
    episode = NewEpisode.model_validate(
        {"content": sentence(body.subject, body.predicate, value), "source": "revision", "claims": [claim]} | kept
    )
    (entry,) = episodes.with_ids(shelf.tx, writer.remember(shelf.tx, [episode], shelf.now)).values()
    ends = [*body.ends, ((entry.timestamp, entry.position), new_id)]
    old.body = body.model_copy(update={"ends": ends}).model_dump(mode="json")
    shelf.note(old, "supersede", f"{reason} Its place is taken by {new_id}.".strip(), actor)
    learn(shelf, [(entry, [claim])])
    new = shelf.with_ids([new_id])[new_id]
    new.body = new.body | {"replaces": old.id}
    refresh(shelf, [new])
    shelf.save()
    strengths.change(shelf.tx, [entry.position], consolidated=True)
    return new_id
