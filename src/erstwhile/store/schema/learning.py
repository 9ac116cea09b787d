"""Knowledge, its evidence, and what decay and consolidation keep track of."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    PrimaryKeyConstraint,
    Table,
    Text,
    column,
)

from erstwhile.store.columns import AnyText, Instant, Json
from erstwhile.store.schema.shared import metadata, where_set

# Knowledge takes its positions from the log's counter, so passages, facets, jobs and strengths serve both.
knowledge = Table(
    "knowledge",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("id", AnyText, nullable=False),
    Column("kind", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("scope", AnyText),
    Column("topic", AnyText, nullable=False),
    Column("subject", AnyText),
    Column("predicate", AnyText),
    Column("object", AnyText),
    Column("exclusive", Boolean, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("updated_at", Instant, nullable=False),
    Column("pinned", Boolean, nullable=False),
    Column("author", AnyText),
    Column("support", Integer, nullable=False),
    Column("confidence", Double, nullable=False),
    Column("helpful", Integer, nullable=False),
    Column("harmful", Integer, nullable=False),
    Column("retracted", Json),
    Column("contested", Json),
    Column("tags", Json, nullable=False),
    Column("metadata", Json, nullable=False),
    Column("content", AnyText, nullable=False),
    Column("wording", AnyText),
    Column("body", Json, nullable=False),
    Column("audit", Json, nullable=False),
    PrimaryKeyConstraint("workspace", "position"),
    Index("knowledge_by_id", "workspace", "id", unique=True),
    Index("knowledge_by_status", "workspace", "status", "kind", "position"),
    Index("knowledge_by_topic", "workspace", "topic", "exclusive", "updated_at", "position"),
    where_set("knowledge_by_subject", "subject", "position"),
    where_set("knowledge_by_object", "object", "position"),
    where_set("knowledge_by_scope", "scope", "position"),
)

evidence = Table(
    "evidence",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("record", AnyText, nullable=False),
    Column("source", AnyText, nullable=False),
    Column("kind", Text, nullable=False),
    Column("witness", AnyText, nullable=False),
    Column("at", Instant, nullable=False),
    Column("turn", BigInteger, nullable=False),
    Column("stated", Boolean, nullable=False),
    Column("detail", Json, nullable=False),
    PrimaryKeyConstraint("workspace", "record", "source"),
    Index("evidence_by_source", "workspace", "source"),
    Index("evidence_by_witness", "workspace", "witness", "record"),
    Index("evidence_by_record", "workspace", "record", "at", "turn", "source"),
    Index("evidence_by_kind", "workspace", "kind", "at", "turn", "source"),
)

_UNREAD = column("consolidated").is_(False)
strengths = Table(
    "strengths",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("category", Text, nullable=False),
    Column("since", Instant, nullable=False),
    Column("level", Double, nullable=False),
    Column("compressed", Boolean, nullable=False),
    Column("consolidated", Boolean, nullable=False),
    Column("pinned", Boolean, nullable=False),
    # Pinned or frozen, so that a sweep never visits it.
    Column("held", Boolean, nullable=False),
    Column("frozen_at", Instant),
    PrimaryKeyConstraint("workspace", "position"),
    Index("strengths_by_age", "workspace", "held", "compressed", "category", "since"),
    # With `consolidated` among its columns, or SQLite would rather walk the whole table.
    Index("strengths_unread", "workspace", "consolidated", "position", sqlite_where=_UNREAD, postgresql_where=_UNREAD),
    sqlite_with_rowid=False,
)

schedules = Table(
    "schedules",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("last_run", Instant),
    Column("holder", Text),
    Column("held_until", BigInteger, nullable=False),
    PrimaryKeyConstraint("workspace"),
)
