"""The log, and the counters of each workspace."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    PrimaryKeyConstraint,
    Table,
    Text,
    column,
)

from erstwhile.store.columns import AnyText, Instant, Json
from erstwhile.store.schema.shared import metadata, where_set

workspaces = Table(
    "workspaces",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("number", Integer, nullable=False),
    Column("last_stream", BigInteger, nullable=False),
    Column("last_position", BigInteger, nullable=False),
    Column("last_passage", BigInteger, nullable=False),
    Column("passages", BigInteger, nullable=False),
    Column("passage_length", BigInteger, nullable=False),
    Column("model", AnyText),
    Column("dimensions", Integer),
    Column("generation", Integer, nullable=False),
    Column("last_change", BigInteger, nullable=False),
    Column("last_sketch", BigInteger, nullable=False, server_default="0"),
    Column("last_lesson", BigInteger, nullable=False, server_default="0"),
    Column("last_sent", BigInteger, nullable=False, server_default="0"),
    Column("last_run", BigInteger, nullable=False, server_default="0"),
    Column("retention", Text),
    PrimaryKeyConstraint("workspace"),
)

streams = Table(
    "streams",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("id", AnyText, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("title", AnyText, nullable=False),
    Column("swarm_id", AnyText),
    Column("created_at", Instant, nullable=False),
    Column("updated_at", Instant, nullable=False),
    Column("archived", Boolean, nullable=False),
    Column("event_count", BigInteger, nullable=False),
    # The latest time of any episode, and the most microseconds by which one lies before an earlier-stored one.
    Column("latest", Instant),
    Column("lag", BigInteger, nullable=False, server_default="0"),
    Column("scope", AnyText),
    # How many of its events have a scope, so that no reader has to count the shared ones.
    Column("scoped_count", BigInteger, nullable=False, server_default="0"),
    PrimaryKeyConstraint("workspace", "id"),
    where_set("streams_by_scope", "scope"),
    Index("streams_by_state", "workspace", "archived"),
)

_DECIDED = column("type") == "decision"
episodes = Table(
    "episodes",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("id", AnyText, nullable=False),
    Column("stream", AnyText, nullable=False),
    Column("type", Text, nullable=False),
    Column("origin", Text, nullable=False),
    Column("scope", AnyText),
    Column("source", AnyText),
    Column("author", AnyText),
    Column("channel", AnyText),
    # An appended event's type; for any other episode, its own type.
    Column("label", AnyText, nullable=False),
    Column("team_id", AnyText),
    Column("timestamp", Instant, nullable=False),
    Column("recorded_at", Instant, nullable=False),
    Column("key_hash", Text),
    Column("identity", AnyText),
    Column("pinned", Boolean, nullable=False),
    Column("replaced_by", AnyText),
    # The long values come last: SQLite reads through a row to reach a column.
    Column("event_type", AnyText),
    Column("key", AnyText),
    Column("tags", Json, nullable=False),
    Column("claims", Json, nullable=False),
    Column("metadata", Json, nullable=False),
    Column("payload", Json),
    Column("content", AnyText, nullable=False),
    PrimaryKeyConstraint("workspace", "position"),
    Index("episodes_by_id", "workspace", "id", unique=True),
    Index("episodes_by_stream", "workspace", "stream", "position"),
    Index("episodes_by_label", "workspace", "stream", "label", "position"),
    Index("episodes_by_time", "workspace", "stream", "timestamp"),
    Index("episodes_by_audience", "workspace", "stream", "scope", "position"),
    Index("episodes_decided", "workspace", "type", "position", sqlite_where=_DECIDED, postgresql_where=_DECIDED),
    where_set("episodes_by_author", "author", "stream", "position"),
    where_set("episodes_by_team", "team_id", "stream", "position"),
    where_set("episodes_by_scope", "scope", "position"),
    where_set("episodes_by_key", "key_hash", "position"),
    where_set("episodes_by_identity", "identity"),
)

tombstones = Table(
    "tombstones",
    metadata,
    Column("workspace", Text, nullable=False),
    Column("digest", AnyText, nullable=False),
    # The id and scope of an episode that was pruned. Such a row blocks no import until they are forgotten too.
    Column("pruned", AnyText),
    Column("scope", AnyText),
    PrimaryKeyConstraint("workspace", "digest"),
    where_set("tombstones_by_pruned", "pruned"),
    where_set("tombstones_by_scope", "scope"),
    sqlite_with_rowid=False,
)
