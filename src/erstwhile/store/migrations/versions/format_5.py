"""Format 5: users' statements, which the stored messages are queued for, and indexes of pinned records."""

from alembic import op
from sqlalchemy import Boolean, Column, column, false, text

revision = "0005"
down_revision = "0004"

# The job itself decides which of these are users' turns.
_QUEUE_MESSAGES = text(
    """INSERT INTO jobs (workspace, kind, position, due, attempts)
    SELECT workspace, 'profile', position, 0, 0 FROM episodes
    WHERE episodes.workspace = :ws AND type = 'message' AND replaced_by IS NULL AND event_type IS NULL
    AND (scope IS NOT NULL OR lower(author) IN ('user', 'human') OR metadata LIKE '%"role"%')"""
)


def upgrade() -> None:
    op.add_column("episodes", Column("by_model", Boolean, nullable=False, server_default=false()))
    is_pinned = column("pinned").is_(True)
    for name in ("episodes", "knowledge"):
        columns = ["workspace", "pinned", "scope", "position"]
        op.create_index(f"{name}_pinned", name, columns, sqlite_where=is_pinned, postgresql_where=is_pinned)
    connection = op.get_bind()
    for workspace in connection.scalars(text("SELECT workspace FROM workspaces")).all():
        connection.execute(_QUEUE_MESSAGES, {"ws": workspace})
