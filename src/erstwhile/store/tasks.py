"""Ticket updates from task episodes, and each ticket's state. Replaced versions are kept as the ticket's history."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import ColumnElement, delete, func, select

from erstwhile.store.base import IN_LIST, WORKSPACE, Transaction, batches
from erstwhile.store.filters import any_scoped, conditions, has_filters, in_active_stream, in_scopes
from erstwhile.store.schema import episodes, task_updates
from erstwhile.store.schema import tickets as ticket_table
from erstwhile.text.terms import fold
from erstwhile.types import conventions
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Selection
from erstwhile.types.search import Task, TaskUpdate, TicketState, ticket_states

_FIRST_PAGE_SIZE = 32

_col, _ticket = task_updates.c, ticket_table.c
_UPDATES = select(
    _col.position,
    _col.ticket,
    _col.ticket_id,
    _col.status,
    _col.assignee,
    episodes.c.id,
    episodes.c.timestamp,
    episodes.c.scope,
).where(_col.workspace == episodes.c.workspace, _col.position == episodes.c.position)
_CONTENTS = select(episodes.c.position, episodes.c.content).where(
    episodes.c.workspace == WORKSPACE, episodes.c.position.in_(IN_LIST)
)


def add(tx: Transaction, entries: Sequence[LogEntry]) -> None:
    if rows := [update_of(entry) for entry in entries if entry.type == "task"]:
        tx.insert(task_updates, rows)
        _save_states(tx, {str(row["ticket"]) for row in rows})


def update_of(entry: LogEntry) -> dict[str, object]:
    status = conventions.first_text(entry, "status")
    return {
        "position": entry.position,
        "ticket": conventions.ticket_group(entry),
        "ticket_id": conventions.ticket_id(entry),
        "status": status and conventions.task_status(status),
        "assignee": conventions.first_text(entry, "assignee") or ("" if "assignee" in entry.metadata else None),
    }


def remove(tx: Transaction, positions: Sequence[int]) -> None:
    for batch in batches(positions):
        where = (_col.workspace == WORKSPACE, _col.position.in_(batch))
        if changed := set(tx.scalars(select(_col.ticket).where(*where))):
            tx.run(delete(task_updates).where(*where))
            _save_states(tx, changed)


def _save_states(tx: Transaction, tickets: Collection[str]) -> None:
    """Recomputes and stores the current state of these tickets."""
    for batch in batches(list(tickets)):
        current = states(tx, Selection(), batch)
        latest = episodes.c.position.in_([state.latest.position for state in current.values()])
        statement = select(episodes.c.position, episodes.c.stream).where(episodes.c.workspace == WORKSPACE, latest)
        streams = tx.pairs(statement)
        tx.delete_among(_ticket.ticket, batch)
        rows = [
            {"ticket": ticket, "status": state.now.status or "", "assignee": state.now.assignee or ""}
            | {"updated_at": state.latest.timestamp, "stream": streams[state.latest.position]}
            for ticket, state in current.items()
        ]
        tx.insert(ticket_table, rows)


def _visibility(selection: Selection) -> list[ColumnElement[bool]]:
    where = [_ticket.workspace == WORKSPACE]
    if selection.hides_archived:
        where.append(in_active_stream(ticket_table))
    if visible := in_scopes(episodes, selection.scopes):
        where.append(
            _UPDATES.where(_col.workspace == _ticket.workspace, _col.ticket == _ticket.ticket, *visible).exists()
        )
    return where


def _on_board(selection: Selection, assigned_to: Sequence[str] | None) -> list[ColumnElement[bool]]:
    return [*_visibility(selection), *([] if assigned_to is None else [_ticket.assignee.in_(assigned_to)])]


def current_assignees(tx: Transaction, selection: Selection) -> list[str]:
    return tx.scalars(select(_ticket.assignee).where(*_visibility(selection), _ticket.assignee != "").distinct())


def count_by_status(tx: Transaction, selection: Selection, assigned_to: Sequence[str] | None = None) -> dict[str, int]:
    counted = select(_ticket.status, func.count()).where(*_on_board(selection, assigned_to)).group_by(_ticket.status)
    return tx.pairs(counted)


def latest_in_status(
    tx: Transaction, status: str, selection: Selection, assigned_to: Sequence[str] | None, skipped: int, limit: int
) -> list[str]:
    statement = select(_ticket.ticket).where(*_on_board(selection, assigned_to), _ticket.status == status)
    newest = statement.order_by(_ticket.updated_at.desc(), _ticket.ticket.desc())
    return tx.scalars(newest.limit(limit).offset(skipped))


@dataclass(frozen=True)
class Criteria:
    """Conditions on a ticket's current status and assignee, and on the time of one of its updates."""

    statuses: Sequence[str]
    # An empty name stands for no assignee, and no names for anyone.
    assignees: Sequence[str]
    since: datetime | None
    until: datetime | None


def statuses_in_use(tx: Transaction) -> list[str]:
    """The current statuses of the workspace's tickets, in every scope."""
    return tx.scalars(select(_ticket.status).where(_ticket.workspace == WORKSPACE).distinct())


def assignees(tx: Transaction, selection: Selection) -> list[str]:
    """Everyone to whom a ticket that the call may see has been assigned."""
    visible = in_scopes(episodes, selection.scopes)
    statement = _UPDATES.with_only_columns(_col.assignee).where(*visible) if visible else select(_col.assignee)
    return tx.scalars(statement.where(_col.workspace == WORKSPACE, _col.assignee != "").distinct())


def by_last_update(
    tx: Transaction, selection: Selection, criteria: Criteria, *, newest_first: bool
) -> Iterator[TicketState]:
    """The states of the tickets that may meet the criteria, by the selected episodes. The caller checks each."""
    if has_filters(selection):
        # The stored states are those after every update, which the filters may leave out.
        every = states(tx, selection).values()
        yield from sorted(
            every, key=lambda state: (state.latest.timestamp, state.latest.position), reverse=newest_first
        )
        return
    statement = select(_ticket.ticket).where(*_visibility(selection), _ticket.status.in_(criteria.statuses))
    updates = _UPDATES.where(_col.workspace == _ticket.workspace, _col.ticket == _ticket.ticket)
    if criteria.assignees:
        statement = statement.where(_ticket.assignee.in_(criteria.assignees))
    if criteria.since:
        statement = statement.where(_ticket.updated_at >= criteria.since)
    if criteria.until:
        early = updates.where(episodes.c.timestamp <= criteria.until, _col.status.in_(criteria.statuses))
        statement = statement.where(early.exists())
    order = (_ticket.updated_at.desc(), _ticket.ticket.desc()) if newest_first else (_ticket.updated_at, _ticket.ticket)
    skipped, size = 0, _FIRST_PAGE_SIZE
    while page := tx.scalars(statement.order_by(*order).limit(size).offset(skipped)):
        found = states(tx, replace(selection, types=None), page)
        yield from (found[ticket] for ticket in page if ticket in found)
        if len(page) < size:
            return
        skipped, size = skipped + size, 8 * size


def with_ids(tx: Transaction, folded_ids: Collection[str]) -> set[str]:
    """The tickets that the call's scopes may have under these ids."""
    if tx.scopes.is_all and any_scoped(tx):
        # A ticket's key depends on its scope.
        rows = tx.run(select(_col.ticket, _col.ticket_id).where(_col.workspace == WORKSPACE))
        return {ticket for ticket, id in rows if fold(id) in folded_ids}
    return {conventions.ticket_key(scope, id) for scope in (tx.scopes.name, None) for id in folded_ids}


def states(tx: Transaction, selection: Selection, tickets: Collection[str] | None = None) -> dict[str, TicketState]:
    """The state of these tickets, or of all, by the selected episodes."""
    selected = _UPDATES.where(*conditions(selection))
    # By position, or SQLite reads every episode when the selection has types.
    own = task_updates.alias()
    positions = select(own.c.position).where(own.c.workspace == WORKSPACE)
    of_tickets = (positions.where(own.c.ticket.in_(batch)) for batch in batches(list(tickets or ())))
    statements = [selected] if tickets is None else [selected.where(episodes.c.position.in_(at)) for at in of_tickets]
    return ticket_states(TaskUpdate(*row) for statement in statements for row in tx.run(statement))


def as_tasks(tx: Transaction, listed: Sequence[TicketState], *, follow_keys: bool = False) -> list[Task]:
    """A ticket's title is the latest one in its metadata, or else the first line of its first episode.

    With `follow_keys`, that line is taken from the episode's current version.
    """
    titles, openings = dict[str, str](), dict[str, tuple[str | None, int]]()
    described = _UPDATES.with_only_columns(_col.ticket, _col.position, episodes.c.key_hash, episodes.c.metadata)
    in_order = described.where(_col.workspace == WORKSPACE).order_by(episodes.c.timestamp, _col.position)
    for batch in batches([state.first.ticket for state in listed]):
        for ticket, position, key, metadata in tx.run(in_order.where(_col.ticket.in_(batch))):
            if title := conventions.texts(metadata.get("title")):
                titles[ticket] = title[0]
            if ticket not in openings or (follow_keys and key and key == openings[ticket][0]):
                openings[ticket] = key, position
    needed = {state.latest.position for state in listed} | {position for _, position in openings.values()}
    texts = {row[0]: row[1] for row in tx.fetch_among(_CONTENTS, needed)}
    first_lines = {ticket: texts[position].strip().partition("\n")[0] for ticket, (_, position) in openings.items()}
    titles = first_lines | titles
    return [state.as_task(titles[state.first.ticket], texts[state.latest.position]) for state in listed]
