"""What each task episode says of its ticket. Replaced versions stay, because they are its history."""

from collections.abc import Collection, Sequence

from sqlalchemy import delete, insert, select

from erstwhile.model import conventions
from erstwhile.model.episodes import LogEntry
from erstwhile.model.filters import Selection
from erstwhile.model.tasks import TaskUpdate, TicketState, ticket_states
from erstwhile.store.base import WORKSPACE, Transaction, batches
from erstwhile.store.schema import episodes, task_updates
from erstwhile.store.selecting import conditions

_c = task_updates.c
_INSERT = insert(task_updates)
_UPDATES = select(
    _c.position, _c.ticket, _c.ticket_id, _c.status, _c.assignee, episodes.c.id, episodes.c.timestamp, episodes.c.scope
).where(_c.workspace == episodes.c.workspace, _c.position == episodes.c.position)


def add(tx: Transaction, entries: Sequence[LogEntry]) -> None:
    tx.insert(_INSERT, [_row(entry) for entry in entries if entry.type == "task"])


def _row(entry: LogEntry) -> dict[str, object]:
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
        tx.run(delete(task_updates).where(_c.workspace == WORKSPACE, _c.position.in_(some)))


def states(tx: Transaction, selection: Selection, tickets: Collection[str] | None = None) -> dict[str, TicketState]:
    """The state of these tickets, or of all, by the selected episodes."""
    selected = _UPDATES.where(*conditions(selection))
    statements = (
        [selected] if tickets is None else [selected.where(_c.ticket.in_(some)) for some in batches(list(tickets))]
    )
    return ticket_states(TaskUpdate(*row) for statement in statements for row in tx.run(statement))
