"""The internal operations behind the web UI's pages. Each reads a bounded amount, however large the store is."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

from pydantic import Field

from erstwhile.erasure.eraser import check_writable
from erstwhile.erasure.targets import OneRecord, Plan
from erstwhile.log import reader
from erstwhile.log.reader import parse_cursor
from erstwhile.operations import memory, rendering
from erstwhile.operations.base import operation
from erstwhile.operations.relations import is_named
from erstwhile.operations.session import Session
from erstwhile.records import views
from erstwhile.search.entities import episode_preview
from erstwhile.state import runs as run_records
from erstwhile.state import suspensions
from erstwhile.store import Transaction, episodes, evidence, knowledge, pagination, runs, streams, strengths, tasks
from erstwhile.store.base import batches
from erstwhile.store.orphans import evidence_counts
from erstwhile.types import conventions
from erstwhile.types.base import Arguments, Count, Cursor, Name
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Filters, ScopeArguments
from erstwhile.types.knowledge import KnowledgeEntry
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

_SUMMARY_FIELDS = EpisodeSummary.model_fields.keys() - {"content"}
_STATUS_ORDER = ["todo", "in_progress", "in_review", "blocked", "done", "cancelled"]
_CURVE_POINTS = 80
_HALF_LIVES_AHEAD = 4
_MAX_PREVIEWS = 50
_MAX_ASSIGNEES = 200
_MAX_TIME = datetime.max.replace(tzinfo=UTC)


class _Paged(ScopeArguments):
    cursor: Cursor = None
    limit: Count = 50


class GetActivity(Arguments):
    days: Count | None = Field(None, description="Only the last N days, including today.")


class ListLatest(Filters, _Paged):
    event_type: Name | None = None
    team_id: Name | None = None


class ListStreams(_Paged):
    archived: bool = Field(False, description="The archived streams instead of the active ones.")


class GetBoard(_Paged):
    status: Name | None = Field(None, description='Only this status; "none" for the tickets that have none.')
    assignee: Name | None = None


@operation("memory_activity", "read", rendering.as_json, internal=True, keeps_fixed_scope=True)
def activity(session: Session, args: GetActivity) -> Activity:
    """Count the episodes of each type by the day on which they happened."""
    today = session.now().toordinal()
    with session.read() as tx:
        counts = episodes.counts_by_day(
            tx, *((today - args.days + 1, today) if args.days else (1, date.max.toordinal()))
        )
    return Activity(days=[Day(day=day, types=types) for day, types in counts.items()])


@operation("memory_latest", "read", rendering.as_json, internal=True)
def latest(session: Session, args: ListLatest) -> EpisodeSummaryPage:
    """List the episodes that were stored last, newest first, with the start of each one's text."""
    through = parse_cursor(args.cursor)[0] if args.cursor else None
    with session.read() as tx:
        selection = replace(reader.selection(tx, args), event_type=args.event_type, team_id=args.team_id)
        positions = pagination.positions(tx, selection, through=through, limit=args.limit + 1, from_end=True)[::-1]
        entries = episodes.at(tx, positions[: args.limit])
    return EpisodeSummaryPage(
        episodes=[
            EpisodeSummary(
                content=preview(entries[position].content),
                **{name: getattr(entries[position], name) for name in _SUMMARY_FIELDS},
            )
            for position in positions[: args.limit]
        ],
        next_cursor=str(positions[-1]) if len(positions) > args.limit else None,
    )


@operation("memory_streams", "read", rendering.as_json, internal=True)
def list_streams(session: Session, args: ListStreams) -> StreamPage:
    """List a page of streams, most recently changed first."""
    offset = parse_cursor(args.cursor)[0]
    with session.read() as tx:
        page = streams.with_visible_counts(tx, streams.latest(tx, args.archived, offset, args.limit + 1))
    next_cursor = str(offset + args.limit) if len(page) > args.limit else None
    return StreamPage(streams=page[: args.limit], next_cursor=next_cursor)


@operation("memory_board", "read", rendering.as_json, internal=True)
def board(session: Session, args: GetBoard) -> Board:
    """Count the tickets in each status, and list those of each that changed last, with their histories."""
    offset, columns = parse_cursor(args.cursor)[0], []
    requested = args.status and ("" if args.status == "none" else conventions.task_status(args.status))
    with session.read() as tx:
        selection = reader.selection(tx, Filters())
        assignees = sorted(tasks.current_assignees(tx, selection), key=str.casefold)
        spellings = [name for name in assignees if is_named(name, args.assignee)] if args.assignee else None
        totals = tasks.count_by_status(tx, selection, spellings)
        for status in dict.fromkeys([*_STATUS_ORDER, *sorted(totals)]):
            if status not in totals or requested not in (None, status):
                continue
            tickets = tasks.latest_in_status(tx, status, selection, spellings, offset, args.limit)
            states = tasks.states(tx, selection, tickets)
            columns.append(
                Column(
                    status=status or None,
                    total=totals[status],
                    tasks=tasks.as_tasks(tx, [states[ticket] for ticket in tickets], follow_keys=True),
                    next_cursor=str(offset + args.limit) if offset + args.limit < totals[status] else None,
                )
            )
    return Board(columns=columns, assignees=assignees[:_MAX_ASSIGNEES])


class _RollbackError(Exception):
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
    profile, prune_time = (
        profile_of(strength.category, retention),
        None if is_retracted else pruned_at(strength, retention),
    )
    ahead = min(profile.half_life, (_MAX_TIME - now) / (_HALF_LIVES_AHEAD + 1)) * _HALF_LIVES_AHEAD
    start, end = min(strength.since, now), max(prune_time or now + ahead, now + timedelta(hours=1))
    # Consolidation will lower the level of an episode once it is a day old.
    lowered = strength if strength.compressed or strength.frozen_at else replace(strength, level=COMPRESSED_LEVEL)
    moments = sorted({now, *(start + (end - start) * (step / _CURVE_POINTS) for step in range(_CURVE_POINTS + 1))})
    states = [lowered if at > now and at - strength.since > COMPRESSED_AFTER else strength for at in moments]
    return Curve(
        points=[
            Point(at=at, salience=salience(state, retention, at)) for at, state in zip(moments, states, strict=True)
        ],
        half_life_days=profile.half_life / timedelta(days=1),
        floor=profile.floor,
        held=strength.pinned or strength.frozen_at is not None or is_retracted,
        pruned_at=prune_time,
    )


@operation("memory_forget_preview", "write", rendering.as_json, slow=True, internal=True)
def forget_preview(session: Session, args: memory.Get) -> ForgetPreview:
    """Show what memory_forget would erase with this id, and what it would weaken. It changes nothing."""
    target = OneRecord(args.id)
    with session.read() as tx:
        if (plan := Plan.of(tx, target)).is_large:
            # Knowledge that has sources left is listed as weakened, though it may then have too few to stay.
            forgotten = [id for batch in batches(sorted(plan.episodes)) for id in episodes.ids_at(tx, batch)]
            lost = Counter(row.record for row in evidence.from_sources(tx, forgotten))
            support = {
                id: count for batch in batches(list(lost)) for id, count in evidence_counts(tx, list(batch)).items()
            }
            return _preview(tx, target, forgotten, [id for id in lost if lost[id] == support[id]])
    # Runs the real deletion and rolls it back, so that the preview can't differ from it.
    with suppress(_RollbackError), session.store.write(session.workspace, session.scopes) as tx:
        check_writable(tx, [args.scope], only_adds=False)
        deletion = session.eraser.deletion(tx, session.now())
        target.forget(deletion)
        raise _RollbackError
    with session.read() as tx:
        return _preview(tx, target, [episode.id for episode in deletion.episodes], deletion.uow.removed)


def _preview(tx: Transaction, target: OneRecord, forgotten: list[str], removed: list[str]) -> ForgetPreview:
    supported = {row.record for row in evidence.from_sources(tx, [target.id, *forgotten])}
    erased, weakened = (_knowledge_previews(tx, ids) for ids in (removed, supported.difference(removed)))
    family = {run.id for run in target.runs(tx)}
    containing = runs.steps_containing(tx, [*removed, *forgotten, *family, target.id])
    copies = {
        (run, step.number): suspensions.is_call(step)
        for run, step in run_records.copies(tx, [(run, number) for run, number in containing if run not in family])
    }
    incomplete = sorted({*family, *(run for (run, _), is_call in copies.items() if is_call)})
    cancelled = [
        run for run in suspensions.waiting_for(tx, incomplete) if run.id not in family and run.scope in tx.scopes.owned
    ]
    shown = episodes.with_ids(tx, forgotten[:_MAX_PREVIEWS]).values()
    return ForgetPreview(
        episode_count=len(forgotten),
        episodes=[episode_preview(episode) for episode in shown if episode.scope in tx.scopes],
        knowledge_count=len(erased),
        knowledge=erased[:_MAX_PREVIEWS],
        weakened_count=len(weakened),
        weakened=weakened[:_MAX_PREVIEWS],
        runs=len(family),
        steps=len(copies),
        cancelled_count=len(cancelled),
        cancelled=cancelled[:_MAX_PREVIEWS],
    )


def _knowledge_previews(tx: Transaction, ids: Iterable[str]) -> list[RecordPreview]:
    entries = knowledge.with_ids(tx, ids).values()
    return [record_preview(entry) for entry in entries if entry.status != "candidate" and entry.scope in tx.scopes]


def record_preview(record: LogEntry | KnowledgeEntry) -> RecordPreview:
    if isinstance(record, LogEntry):
        return episode_preview(record)
    return RecordPreview(
        id=record.id, type=record.kind, content=preview(record.text), timestamp=record.created_at, author=record.author
    )
