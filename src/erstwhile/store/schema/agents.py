"""Agents' own state, and the record of their runs."""

from sqlalchemy import (
    BigInteger,
    Column,
    Index,
    PrimaryKeyConstraint,
    Table,
    Text,
)

from erstwhile.store.columns import AnyText, Instant, Json, SortedText
from erstwhile.store.schema.shared import metadata, where_set

notes = Table(
    "notes",
    metadata,
    Column("workspace", Text, nullable=False),
    # A hash of kind, scope and space.
    Column("slot", Text, nullable=False),
    Column("key", SortedText, nullable=False),
    Column("kind", Text, nullable=False),
    Column("scope", AnyText),
    Column("space", AnyText, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("updated_at", Instant, nullable=False),
    Column("expires_at", Instant),
    Column("value", Json),
    PrimaryKeyConstraint("workspace", "slot", "key"),
    where_set("notes_by_expiry", "expires_at"),
    where_set("notes_by_scope", "scope"),
)

# A run's bookkeeping lies apart from the log, where no read of episodes can come upon it.
runs = Table(
    "runs",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("id", AnyText, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("parent", AnyText),
    Column("scope", AnyText),
    # Its start, until it ends.
    Column("ended_at", Instant, nullable=False),
    Column("seen", BigInteger, nullable=False),
    Column("process", AnyText),
    Column("body", Json, nullable=False),
    PrimaryKeyConstraint("workspace", "id"),
    Index("runs_by_number", "workspace", "number"),
    Index("runs_by_end", "workspace", "ended_at"),
    where_set("runs_by_parent", "parent", "number"),
    where_set("runs_by_scope", "scope"),
)

steps = Table(
    "steps",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("run", AnyText, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("body", Json, nullable=False),
    PrimaryKeyConstraint("workspace", "run", "number"),
)

# Which steps hold a copy of which record, so that forgetting finds them.
sightings = Table(
    "sightings",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("run", AnyText, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("record", AnyText, nullable=False),
    PrimaryKeyConstraint("workspace", "run", "number", "record"),
    Index("sightings_by_record", "workspace", "record"),
    sqlite_with_rowid=False,
)
