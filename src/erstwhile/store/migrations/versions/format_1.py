"""Format 1: the log, its indexes, the queue and keys."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Integer, PrimaryKeyConstraint, Text, text

from erstwhile.store.columns import HalfVector, Terms

revision = "0001"
down_revision = None


def _table(name: str, key: list[str], required: dict[str, Any], *, rowid: bool = True) -> None:
    """A column whose name ends in `?` may be null."""
    columns = [Column(label.rstrip("?"), kind, nullable=label.endswith("?")) for label, kind in required.items()]
    workspace: Column[str] = Column("workspace", Text, nullable=False)
    op.create_table(name, workspace, *columns, PrimaryKeyConstraint("workspace", *key), sqlite_with_rowid=rowid)


def _index(name: str, *columns: str, unique: bool = False, partial: bool = False) -> None:
    where = text(f"{columns[0]} IS NOT NULL") if partial else None
    table = name.partition("_by_")[0]
    op.create_index(name, table, ["workspace", *columns], unique=unique, sqlite_where=where, postgresql_where=where)


def upgrade() -> None:
    _log()
    _indexes()
    _bookkeeping()
    if op.get_bind().dialect.name == "sqlite":
        _sqlite_search()
    else:
        # Every search reads the list of pending entries, so it is kept short.
        op.execute("CREATE INDEX passages_by_term ON passages USING gin (terms) WITH (gin_pending_list_limit = 256)")


def _log() -> None:
    _table(
        "workspaces",
        [],
        {"number": Integer}
        | dict.fromkeys(["last_stream", "last_position", "last_passage", "passages", "passage_length"], BigInteger)
        | {"model?": Text, "dimensions?": Integer, "generation": Integer, "last_change": BigInteger},
    )
    _table(
        "streams",
        ["id"],
        {"id": Text, "number": BigInteger, "title": Text, "swarm_id?": Text}
        | {"created_at": BigInteger, "updated_at": BigInteger, "archived": Boolean, "event_count": BigInteger},
    )
    _index("streams_by_state", "archived")
    _table(
        "episodes",
        ["position"],
        {"position": BigInteger}
        | dict.fromkeys(["id", "stream", "type", "origin", "scope?", "source?", "author?", "channel?"], Text)
        | {"label": Text, "team_id?": Text, "timestamp": BigInteger, "recorded_at": BigInteger}
        | {"key_hash?": Text, "identity?": Text, "pinned": Boolean, "replaced_by?": Text}
        | dict.fromkeys(["event_type?", "key?", "tags", "claims", "metadata", "payload?", "content"], Text),
    )
    _index("episodes_by_id", "id", unique=True)
    _index("episodes_by_stream", "stream", "position")
    _index("episodes_by_label", "stream", "label", "position")
    _index("episodes_by_time", "stream", "timestamp")
    _index("episodes_by_author", "author", "stream", "position", partial=True)
    _index("episodes_by_team", "team_id", "stream", "position", partial=True)
    _index("episodes_by_scope", "scope", "position", partial=True)
    _index("episodes_by_key", "key_hash", "position", partial=True)
    _index("episodes_by_identity", "identity", partial=True)
    _table("facets", ["position", "facet"], {"position": BigInteger, "facet": BigInteger, "stream": Text}, rowid=False)
    _index("facets_by_value", "facet", "stream", "position")


def _indexes() -> None:
    _table(
        "passages",
        ["id"],
        {"id": BigInteger, "position": BigInteger, "start": Integer, "stop": Integer, "length": Integer}
        | {"heading": Text, "conversation?": BigInteger, "slot?": BigInteger, "traits": Text, "terms": Terms},
    )
    _index("passages_by_conversation", "conversation", "position", "id", partial=True)
    _index("passages_by_slot", "slot", partial=True)
    _table(
        "task_updates",
        ["position"],
        {"position": BigInteger, "ticket": Text, "ticket_id": Text, "status?": Text, "assignee?": Text},
    )
    _index("task_updates_by_ticket", "ticket")
    _table("extractions", ["position"], {"position": BigInteger, "found": Text})
    _table("mentions", ["position", "entity"], dict.fromkeys(["position", "entity", "topic"], BigInteger), rowid=False)
    _index("mentions_by_entity", "entity", "position")
    _index("mentions_by_topic", "topic", "position")
    _index("passages_by_episode", "position", "id")
    _table(
        "vectors",
        ["passage"],
        {"passage": BigInteger, "model": Text, "dimensions": Integer, "change": BigInteger, "embedding": HalfVector},
    )


def _bookkeeping() -> None:
    _table(
        "jobs",
        ["kind", "position"],
        {"kind": Text, "position": BigInteger, "due": BigInteger, "lease?": Text, "attempts": Integer, "error?": Text},
        rowid=False,
    )
    _table("receipts", ["request"], {"request": Text, "fingerprint": Text, "written_at": BigInteger, "result?": Text})
    _index("receipts_by_age", "written_at")
    _table("tombstones", ["digest"], {"digest": Text}, rowid=False)
    _table(
        "api_keys",
        ["id"],
        {
            "id": Text,
            "name?": Text,
            "permission": Text,
            "hash": Text,
            "created_at": BigInteger,
            "revoked_at?": BigInteger,
        },
    )


def _sqlite_search() -> None:
    op.execute(
        """CREATE VIRTUAL TABLE search USING fts5(terms, content='', tokenize="ascii tokenchars '-_./\\:@+#'")"""
    )
    op.execute("CREATE VIRTUAL TABLE search_terms USING fts5vocab(search, row)")
    _index("vectors_by_change", "change")
    _table("vector_removals", ["change", "passage"], {"change": BigInteger, "passage": BigInteger}, rowid=False)
