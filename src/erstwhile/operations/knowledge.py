"""The tools for what is learned: consolidating, reading facts, and correcting knowledge."""

import time
from datetime import datetime
from typing import Self

from pydantic import Field, model_validator

from erstwhile.knowledge import consolidation, revisions
from erstwhile.knowledge.consolidation import Consolidation
from erstwhile.knowledge.facts import claims, during
from erstwhile.log.reader import parse_cursor
from erstwhile.operations import rendering
from erstwhile.operations.base import operation
from erstwhile.operations.session import Session, Write
from erstwhile.records import unit_of_work, views
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, knowledge, strengths
from erstwhile.types.base import Count, Cursor, Name, Text, Time
from erstwhile.types.consolidation import Consolidated
from erstwhile.types.episodes import EpisodeDetail
from erstwhile.types.filters import ScopeArguments
from erstwhile.types.knowledge import INDEXED_STATUSES, Fact, FactPage

_READ_AT_ONCE = 500


class Consolidate(Write):
    dry_run: bool = Field(False, description="Report what would happen, and change nothing.")
    if_due: bool = Field(False, description="Do nothing unless the schedule calls for a run.")
    seconds: float | None = Field(None, gt=0, description="Stop after about this long; the next run goes on.")


class ListFacts(ScopeArguments):
    subject: Name | None = None
    predicate: Name | None = None
    as_of: Time | None = Field(None, description="The facts that held at this time (ISO 8601). Default: now.")
    cursor: Cursor = None
    limit: Count = 100


class Revise(Write, ScopeArguments):
    id: Name
    action: revisions.Action = Field(
        description="supersede: a fact has a new value from now on. contest: it is in doubt. retract: it was wrong. "
        "restore: undo a contest or retraction. reword: change its text alone."
    )
    object: Name | None = Field(None, description="The new value, for supersede.")
    content: Text | None = Field(None, max_length=10_000, description="The new text, for reword.")
    rationale: str = Field("", max_length=2000, description="Why, for the audit trail.")
    actor: Name = Field("caller", description="Who, for the audit trail.")

    @model_validator(mode="after")
    def _fits_the_action(self) -> Self:
        for name, action in (("object", "supersede"), ("content", "reword")):
            if (getattr(self, name) is None) == (self.action == action):
                raise ValueError(f"{name} is required for {action}, and is for nothing else")
        return self


class Pin(Write, ScopeArguments):
    id: Name
    pinned: bool = True


@operation("memory_facts", "read", rendering.facts, finds=("facts",))
def facts(session: Session, args: ListFacts) -> FactPage:
    """List the facts that hold now, or held at as_of, with their confidence, periods and sources. A fact is a claim
    that was stated, or found in two episodes, and has been consolidated."""
    wanted = {
        "subject": args.subject and claims.subject_key(args.subject),
        "predicate": args.predicate and claims.predicate_key(args.predicate),
    }
    after = parse_cursor(args.cursor)[0]
    found: list[Fact] = []
    with session.read() as tx:
        viewer = session.viewer(tx)
        statuses = [*INDEXED_STATUSES, "superseded"]
        while entries := knowledge.page(tx, after, _READ_AT_ONCE, kinds=["fact"], statuses=statuses, **wanted):
            for entry in entries:
                if period := entry.period_at(args.as_of or viewer.now):
                    if len(found) == args.limit:
                        return FactPage(facts=found, next_cursor=str(after))
                    found.append(during(viewer.view(entry, Fact), period))
                after = entry.position
        waiting = 0 if found else strengths.count_unconsolidated(tx)
    notices = [f"{waiting:,} newer episodes wait for consolidation; memory_consolidate reads them now."] * bool(waiting)
    return FactPage(facts=found, next_cursor=None, notices=notices)


@operation("memory_consolidate", "write", rendering.consolidated, slow=True)
def consolidate(session: Session, args: Consolidate) -> Consolidated:
    """Turn new episodes and traces into facts, competences and plans now, and prune what has faded. This also happens
    by itself, on a schedule."""
    now, config = session.now(), session.config
    deadline = time.monotonic() + (args.seconds or float("inf"))
    run = Consolidation(session.store, session.workspace, config.retention, now, session.worker.open, deadline)
    if args.dry_run:
        return run.dry()
    if (earlier := session.receipt(args)) is not None:
        return Consolidated(**earlier)
    summary = run.whole(
        (lambda tx: consolidation.is_due(tx, config.consolidation_interval, now)) if args.if_due else None
    )
    return Consolidated(**session.write(args, lambda *_: summary.model_dump())) if args.request_id else summary


@operation("memory_revise", "write", rendering.detail)
def revise(session: Session, args: Revise) -> EpisodeDetail:
    """Correct a fact or other knowledge by its id, and get the record that then stands. Nothing is overwritten: the
    change goes into its audit trail."""

    def correct(tx: Transaction, now: datetime) -> str:
        shelf = UnitOfWork(tx, now)
        (entry,) = shelf.take([views.get(tx, views.find_owned(tx, args.id).id)])
        if entry.status != entry.status_at(now):
            claims.refresh(shelf, [entry])
        if args.object is not None:
            return claims.supersede(shelf, entry, args.object, args.actor, args.rationale)
        if args.content is not None:
            revisions.reword(shelf, entry, args.content, args.actor, args.rationale)
        else:
            revisions.rule(shelf, entry, args.action, args.actor, args.rationale)
        return entry.id

    id = session.write(args, correct)
    with session.read() as tx:
        return session.detail(tx, id)


@operation("memory_pin", "write", rendering.detail)
def pin(session: Session, args: Pin) -> EpisodeDetail:
    """Pin an episode or a piece of knowledge, so that it never fades or is pruned. With pinned false, let it go."""

    def set_pin(tx: Transaction, now: datetime) -> None:
        shelf = UnitOfWork(tx, now)
        unit_of_work.pin(shelf, views.find_owned(tx, args.id), args.pinned)
        shelf.save()

    session.write(args, set_pin)
    with session.read() as tx:
        return session.detail(tx, args.id)
