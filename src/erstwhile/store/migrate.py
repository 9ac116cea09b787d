"""Migrating a store to the current format, and rejecting a store of a newer format."""

import threading
from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table

from erstwhile.errors import UnavailableError

FORMAT = 5
VERSION_TABLE = "erstwhile_format"

# Alembic's `op` and `context` are single objects for the whole process.
_alembic_lock = threading.Lock()


def stored_format(connection: Connection, location: str) -> int:
    """Returns the store's format, or 0 if it has no Erstwhile tables. Raises if this release can't open it."""
    # Only the first schema counts: another store may be further along PostgreSQL's search path.
    if not inspect(connection).has_table(VERSION_TABLE, connection.dialect.default_schema_name):
        return 0
    version = str(connection.scalar(select(column("version_num")).select_from(table(VERSION_TABLE))))
    if not version.isdigit() or int(version) > FORMAT:
        raise UnavailableError(
            f"the store at {location} has format {version.lstrip('0')}, and this release reads up to format {FORMAT}. "
            "It was left untouched; upgrade Erstwhile to open it"
        )
    return int(version)


def upgrade(connection: Connection, location: str) -> None:
    """Migrates within the caller's transaction, which must keep other migrations out."""
    if stored_format(connection, location) == FORMAT:
        return
    # Alembic is slow to import, and most opens don't need it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    with _alembic_lock:
        command.upgrade(config, f"{FORMAT:04}")
