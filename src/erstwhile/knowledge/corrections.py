"""Correcting a record: a new version replaces it, and the old one stays as history."""

import re
from collections.abc import Sequence
from datetime import datetime

from erstwhile.errors import ConflictError, InvalidError
from erstwhile.extraction import rules
from erstwhile.extraction.assertions.finder import find_assertions
from erstwhile.extraction.statements import stated_kind
from erstwhile.knowledge import outcomes
from erstwhile.knowledge.facts import claims, own_voice, statements
from erstwhile.knowledge.outcomes import OnVersion
from erstwhile.log.writer import Batch, version_fields
from erstwhile.records.evidence import withdraw
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.search.fact_sources import claim_text, without
from erstwhile.store import Transaction, episodes, evidence, jobs, knowledge, strengths
from erstwhile.text.masking import mask
from erstwhile.traces import quoted_messages
from erstwhile.types.base import MAX_NAME_LENGTH, Limits
from erstwhile.types.episodes import Claim, LogEntry, NewEpisode
from erstwhile.types.knowledge import FactBody, KnowledgeEntry, RecordedKind
from erstwhile.types.lessons import MAX_LESSON_LENGTH
from erstwhile.types.profile import MAX_STATEMENT_LENGTH

_ACTOR = "caller"
_MAX_VALUE_WORDS = 4


def correct(
    uow: UnitOfWork,
    record: LogEntry | KnowledgeEntry,
    content: str,
    limits: Limits,
    on_traces: OnVersion,
    *,
    by_model: bool,
) -> str:
    """Returns the id of the new version."""
    if isinstance(record, LogEntry):
        id = _correct_episode(uow, record, content, limits, by_model)
        if id != record.id:
            _requote(uow, [(record, episodes.with_ids(uow.tx, [id])[id].content, id)], on_traces)
        return id
    (entry,) = uow.track([record])
    if entry.status != entry.status_at(uow.now):
        claims.refresh(uow, [entry])
    max_length = MAX_STATEMENT_LENGTH if entry.kind == "fact" else MAX_LESSON_LENGTH
    if len(content) > max_length:
        raise InvalidError(f"content has {len(content):,} characters, and a {entry.kind} may have {max_length:,}")
    if entry.kind == "fact" and not entry.is_in_effect:
        successor = entry.periods[-1].superseded_by if entry.periods else None
        raise ConflictError(f"{entry.id} is {entry.status}; correct {successor or 'a fact that holds now'} instead")
    content = content.strip()
    if entry.statement_kind and content != entry.text:
        content = own_voice.restated(entry.text, content, entry.scope)
    if content == entry.text:
        return entry.id
    id = entry.id
    if entry.statement_kind:
        id = _correct_statement(uow, entry, mask(content), by_model)
    elif entry.kind == "fact":
        claim, content = _corrected_claim(entry, content, uow.now)
        id = _correct_claim(uow, entry, claim, content, by_model)
    if id == entry.id:
        reword(uow, entry, content, _ACTOR, "Corrected.")
    else:
        entry.body = entry.body | {"corrected_by": id}
        if entry.pinned:
            new = uow.with_ids([id])[id]
            uow.save()
            new.pinned = True
            strengths.pin(uow.tx, new.position, True)
        _unquote(uow, entry, on_traces)
    uow.save()
    return id


def withhold(uow: UnitOfWork, fact: KnowledgeEntry, actor: str, on_traces: OnVersion) -> None:
    """Makes recall leave a retracted fact's claim out of its sources, as it does after a correction."""
    if fact.kind != "fact" or fact.status != "retracted":
        raise ConflictError(f"{fact.id} is not a retracted fact")
    (fact,) = uow.track([fact])
    if not fact.is_withheld:
        uow.audit(fact, "withhold", "Search leaves this claim out of its sources.", actor)
        _unquote(uow, fact, on_traces)
        uow.save()


def _unquote(uow: UnitOfWork, fact: KnowledgeEntry, on_traces: OnVersion) -> None:
    """Removes a fact's claim from the traces that quote its sources."""
    uow.save()
    sources = episodes.with_ids(uow.tx, [row.source for row in evidence.of_records(uow.tx, [fact.id])]).values()
    _requote(uow, [(source, quotable(uow.tx, source), source.id) for source in sources], on_traces)


def quotable(tx: Transaction, message: LogEntry) -> str:
    """A message's text without the claims that have been corrected or withheld."""
    rows = evidence.from_sources(tx, [message.id])
    facts = knowledge.with_ids(tx, [row.record for row in rows])
    wrong = {id for id, fact in facts.items() if fact.is_corrected or fact.is_withheld}
    return without(message.content, [claim_text(row) for row in rows if row.record in wrong])


def current_request(tx: Transaction, message: LogEntry) -> tuple[str, str]:
    """The id of a message's current version, and the text that a new trace may quote as its goal."""
    if message.replaced_by and message.key:
        key = (message.scope, message.key)
        message = episodes.current_versions(tx, [key]).get(key, message)
    return message.id, quotable(tx, message)


def _requote(uow: UnitOfWork, changes: Sequence[tuple[LogEntry, str, str]], on_traces: OnVersion) -> None:
    """Each change is a message, the text that traces should have for it, and the id of its current version."""
    for message, text, id in changes:
        if message.type == "message" and text != message.content:
            for old, trace, metadata in quoted_messages.replaced(uow.tx, message, text, id):
                outcomes.replace(uow, old, trace, on_traces, metadata)


def reword(uow: UnitOfWork, entry: KnowledgeEntry, content: str, actor: str, reason: str) -> None:
    uow.audit(entry, "revise", f"{reason} It read: {entry.text}".strip(), actor)
    entry.wording = content


def _correct_episode(uow: UnitOfWork, old: LogEntry, content: str, limits: Limits, by_model: bool) -> str:
    if old.event_type:
        raise InvalidError(f"{old.id} is an event with a payload, which can't be corrected; forget it, or add another")
    if old.replaced_by:
        raise ConflictError(f"{old.id} was replaced by {old.replaced_by}; correct the current version")
    if content == old.content:
        return old.id
    # Versions share a key, by which forgetting the new one finds the old one.
    key = old.key or f"correction:{old.id}"
    new = NewEpisode(content=content, key=key, **version_fields(old))
    new.check_size(limits)
    if not old.key:
        episodes.set_key(uow.tx, old, key)
    batch = Batch(uow.tx, uow.now)
    id, _ = batch.remember(new, old.origin, is_current=True, by_model=by_model or old.by_model)
    batch.save()
    # It was wrong, so nothing that was or would be learned from it holds.
    strengths.change(uow.tx, [old.position], consolidated=True)
    withdraw(uow, evidence.from_sources(uow.tx, [old.id]))
    uow.save()
    return id


def _correct_statement(uow: UnitOfWork, old: KnowledgeEntry, content: str, by_model: bool) -> str:
    batch = Batch(uow.tx, uow.now)
    id, _ = batch.remember(NewEpisode(content=content, source="revision", scope=old.scope), by_model=by_model)
    batch.save()
    source = episodes.with_ids(uow.tx, [id])[id]
    # The correction is the statement, whatever the rules would make of it.
    jobs.remove(uow.tx, [source.position], ["profile"])
    strengths.change(uow.tx, [source.position], consolidated=True)
    kind: RecordedKind = "constraint" if stated_kind(content) == "constraint" else old.body["kind"]
    new = statements.add(uow, source, content, kind)
    if new.id != old.id:
        uow.audit(old, "supersede", f"Corrected by {new.id}.", _ACTOR)
        statements.close(uow, old, new, statements.moment_of(source))
        claims.save_as(uow, new, _ACTOR, f"Corrected. Replaces {old.id}.")
    return new.id


def _correct_claim(uow: UnitOfWork, old: KnowledgeEntry, claim: Claim, text: str, by_model: bool) -> str:
    if claims.fact_id(old.scope, claim) == old.id:
        return old.id
    id = claims.supersede(uow, old, claim, _ACTOR, "Corrected.", text, by_model=by_model)
    new = uow.with_ids([id])[id]
    if new.text != text.rstrip("."):
        new.wording = text
    return id


def _corrected_claim(old: KnowledgeEntry, content: str, now: datetime) -> tuple[Claim, str]:
    """The claim that a correction makes, and its text as a sentence. A correction may be only the new value."""
    body = FactBody.model_validate(old.body)
    lead = claims.sentence(body.subject, body.predicate, "")
    stated = [_claim(*assertion.triple) for assertion in find_assertions(content)]
    # The old sentence with another value, in its own words or in those of its claim.
    before, *after = re.split(rf"(?<!\w){re.escape(body.object)}(?!\w)", old.text.rstrip("."))
    frames = [(before, after[0])] if len(after) == 1 and before else []
    fallback = claims.with_value(old, content[:MAX_NAME_LENGTH])
    if same := [claim for claim in stated if _spelling(claim) == _spelling(fallback)]:
        return claims.with_value(old, same[0].object), content
    for start, end in [*frames, (lead, "")]:
        start = re.sub(r"(?i)^(?:the|our) ", "", start)
        if found := re.fullmatch(rf"(?is)(?:the |our )?{re.escape(start)}(.+?){re.escape(end)}[ .]*", content):
            return claims.with_value(old, found[1][:MAX_NAME_LENGTH]), content
    text = LogEntry(id="", type="message", content=content, timestamp=now, recorded_at=now, stream="")
    if (claim := _comparable(fallback, [*rules.extract(text).claims, *stated])) is not fallback:
        return claim, content
    if stated:
        return stated[0], content
    value = re.sub(r"(?i)^(?:it is|it's|should be|now) ", "", content).rstrip(".") or content
    if len(value.split()) > max(_MAX_VALUE_WORDS, len(body.object.split())):
        return fallback, content
    start, end = frames[0] if frames else (lead, "")
    return claims.with_value(old, value[:MAX_NAME_LENGTH]), f"{start}{value}{end}"


def _claim(*triple: str) -> Claim:
    subject, predicate, value = (part[:MAX_NAME_LENGTH] for part in triple)
    return Claim(subject=subject, predicate=predicate, object=value)


def _spelling(claim: Claim) -> tuple[str, str]:
    return claims.subject_key(claim.subject), claims.predicate_key(claim.predicate)


def _comparable(fallback: Claim, found: Sequence[Claim]) -> Claim:
    """The first claim about the same subject or with the same predicate, turned round if its object is that subject."""
    subject, predicate = _spelling(fallback)
    for claim in found:
        if claims.subject_key(claim.object) == subject:
            return fallback.model_copy(update={"object": claim.subject})
        if claims.subject_key(claim.subject) == subject or claims.predicate_key(claim.predicate) == predicate:
            return claim
    return fallback
