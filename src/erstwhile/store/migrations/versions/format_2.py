"""Format 2: knowledge and its evidence, salience, and the schedule of consolidation."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, column

from erstwhile.store.migrations.building import index, table

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for counter in ("last_sketch", "last_lesson", "last_sent"):
        op.add_column("workspaces", Column(counter, BigInteger, nullable=False, server_default="0"))
    table("schedules", [], {"last_run?": BigInteger, "holder?": Text, "held_until": BigInteger})
    table("outbox", ["number"], {"number": BigInteger, "tool": Text, "arguments": Text})
    _knowledge()
    _strengths()


def _knowledge() -> None:
    table(
        "knowledge",
        ["position"],
        {"position": BigInteger}
        | dict.fromkeys(["id", "kind", "status", "scope?", "topic", "subject?", "predicate?"], Text)
        | {"exclusive": Boolean, "created_at": BigInteger, "updated_at": BigInteger, "pinned": Boolean}
        | {"author?": Text, "support": Integer, "confidence": Double, "helpful": Integer, "harmful": Integer}
        | dict.fromkeys(["retracted?", "contested?", "tags", "metadata", "content", "wording?", "body", "audit"], Text),
    )
    index("knowledge_by_id", "id", unique=True)
    index("knowledge_by_status", "status", "kind", "position")
    index("knowledge_by_topic", "topic", "exclusive", "updated_at", "position")
    index("knowledge_by_subject", "subject", "position", partial=True)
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
        "strengths_unread", "strengths", ["workspace", "position"], sqlite_where=unread, postgresql_where=unread
    )
