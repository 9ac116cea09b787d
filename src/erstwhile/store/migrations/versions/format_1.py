"""Format 1: the log, its indexes, the queue and keys."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Integer, Text

from erstwhile.store.columns import HalfVector, Terms
from erstwhile.store.migrations.ddl import index, table

revision = "0001"
down_revision = None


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
    table(
        "workspaces",
        [],
        {"number": Integer}
        | dict.fromkeys(["last_stream", "last_position", "last_passage", "passages", "passage_length"], BigInteger)
        | {"model?": Text, "dimensions?": Integer, "generation": Integer, "last_change": BigInteger},
    )
    table(
        "streams",
        ["id"],
        {"id": Text, "number": BigInteger, "title": Text, "swarm_id?": Text}
        | {"created_at": BigInteger, "updated_at": BigInteger, "archived": Boolean, "event_count": BigInteger},
    )
    index("streams_by_state", "archived")
    table(
        "episodes",
        ["position"],
        {"position": BigInteger}
        | dict.fromkeys(["id", "stream", "type", "origin", "scope?", "source?", "author?", "channel?"], Text)
        | {"label": Text, "team_id?": Text, "timestamp": BigInteger, "recorded_at": BigInteger}
        | {"key_hash?": Text, "identity?": Text, "pinned": Boolean, "replaced_by?": Text}
        | dict.fromkeys(["event_type?", "key?", "tags", "claims", "metadata", "payload?", "content"], Text),
    )
    index("episodes_by_id", "id", unique=True)
    index("episodes_by_stream", "stream", "position")
    index("episodes_by_label", "stream", "label", "position")
    index("episodes_by_time", "stream", "timestamp")
    index("episodes_by_author", "author", "stream", "position", partial=True)
    index("episodes_by_team", "team_id", "stream", "position", partial=True)
    index("episodes_by_scope", "scope", "position", partial=True)
    index("episodes_by_key", "key_hash", "position", partial=True)
    index("episodes_by_identity", "identity", partial=True)
    table("facets", ["position", "facet"], {"position": BigInteger, "facet": BigInteger, "stream": Text}, rowid=False)
    index("facets_by_value", "facet", "stream", "position")


def _indexes() -> None:
    table(
        "passages",
        ["id"],
        {"id": BigInteger, "position": BigInteger, "start": Integer, "stop": Integer, "length": Integer}
        | {"heading": Text, "conversation?": BigInteger, "slot?": BigInteger, "traits": Text, "terms": Terms},
    )
    index("passages_by_conversation", "conversation", "position", "id", partial=True)
    index("passages_by_slot", "slot", partial=True)
    table(
        "task_updates",
        ["position"],
        {"position": BigInteger, "ticket": Text, "ticket_id": Text, "status?": Text, "assignee?": Text},
    )
    index("task_updates_by_ticket", "ticket")
    table("extractions", ["position"], {"position": BigInteger, "found": Text})
    table("mentions", ["position", "entity"], dict.fromkeys(["position", "entity", "topic"], BigInteger), rowid=False)
    index("mentions_by_entity", "entity", "position")
    index("mentions_by_topic", "topic", "position")
    index("passages_by_episode", "position", "id")
    table(
        "vectors",
        ["passage"],
        {"passage": BigInteger, "model": Text, "dimensions": Integer, "change": BigInteger, "embedding": HalfVector},
    )


def _bookkeeping() -> None:
    table(
        "jobs",
        ["kind", "position"],
        {"kind": Text, "position": BigInteger, "due": BigInteger, "lease?": Text, "attempts": Integer, "error?": Text},
        rowid=False,
    )
    table("receipts", ["request"], {"request": Text, "fingerprint": Text, "written_at": BigInteger, "result?": Text})
    index("receipts_by_age", "written_at")
    table("tombstones", ["digest"], {"digest": Text}, rowid=False)
    table(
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
    index("vectors_by_change", "change")
    table("vector_removals", ["change", "passage"], {"change": BigInteger, "passage": BigInteger}, rowid=False)
