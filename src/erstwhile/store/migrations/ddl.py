"""Tables and indexes for migrations. Released formats depend on these, so their output must never change."""

from typing import Any

from alembic import op
from sqlalchemy import Column, PrimaryKeyConstraint, Text, text


def table(name: str, key: list[str], required: dict[str, Any], *, rowid: bool = True) -> None:
    """A column whose name ends in `?` may be null."""
    columns = [Column(label.rstrip("?"), kind, nullable=label.endswith("?")) for label, kind in required.items()]
    workspace: Column[str] = Column("workspace", Text, nullable=False)
    op.create_table(name, workspace, *columns, PrimaryKeyConstraint("workspace", *key), sqlite_with_rowid=rowid)


def index(name: str, *columns: str, unique: bool = False, partial: bool = False) -> None:
    where = text(f"{columns[0]} IS NOT NULL") if partial else None
    indexed = name.partition("_by_")[0]
    op.create_index(name, indexed, ["workspace", *columns], unique=unique, sqlite_where=where, postgresql_where=where)
