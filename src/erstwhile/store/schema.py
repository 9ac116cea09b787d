"""The tables of the current format. `workspace` leads every key and index, so that they can be sharded."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    column,
    false,
    text,
)
from sqlalchemy.schema import SchemaItem

from erstwhile.store.columns import AnyText, HalfVector, Instant, Json, ShallowJson, SortedText, Terms

metadata = MetaData()


def _table(name: str, key: list[str], *items: SchemaItem, **options: Any) -> Table:
    """A table whose first column is `workspace`, and whose primary key is that column followed by `key`."""
    workspace = Column("workspace", Text, nullable=False)
    return Table(name, metadata, workspace, *items, PrimaryKeyConstraint("workspace", *key), **options)


def _index_where(name: str, condition: object, *columns: str) -> Index:
    """The migrations create the indexes. `postgresql_where` would make every process import that dialect."""
    return Index(name, "workspace", *columns, info={"where": condition})


def _partial_index(name: str, first: str, *after: str) -> Index:
    """An index of the rows in which `first` is set, so that the others cost nothing to write."""
    return _index_where(name, text(f"{first} IS NOT NULL"), first, *after)


def _pinned_index(name: str) -> Index:
    return _index_where(name, column("pinned").is_(True), "pinned", "scope", "position")


workspaces = _table(
    "workspaces",
    [],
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
    Column("languages", Text, nullable=False, server_default=""),
    Column("open_erasures", Integer, nullable=False, server_default="0"),
    Column("unscrubbed", BigInteger, nullable=False, server_default="0"),
    Column("last_counted", BigInteger, nullable=False, server_default="0"),
)

streams = _table(
    "streams",
    ["id"],
    Column("id", AnyText, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("title", AnyText, nullable=False),
    Column("swarm_id", AnyText),
    Column("created_at", Instant, nullable=False),
    Column("updated_at", Instant, nullable=False),
    Column("archived", Boolean, nullable=False),
    Column("event_count", BigInteger, nullable=False),
    # The latest episode time, and the most microseconds by which an episode predates one that was stored earlier.
    Column("latest", Instant),
    Column("lag", BigInteger, nullable=False, server_default="0"),
    Column("scope", AnyText),
    # How many of its events have a scope, so that no reader has to count the shared ones.
    Column("scoped_count", BigInteger, nullable=False, server_default="0"),
    _partial_index("streams_by_scope", "scope"),
    Index("streams_by_number", "workspace", "number"),
    Index("streams_by_state", "workspace", "archived"),
)

# Not IS NOT NULL, or SQLite would use the index for any filter by source, even where another is far more selective.
HAS_SOURCE = text("length(source) > 0")
_IS_DECISION = column("type") == "decision"
episodes = _table(
    "episodes",
    ["position"],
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
    # Null for most rows, which SQLite reads from the row's header without passing the long values.
    Column("record_kind", Text),
    Column("by_model", Boolean, nullable=False, server_default=false()),
    Column("utc_offset", Integer),
    Index("episodes_by_id", "workspace", "id", unique=True),
    Index("episodes_by_stream", "workspace", "stream", "position"),
    Index("episodes_by_label", "workspace", "stream", "label", "position"),
    Index("episodes_by_time", "workspace", "stream", "timestamp"),
    Index("episodes_by_audience", "workspace", "stream", "scope", "position"),
    _index_where("episodes_decided", _IS_DECISION, "type", "position"),
    _partial_index("episodes_by_author", "author", "stream", "position"),
    _partial_index("episodes_by_team", "team_id", "stream", "position"),
    _partial_index("episodes_by_scope", "scope", "position"),
    _index_where("episodes_by_source", HAS_SOURCE, "source"),
    _partial_index("episodes_by_key", "key_hash", "position"),
    _partial_index("episodes_by_identity", "identity"),
    _pinned_index("episodes_pinned"),
)

tombstones = _table(
    "tombstones",
    ["digest"],
    Column("digest", AnyText, nullable=False),
    # The id and scope of an episode that was pruned. Such a row blocks no import until they are forgotten too.
    Column("pruned", AnyText),
    Column("scope", AnyText),
    _partial_index("tombstones_by_pruned", "pruned"),
    _partial_index("tombstones_by_scope", "scope"),
    sqlite_with_rowid=False,
)


# One row for each tag and each metadata field of an episode, hashed, so that both filter through an index.
facets = _table(
    "facets",
    ["position", "facet"],
    Column("position", BigInteger, nullable=False),
    Column("facet", BigInteger, nullable=False),
    Column("stream", AnyText, nullable=False),
    Index("facets_by_value", "workspace", "facet", "stream", "position"),
    sqlite_with_rowid=False,
)

passages = _table(
    "passages",
    ["id"],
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
    Index("passages_by_episode", "workspace", "position", "id"),
    _partial_index("passages_by_conversation", "conversation", "position", "id"),
    _partial_index("passages_by_slot", "slot"),
)

# On PostgreSQL, the number of passages that hold each term, among those up to the workspace's `last_counted`.
term_counts = _table(
    "term_counts",
    ["term"],
    Column("term", SortedText, nullable=False),
    Column("frequency", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

vectors = _table(
    "vectors",
    ["passage"],
    Column("passage", BigInteger, nullable=False),
    Column("model", AnyText, nullable=False),
    Column("dimensions", Integer, nullable=False),
    Column("change", BigInteger, nullable=False),
    Column("embedding", HalfVector, nullable=False),
)

# What the extractors found in an episode, as a whole; `mentions` indexes its entities.
extractions = _table(
    "extractions",
    ["position"],
    Column("position", BigInteger, nullable=False),
    Column("found", Json, nullable=False),
)

mentions = _table(
    "mentions",
    ["position", "entity"],
    Column("position", BigInteger, nullable=False),
    # Hashes: of the entity's sense (see `extraction.senses`), and of what it is a part of, such as a file's folder.
    Column("entity", BigInteger, nullable=False),
    Column("topic", BigInteger, nullable=False),
    Index("mentions_by_entity", "workspace", "entity", "position"),
    Index("mentions_by_topic", "workspace", "topic", "position"),
    sqlite_with_rowid=False,
)

# Each person that an episode names, under a hash of the first name and one of the surname.
person_names = _table(
    "person_names",
    ["position", "word", "spelling"],
    Column("position", BigInteger, nullable=False),
    Column("word", BigInteger, nullable=False),
    Column("spelling", AnyText, nullable=False),
    Column("scope_hash", BigInteger, nullable=False),
    Index("person_names_by_word", "workspace", "word", "scope_hash", "spelling", "position"),
    sqlite_with_rowid=False,
)

task_updates = _table(
    "task_updates",
    ["position"],
    Column("position", BigInteger, nullable=False),
    Column("ticket", Text, nullable=False),
    Column("ticket_id", AnyText, nullable=False),
    Column("status", AnyText),
    Column("assignee", AnyText),
    Index("task_updates_by_ticket", "workspace", "ticket"),
)

# The current state of each ticket. The status and the assignee are empty if it has none.
tickets = _table(
    "tickets",
    ["ticket"],
    Column("ticket", Text, nullable=False),
    Column("status", AnyText, nullable=False),
    Column("updated_at", Instant, nullable=False),
    Column("stream", AnyText, nullable=False),
    Column("assignee", AnyText, nullable=False, server_default=""),
    Index("tickets_by_status", "workspace", "status", "updated_at", "ticket"),
    Index("tickets_by_assignee", "workspace", "assignee", "status", "updated_at", "ticket"),
)

# The number of episodes of each type on each day.
tallies = _table(
    "tallies",
    ["day", "type"],
    # The ordinal of a date in UTC.
    Column("day", Integer, nullable=False),
    Column("type", Text, nullable=False),
    Column("episodes", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)


# Knowledge takes its positions from the log's counter, so passages, facets, jobs and strengths serve both.
knowledge = _table(
    "knowledge",
    ["position"],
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
    Index("knowledge_by_id", "workspace", "id", unique=True),
    Index("knowledge_by_status", "workspace", "status", "kind", "position"),
    Index("knowledge_by_topic", "workspace", "topic", "exclusive", "updated_at", "position"),
    _partial_index("knowledge_by_subject", "subject", "position"),
    _partial_index("knowledge_by_object", "object", "position"),
    _partial_index("knowledge_by_scope", "scope", "position"),
    _index_where("knowledge_shared", text("scope IS NULL"), "scope", "position"),
    _pinned_index("knowledge_pinned"),
)

# A hash of each term of a fact, with its scope. Candidates have rows too, though they have no passages.
knowledge_terms = _table(
    "knowledge_terms",
    ["position", "term"],
    Column("position", BigInteger, nullable=False),
    Column("term", BigInteger, nullable=False),
    Index("knowledge_terms_by_term", "workspace", "term", "position"),
    sqlite_with_rowid=False,
)

# The columns are explained in `types.knowledge.Evidence`.
evidence = _table(
    "evidence",
    ["record", "source"],
    Column("record", AnyText, nullable=False),
    Column("source", AnyText, nullable=False),
    Column("kind", Text, nullable=False),
    Column("witness", AnyText, nullable=False),
    Column("at", Instant, nullable=False),
    Column("turn", BigInteger, nullable=False),
    Column("stated", Boolean, nullable=False),
    Column("detail", Json, nullable=False),
    Index("evidence_by_source", "workspace", "source"),
    Index("evidence_by_witness", "workspace", "witness", "record"),
    Index("evidence_by_record", "workspace", "record", "at", "turn", "source"),
    Index("evidence_by_kind", "workspace", "kind", "at", "turn", "source"),
)

_UNCONSOLIDATED = column("consolidated").is_(False)
# The inputs of each record's salience; see `types.salience.Strength`.
strengths = _table(
    "strengths",
    ["position"],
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
    Index("strengths_by_age", "workspace", "held", "compressed", "category", "since"),
    # With `consolidated` among its columns, or SQLite scans the whole table.
    _index_where("strengths_unread", _UNCONSOLIDATED, "consolidated", "position"),
    sqlite_with_rowid=False,
)

# The time of each workspace's last consolidation, and the lease on the next.
schedules = _table(
    "schedules",
    [],
    Column("last_run", Instant),
    Column("holder", Text),
    Column("held_until", BigInteger, nullable=False),
)


# Agent state: key-value pairs and JSON documents.
notes = _table(
    "notes",
    ["slot", "key"],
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
    Column("run_id", AnyText),
    Column("run_agent", AnyText),
    _partial_index("notes_by_expiry", "expires_at"),
    _partial_index("notes_by_scope", "scope"),
)

# Runs are stored separately from the log, so that no read of episodes returns them.
runs = _table(
    "runs",
    ["id"],
    Column("id", AnyText, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("parent", AnyText),
    Column("scope", AnyText),
    # The start time, until the run ends.
    Column("ended_at", Instant, nullable=False),
    # The last heartbeat, in wall-clock milliseconds.
    Column("seen", BigInteger, nullable=False),
    Column("process", AnyText),
    Column("body", Json, nullable=False),
    # When it was last suspended with calls that need approval.
    Column("suspended_at", Instant),
    # Set from the last decision on its calls until a process claims it.
    Column("due_at", Instant),
    # Set while a call waits for a decision.
    Column("waiting_since", Instant),
    Index("runs_by_number", "workspace", "number"),
    Index("runs_by_end", "workspace", "ended_at"),
    _partial_index("runs_by_parent", "parent", "number"),
    _partial_index("runs_by_scope", "scope", "number"),
    _index_where("runs_waiting", text("waiting_since IS NOT NULL"), "number"),
    _partial_index("runs_by_due", "due_at"),
    _index_where("runs_by_suspension", text("suspended_at IS NOT NULL"), "scope", "suspended_at"),
)

steps = _table(
    "steps",
    ["run", "number"],
    Column("run", AnyText, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("body", Json, nullable=False),
)

# A sighting says that a run's step holds a copy of a record, so that forgetting the record finds the step.
sightings = _table(
    "sightings",
    ["run", "number", "record"],
    Column("run", AnyText, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("record", AnyText, nullable=False),
    Index("sightings_by_record", "workspace", "record"),
    sqlite_with_rowid=False,
)


jobs = _table(
    "jobs",
    ["kind", "position"],
    Column("kind", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
    # Wall-clock milliseconds: the end of the lease while one is held, else the earliest next attempt.
    Column("due", BigInteger, nullable=False),
    Column("lease", Text),
    Column("attempts", Integer, nullable=False),
    Column("error", AnyText),
    sqlite_with_rowid=False,
)

outbox = _table(
    "outbox",
    ["number"],
    Column("number", BigInteger, nullable=False),
    Column("tool", Text, nullable=False),
    Column("arguments", Json, nullable=False),
)

# The result of each write that had a request id, so that a retry writes nothing twice.
receipts = _table(
    "receipts",
    ["request"],
    Column("request", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("written_at", Instant, nullable=False),
    Column("result", Json),
    # A hash, so that the receipt for erasing a scope doesn't keep its name.
    Column("scope_hash", Text),
    Index("receipts_by_age", "workspace", "written_at"),
    _partial_index("receipts_by_scope", "scope_hash"),
)

api_keys = _table(
    "api_keys",
    ["id"],
    Column("id", Text, nullable=False),
    Column("name", AnyText),
    Column("permission", Text, nullable=False),
    Column("hash", Text, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("revoked_at", Instant),
    Column("scope", AnyText),
    _partial_index("api_keys_by_scope", "scope"),
)

# Erasures that are too large for one transaction. One that has ended keeps only its counts, to answer a retry.
erasures = _table(
    "erasures",
    ["id"],
    Column("id", Text, nullable=False),
    # Set if all of this scope is being erased.
    Column("scope", AnyText),
    Column("ended_at", Instant),
    Column("body", Json, nullable=False),
)

# The records that an erasure has yet to delete or rebuild. Readers don't see them.
erasure_marks = _table(
    "erasure_marks",
    ["position", "erasure"],
    Column("position", BigInteger, nullable=False),
    Column("erasure", Text, nullable=False),
    # What readers subtract from the counts in `streams` and `tallies`. Null for knowledge.
    Column("stream", AnyText),
    Column("scoped", Integer),
    Column("day", Integer),
    Column("type", Text),
    sqlite_with_rowid=False,
)
