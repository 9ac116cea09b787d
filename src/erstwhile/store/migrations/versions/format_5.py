"""Format 5: statements, UTC offsets, languages, blocks, and indexes of names, facts' terms and pinned records.

Episodes are read again.
"""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Integer, LargeBinary, Text, column, false, text

from erstwhile.store.columns import SortedText
from erstwhile.store.migrations.ddl import index, table

revision = "0005"
down_revision = "0004"

# The job itself decides which of these are users' turns.
_QUEUE_MESSAGES = text(
    """INSERT INTO jobs (workspace, kind, position, due, attempts)
    SELECT workspace, 'profile', position, 0, 0 FROM episodes
    WHERE episodes.workspace = :ws AND type = 'message' AND replaced_by IS NULL AND event_type IS NULL
    AND (scope IS NOT NULL OR lower(author) IN ('user', 'human') OR metadata LIKE '%"role"%')"""
)
# For an episode that has an extraction, the job adds to it and calls no language model.
_QUEUE_EXTRACTED = text(
    """INSERT INTO jobs (workspace, kind, position, due, attempts)
    SELECT workspace, 'extract', position, 0, 0 FROM extractions WHERE extractions.workspace = :ws
    ON CONFLICT DO NOTHING"""
)
# The job itself decides which of these are in another language than English.
_QUEUE_INDEXED = text(
    """INSERT INTO jobs (workspace, kind, position, due, attempts)
    SELECT DISTINCT workspace, 'stem', position, 0, 0 FROM passages WHERE passages.workspace = :ws"""
)
# Consolidation adds only the evidence that is missing, so revisions and pins are kept.
READ_AGAIN = text(
    """UPDATE strengths SET consolidated = false WHERE strengths.workspace = :ws AND position IN (
    SELECT position FROM episodes WHERE episodes.workspace = :ws AND replaced_by IS NULL
    AND (record_kind = 'trace' AND payload LIKE '%"command"%' OR event_type IS NULL
    AND type IN ('message', 'document', 'decision', 'observation') AND coalesce(source, '') <> 'revision'))"""
)
_ASSIGN_TICKETS = text(
    """UPDATE tickets SET assignee = coalesce((SELECT t.assignee FROM task_updates AS t
    JOIN episodes AS e ON e.workspace = t.workspace AND e.position = t.position
    WHERE t.workspace = tickets.workspace AND t.ticket = tickets.ticket AND t.assignee IS NOT NULL
    ORDER BY e.timestamp DESC, t.position DESC LIMIT 1), '') WHERE tickets.workspace = :ws"""
)
_COUNT_TERMS = text(
    """INSERT INTO term_counts (workspace, term, frequency)
    SELECT :ws, term, count(*) FROM (SELECT DISTINCT id, unnest(terms) COLLATE "C" AS term FROM passages
    WHERE passages.workspace = :ws) AS pairs GROUP BY term"""
)
_NOTE_COUNTED = text("UPDATE workspaces SET last_counted = last_passage WHERE workspaces.workspace = :ws")


def upgrade() -> None:
    op.add_column("episodes", Column("by_model", Boolean, nullable=False, server_default=false()))
    op.add_column("episodes", Column("utc_offset", Integer))
    op.add_column("workspaces", Column("languages", Text, nullable=False, server_default=""))
    is_pinned = column("pinned").is_(True)
    for name in ("episodes", "knowledge"):
        columns = ["workspace", "pinned", "scope", "position"]
        op.create_index(f"{name}_pinned", name, columns, sqlite_where=is_pinned, postgresql_where=is_pinned)
    names = {"position": BigInteger, "word": BigInteger, "spelling": Text, "scope_hash": BigInteger}
    table("person_names", ["position", "word", "spelling"], names, rowid=False)
    index("person_names_by_word", "word", "scope_hash", "spelling", "position")
    table("knowledge_terms", ["position", "term"], {"position": BigInteger, "term": BigInteger}, rowid=False)
    index("knowledge_terms_by_term", "term", "position")
    op.add_column("workspaces", Column("open_erasures", Integer, nullable=False, server_default="0"))
    op.add_column("workspaces", Column("unscrubbed", BigInteger, nullable=False, server_default="0"))
    op.add_column("api_keys", Column("scope", Text))
    op.add_column("notes", Column("run_id", Text))
    op.add_column("notes", Column("run_agent", Text))
    op.add_column("runs", Column("suspended_at", BigInteger))
    op.add_column("runs", Column("due_at", BigInteger))
    has_source = text("length(source) > 0")
    columns = ["workspace", "source"]
    op.create_index("episodes_by_source", "episodes", columns, sqlite_where=has_source, postgresql_where=has_source)
    index("runs_by_due", "due_at", partial=True)
    op.add_column("runs", Column("waiting_since", BigInteger))
    waits = text("waiting_since IS NOT NULL")
    op.create_index("runs_waiting", "runs", ["workspace", "number"], sqlite_where=waits, postgresql_where=waits)
    op.drop_index("runs_by_scope", "runs")
    index("runs_by_scope", "scope", "number", partial=True)
    was_suspended = text("suspended_at IS NOT NULL")
    columns = ["workspace", "scope", "suspended_at"]
    op.create_index("runs_by_suspension", "runs", columns, sqlite_where=was_suspended, postgresql_where=was_suspended)
    index("streams_by_number", "number")
    _assignees()
    index("api_keys_by_scope", "scope", partial=True)
    table("erasures", ["id"], {"id": Text, "scope?": Text, "ended_at?": BigInteger, "body": Text})
    counted = {"stream?": Text, "scoped?": Integer, "day?": Integer, "type?": Text}
    table("erasure_marks", ["position", "erasure"], {"position": BigInteger, "erasure": Text, **counted}, rowid=False)
    connection = op.get_bind()
    is_sqlite, is_shared = connection.dialect.name == "sqlite", text("scope IS NULL")
    op.add_column("workspaces", Column("last_counted", BigInteger, nullable=False, server_default="0"))
    table("term_counts", ["term"], {"term": SortedText, "frequency": BigInteger}, rowid=False)
    if is_sqlite:
        table("search_blocks", ["kind", "last"], {"kind": Text, "last": BigInteger, "data": LargeBinary})
    else:
        op.create_index("episodes_shared", "episodes", ["workspace", "position"], postgresql_where=is_shared)
    columns = ["workspace", "scope", "position"]
    op.create_index("knowledge_shared", "knowledge", columns, sqlite_where=is_shared, postgresql_where=is_shared)
    for workspace in connection.scalars(text("SELECT workspace FROM workspaces")).all():
        connection.execute(_QUEUE_MESSAGES, {"ws": workspace})
        connection.execute(_QUEUE_EXTRACTED, {"ws": workspace})
        connection.execute(_QUEUE_INDEXED, {"ws": workspace})
        connection.execute(READ_AGAIN, {"ws": workspace})
        connection.execute(_ASSIGN_TICKETS, {"ws": workspace})
        if not is_sqlite:
            connection.execute(_COUNT_TERMS, {"ws": workspace})
            connection.execute(_NOTE_COUNTED, {"ws": workspace})


def _assignees() -> None:
    op.add_column("tickets", Column("assignee", Text, nullable=False, server_default=""))
    index("tickets_by_assignee", "assignee", "status", "updated_at", "ticket")
