"""What all tables share."""

from sqlalchemy import (
    Index,
    MetaData,
    text,
)

metadata = MetaData()


def where_set(name: str, first: str, *after: str) -> Index:
    """An index of the rows in which `first` is set, so that the others cost nothing to write."""
    condition = text(f"{first} IS NOT NULL")
    return Index(name, "workspace", first, *after, sqlite_where=condition, postgresql_where=condition)
