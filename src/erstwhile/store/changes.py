"""What a watcher reads on behalf of all its followers. The statements span workspaces, and each reads one table."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import ColumnElement, Table, bindparam, select

from erstwhile.store.base import IN_LIST, WORKSPACE, Store, Transaction, batches
from erstwhile.store.schema import api_keys, episodes, streams, workspaces

# A workspace, and the id of something in it.
Named = tuple[str, str]

_col = episodes.c
_ENDS = select(workspaces.c.workspace, workspaces.c.last_position).where(workspaces.c.workspace.in_(IN_LIST))
_ADDED = (
    select(_col.stream, _col.scope, _col.label, _col.author, _col.team_id)
    .where(_col.workspace == WORKSPACE, _col.position > bindparam("after"), _col.position <= bindparam("through"))
    .distinct()
)
_NAMES_PER_STATEMENT = 250


class Added(NamedTuple):
    """The fields of a new episode that decide who may be waiting for it."""

    stream: str
    scope: str | None
    event_type: str
    author: str | None
    team_id: str | None


def log_ends(store: Store, names: Collection[str]) -> dict[str, int]:
    """The last position of each of these workspaces."""
    with store.connect(write=False, snapshot=False) as connection:
        rows = [row for batch in batches(sorted(names)) for row in connection.execute(_ENDS, {"in_list": batch})]
    return dict.fromkeys(names, 0) | {row[0]: row[1] for row in rows}


def added(tx: Transaction, after: int, through: int) -> list[Added]:
    return [Added(*row) for row in tx.fetch(_ADDED, after=after, through=through)]


def active_streams(store: Store, names: Collection[Named]) -> set[Named]:
    return _existing(store, streams, names, streams.c.archived.is_(False))


def valid_keys(store: Store, names: Collection[Named]) -> set[Named]:
    return _existing(store, api_keys, names, api_keys.c.revoked_at.is_(None))


def _existing(store: Store, table: Table, names: Collection[Named], condition: ColumnElement[bool]) -> set[Named]:
    found: set[Named] = set()
    for batch in batches(sorted(names), _NAMES_PER_STATEMENT):
        named = (table.c.workspace.in_({name[0] for name in batch}), table.c.id.in_({name[1] for name in batch}))
        with store.connect(write=False, snapshot=False) as connection:
            rows = connection.execute(select(table.c.workspace, table.c.id).where(*named, condition))
            found.update((row[0], row[1]) for row in rows)
    return found.intersection(names)
