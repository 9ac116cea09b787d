"""Operations for people who look through a memory: bounded listings, provenance and previews.

Each reads a bounded part, however large the store is.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import Annotated

from pydantic import Field

from erstwhile.log import reader
from erstwhile.log.reader import parse_cursor
from erstwhile.operations import memory, rendering
from erstwhile.operations.base import operation
from erstwhile.operations.session import Session
from erstwhile.records import registry, views
from erstwhile.search.entities import episode_preview
from erstwhile.state import runs as run_records
from erstwhile.store import episodes, evidence, knowledge, pagination, runs, streams, strengths, tasks
from erstwhile.types import conventions
from erstwhile.types.base import Arguments, Count, Cursor, Name, OneOrMany
from erstwhile.types.consolidation import KnowledgePage
from erstwhile.types.episodes import KNOWLEDGE_KINDS, KnowledgeKind
from erstwhile.types.filters import Filters, ScopeArguments
from erstwhile.types.knowledge import Knowledge, KnowledgeEntry, KnowledgeStatus, SourcePage
from erstwhile.types.runs import RUN_ID
from erstwhile.types.salience import COMPRESSED_AFTER, COMPRESSED_LEVEL, profile_of, pruned_at, salience
from erstwhile.types.search import (
    Activity,
    Board,
    Column,
    Curve,
    Day,
    EpisodeSummary,
    EpisodeSummaryPage,
    ForgetPreview,
    Point,
    RecordPreview,
    StreamPage,
    preview,
)


class _KnowledgePaged(ScopeArguments):
    cursor: Cursor = None
    limit: Count = 100


class ListKnowledge(_KnowledgePaged):
    type: Annotated[list[KnowledgeKind], OneOrMany] | None = Field(None, description="Any of these kinds.")
    status: Annotated[list[KnowledgeStatus], OneOrMany] | None = Field(
        None, description="Default: active or contested."
    )
    newest: bool = Field(False, description="Start from the newest instead of the oldest.")


class ListSources(_KnowledgePaged):
    id: Name


@operation("memory_knowledge", "read", rendering.page, finds=tuple(kind.plural for kind in registry.kinds()))
def list_knowledge(session: Session, args: ListKnowledge) -> KnowledgePage:
    """List facts, competences, plans and lessons, in the order in which they first had support."""
    session.refresh_lessons()
    statuses = args.status or ["active", "contested"]
    with session.read() as tx:
        at, kinds = parse_cursor(args.cursor)[0], args.type
        found = (
            knowledge.newest(tx, at, args.limit + 1, kinds=kinds or KNOWLEDGE_KINDS, statuses=statuses)
            if args.newest
            else knowledge.page(tx, at, args.limit + 1, kinds=kinds, statuses=statuses)
        )
        viewer, shown = session.viewer(tx), found[: args.limit]
        lists = {
            kind.plural: [viewer.view(entry, Knowledge) for entry in shown if entry.kind == kind.name]
            for kind in registry.kinds()
        }
    next_cursor = str(shown[-1].position) if len(found) > args.limit else None
    return KnowledgePage.model_validate({**lists, "next_cursor": next_cursor})


@operation("memory_sources", "read", rendering.sources)
def list_sources(session: Session, args: ListSources) -> SourcePage:
    """List the episodes that a piece of knowledge rests on, newest first, and say which have been pruned."""
    skipped = parse_cursor(args.cursor)[0]
    with session.read() as tx:
        found = views.sources(tx, views.get(tx, views.find_record(tx, args.id).id), skipped, args.limit + 1)
    return SourcePage(
        sources=found[: args.limit], next_cursor=str(skipped + args.limit) if len(found) > args.limit else None
    )


_AS_STORED = EpisodeSummary.model_fields.keys() - {"content"}
_USUAL_ORDER = ["todo", "in_progress", "in_review", "blocked", "done", "cancelled"]


class _Paged(ScopeArguments):
    cursor: Cursor = None
    limit: Count = 50


class GetActivity(Arguments):
    days: Count | None = Field(None, description="Only today and the days before it, so many in all.")


class ListLatest(Filters, _Paged):
    event_type: Name | None = None
    team_id: Name | None = None


class ListStreams(_Paged):
    archived: bool = Field(False, description="The archived streams instead of the active ones.")


class GetBoard(_Paged):
    status: Name | None = Field(None, description='Only this status; "none" for the tickets that have none.')


@operation("memory_activity", "read", rendering.as_json, internal=True)
def activity(session: Session, args: GetActivity) -> Activity:
    """Count the episodes of each type by the day on which they happened."""
    today = session.now().toordinal()
    with session.read() as tx:
        found = episodes.counts_by_day(
            tx, *((today - args.days + 1, today) if args.days else (1, date.max.toordinal()))
        )
    return Activity(days=[Day(day=day, types=types) for day, types in found.items()])


@operation("memory_latest", "read", rendering.as_json, internal=True)
def latest(session: Session, args: ListLatest) -> EpisodeSummaryPage:
    """List the episodes that were stored last, newest first, with the start of each one's text."""
    through = parse_cursor(args.cursor)[0] if args.cursor else None
    with session.read() as tx:
        selection = replace(reader.selection(tx, args), event_type=args.event_type, team_id=args.team_id)
        found = pagination.positions(tx, selection, through=through, limit=args.limit + 1, from_end=True)[::-1]
        entries = episodes.at(tx, found[: args.limit])
    return EpisodeSummaryPage(
        episodes=[
            EpisodeSummary(
                content=preview(entries[at].content), **{name: getattr(entries[at], name) for name in _AS_STORED}
            )
            for at in found[: args.limit]
        ],
        next_cursor=str(found[-1]) if len(found) > args.limit else None,
    )


@operation("memory_streams", "read", rendering.as_json, internal=True)
def list_streams(session: Session, args: ListStreams) -> StreamPage:
    """List streams a page at a time, the one that changed last first."""
    skipped = parse_cursor(args.cursor)[0]
    with session.read() as tx:
        found = streams.with_visible_counts(tx, streams.latest(tx, args.archived, skipped, args.limit + 1))
    more = str(skipped + args.limit) if len(found) > args.limit else None
    return StreamPage(streams=found[: args.limit], next_cursor=more)


@operation("memory_board", "read", rendering.as_json, internal=True)
def board(session: Session, args: GetBoard) -> Board:
    """Count the tickets in each status, and list those of each that changed last, with their histories."""
    skipped, columns = parse_cursor(args.cursor)[0], []
    wanted = args.status and ("" if args.status == "none" else conventions.task_status(args.status))
    with session.read() as tx:
        selection = reader.selection(tx, Filters())
        totals = tasks.count_by_status(tx, selection)
        for status in dict.fromkeys([*_USUAL_ORDER, *sorted(totals)]):
            if status not in totals or wanted not in (None, status):
                continue
            tickets = tasks.latest_in_status(tx, status, selection, skipped, args.limit)
            states = tasks.states(tx, selection, tickets)
            ends = {one.position for state in states.values() for one in (state.first, state.latest)}
            texts = {position: entry.content for position, entry in episodes.at(tx, ends).items()}
            columns.append(
                Column(
                    status=status or None,
                    total=totals[status],
                    tasks=[states[ticket].as_task(texts) for ticket in tickets],
                    next_cursor=str(skipped + args.limit) if skipped + args.limit < totals[status] else None,
                )
            )
    return Board(columns=columns)


_POINTS = 80
_HALF_LIVES_AHEAD = 4
_SHOWN = 50
_END = datetime.max.replace(tzinfo=UTC)


class _UndoneError(Exception):
    """Rolls an erasure back."""


@operation("memory_salience", "read", rendering.as_json, internal=True)
def salience_curve(session: Session, args: memory.Get) -> Curve:
    """Get a record's salience over time, from when it was last reinforced until it levels off or is pruned."""
    now, retention = session.now(), session.config.retention
    with session.read() as tx:
        record = views.find_record(tx, args.id)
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


@operation("memory_forget_preview", "write", rendering.as_json, internal=True)
def forget_preview(session: Session, args: memory.Get) -> ForgetPreview:
    """Show what memory_forget would erase with this id, and what it would weaken. It changes nothing."""
    # The real erasure, so that the two can't disagree.
    with suppress(_UndoneError), session.store.write(session.workspace, session.scopes) as tx:
        deletion = session.deletion(tx, session.now())
        deletion.forget_record(args.id)
        raise _UndoneError
    removed, forgotten = deletion.work.removed, [episode.id for episode in deletion.episodes]
    with session.read() as tx:
        gone = _known(knowledge.with_ids(tx, removed).values())
        supported = {one.record for one in evidence.from_sources(tx, [args.id, *forgotten])}
        weakened = _known(knowledge.with_ids(tx, supported.difference(removed)).values())
        family = {run.id for run in run_records.family(tx, [args.id])} if RUN_ID.fullmatch(args.id) else set()
        steps = runs.steps_containing(tx, [*removed, *forgotten])
        return ForgetPreview(
            episode_count=len(forgotten),
            episodes=[episode_preview(one) for one in episodes.with_ids(tx, forgotten[:_SHOWN]).values()],
            knowledge_count=len(gone),
            knowledge=gone[:_SHOWN],
            weakened_count=len(weakened),
            weakened=weakened[:_SHOWN],
            runs=len(family),
            steps=sum(run not in family for run, _ in steps),
        )


def _known(entries: Iterable[KnowledgeEntry]) -> list[RecordPreview]:
    return [
        RecordPreview(id=one.id, type=one.kind, content=preview(one.text), timestamp=one.created_at, author=one.author)
        for one in entries
        if one.status != "candidate"
    ]
