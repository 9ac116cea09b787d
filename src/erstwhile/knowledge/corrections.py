"""Correcting a record: a new version replaces it, and the old one stays as history."""

from collections.abc import Callable, Sequence

from erstwhile.errors import ConflictError, InvalidError
from erstwhile.extraction import rules
from erstwhile.extraction.statements import stated_kind
from erstwhile.knowledge.facts import claims, statements
from erstwhile.log.writer import Batch, version_fields
from erstwhile.records.evidence import withdraw
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.search.fact_sources import claim_text, without
from erstwhile.store import episodes, evidence, jobs, strengths
from erstwhile.text.masking import mask
from erstwhile.traces import quoted_messages
from erstwhile.types.base import Limits
from erstwhile.types.episodes import Claim, LogEntry, NewEpisode
from erstwhile.types.knowledge import FactBody, KnowledgeEntry, RecordedKind
from erstwhile.types.lessons import MAX_LESSON_LENGTH
from erstwhile.types.profile import MAX_STATEMENT_LENGTH

_ACTOR = "caller"


# Learns from new versions of traces.
OnTraces = Callable[[UnitOfWork, Sequence[LogEntry]], None]


def correct(
    uow: UnitOfWork,
    record: LogEntry | KnowledgeEntry,
    content: str,
    limits: Limits,
    on_traces: OnTraces,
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
    if content == entry.text:
        return entry.id
    id = entry.id
    if entry.statement_kind:
        id = _correct_statement(uow, entry, mask(content), by_model)
    elif entry.kind == "fact":
        id = _correct_claim(uow, entry, content)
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


def withhold(uow: UnitOfWork, fact: KnowledgeEntry, actor: str, on_traces: OnTraces) -> None:
    """Makes recall leave a retracted fact's claim out of its sources, as it does after a correction."""
    if fact.kind != "fact" or fact.status != "retracted":
        raise ConflictError(f"{fact.id} is not a retracted fact")
    (fact,) = uow.track([fact])
    if not fact.is_withheld:
        uow.audit(fact, "withhold", "Search leaves this claim out of its sources.", actor)
        _unquote(uow, fact, on_traces)
        uow.save()


def _unquote(uow: UnitOfWork, fact: KnowledgeEntry, on_traces: OnTraces) -> None:
    """Removes a fact's claim from the traces that quote its sources."""
    wrong = {row.source: claim_text(row) for row in evidence.of_records(uow.tx, [fact.id])}
    sources = episodes.with_ids(uow.tx, wrong).values()
    _requote(uow, [(source, without(source.content, [wrong[source.id]]), source.id) for source in sources], on_traces)


def _requote(uow: UnitOfWork, changes: Sequence[tuple[LogEntry, str, str]], on_traces: OnTraces) -> None:
    """Each change is a message, the text that traces should have for it, and the id of its current version."""
    for message, text, id in changes:
        if message.type == "message" and text != message.content:
            batch = Batch(uow.tx, uow.now)
            traces = quoted_messages.replace(uow.tx, batch, message, text, id)
            batch.save()
            on_traces(uow, list(episodes.with_ids(uow.tx, traces).values()))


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
    return new.id


def _correct_claim(uow: UnitOfWork, old: KnowledgeEntry, content: str) -> str:
    """The new claim is the old one with another value, or what the rules find, or else the whole text as the value."""
    body = FactBody.model_validate(old.body)
    lead = claims.sentence(body.subject, body.predicate, "")
    claim = claims.with_value(old, content)
    if content.lower().startswith(lead.lower()) and (value := content[len(lead) :].strip(" .")):
        claim = claim.model_copy(update={"object": value})
    else:
        now = uow.now
        text = LogEntry(id="", type="message", content=content, timestamp=now, recorded_at=now, stream="")
        claim = _comparable(claim, rules.extract(text).claims)
    if claims.fact_id(old.scope, claim) == old.id:
        return old.id
    id = claims.supersede(uow, old, claim, _ACTOR, "Corrected.", content)
    new = uow.with_ids([id])[id]
    # A bare value reads better as the sentence that the claim makes of it.
    is_bare_value = claim.object == content and len(content.split()) <= 3
    if new.text != content.rstrip(".") and not is_bare_value:
        new.wording = content
    return id


def _comparable(fallback: Claim, found: Sequence[Claim]) -> Claim:
    """The first claim about the same subject or with the same predicate, turned round if its object is that subject."""
    subject, predicate = claims.subject_key(fallback.subject), claims.predicate_key(fallback.predicate)
    for claim in found:
        if claims.subject_key(claim.object) == subject:
            return fallback.model_copy(update={"object": claim.subject})
        if claims.subject_key(claim.subject) == subject or claims.predicate_key(claim.predicate) == predicate:
            return claim
    return fallback
