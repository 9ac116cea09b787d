"""The index rows of some records as they are stored, to hold against what the records call for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Table, delete, select

from erstwhile.model.episodes import LogEntry
from erstwhile.model.filters import Selection
from erstwhile.store import schema, tasks
from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.schema import episodes, facets, knowledge, task_updates, tickets

Rows = defaultdict[int, set[tuple[Any, ...]]]


def positions_after(tx: Transaction, after: int, limit: int) -> list[int]:
    """The next positions that an episode or a piece of knowledge holds."""
    found: list[int] = []
    for c in (episodes.c, knowledge.c):
        later = select(c.position).where(c.workspace == WORKSPACE, c.position > after)
        found += tx.run(later.order_by(c.position).limit(limit)).scalars()
    return sorted(found)[:limit]


def _rows(tx: Transaction, table: Table, positions: Sequence[int], *names: str) -> Rows:
    statement = select(table.c.position, *(table.c[name] for name in names))
    found: Rows = defaultdict(set)
    for row in tx.run(statement.where(table.c.workspace == WORKSPACE, table.c.position.in_(positions))):
        found[row[0]].add(tuple(row[1:]))
    return found


def facets_at(tx: Transaction, positions: Sequence[int]) -> Rows:
    return _rows(tx, facets, positions, "facet", "stream")


def mentions_at(tx: Transaction, positions: Sequence[int]) -> Rows:
    return _rows(tx, schema.mentions, positions, "entity")


def replace_facets(tx: Transaction, wanted: Mapping[int, set[tuple[int, str]]]) -> None:
    tx.run(delete(facets).where(facets.c.workspace == WORKSPACE, facets.c.position.in_(wanted)))
    rows = [{"position": at, "facet": facet, "stream": stream} for at, own in wanted.items() for facet, stream in own]
    tx.insert(facets, rows)


def wrong_tasks(tx: Transaction, entries: Sequence[LogEntry]) -> list[int]:
    """The positions of those task episodes whose update, or whose ticket's standing, is missing or wrong."""
    wanted = {entry.position: tasks.update_of(entry) for entry in entries if entry.type == "task"}
    if not wanted:
        return []
    names = ("ticket", "ticket_id", "status", "assignee")
    stored = _rows(tx, task_updates, list(wanted), *names)
    own = {str(row["ticket"]) for row in wanted.values()}
    listed = select(tickets.c.ticket, tickets.c.status, tickets.c.updated_at).where(tickets.c.workspace == WORKSPACE)
    standings = {row[0]: (row[1], row[2]) for row in tx.run(listed.where(tickets.c.ticket.in_(own)))}
    settled = {
        ticket
        for ticket, state in tasks.states(tx, Selection(), own).items()
        if standings.get(ticket) == (state.now.status or "", state.latest.timestamp)
    }
    return [
        at
        for at, row in wanted.items()
        if stored[at] != {tuple(row[name] for name in names)} or row["ticket"] not in settled
    ]
