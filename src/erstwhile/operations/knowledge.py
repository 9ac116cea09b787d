"""The tools for knowledge: consolidating, reading facts, revising and pinning."""

import time
from datetime import datetime
from typing import Self

from pydantic import Field, model_validator

from erstwhile.errors import ConflictError
from erstwhile.knowledge import consolidation, corrections
from erstwhile.knowledge.consolidation import Consolidation
from erstwhile.knowledge.facts import claims, in_period, listing
from erstwhile.log.reader import parse_cursor
from erstwhile.operations import rendering
from erstwhile.operations.base import operation
from erstwhile.operations.session import AuthoredWrite, Session, Write
from erstwhile.records import registry, unit_of_work, views
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, strengths
from erstwhile.types.base import Count, Cursor, Name, Text, Time
from erstwhile.types.consolidation import Consolidated
from erstwhile.types.episodes import EpisodeDetail
from erstwhile.types.filters import ScopeArguments
from erstwhile.types.knowledge import Action, Fact, FactPage, KnowledgeEntry


class Consolidate(Write):
    dry_run: bool = Field(False, description="Report what would happen, and change nothing.")
    if_due: bool = Field(False, description="Run only if the schedule says it is due.")
    seconds: float | None = Field(None, gt=0, description="Stop after about this long; the next run resumes.")


class ListFacts(ScopeArguments):
    subject: Name | None = None
    predicate: Name | None = None
    as_of: Time | None = Field(None, description="The facts that held at this time (ISO 8601). Default: now.")
    cursor: Cursor = None
    limit: Count = 100


class Revise(AuthoredWrite, ScopeArguments):
    id: Name
    action: Action = Field(
        description="supersede: a fact has a new value from now on. contest: it is in doubt. retract: it was wrong. "
        "restore: undo a contest or retraction. reword: change only its text."
    )
    object: Name | None = Field(None, description="The new value, for supersede.")
    content: Text | None = Field(None, max_length=10_000, description="The new text, for reword.")
    rationale: str = Field("", max_length=2000, description="Why, for the audit trail.")
    actor: Name = Field("caller", description="Who, for the audit trail.")

    @model_validator(mode="after")
    def _check_action(self) -> Self:
        for name, action in (("object", "supersede"), ("content", "reword")):
            if (getattr(self, name) is None) == (self.action == action):
                raise ValueError(f"{name} is required for {action}, and is not allowed with any other action")
        return self


class Pin(Write, ScopeArguments):
    id: Name
    pinned: bool = True


@operation("memory_facts", "read", rendering.facts, match_fields=("facts",))
def facts(session: Session, args: ListFacts) -> FactPage:
    """List the facts that hold now, or held at as_of, with their confidence, periods and sources. A fact is a claim
    that was stated, or found in two episodes, and has been consolidated."""
    after = parse_cursor(args.cursor)[0]
    matches: list[Fact] = []
    with session.read() as tx:
        viewer = session.viewer(tx)
        for entry in listing.matching(tx, args.subject, args.predicate, after):
            if period := entry.period_at(args.as_of or viewer.now):
                if len(matches) == args.limit:
                    return FactPage(facts=matches, next_cursor=str(after))
                matches.append(in_period(viewer.view(entry, Fact), period))
            after = entry.position
        unconsolidated = 0 if matches else strengths.count_unconsolidated(tx)
    notices = [
        f"{unconsolidated:,} newer episodes are not consolidated yet; memory_consolidate reads them now."
    ] * bool(unconsolidated)
    return FactPage(facts=matches, next_cursor=None, notices=notices)


@operation("memory_consolidate", "write", rendering.consolidated, slow=True)
def consolidate(session: Session, args: Consolidate) -> Consolidated:
    """Turn new episodes and traces into facts, competences and plans now, and prune what has faded. This also happens
    automatically, on a schedule."""
    now, config = session.now(), session.config
    deadline = time.monotonic() + (args.seconds or float("inf"))
    consolidator = Consolidation(session.store, session.workspace, config.retention, now, session.worker.open, deadline)
    if args.dry_run:
        return consolidator.dry_run()
    if (earlier := session.receipt(args)) is not None:
        return Consolidated(**earlier)
    if not args.if_due:
        session.eraser.finish_all(session.workspace)
    summary = consolidator.run(
        (lambda tx: consolidation.is_due(tx, config.consolidation_interval, now)) if args.if_due else None
    )
    return Consolidated(**session.write(args, lambda *_: summary.model_dump())) if args.request_id else summary


@operation("memory_revise", "write", rendering.detail)
def revise(session: Session, args: Revise) -> EpisodeDetail:
    """Correct a fact or other knowledge by its id, and get the current record. Nothing is overwritten: the change
    goes into its audit trail."""

    def correct(tx: Transaction, now: datetime) -> str:
        uow = UnitOfWork(tx, now)
        (entry,) = uow.track([views.get(tx, views.find_owned(tx, args.id).id)])
        if entry.status != entry.status_at(now):
            claims.refresh(uow, [entry])
        # A model's wording must not pass for the user's, so it makes a new version.
        if entry.statement_kind and (text := args.object or (args.content if args.by_model else None)):
            return corrections.correct(
                uow, entry, text, session.config.limits, session.task_memory.absorb, by_model=args.by_model
            )
        if args.object is not None:
            return claims.supersede(uow, entry, claims.with_value(entry, args.object), args.actor, args.rationale)
        if args.content is not None:
            corrections.reword(uow, entry, args.content, args.actor, args.rationale)
        else:
            change_status(uow, entry, args.action, args.actor, args.rationale)
        uow.save()
        return entry.id

    id = session.write(args, correct)
    with session.read() as tx:
        return session.detail(tx, id)


def change_status(uow: UnitOfWork, entry: KnowledgeEntry, action: Action, actor: str, reason: str) -> None:
    """Contests, retracts or restores a record."""
    if action == "contest" and not entry.is_in_effect:
        raise ConflictError(f"{entry.id} is {entry.status}, so there is nothing to contest")
    kind = registry.kind_of(entry.kind)
    moment = kind.revised_at(entry, (uow.now, uow.tx.state.last_position))
    if action == "restore":
        entry.retracted = entry.contested = None
    elif action == "retract":
        entry.retracted = moment
    else:
        entry.contested = moment
    uow.audit(entry, action, reason, actor)
    kind.update_status(uow, entry)


@operation("memory_pin", "write", rendering.detail)
def pin(session: Session, args: Pin) -> EpisodeDetail:
    """Pin an episode or a knowledge record, so that it never fades or is pruned. With pinned false, unpin it."""

    def set_pin(tx: Transaction, now: datetime) -> None:
        uow = UnitOfWork(tx, now)
        unit_of_work.pin(uow, views.find_owned(tx, args.id), args.pinned)
        uow.save()

    session.write(args, set_pin)
    with session.read() as tx:
        return session.detail(tx, args.id)
