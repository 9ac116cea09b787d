"""Format 3: what keeps a stream's filters and the keyword search quick in a large store."""

from alembic import op
from sqlalchemy import BigInteger, Column, column, text

from erstwhile.store.migrations.ddl import index

revision = "0003"
down_revision = "0002"

_LAGS = text(
    """SELECT workspace AS ws, stream, max(happened) AS latest, max(behind) AS lag FROM (
        SELECT workspace, stream, episodes.timestamp AS happened,
        max(episodes.timestamp) OVER (PARTITION BY workspace, stream ORDER BY position) - episodes.timestamp AS behind
        FROM episodes
    ) each_episode GROUP BY workspace, stream"""
)
_SET_LAG = text("UPDATE streams SET latest = :latest, lag = :lag WHERE streams.workspace = :ws AND id = :stream")


def upgrade() -> None:
    op.add_column("streams", Column("latest", BigInteger))
    op.add_column("streams", Column("lag", BigInteger, nullable=False, server_default="0"))
    if lags := [dict(row) for row in op.get_bind().execute(_LAGS).mappings()]:
        op.get_bind().execute(_SET_LAG, lags)
    index("episodes_by_audience", "stream", "scope", "position")
    decided = column("type") == "decision"
    op.create_index(
        "episodes_decided",
        "episodes",
        ["workspace", "type", "position"],
        sqlite_where=decided,
        postgresql_where=decided,
    )
    if op.get_bind().dialect.name == "sqlite":
        op.execute("CREATE VIRTUAL TABLE search_instances USING fts5vocab(search, instance)")
