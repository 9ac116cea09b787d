"""What each task episode says of its ticket. Replaced versions stay, because they are its history."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, delete, func, select

from erstwhile.store.base import WORKSPACE, Transaction, batches
from erstwhile.store.filters import conditions, in_scopes
from erstwhile.store.schema import episodes, task_updates
from erstwhile.store.schema import tickets as standings
from erstwhile.types import conventions
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Selection
from erstwhile.types.search import TaskUpdate, TicketState, ticket_states

_c, _s = task_updates.c, standings.c
_UPDATES = select(
    _c.position, _c.ticket, _c.ticket_id, _c.status, _c.assignee, episodes.c.id, episodes.c.timestamp, episodes.c.scope
).where(_c.workspace == episodes.c.workspace, _c.position == episodes.c.position)


def add(tx: Transaction, entries: Sequence[LogEntry]) -> None:
    rows = [update_of(entry) for entry in entries if entry.type == "task"]
    tx.insert(task_updates, rows)
    _settle(tx, {str(row["ticket"]) for row in rows})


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
    for some in batches(positions):
        these = (_c.workspace == WORKSPACE, _c.position.in_(some))
        if changed := set(tx.run(select(_c.ticket).where(*these)).scalars()):
            tx.run(delete(task_updates).where(*these))
            _settle(tx, changed)


def _settle(tx: Transaction, tickets: Collection[str]) -> None:
    """Writes down where these tickets stand now."""
    for some in batches(list(tickets)):
        found = states(tx, Selection(), some)
        latest = episodes.c.position.in_([state.latest.position for state in found.values()])
        own = select(episodes.c.position, episodes.c.stream).where(episodes.c.workspace == WORKSPACE, latest)
        streams = {row[0]: row[1] for row in tx.run(own)}
        tx.run(delete(standings).where(_s.workspace == WORKSPACE, _s.ticket.in_(some)))
        rows = [
            {"ticket": ticket, "status": state.now.status or ""}
            | {"updated_at": state.latest.timestamp, "stream": streams[state.latest.position]}
            for ticket, state in found.items()
        ]
        tx.insert(standings, rows)


def _shown(selection: Selection) -> list[ColumnElement[bool]]:
    found = [_s.workspace == WORKSPACE]
    if selection.hidden_streams:
        found.append(_s.stream.not_in(selection.hidden_streams))
    if visible := in_scopes(episodes, selection.scopes):
        found.append(_UPDATES.where(_c.workspace == _s.workspace, _c.ticket == _s.ticket, *visible).exists())
    return found


def count_by_status(tx: Transaction, selection: Selection) -> dict[str, int]:
    counted = select(_s.status, func.count()).where(*_shown(selection)).group_by(_s.status)
    return {row[0]: row[1] for row in tx.run(counted)}


def latest_in_status(tx: Transaction, status: str, selection: Selection, skipped: int, limit: int) -> list[str]:
    statement = select(_s.ticket).where(*_shown(selection), _s.status == status)
    newest = statement.order_by(_s.updated_at.desc(), _s.ticket.desc())
    return list(tx.run(newest.limit(limit).offset(skipped)).scalars())


def states(tx: Transaction, selection: Selection, tickets: Collection[str] | None = None) -> dict[str, TicketState]:
    """The state of these tickets, or of all, by the selected episodes."""
    selected = _UPDATES.where(*conditions(selection))
    statements = (
        [selected] if tickets is None else [selected.where(_c.ticket.in_(some)) for some in batches(list(tickets))]
    )
    return ticket_states(TaskUpdate(*row) for statement in statements for row in tx.run(statement))
