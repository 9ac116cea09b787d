"""Format 2: knowledge and its evidence, salience, the schedule, the outbox, agent state, runs and summaries."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, column

from erstwhile.store.columns import SortedText
from erstwhile.store.migrations.ddl import index, table

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for counter in ("last_sketch", "last_lesson", "last_sent", "last_run"):
        op.add_column("workspaces", Column(counter, BigInteger, nullable=False, server_default="0"))
    table("schedules", [], {"last_run?": BigInteger, "holder?": Text, "held_until": BigInteger})
    table("outbox", ["number"], {"number": BigInteger, "tool": Text, "arguments": Text})
    _knowledge()
    _strengths()
    _agents()
    _summaries()


def _knowledge() -> None:
    table(
        "knowledge",
        ["position"],
        {"position": BigInteger}
        | dict.fromkeys(["id", "kind", "status", "scope?", "topic", "subject?", "predicate?", "object?"], Text)
        | {"exclusive": Boolean, "created_at": BigInteger, "updated_at": BigInteger, "pinned": Boolean}
        | {"author?": Text, "support": Integer, "confidence": Double, "helpful": Integer, "harmful": Integer}
        | dict.fromkeys(["retracted?", "contested?", "tags", "metadata", "content", "wording?", "body", "audit"], Text),
    )
    index("knowledge_by_id", "id", unique=True)
    index("knowledge_by_status", "status", "kind", "position")
    index("knowledge_by_topic", "topic", "exclusive", "updated_at", "position")
    index("knowledge_by_subject", "subject", "position", partial=True)
    index("knowledge_by_object", "object", "position", partial=True)
    index("knowledge_by_scope", "scope", "position", partial=True)
    table(
        "evidence",
        ["record", "source"],
        dict.fromkeys(["record", "source", "kind", "witness"], Text)
        | {"at": BigInteger, "turn": BigInteger, "stated": Boolean, "detail": Text},
    )
    index("evidence_by_source", "source")
    index("evidence_by_witness", "witness", "record")
    index("evidence_by_record", "record", "at", "turn", "source")
    index("evidence_by_kind", "kind", "at", "turn", "source")


def _strengths() -> None:
    table(
        "strengths",
        ["position"],
        {"position": BigInteger, "category": Text, "since": BigInteger, "level": Double}
        | dict.fromkeys(["compressed", "consolidated", "pinned", "held"], Boolean)
        | {"frozen_at?": BigInteger},
        rowid=False,
    )
    op.execute(
        """INSERT INTO strengths
        (workspace, position, category, since, level, compressed, consolidated, pinned, held, frozen_at)
        SELECT episodes.workspace, position, origin || '/' || type, recorded_at, 1, false, false, pinned,
        pinned OR archived, CASE WHEN archived THEN updated_at END
        FROM episodes JOIN streams ON streams.workspace = episodes.workspace AND streams.id = episodes.stream"""
    )
    index("strengths_by_age", "held", "compressed", "category", "since")
    unread = column("consolidated").is_(False)
    op.create_index(
        "strengths_unread",
        "strengths",
        ["workspace", "consolidated", "position"],
        sqlite_where=unread,
        postgresql_where=unread,
    )


def _agents() -> None:
    table(
        "notes",
        ["slot", "key"],
        {"slot": Text, "key": SortedText, "kind": Text, "scope?": Text, "space": Text}
        | {"version": BigInteger, "updated_at": BigInteger, "expires_at?": BigInteger, "value?": Text},
    )
    index("notes_by_expiry", "expires_at", partial=True)
    index("notes_by_scope", "scope", partial=True)
    table(
        "runs",
        ["id"],
        {"id": Text, "number": BigInteger, "parent?": Text, "scope?": Text}
        | {"ended_at": BigInteger, "seen": BigInteger, "process?": Text, "body": Text},
    )
    index("runs_by_number", "number")
    index("runs_by_end", "ended_at")
    index("runs_by_parent", "parent", "number", partial=True)
    index("runs_by_scope", "scope", partial=True)
    table("steps", ["run", "number"], {"run": Text, "number": BigInteger, "body": Text})
    table("sightings", ["run", "number", "record"], {"run": Text, "number": BigInteger, "record": Text}, rowid=False)
    index("sightings_by_record", "record")


def _summaries() -> None:
    table("tallies", ["day", "type"], {"day": Integer, "type": Text, "episodes": BigInteger}, rowid=False)
    # The sum is never negative, so the division rounds down. 1970 began on day 719,163.
    op.execute(
        """INSERT INTO tallies (workspace, day, type, episodes)
        SELECT workspace, (episodes.timestamp + 719163 * 86400000000) / 86400000000, type, count(*)
        FROM episodes GROUP BY 1, 2, 3"""
    )
    table("tickets", ["ticket"], {"ticket": Text, "status": Text, "updated_at": BigInteger, "stream": Text})
    index("tickets_by_status", "status", "updated_at", "ticket")
    op.execute(
        """INSERT INTO tickets (workspace, ticket, status, updated_at, stream)
        SELECT workspace, ticket, status, updated_at, stream FROM (
            SELECT t.workspace, t.ticket, e.timestamp AS updated_at, e.stream,
            first_value(coalesce(t.status, '')) OVER (PARTITION BY t.workspace, t.ticket
                ORDER BY coalesce(t.status, '') = '', e.timestamp DESC, e.position DESC) AS status,
            row_number() OVER (PARTITION BY t.workspace, t.ticket ORDER BY e.timestamp DESC, e.position DESC) AS place
            FROM task_updates t JOIN episodes e ON e.workspace = t.workspace AND e.position = t.position
        ) ranked WHERE place = 1"""
    )
