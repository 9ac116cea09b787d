"""Format 4: scopes of streams and receipts, kinds of episodes, pruned episodes, scheduled facts and retention."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Text, bindparam, column, select, table, text, update

from erstwhile.store.columns import AnyText, Json
from erstwhile.store.migrations.ddl import index
from erstwhile.text.hashing import digest

revision = "0004"
down_revision = "0003"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_SCOPED_RUNS = text("SELECT workspace AS ws, id AS stream, scope, 0 AS scoped FROM runs WHERE scope IS NOT NULL")
_SCOPED_EVENTS = text(
    """SELECT workspace AS ws, stream, count(scope) AS scoped,
    CASE WHEN stream != 'default' AND count(scope) = count(*) AND min(scope) = max(scope) THEN min(scope) END AS scope
    FROM episodes GROUP BY workspace, stream HAVING count(scope) > 0"""
)
_SET_STREAM_SCOPE = text(
    "UPDATE streams SET scope = :scope, scoped_count = :scoped WHERE streams.workspace = :ws AND id = :stream"
)
_SCOPED_NAMES = [
    "SELECT workspace, id AS name, scope FROM streams WHERE scope IS NOT NULL",
    "SELECT workspace, notes.key AS name, scope FROM notes WHERE scope IS NOT NULL AND kind = 'json'",
]
# An appended event may have either event type, but it is stated or from a run, and has no other source.
_SET_RECORD_KINDS = [
    """UPDATE episodes SET record_kind = 'trace'
    WHERE episodes.workspace = :ws AND label = 'trace'
    AND origin != 'stated' AND (source IS NULL OR source != 'run')""",
    """UPDATE episodes SET record_kind = 'lesson_submission'
    WHERE episodes.workspace = :ws AND label = 'learn' AND source = 'task_memory'""",
]

_receipts = table("receipts", column("workspace"), column("request"), column("result", Json), column("scope_hash"))
_THIS_RECEIPT = (_receipts.c.workspace == bindparam("ws"), _receipts.c.request == bindparam("digest"))
_outbox = table("outbox", column("workspace"), column("number"), column("tool"), column("arguments", Json))


def upgrade() -> None:
    for name, added in (("streams", ["scope"]), ("receipts", ["scope_hash"]), ("tombstones", ["pruned", "scope"])):
        for label in added:
            op.add_column(name, Column(label, Text))
            index(f"{name}_by_{label.removesuffix('_hash')}", label, partial=True)
    op.add_column("streams", Column("scoped_count", BigInteger, nullable=False, server_default="0"))
    op.add_column("workspaces", Column("retention", Text))
    op.add_column("episodes", Column("record_kind", Text))
    _set_record_kinds()
    _expand_deletion_receipts()
    _give_streams_their_scopes()
    _give_receipts_their_scopes()
    _widen_waiting_erasures()
    _schedule_future_facts()


def _set_record_kinds() -> None:
    connection = op.get_bind()
    for workspace in connection.scalars(text("SELECT workspace FROM workspaces")).all():
        for statement in _SET_RECORD_KINDS:
            connection.execute(text(statement), {"ws": workspace})


def _expand_deletion_receipts() -> None:
    """Only a deletion left a bare number. Each now holds three: the records, the knowledge, and the total."""
    connection = op.get_bind()
    changes = [
        {"ws": workspace, "digest": request, "result": [result, 0, result]}
        for workspace, request, result, _ in connection.execute(select(_receipts))
        if type(result) is int
    ]
    if changes:
        connection.execute(update(_receipts).where(*_THIS_RECEIPT), changes)


def _give_streams_their_scopes() -> None:
    """A stream whose events all have one scope becomes that scope's, since its title is likely to be about it."""
    connection = op.get_bind()
    for statement in (_SCOPED_RUNS, _SCOPED_EVENTS):
        if rows := [dict(row) for row in connection.execute(statement).mappings()]:
            connection.execute(_SET_STREAM_SCOPE, rows)


def _give_receipts_their_scopes() -> None:
    """The receipts that hold a caller's text are those of a stream and of a JSON document."""
    connection = op.get_bind()
    scopes = {
        (workspace, name): scope
        for statement in _SCOPED_NAMES
        for workspace, name, scope in connection.execute(text(statement).columns(name=AnyText, scope=AnyText))
    }
    changes: list[dict[str, Any]] = []
    for workspace, request, result, _ in connection.execute(select(_receipts)) if scopes else ():
        name = result.get("memory_id", result.get("id")) if isinstance(result, dict) else result
        if isinstance(name, str) and (scope := scopes.get((workspace, name))):
            changes.append({"ws": workspace, "digest": request, "scope_hash": digest(scope)})
    if changes:
        connection.execute(update(_receipts).where(*_THIS_RECEIPT), changes)


def _widen_waiting_erasures() -> None:
    """An erasure that waits for the shared server names no scope, which now means the shared records alone."""
    connection, c = op.get_bind(), _outbox.c
    for workspace, number, _, arguments in connection.execute(select(_outbox).where(c.tool == "memory_forget")).all():
        widen = update(_outbox).where(c.workspace == bindparam("ws"), c.number == number)
        connection.execute(widen.values(arguments=arguments | {"all_scopes": True}), {"ws": workspace})


def _schedule_future_facts() -> None:
    """These were active from the moment that they were learned. The next consolidation works out their rivals."""
    connection = op.get_bind()
    standing = """SELECT workspace, id, updated_at, body FROM knowledge
        WHERE kind = 'fact' AND status IN ('active', 'contested')"""
    future = [
        {"ws": workspace, "id": id}
        for workspace, id, updated_at, body in connection.execute(text(standing))
        if any(
            datetime.fromisoformat(period["valid_from"]) > _EPOCH + timedelta(microseconds=updated_at)
            for period in json.loads(body)["periods"]
        )
    ]
    if future:
        schedule = "UPDATE knowledge SET status = 'scheduled' WHERE knowledge.workspace = :ws AND id = :id"
        connection.execute(text(schedule), future)
