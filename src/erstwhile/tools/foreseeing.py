"""Operations that say what will become of a record: how it fades, and what would go if it were forgotten."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from erstwhile.knowledge.shelf import Shelf
from erstwhile.model.browsing import Curve, Loss, Point
from erstwhile.model.graph import Glimpse, preview
from erstwhile.model.knowledge import KnowledgeEntry
from erstwhile.model.runs import RUN_ID
from erstwhile.model.salience import COMPRESSED_AFTER, COMPRESSED_LEVEL, profile_of, pruned_at, salience
from erstwhile.notes import runs as run_records
from erstwhile.recall.graph import glimpse
from erstwhile.store import episodes, evidence, knowledge, runs, strengths
from erstwhile.tools import erasure, memory, records, rendering
from erstwhile.tools.operation import operation
from erstwhile.tools.session import Session

_POINTS = 80
_HALF_LIVES_AHEAD = 4
_SHOWN = 50
_END = datetime.max.replace(tzinfo=UTC)


class _UndoneError(Exception):
    """Rolls an erasure back."""


@operation("memory_salience", "read", rendering.as_json)
def salience_curve(session: Session, args: memory.Get) -> Curve:
    """Get a record's salience over time, from when it was last reinforced until it levels off or is pruned."""
    now, retention = session.now(), session.config.retention
    with session.read() as tx:
        record = records.find(tx, args.id)
        strength = strengths.at(tx, [record.position])[record.position]
    if is_retracted := isinstance(record, KnowledgeEntry) and record.status == "retracted":
        strength = replace(strength, level=0.0, pinned=False)
    profile, gone = profile_of(strength.category, retention), None if is_retracted else pruned_at(strength, retention)
    ahead = min(profile.half_life, (_END - now) / (_HALF_LIVES_AHEAD + 1)) * _HALF_LIVES_AHEAD
    start, end = min(strength.since, now), max(gone or now + ahead, now + timedelta(hours=1))
    # Consolidation will lower the level of an episode once it is a day old.
    lowered = strength if strength.compressed or strength.frozen_at else replace(strength, level=COMPRESSED_LEVEL)
    moments = sorted({now, *(start + (end - start) * (step / _POINTS) for step in range(_POINTS + 1))})
    states = [lowered if at > now and at - strength.since > COMPRESSED_AFTER else strength for at in moments]
    return Curve(
        points=[Point(at=at, salience=salience(one, retention, at)) for at, one in zip(moments, states, strict=True)],
        half_life_days=profile.half_life / timedelta(days=1),
        floor=profile.floor,
        held=strength.pinned or strength.frozen_at is not None or is_retracted,
        pruned_at=gone,
    )


@operation("memory_forget_preview", "write", rendering.as_json)
def forget_preview(session: Session, args: memory.Get) -> Loss:
    """Show what memory_forget would erase with this id, and what it would weaken. It changes nothing."""
    # The real erasure, so that the two can't disagree.
    with suppress(_UndoneError), session.store.write(session.workspace, session.scopes) as tx:
        shelf = Shelf(tx, session.now())
        erasure.erase_record(session, shelf, args.id)
        raise _UndoneError
    with session.read() as tx:
        gone = _known(knowledge.with_ids(tx, shelf.removed).values())
        supported = {one.record for one in evidence.from_sources(tx, [args.id, *shelf.forgotten])}
        weakened = _known(knowledge.with_ids(tx, supported.difference(shelf.removed)).values())
        family = {run.id for run in run_records.family(tx, [args.id])} if RUN_ID.fullmatch(args.id) else set()
        steps = runs.sightings_of(tx, [*shelf.removed, *shelf.forgotten])
        return Loss(
            episode_count=len(shelf.forgotten),
            episodes=[glimpse(one) for one in episodes.with_ids(tx, shelf.forgotten[:_SHOWN]).values()],
            knowledge_count=len(gone),
            knowledge=gone[:_SHOWN],
            weakened_count=len(weakened),
            weakened=weakened[:_SHOWN],
            runs=len(family),
            steps=sum(run not in family for run, _ in steps),
        )


def _known(entries: Iterable[KnowledgeEntry]) -> list[Glimpse]:
    return [
        Glimpse(id=one.id, type=one.kind, content=preview(one.text), timestamp=one.created_at, author=one.author)
        for one in entries
        if one.status != "candidate"
    ]
