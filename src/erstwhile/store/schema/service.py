"""The queues, receipts and keys."""

from sqlalchemy import (
    BigInteger,
    Column,
    Index,
    Integer,
    PrimaryKeyConstraint,
    Table,
    Text,
)

from erstwhile.store.columns import AnyText, Instant, Json
from erstwhile.store.schema.shared import metadata, where_set

jobs = Table(
    "jobs",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
    # Wall-clock milliseconds: the end of the lease while one is held, else the earliest next attempt.
    Column("due", BigInteger, nullable=False),
    Column("lease", Text),
    Column("attempts", Integer, nullable=False),
    Column("error", AnyText),
    PrimaryKeyConstraint("workspace", "kind", "position"),
    sqlite_with_rowid=False,
)

outbox = Table(
    "outbox",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("tool", Text, nullable=False),
    Column("arguments", Json, nullable=False),
    PrimaryKeyConstraint("workspace", "number"),
)

receipts = Table(
    "receipts",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("request", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("written_at", Instant, nullable=False),
    Column("result", Json),
    # A hash, so that the receipt for erasing a scope doesn't keep its name.
    Column("scope_hash", Text),
    PrimaryKeyConstraint("workspace", "request"),
    Index("receipts_by_age", "workspace", "written_at"),
    where_set("receipts_by_scope", "scope_hash"),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("name", AnyText),
    Column("permission", Text, nullable=False),
    Column("hash", Text, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("revoked_at", Instant),
    PrimaryKeyConstraint("workspace", "id"),
)
