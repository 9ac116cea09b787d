"""What is derived from the log, and a reindex can rebuild."""

from sqlalchemy import (
    BigInteger,
    Column,
    Index,
    Integer,
    PrimaryKeyConstraint,
    Table,
    Text,
)

from erstwhile.store.columns import AnyText, HalfVector, Instant, Json, ShallowJson, Terms
from erstwhile.store.schema.shared import metadata, where_set

# One row for each tag and each metadata field of an episode, hashed, so that both filter through an index.
facets = Table(
    "facets",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("facet", BigInteger, nullable=False),
    Column("stream", AnyText, nullable=False),
    PrimaryKeyConstraint("workspace", "position", "facet"),
    Index("facets_by_value", "workspace", "facet", "stream", "position"),
    sqlite_with_rowid=False,
)

passages = Table(
    "passages",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("id", BigInteger, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("start", Integer, nullable=False),
    Column("stop", Integer, nullable=False),
    Column("length", Integer, nullable=False),
    Column("heading", AnyText, nullable=False),
    Column("conversation", BigInteger),
    Column("slot", BigInteger),
    Column("traits", ShallowJson, nullable=False),
    Column("terms", Terms, nullable=False),
    PrimaryKeyConstraint("workspace", "id"),
    Index("passages_by_episode", "workspace", "position", "id"),
    where_set("passages_by_conversation", "conversation", "position", "id"),
    where_set("passages_by_slot", "slot"),
)

vectors = Table(
    "vectors",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("passage", BigInteger, nullable=False),
    Column("model", AnyText, nullable=False),
    Column("dimensions", Integer, nullable=False),
    Column("change", BigInteger, nullable=False),
    Column("embedding", HalfVector, nullable=False),
    PrimaryKeyConstraint("workspace", "passage"),
)

# What the extractors found in an episode, as a whole; `mentions` indexes its entities.
extractions = Table(
    "extractions",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("found", Json, nullable=False),
    PrimaryKeyConstraint("workspace", "position"),
)

mentions = Table(
    "mentions",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
    # Hashes: of the entity's normal form, and of what it is a part of, such as the folder of a file.
    Column("entity", BigInteger, nullable=False),
    Column("topic", BigInteger, nullable=False),
    PrimaryKeyConstraint("workspace", "position", "entity"),
    Index("mentions_by_entity", "workspace", "entity", "position"),
    Index("mentions_by_topic", "workspace", "topic", "position"),
    sqlite_with_rowid=False,
)

task_updates = Table(
    "task_updates",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("ticket", Text, nullable=False),
    Column("ticket_id", AnyText, nullable=False),
    Column("status", AnyText),
    Column("assignee", AnyText),
    PrimaryKeyConstraint("workspace", "position"),
    Index("task_updates_by_ticket", "workspace", "ticket"),
)

# Where each ticket stands, as its updates leave it. The status is empty if none gave one.
tickets = Table(
    "tickets",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("ticket", Text, nullable=False),
    Column("status", AnyText, nullable=False),
    Column("updated_at", Instant, nullable=False),
    Column("stream", AnyText, nullable=False),
    PrimaryKeyConstraint("workspace", "ticket"),
    Index("tickets_by_status", "workspace", "status", "updated_at", "ticket"),
)

tallies = Table(
    "tallies",
    metadata,
    Column("workspace", Text, nullable=False),
    # The ordinal of a date in UTC.
    Column("day", Integer, nullable=False),
    Column("type", Text, nullable=False),
    Column("episodes", BigInteger, nullable=False),
    PrimaryKeyConstraint("workspace", "day", "type"),
    sqlite_with_rowid=False,
)
