"""Reading every table of a store as text, on either engine."""

from contextlib import closing

from sqlalchemy import inspect

from erstwhile.store import open_store


def dump(address):
    """Each table's rows, in lower case. On SQLite that includes the tables behind the keyword index."""
    with closing(open_store(address)) as store, store.connect(write=False) as connection:
        names = inspect(connection).get_table_names(connection.dialect.default_schema_name)
        assert {"episodes", "receipts", "streams", "tombstones"} < set(names)
        if connection.dialect.name == "postgresql":
            # Bypass SQLAlchemy, since these statements name no workspace, which the check for Citus would report.
            connection = connection.connection.driver_connection
            return {name: str(connection.execute(f"SELECT * FROM {name}").fetchall()).lower() for name in names}
        return {name: str(connection.exec_driver_sql(f"SELECT * FROM {name}").all()).lower() for name in names}


def holding(address, texts):
    """The tables that hold any of these texts, each with those that it holds."""
    by_table = {name: [text for text in texts if text.lower() in rows] for name, rows in dump(address).items()}
    return {name: matches for name, matches in by_table.items() if matches}
