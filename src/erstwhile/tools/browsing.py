"""Operations for people who look through a memory. Each reads a bounded part, however large the store is."""

from dataclasses import replace
from datetime import date

from pydantic import Field

from erstwhile.log import reading
from erstwhile.log.reading import parse_cursor
from erstwhile.model import conventions
from erstwhile.model.browsing import Activity, Board, Brief, BriefPage, Column, Day, StreamPage
from erstwhile.model.fields import Arguments, Count, Cursor, Name
from erstwhile.model.filters import Filters
from erstwhile.model.graph import preview
from erstwhile.model.scopes import ScopeArguments
from erstwhile.store import episodes, streams, tallies, tasks, walking
from erstwhile.tools import rendering
from erstwhile.tools.operation import operation
from erstwhile.tools.session import Session

_AS_STORED = Brief.model_fields.keys() - {"content"}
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


@operation("memory_activity", "read", rendering.as_json)
def activity(session: Session, args: GetActivity) -> Activity:
    """Count the episodes of each type by the day on which they happened."""
    today = session.now().toordinal()
    with session.read() as tx:
        found = tallies.by_day(tx, *((today - args.days + 1, today) if args.days else (1, date.max.toordinal())))
    return Activity(days=[Day(day=day, types=types) for day, types in found.items()])


@operation("memory_latest", "read", rendering.as_json)
def latest(session: Session, args: ListLatest) -> BriefPage:
    """List the episodes that were stored last, newest first, with the start of each one's text."""
    through = parse_cursor(args.cursor)[0] if args.cursor else None
    with session.read() as tx:
        selection = replace(reading.selection(tx, args), event_type=args.event_type, team_id=args.team_id)
        found = walking.positions(tx, selection, through=through, limit=args.limit + 1, from_end=True)[::-1]
        entries = episodes.at(tx, found[: args.limit])
    return BriefPage(
        episodes=[
            Brief(content=preview(entries[at].content), **{name: getattr(entries[at], name) for name in _AS_STORED})
            for at in found[: args.limit]
        ],
        next_cursor=str(found[-1]) if len(found) > args.limit else None,
    )


@operation("memory_streams", "read", rendering.as_json)
def list_streams(session: Session, args: ListStreams) -> StreamPage:
    """List streams a page at a time, the one that changed last first."""
    skipped = parse_cursor(args.cursor)[0]
    with session.read() as tx:
        found = streams.with_visible_counts(tx, streams.latest(tx, args.archived, skipped, args.limit + 1))
    more = str(skipped + args.limit) if len(found) > args.limit else None
    return StreamPage(streams=found[: args.limit], next_cursor=more)


@operation("memory_board", "read", rendering.as_json)
def board(session: Session, args: GetBoard) -> Board:
    """Count the tickets in each status, and list those of each that changed last, with their histories."""
    skipped, columns = parse_cursor(args.cursor)[0], []
    wanted = args.status and ("" if args.status == "none" else conventions.task_status(args.status))
    with session.read() as tx:
        selection = reading.selection(tx, Filters())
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
