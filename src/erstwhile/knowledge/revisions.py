"""Corrections that a caller makes to knowledge."""

from typing import Literal

from erstwhile.errors import ConflictError, InvalidError
from erstwhile.knowledge.facts import claims
from erstwhile.log import writer
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import episodes, strengths
from erstwhile.types.episodes import Claim, NewEpisode
from erstwhile.types.knowledge import FactBody, KnowledgeEntry, Moment

Action = Literal["supersede", "contest", "retract", "restore", "reword"]


def reword(shelf: UnitOfWork, entry: KnowledgeEntry, text: str, actor: str, reason: str) -> None:
    shelf.note(entry, "revise", f"{reason} It read: {entry.text}".strip(), actor)
    entry.wording = text
    shelf.save()


def rule(shelf: UnitOfWork, entry: KnowledgeEntry, action: Action, actor: str, reason: str) -> None:
    """Contests, retracts or restores a record."""
    if action == "contest" and not entry.stands:
        raise ConflictError(f"{entry.id} is {entry.status}, so there is nothing to contest")
    if action == "restore":
        entry.retracted = entry.contested = None
    elif action == "retract":
        entry.retracted = _after_its_evidence(shelf, entry)
    else:
        entry.contested = _after_its_evidence(shelf, entry)
    shelf.note(entry, action, reason, actor)
    if entry.kind == "fact":
        claims.refresh(shelf, [entry])
    else:
        entry.status = entry.ruled_status
    shelf.save()


def supersede(shelf: UnitOfWork, old: KnowledgeEntry, value: str, actor: str, reason: str) -> str:
    """Ends a fact's period, and states its new value in the log. Returns the id of the fact that takes its place."""
    if old.kind != "fact":
        raise InvalidError(f"only a fact can be superseded; reword or retract this {old.kind}")
    if not old.stands:
        raise ConflictError(f"{old.id} is {old.status}; supersede the fact that holds now")
    body = FactBody.model_validate(old.body)
    claim = Claim(subject=body.subject, predicate=body.predicate, object=value, exclusive=old.exclusive or None)
    new_id = claims.fact_id(old.scope, claim)
    if new_id == old.id:
        raise InvalidError("object is the value that the fact has already")
    if body.last[0] > shelf.now:
        raise ConflictError(f"{old.id} has support dated in the future; retract it, and remember the new value")
    kept = {"author": old.author, "tags": old.tags, "metadata": old.metadata, "scope": old.scope}
    episode = NewEpisode.model_validate(
        {"content": claims.sentence(body.subject, body.predicate, value), "source": "revision", "claims": [claim]}
        | kept
    )
    (entry,) = episodes.with_ids(shelf.tx, writer.remember(shelf.tx, [episode], shelf.now)).values()
    ends = [*body.ends, ((entry.timestamp, entry.position), new_id)]
    old.body = body.model_copy(update={"ends": ends}).model_dump(mode="json")
    shelf.note(old, "supersede", f"{reason} Its place is taken by {new_id}.".strip(), actor)
    claims.learn(shelf, [(entry, [claim])])
    new = shelf.with_ids([new_id])[new_id]
    new.body = new.body | {"replaces": old.id}
    claims.refresh(shelf, [new])
    shelf.save()
    strengths.change(shelf.tx, [entry.position], consolidated=True)
    return new_id


def _after_its_evidence(shelf: UnitOfWork, entry: KnowledgeEntry) -> Moment:
    now = (shelf.now, shelf.tx.state.last_position)
    return max(now, FactBody.model_validate(entry.body).last) if entry.kind == "fact" else now
