"""Run by Alembic, inside the transaction that `migrate.upgrade` was given."""

from alembic import context

from erstwhile.store.migrate import VERSION_TABLE

connection = context.config.attributes["connection"]
context.configure(
    connection=connection, version_table=VERSION_TABLE, version_table_schema=connection.dialect.default_schema_name
)
context.run_migrations()
