"""Erasures in progress, the marks on their records, and the note that a store has yet to be scrubbed."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    BigInteger,
    BindParameter,
    Integer,
    bindparam,
    case,
    cast,
    delete,
    insert,
    literal,
    select,
    update,
)

from erstwhile.store import schema
from erstwhile.store.base import WORKSPACE, Store, Transaction, batches
from erstwhile.store.episodes import DAY
from erstwhile.store.schema import episodes, erasure_marks, erasures, knowledge, receipts, workspaces
from erstwhile.text.hashing import digest
from erstwhile.types.filters import Scopes

# What is to be done with a marked knowledge record. Until then it is hidden, because it may quote a source.
Fate = Literal["forget", "rebuild"]

# As long as the receipt that names the erasure.
_RETENTION = timedelta(days=7)

_col, _mark = erasures.c, erasure_marks.c
_IN_WORKSPACE = _col.workspace == WORKSPACE
_ALL = select(_col.id, _col.scope, _col.ended_at, _col.body).where(_IN_WORKSPACE)
_OF_ERASURE = (_mark.workspace == WORKSPACE, _mark.erasure == bindparam("of"))
_NEWEST_MARKS = select(_mark.position).where(*_OF_ERASURE).order_by(_mark.position.desc()).limit(bindparam("max_rows"))
_MARKED_EPISODES = _NEWEST_MARKS.where(_mark.stream.is_not(None))
_MARKED_KNOWLEDGE = _NEWEST_MARKS.where(_mark.stream.is_(None), _mark.type == bindparam("fate"))
_ERASURE = cast(bindparam("of"), _mark.erasure.type)
# Written into the statement, because passing thousands of parameters would take most of the time under the lock.
_POSITIONS: BindParameter[Any] = bindparam("positions", type_=BigInteger, expanding=True, literal_execute=True)
_MARKED_AMONG = select(_mark.position).where(*_OF_ERASURE, _mark.position.in_(_POSITIONS))
_MARK_EPISODES = insert(erasure_marks).from_select(
    ["workspace", "position", "erasure", "stream", "scoped", "day", "type"],
    select(
        episodes.c.workspace,
        episodes.c.position,
        _ERASURE,
        episodes.c.stream,
        case((episodes.c.scope.is_(None), literal(0, Integer)), else_=literal(1, Integer)),
        DAY,
        episodes.c.type,
    ).where(episodes.c.workspace == WORKSPACE, episodes.c.position.in_(_POSITIONS)),
)
_MARK_KNOWLEDGE = insert(erasure_marks).from_select(
    ["workspace", "position", "erasure", "type"],
    select(knowledge.c.workspace, knowledge.c.position, _ERASURE, cast(bindparam("fate"), _mark.type.type)).where(
        knowledge.c.workspace == WORKSPACE,
        knowledge.c.position.in_(_POSITIONS),
    ),
)
_UNFINISHED = select(workspaces.c.workspace, workspaces.c.open_erasures, workspaces.c.unscrubbed).where(
    (workspaces.c.open_erasures > 0) | (workspaces.c.unscrubbed != 0)
)


@dataclass
class Erasure:
    id: str
    # The scopes of the call that began it.
    scopes: Scopes
    is_whole_scope: bool = False
    # Streams to remove once their events are gone.
    streams: list[str] = field(default_factory=list)
    # How many episodes and knowledge records it has erased so far.
    episodes: int = 0
    knowledge: int = 0
    ended_at: datetime | None = None


def _columns(erasure: Erasure) -> dict[str, Any]:
    body: dict[str, Any] = {"episodes": erasure.episodes, "knowledge": erasure.knowledge}
    if erasure.ended_at:
        return {"scope": None, "ended_at": erasure.ended_at, "body": body}
    body |= {"scope": erasure.scopes.name, "all_scopes": erasure.scopes.is_all, "streams": erasure.streams}
    return {"scope": erasure.scopes.name if erasure.is_whole_scope else None, "ended_at": None, "body": body}


def _erasure(id: str, scope: str | None, ended_at: datetime | None, body: dict[str, Any]) -> Erasure:
    scopes = Scopes(body.get("scope"), is_all=body.get("all_scopes", False))
    return Erasure(id, scopes, bool(scope), body.get("streams", []), body["episodes"], body["knowledge"], ended_at)


def add(tx: Transaction, erasure: Erasure, now: datetime) -> None:
    tx.run(delete(erasures).where(_IN_WORKSPACE, _col.ended_at < now - _RETENTION))
    tx.insert(erasures, [{"id": erasure.id, **_columns(erasure)}])
    tx.state.open_erasures += 1
    _note_view_change(tx)


def save(tx: Transaction, erasure: Erasure) -> None:
    tx.run(update(erasures).where(_IN_WORKSPACE, _col.id == erasure.id).values(_columns(erasure)))
    if erasure.ended_at:
        tx.state.open_erasures -= 1
        _note_view_change(tx)


def _note_view_change(tx: Transaction) -> None:
    """Makes every process read its cached lessons and sketches again."""
    tx.state.last_lesson += 1
    tx.state.last_sketch += 1


def find(tx: Transaction, id: str) -> Erasure | None:
    row = tx.run(_ALL.where(_col.id == id)).first()
    return _erasure(*row) if row else None


def in_progress(tx: Transaction) -> list[Erasure]:
    return [_erasure(*row) for row in tx.run(_ALL.where(_col.ended_at.is_(None)))] if tx.state.open_erasures else []


def mark_episodes(tx: Transaction, erasure: str, positions: Collection[int]) -> None:
    for batch in batches(sorted(positions)):
        tx.run(_MARK_EPISODES, of=erasure, positions=batch)


def mark_knowledge(tx: Transaction, erasure: str, positions: Collection[int], fate: Fate) -> None:
    """A record that the erasure has already marked keeps its fate."""
    for batch in batches(sorted(positions)):
        marked = tx.scalars(_MARKED_AMONG, of=erasure, positions=batch)
        if new := sorted(set(batch).difference(marked)):
            tx.run(_MARK_KNOWLEDGE, of=erasure, fate=fate, positions=new)


def marked_episodes(tx: Transaction, erasure: str, limit: int) -> list[int]:
    """Newest first."""
    return tx.scalars(_MARKED_EPISODES, of=erasure, max_rows=limit)


def marked_knowledge(tx: Transaction, erasure: str, fate: Fate, limit: int) -> list[int]:
    return tx.scalars(_MARKED_KNOWLEDGE, of=erasure, fate=fate, max_rows=limit)


def unmark(tx: Transaction, erasure: str, positions: Collection[int]) -> None:
    tx.run(delete(erasure_marks).where(*_OF_ERASURE, _mark.position.in_(positions)), of=erasure)


def scope_exceeds(tx: Transaction, scope: str, rows: int) -> bool:
    """Whether a scope has more than this many rows in a table other than `episodes`."""
    tables = (knowledge, schema.notes, schema.runs, schema.streams, schema.tombstones)
    owned = [*((table, table.c.scope == scope) for table in tables), (receipts, receipts.c.scope_hash == digest(scope))]
    return any(
        tx.scalars(select(table.c.workspace).where(table.c.workspace == WORKSPACE, is_owned).offset(rows).limit(1))
        for table, is_owned in owned
    )


def note_unscrubbed(tx: Transaction) -> None:
    """The value is random, so that a scrub can tell whether more was erased while it ran."""
    tx.state.unscrubbed = 1 + secrets.randbits(62)


class Unfinished(NamedTuple):
    open_erasures: int
    unscrubbed: int


def unfinished(store: Store) -> dict[str, Unfinished]:
    """The workspaces that have an erasure in progress, or erased bytes that have yet to be scrubbed."""
    with store.connect(write=False, snapshot=False) as connection:
        return {workspace: Unfinished(*counters) for workspace, *counters in connection.execute(_UNFINISHED)}
