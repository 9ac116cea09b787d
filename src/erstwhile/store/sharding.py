"""Spreading the tables over a Citus cluster, by workspace."""

from sqlalchemy import func, select, text

from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.store.base import Store
from erstwhile.store.schema import metadata, workspaces


def statements() -> dict[str, str]:
    """For each table, what distributes it. All are colocated, so a workspace's transactions stay on one node."""
    others = sorted(metadata.tables.keys() - {workspaces.name})
    partners = {workspaces.name: "none"} | dict.fromkeys(others, workspaces.name)
    return {
        name: f"SELECT create_distributed_table('{name}', 'workspace', colocate_with => '{partner}')"
        for name, partner in partners.items()
    }


def distribute(store: Store) -> list[str]:
    """Distributes the tables that aren't yet, all or none, and returns their names."""
    if store.engine.dialect.name != "postgresql":
        raise InvalidError(f"only a postgresql:// store can be distributed, and this one is {store.location}")
    with store.connect(write=True) as connection:
        if connection.scalar(select(func.to_regclass("pg_dist_partition"))) is None:
            raise UnavailableError(f"the database at {store.location} has no Citus; run CREATE EXTENSION citus first")
        done = set(connection.scalars(text("SELECT logicalrelid::text FROM pg_dist_partition")))
        left = {name: statement for name, statement in statements().items() if name not in done}
        for statement in left.values():
            connection.exec_driver_sql(statement)
    return list(left)
