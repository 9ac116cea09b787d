"""Format 3: what keeps a stream's filters and the keyword search quick in a large store."""

from alembic import op
from sqlalchemy import BigInteger, Column, column

from erstwhile.store.migrations.building import index

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("streams", Column("latest", BigInteger))
    op.add_column("streams", Column("lag", BigInteger, nullable=False, server_default="0"))
    own = "FROM episodes e WHERE e.workspace = streams.workspace AND e.stream = streams.id"
    op.execute(
        f"""UPDATE streams SET latest = (SELECT max(e.timestamp) {own}), lag = (
            SELECT coalesce(max(behind), 0) FROM (
                SELECT max(e.timestamp) OVER (ORDER BY e.position) - e.timestamp AS behind {own}
            ) each_episode
        )"""
    )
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
