"""All SQL. One module a table; only `sqlite` and `postgres` know which engine runs."""

from erstwhile.errors import InvalidError
from erstwhile.store.base import Store, Transaction

__all__ = ["Store", "Transaction", "open_store"]


def open_store(address: str) -> Store:
    """The store at a file path, created or migrated as needed."""
    scheme, is_url, _ = address.partition("://")
    if is_url:
        raise InvalidError(f'store must be a file path, not a "{scheme}" URL')
    from erstwhile.store.sqlite import SqliteStore

    return SqliteStore(address)
